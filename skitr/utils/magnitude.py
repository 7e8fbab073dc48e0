"""The range of magnitudes in which moments can be computed in floating point."""

import numpy as np

from skitr.utils.messages import format_rows
from skitr.utils.types import FloatArray

# Fourth powers of weighted values must neither overflow nor underflow.
MAX_MAGNITUDE = 1e60


def check_magnitude(name: str, values: FloatArray) -> FloatArray:
    """Return `values`; raise if their largest magnitude is extreme. NaN is ignored."""
    magnitudes = np.abs(values)
    largest = np.fmax.reduce(magnitudes, axis=None, initial=0.0)
    if largest > MAX_MAGNITUDE:
        rows = (magnitudes > MAX_MAGNITUDE).reshape(len(np.atleast_1d(values)), -1)
        raise ValueError(
            f"{name} must be at most {MAX_MAGNITUDE:g} in magnitude, or variances "
            f"overflow; got {largest:.3g}, in {format_rows(rows.any(axis=1))}. Correct "
            "these values, or convert to larger units."
        )
    if 0 < largest < 1 / MAX_MAGNITUDE:
        raise ValueError(
            f"{name} must be 0 or reach {1 / MAX_MAGNITUDE:g} in magnitude, or "
            f"variances underflow; got at most {largest:.3g}. Convert to smaller units."
        )
    return values
