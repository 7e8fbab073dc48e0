"""The covariates, parsed and rank-encoded for the list and tree searches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from skitr.resampling.fit_cache import FitCache
from skitr.rules.interpretable.columns import CATEGORY_KINDS, Column, parse_columns
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table

MAX_COLUMNS = 1_000
MAX_ROWS = 20_000_000
# Above this, a list is searched on a subsample, so the other rows are not encoded.
MAX_SEARCH_ROWS = 50_000


class RankCodes(NamedTuple):
    """`codes` of shape (n_columns, n_rows): 0 for missing, else the dense rank.

    `indices` are the columns' indices in X. Numeric columns come first, then
    categorical ones by cardinality, since the search is exact on a pair's second.
    """

    codes: IntArray
    n_codes: IntArray
    categorical: BoolArray
    indices: IntArray

    @classmethod
    def from_values(cls, values: FloatArray, categorical: BoolArray) -> Self:
        """Rank the values of each column, and drop the constant columns."""
        codes: Any = np.zeros(values.shape[::-1], dtype=np.uint32)
        for row, column in zip(codes, values.T, strict=True):
            column = np.ascontiguousarray(column)
            present = np.flatnonzero(~np.isnan(column))
            order = present[column[present].argsort()]
            ordered = column[order]
            row[order[:1]] = 1
            row[order[1:]] = 1 + np.cumsum(ordered[1:] != ordered[:-1])
        max_code = codes.max(axis=1).astype(np.int64)
        kept = np.argsort(categorical * max_code, kind="stable")
        kept = kept[(codes.min(axis=1) < max_code)[kept]]
        return cls(codes[kept], max_code[kept] + 1, categorical[kept], kept)

    def take_rows(self, rows: IntArray) -> Self:
        """Select rows without re-encoding."""
        return type(self)(self.codes.take(rows, axis=1), *self[1:])


@dataclass(eq=False)
class Features:
    """The schema of X, and its parsed `values` of shape (n_rows, n_columns)."""

    columns: list[Column]
    values: FloatArray

    @classmethod
    def from_table(cls, X: Table) -> Self:
        """Parse training data."""
        return cls(*parse_columns(X))

    @cached_property
    def ranks(self) -> RankCodes:
        """The rank-encoded values."""
        categorical = [column.kind in CATEGORY_KINDS for column in self.columns]
        return RankCodes.from_values(self.values, np.array(categorical))

    def take_rows(self, rows: IntArray, *, reencode: bool = False) -> Self:
        """Select rows. Re-encode a small subset, since a search visits every code."""
        subset = type(self)(self.columns, self.values.T.take(rows, axis=1).T)
        if not reencode and len(rows) <= MAX_SEARCH_ROWS:
            subset.ranks = self.ranks.take_rows(rows)
        return subset


def get_features(cache: FitCache) -> Features:
    """Parse X once for all the lists and trees that are fitted on it."""
    return cache.get_or_compute("features", lambda: Features.from_table(cache.X))


def check_size(X: Table, rule_name: str) -> None:
    """Raise if X exceeds `MAX_ROWS` or `MAX_COLUMNS`."""
    if X.shape[0] > MAX_ROWS or X.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"X has shape {X.shape}, but {rule_name}, which searches all column pairs, "
            f"is limited to {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Sample "
            "rows, or select columns first, as with OnOutcome(SelectKBest())."
        )
