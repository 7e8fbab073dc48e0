"""Faster equivalents of boosted members, for fits that only predict held-out folds.

GradientBoostingRegressor sorts each column again in every node of every tree. Sorting
once gives the same trees, except that another seed chooses among splits of equal gain.
"""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from skitr.resampling.regressor_shortcuts import has_default_params_except
from skitr.utils.dataframes import to_finite_array
from skitr.utils.fitting import draw_seed
from skitr.utils.isolation import is_built_in
from skitr.utils.sklearn_bases import BaseEstimator, RegressorMixin
from skitr.utils.types import Estimator, FloatArray, Table
lazy from skitr.regressors.super_learner import presorted_trees

# Each supported parameter's type and range. A tree stores 2**max_depth leaves.
_SUPPORTED_PARAMS: dict[str, tuple[Any, float, float]] = {
    "n_estimators": (Integral, 1, 10_000),
    "learning_rate": (Real, 0, 1),
    "max_depth": (Integral, 1, 8),
    "min_samples_leaf": (Integral, 1, 2**31),
}
_MAX_FLOAT32 = np.finfo(np.float32).max


def substitute_booster(model: Estimator, *tables: Table) -> Estimator:
    """Return a faster equivalent of `model` on these tables, or else `model`."""
    # By attribute, since importing the default member's class would load LightGBM.
    if is_built_in(model) and hasattr(model, "make_fold_estimator"):
        return model.make_fold_estimator()
    if type(model) is not GradientBoostingRegressor:
        return model
    has_supported_params = all(
        isinstance(value := getattr(model, name), kind) and low <= value <= high
        for name, (kind, low, high) in _SUPPORTED_PARAMS.items()
    ) and has_default_params_except(model, [*_SUPPORTED_PARAMS, "random_state"])
    is_supported = has_supported_params and all(
        array is not None and np.abs(array).max() <= _MAX_FLOAT32
        for array in map(to_finite_array, tables)
    )
    return PresortedBooster(model) if is_supported else model


class PresortedBooster(RegressorMixin, BaseEstimator):
    """Least-squares boosting with the parameters of `template`, for finite X."""

    def __init__(self, template: Estimator) -> None:
        self.template = template

    def fit(self, X: Table, y: FloatArray, sample_weight: Any = None) -> Self:
        """Grow the trees; `sample_weight` must be positive."""
        template, columns = self.template, _to_columns(X)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self._intercept = np.average(y, weights=weights)
        sample = presorted_trees.sort_columns(columns, weights / weights.mean())
        rng = np.random.default_rng(draw_seed(template.random_state))
        residual, self._trees = y - self._intercept, []
        for _ in range(template.n_estimators):
            tree = presorted_trees.grow_tree(
                sample,
                residual,
                rng.permutation(len(columns)),
                int(template.max_depth),
                int(template.min_samples_leaf),
            )
            residual -= template.learning_rate * tree.predict(columns)
            self._trees.append(tree)
        return self

    def predict(self, X: Table) -> FloatArray:
        """Return the intercept plus the shrunken sum of the trees."""
        columns = _to_columns(X)
        total = sum(tree.predict(columns) for tree in self._trees)
        return np.asarray(self._intercept + self.template.learning_rate * total)


def _to_columns(X: Table) -> FloatArray:
    """Transpose X, and round it to float32 as scikit-learn's trees do."""
    rounded = np.asarray(to_finite_array(X), np.float32)
    return np.array(rounded.T, np.float64, order="C")
