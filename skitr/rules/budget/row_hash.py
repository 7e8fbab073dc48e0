"""Tie-breaking keys that depend only on each row's own values."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array

from skitr.utils.dataframes import to_pandas
from skitr.utils.types import FloatArray, Table


def hash_rows(X: Table, seed: int) -> FloatArray:
    """Hash each row to [0, 1), independently of the dataframe library and dtype."""
    state = np.full(len(X), seed, dtype=np.uint64)
    for _, column in to_pandas(X).items():
        state = hash_array(state) ^ _hash_column(column)
    return np.asarray((hash_array(state) >> np.uint64(11)) / 2.0**53)


def _hash_column(column: pd.Series) -> Any:
    if column.dtype.kind in "fiub":
        return _hash_numbers(column.to_numpy(dtype=np.float64, na_value=np.nan))
    try:
        codes, uniques = pd.factorize(column)
    except TypeError:
        # Unhashable values such as lists, which a Pipeline step may accept.
        codes, uniques = pd.factorize(column.map(str))
    # Missing values have code -1, which indexes the entry appended here.
    values = np.append(np.asarray(uniques, dtype=object), np.nan)
    is_number = np.array([isinstance(value, Real | np.bool_) for value in values])
    hashes = hash_array(np.array([str(value) for value in values], dtype=object))
    hashes[is_number] = _hash_numbers(values[is_number].astype(np.float64))
    return hashes[codes]


def _hash_numbers(numbers: FloatArray) -> Any:
    # Single precision drops the digits that may depend on the batch size upstream.
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)
    rounded[np.isnan(rounded)] = np.nan
    return hash_array(rounded)
