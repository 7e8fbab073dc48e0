"""A trial in which the treatment has opposite effects on two outcomes."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from skitr import (
    CompositeOutcome,
    CompositeRule,
    QLearner,
    make_target,
)

RIDGE = QLearner(Ridge())
MINIMAX = CompositeOutcome(Ridge(), criterion="minimax")
RULE = CompositeRule(RIDGE, MINIMAX)


def compute_cate(X):
    """Return the CATE, whose mean is positive for benefit, negative for safety."""
    return np.column_stack([0.7 + X["v0"], -0.7 + X["v1"]])


def make_tradeoff_trial(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["v0", "v1", "v2"])
    drug = rng.permutation(n_rows) % 2 == 1
    outcomes = compute_cate(X) * drug[:, None] + rng.normal(size=(n_rows, 2))
    arm = np.where(drug, "drug", "control")
    return X, pd.DataFrame(outcomes, columns=["benefit", "safety"]), arm


def make_trial_target(outcomes, arm, **options):
    return make_target(outcomes, arm, propensity="randomized", **options)


X, TABLE, ARM = make_tradeoff_trial()
Y = make_trial_target(TABLE, ARM)
