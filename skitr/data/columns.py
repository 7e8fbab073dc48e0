"""Type inference for covariate columns, and their conversion to floats."""

from typing import Any, Self

import numpy as np
import pandas as pd

from skitr.utils.categories import (
    CATEGORY_HINT,
    check_no_near_duplicates,
    check_text_is_categorical,
)
from skitr.utils.dataframes import (
    get_numeric_column_mask,
    is_numeric_array,
    make_column_names,
    to_pandas,
)
from skitr.utils.labels import (
    find_label_indices,
    normalize_label,
)
from skitr.utils.messages import format_rows, format_values
from skitr.utils.text_diagnostics import diagnose_text
from skitr.utils.types import FloatArray, IntArray, Table
from skitr.utils.validation import NUMBER_KINDS

_KINDS = {
    **dict.fromkeys(NUMBER_KINDS, "numbers"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "dates"),
    **dict.fromkeys(["timedelta", "timedelta64"], "durations"),
    "string": "text",
}
_PLAIN_NUMBER_TYPES = {bool, int, float, np.bool_, np.int64, np.float64}
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")
_DAY = pd.Timedelta(days=1).as_unit("us")
_MAX_REPORTED_COLUMNS = 50
_ROWS_PER_BATCH = 2_000


class ColumnParser:
    """Converts a mixed-type table to floats, with categories as integer codes.

    Missing values, blank text and categories unseen in training become NaN. Dates
    and durations become days. Text is stripped of surrounding spaces.

    Attributes
    ----------
    names : list
        The columns' names; x0, x1, ... for an array.
    levels : dict of int to list of str
        The sorted categories of each categorical column, by column index.
    kinds : list of str
        Each column's type in training: "numbers", "dates", "durations", "text" or, if
        all values were missing, "nothing".
    """

    def __init__(self, X: Table) -> None:
        self.kinds = ["numbers"] * X.shape[1]
        self.levels: dict[int, list[str]] = {}
        if is_numeric_array(X):
            self.names: list[Any] = make_column_names(X)
            return
        frame = to_pandas(X)
        self.names = frame.columns.tolist()
        errors = {}
        for index in np.flatnonzero(~get_numeric_column_mask(frame)).tolist():
            try:
                self._infer_schema(frame.iloc[:, index], index)
            except ValueError as error:
                errors[self.names[index]] = str(error)
        if errors:
            first, *others = errors
            message = errors[first]
            if others:
                names = others[:_MAX_REPORTED_COLUMNS]
                more = " and more" * (len(others) > _MAX_REPORTED_COLUMNS)
                message += f" These columns are also invalid: {names}{more}."
            raise ValueError(message)

    def _infer_schema(self, column: pd.Series, index: int) -> None:
        self.kinds[index] = kind = _infer_kind(column)
        if kind == "text" or (kind != "nothing" and _is_categorical(column)):
            self.levels[index] = sorted(set(_factorize_text(column)[1]) - {""})
            if not _is_categorical(column):
                check_text_is_categorical(column, self.levels[index])

    @classmethod
    def from_schema(
        cls, names: list[Any], kinds: list[str], levels: dict[int, list[str]]
    ) -> Self:
        """Return a parser for a stored schema, without training data."""
        parser = cls(np.empty((0, 0)))
        parser.names, parser.kinds, parser.levels = names, kinds, levels
        return parser

    def parse_table(self, X: Table) -> FloatArray:
        """Return a new column-major array of floats with the shape of X."""
        X = X if isinstance(X, np.ndarray) else to_pandas(X)
        numbers = self._to_plain_numbers(X)
        values = (
            self._parse_columns(X) if numbers is None else _to_column_major(numbers)
        )
        infinite = np.isinf(values)
        if infinite.any():
            index = int(infinite.any(axis=0).argmax())
            raise ValueError(
                f"Column {self.names[index]!r} of X is infinite in "
                f"{format_rows(infinite[:, index])}. Correct these values, or mark "
                "them as missing with .replace([np.inf, -np.inf], np.nan)."
            )
        return values

    def _to_plain_numbers(self, X: Table) -> Any:
        """Return X as an array if it holds only numbers, as in training; else None."""
        if self.levels or set(self.kinds) != {"numbers"}:
            return None
        if isinstance(X, np.ndarray):
            return X if _is_plain_numbers(X) else None
        is_numeric = get_numeric_column_mask(X).all()
        return X.to_numpy(dtype=np.float64) if is_numeric else None

    def _parse_columns(self, X: Table) -> FloatArray:
        """Parse a pandas frame or an array, whose columns need not become series."""
        columns = X.T if isinstance(X, np.ndarray) else (c for _, c in X.items())
        values = np.full(X.shape, np.nan, order="F")
        for index, column in enumerate(columns):
            if index in self.levels:
                values[:, index] = self._parse_categories(column, index)
            elif self.kinds[index] == "numbers" and _is_plain_numbers(column):
                values[:, index] = column
            elif self.kinds[index] != "nothing":
                values[:, index] = self._parse_numbers(column, index)
        return values

    def _parse_categories(self, column: Any, index: int) -> FloatArray:
        codes, uniques = _factorize_text(column)
        levels = self.levels[index]
        code_of = {level: code for code, level in enumerate(levels)}
        if unseen := set(uniques) - code_of.keys() - {""}:
            column = pd.Series(column, name=self.names[index])
        if unseen and self.kinds[index] == "numbers" == _infer_kind(column):
            code_of |= _match_numeric_levels(unseen, levels)
            unseen -= code_of.keys()
        # A dtype that declares all training categories cannot have recoded them.
        declared = map(format_level, getattr(column.dtype, "categories", ()))
        if unseen and not set(levels).issubset(declared):
            self._check_kind(column, index)
            known = {normalize_label(level): level for level in levels}
            check_no_near_duplicates(column, sorted(unseen), list(known.values()))
        # Missing rows have code -1, which indexes the appended NaN.
        return np.array([*(code_of.get(v, np.nan) for v in uniques), np.nan])[codes]

    def _parse_numbers(self, column: Any, index: int) -> Any:
        column = pd.Series(column, name=self.names[index])
        kind = self._check_kind(column, index)
        if kind == "nothing":
            return np.nan
        if _is_categorical(column):
            column = column.astype(object)
        # Microsecond resolution covers the year 9999 and rounds consistently.
        if kind == "dates":
            column = pd.to_datetime(column, utc=True).dt.as_unit("us") - _EPOCH
        if kind != "numbers":
            column = pd.to_timedelta(column).dt.as_unit("us") / _DAY
        return column.to_numpy(dtype=np.float64, na_value=np.nan)

    def _check_kind(self, column: pd.Series, index: int) -> str:
        kind = _infer_kind(column)
        if kind not in (self.kinds[index], "nothing"):
            raise ValueError(
                f"Column {column.name!r} of X held {self.kinds[index]} in training, "
                f"but now holds {kind}: {format_values(column.dropna().unique())}. "
                "Read or convert it the same way both times."
            )
        return kind


def format_level(value: Any) -> str:
    """Return a category's canonical string: "2" for 2, 2.0 and " 2"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def _match_numeric_levels(unseen: set[str], levels: list[str]) -> dict[str, int]:
    """Return the code of each unseen number that is a level in another numeric type."""
    texts = list(unseen)
    new, known = (
        pd.to_numeric(np.array(each, dtype=object), errors="coerce")
        for each in (texts, levels)
    )
    codes = find_label_indices(known, new.astype(object)).tolist()
    return {text: code for text, code in zip(texts, codes, strict=True) if code >= 0}


def _to_column_major(numbers: Any) -> FloatArray:
    # Batches keep the transposing copy in the CPU cache.
    values = np.empty(numbers.shape, order="F")
    for start in range(0, len(values), _ROWS_PER_BATCH):
        batch = slice(start, start + _ROWS_PER_BATCH)
        values[batch] = numbers[batch]
    return values


def _is_plain_numbers(values: Any) -> bool:
    """Return whether NumPy's own cast of an array or a series to floats is valid."""
    dtype = values.dtype
    if not isinstance(dtype, np.dtype):
        return False
    if dtype.kind != "O":
        return dtype.kind in "fiub"
    return _PLAIN_NUMBER_TYPES.issuperset(map(type, np.asarray(values).flat))


def _is_categorical(column: pd.Series) -> bool:
    return str(column.dtype).startswith(("category", "dictionary"))


def _infer_kind(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.StringDtype) or _is_categorical(column):
        uniques = column.array.factorize()[1].tolist()
        inferred = pd.api.types.infer_dtype(uniques)
        return _KINDS.get(inferred, "text") if uniques else "nothing"
    observed = column.dropna()
    if observed.empty:
        return "nothing"
    inferred = pd.api.types.infer_dtype(observed)
    if inferred in _KINDS:
        return _KINDS[inferred]
    if inferred == "complex":
        raise ValueError(f"Complex data not supported: column {column.name!r} of X.")
    examples = list({type(cell): cell for cell in observed}.values())
    if all(isinstance(cell, int | float | np.number | np.bool_) for cell in examples):
        return "numbers"
    if len(examples) == 1 or not all(map(pd.api.types.is_scalar, examples)):
        raise TypeError(
            "Each cell of the X argument must be a string, a number or a date, but "
            f"column {column.name!r} holds {format_values(examples)}. "
            "Convert or drop it."
        )
    raise ValueError(
        f"Column {column.name!r} of X mixes kinds of value, such as "
        f"{format_values(examples)}. {diagnose_text(column)[1]} {CATEGORY_HINT}"
    )


def _factorize_text(column: Any) -> tuple[IntArray, list[str]]:
    """Return codes, and their categories; a missing value has the code -1 or is ""."""
    # pandas.factorize builds an Index, which is most of a short column's time.
    if isinstance(column, np.ndarray):
        code_of: dict[Any, int] = {}
        codes = np.array([code_of.setdefault(v, len(code_of)) for v in column.tolist()])
        return codes, ["" if pd.isna(v) else format_level(v) for v in code_of]
    codes, uniques = column.array.factorize()
    return codes, [format_level(value) for value in uniques.tolist()]


def format_column_value(
    parser: ColumnParser, index: int, value: float, spec: str
) -> str:
    """Format a parsed value in its column's type: a number, date or duration."""
    if parser.kinds[index] == "dates":
        timestamp = np.datetime64(round(value * 86_400), "s")
        return str(np.datetime_as_string(timestamp, unit="auto"))
    return f"{value:{spec}}" + " days" * (parser.kinds[index] == "durations")
