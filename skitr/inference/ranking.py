"""The targeting operator characteristic (TOC) and its areas, for a ranking of rows.

TOC(q) is the mean effect in the top fraction q minus the mean effect in all rows. A
rank-weighted average treatment effect (RATE) is an area under it.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from skitr.data.study_data import StudyData
from skitr.inference.estimate import Estimate
from skitr.inference.fold_paths import FoldPaths
from skitr.inference.selection_path import SelectionPath
from skitr.utils.types import FloatArray, IntArray

type RateTarget = Literal["autoc", "qini"]


class PriorityPath(SelectionPath):
    """Rows in decreasing order of priority, at a cost of 1: spend is their fraction.

    All arguments have shape (n_samples,). The `compute_*_scores` methods return that
    shape too: the estimate, which is the weighted mean, plus its influence function.
    """

    def __init__(
        self,
        effect_scores: FloatArray,
        priorities: FloatArray,
        weights: FloatArray | None,
    ) -> None:
        n_rows = len(priorities)
        order = np.argsort(priorities)[::-1]
        ranked = priorities[order]
        block = np.append(0, np.cumsum(ranked[1:] != ranked[:-1]))
        self._effect_scores = effect_scores
        costs, gains = np.ones(n_rows), effect_scores[order]
        super().__init__(np.zeros(n_rows), order, block, costs, gains, weights)

    def compute_toc_scores(self, fraction: float) -> FloatArray:
        """Return the scores of TOC(`fraction`), for a fraction in (0, 1]."""
        return self.compute_gain_scores(fraction) / fraction - self._effect_scores

    def compute_rate_scores(self, target: RateTarget) -> FloatArray:
        """Return the scores of the integral of TOC(q), or for "qini" of q TOC(q).

        As in grf, the integral is a sum over the rows, at the end of each one's weight.
        """
        weights = self._cost
        if self._weights is not None:
            # Sort tied rows by weight, so that the sum does not depend on their order.
            weights = self._weights[self._row]
            weights = weights[np.lexsort((weights, self._block))]
        widths = weights / weights.sum()
        fractions = np.cumsum(widths)
        kernel = widths / fractions if target == "autoc" else widths

        def integrate_tail(terms: FloatArray) -> FloatArray:
            """Sum the terms from each rank to the last, and average within blocks."""
            sums = np.cumsum(terms[::-1])[::-1]
            return np.bincount(self._block, widths * sums) / self._block_cost

        # A row that enters the top fraction q displaces one of the effect at q.
        marginal_effects = (self._block_gain / self._block_cost)[self._block]
        return self._sum_by_row(
            integrate_tail(kernel) - (kernel * fractions).sum(),
            integrate_tail(kernel * marginal_effects),
        )


class Ranking:
    """Estimates of how well priorities order the rows by their treatment effect.

    Parameters
    ----------
    effect_scores : ndarray of shape (n_samples,) or (n_repeats, n_samples)
        IPW or AIPW scores of the effect, oriented so that higher is better.
    priorities : ndarray of shape (n_samples,) or (n_repeats, n_samples)
        The highest is treated first. Tied rows get the mean over their orders.
    data : StudyData
        Supplies the clusters and the sampling weights, which must be positive.
    folds : ndarray of the shape of `priorities`, default=None
        The fold labels of out-of-fold priorities, which are ranked within each fold.
    """

    def __init__(
        self,
        effect_scores: FloatArray,
        priorities: FloatArray,
        data: StudyData,
        folds: IntArray | None = None,
    ) -> None:
        priorities = np.atleast_2d(priorities)
        scores = np.broadcast_to(effect_scores, priorities.shape)
        self._data = data
        self._paths = FoldPaths.from_folds(
            np.zeros(scores.shape, np.intp) if folds is None else np.atleast_2d(folds),
            data.sample_weight,
            lambda repeat, rows, weights: PriorityPath(
                scores[repeat, rows], priorities[repeat, rows], weights
            ),
        )

    def estimate_toc(self, fraction: float) -> Estimate:
        """Estimate the mean effect in the top `fraction` minus that in all rows."""
        return self._estimate_from_paths(lambda path: path.compute_toc_scores(fraction))

    def estimate_rate(self, target: RateTarget) -> Estimate:
        """Estimate the integral of TOC(q) ("autoc") or of q TOC(q) ("qini")."""
        return self._estimate_from_paths(lambda path: path.compute_rate_scores(target))

    def compute_selection(self, fraction: float) -> FloatArray:
        """Return each row's membership of the top `fraction`, in each repeat.

        It is between 0 and 1 for the rows that tie at the threshold.
        """
        return self._paths.map_paths(lambda path: path.count_selected(fraction))

    def _estimate_from_paths(
        self, compute: Callable[[PriorityPath], FloatArray]
    ) -> Estimate:
        return Estimate.from_scores(self._paths.map_paths(compute), self._data)
