"""Checks that no Pipeline step before a regime has combined the columns of X.

Such a step receives all stages, and the regime only its output. The target therefore
stores each value's rank, whose order a scaler or a constant imputer preserves.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skitr.utils.types import IntArray

_MISSING = 0
# Squaring reverses the direction once, and replacing an outlier or a sentinel twice.
# Mixing in another column reverses it at nearly every affected row.
_MAX_REVERSALS = 4


def compute_dense_ranks(frame: pd.DataFrame) -> NDArray[np.int32]:
    """Rank ordered columns 1, 2, ...; code the others -1, -2, ... by appearance."""
    ranks = np.empty(frame.shape, dtype=np.int32)
    for index, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "fiumM":
            ranks[:, index] = column.rank(method="dense").fillna(_MISSING)
        else:
            ranks[:, index] = -1 - pd.factorize(column)[0]
    return ranks


def check_not_imputed(history: pd.DataFrame, ranks: IntArray) -> None:
    """Raise if a column's missing values were imputed with varying values."""
    missing = ranks == _MISSING
    for index in np.flatnonzero(missing.any(axis=0)):
        column = history.iloc[:, index]
        if column[missing[:, index]].nunique() > 1:
            raise _make_error(column, "has several values where that table has none")


def check_columns_not_mixed(history: pd.DataFrame, ranks: IntArray) -> None:
    """Raise if a column is not a piecewise monotonic function of its ranks."""
    for index, column_ranks in enumerate(ranks.T):
        column = history.iloc[:, index]
        if not _is_function_of_ranks(column, column_ranks):
            raise _make_error(column, "does not follow from that table's column")


def _is_function_of_ranks(column: pd.Series, ranks: IntArray) -> bool:
    if column.dtype.kind in "mM":
        column = column.rank()
    if column.dtype.kind in "fiu":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
        values = np.where(np.isnan(values), np.inf, values)
    else:
        # Factorizing in rank order makes labels such as bins monotonic.
        order = ranks.argsort()
        values = np.empty(len(column))
        values[order] = pd.factorize(column.iloc[order], use_na_sentinel=False)[0]
    keys = np.abs(ranks)
    by_rank = np.full(keys.max() + 1, np.nan)
    by_rank[keys] = values
    if (by_rank[keys] != values).any():
        return False
    if ranks.min() < 0:
        return True
    # A value that occurs once can be checked only by its order.
    singletons = by_rank[1:][np.bincount(keys)[1:] == 1]
    increasing = (singletons[1:] > singletons[:-1])[singletons[1:] != singletons[:-1]]
    return bool(np.count_nonzero(np.diff(increasing)) <= _MAX_REVERSALS)


def _make_error(column: pd.Series, reason: str) -> ValueError:
    return ValueError(
        f"X is not the table that y was made from: its column {column.name!r} {reason}."
        " If a Pipeline's step changed it, that step may have used later columns: move "
        "it inside the stages, as in MultiStageRule(make_pipeline(step, QLearner())). "
        "Otherwise, make y from this X, with its rows in this order."
    )
