"""Each subject's efficient upgrades, from the cheapest arm to the best.

An upgrade is a change to a more expensive arm. Selecting upgrades by decreasing gain
per unit of cost solves the LP relaxation of a multiple-choice knapsack, at any budget.
"""

import numpy as np

from skitr.utils.types import FloatArray, IntArray

# The relative change that tie-breaking makes to a ratio: far above rounding error,
# and far below any model's precision.
MAX_JITTER = 1e-6
_RTOL = 1e-12
_CELLS_PER_BATCH = 50_000


class ConvexHull:
    """The upper convex hull of each row's (cost, reward) points.

    Attributes
    ----------
    arms : ndarray of shape (n_samples, n_arms)
        The vertices, from the best of the cheapest arms; padded with the last.
    ratio, extra_cost : ndarray of shape (n_samples, n_arms - 1)
        Each upgrade's gain per unit of cost (decreasing) and cost; padded with 0.
    min_ratio : float
        Ratios up to this are rounding error, and do not count as upgrades.
    """

    def __init__(self, rewards: FloatArray, costs: FloatArray) -> None:
        n_rows, n_arms = rewards.shape
        scale = float(np.abs(rewards).max()) or 1.0
        self.min_ratio = _RTOL * scale / (float(costs.max()) or 1.0)
        self.arms = np.empty((n_rows, n_arms), dtype=np.intp)
        self.ratio = np.zeros((n_rows, n_arms - 1))
        size = _CELLS_PER_BATCH // n_arms + 1
        for start in range(0, n_rows, size):
            batch = slice(start, start + size)
            self._fill_batch(batch, rewards[batch], costs[batch])
        self.extra_cost = self.compute_increments(costs)

    def compute_increments(self, values: FloatArray) -> FloatArray:
        """Return each upgrade's change in `values`, of shape (n_samples, n_arms)."""
        return np.diff(np.take_along_axis(values, self.arms, axis=1), axis=1)

    def _fill_batch(self, batch: slice, rewards: FloatArray, costs: FloatArray) -> None:
        arms, ratio = self.arms[batch], self.ratio[batch]
        is_cheapest = costs == costs.min(axis=1, keepdims=True)
        arms[:] = np.where(is_cheapest, rewards, -np.inf).argmax(axis=1)[:, None]
        rows = np.arange(len(rewards))
        for step in range(ratio.shape[1]):
            arm, best = find_best_upgrade(rewards[rows], costs[rows], arms[rows, step])
            has_upgrade = best > self.min_ratio
            rows = rows[has_upgrade]
            if not len(rows):
                break
            arms[rows, step + 1 :] = arm[has_upgrade, None]
            ratio[rows, step] = best[has_upgrade]
        # Rounding error must not rank an upgrade above its predecessor.
        np.minimum.accumulate(ratio, axis=1, out=ratio)


def find_best_upgrade(
    rewards: FloatArray, costs: FloatArray, current: IntArray, max_cost: float = np.inf
) -> tuple[IntArray, FloatArray]:
    """Return each row's upgrade with the highest gain per cost, and that ratio.

    Upgrades may add at most `max_cost`. The ratio is 0 if none has a gain.
    """
    rows = np.arange(len(current))
    extra_cost = costs - costs[rows, current][:, None]
    extra_cost[(extra_cost <= 0) | (extra_cost > max_cost)] = np.inf
    ratio = (rewards - rewards[rows, current][:, None]) / extra_cost
    arm = ratio.argmax(axis=1)
    return arm, ratio[rows, arm]


def break_ties(ratio: FloatArray, keys: FloatArray) -> FloatArray:
    """Jitter ratios by a key in [0, 1) per row; the lowest key ranks first in a tie."""
    return (ratio.T / (1 + MAX_JITTER * keys)).T


def sort_upgrades(ratio: FloatArray) -> IntArray:
    """Return the flat indices of the positive ratios, in decreasing order."""
    indices = np.flatnonzero(ratio > 0)
    # A stable sort keeps a row's tied upgrades in order.
    return indices[np.argsort(-ratio.ravel()[indices], kind="stable")]
