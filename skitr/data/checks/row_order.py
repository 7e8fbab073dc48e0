"""A check that the pandas index of X is in the order of the target's rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skitr.data.row_identity import NO_LABEL, encode_index
from skitr.utils.messages import format_rows

# A smaller shuffled subset can have the labels of its reset index by chance.
_MIN_SHUFFLED_ROWS = 10
_MIN_SHARED_LABELS = 20
_MIN_SHARED_FRACTION = 0.6
# Two random subsets of one index interleave among this many of their largest labels.
_N_LARGEST_LABELS = 4


def check_row_order(X: Any, y: Any, *, allow_permuted_y: bool = False) -> None:
    """Raise if X has the index labels of y's rows in another order.

    X passes if its labels are unrelated to y's, or if either has no pandas index.
    `allow_permuted_y` also passes a reordered y, if X is in its original order.
    """
    fields = getattr(getattr(y, "dtype", None), "names", None) or ()
    if not isinstance(X, pd.DataFrame) or "row_label" not in fields:
        return
    expected, row_numbers = y["row_label"], y["row_number"]
    if expected.shape != (len(X),) or (expected == NO_LABEL).all():
        return
    labels = encode_index(X.index)
    if not (mismatch := labels != expected).any():
        return
    if not _is_increasing(row_numbers) and (
        len(X) < _MIN_SHUFFLED_ROWS
        or (allow_permuted_y and _is_original_order(labels, expected, row_numbers))
    ):
        return
    is_permutation = np.array_equal(np.sort(labels), np.sort(expected))
    if is_permutation or _is_subset_of_permutation(labels, expected, row_numbers):
        raise ValueError(
            f"X and y disagree on the index label in {format_rows(mismatch)}: X has "
            "the labels of y's table in another order, so covariates would be paired "
            "with other subjects' outcomes. Sort, shuffle or reindex the table first, "
            "then take both X and y from it. If the pairing is intended, because only "
            "the index of X was replaced or y is permuted for a test, pass "
            "X.set_axis(y['row_label'])."
        )


def _is_subset_of_permutation(
    labels: NDArray[np.int64], expected: NDArray[np.int64], row_numbers: Any
) -> bool:
    """Return whether X was reordered before the same split was applied to X and y."""
    # After reset_index, the labels increase in the present or original order of y.
    if _is_increasing(labels[np.argsort(row_numbers)]):
        return False
    if _is_original_order(labels, expected, row_numbers):
        return False
    first, second = np.sort(labels), np.sort(expected)
    if not (_is_increasing(first) and _is_increasing(second)):
        return False
    n_shared, k = np.isin(first, second, assume_unique=True).sum(), _N_LARGEST_LABELS
    # An index that was reset on a subset spans a shorter range.
    if n_shared < _MIN_SHARED_LABELS or first[-1] < second[-k]:
        return False
    # Identifiers from another column span a longer range, and overlap little.
    has_same_range = second[-1] >= first[-k]
    return bool(has_same_range or n_shared >= _MIN_SHARED_FRACTION * len(first))


def _is_original_order(
    labels: NDArray[np.int64], expected: NDArray[np.int64], row_numbers: Any
) -> bool:
    """Return whether the labels of X increase, or follow the table that made y."""
    if _is_increasing(labels):
        return True
    _, X_rows, y_rows = np.intersect1d(labels, expected, return_indices=True)
    return _is_increasing(row_numbers[y_rows[X_rows.argsort()]])


def _is_increasing(values: NDArray[np.int64]) -> bool:
    return bool((values[1:] > values[:-1]).all())
