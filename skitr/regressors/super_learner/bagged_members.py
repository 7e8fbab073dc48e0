"""Held-out predictions of bagged members from one fit, instead of one per fold.

A row's out-of-bag trees were grown without it, so their mean is a held-out prediction.
"""

from numbers import Integral

import numpy as np
from sklearn.base import clone

from skitr.data.regression_data import RegressionData
from skitr.regressors.binned_forest.regressor import BinnedForest
from skitr.regressors.forest_shortcut import is_bootstrap_forest
from skitr.regressors.super_learner.member_steps import split_preprocessing
from skitr.utils.introspection import get_final_step
from skitr.utils.labels import find_label_indices
from skitr.utils.types import Estimator, FloatArray, Labels

# With this many trees, a row is in every bootstrap sample with probability 1e-10.
_MIN_GROWN_TREES = 50
# The fraction of distinct rows in a bootstrap sample.
_MAX_FRACTION = 0.632
# A smaller forest would be scored on more out-of-bag trees than it has.
_MIN_TREES = 18
_MIN_ROWS = 20


def is_bagged_member(member: Estimator, data: RegressionData) -> bool:
    """Return whether the member's out-of-bag predictions on `data` are held out."""
    _, forest = split_preprocessing(member)
    # Trees sample rows, not groups.
    if data.groups is not None or len(data) < _MIN_ROWS:
        return False
    if type(forest) is BinnedForest:
        fraction, min_trees = forest.subsample, _MIN_GROWN_TREES
    # scikit-learn's trees nearly always draw the rows of high weight.
    elif is_bootstrap_forest(forest) and data.weights is None:
        size = forest.max_samples
        is_default_size = size is None or (isinstance(size, float) and size <= 1)
        fraction, min_trees = _MAX_FRACTION if is_default_size else 1.0, _MIN_TREES
    else:
        return False
    n_trees = forest.n_estimators
    return (
        isinstance(fraction, float)
        and fraction <= _MAX_FRACTION
        and isinstance(n_trees, Integral)
        and int(n_trees) >= min_trees
    )


def fit_bagged_member(
    member: Estimator, data: RegressionData, classes: Labels | None
) -> tuple[Estimator, FloatArray]:
    """Return the fitted member and its out-of-bag outputs, (n_samples, n_outputs)."""
    member = clone(member)
    params = get_final_step(member).get_params()
    n_trees, oob_score = params["n_estimators"], params["oob_score"] or True
    get_final_step(member).set_params(
        n_estimators=max(n_trees, _MIN_GROWN_TREES), oob_score=oob_score
    )
    fitted = data.fit(member)
    forest = get_final_step(fitted).set_params(**params)
    if n_trees < _MIN_GROWN_TREES:
        # Seeds are drawn in order, so the first trees are those of an ordinary fit.
        del forest.estimators_[n_trees:]
    if classes is None:
        return fitted, forest.oob_prediction_[:, None]
    outputs = np.zeros((len(data), len(classes)))
    class_indices = find_label_indices(classes, forest.classes_)
    outputs[:, class_indices] = forest.oob_decision_function_
    return fitted, outputs
