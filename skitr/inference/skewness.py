"""The skewness of an estimate, and corrections of its test and interval for it.

Unlike the skewness of one row, it is in [-1, 1] and of order 1 / sqrt(n).
"""

from typing import Any

import numpy as np

from skitr.utils.types import BoolArray, FloatArray, IntArray

_MIN_COMMON_SKEWNESS = 1.0


def compute_skewness_of_sum(terms: FloatArray) -> float:
    """Return the skewness of a sum of independent, centered terms."""
    scale = np.abs(terms).max()
    if not scale:
        return 0.0
    terms = terms / scale
    squares = np.square(terms)
    return float((squares * terms).sum() / squares.sum() ** 1.5)


class ResidualMoments:
    """The second and third moments of each arm's residuals, over the rows in `mask`.

    A contrast of two rules depends only on the rows where they disagree. If those miss
    the long tail, the contrast is overestimated and its skewness underestimated. The
    arm's other rows still estimate the skewness.
    """

    def __init__(
        self,
        arm: IntArray,
        residuals: FloatArray,
        mask: BoolArray | slice = slice(None),
    ) -> None:
        self._arm, n_arms = arm, int(arm.max()) + 1
        arm, errors = arm[mask], residuals[mask]
        errors = errors / (np.abs(errors).max(initial=0) or 1)
        counts = np.bincount(arm, minlength=n_arms).clip(1)
        errors -= (np.bincount(arm, errors, n_arms) / counts)[arm]
        self._second = np.bincount(arm, errors**2, n_arms) / counts
        self._third = np.bincount(arm, errors**2 * errors, n_arms) / counts

    def compute_skewness(self, weights: FloatArray) -> float:
        """Return the skewness of the weighted sum of all rows' residuals."""
        squares = np.square(weights)
        variance = (squares * self._second[self._arm]).sum()
        third = (squares * weights * self._third[self._arm]).sum()
        return float(np.clip(third / variance**1.5, -1, 1)) if variance else 0.0

    @property
    def common_skewness(self) -> float:
        """One row's skewness if it is large and has one sign in all arms, else 0."""
        if abs(np.sign(self._third).sum()) < len(self._third):
            return 0.0
        third, second = (m[self._arm].mean() for m in (self._third, self._second))
        skewness = float(third / second**1.5)
        return skewness if abs(skewness) > _MIN_COMMON_SKEWNESS else 0.0


def apply_hall_transform(statistic: Any, skewness: Any) -> Any:
    """Correct a t statistic for the heavy upper tail that negative skewness causes.

    This is Hall's (1992) monotone cubic transform, capped at `statistic`.
    """
    a = np.minimum(skewness, 0) / 3
    term = a * statistic
    return np.minimum(statistic, statistic * (1 + term + term**2 / 3) + a / 2)


def invert_cornish_fisher(statistic: float, skewness: float) -> float:
    """Return the quantile q whose critical value, given `skewness`, is `statistic`.

    That critical value is q - skewness * (2 q² + 1) / 6 if skewness < 0 < q.
    Unlike Hall's cubic, the inverse has no plateau, so large statistics keep power.
    """
    a = max(-skewness, 0) / 6
    if np.isinf(excess := statistic - a):
        return statistic
    return float(2 * excess / (1 + np.sqrt(1 + 8 * a * max(excess, 0))))


def compute_skewed_critical_values(
    quantile: float, skewness: float
) -> tuple[float, float]:
    """Return an interval's lower and upper half-widths, in standard errors.

    The long tail's side adds twice the Cornish-Fisher term, because the samples whose
    intervals do not cover also underestimate the skewness.
    """
    correction = skewness * (2 * quantile**2 + 1) / 3
    return quantile + max(-correction, 0), quantile + max(correction, 0)
