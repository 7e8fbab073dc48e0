"""Indicators of the category codes that `ColumnParser` returns.

scikit-learn's OneHotEncoder gives the same columns, but validates each column on each
call, which dominates the time to encode a small table.
"""

import numpy as np

from skitr.utils.types import BoolArray, FloatArray, IntArray

MAX_CATEGORIES = 100


class CategoryIndicators:
    """An indicator per code seen in training; NaN has the code `n_levels`.

    From MAX_CATEGORIES codes onward, the rarest share a last indicator.
    """

    def __init__(self, codes: FloatArray, n_levels: int) -> None:
        self._n_levels = n_levels
        counts = np.bincount(self._fill_missing(codes), minlength=n_levels + 1)
        is_frequent = counts > 0
        is_frequent[np.argsort(counts, kind="stable")[: 1 - MAX_CATEGORIES]] = False
        self.frequent_codes = np.flatnonzero(is_frequent)
        self.has_rare_codes = bool(counts[~is_frequent].any())
        self._columns = np.arange(is_frequent.sum() + self.has_rare_codes)[:, None]
        # The index -1 matches no indicator.
        self._indices = np.where(counts > 0, len(self.frequent_codes), -1)
        self._indices[is_frequent] = np.arange(len(self.frequent_codes))

    def encode_codes(self, codes: FloatArray) -> BoolArray:
        """Return the indicators, of shape (n_samples, n_indicators)."""
        indices = self._indices[self._fill_missing(codes)]
        return np.asarray(self._columns == indices).T

    def _fill_missing(self, codes: FloatArray) -> IntArray:
        return np.asarray(np.fmin(codes, self._n_levels), dtype=np.intp)
