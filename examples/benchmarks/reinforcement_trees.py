"""Measure ReinforcementLearningTrees: speed against RLT, accuracy against a forest.

The R package RLT's time was recorded separately. Units are fits of a reference forest.

Usage: python examples/benchmarks/reinforcement_trees.py [part ...]
The parts are speed, sparse, regret and sizes.
"""

import sys
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time, measure_unit_seconds

from skitr import JackknifeValueScorer, QLearner, ReinforcementLearningTrees
from skitr.datasets import SCENARIOS, make_scenario

RLT_UNITS = 8.4
time_single_call = partial(measure_cpu_time, budget=1e-9)
make_trees = partial(ReinforcementLearningTrees, verbose=False)


def report_speed():
    trial, unit = make_scenario("steps", 343, n_noise=12), measure_unit_seconds()
    print("50 trees, two-variable splits, n = 343, p = 15 and two arm dummies")
    for kind, X in {"array": trial.X.to_numpy(), "frame": trial.X}.items():
        rule = QLearner(make_trees(50, max_combined=2, protected=[-2, -1]), "joint")
        units = measure_cpu_time(rule.fit, X, trial.y)[1] / unit
        print(
            f"  {kind} {units:.2f} units (target: {RLT_UNITS / 3:.1f}), "
            f"{RLT_UNITS / units:.1f} times RLT's speed"
        )
    scorer = JackknifeValueScorer(rule, n_repeats=0, verbose=False)
    units = time_single_call(scorer.fit, trial.X, trial.y)[1] / unit
    print(f"  jackknife {units:.1f} units (RLT: {343 * RLT_UNITS:,.0f})")


def report_sparse_interaction_mse():
    print("Mean squared error for 2 x1 x2 + N(0, 1), n = 300, p = 100, 5 data sets")
    models = {
        "reinforcement trees": make_trees(50),
        "forest, a third of the columns": RandomForestRegressor(
            max_features=1 / 3, min_samples_leaf=3, random_state=0
        ),
        "forest, all columns": RandomForestRegressor(
            min_samples_leaf=3, random_state=0
        ),
    }
    for name, model in models.items():
        errors = []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=(2_300, 100))
            mean = 2 * X[:, 0] * X[:, 1]
            model.fit(X[:300], mean[:300] + rng.normal(size=300))
            errors.append(np.mean((model.predict(X[300:]) - mean[300:]) ** 2))
        print(f"  {name:31} {np.mean(errors):.2f}")


def report_regret():
    print("Mean regret over the scenarios, n = 343, p = 15, 5 data sets each")
    models = {
        "reinforcement trees": make_trees(50, max_combined=2),
        "forest": RandomForestRegressor(min_samples_leaf=3, max_features=0.5),
    }
    for name, model in models.items():
        for structure in ["per_arm", "joint"]:
            rule, regrets = QLearner(model, structure), []
            for scenario in SCENARIOS:
                simulate = partial(make_scenario, scenario, n_noise=12)
                population = simulate(5_000, random_state=1_000)
                for seed in range(5):
                    trial = simulate(343, random_state=seed)
                    regrets.append(population.regret(rule.fit(trial.X, trial.y)))
            print(f"  {name:20} {structure:8} {np.mean(regrets):.3f}")


def report_scaling():
    print("Per tree, p = 15: rows, seconds to fit and predict")
    for n, n_trees in [(50, 100), (1_000, 20), (10_000, 4), (100_000, 2)]:
        trial = make_scenario("circles", n, n_noise=12)
        model, fit_seconds = time_single_call(
            make_trees(n_trees).fit, trial.X, trial.y["outcome"]
        )
        predict_seconds = time_single_call(model.predict, trial.X)[1]
        print(f"  {n:7,} {fit_seconds / n_trees:8.4f} {predict_seconds / n_trees:8.4f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        seconds = time_single_call(make_trees(1).fit, np.eye(20), np.arange(20))[1]
        print(f"Compiling, or loading compiled code: {seconds:.1f} s")
        benchmarks = {
            "speed": report_speed,
            "sparse": report_sparse_interaction_mse,
            "regret": report_regret,
            "sizes": report_scaling,
        }
        for name, run_benchmark in benchmarks.items():
            if name in sys.argv[1:] or not sys.argv[1:]:
                run_benchmark()
