"""Independent units: clusters where the target has groups, otherwise rows."""

from typing import Any

import numpy as np

from skitr.utils.labels import factorize_labels, merge_padded_labels, parse_labels
from skitr.utils.types import BoolArray, FloatArray, IntArray
from skitr.utils.validation import RowAligner, check_same_length


def count_units(n_rows: int, groups: IntArray | None) -> int:
    """Count the independent units: groups if there are any, otherwise rows."""
    return n_rows if groups is None else int(groups.max()) + 1


def get_unit_codes(n_rows: int, groups: IntArray | None) -> IntArray:
    """Return each row's independent unit: its group code, or else its row index."""
    return np.arange(n_rows) if groups is None else groups


def tabulate_arms_by_unit(
    n_arms: int, arm: IntArray, groups: IntArray | None
) -> BoolArray:
    """Return which arms (columns) occur in each group, or in each row."""
    present = np.zeros((count_units(len(arm), groups), n_arms), dtype=bool)
    present[get_unit_codes(len(arm), groups), arm] = True
    return present


def estimate_arm_correlations(
    n_arms: int, arm: IntArray, groups: IntArray
) -> FloatArray:
    """Estimate the intraclass correlation of each arm's indicator, from 0 to 1."""
    sizes, correlations = np.bincount(groups), np.zeros(n_arms)
    for index in range(n_arms if len(sizes) < len(arm) else 0):
        received = (arm == index).astype(float)
        residuals = received - (np.bincount(groups, received) / sizes)[groups]
        within = np.square(residuals).sum() / (len(arm) - len(sizes))
        correlations[index] = max(1 - within / received.var(ddof=1), 0)
    return correlations


def parse_group_codes(groups: Any, n_rows: int) -> IntArray | None:
    """Encode a `groups` argument as consecutive codes from 0."""
    if groups is None:
        return None
    column = RowAligner().parse_column("groups", groups)
    check_same_length("groups", len(column), "X", n_rows)
    return factorize_labels(parse_labels("The group", merge_padded_labels(column)))[1]


def take_first_per_unit(values: IntArray, groups: IntArray | None) -> IntArray:
    """Return the value in each group's first row, or all values if no groups."""
    return values if groups is None else values[np.unique(groups, return_index=True)[1]]


def take_groups(
    groups: IntArray | None, rows: IntArray | BoolArray | slice
) -> IntArray | None:
    """Select rows of the group codes, and renumber them consecutively from 0."""
    return None if groups is None else factorize_labels(groups[rows])[1]


def count_units_per_arm(
    n_arms: int, arm: IntArray, groups: IntArray | None
) -> IntArray:
    """Count the groups in which each arm occurs, or else its rows."""
    if groups is None:
        return np.bincount(arm, minlength=n_arms)
    return np.asarray(tabulate_arms_by_unit(n_arms, arm, groups).sum(axis=0))
