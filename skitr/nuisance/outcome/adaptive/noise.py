"""A log-linear model of the noise's standard deviation, by forward selection."""

import numpy as np
from numpy.typing import NDArray

from skitr.utils.types import FloatArray, IntArray

_MAX_STEPS = 4
# The squared z-score at which a predictor enters, plus an allowance for their number.
_MIN_SCORE = 6.0
# Otherwise a region that is fitted poorly would lose the weight that corrects its fit.
_MIN_SCALE, _MAX_SCALE = 0.6, 2.5


class NoiseModel:
    """The noise may depend on the covariates, the arm and the fitted value."""

    def __init__(self, covariates: FloatArray, arm: IntArray) -> None:
        indicators = arm == np.arange(arm.max() + 1)[:, None]
        # The last row is for the fitted values.
        self._predictors = np.vstack([covariates, indicators, arm], dtype=np.float32)
        _standardize_in_place(self._predictors)

    def estimate_scales(self, deviations: FloatArray, fitted: FloatArray) -> FloatArray:
        """Return each row's relative standard deviation, from absolute residuals."""
        predictors, scales = self._predictors, np.ones(len(fitted))
        predictors[-1] = fitted
        _standardize_in_place(predictors[-1])
        threshold = _MIN_SCORE + 2 * np.log(len(predictors))
        for _ in range(_MAX_STEPS):
            ratios = deviations / scales
            slopes = predictors @ ratios.astype(np.float32) / len(ratios)
            best = np.abs(slopes).argmax()
            if len(ratios) * slopes[best] ** 2 <= threshold * ratios.var() + 1e-9:
                break
            scales *= np.exp(
                slopes[best] / ratios.mean() * predictors[best].clip(-3, 3)
            )
        return scales.clip(_MIN_SCALE, _MAX_SCALE)


def _standardize_in_place(values: NDArray[np.float32]) -> None:
    values -= values.mean(axis=-1, keepdims=True)
    squares = np.einsum("...i,...i->...", values, values)[..., None]
    values /= np.sqrt(squares / values.shape[-1]).clip(1e-6)
