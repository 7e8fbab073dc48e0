"""Measure policy trees against their targets, on simulated trials.

The times of policytree 1.2.4 were recorded separately, on a machine where the unit of
`timing.py` took 0.52 s. Times are compared in such units.

Usage: python examples/benchmarks/policy_trees.py [part ...]
"""

import resource
import sys

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time, measure_unit_seconds

from skitr import ArmKFold, JackknifeValueScorer, PolicyTree, QLearner, compare_rules
from skitr.datasets import SCENARIOS, make_scenario

RECORDED_UNIT_SECONDS = 0.52
N_REPLICATES = 10


def time_single_call(function, *arguments):
    return measure_cpu_time(function, *arguments, budget=0)


def benchmark_speed():
    unit = measure_unit_seconds()
    print(f"Unit: {unit:.3f} s")
    for n, peer_seconds, target in [(343, 0.19, 2), (5_000, 42.5, 5)]:
        trial = make_scenario("steps", n, n_noise=12)
        rewards = PolicyTree(QLearner("linear")).fit(trial.X, trial.y).rewards_
        tree, seconds = measure_cpu_time(
            PolicyTree().fit_rewards, trial.X, rewards, budget=1
        )
        print(
            f"Exact depth 2, n = {n:,}, p = 15: {seconds:.3f} s, "
            f"{peer_seconds / RECORDED_UNIT_SECONDS * unit / seconds:.1f} "
            f"times faster than policytree (target {target})"
        )
    seconds = measure_cpu_time(tree.predict, trial.X.head(1), budget=0.2)[1]
    print(f"Predict one row of a frame: {1000 * seconds:.2f} ms (target 1)")


def benchmark_regret():
    for n, n_noise, peer_regret in [(400, 0, 0.239), (343, 12, 0.376)]:
        regrets = {depth: {name: [] for name in SCENARIOS} for depth in (1, 2, 3)}
        for name in SCENARIOS:
            population = make_scenario(name, 20_000, n_noise=n_noise, random_state=999)
            for seed in range(N_REPLICATES):
                trial = make_scenario(name, n, n_noise=n_noise, random_state=seed)
                rewards = PolicyTree(max_depth=1).fit(trial.X, trial.y).rewards_
                for depth, by_name in regrets.items():
                    tree = PolicyTree(max_depth=depth).fit_rewards(trial.X, rewards)
                    by_name[name].append(population.regret(tree))
        for depth, by_name in regrets.items():
            print(
                f"Regret, n = {n}, p = {3 + n_noise}, depth {depth}: "
                f"{np.mean([*by_name.values()]):.3f} "
                f"(econml's policy forest {peer_regret});",
                ", ".join(
                    f"{k} {np.mean(values):.3f}" for k, values in by_name.items()
                ),
            )
    populations = [make_scenario(name, 20_000, random_state=999) for name in SCENARIOS]
    min_regrets = [
        p.regret(PolicyTree().fit_rewards(p.X, p.arm_means)) for p in populations
    ]
    print(f"Least regret of any tree of depth 2: {np.mean(min_regrets):.3f}")


def benchmark_interfaces():
    trial = make_scenario("steps", 343, n_noise=12)
    X, y = trial.X, trial.y
    PolicyTree().fit(X, y)
    by_depth = {f"depth {depth}": PolicyTree(max_depth=depth) for depth in (1, 2, 3)}
    search = GridSearchCV(PolicyTree(), {"max_depth": [1, 2]}, cv=ArmKFold(3))
    for name, job in {
        "fit": PolicyTree().fit,
        "Pipeline": make_pipeline(StandardScaler(), PolicyTree()).fit,
        "GridSearchCV, 2 depths x 3 folds": search.fit,
        "compare_rules, 3 depths": lambda X, y: compare_rules(X, y, by_depth),
        "default jackknife": JackknifeValueScorer(PolicyTree()).fit,
    }.items():
        print(f"{name}, n = 343, p = 15: {time_single_call(job, X, y)[1]:.2f} s")


def benchmark_large_data():
    trial = make_scenario("steps", 1_000_000, n_noise=17)
    tree, fit_seconds = time_single_call(PolicyTree().fit, trial.X, trial.y)
    search_seconds = time_single_call(PolicyTree().fit_rewards, trial.X, tree.rewards_)[
        1
    ]
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"n = 1,000,000, p = 20: fit {fit_seconds:.1f} s, "
        f"fit_rewards {search_seconds:.1f} s (target 60), "
        f"peak {peak_gigabytes:.1f} GB (target 4), regret {trial.regret(tree):.3f}"
    )


PARTS = {
    "speed": benchmark_speed,
    "regret": benchmark_regret,
    "interfaces": benchmark_interfaces,
    "large": benchmark_large_data,
}

if __name__ == "__main__":
    with threadpool_limits(1):
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
