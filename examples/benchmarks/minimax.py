"""Check minimax weights against the truth, and time them.

Two outcomes favor different arms. For each outcome, a rule's true value is ranked as a
percentile among the optimal rules for 101 weightings. The rule's score is the minimum
of its two percentiles.

Usage: python examples/benchmarks/minimax.py [replicates]
"""

import sys

import numpy as np
import pandas as pd
from timing import measure_cpu_time, measure_unit_seconds

from skitr import CompositeOutcome, CompositeRule, QLearner, make_target
from skitr.datasets import make_knee_trial

LOWER_IS_BETTER = ["pain", "disability"]


def compute_true_means(X):
    """Return shape (n_outcomes, n_samples, n_arms); the two ATEs differ in sign."""
    effects = np.array([0.7 + X[:, 0], -0.7 + X[:, 1]])
    return 0.5 * X[:, [2]] + effects[:, :, None] * [0, 1]


def simulate_trial(seed, n=400):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n, 5)), rng.integers(2, size=n)
    outcomes = compute_true_means(X)[:, np.arange(n), arm].T + rng.normal(size=(n, 2))
    table = pd.DataFrame(outcomes, columns=["benefit", "safety"])
    return X, table.assign(noise=10 + rng.normal(size=n)), arm


def benchmark_accuracy(n_replicates):
    X_new = np.random.default_rng(0).normal(size=(5_000, 5))
    means, rows = compute_true_means(X_new), np.arange(len(X_new))

    def compute_values(arms):
        return means[:, rows, arms].mean(axis=1)

    optimal_arms = [
        (w * means[0] + (1 - w) * means[1]).argmax(1) for w in np.linspace(0, 1, 101)
    ]
    frontier = np.array([compute_values(arms) for arms in optimal_arms])
    records = []
    for seed in range(1, n_replicates + 1):
        X, table, arm = simulate_trial(seed)

        def recommend_arms(rule, outcomes, X=X, arm=arm):
            y = make_target(outcomes, arm, propensity="randomized")
            return rule.fit(X, y).predict(X_new)

        def compute_min_percentile(arms):
            return (frontier <= compute_values(arms)).mean(axis=0).min()

        rule = CompositeRule(
            composite=CompositeOutcome(criterion="minimax", verbose=False)
        )
        outcome_pair = table[["benefit", "safety"]]
        arms = recommend_arms(rule, outcome_pair)
        single_outcome_percentiles = [
            compute_min_percentile(recommend_arms(QLearner(), table[name]))
            for name in outcome_pair
        ]
        records.append(
            {
                "worst percentile, minimax": compute_min_percentile(arms),
                "worst percentile, better single-outcome rule": max(
                    single_outcome_percentiles
                ),
                "minimax is ahead": compute_min_percentile(arms)
                > max(single_outcome_percentiles),
                "same arm after rescaling": np.mean(
                    recommend_arms(rule, outcome_pair * [1000, 1]) == arms
                ),
                "same arm with a noise outcome": np.mean(
                    recommend_arms(rule, table) == arms
                ),
            }
        )
    print(pd.DataFrame(records).astype(float).agg(["mean", "min"]).T.round(3))


def benchmark_speed():
    unit, trial = measure_unit_seconds(), make_knee_trial()
    three_outcomes = trial.frame[["weight_loss", *LOWER_IS_BETTER]]
    effects = np.random.default_rng(0).normal(size=(3, 10))[
        pd.factorize(trial.frame["arm"])[0]
    ]
    ten_outcomes = pd.DataFrame(
        effects + np.random.default_rng(1).normal(size=effects.shape)
    )
    for outcomes, lower_is_better in [
        (three_outcomes, LOWER_IS_BETTER),
        (ten_outcomes, False),
    ]:
        y = make_target(
            outcomes,
            trial.frame["arm"],
            propensity="randomized",
            lower_is_better=lower_is_better,
        )
        composite = CompositeOutcome(criterion="minimax", verbose=False)
        seconds = measure_cpu_time(composite.fit, trial.X, y, budget=0)[1]
        print(
            f"{outcomes.shape[1]} outcomes: {seconds:.1f} s, {seconds / unit:.1f} units"
        )


if __name__ == "__main__":
    benchmark_speed()
    benchmark_accuracy(int(sys.argv[1]) if sys.argv[1:] else 20)
