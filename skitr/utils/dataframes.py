"""Validation, conversion and row selection for pandas, polars and pyarrow tables."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals import dependencies as backends
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skitr.utils.messages import format_values
from skitr.utils.records import convert_records, is_records
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Table

MAX_CELLS = 500_000_000
# A sparse matrix says nothing of the memory available, and a fit holds about 6 copies.
MAX_SPARSE_CELLS = 100_000_000


def is_frame(data: Any) -> bool:
    """Return whether `data` is a pandas or polars DataFrame or a pyarrow Table."""
    # narwhals' is_into_dataframe also searches plugins, which is slow for `predict`.
    return (
        isinstance(data, pd.DataFrame)
        or backends.is_polars_dataframe(data)
        or backends.is_pyarrow_table(data)
    )


def is_arrow_array(data: object) -> bool:
    """Return whether `data` is a pyarrow Array or ChunkedArray."""
    pa = backends.get_pyarrow()
    return pa is not None and isinstance(data, pa.Array | pa.ChunkedArray)


def is_numeric_array(X: Table) -> bool:
    """Return whether X is a NumPy array of numbers or booleans."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "fiub"


def format_drop_hint(X: Table, *names: Any) -> str:
    """Return the call that drops the named columns in X's library."""
    keyword = "" if backends.is_polars_dataframe(X) else "columns="
    return f"X.drop({keyword}{names[0] if len(names) == 1 else list(names)!r})"


def check_dense_size(n_rows: int, n_columns: int, limit: int | None = None) -> None:
    """Raise if a dense table of this shape would exceed `limit`, or `MAX_CELLS`."""
    limit = limit or MAX_CELLS
    if n_rows * n_columns > limit:
        raise ValueError(
            f"X would become a dense table of {n_rows:,} rows and {n_columns:,} "
            f"columns, past the limit of {limit:,} cells. Select fewer columns, "
            "merge rare categories, or reduce the dimension first."
        )


def check_memory_limit(n_floats: int, description: str, hint: str) -> None:
    """Raise if a computation would store more than `MAX_CELLS` floats."""
    if n_floats > MAX_CELLS:
        raise ValueError(
            f"{description} would store {n_floats:,} numbers, or "
            f"{8e-9 * n_floats:,.1f} GB, past the limit of {MAX_CELLS:,}. {hint}"
        )


def as_table(X: Any) -> Table:
    """Validate X, and return it as a pandas or polars frame or a dense 2-D array.

    Records and a pyarrow Table become a pandas frame, which more estimators accept.
    """
    if type(X) is np.ndarray and X.ndim == 2 and X.size and is_numeric_array(X):
        return X
    if is_records(X):
        X = convert_records(X)
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(
                f"X must have at least 1 row and 1 column; got shape {X.shape}. Check "
                "how it was loaded and filtered."
            )
        if not isinstance(X, pd.DataFrame) and backends.is_pyarrow_table(X):
            X = to_pandas(X)
        if isinstance(X, pd.DataFrame) and not X.columns.is_unique:
            names = format_values(X.columns[X.columns.duplicated()].unique())
            raise ValueError(f"X has duplicate columns {names}. Rename or drop them.")
        return X
    if backends.is_polars_lazyframe(X):
        raise TypeError("X must be an eager frame; got a LazyFrame. Pass X.collect().")
    if sparse.issparse(X) and X.ndim == 2:
        check_dense_size(X.shape[0], X.shape[1], MAX_SPARSE_CELLS)
        X = X.toarray()
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        # NumPy would cast the numbers in a mixed list to strings.
        X = np.array(X, dtype=object)
    elif isinstance(X, np.ma.MaskedArray):
        X = pd.DataFrame(X).to_numpy()
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def check_table(estimator: Estimator, X: Any, *, reset: bool) -> Table:
    """Validate X, and record its columns (`reset=True`) or compare them with fit's."""
    if not reset and is_records(X):
        return convert_records(X, estimator)
    X, names = as_table(X), None
    if not isinstance(X, np.ndarray):
        names = X.columns.tolist() if isinstance(X, pd.DataFrame) else X.columns
    if reset:
        if names is None:
            # The same attributes as validate_data sets, without its slow inspection.
            estimator.__dict__.pop("feature_names_in_", None)
            estimator.n_features_in_ = X.shape[1]
        else:
            validate_data(estimator, X, skip_check_array=True)
        estimator._frame_columns = names
        dtypes = X.dtypes.items() if isinstance(X, pd.DataFrame) else ()
        estimator._non_numeric_dtypes = {
            k: t for k, t in dtypes if t.kind not in "fiub"
        }
        return X
    state = vars(estimator)
    expected = state.get("_frame_columns")
    # scikit-learn checks the order only of names that are strings.
    if names and expected and names != expected and set(names) == set(expected):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"Put the columns of X in this order: {format_values(expected)}."
        )
    # validate_data is slow, so it is skipped when the columns are unchanged.
    is_unchanged = (names, X.shape[1]) == (expected, state.get("n_features_in_"))
    if not is_unchanged or (names is None and "feature_names_in_" in state):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    return X


def take_rows(X: Table, rows: IntArray | BoolArray | slice) -> Table:
    """Select rows by index or mask, preserving X's type, column names and dtypes."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool:
        rows = np.flatnonzero(rows)
    if isinstance(X, np.ndarray):
        return X[rows]
    if isinstance(X, pd.DataFrame):
        return X.take(rows) if isinstance(rows, np.ndarray) else X.iloc[rows]
    # Native indexing: a narwhals wrapper would double the time of a small selection.
    if isinstance(rows, np.ndarray) and backends.is_pyarrow_table(X):
        return X.take(rows)
    return X[rows]


def interleave_rows(selected: Any, others: Any, mask: BoolArray) -> Any:
    """Merge two tables of one type; `mask` gives the rows that come from `selected`."""
    if is_frame(selected):
        frames = [nw.from_native(part, eager_only=True) for part in (selected, others)]
        stacked = nw.concat(frames).to_native()
    elif sparse.issparse(selected):
        stacked = sparse.vstack([selected, others], format="csr")
    else:
        stacked = np.concatenate([selected, others])
    return take_rows(stacked, np.argsort(~mask, kind="stable").argsort())


def to_pandas(X: Table) -> pd.DataFrame:
    """Convert a table to a pandas frame; an array's columns are named x0, x1, ..."""
    if isinstance(X, pd.DataFrame):
        return X
    if not is_frame(X):
        return pd.DataFrame(X, columns=make_column_names(X), copy=False)
    if backends.is_pyarrow_table(X):
        # pandas metadata in the schema would move columns to the index.
        return X.to_pandas(ignore_metadata=True)
    columns = nw.from_native(X, eager_only=True).iter_columns()
    return pd.DataFrame({column.name: _extract_values(column) for column in columns})


def to_series(column: Any) -> pd.Series:
    """Convert a column to a pandas series, with its name, categories and nulls."""
    if backends.is_polars_series(column):
        values = _extract_values(nw.from_native(column, series_only=True))
        return pd.Series(values, name=column.name or None)
    # Not through narwhals, whose to_numpy fills the nulls of a dictionary array.
    return column.to_pandas() if is_arrow_array(column) else pd.Series(column)


def _extract_values(column: nw.Series[Any]) -> Any:
    # Through NumPy, because polars' to_pandas requires pyarrow.
    values = column.to_native().to_numpy()
    if isinstance(dtype := column.dtype, nw.Enum):
        return pd.Categorical(values, dtype.categories)
    return pd.Categorical(values) if isinstance(dtype, nw.Categorical) else values


def make_column_names(X: Table) -> list[str]:
    """Return default names for the columns of an array."""
    return [f"x{j}" for j in range(X.shape[1])]


def get_numeric_column_mask(frame: pd.DataFrame) -> Any:
    """Return a mask of the columns with a numeric or boolean NumPy dtype."""
    return np.array(
        [isinstance(t, np.dtype) and t.kind in "fiub" for t in frame.dtypes], dtype=bool
    )


def to_finite_array(X: Table) -> FloatArray | None:
    """Return X as floats, or None if a value is non-numeric, missing or infinite."""
    frame = to_pandas(X)
    if not get_numeric_column_mask(frame).all():
        return None
    values: FloatArray = frame.to_numpy(dtype=np.float64)
    return values if np.isfinite(values).all() else None
