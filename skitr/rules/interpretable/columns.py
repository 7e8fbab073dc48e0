"""The schema of the columns that a rule's conditions refer to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from skitr.data.columns import ColumnParser
from skitr.utils.dataframes import to_pandas
from skitr.utils.types import FloatArray, Table

# Numeric and boolean categories must not be quoted in SQL.
CATEGORY_KINDS = ("category", "number category", "boolean category")
KINDS = ("number", "duration", "date", "boolean", *CATEGORY_KINDS)
_PARSER_KINDS = {"date": "dates", "duration": "durations", "category": "text"}


@dataclass(frozen=True)
class Column:
    """A column of X; `kind` is one of `KINDS`, and `levels` are its categories."""

    index: int
    name: Any
    kind: str
    levels: tuple[str, ...]


def parse_columns(X: Table) -> tuple[list[Column], FloatArray]:
    """Return the schema of training data, and its values from `ColumnParser`."""
    frame = to_pandas(X)
    parser = ColumnParser(frame)
    columns = []
    for index, (name, series) in enumerate(frame.items()):
        kind = _infer_kind(series, parser.kinds[index], index in parser.levels)
        columns.append(Column(index, name, kind, tuple(parser.levels.get(index, ()))))
    return columns, parser.parse_table(frame)


def _infer_kind(series: pd.Series, parser_kind: str, categorical: bool) -> str:
    if parser_kind != "numbers":
        kinds = {value: key for key, value in _PARSER_KINDS.items()}
        return "category" if categorical else kinds.get(parser_kind, "number")
    values = [] if series.dtype.kind in "fiu" else list(series.dropna().unique())
    kind = "boolean" if pd.api.types.infer_dtype(values) == "boolean" else "number"
    return f"{kind} category" if categorical else kind


class SubsetParser:
    """Parses a subset of the columns of new data with their training schema."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._indices = [c.index for c in columns]
        kinds = [_PARSER_KINDS.get(c.kind, "numbers") for c in columns]
        levels = {
            k: list(c.levels) for k, c in enumerate(columns) if c.kind in CATEGORY_KINDS
        }
        names = [c.name for c in columns]
        self._parser = ColumnParser.from_schema(names, kinds, levels)

    def parse_values(self, X: Table) -> dict[int, FloatArray]:
        """Return each column's values, keyed by its index in X."""
        if not self._indices:
            return {}
        if isinstance(X, np.ndarray | pd.DataFrame):
            # The parser's own format; narwhals would add half to a one-row `predict`.
            subset = to_pandas(X).take(self._indices, axis=1)
        else:
            subset = nw.from_native(X, eager_only=True)[:, self._indices].to_native()
        return dict(zip(self._indices, self._parser.parse_table(subset).T, strict=True))
