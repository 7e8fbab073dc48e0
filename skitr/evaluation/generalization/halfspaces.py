"""The maximum of ``weights @ sign(points @ b)`` over all coefficients b.

The problem is NP-hard in the dimension, so beyond a budget the maximum is bounded from
above. A heuristic search could underestimate it, and make intervals too narrow.
"""

from itertools import combinations
from math import ceil, comb, log

import numpy as np

from skitr.evaluation.generalization.linear import compute_orthonormal_basis
from skitr.utils.types import BoolArray, FloatArray, IntArray
lazy from skitr.evaluation.generalization.sweep import sweep_hyperplanes

# The budget of sign changes per column of weights.
MAX_CROSSINGS = 1_000_000
# Each block adds its own maximum, so with more blocks `compute_tail_bound` is tighter.
_MAX_BLOCKS = 8


class Halfspaces:
    """The partitions of distinct points by hyperplanes through the origin.

    `is_joint` is False if blocks of points, or single points, are maximized
    separately, which gives an upper bound.
    """

    def __init__(self, points: FloatArray) -> None:
        self._n_points = n_points = len(points)
        self._rank = compute_orthonormal_basis(points)[0].shape[1] if n_points else 0
        n_blocks = _count_blocks(n_points, self._rank) if n_points > self._rank else 0
        blocks = np.array_split(np.arange(n_points), n_blocks) if n_blocks else []
        self._blocks = [(block, _build_rotations(points[block])) for block in blocks]
        self.is_joint = n_blocks == 1 or n_points == self._rank

    def compute_maxima(self, weights: FloatArray) -> FloatArray:
        """Return the maximum, or an upper bound, for each column of `weights`."""
        maxima = [
            sweep_hyperplanes(*rotations, np.ascontiguousarray(weights[block]))
            for block, rotations in self._blocks
        ]
        return np.asarray(np.sum(maxima or np.abs(weights), axis=0))

    def compute_tail_bound(self, scales: FloatArray, probability: float) -> float:
        """Return a value that the bootstrap maximum exceeds with at most `probability`.

        Unit `u` adds its count minus 1, times at most ``scales[u]``, to any one sum.
        Bennett's inequality bounds that sum's tail, and Cover's theorem the number
        of sums. Unlike the bound of `compute_maxima`, this shrinks as 1 / sqrt(n).
        """
        if not scales.any():
            return 0.0
        n_sums = 2 * sum(comb(self._n_points - 1, k) for k in range(self._rank))
        penalty = log(n_sums) - log(probability)
        # Every rate gives a bound. The first is optimal for Gaussian counts.
        rates = np.sqrt(2 * penalty / (scales @ scales)) * np.geomspace(1, 0.02, 40)
        rates = np.minimum(rates, 100 / scales.max())
        cumulants = [np.sum(np.expm1(rate * scales) - rate * scales) for rate in rates]
        return float(np.min((penalty + np.array(cumulants)) / rates))


def _count_blocks(n_points: int, rank: int) -> int:
    """Return the fewest blocks within `MAX_CROSSINGS`, or 0 if none are useful."""
    if rank <= 2:
        return 1
    # Hyperplanes almost shatter 2 * rank points, so smaller blocks gain nothing.
    for n_blocks in range(1, np.clip(n_points // (2 * rank), 1, _MAX_BLOCKS) + 1):
        if comb(ceil(n_points / n_blocks), rank - 2) * n_points <= MAX_CROSSINGS:
            return n_blocks
    return 0


def _build_rotations(points: FloatArray) -> tuple[IntArray, FloatArray, BoolArray]:
    """Return, for `sweep_hyperplanes`, a rotation by pi about each rank - 2 pivots.

    Any hyperplane can be moved onto that many points without crossing another, so
    these rotations enumerate every partition.
    """
    points = compute_orthonormal_basis(points)[0]
    n_points, rank = points.shape
    if rank <= 2:
        projections = np.pad(points, [(0, 0), (0, 2 - rank)])[None]
    else:
        pivots = points[np.array(list(combinations(range(n_points), rank - 2)))]
        projections = points @ np.linalg.qr(pivots.mT, mode="complete")[0][:, :, -2:]
    x, y = projections[..., 0], projections[..., 1]
    is_pivot = np.hypot(x, y) <= 1e-9 * np.linalg.norm(points, axis=1)
    angles = np.arctan2(y, x)
    signs = np.where(is_pivot, 0.0, np.where(angles < 0, -1.0, 1.0))
    angles = np.where(is_pivot, 0, angles + np.pi * (angles < 0))
    angles = np.where(is_pivot, angles.max(axis=1, keepdims=True), angles)
    order = np.argsort(angles, axis=1)
    angles = np.take_along_axis(angles, order, axis=1)
    # Points with equal angles cross together. Distinct points tie only if rank > 2.
    increments = np.diff(angles, axis=1, append=angles[:, :1] + np.pi)
    is_feasible = (increments > 1e-12) | (rank <= 2)
    return order, np.take_along_axis(signs, order, axis=1), is_feasible
