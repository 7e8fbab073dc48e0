"""Validation of per-subject columns: alignment, missing values and dtypes."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.utils.dataframes import is_arrow_array, is_frame, to_pandas, to_series
from skitr.utils.messages import format_count, format_rows, format_values
from skitr.utils.text_diagnostics import diagnose_text
from skitr.utils.types import FloatArray

# Results of pandas.api.types.infer_dtype for columns that convert to floats.
NUMBER_KINDS = frozenset(
    {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
)


class RowAligner:
    """Checks that successive columns have the same length and pandas index."""

    def __init__(self) -> None:
        self._first: tuple[str, int] | None = None
        self._first_indexed: tuple[str, pd.Index] | None = None

    @property
    def index(self) -> pd.Index | None:
        """The pandas index of the columns so far, or None if none has one."""
        return None if self._first_indexed is None else self._first_indexed[1]

    def parse_column(self, name: str, values: Any) -> pd.Series:
        """Return `values` as a series; `name` identifies it in errors."""
        shape = getattr(values, "shape", None)
        if isinstance(values, list | tuple | range) or is_arrow_array(values):
            shape = (len(values),)
        if not shape or shape[1:] not in [(), (1,)]:
            actual = f"shape {shape}" if shape else repr(values)[:60]
            raise ValueError(
                f"{name} must be one column with an entry per subject, such as "
                f"df['name']; got {actual}."
            )
        self._check_rows(name, shape[0], getattr(values, "index", None))
        if len(shape) == 2:
            values = to_pandas(values).iloc[:, 0] if is_frame(values) else values[:, 0]
        return to_series(values)

    def check_indexes(self, **arguments: Any) -> None:
        """Raise if the pandas objects among `arguments` have different indexes."""
        for name, values in arguments.items():
            if isinstance(values, pd.Series | pd.DataFrame):
                self._check_rows(name, len(values), values.index)

    def _check_rows(self, name: str, n_rows: int, index: object) -> None:
        self._first = self._first or (name, n_rows)
        check_same_length(name, n_rows, *self._first)
        if not isinstance(index, pd.Index):
            return
        self._first_indexed = self._first_indexed or (name, index)
        other_name, other_index = self._first_indexed
        if not index.equals(other_index):
            raise ValueError(
                f"The index of {name} ({format_values(index)}) does not match the "
                f"index of {other_name} ({format_values(other_index)}), so their rows "
                "may belong to different subjects. Take both from the same table, "
                "align them with .reindex(), or pass .to_numpy() if the order is right."
            )


def check_same_length(name: str, n_rows: int, other: str, n_other: int) -> None:
    """Raise if two arguments have different row counts."""
    if n_rows != n_other:
        raise ValueError(
            f"{name} has {format_count(n_rows, 'row')} but {other} has {n_other:,}. "
            "Take both from the same table, after dropping any subjects."
        )


def describe_column(name: str, column: pd.Series) -> str:
    """Return the parameter name, followed by the column's name if it has one."""
    return name if column.name is None else f"{name} {column.name!r}"


def check_no_missing(name: str, missing: Any, hint: str = "") -> None:
    """Raise if the boolean mask `missing` selects any row."""
    if missing.any():
        raise ValueError(
            f"{name} is missing in {format_rows(np.asarray(missing))}. skitr never "
            "drops rows: impute the values, or drop these subjects from the "
            "whole table first, as in df.dropna(subset=[...]) (polars: "
            f"df.drop_nulls([...]), and drop_nans for NaN). {hint}".rstrip()
        )


def parse_numbers(name: str, column: pd.Series) -> FloatArray:
    """Convert a column to floats; raise on missing, infinite or non-numeric values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    check_no_missing(name, column.isna())
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported. {name} must be real numbers.")
    if column.dtype.kind in "mM":
        raise ValueError(
            f"{name} must hold numbers, but it holds dates or durations. Count the "
            "days, as in (end - start).dt.days."
        )
    if pd.api.types.infer_dtype(column) not in NUMBER_KINDS:
        examples, hint = diagnose_text(column)
        raise ValueError(f"{name} must hold numbers, but it holds {examples}. {hint}")
    numbers: FloatArray = column.to_numpy(dtype=np.float64)
    if np.isinf(numbers).any():
        raise ValueError(
            f"{name} is infinite in {format_rows(np.isinf(numbers))}. Correct these "
            "values or drop these subjects."
        )
    return numbers


def validate_sample_weight(sample_weight: Any, n_rows: int) -> FloatArray | None:
    """Return `sample_weight` as floats of shape (n_rows,), or None if it is None."""
    if sample_weight is None:
        return None
    column = RowAligner().parse_column("sample_weight", np.asarray(sample_weight))
    weights = parse_numbers("sample_weight", column)
    if len(weights) != n_rows or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight must have {n_rows:,} weights, none negative and not all "
            f"zero; got {len(weights):,} weights: {format_values(weights)}."
        )
    return weights
