"""A cohort with three outcomes, and reference implementations that share no fits."""

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor

from skitr import (
    CompositeOutcome,
    SuperLearner,
)
from skitr.composite import r2_weights
from skitr.datasets import make_six_outcomes

OLS = CompositeOutcome(LinearRegression())
STACK = SuperLearner([("ols", LinearRegression()), ("near", KNeighborsRegressor(8))])
COHORT = make_six_outcomes(120)
X, Y = COHORT.X, COHORT.Y[["y3", "y4", "y5"]]
FOLD = np.arange(120) % 4


def clone_with_folds(estimator, fold):
    if isinstance(estimator, SuperLearner):
        return clone(estimator).set_params(cv=PredefinedSplit(fold))
    return clone(estimator)


def predict_held_out_fold(estimator, table, outcomes, fold, k):
    model, train = clone_with_folds(estimator, fold[fold != k]), fold != k
    return np.transpose(
        [model.fit(table[train], y[train]).predict(table[~train]) for y in outcomes.T]
    )


def compute_reference_weights(estimator, table, outcomes, fold):
    held_out = np.empty_like(outcomes)
    for k in np.unique(fold):
        held_out[fold == k] = predict_held_out_fold(estimator, table, outcomes, fold, k)
    return r2_weights.compute_r2_weights(outcomes, held_out)


def compute_reference_nested_error(estimator, table):
    """Return 1 - R² and the influence function of its log, without sharing fits."""
    table, outcomes = table.to_numpy(), Y.to_numpy()
    errors, deviations = np.empty((2, len(table)))
    for k in range(4):
        train = k != FOLD
        weights = compute_reference_weights(
            estimator, table[train], outcomes[train], FOLD[train]
        )
        weights /= weights @ outcomes[train].std(axis=0)
        predicted = predict_held_out_fold(estimator, table, outcomes, FOLD, k)
        errors[~train] = ((outcomes[~train] - predicted) @ weights) ** 2
        centered = outcomes[~train] - outcomes[train].mean(axis=0)
        deviations[~train] = (centered @ weights) ** 2
    influence = errors / errors.mean() - deviations / deviations.mean()
    return errors.mean() / deviations.mean(), influence
