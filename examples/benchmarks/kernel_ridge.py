"""Measure TunedKernelRidge: speed and regret against listdtr, and large samples.

listdtr's figures were recorded separately. Times are in units of a reference forest.

Usage: python examples/benchmarks/kernel_ridge.py [speed] [regret] [sizes]
"""

import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time, measure_unit_seconds

from skitr import JackknifeValueScorer, QLearner, TunedKernelRidge
from skitr.datasets import SCENARIOS, make_scenario

LISTDTR_UNITS = 0.265
LISTDTR_REGRET = {(400, 3): 0.055, (343, 15): 0.082}
STRUCTURES = ["per_arm", "joint"]
N_DATASETS = 10
time_single_call = partial(measure_cpu_time, budget=1e-9)


def benchmark_speed():
    trial, unit = make_scenario("steps", 343, n_noise=12), measure_unit_seconds()
    print(f"One fit, n = 343, p = 15 (target per arm: {LISTDTR_UNITS / 2:.3f} units)")
    for structure in STRUCTURES:
        rule = QLearner(TunedKernelRidge(), structure)
        for kind, X in {"array": trial.X.to_numpy(), "frame": trial.X}.items():
            units = measure_cpu_time(rule.fit, X, trial.y, budget=1)[1] / unit
            print(
                f"  {structure:8} {kind} {units:6.3f} units, "
                f"{LISTDTR_UNITS / units:.1f} times listdtr's speed"
            )
        scorer = JackknifeValueScorer(rule, n_repeats=0, verbose=False)
        units = time_single_call(scorer.fit, trial.X, trial.y)[1] / unit
        print(f"  {structure:8} jackknife {units:.1f} units (listdtr: 92)")


def benchmark_regret():
    print(f"Mean regret over the scenarios, {N_DATASETS} data sets each")
    for (n, p), target in LISTDTR_REGRET.items():
        for structure in STRUCTURES:
            rule, regrets = QLearner(TunedKernelRidge(), structure), []
            for name in SCENARIOS:
                simulate = partial(make_scenario, name, n_noise=p - 3)
                population = simulate(5_000, random_state=1_000)
                for seed in range(N_DATASETS):
                    trial = simulate(n, random_state=seed)
                    regrets.append(population.regret(rule.fit(trial.X, trial.y)))
            error = np.std(regrets) / np.sqrt(len(regrets))
            print(
                f"  n = {n}, p = {p:2}, {structure:8} {np.mean(regrets):.3f} "
                f"+- {error:.3f} (listdtr: {target})"
            )


def benchmark_sizes():
    print("One regression, p = 15: rows, seconds to fit and predict, RMS error")
    test = make_scenario("circles", 10_000, n_noise=12, random_state=1)
    for n in [50, 800, 4_000, 4_001, 200_000]:
        trial = make_scenario("circles", n, n_noise=12)
        y = trial.arm_means[1] + np.random.default_rng(0).normal(size=n)
        model, fit_seconds = time_single_call(TunedKernelRidge().fit, trial.X, y)
        predict_seconds = time_single_call(model.predict, trial.X)[1]
        error = np.sqrt(np.mean((model.predict(test.X) - test.arm_means[1]) ** 2))
        print(f"  {n:7,} {fit_seconds:7.3f} {predict_seconds:7.3f} {error:7.3f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        for benchmark in [benchmark_speed, benchmark_regret, benchmark_sizes]:
            name = benchmark.__name__.removeprefix("benchmark_")
            if name in sys.argv[1:] or not sys.argv[1:]:
                benchmark()
