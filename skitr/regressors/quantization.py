"""Quantization that makes tuning and splitting invariant to the data's units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skitr.utils.moments import compute_std
from skitr.utils.types import FloatArray

# Bounds the influence of a covariate outlier on a smooth model's fit and predictions.
_MAX_Z_SCORE = 5.0
QUANTIZATION_STEP = 2.0**-20


def _quantize_in_place(values: FloatArray) -> FloatArray:
    """Round, so that a change of units gives bitwise identical input to tuning."""
    values /= QUANTIZATION_STEP
    np.rint(values, out=values)
    values *= QUANTIZATION_STEP
    return values


def clip_extremes(Z: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """Clip standardized covariates to +-_MAX_Z_SCORE."""
    return Z.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=out)


def clip_and_quantize(Z: FloatArray) -> FloatArray:
    """Clip and quantize standardized covariates, in place."""
    return _quantize_in_place(clip_extremes(Z, out=Z))


@dataclass(frozen=True)
class OutcomeScale:
    """An outcome's mean and standard deviation, for standardization and its inverse."""

    mean: float
    std: float

    @classmethod
    def from_outcome(
        cls, outcome: FloatArray, weights: FloatArray | None = None
    ) -> Self:
        """Estimate both from `outcome`; a constant outcome gets std 1."""
        std = float(compute_std(outcome, weights)) if np.ptp(outcome) else 1.0
        return cls(float(np.average(outcome, weights=weights)), std)

    def compute_z_scores(self, outcome: FloatArray) -> FloatArray:
        """Return the quantized z-scores of `outcome`."""
        return _quantize_in_place((outcome - self.mean) / self.std)

    def restore_units(self, standardized: FloatArray) -> FloatArray:
        """Convert z-scores back to the outcome's units."""
        return self.mean + self.std * standardized
