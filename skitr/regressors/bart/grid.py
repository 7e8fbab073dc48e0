"""The candidate cutpoints of each variable."""

import numpy as np
from numpy.typing import NDArray

from skitr.utils.types import FloatArray

type ByteArray = NDArray[np.uint8]

# An encoded split rule has 7 bits for the cutpoint index.
_N_CUTS = 100
_MAX_DISCRETE_VALUES = 10
# Rows are padded to a multiple of the SIMD width, to avoid scalar remainder loops.
_ROWS_PER_VECTOR = 64


class CutpointGrid:
    """The cutpoints of each variable, in ascending order."""

    def __init__(self, values: FloatArray) -> None:
        self.cuts = [_compute_cutpoints(column) for column in values.T]

    def compute_bins(self, values: FloatArray) -> ByteArray:
        """Count the cutpoints below each value; shape (n_features, n_padded_rows)."""
        n_rows = len(values)
        bins = np.zeros((len(self.cuts), n_rows + -n_rows % _ROWS_PER_VECTOR), np.uint8)
        for variable, cuts in enumerate(self.cuts):
            bins[variable, :n_rows] = cuts.searchsorted(values[:, variable])
        return bins


def _compute_cutpoints(column: FloatArray) -> FloatArray:
    """Return midpoints for a discrete column, else a uniform grid in value plus rank.

    With spacing by value alone, one outlier leaves no cutpoints among the other
    values. Spacing by rank alone fits trends poorly in the tails.
    """
    distinct = np.unique(column)
    if len(distinct) <= _MAX_DISCRETE_VALUES:
        return (distinct[:-1] + distinct[1:]) / 2
    coordinate = (distinct - distinct[0]) / np.ptp(distinct)
    coordinate += np.linspace(0, 1, len(distinct))
    return np.interp(np.linspace(0, 2, _N_CUTS + 2)[1:-1], coordinate, distinct)
