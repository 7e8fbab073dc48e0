"""Weighted moments of the columns of an array."""

from typing import Any

import numpy as np

from skitr.utils.types import FloatArray


def compute_std(values: FloatArray, weights: FloatArray | None) -> Any:
    """Return the population standard deviation over the first axis."""
    if weights is None:
        return values.std(axis=0)
    deviations = values - np.average(values, axis=0, weights=weights)
    return np.sqrt(np.average(deviations**2, axis=0, weights=weights))
