"""Measure the regret, time and memory of ResidualWeightedLearner against targets.

The arguments select parts (default: all): regret, selection, speed, jackknife, large.
"""

import sys
import tracemalloc

import numpy as np
from timing import measure_cpu_time, measure_unit_seconds

from skitr import JackknifeValueScorer, ResidualWeightedLearner, make_target
from skitr.datasets import SCENARIOS, make_scenario

# One untuned linear fit by DynTxRegime 4.15, recorded separately.
DYNTXREGIME_UNITS = 0.239 / 0.52


def print_result(name, measurement, target="none"):
    print(f"{name:<58}{measurement:>26}   target: {target}", flush=True)


def compute_mean_regrets(rule, n_samples, n_noise, n_trials):
    """Return the mean regret in each scenario."""
    means = []
    for name in SCENARIOS:
        population = make_scenario(name, 10_000, n_noise=n_noise, random_state=10_000)
        trials = (
            make_scenario(name, n_samples, n_noise=n_noise, random_state=seed)
            for seed in range(n_trials)
        )
        means.append(np.mean([population.regret(rule.fit(t.X, t.y)) for t in trials]))
    return np.array(means)


def benchmark_regret():
    means = compute_mean_regrets(ResidualWeightedLearner("rbf"), 400, 0, 20)
    for name, mean in zip(SCENARIOS, means, strict=True):
        print_result(f"regret, rbf, {name}", f"{mean:.3f}")
    print_result(
        "mean regret, rbf, n = 400, p = 3", f"{means.mean():.3f}", "at most 0.20"
    )


def benchmark_feature_selection():
    for n_samples, n_noise in (400, 0), (343, 12):
        for l1_penalty in 0.0, None:
            rule = ResidualWeightedLearner("rbf", l1_penalty=l1_penalty)
            mean = compute_mean_regrets(rule, n_samples, n_noise, 5).mean()
            size = f"n = {n_samples}, p = {3 + n_noise}"
            print_result(f"mean regret, rbf, {l1_penalty=}, {size}", f"{mean:.3f}")


def benchmark_speed():
    unit = measure_unit_seconds()
    trial = make_scenario("steps", 343, n_noise=12)
    arm = np.random.default_rng(0).integers(2, size=343)
    noise = np.random.default_rng(1).normal(size=343)
    outcome = trial.arm_means.to_numpy()[np.arange(343), arm] + noise
    y = make_target(outcome, arm, propensity="randomized")
    for input_type, X in ("frame", trial.X), ("array", trial.X.to_numpy()):
        units = (
            measure_cpu_time(ResidualWeightedLearner(alpha=2**-4).fit, X, y)[1] / unit
        )
        measurement = f"{units:.4f} units, {DYNTXREGIME_UNITS / units:.0f} times"
        name = f"untuned linear fit, two arms, n = 343, p = 15, {input_type}"
        print_result(name, measurement, "0.023 units, 20 times DynTxRegime's speed")
    for kernel, target in ("linear", "0.2 s"), ("poly", "none"), ("rbf", "none"):
        for n_samples in 50, 343, 6_000:
            trial = make_scenario("steps", n_samples, n_noise=17)
            rule, fit_seconds = measure_cpu_time(
                ResidualWeightedLearner(kernel).fit, trial.X, trial.y
            )
            predict_seconds = measure_cpu_time(rule.predict, trial.X, budget=0.2)[1]
            name = f"tuned {kernel} fit / predict, n = {n_samples:,}, p = 20"
            print_result(name, f"{fit_seconds:.3f} s / {predict_seconds:.3f} s", target)


def benchmark_jackknife():
    unit, total = measure_unit_seconds(), 0.0
    trial = make_scenario("steps", 343, n_noise=12)
    for kernel, degree in ("linear", 1), ("poly", 2), ("poly", 3):
        rule = ResidualWeightedLearner(kernel, degree)
        scorer = JackknifeValueScorer(rule, n_repeats=0, verbose=False)
        units = measure_cpu_time(scorer.fit, trial.X, trial.y)[1] / unit
        print_result(
            f"jackknife, degree {degree}, n = 343, p = 15", f"{units:.1f} units"
        )
        total += units
    print_result("the three together", f"{total:.1f} units", "60 units")


def benchmark_large_data():
    population = make_scenario("lines", 10_000, n_noise=17, random_state=1)
    sizes = ("linear", 1_000_000, "60 s, 3 GB"), ("rbf", 200_000, "it works")
    for kernel, n_samples, target in sizes:
        trial = make_scenario("lines", n_samples, n_noise=17)
        tracemalloc.start()
        rule, seconds = measure_cpu_time(
            ResidualWeightedLearner(kernel).fit, trial.X, trial.y
        )
        gigabytes = tracemalloc.get_traced_memory()[1] / 1e9
        tracemalloc.stop()
        name = f"tuned {kernel} fit, n = {n_samples:,}, p = 20"
        print_result(name, f"{seconds:.1f} s, {gigabytes:.2f} GB", target)
        print_result("    its regret", f"{population.regret(rule):.3f}")


PARTS = {
    "regret": benchmark_regret,
    "selection": benchmark_feature_selection,
    "speed": benchmark_speed,
    "jackknife": benchmark_jackknife,
    "large": benchmark_large_data,
}

if __name__ == "__main__":
    # Compile the solver before anything is timed.
    warmup_trial = make_scenario("steps", 50)
    ResidualWeightedLearner().fit(warmup_trial.X, warmup_trial.y)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
