"""Removal of the rows of weight 0, and their reinsertion into per-row results."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from skitr.data.checks.positivity import UnavailableArmError
from skitr.data.checks.row_order import check_row_order
from skitr.data.target import get_sample_weight
from skitr.utils.dataframes import as_table, take_rows
from skitr.utils.types import FloatArray
from skitr.utils.validation import check_same_length


def drop_zero_weight_rows(X: Any, y: Any) -> tuple[Any, Any]:
    """Return X and y without the rows of weight 0; the same objects if none is 0."""
    weights = get_sample_weight(y)
    if weights is None or weights.all():
        return X, y
    if not weights.any():
        raise ValueError(
            f"sample_weight is 0 for all {len(y):,} rows of y. Select rows of "
            "positive weight; if a splitter made these rows, pass cv=ArmKFold()."
        )
    X = as_table(X)
    check_same_length("X", len(X), "y", len(y))
    # A permutation is harder to detect in a subset of the rows.
    check_row_order(X, y)
    return take_rows(X, weights > 0), y[weights > 0]


def expand_rows(values: Any, weights: FloatArray | None, fill_value: Any) -> Any:
    """Insert `fill_value` for each row of weight 0; `values` has the other rows."""
    if weights is None or weights.all():
        return values
    dtype = object if fill_value is None else values.dtype
    expanded = np.full((len(weights), *values.shape[1:]), fill_value, dtype)
    expanded[weights > 0] = values
    return expanded


@contextmanager
def omit_zero_weight_rows(X: Any, y: Any) -> Iterator[tuple[Any, Any]]:
    """Yield `drop_zero_weight_rows`, and align an error's row mask with all of X."""
    used_X, used_y = drop_zero_weight_rows(X, y)
    try:
        yield used_X, used_y
    except UnavailableArmError as error:
        if used_y is not y and len(error.subjects) == len(used_y):
            error.subjects = expand_rows(error.subjects, get_sample_weight(y), False)
        raise
