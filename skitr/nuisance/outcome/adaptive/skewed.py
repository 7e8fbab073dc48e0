"""Outcomes that are skewed away from a bound, such as counts, costs and revenue.

Their noise grows with the distance from the bound, and effects may be additive or
multiplicative. The bound is the sample's extreme rather than 0, so the fit does not
depend on the outcome's origin or sign.
"""

from collections.abc import Callable

import numpy as np

from skitr.nuisance.outcome.adaptive.links import LogLink, RectifiedLink
from skitr.nuisance.outcome.adaptive.responses import (
    OutlierWeights,
    winsorize_deviations,
)
from skitr.utils.types import FloatArray

type SkewedLink = RectifiedLink | LogLink

_MIN_ROWS = 100
# The longer side of the outcome's range, from the mean, over the shorter side.
_MIN_ASYMMETRY = 2.0
# Symmetric noise with this SD over the mean's distance would cross the bound.
_MIN_RELATIVE_NOISE = 0.6
# Kish's effective size of the outcomes. With fewer, a fit on the log scale is erratic.
_MIN_EFFECTIVE_EVENTS = 100
_MAX_MEAN_QUANTILE = 0.99
# The noise SD is proportional to one of these powers of the mean.
_POWERS = np.linspace(0, 1, 5)
# Relative to the overall mean. They bound the weights and the working response.
_MIN_MEAN, _MIN_DERIVATIVE = 0.3, 0.1


def make_skewed_links(
    outcome: FloatArray,
    weights: FloatArray,
    fraction: float,
    residuals: FloatArray | None = None,
) -> list[SkewedLink]:
    """Return the links that suit the outcome, or none if it has no bound.

    The burn-in uses `fraction` of the rows. Without its `residuals`, only a bound that
    most outcomes equal is detected.
    """
    mean = float(np.average(outcome, weights=weights))
    extremes = float(outcome.min()), float(outcome.max())
    bound, opposite = sorted(extremes, key=lambda extreme: abs(extreme - mean))
    distance = abs(mean - bound)
    if not 0 < _MIN_ASYMMETRY * distance < abs(opposite - mean):
        return []
    is_bounded = np.median(outcome) == bound
    if residuals is not None and len(outcome) >= _MIN_ROWS:
        noise = np.sqrt(np.square(winsorize_deviations(np.abs(residuals))).mean())
        is_bounded |= noise > _MIN_RELATIVE_NOISE * distance
    if not is_bounded:
        return []
    additive = RectifiedLink(bound, mean - bound)
    normalized = additive.normalize_outcome(outcome)
    totals = weights * normalized
    if fraction * totals.sum() ** 2 < _MIN_EFFECTIVE_EVENTS * (totals @ totals):
        return [additive]
    max_mean = max(np.quantile(normalized[normalized > 0], _MAX_MEAN_QUANTILE), 1)
    return [additive, LogLink(bound, mean - bound, float(np.log(max_mean)))]


class SkewedResponse:
    """The IRLS response of a quasi-likelihood with a power variance function."""

    max_variance, max_step = np.inf, 1.5
    # Downweighted outliers can leave much of the mean to the intercept's correction.
    n_intercept_steps = 6

    def __init__(
        self,
        outcome: FloatArray,
        sample_weight: FloatArray,
        fitted: FloatArray | None,
        link: SkewedLink,
    ) -> None:
        self._outcome, self._link = link.normalize_outcome(outcome), link
        # At least one row, because the burn-in subsample may be all at the bound.
        self._share = max(int(np.count_nonzero(self._outcome)), 1) / len(outcome)
        self._outliers = OutlierWeights(sample_weight)
        self.sample_weight = sample_weight
        self._surface = np.zeros(len(outcome)) if fitted is None else fitted
        self.update_weights(self._surface, lambda: 0.0)

    def update_weights(
        self, fitted: FloatArray, compute_leverage: Callable[[], FloatArray | float]
    ) -> None:
        """Take a damped Newton step toward `fitted`, and reweight the rows."""
        step = np.clip((fitted - self._surface) / 2, -self.max_step, self.max_step)
        self._surface = surface = self._surface + step
        residuals, derivatives = self.compute_residuals(surface)
        means, errors = self._link.apply_inverse(surface), residuals / derivatives
        deviations = np.abs(residuals) / (1 - compute_leverage())
        scales = _estimate_scales(deviations, means, self._share)
        weights = self._outliers.compute_weights(
            deviations / derivatives,
            winsorize_deviations(deviations / scales, self._share),
            scales / derivatives,
        )
        # Any curvature leaves the fixed point unchanged, but not the residual variance.
        curvatures = self._link.compute_curvature(errors)
        total = weights @ curvatures
        self.min_noise_variance = float(weights @ np.square(errors) / total)
        self.values = surface + errors / curvatures
        self.weights = weights * curvatures * (self.sample_weight.sum() / total)

    def compute_residuals(self, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the outcome minus its mean, and the mean's derivative in `fitted`."""
        derivatives = np.maximum(self._link.compute_derivative(fitted), _MIN_DERIVATIVE)
        return self._outcome - self._link.apply_inverse(fitted), derivatives


def _estimate_scales(
    deviations: FloatArray, means: FloatArray, share: float
) -> FloatArray:
    """Return the power of `means` with the highest Gaussian pseudo-likelihood."""
    log_means = np.log(np.maximum(means, _MIN_MEAN))
    centered = log_means - log_means.mean()
    scaled = (deviations * np.exp(-power * centered) for power in _POWERS)
    losses = [np.square(winsorize_deviations(each, share)).sum() for each in scaled]
    return np.asarray(np.exp(_POWERS[np.argmin(losses)] * log_means))
