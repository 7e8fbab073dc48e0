"""Bayes factors that pool score statistics over the shapes that an effect may take.

They serve as test statistics alone. Their priors affect a test's power, and not its
size, which the bootstrap sets.
"""

import numpy as np

from skitr.evaluation.heterogeneity.terms import CovariateTerms
from skitr.utils.types import FloatArray

# The prior variance of a signal that is just detectable, in squared standard errors.
SIGNAL_VARIANCE = 12.0
# The prior probabilities of a line, a parabola, the whole basis, and any one subgroup.
_NUMBER_PRIOR = (0.3, 0.2, 0.1, 0.4)
_CATEGORY_PRIOR = (0.0, 0.0, 0.6, 0.4)


def compute_log_bayes_factors(squares: FloatArray, variance: float) -> FloatArray:
    """Return the log of N(z; 0, 1 + `variance`) / N(z; 0, 1), given z²."""
    return squares * (variance / (1 + variance) / 2) - float(np.log1p(variance) / 2)


def score_shapes(squares: FloatArray, terms: CovariateTerms) -> FloatArray:
    """Convert z² of `terms.matrix` to log Bayes factors of shapes, on the last axis."""
    n_basis = terms.basis.shape[1]
    shapes = [
        compute_log_bayes_factors(squares[..., :size], SIGNAL_VARIANCE / size).sum(-1)
        for size in (1, min(2, n_basis), n_basis)
    ]
    subgroups = compute_log_bayes_factors(squares[..., n_basis:], SIGNAL_VARIANCE)
    return np.concatenate([np.stack(shapes, axis=-1), subgroups], axis=-1)


def make_shape_prior(terms: CovariateTerms) -> FloatArray:
    """Return the prior probability of each shape of `score_shapes`."""
    *smooth, subgroups = _NUMBER_PRIOR if terms.is_ordered else _CATEGORY_PRIOR
    count = len(terms.subgroups)
    return np.append(smooth, np.full(count, subgroups / count))


def pool_bayes_factors(log_factors: FloatArray, prior: FloatArray) -> FloatArray:
    """Return the log Bayes factor of a mixture of alternatives, for each draw.

    `log_factors` has shape (n_draws, n_contrasts, len(prior)). Contrasts count equally.
    """
    is_possible = prior > 0
    log_prior = np.log(prior[is_possible]).astype(log_factors.dtype)
    terms = log_factors[..., is_possible] + log_prior
    largest = terms.max(axis=(1, 2), keepdims=True)
    total = np.exp(terms - largest).sum(axis=(1, 2)) / terms.shape[1]
    return np.asarray(largest.ravel() + np.log(total))
