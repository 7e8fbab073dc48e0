"""Measure what each candidate adds to the default library, on simulated families.

Each rule is fitted once per trial. Its gain over the best arm is computed from the true
means of new subjects, in standard deviations of the noise.

Usage: python examples/benchmarks/default_candidates.py [n_seeds]
"""

import sys

import pandas as pd
from families import HOLDOUT_FAMILIES, TUNING_FAMILIES

from skitr import (
    QLearner,
    ResidualWeightedLearner,
    candidate_rules,
    make_target,
)

MAX_ROWS = 3_000
RULES = candidate_rules() | {
    "forest": QLearner("forest"),
    "linear RWL": ResidualWeightedLearner(),
}


def compute_gains(dataset):
    """Return each rule's true gain over the best arm."""
    y = make_target(dataset.outcome, dataset.arm, propensity="randomized")
    means = dataset.means_new
    arm_regret = (
        means.max(axis=1).mean() - means.mean(axis=0).max()
    ) / dataset.noise_sd
    return {
        name: arm_regret
        - dataset.compute_regret(rule.fit(dataset.X, y).predict(dataset.X_new))
        for name, rule in RULES.items()
    }


def main(n_seeds=3):
    gains = {}
    for name, family in (TUNING_FAMILIES | HOLDOUT_FAMILIES).items():
        if family.n <= MAX_ROWS:
            trials = map(family.simulate_dataset, range(n_seeds))
            gains[name] = pd.DataFrame(map(compute_gains, trials)).mean()
            print(f"{name:36}", gains[name].round(3).to_dict(), flush=True)
    table = pd.DataFrame(gains).T
    print(f"\nMean gain:\n{table.mean().round(3).to_string()}")
    print(f"\nFamilies led:\n{table.idxmax(axis=1).value_counts().to_string()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
