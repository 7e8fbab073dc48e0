"""Conditions on single columns, and clauses that are conjunctions of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skitr.rules.interpretable.columns import CATEGORY_KINDS, Column
from skitr.rules.interpretable.thresholds import (
    find_coarsest_date,
    find_shortest_threshold,
    to_epoch_days,
)
from skitr.utils.types import BoolArray, FloatArray, IntArray

NULL_OPERATORS = ("is missing", "is not missing")
_UFUNCS = {"<=": np.less_equal, ">": np.greater, "<": np.less, ">=": np.greater_equal}

# `ColumnParser` output, keyed by column index.
type ColumnValues = Mapping[int, FloatArray]


@dataclass(frozen=True)
class Condition:
    """A predicate on one column, which evaluates to `or_missing` on a missing value.

    `value` depends on `operator`:

    - ``<=``, ``>``: a number; days, for a duration.
    - ``<``, ``>=``: a date string in UTC.
    - ``is``: True or False.
    - ``in``, ``not in``: categories; unseen and missing ones are "not in".
    - ``is [not] missing``: None.
    """

    column: Column
    operator: str
    value: Any
    or_missing: bool

    @classmethod
    def from_split(cls, column: Column, values: FloatArray, mask: BoolArray) -> Self:
        """Return the condition that reproduces `mask`, which must not be constant."""
        missing = np.isnan(values)
        or_missing = bool(mask[missing].any())
        inside, outside = values[mask & ~missing], values[~(mask | missing)]
        if column.kind in CATEGORY_KINDS:
            # Categories absent from `values` are treated as missing.
            codes = np.unique(outside if or_missing else inside)
            levels = tuple(column.levels[int(code)] for code in codes)
            return cls(column, "not in" if or_missing else "in", levels, or_missing)
        if not len(inside) or not len(outside):
            return cls(column, NULL_OPERATORS[not or_missing], None, or_missing)
        above = bool(inside[0] > outside[0])
        if column.kind == "boolean":
            return cls(column, "is", above, or_missing)
        lower, upper = (outside, inside) if above else (inside, outside)
        bounds = float(lower.max()), float(upper.min())
        if column.kind == "date":
            # "< date" is equivalent with and without a stored time of day.
            return cls(
                column, ">=" if above else "<", find_coarsest_date(*bounds), or_missing
            )
        return cls(
            column, ">" if above else "<=", find_shortest_threshold(*bounds), or_missing
        )

    def compute_mask(self, values: FloatArray) -> BoolArray:
        """Evaluate the condition on a column from `ColumnParser`."""
        operator, value = self.operator, self.value
        if operator in _UFUNCS:
            value = to_epoch_days(value) if self.column.kind == "date" else value
            mask = _UFUNCS[operator](values, value)
        elif operator == "is":
            mask = values == value
        elif operator in NULL_OPERATORS:
            mask = np.full(len(values), operator == "is not missing")
        else:
            levels = set(value)
            codes = [k for k, name in enumerate(self.column.levels) if name in levels]
            mask = np.isin(values, codes, invert=operator == "not in")
        return np.where(np.isnan(values), self.or_missing, mask)


@dataclass(frozen=True)
class Clause:
    """An arm index for the rows that satisfy all `conditions`.

    `n_subjects` counts the training rows for which it is the first match, and
    `arm_counts` counts them by the arm received; it is empty if that is unknown.
    """

    conditions: tuple[Condition, ...]
    arm: int
    n_subjects: int
    arm_counts: tuple[int, ...] = ()

    def compute_mask(self, values: ColumnValues, n_rows: int) -> BoolArray:
        """Return the mask of the matching rows."""
        mask = np.ones(n_rows, dtype=bool)
        for condition in self.conditions:
            mask &= condition.compute_mask(values[condition.column.index])
        return mask


def get_used_columns(clauses: Sequence[Clause]) -> list[Column]:
    """Return the columns that the clauses refer to, in the order of X."""
    used = {c.column.index: c.column for clause in clauses for c in clause.conditions}
    return [used[index] for index in sorted(used)]


def match_clauses(
    clauses: Sequence[Clause], values: ColumnValues, n_rows: int
) -> IntArray:
    """Return the index of the first clause that each row matches."""
    indices = np.empty(n_rows, dtype=np.intp)
    for index in reversed(range(len(clauses))):
        indices[clauses[index].compute_mask(values, n_rows)] = index
    return indices


def score_arms(
    clauses: Sequence[Clause], values: ColumnValues, n_rows: int, n_arms: int
) -> FloatArray:
    """One-hot encode the arm of each row's first match, as (n_rows, n_arms)."""
    scores = np.eye(n_arms)[[clause.arm for clause in clauses]]
    return scores[match_clauses(clauses, values, n_rows)]
