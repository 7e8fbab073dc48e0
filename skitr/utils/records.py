"""Records: one subject as a mapping from column name to value, or a list of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like
from scipy import sparse

from skitr.utils.messages import format_values
from skitr.utils.types import Estimator


def is_records(X: Any) -> bool:
    """Return whether X is a mapping, or a list or tuple that starts with one."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    # SciPy's DOK matrices are dicts.
    return isinstance(first, Mapping) and not sparse.issparse(first)


def list_records(X: Any) -> Sequence[Any]:
    """Return a sequence with a record per row."""
    if not isinstance(X, Mapping):
        return list(X)
    if X and all(map(is_list_like, X.values())):
        raise TypeError(
            "A mapping as X is 1 record, with a value per column; got a mapping of "
            "columns. Pass pandas.DataFrame(X)."
        )
    return [X]


def stack_records(X: Any, names: Sequence[Any]) -> NDArray[np.object_]:
    """Return the values in shape (n_records, len(names)), with NaN where missing."""
    records, expected = list_records(X), set(names)
    for index, record in enumerate(records):
        if not isinstance(record, Mapping) or record.keys() != expected:
            raise _make_record_error(index, record, names)
    cells = (record[name] for record in records for name in names)
    values = np.fromiter(cells, object)
    values[pd.isna(values)] = np.nan
    return values.reshape(len(records), len(names))


def get_record_keys(estimator: Estimator) -> list[Any]:
    """Return the names of the columns that an estimator was fitted on, in order."""
    names = vars(estimator).get("_frame_columns")
    names = getattr(estimator, "feature_names_in_", None) if names is None else names
    if names is None:
        raise TypeError(
            "X is a record, but the estimator was fitted on an array, which has no "
            "column names. Fit it on a DataFrame, or pass [[value, ...]]."
        )
    return list(names)


def convert_records(X: Any, estimator: Estimator | None = None) -> pd.DataFrame:
    """Return a frame with a fitted estimator's columns, or else the first record's."""
    records = list_records(X)
    names = list(records[0]) if estimator is None else get_record_keys(estimator)
    frame = pd.DataFrame(stack_records(records, names), columns=names).infer_objects()
    for name, dtype in getattr(estimator, "_non_numeric_dtypes", {}).items():
        frame[name] = _restore_dtype(frame[name], dtype)
    return frame


def _restore_dtype(column: pd.Series, dtype: Any) -> pd.Series:
    """Cast to the training dtype where the values alone do not determine it."""
    if isinstance(dtype, pd.CategoricalDtype):
        # The training dtype would turn an unseen category into a missing value.
        is_known = column.dropna().isin(dtype.categories).all()
        return column.astype(dtype if is_known else "category")
    return column.astype(dtype) if column.isna().all() else column


def _make_record_error(index: int, record: Any, names: Sequence[Any]) -> Exception:
    if not isinstance(record, Mapping):
        return TypeError(
            f"Every entry of X must be a mapping, as the first is; entry {index} is a "
            f"{type(record).__name__}."
        )
    problems = []
    if missing := [name for name in names if name not in record]:
        problems.append(
            f"lacks the keys {format_values(missing)} (give None for a missing value)"
        )
    if unknown := [key for key in record if key not in names]:
        problems.append(f"has the unexpected keys {format_values(unknown)}")
    return ValueError(
        f"Record {index} of X {' and '.join(problems)}. Each record must have exactly "
        f"the keys {format_values(names)}, in any order."
    )
