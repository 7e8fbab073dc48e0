"""Metropolis-Hastings proposals of new and modified terms, and their probabilities.

`draws` holds uniform variates, and `relevance` a probability per covariate. Knots and
angles are uniform both here and in the prior, so their probabilities cancel.
"""

import numpy as np

from skitr.nuisance.outcome.adaptive import terms
from skitr.nuisance.outcome.adaptive.prior import Prior, get_urn_row, sum_weights
from skitr.nuisance.outcome.adaptive.terms import (
    ANGLE,
    ARM,
    BASIS,
    COVARIATE,
    KNOT,
    META,
    N_FACTORS,
    SECONDARY,
)
from skitr.utils.jit import jit_compile_helper
from skitr.utils.types import FloatArray, IntArray

_DRAWS_PER_FACTOR = 5
N_DRAWS = 2 + terms.MAX_FACTORS * _DRAWS_PER_FACTOR
_SHARED_PROB = 0.4
_SECONDARY_PROB = 0.2
_N_FACTORS_PROBS = np.array([0.5, 0.4, 0.1])


@jit_compile_helper
def sample_index(weights: FloatArray, draw: float) -> int:
    """Sample an index with probability proportional to its weight."""
    remainder = draw * sum_weights(weights)
    for k in range(len(weights) - 1):
        remainder -= weights[k]
        if remainder < 0:
            return k
    return len(weights) - 1


@jit_compile_helper
def sample_term(
    prior: Prior, relevance: FloatArray, term: IntArray, draws: FloatArray
) -> None:
    """Overwrite `term` with a sample from the birth proposal."""
    arm = (draws[0] - _SHARED_PROB) / (1 - _SHARED_PROB) * prior.n_arms
    term[META, ARM] = terms.ALL_ARMS if arm < 0 else int(arm)
    term[META, N_FACTORS] = 1 + sample_index(_N_FACTORS_PROBS, draws[1])
    for k in range(term[META, N_FACTORS]):
        _sample_factor(prior, relevance, term, k, draws[2 + k * _DRAWS_PER_FACTOR :])


@jit_compile_helper
def compute_term_prob(prior: Prior, relevance: FloatArray, term: IntArray) -> float:
    """Return the probability that `sample_term` proposes `term`."""
    prob = (1 - _SHARED_PROB) / prior.n_arms if get_urn_row(term) else _SHARED_PROB
    prob *= _N_FACTORS_PROBS[term[META, N_FACTORS] - 1]
    for k in range(term[META, N_FACTORS]):
        prob *= _compute_factor_prob(prior, relevance, term, k)
    return float(prob)


@jit_compile_helper
def perturb_term(
    prior: Prior, relevance: FloatArray, old: IntArray, new: IntArray, draws: FloatArray
) -> float:
    """Write a modified copy of `old` to `new`; return q(old | new) / q(new | old)."""
    terms.copy_term(old, new)
    n_factors = old[META, N_FACTORS]
    move, k, draws = draws[0], int(draws[1] * n_factors), draws[2:]
    if move < 0.2:
        step = (1 + int(4 * draws[0] * draws[0])) * (2 if draws[1] < 0.5 else -2)
        new[k, KNOT] = (old[k, KNOT] + step) % terms.N_KNOTS
    elif move < 0.38:
        new[k, BASIS] = int(draws[0] * terms.N_BASES)
        if draws[1] < 0.5:
            new[k, KNOT] = int(draws[2] * terms.N_KNOTS)
        elif draws[1] < 0.7:
            new[k, KNOT] ^= 1
    elif move < 0.48:
        step = 1 + int(draws[0] * prior.n_arms)
        new[META, ARM] = (old[META, ARM] + 1 + step) % (prior.n_arms + 1) - 1
    elif move < 0.52:
        new[k, COVARIATE] = _sample_covariate(prior, relevance, draws[0])
        new[k, KNOT] = (
            old[k, KNOT] if draws[1] < 0.5 else terms.N_KNOTS - 1 - old[k, KNOT]
        )
        reverse_prob = _compute_covariate_prob(prior, relevance, old[k, COVARIATE])
        return reverse_prob / _compute_covariate_prob(
            prior, relevance, new[k, COVARIATE]
        )
    elif move < 0.64:
        _sample_factor(prior, relevance, new, k, draws)
        reverse_prob = _compute_factor_prob(prior, relevance, old, k)
        return reverse_prob / _compute_factor_prob(prior, relevance, new, k)
    elif move < 0.76:
        if n_factors == terms.MAX_FACTORS:
            return 0.0
        new[META, N_FACTORS] += 1
        _sample_factor(prior, relevance, new, n_factors, draws)
        return 1 / _compute_factor_prob(prior, relevance, new, n_factors)
    elif move < 0.88:
        new[META, N_FACTORS] -= 1
        for field in range(terms.TERM_SHAPE[1]):
            new[k, field] = old[n_factors - 1, field]
        return _compute_factor_prob(prior, relevance, old, k) if n_factors > 1 else 0.0
    elif old[k, SECONDARY] == terms.NO_SECONDARY:
        new[k, SECONDARY] = _sample_covariate(prior, relevance, draws[0])
        new[k, ANGLE] = int(draws[1] * terms.N_ANGLES)
        return 0.5 / _compute_covariate_prob(prior, relevance, new[k, SECONDARY])
    elif draws[0] < 0.5:
        new[k, SECONDARY] = terms.NO_SECONDARY
        return _compute_covariate_prob(prior, relevance, old[k, SECONDARY]) / 0.5
    else:
        new[k, ANGLE] = int(draws[1] * terms.N_ANGLES)
    return 1.0


@jit_compile_helper
def _sample_factor(
    prior: Prior, relevance: FloatArray, term: IntArray, k: int, draws: FloatArray
) -> None:
    term[k, COVARIATE] = _sample_covariate(prior, relevance, draws[0])
    term[k, BASIS] = sample_index(prior.bases[get_urn_row(term)], draws[1])
    term[k, KNOT] = int(draws[2] * terms.N_KNOTS)
    term[k, ANGLE] = int(draws[3] * terms.N_ANGLES)
    term[k, SECONDARY] = terms.NO_SECONDARY
    if draws[4] < _SECONDARY_PROB:
        draw = draws[4] / _SECONDARY_PROB
        term[k, SECONDARY] = _sample_covariate(prior, relevance, draw)


@jit_compile_helper
def _compute_factor_prob(
    prior: Prior, relevance: FloatArray, term: IntArray, k: int
) -> float:
    bases, secondary = prior.bases[get_urn_row(term)], term[k, SECONDARY]
    prob = float(bases[term[k, BASIS]] / sum_weights(bases))
    prob *= _compute_covariate_prob(prior, relevance, term[k, COVARIATE])
    if secondary == terms.NO_SECONDARY:
        return prob * (1 - _SECONDARY_PROB)
    return prob * _SECONDARY_PROB * _compute_covariate_prob(prior, relevance, secondary)


@jit_compile_helper
def _sample_covariate(prior: Prior, relevance: FloatArray, draw: float) -> int:
    """Sample from an equal mixture of `relevance` and the prior's covariate urn."""
    return sample_index(relevance if draw < 0.5 else prior.covariates, 2 * draw % 1)


@jit_compile_helper
def _compute_covariate_prob(prior: Prior, relevance: FloatArray, index: int) -> float:
    urn_prob = prior.covariates[index] / sum_weights(prior.covariates)
    return float(relevance[index] + urn_prob) / 2
