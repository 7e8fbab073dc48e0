"""The gain of a set of rows as a function of spend, and its influence function."""

import numpy as np

from skitr.utils.types import FloatArray, IntArray

_MAX_RELATIVE_BANDWIDTH = 0.25


class SelectionPath:
    """Upgrades in order of selection, with their gains estimated by AIPW scores.

    An upgrade changes one row's arm. Spends and gains are means over the rows.

    Tied upgrades form a block, and are all selected to the same fraction. That is the
    expectation under random tie-breaking, so it does not depend on the row order.

    Parameters
    ----------
    initial_gain : ndarray of shape (n_samples,)
        Each row's gain at a spend of 0.
    row, block, cost, gain : ndarray of shape (n_upgrades,)
        Each upgrade's row index, block index (sorted), cost and gain.
    weights : ndarray of shape (n_samples,) or None
        Positive sampling weights, for every mean over the rows. Per-row results are
        not multiplied by them.
    """

    def __init__(
        self,
        initial_gain: FloatArray,
        row: IntArray,
        block: IntArray,
        cost: FloatArray,
        gain: FloatArray,
        weights: FloatArray | None,
    ) -> None:
        self._initial_gain, self._row, self._block = initial_gain, row, block
        self._cost, self._gain, self._weights = cost, gain, weights
        if weights is not None:
            relative = weights[row] / weights.mean()
            cost, gain = cost * relative, gain * relative
        self._block_cost = np.bincount(block, cost) / len(initial_gain)
        self._block_gain = np.bincount(block, gain) / len(initial_gain)
        self._knot_spend = np.append(0, np.cumsum(self._block_cost))
        self._knot_gain = np.append(0, np.cumsum(self._block_gain))
        self.max_spend = float(self._knot_spend[-1])

    def compute_gain_scores(self, spend: float) -> FloatArray:
        """Return the gain plus its influence function, of shape (n_samples,).

        The threshold at which the budget binds is itself estimated. A row with an
        above-average cost displaces others, whose gain is the curve's derivative.
        """
        selected = self._compute_fractions(spend)
        return self._sum_by_row(selected, self._estimate_derivative(spend) * selected)

    def compute_area_scores(self, spend: float) -> FloatArray:
        """Return the exact mean of `compute_gain_scores` over [0, `spend`]."""
        if not spend:
            return self._initial_gain
        selected = self._compute_fractions(spend)
        excess = np.maximum(spend - self._knot_spend[1:], 0)
        mean_selected = (self._block_cost * selected**2 / 2 + excess) / spend
        # The derivative integrates to a difference of gains, so it needs no bandwidth.
        gain = self._knot_gain[:-1] + self._block_gain * (selected - selected**2 / 2)
        displaced = (self._interpolate_gain(spend) - gain) * (selected > 0) / spend
        return self._sum_by_row(mean_selected, displaced)

    def count_selected(self, spend: float) -> FloatArray:
        """Return each row's expected number of upgrades, of shape (n_samples,)."""
        selected = self._compute_fractions(spend)[self._block]
        return np.asarray(np.bincount(self._row, selected, len(self._initial_gain)))

    def _sum_by_row(self, selected: FloatArray, displaced: FloatArray) -> FloatArray:
        """Sum each row's gains, minus the centered gains that its costs displace."""
        n_rows = len(self._initial_gain)
        gain = np.bincount(self._row, self._gain * selected[self._block], n_rows)
        loss = np.bincount(self._row, self._cost * displaced[self._block], n_rows)
        mean_loss = np.average(loss, weights=self._weights)
        return np.asarray(self._initial_gain + gain - (loss - mean_loss))

    def _compute_fractions(self, spend: float) -> FloatArray:
        block_spend = np.clip(spend - self._knot_spend[:-1], 0, self._block_cost)
        return np.asarray(block_spend / self._block_cost)

    def _interpolate_gain(self, spend: float) -> float:
        return float(np.interp(spend, self._knot_spend, self._knot_gain))

    def _estimate_derivative(self, spend: float) -> float:
        """Estimate the marginal gain per unit of cost, by a finite difference."""
        if not 0 < spend < self.max_spend:
            return 0.0
        block = np.searchsorted(self._knot_spend, spend) - 1
        n_upgrades = int(np.searchsorted(self._block, block, side="right"))
        bandwidth = spend * min(_MAX_RELATIVE_BANDWIDTH, n_upgrades ** (-1 / 3))
        low, high = spend - bandwidth, min(spend + bandwidth, self.max_spend)
        difference = self._interpolate_gain(high) - self._interpolate_gain(low)
        return difference / (high - low)
