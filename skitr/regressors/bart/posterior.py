"""The fitted posterior, as step functions that can be evaluated at new rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from skitr.regressors.bart.grid import CutpointGrid
from skitr.utils.types import FloatArray, IntArray
lazy from skitr.regressors.bart.step_functions import accumulate_steps

_CELLS_PER_BLOCK = 1_500_000
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 64, 2_048


@dataclass(frozen=True)
class StepFunctions:
    """Functions of x: function k is ``intercepts[k] + scale * (sum of its steps)``.

    Its steps are ``offsets[k]:offsets[k + 1]`` of `heights` and of `split_indices`,
    which indexes `splits`. If `split_indices` is None, there is one step per split.
    """

    grid: CutpointGrid
    splits: IntArray
    split_indices: IntArray | None
    heights: Any
    offsets: IntArray
    intercepts: FloatArray
    scale: float

    def evaluate_blocks(self, values: FloatArray) -> Iterator[FloatArray]:
        """Yield the values by block of rows, of shape (block_size, n_functions)."""
        split_indices = self.split_indices
        if split_indices is None:
            split_indices = np.arange(len(self.splits), dtype=np.int32)
        # Unpickled arrays may be read-only, which would make numba recompile.
        arrays = self.splits, split_indices, self.heights, self.offsets
        views = tuple(as_strided(array, writeable=False) for array in arrays)
        max_rows = min(_CELLS_PER_BLOCK // len(self.intercepts), _MAX_BLOCK_SIZE)
        block_size = max(max_rows - max_rows % _MIN_BLOCK_SIZE, _MIN_BLOCK_SIZE)
        for start in range(0, len(values), block_size):
            block = values[start : start + block_size]
            bins = self.grid.compute_bins(block)
            sums = np.zeros((len(self.intercepts), bins.shape[1]))
            accumulate_steps(views, bins, sums)
            sums *= self.scale
            sums += self.intercepts[:, None]
            yield sums.T[: len(block)]

    def evaluate_rows(self, values: FloatArray) -> FloatArray:
        """Return the values at all rows, of shape (n_rows, n_functions)."""
        result = np.empty((len(values), len(self.intercepts)))
        start = 0
        for block in self.evaluate_blocks(values):
            result[start : start + len(block)] = block
            start += len(block)
        return result


@dataclass(frozen=True)
class Posterior:
    """The posterior mean and draws of the mean function, and the draws of sigma."""

    mean: StepFunctions
    draws: StepFunctions
    noise_std: FloatArray
