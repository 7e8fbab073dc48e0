"""The functions of one covariate along which an effect may vary.

They depend on the covariate's ranks or categories alone, never on an outcome.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from skitr.data.columns import ColumnParser, format_column_value
from skitr.reporting.views import MIN_CELL_SIZE
from skitr.rules.interpretable.thresholds import find_shortest_threshold
from skitr.utils.types import BoolArray, FloatArray, Table

_CUT_QUANTILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_INTERVAL_QUANTILES = ((0.1, 0.9), (0.2, 0.8), (0.3, 0.7), (0.2, 0.6), (0.4, 0.8))
_COSINE_FREQUENCIES = (3, 4)
# The less frequent categories count as one, as do those too rare to disclose.
MAX_LEVELS = 50
_MAX_CACHED_CELLS = 5_000_000
# Normal scores end at this quantile, so that no row dominates a product of two.
_TAIL = 0.02


class Subgroup(NamedTuple):
    """Some of the rows; `kind` is "threshold", "interval", "level" or "missing"."""

    mask: BoolArray
    kind: str
    values: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class CovariateTerms:
    """One covariate's terms. A constant covariate has none.

    Attributes
    ----------
    linear : ndarray of shape (n_samples, n_terms)
        The normal scores of a number, or else an indicator per category.
    basis : ndarray of shape (n_samples, n_terms)
        Orthogonal columns: from the linear to the most curved, or of the categories.
    subgroups : list of Subgroup
        Each is neither empty nor all of the rows.
    is_ordered : bool
        Whether the covariate is a number.
    """

    linear: FloatArray
    basis: FloatArray
    subgroups: list[Subgroup]
    is_ordered: bool = False

    @classmethod
    def from_numbers(cls, values: FloatArray) -> Self:
        """Return the terms of a numeric column, in which NaN is missing."""
        is_missing = np.isnan(values)
        observed = values[~is_missing]
        subgroups = _drop_duplicate_subgroups([Subgroup(is_missing, "missing")])
        indicators = [subgroup.mask for subgroup in subgroups]
        if len(observed) and np.ptp(observed):
            quantiles = np.full(len(values), 0.5)
            quantiles[~is_missing] = (stats.rankdata(observed) - 0.5) / len(observed)
            linear = special.ndtri(_TAIL + (1 - 2 * _TAIL) * quantiles)
            cosines = [np.cos(np.pi * k * quantiles) for k in _COSINE_FREQUENCIES]
            columns = [linear, linear**2, *cosines, *indicators]
            subgroups += _list_ranges(values, observed)
            return cls(
                linear[:, None], _orthogonalize_columns(columns), subgroups, True
            )
        return cls._from_subgroups(subgroups, len(values))

    @classmethod
    def from_categories(cls, codes: FloatArray) -> Self:
        """Return the terms of a column of category codes, in which NaN is missing."""
        levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        frequent = np.sort(levels[order[counts[order] >= MIN_CELL_SIZE]])
        subgroups = [Subgroup(codes == k, "level", (k,)) for k in frequent[::-1]]
        subgroups.append(Subgroup(np.isnan(codes), "missing"))
        return cls._from_subgroups(_drop_duplicate_subgroups(subgroups), len(codes))

    @property
    def matrix(self) -> FloatArray:
        """The basis, and then an indicator column per subgroup."""
        return np.column_stack([self.basis, *(each.mask for each in self.subgroups)])

    @classmethod
    def _from_subgroups(cls, subgroups: list[Subgroup], n_rows: int) -> Self:
        masks = [subgroup.mask for subgroup in subgroups]
        linear = np.array(masks, dtype=float).reshape(-1, n_rows).T
        return cls(
            linear, _orthogonalize_columns(masks) if masks else linear, subgroups
        )


class Covariates:
    """The columns of X. Their terms are cached, unless that would take much memory."""

    def __init__(self, X: Table) -> None:
        self._parser = ColumnParser(X)
        self._values = self._parser.parse_table(X)
        self.names = self._parser.names
        self._cache: dict[int, CovariateTerms] = {}

    def iter_terms(self) -> Iterator[tuple[int, CovariateTerms]]:
        """Yield the index and the terms of each column that is not constant."""
        for index in range(len(self.names)):
            terms = self._cache.get(index) or self._make_terms(index)
            if (len(self._cache) + 1) * terms.basis.size <= _MAX_CACHED_CELLS:
                self._cache[index] = terms
            if terms.subgroups:
                yield index, terms

    def _make_terms(self, index: int) -> CovariateTerms:
        if index in self._parser.levels:
            return CovariateTerms.from_categories(self._values[:, index])
        return CovariateTerms.from_numbers(self._values[:, index])

    def format_subgroup(self, index: int, subgroup: Subgroup) -> str:
        """Format a subgroup of the column at `index`, as in "age > 40"."""
        name = self.names[index]
        if subgroup.kind == "missing":
            return f"{name} is missing"
        if subgroup.kind == "level":
            return f"{name} = {self._parser.levels[index][int(subgroup.values[0])]}"
        column = self._values[:, index]
        if subgroup.kind == "threshold" and not np.ptp(column[subgroup.mask]):
            value = column[subgroup.mask][0]
            return f"{name} = {format_column_value(self._parser, index, value, '.7g')}"
        # A round number that selects the same rows replaces a subject's own value.
        cuts = (
            find_shortest_threshold(cut, column[column > cut].min())
            for cut in subgroup.values
        )
        low, *high = (format_column_value(self._parser, index, c, ".15g") for c in cuts)
        return f"{low} < {name} <= {high[0]}" if high else f"{name} > {low}"


def _list_ranges(values: FloatArray, observed: FloatArray) -> list[Subgroup]:
    """Return the rows above each decile, and those between some pairs of deciles."""
    # A cut at the maximum, as of a mostly true indicator, moves to the value below it.
    highest = observed[observed < observed.max()].max()
    cuts, intervals = (
        np.quantile(observed, quantiles, method="lower").clip(max=highest)
        for quantiles in (_CUT_QUANTILES, _INTERVAL_QUANTILES)
    )
    return _drop_duplicate_subgroups(
        [Subgroup(values > cut, "threshold", (cut,)) for cut in cuts]
        + [
            Subgroup((low < values) & (values <= high), "interval", (low, high))
            for low, high in intervals
        ]
    )


def _drop_duplicate_subgroups(subgroups: list[Subgroup]) -> list[Subgroup]:
    """Keep the first subgroup for each division of the rows into two parts."""
    by_division: dict[bytes, Subgroup] = {}
    for subgroup in subgroups:
        if (division := subgroup.mask != subgroup.mask[0]).any():
            by_division.setdefault(np.packbits(division).tobytes(), subgroup)
    return list(by_division.values())


def _orthogonalize_columns(columns: list[FloatArray] | list[BoolArray]) -> FloatArray:
    """Center and orthonormalize by Gram-Schmidt, dropping the dependent columns."""
    basis = np.full((1, len(columns[0])), len(columns[0]) ** -0.5)
    for column in columns:
        residual = column - basis @ column @ basis
        if (norm := np.linalg.norm(residual)) > 1e-6 * np.linalg.norm(column):
            basis = np.vstack([basis, residual / norm])
    return basis[1:].T
