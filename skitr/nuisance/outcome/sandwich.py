"""The width of an effect's interval: its posterior variance, with robust corrections.

The likelihood of a built-in model assumes independent rows with a known noise pattern.
The sandwich variance of the difference between two arms' mean residuals does not.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse, special

from skitr.data.clusters import count_units_per_arm, get_unit_codes
from skitr.data.treatment_data import TreatmentData
from skitr.utils.types import FloatArray

_MAX_UNDETECTED_DIMENSION = 25
# As a share of `nonlinearity`.
_MAX_SHAPE_ERROR = 0.5


@dataclass(frozen=True)
class Sandwich:
    """Statistics of the difference in mean residual, each of shape (n_arms, n_arms).

    `variances` are cluster-robust. `design_effects` are their ratios to the variances
    that the likelihood assumes, and at least 1. `nonlinearity` is the variance over the
    rows of the predicted effect's nonlinear part.
    """

    variances: FloatArray
    design_effects: FloatArray
    degrees_of_freedom: FloatArray
    nonlinearity: FloatArray

    @classmethod
    def from_residuals(
        cls,
        data: TreatmentData,
        residuals: FloatArray,
        precisions: FloatArray | float = 1.0,
        nonlinear: FloatArray | None = None,
        has_random_intercepts: bool = False,
    ) -> Self:
        """Estimate them; `precisions` are the relative inverse noise variances.

        `nonlinear` is the nonlinear part of some rows' predictions, a column per arm.
        With `has_random_intercepts`, the likelihood already allows for the groups.
        """
        weights = data.normalized_weights
        weights = (
            np.ones(len(data)) if weights is None else weights + np.finfo(float).eps
        )
        totals = np.bincount(data.arm, weights)
        shares = weights / totals[data.arm]
        standardized = residuals * np.sqrt(precisions)
        assumed = np.average(np.square(standardized), weights=weights) / totals
        assumed = assumed + assumed[:, None] + np.finfo(float).tiny
        units = replace(data, groups=None) if has_random_intercepts else data
        robust = _compute_contrast_variances(units, shares * standardized)
        nonlinear = np.zeros((1, len(totals))) if nonlinear is None else nonlinear
        # Satterthwaite's approximation, for an equal variance of all units.
        sizes = 1 / np.bincount(data.arm, np.square(shares))
        sizes = np.minimum(
            sizes, count_units_per_arm(len(sizes), data.arm, data.groups)
        )
        first, second = 1 / sizes, 1 / sizes**2 / np.maximum(sizes - 1, 1)
        return cls(
            _compute_contrast_variances(data, shares * residuals),
            np.maximum(robust / assumed, 1),
            np.square(first + first[:, None]) / (second + second[:, None]),
            (nonlinear[:, None] - nonlinear[..., None]).var(axis=0),
        )

    def compute_margins(
        self, variances: FloatArray, reference: int, level: float, n_features: int
    ) -> FloatArray:
        """Return half-widths from the posterior `variances`, a column per arm."""
        # A prior that shrinks to a constant effect omits heterogeneity that is too weak
        # to detect: one standard deviation of a chi-squared test over the features.
        dimension = 1 + min(n_features, _MAX_UNDETECTED_DIMENSION)
        undetected = np.sqrt(2 * dimension) * self.variances[reference]
        # Where it detects a nonlinear effect, it can mistake the shape by as much.
        undetected += np.minimum(
            _MAX_SHAPE_ERROR * self.nonlinearity[reference], undetected
        )
        total = variances.clip(0) * self.design_effects[reference] + undetected
        total[:, reference] = 0
        quantiles = special.stdtrit(self.degrees_of_freedom[reference], (1 + level) / 2)
        return np.asarray(quantiles * np.sqrt(total))


def _compute_contrast_variances(data: TreatmentData, terms: FloatArray) -> FloatArray:
    """Return the cluster-robust variance of each difference of the arms' sums."""
    units = get_unit_codes(len(data), data.groups)
    sums = sparse.csr_array((terms, (units, data.arm)))
    covariance = (sums.T @ sums).toarray()
    variances = covariance.diagonal()
    return np.asarray(np.maximum(variances + variances[:, None] - 2 * covariance, 0))
