"""Simulate the coverage of the intervals for R² and for importance.

Each replicate has 500 subjects, and a super learner of least squares and the mean.
The estimands are population values, from the simulation's variances.

Usage: python examples/benchmarks/composite_coverage.py [replicates]
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from skitr import (
    CompositeOutcome,
    SuperLearner,
    cross_validate_composite,
    variable_importance,
)
from skitr.datasets import make_six_outcomes

BASE_LEARNERS = [("linear", LinearRegression()), ("mean", DummyRegressor())]
COMPOSITE = CompositeOutcome(SuperLearner(BASE_LEARNERS), verbose=False)


def compute_max_r2(feature_indices):
    """Return the highest population R² of any weighting, given some of x1 to x6."""
    coefficients = np.hstack([np.tile([1, 2, 4], (3, 1)), 2 * np.eye(3)])
    # The noise outcomes get no weight, and a fine grid covers the other three.
    grid = np.array([(a, b, 300 - a - b) for a in range(301) for b in range(301 - a)])
    variances = 4 / 3 * (grid @ coefficients) ** 2
    total_variance = variances.sum(axis=1) + 25 * (grid**2).sum(axis=1)
    return (variances[:, feature_indices].sum(axis=1) / total_variance).max()


FULL_MODEL_R2 = compute_max_r2([0, 1, 2, 3, 4, 5])
TRUE_VALUES = {
    "R²": FULL_MODEL_R2,
    "R², no signal": 0,
    "importance of x2": FULL_MODEL_R2 - compute_max_r2([0, 2, 3, 4, 5]),
    "importance of x4": FULL_MODEL_R2 - compute_max_r2([0, 1, 2, 4, 5]),
    "importance of useless": 0,
    "importance, no signal": 0,
    "importance of useless, weak signal": 0,
}


def run_replicate(seed):
    cohort = make_six_outcomes(500, random_state=seed)
    X = cohort.X.assign(useless=np.random.default_rng(seed).uniform(0, 4, 500))
    noise = cohort.Y[["y1", "y2", "y3"]] + [0, 10, 20]
    features = ["x2", "x4", "useless"]
    rows = [
        cross_validate_composite(COMPOSITE, X, cohort.Y).table.iloc[-1:],
        cross_validate_composite(COMPOSITE, X, noise).table.iloc[-1:],
        variable_importance(COMPOSITE, X, cohort.Y, features=features).loc[features],
        variable_importance(COMPOSITE, X, noise, features=["x1"]),
        variable_importance(COMPOSITE, X, noise.add(X["x2"], axis=0), features=["x1"]),
    ]
    estimates = pd.concat(rows).set_axis(list(TRUE_VALUES))
    covered = pd.Series(TRUE_VALUES).between(estimates["ci_low"], estimates["ci_high"])
    return pd.DataFrame({"covered": covered, "rejected": estimates["p_value"] <= 0.05})


if __name__ == "__main__":
    seeds = range(1, 1 + (int(sys.argv[1]) if sys.argv[1:] else 500))
    results = pd.concat(Parallel(-1)(delayed(run_replicate)(seed) for seed in seeds))
    print(
        results.groupby(level=0, sort=False)
        .mean()
        .assign(truth=pd.Series(TRUE_VALUES))
        .round(3)
    )
