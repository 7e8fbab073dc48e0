"""The target's fields that identify each row, in any subset or order of the rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

NO_LABEL = np.iinfo(np.int64).min


def make_identity_fields(index: pd.Index | None, n_rows: int) -> dict[str, Any]:
    """Return each row's number, and its encoded pandas index label or `NO_LABEL`."""
    labels = np.full(n_rows, NO_LABEL) if index is None else encode_index(index)
    return {"row_number": np.arange(n_rows), "row_label": labels}


def encode_index(index: pd.Index) -> NDArray[np.int64]:
    """Return integer labels as they are, and a 64-bit hash of any other label."""
    if index.dtype.kind in "iu" and not index.hasnans:
        return np.asarray(index.to_numpy()).astype(np.int64, copy=False)
    if index.dtype == object and index.nlevels == 1:
        # pandas cannot hash every mixture of types.
        index = pd.Index([str(label) for label in index])
    hashes = pd.util.hash_pandas_object(index, categorize=False)
    return np.asarray(hashes.to_numpy()).view(np.int64)
