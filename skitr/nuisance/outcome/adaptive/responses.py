"""Working responses and weights for the chain's weighted least squares.

Variances are those of a row of weight 1. The weights include the sampling weights, and
sum to Kish's effective sample size, which is the number of rows in the likelihood.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import special

from skitr.nuisance.outcome.adaptive.noise import NoiseModel
from skitr.utils.types import FloatArray

_MIN_CUTOFF = 2.5
_MIN_SCALE = 1e-2
_MAX_LOG_ODDS_VARIANCE = 2.0


class Response(Protocol):
    """The `values` that the chain regresses on the covariates, and their `weights`."""

    values: FloatArray
    weights: FloatArray
    sample_weight: FloatArray
    min_noise_variance: float
    # The bound on a coefficient's prior variance, relative to the noise variance.
    max_variance: float
    # The bound on one change of the fitted values.
    max_step: float
    # The number of Newton steps that correct each arm's intercept.
    n_intercept_steps: int

    def update_weights(
        self, fitted: FloatArray, compute_leverage: Callable[[], FloatArray], /
    ) -> None:
        """Update `values` and `weights` from the chain's fitted values."""

    def compute_residuals(self, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the outcome minus its mean, and the mean's derivative in `fitted`."""


class OutlierWeights:
    """Inverse-variance weights with outliers downweighted, so terms do not fit them.

    The cutoff grows with the sample size, so the fit stays consistent for the mean.
    """

    def __init__(self, sample_weight: FloatArray) -> None:
        self._sample_weight, n_rows = sample_weight, max(sample_weight.sum(), 2)
        self._cutoff = max(_MIN_CUTOFF, np.sqrt(n_rows / (10 * np.log(n_rows))))

    def compute_weights(
        self, deviations: FloatArray, winsorized: FloatArray, scales: FloatArray
    ) -> FloatArray:
        """Return the weights; `winsorized` are the winsorized `deviations / scales`."""
        variance = np.average(np.square(winsorized), weights=self._sample_weight)
        cutoff = self._cutoff * max(np.sqrt(variance), _MIN_SCALE)
        weights = np.square(cutoff / np.maximum(deviations / scales, cutoff) / scales)
        mean_weight = np.average(weights, weights=self._sample_weight)
        return np.asarray(self._sample_weight * weights / mean_weight)


def winsorize_deviations(deviations: FloatArray, share: float = 1.0) -> FloatArray:
    """Clip the largest, which would otherwise raise the cutoff above themselves.

    They are half a percent of the `share` of rows whose outcome is not at a bound.
    """
    rank = len(deviations) - 2 - int(share * len(deviations)) // 200
    return np.asarray(deviations.clip(0, np.partition(deviations, rank)[rank]))


class RobustResponse:
    """A continuous outcome with unequal noise and outliers."""

    min_noise_variance = 0.0
    max_variance = max_step = np.inf
    n_intercept_steps = 1

    def __init__(
        self,
        outcome: FloatArray,
        sample_weight: FloatArray,
        fitted: FloatArray | None,
        noise: NoiseModel,
    ) -> None:
        self._noise = noise
        self.values, self.sample_weight = outcome, sample_weight
        self._outliers = OutlierWeights(sample_weight)
        initial = np.full(len(outcome), np.average(outcome, weights=sample_weight))
        self.update_weights(initial if fitted is None else fitted, lambda: 0.0)

    def update_weights(
        self, fitted: FloatArray, compute_leverage: Callable[[], FloatArray | float]
    ) -> None:
        """Recompute the weights from the chain's fitted values."""
        # Leave-one-out, or a term that isolates an outlier would restore its weight.
        residuals = (self.values - fitted) / (1 - compute_leverage())
        deviations = np.abs(residuals - np.median(residuals))
        winsorized, scales = winsorize_deviations(deviations), np.ones(len(fitted))
        if np.ptp(fitted):
            scales = self._noise.estimate_scales(winsorized, fitted)
        self.weights = self._outliers.compute_weights(
            deviations, winsorized / scales, scales
        )

    def compute_residuals(self, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the outcome minus its mean, and the mean's derivative in `fitted`."""
        return self.values - fitted, np.ones(len(fitted))


class LogisticResponse:
    """An outcome with a mean in (0, 1), as a logistic regression's IRLS response."""

    max_step = 1.5
    n_intercept_steps = 1

    def __init__(
        self, event: FloatArray, sample_weight: FloatArray, fitted: FloatArray | None
    ) -> None:
        self._event, self.sample_weight = event.astype(float), sample_weight
        # Only a binary outcome has a known dispersion.
        self._min_dispersion = float(np.isin(event, (0, 1)).all())
        # Smoothed, because the burn-in subsample may contain no event.
        total = sample_weight.sum()
        rate = (np.clip(sample_weight @ event, 0, total) + 0.5) / (total + 1)
        self._min_weight = rate * (1 - rate) / 10
        self.max_variance = _MAX_LOG_ODDS_VARIANCE * float(rate * (1 - rate))
        initial = np.full(len(event), special.logit(rate))
        self._set_log_odds(initial if fitted is None else fitted)

    def update_weights(self, fitted: FloatArray, _: object) -> None:
        """Take a damped Newton step toward `fitted`, since a full step overshoots."""
        step = np.clip((fitted - self._log_odds) / 2, -self.max_step, self.max_step)
        self._set_log_odds(self._log_odds + step)

    def compute_residuals(self, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the event minus its risk, and the risk's derivative in `fitted`."""
        risk = special.expit(fitted)
        return self._event - risk, np.maximum(risk * (1 - risk), self._min_weight)

    def _set_log_odds(self, log_odds: FloatArray) -> None:
        residuals, weights = self.compute_residuals(log_odds)
        self._log_odds = log_odds
        self.values = log_odds + residuals / weights
        mean_weight = np.average(weights, weights=self.sample_weight)
        self.min_noise_variance = float(self._min_dispersion / mean_weight)
        self.weights = self.sample_weight * weights / mean_weight
