"""Removal of the rows of weight 0 from a regressor's data and folds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, check_cv

from skitr.data.regression_data import RegressionData
from skitr.utils.types import BoolArray, FloatArray


def drop_zero_weight_rows(data: RegressionData, cv: Any) -> tuple[RegressionData, Any]:
    """Return the rows of positive weight, and a `cv` that is valid for them.

    A weight of 0 alone would let a row affect scaling, binning, screening and folds.
    """
    if data.weights is None or (kept := data.weights > 0).all():
        return data, cv
    is_standard_splitter = type(cv).__module__.startswith("sklearn.")
    if isinstance(cv, PredefinedSplit) or not (
        is_standard_splitter or isinstance(cv, Integral | float | str | None)
    ):
        # These splits may refer to the original row indices.
        cv = _reindex_splits(check_cv(cv).split(data.X, data.y, data.groups), kept)
    return data.take(kept), cv


def restrict_explicit_splits(cv: Any, weights: FloatArray | None) -> Any:
    """Return `cv` for the rows of positive weight, if it lists row indices."""
    is_explicit = isinstance(cv, PredefinedSplit | Iterable) and not isinstance(cv, str)
    if weights is None or weights.all() or not is_explicit:
        return cv
    return _reindex_splits(check_cv(cv).split(), weights > 0)


def _reindex_splits(splits: Iterable[Any], kept: BoolArray) -> list[Any]:
    index = np.where(kept, np.cumsum(kept) - 1, -1)
    mapped = [(index[train], index[test]) for train, test in splits]
    return [(train[train >= 0], test[test >= 0]) for train, test in mapped]
