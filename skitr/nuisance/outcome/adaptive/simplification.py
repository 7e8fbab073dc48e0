"""A burn-in move between modes of the posterior that single-term steps do not connect.

The chain starts with terms on indices, and tends to share terms between arms. This move
removes an index that the linear component can replace, and confines the terms to the
largest arm if the others do not support them.
"""

import numpy as np

from skitr.nuisance.outcome.adaptive.indices import Indices
from skitr.nuisance.outcome.adaptive.linear_component import ArmGram, LinearComponent
from skitr.utils.types import BoolArray, FloatArray

# Approximate negative log prior odds of a term, and of sharing no terms.
_TERM_PENALTY, _SEPARATION_PENALTY = 2.0, 1.0


def simplify_term_mask(
    mask: FloatArray,
    users: BoolArray,
    term_variances: FloatArray,
    grams: list[ArmGram],
    linear: LinearComponent,
    indices: Indices,
    largest_arm: int,
) -> FloatArray:
    """Return the (n_arms, n_terms) `mask`, less the entries that lower the evidence.

    `users` marks the terms on each index. `linear` is left adapted to the result.
    """

    def estimate_log_posterior(mask: FloatArray) -> float:
        is_kept = mask.any(axis=0)
        factors = indices.occam_factors[(users & is_kept).any(axis=1)]
        log_prior = np.log(factors).sum() - _TERM_PENALTY * is_kept.sum()
        gram = linear.merge_grams(grams, mask)
        return float(log_prior + linear.estimate_log_evidence(gram, term_variances))

    mask = mask * ~users[indices.find_redundant()].any(axis=0)
    best = estimate_log_posterior(mask)
    is_largest = np.arange(len(mask))[:, None] == largest_arm
    moves = [(~is_user, 0.0) for is_user in (*users[::-1], users.any(axis=0))]
    for is_retained, penalty in [*moves, (is_largest, _SEPARATION_PENALTY)]:
        candidate = mask * is_retained
        if candidate.sum() < mask.sum():
            score = estimate_log_posterior(candidate) - penalty
            if score > best:
                mask, best = candidate, score
    estimate_log_posterior(mask)
    return mask
