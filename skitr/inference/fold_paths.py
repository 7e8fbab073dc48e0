"""The selection paths of all folds and repeats of a study."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skitr.inference.selection_path import SelectionPath
from skitr.utils.types import FloatArray, IntArray


@dataclass(frozen=True)
class FoldPaths[Path: SelectionPath]:
    """The repeat index, row indices and path of each fold.

    Each fold is ranked separately. In a pooled ranking, a fold would rank higher
    where the other folds' outcomes were high, and so where its own were low.
    """

    paths: list[tuple[int, IntArray, Path]]
    shape: tuple[int, ...]

    @classmethod
    def from_folds(
        cls,
        folds: IntArray,
        weights: FloatArray | None,
        make_path: Callable[[int, IntArray, FloatArray | None], Path],
    ) -> Self:
        """Call `make_path(repeat, rows, weights[rows])` for each fold.

        `folds` holds fold labels, of shape (n_repeats, n_samples).
        """
        paths = []
        for repeat, labels in enumerate(folds):
            for label in np.unique(labels):
                rows = np.flatnonzero(labels == label)
                fold_weights = None if weights is None else weights[rows]
                paths.append((repeat, rows, make_path(repeat, rows, fold_weights)))
        return cls(paths, folds.shape)

    @classmethod
    def from_path(cls, path: Path, n_rows: int) -> Self:
        """Wrap one path of all rows."""
        return cls([(0, np.arange(n_rows), path)], (1, n_rows))

    def map_paths(self, function: Callable[[Path], Any]) -> FloatArray:
        """Combine each path's per-row values into shape (n_repeats, n_samples)."""
        values = np.empty(self.shape)
        for repeat, rows, path in self.paths:
            values[repeat, rows] = function(path)
        return values
