"""The check that the columns of an unlabeled array have an unambiguous arm order."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from skitr.utils.dataframes import is_frame, to_series
from skitr.utils.labels import find_label_indices
from skitr.utils.messages import format_values
from skitr.utils.types import Labels


def check_arm_order(treatment: Any, arms: Labels, **arguments: Any) -> None:
    """Raise if an argument is a 2-D array, and `treatment` has unsorted categories."""
    for name, value in arguments.items():
        if isinstance(value, Mapping) or is_frame(value) or np.ndim(value) != 2:
            continue
        indices = find_label_indices(arms, get_declared_categories(treatment))
        indices = indices[indices >= 0]
        if (np.diff(indices) < 0).any():
            raise ValueError(
                f"The column order of the {name} array is ambiguous: the treatment's "
                f"categories are {format_values(arms[indices])}, but the sorted arms "
                f"are {format_values(arms)}. Name the columns, as in "
                f"pd.DataFrame({name}, columns=[...]), or pass a mapping from arm to "
                "column."
            )


def get_declared_categories(column: Any) -> Labels:
    """Return the categories of a categorical column in their order, or none."""
    if is_frame(column):
        column = nw.from_native(column, eager_only=True)[:, 0].to_native()
    series = nw.from_native(column, series_only=True, pass_through=True)
    categories: Any = []
    if isinstance(dtype := getattr(series, "dtype", None), nw.Enum):
        categories = dtype.categories
    elif np.ndim(column) == 1:
        dtype = to_series(column).dtype
        categories = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else []
    return np.fromiter(categories, dtype=object)
