"""Corrections of each arm's intercept, from the residuals of the posterior mean.

Weights against outliers and unequal noise bias an arm's level, which its mean residual
removes. In observational data, shrinkage also leaves part of the confounding in the
residuals. Their overlap-weighted mean removes that, as in a doubly robust estimator.
"""

import numpy as np

from skitr.data.propensity import expand_received_propensity
from skitr.data.treatment_data import TreatmentData
from skitr.utils.types import FloatArray

# The adjustment's variance relative to a bound that ignores the regression's fit.
# Small, so that only an adjustment far within that bound is shrunk.
_VARIANCE_SHARE = 0.05


def estimate_arm_biases(
    data: TreatmentData, residuals: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted mean residual of each arm, and its sampling variance."""
    arm, weights = data.arm, data.likelihood_weights
    shares = weights / np.bincount(arm, weights)[arm]
    centered = residuals - np.bincount(arm, shares * residuals)[arm]
    # With strata, the sampling weights already include the inverse propensities.
    if data.strata is None and data.has_varying_propensity():
        balanced = weights * _compute_overlap_weights(data)
        changes = balanced / np.bincount(arm, balanced)[arm] - shares
        # Shrink an adjustment that is within its own noise, as in empirical Bayes.
        signal = np.square(np.bincount(arm, changes * centered))
        noise = _VARIANCE_SHARE * np.bincount(arm, np.square(changes * centered))
        shares += changes * (signal / (signal + noise + np.finfo(float).tiny))[arm]
    return np.bincount(arm, shares * residuals), np.bincount(
        arm, np.square(shares * centered)
    )


def _compute_overlap_weights(data: TreatmentData) -> FloatArray:
    """Return Li and Li's (2019) weights; IPW if any propensity is unknown."""
    matrix = data.propensity_matrix
    if np.isnan(matrix).any():
        matrix = expand_received_propensity(data.propensity, len(data.arms), data.arm)
    if np.isnan(matrix).any():
        return 1 / data.propensity
    with np.errstate(divide="ignore"):
        weights = 1 / (data.propensity[:, None] / matrix).sum(axis=1)
    return np.asarray(np.maximum(weights, np.finfo(float).eps))
