"""Trials with costs, and reference models for the gain tests."""

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from skitr import (
    QLearner,
)
from tests.budget_support import add_costs
from tests.support import make_numeric_trial

COST = {"control": 0, "drug": 1, "surgery": 3}
LINEAR = QLearner(LinearRegression())


ZERO_MODEL = QLearner(DummyRegressor(strategy="constant", constant=0))


def make_cost_trial(n=150, seed=0, cost=COST, **options):
    X, y = make_numeric_trial(n, seed=seed)
    return X, add_costs(y, cost, **options)


def compute_true_effects(X):
    return {"control": 0, "drug": 1.5 * X["v0"], "surgery": -1.5 * X["v1"]}


def compute_ipw_scores(y):
    received = y["treatment"][:, None] == np.array(list(COST))
    return received * (y["outcome"] / y["propensity"])[:, None]
