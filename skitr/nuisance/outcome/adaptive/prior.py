"""The prior on sets of terms, in which each choice is drawn from a Pólya urn.

The number of covariates, the basis functions and the effect sizes thus adapt to the
data. Shared and arm-specific terms have separate urns, except for the covariates.
"""

from typing import NamedTuple

import numpy as np

from skitr.nuisance.outcome.adaptive import terms
from skitr.nuisance.outcome.adaptive.terms import META, N_FACTORS, VARIANCE
from skitr.utils.jit import jit_compile_helper
from skitr.utils.types import FloatArray, IntArray

# The number of terms is negative binomial, with this limit of P(k + 1) / P(k).
_TAIL_RATIO = 0.9
_SECONDARY_PROB = 0.15
# Linear, quadratic, step, hinge, sigmoid, radial and exponential.
_BASIS_WEIGHTS = [1.5, 0.5, 1.0, 0.4, 0.4, 0.3, 0.2]
_INDEX_WEIGHT, _ARM_WEIGHT = 0.05, 2.0
# A variance times the sample size.
_MIN_SCALED_VARIANCE = 10.0
_VARIANCES = 1_200 / 6.0 ** np.arange(15)


class Prior(NamedTuple):
    """Urn weights; from `bases` to `n_terms`, a shared and an arm-specific row."""

    # The covariates, then the indices.
    covariates: FloatArray
    # The factor on the odds of the first term that uses each of `covariates`.
    occam_factors: FloatArray
    arms: FloatArray
    bases: FloatArray
    n_factors: FloatArray
    variance_weights: FloatArray
    n_terms: FloatArray
    # The grid of coefficient variances, relative to the noise variance.
    variances: FloatArray
    n_arms: int


def make_prior(
    effective_size: float, n_covariates: int, n_arms: int, max_variance: float
) -> Prior:
    """Return the urns of a model without terms."""
    # Smaller coefficients are indistinguishable from 0, and would only add terms.
    variances = _VARIANCES[_VARIANCES * effective_size >= _MIN_SCALED_VARIANCE]
    weights = 1 / (1 + variances)
    counts = [n_covariates, terms.N_INDICES]
    return Prior(
        covariates=np.repeat([1.5 / n_covariates, _INDEX_WEIGHT], counts),
        occam_factors=np.repeat([1.0, 0.0], counts),
        arms=np.full(n_arms, _ARM_WEIGHT),
        bases=np.tile(_BASIS_WEIGHTS, (2, 1)),
        n_factors=np.tile([2.0, 1.0, 0.3], (2, 1)),
        variance_weights=np.tile(2 * weights / weights.sum(), (2, 1)),
        n_terms=np.array([1.0, 0.5]),
        variances=np.minimum(variances, max_variance),
        n_arms=n_arms,
    )


@jit_compile_helper
def get_urn_row(term: IntArray) -> int:
    """Return 0 for a shared term, and 1 for an arm-specific term."""
    return int(term[META, terms.ARM] != terms.ALL_ARMS)


@jit_compile_helper
def sum_weights(weights: FloatArray) -> float:
    """Sum in a loop, which is faster than numba's `sum` on short arrays."""
    total = 0.0
    for k in range(len(weights)):
        total += weights[k]
    return total


@jit_compile_helper
def update_prior(prior: Prior, term: IntArray, delta: float) -> float:
    """Add a term to the urns (delta=1) or remove it (delta=-1).

    Return the prior odds of the set with the term, at any variance, to the set without.
    """
    row = get_urn_row(term)
    odds = _TAIL_RATIO * (prior.n_terms[row] + min(delta, 0.0))
    if row:
        odds *= _update_urn(prior.arms, term[META, terms.ARM], delta)
    prior.n_terms[row] += delta
    prior.variance_weights[row, term[META, VARIANCE]] += delta
    odds *= _update_urn(prior.n_factors[row], term[META, N_FACTORS] - 1, delta)
    for k in range(term[META, N_FACTORS]):
        odds *= _update_urn(prior.bases[row], term[k, terms.BASIS], delta)
        odds *= _update_covariate(prior, term[k, terms.COVARIATE], delta)
        secondary = term[k, terms.SECONDARY]
        if secondary == terms.NO_SECONDARY:
            odds *= 1 - _SECONDARY_PROB
        else:
            odds *= _SECONDARY_PROB * _update_covariate(prior, secondary, delta)
            odds *= secondary != term[k, terms.COVARIATE]
    return float(odds)


@jit_compile_helper
def _update_covariate(prior: Prior, index: int, delta: float) -> float:
    prob = _update_urn(prior.covariates, index, delta)
    # An index's initial weight is below 1, and each use adds 1.
    is_unused = prior.covariates[index] - max(delta, 0.0) < 1
    return float(prob * prior.occam_factors[index]) if is_unused else prob


@jit_compile_helper
def _update_urn(urn: FloatArray, index: int, delta: float) -> float:
    """Add or remove a draw, and return its probability in the urn without it."""
    urn[index] += delta
    added = max(delta, 0.0)
    return float((urn[index] - added) / (sum_weights(urn) - added))
