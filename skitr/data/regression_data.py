"""The validated training data of a regressor or classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skitr.data.clusters import parse_group_codes, take_groups
from skitr.data.target import is_target
from skitr.utils.dataframes import check_table, take_rows
from skitr.utils.fitting import fit_with_metadata
from skitr.utils.magnitude import check_magnitude
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Table
from skitr.utils.validation import (
    RowAligner,
    check_same_length,
    parse_numbers,
    validate_sample_weight,
)


@dataclass(frozen=True)
class RegressionData:
    """Covariates with one or more outcomes, and optional weights and group codes."""

    X: Table
    y: Any
    weights: FloatArray | None = None
    groups: IntArray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weights_or_ones(self) -> FloatArray:
        """The weights, or 1 for each row if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: IntArray | BoolArray) -> Self:
        """Select rows."""
        return replace(
            self,
            X=take_rows(self.X, rows),
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=take_groups(self.groups, rows),
        )

    def fit(self, estimator: Estimator) -> Estimator:
        """Return a clone of the estimator, fitted with the weights and groups."""
        estimator = clone(estimator)
        fit_with_metadata(
            estimator, self.X, self.y, self.groups, sample_weight=self.weights
        )
        return estimator


def parse_regression_data(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> RegressionData:
    """Check the arguments of a regressor's or classifier's `fit`."""
    name = type(estimator).__name__
    if y is None:
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if is_target(y):
        raise ValueError(
            f"{name} predicts a plain outcome, but y is a treatment target. To learn "
            f"a rule, use QLearner({name}())."
        )
    table = check_table(estimator, X, reset=True)
    RowAligner().check_indexes(X=X, y=y, sample_weight=sample_weight, groups=groups)
    y = column_or_1d(y, warn=True)
    check_same_length("X", len(table), "y", len(y))
    weights = validate_sample_weight(sample_weight, len(y))
    if is_classifier(estimator):
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
    else:
        y = parse_numbers("y", pd.Series(y))
        check_magnitude("y", y if weights is None else np.where(weights > 0, y, 0))
    return RegressionData(table, y, weights, parse_group_codes(groups, len(y)))
