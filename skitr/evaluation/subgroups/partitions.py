"""Prespecified subgroups: from columns of X, or from a label per row."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from skitr.data.columns import ColumnParser, format_level
from skitr.data.target import get_sample_weight
from skitr.data.zero_weight_rows import expand_rows
from skitr.rules.interpretable.text import format_number
from skitr.rules.interpretable.thresholds import (
    find_coarsest_date,
    find_shortest_threshold,
    to_epoch_days,
)
from skitr.utils.dataframes import is_frame, to_pandas
from skitr.utils.labels import find_near_duplicates, format_respelling_hint
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, IntArray, Table, Target
from skitr.utils.validation import RowAligner

OVERALL = "overall"
MISSING_LABEL = "(missing)"
MAX_SUBGROUPS = 200
# A numeric column with more distinct values is divided at its tertiles.
_MAX_DISCRETE_VALUES = 6
_QUANTILES = (1 / 3, 2 / 3)
# A cut may move by this share of the rows to reach a round number.
_QUANTILE_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Partition:
    """The disjoint subgroups of one variable; `codes` index `labels`, per row."""

    name: str
    labels: list[str]
    codes: IntArray

    @classmethod
    def from_all_rows(cls, n_rows: int, label: str = OVERALL) -> Self:
        """Return the partition with one subgroup."""
        return cls(OVERALL, [label], np.zeros(n_rows, np.intp))

    @classmethod
    def from_codes(cls, name: Any, labels: list[str], codes: IntArray) -> Self:
        """Label the rows of code -1 as missing, and drop the labels without rows."""
        labels = [*labels, MISSING_LABEL]
        present, codes = np.unique(codes % len(labels), return_inverse=True)
        if len(present) > MAX_SUBGROUPS:
            raise ValueError(
                f"subgroups {name!r} has {len(present):,} distinct labels, past the "
                f"limit of {MAX_SUBGROUPS}. Merge labels, or bin numbers with pd.cut."
            )
        return cls(str(name), [labels[code] for code in present], codes)

    @property
    def tested_codes(self) -> IntArray:
        """The tested subgroups; the missing one only if there is just 1 other."""
        has_missing = len(self.labels) > 2 and self.labels[-1] == MISSING_LABEL
        return np.arange(len(self.labels) - has_missing)


def parse_partitions(
    subgroups: Any, X: Table, y: Target
) -> tuple[list[Partition], bool]:
    """Return the partitions of the rows of positive weight, and whether X has them."""
    frame, weights = to_pandas(X), get_sample_weight(y)
    rows: Any = slice(None) if weights is None else weights > 0
    if (names := _parse_column_names(subgroups, frame, is_frame(X))) is not None:
        return [_partition_column(frame[name].iloc[rows]) for name in names], True
    aligner = RowAligner()
    aligner.parse_column("X", frame.iloc[:, 0] if X is frame else np.empty(len(X)))
    if not isinstance(subgroups, Mapping) and not is_frame(subgroups):
        column = aligner.parse_column("subgroups", subgroups)
        subgroups = {"subgroup" if column.name is None else column.name: subgroups}
    columns = to_pandas(subgroups) if is_frame(subgroups) else subgroups
    partitions = [
        _partition_labels(name, aligner.parse_column("subgroups", labels).iloc[rows])
        for name, labels in columns.items()
    ]
    return partitions, False


def append_partitions(X: Table, partitions: list[Partition], y: Target) -> pd.DataFrame:
    """Return a copy of X with a categorical column for each partition."""
    frame, weights = to_pandas(X).copy(deep=False), get_sample_weight(y)
    for partition in partitions:
        codes = expand_rows(partition.codes, weights, -1)
        name = f"subgroups[{partition.name!r}]"
        frame[name] = pd.Categorical.from_codes(codes, range(len(partition.labels)))
    return frame


def _parse_column_names(
    subgroups: Any, frame: pd.DataFrame, has_names: bool
) -> list[Any] | None:
    """Return the columns that `subgroups` names, or None if it holds labels."""
    if isinstance(subgroups, str | Integral):
        subgroups = [subgroups]
    if not isinstance(subgroups, list | tuple | range | pd.Index | np.ndarray):
        return None
    # A sequence with an entry per row holds labels, unless it names distinct columns.
    if len(subgroups) == len(frame) > frame.shape[1]:
        return None
    # A numeric array of the wrong length holds labels, not column indices.
    if isinstance(subgroups, np.ndarray) and subgroups.dtype.kind not in "OU":
        return None
    lookup = dict(zip(frame.columns, frame.columns, strict=True))
    lookup |= {} if has_names else dict(enumerate(frame.columns))
    unknown = [n for n in subgroups if not (isinstance(n, Hashable) and n in lookup)]
    if len(subgroups) == len(frame) and (unknown or len(set(subgroups)) < len(frame)):
        return None
    if unknown:
        raise ValueError(
            f"subgroups must name columns of X ({format_values(frame.columns)}) or "
            f"have a label for each of its {len(frame):,} rows; got "
            f"{len(subgroups):,} values, including {format_values(unknown)}."
        )
    return list(dict.fromkeys(lookup[name] for name in subgroups))


def _partition_column(column: pd.Series) -> Partition:
    """Divide a continuous column at its tertiles, and any other by its values."""
    parser = ColumnParser(column.to_frame())
    values = parser.parse_table(column.to_frame())[:, 0]
    if parser.levels or column.nunique() <= _MAX_DISCRETE_VALUES:
        return _partition_labels(column.name, column)
    is_known = ~np.isnan(values)
    intervals = [_find_cut_interval(values[is_known], q) for q in _QUANTILES]
    if parser.kinds[0] == "dates":
        dates = (find_coarsest_date(*interval) for interval in intervals)
        cuts = {np.nextafter(to_epoch_days(date), -np.inf): date for date in dates}
        below, above, between = "before {}", "from {}", "from {}, before {}"
    else:
        unit = " days" * (parser.kinds[0] == "durations")
        numbers = (find_shortest_threshold(*interval) for interval in intervals)
        cuts = {number: format_number(number) + unit for number in numbers}
        below, above, between = "<= {}", "> {}", "> {} and <= {}"
    texts = [cuts[cut] for cut in sorted(cuts)]
    inner = [between.format(*pair) for pair in pairwise(texts)]
    labels = [below.format(texts[0]), *inner, above.format(texts[-1])]
    codes = np.searchsorted(sorted(cuts), values)
    return Partition.from_codes(column.name, labels, np.where(is_known, codes, -1))


def _find_cut_interval(values: FloatArray, quantile: float) -> tuple[float, float]:
    """Return two values between which any cut is about the nearest to `quantile`."""
    distinct, counts = np.unique(values, return_counts=True)
    errors = np.abs(counts.cumsum()[:-1] / len(values) - quantile)
    indices = np.flatnonzero(errors <= errors.min() + _QUANTILE_TOLERANCE)
    return float(distinct[indices[0]]), float(distinct[indices[-1] + 1])


def _partition_labels(name: Any, column: pd.Series) -> Partition:
    """Make a subgroup of each label, in sorted or category order."""
    codes, uniques = pd.factorize(column, sort=True)
    texts = [format_level(label) for label in uniques]
    labels = list(dict.fromkeys(filter(None, texts)))
    if duplicates := find_near_duplicates(labels):
        raise ValueError(
            f"subgroups {name!r} has labels that look alike: "
            f"{format_values(duplicates)}. {format_respelling_hint(labels)}"
        )
    # Blank text is missing, and code -1 indexes the appended blank.
    merged = pd.Index(labels, dtype=object).get_indexer([*texts, ""])
    return Partition.from_codes(name, labels, merged[codes])
