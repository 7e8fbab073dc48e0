"""The candidates of a search on simulated trials, fitted once for all scorers."""

import pickle
from dataclasses import replace

import numpy as np
from families import HOLDOUT_FAMILIES, TUNING_FAMILIES
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.linear_model import Ridge

from skitr import ArmKFold, QLearner, make_target

# The two omitted families are defined by their sample size.
FAMILIES = {
    name: family
    for name, family in (TUNING_FAMILIES | HOLDOUT_FAMILIES).items()
    if name not in ("more covariates than subjects", "50 subjects")
}
SEED_COUNTS = {400: 8, 6_000: 2}


def make_booster(leaf_count, learning_rate):
    return LGBMRegressor(
        n_estimators=30,
        num_leaves=leaf_count,
        learning_rate=learning_rate,
        max_bin=31,
        n_jobs=1,
        verbose=-1,
    )


CANDIDATES = [
    QLearner(Ridge(1)),
    QLearner(Ridge(300), "interactions"),
    QLearner(Ridge(10_000)),
    QLearner(make_booster(4, 0.2)),
    QLearner(make_booster(16, 0.2)),
    QLearner(make_booster(4, 0.2), "joint"),
    QLearner(make_booster(16, 0.2), "joint"),
]


def fit_candidates(family, row_count, seed):
    """Return X, y, each fold's test rows and fits, and the regret of each refit."""
    data = replace(FAMILIES[family], n=row_count).simulate_dataset(seed)
    X, y = data.X, make_target(data.outcome, data.arm, propensity="randomized")
    folds = [
        (test, [clone(rule).fit(X[train], y[train]) for rule in CANDIDATES])
        for train, test in ArmKFold(3).split(X, y)
    ]
    arms = [clone(rule).fit(X, y).predict(data.X_new) for rule in CANDIDATES]
    return X, y, folds, np.array([data.compute_regret(each) for each in arms])


def load_fits(cache_directory, family, row_count, seed):
    """Return `fit_candidates`, from `cache_directory` unless that is None."""
    if cache_directory is None:
        return fit_candidates(family, row_count, seed)
    path = cache_directory / f"{family} {row_count} {seed}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps(fit_candidates(family, row_count, seed)))
    return pickle.loads(path.read_bytes())
