"""Checks that a text column holds categories, not numbers, identifiers or typos."""

import re

import pandas as pd

from skitr.utils.labels import (
    find_near_duplicates,
    format_respelling_hint,
    normalize_label,
)
from skitr.utils.messages import format_values
from skitr.utils.text_diagnostics import count_quantities, diagnose_text

_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+")
_MAX_NUMERIC_LEVELS = 10
_MAX_UNIQUE_LEVELS = 50
CATEGORY_HINT = (
    "If it is categorical, declare that with .astype('category') (polars: "
    ".cast(polars.Categorical))."
)


def check_text_is_categorical(column: pd.Series, levels: list[str]) -> None:
    """Raise if `levels`, the distinct texts, are numbers, dates or identifiers."""
    # Limits on counts, unlike proportions, hold for each fold if they hold for X.
    subject = f"Column {column.name!r} of X"
    n_quantities = count_quantities(levels)
    n_decimals = sum(bool(_DECIMAL.fullmatch(level)) for level in levels)
    if n_quantities > _MAX_NUMERIC_LEVELS or n_decimals > 1:
        cells, hint = diagnose_text(column)
        raise ValueError(
            f"{subject} holds numbers or dates as text, such as {cells}. {hint} "
            f"{CATEGORY_HINT}"
        )
    if len(levels) > max(_MAX_UNIQUE_LEVELS, 0.9 * column.count()):
        raise ValueError(
            f"{subject} has {len(levels):,} different texts in {len(column):,} rows, "
            f"like an identifier or free text. Drop or convert it. {CATEGORY_HINT}"
        )
    check_no_near_duplicates(column, levels, [])


def check_no_near_duplicates(
    column: pd.Series, new: list[str], known: list[str]
) -> None:
    """Raise if two categories differ only in case, spacing or Unicode form."""
    if duplicates := find_near_duplicates([*known, *new]):
        # The hint must list the raw values, including surrounding whitespace.
        cells = [cell for cell in column.value_counts().index if normalize_label(cell)]
        hint = format_respelling_hint([*known, *cells])
        raise ValueError(
            f"Column {column.name!r} of X has categories that look alike: "
            f"{format_values(duplicates)}. {hint} {CATEGORY_HINT}"
        )
