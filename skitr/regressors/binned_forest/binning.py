"""Quantile bins of numeric covariates."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from skitr.regressors.bart.grid import ByteArray
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray, IntArray

# The occupied bins of a feature are the bits of one 64-bit integer.
N_BINS = 63
_MAX_ROWS_FOR_CUTPOINTS = 20_000
_BATCH_SIZE = 2_048


class Binning:
    """At most 255 sorted cutpoints for each column."""

    def __init__(self, cutpoints: Sequence[FloatArray]) -> None:
        self._cutpoints = np.concatenate(cutpoints)
        self._offsets = np.cumsum([0, *map(len, cutpoints)])

    @classmethod
    def from_sample(cls, Z: FloatArray, shuffled_rows: IntArray) -> Self:
        """Cut each column of Z at the quantiles of the first of `shuffled_rows`."""
        sample = Z[shuffled_rows[:_MAX_ROWS_FOR_CUTPOINTS]]
        return cls([_compute_cutpoints(column) for column in sample.T])

    def compute_bins(self, Z: FloatArray) -> ByteArray:
        """Count the cutpoints below each value; shape (n_features, n_samples)."""
        bins = np.zeros(Z.shape[::-1], dtype=np.uint8)
        Zt = np.require(Z.T, np.float64, ["C", "W"])
        _count_lower_cutpoints(self._cutpoints, self._offsets, Zt, bins)
        return bins


@jit_compile
def _count_lower_cutpoints(
    cutpoints: FloatArray, offsets: IntArray, Zt: FloatArray, bins: ByteArray
) -> None:
    """Compare with every cutpoint, which vectorizes, unlike a binary search."""
    n_operations = 0
    for j in range(len(Zt)):
        for start in range(0, Zt.shape[1], _BATCH_SIZE):
            values, counts = Zt[j, start : start + _BATCH_SIZE], bins[j, start:]
            n_operations = poll_signals(n_operations + 16 * len(values))
            for k in range(offsets[j], offsets[j + 1]):
                cutpoint = cutpoints[k]
                for i in range(len(values)):
                    counts[i] += np.uint8(values[i] > cutpoint)


def _compute_cutpoints(column: FloatArray) -> FloatArray:
    """Return the midpoints between distinct values, thinned to quantiles if many."""
    distinct, counts = np.unique(column, return_counts=True)
    midpoints = (distinct[:-1] + distinct[1:]) / 2
    if len(distinct) <= N_BINS:
        return midpoints
    # The cap keeps a frequent value, such as 0, from using up the other values' bins.
    sizes = np.minimum(counts, len(column) / N_BINS).cumsum()
    quantiles = np.linspace(0, sizes[-1], N_BINS + 1)[1:-1]
    indices = sizes.searchsorted(quantiles).clip(max=len(midpoints) - 1)
    return np.asarray(midpoints[np.unique(indices)])
