"""The order in which a budget is spent on upgrades.

Spends are per subject. Spends and gains are relative to each row's cheapest arm.
"""

from typing import Self

import numpy as np

from skitr.inference.selection_path import SelectionPath
from skitr.rules.budget.convex_hull import ConvexHull, sort_upgrades
from skitr.utils.types import FloatArray

_TIE_RTOL = 1e-9


class GainPath(SelectionPath):
    """Upgrades in decreasing order of predicted gain per unit of cost."""

    @classmethod
    def from_predictions(
        cls,
        predicted: FloatArray,
        costs: FloatArray,
        scores: FloatArray,
        weights: FloatArray | None = None,
    ) -> Self:
        """Rank upgrades by `predicted` rewards, and evaluate them by `scores`."""
        hull = ConvexHull(predicted, costs)
        order = sort_upgrades(hull.ratio)
        ratio = hull.ratio.ravel()[order]
        block = np.zeros(len(order), dtype=np.intp)
        block[1:] = np.cumsum(ratio[1:] < ratio[:-1] * (1 - _TIE_RTOL))
        initial = scores[np.arange(len(scores)), hull.arms[:, 0]]
        return cls(
            initial - _average_min_cost_arms(scores, costs),
            order // hull.ratio.shape[1],
            block,
            hull.extra_cost.ravel()[order],
            hull.compute_increments(scores).ravel()[order],
            weights,
        )

    @classmethod
    def from_best_mixture(
        cls,
        costs: FloatArray,
        scores: FloatArray,
        rewards: FloatArray | None = None,
        weights: FloatArray | None = None,
    ) -> Self:
        """Assign arms at random, in the proportions that maximize the mean `rewards`.

        `rewards` defaults to `scores`, by which the assignment is evaluated.
        """
        n_rows = len(costs)
        # Column 0 is the option of keeping each row's cheapest arm.
        gains, objective, extra = np.zeros((3, n_rows, costs.shape[1] + 1))
        rewards = scores if rewards is None else rewards
        for table, values in ((gains, scores), (objective, rewards)):
            table[:, 1:] = values - _average_min_cost_arms(values, costs)[:, None]
        extra[:, 1:] = costs - costs.min(axis=1, keepdims=True)
        hull = ConvexHull(
            *(np.average(t, 0, weights)[None] for t in (objective, extra))
        )
        vertices = hull.arms[0, : 1 + np.count_nonzero(hull.ratio)]
        block, row = np.divmod(np.arange(n_rows * (len(vertices) - 1)), n_rows)
        cost, gain = (np.diff(table[:, vertices]).T.ravel() for table in (extra, gains))
        return cls(gains[:, vertices[0]], row, block, cost, gain, weights)


def _average_min_cost_arms(scores: FloatArray, costs: FloatArray) -> FloatArray:
    is_cheapest = costs == costs.min(axis=1, keepdims=True)
    return np.asarray((scores * is_cheapest).sum(axis=1) / is_cheapest.sum(axis=1))
