"""Parsing of the arm and group labels of a target."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.utils.labels import is_same_number, merge_padded_labels, parse_labels
from skitr.utils.messages import format_rows
from skitr.utils.types import IntArray, Labels
from skitr.utils.validation import RowAligner, describe_column

# More labels than this exceed the limit on arms even after merging.
_MAX_MERGED_LABELS = 200
# Missing-value markers of R, SAS, databases and spreadsheets. "None" can be an arm.
_MISSING_MARKERS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "."}


def merge_arm_labels(column: pd.Series) -> pd.Series:
    """Map labels that differ only by padding or rounding error to the shortest one."""
    column = merge_padded_labels(column)
    if column.dtype.kind in "iub" or isinstance(column.dtype, pd.StringDtype):
        return column
    codes, uniques = pd.factorize(column)
    labels = uniques.tolist()
    if len(labels) > _MAX_MERGED_LABELS:
        return column
    by_length = sorted(labels, key=lambda label: len(str(label)))
    merged = [next((b for b in by_length if is_same_number(a, b)), a) for a in labels]
    if merged == labels:
        return column
    # Missing rows have code -1, which indexes the None appended here.
    values = np.fromiter([*merged, None], dtype=object)[codes]
    return pd.Series(values, column.index, dtype=object, name=column.name)


def check_no_missing_marker(subject: str, arms: Labels, arm: IntArray) -> None:
    """Raise if an arm is named like a missing value; `arm` indexes `arms` by row."""
    for k, label in enumerate(arms.tolist()):
        if str(label).strip() in _MISSING_MARKERS:
            raise ValueError(
                f"{subject} is {label!r} in {format_rows(arm == k)}, which usually "
                f"marks a missing value. If so, read the file with na_values={label!r} "
                "(polars: null_values=) and drop these subjects. If it is an arm, give "
                "it another name."
            )


def parse_group_labels(groups: Any, aligner: RowAligner) -> Labels:
    """Validate the `groups` argument of a target, and return each row's label."""
    column = merge_padded_labels(aligner.parse_column("groups", groups))
    return parse_labels(describe_column("The group", column), column)
