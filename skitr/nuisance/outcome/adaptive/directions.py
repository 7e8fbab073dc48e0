"""The direction of a single index: an initial estimate, and posterior draws.

A direction has a spike-and-slab prior. Given the terms, it is drawn from its posterior
in the model linearized at the current direction, as in a Gauss-Newton step.
"""

import math
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from skitr.utils.types import BoolArray, FloatArray, IntArray

_RIDGE_PENALTY = 0.05
# The precision of the constraint on a direction's length, which the terms absorb.
_LENGTH_PRECISION = 1e4
_MAX_LOG_OCCAM_FACTOR = 150.0


def estimate_direction(
    features: FloatArray,
    residuals: FloatArray,
    offsets: IntArray,
    is_quadratic: bool,
    is_contrast: bool,
) -> tuple[FloatArray, FloatArray]:
    """Return an initial direction, and the strength of each arm's dependence on it.

    It is the leading linear or quadratic component (Li's principal Hessian direction)
    of the weighted `residuals`, either of all rows or of the contrasts between arms.
    """
    n_features, n_rows = features.shape
    # The ridge penalty keeps directions of low variance from dominating.
    penalty = (_RIDGE_PENALTY + n_features / n_rows) * np.eye(n_features)
    lower = np.linalg.cholesky(features @ features.T / n_rows + penalty)
    whitening = linalg.lapack.dtrtri(lower, lower=True)[0]
    by_arm = []
    for start, stop in pairwise(offsets):
        z, r = whitening @ features[:, start:stop], residuals[start:stop]
        weighted = z * (r - r.mean())
        by_arm.append(weighted @ z.T if is_quadratic else weighted.sum(axis=1)[None])
    moments = np.sum(by_arm, axis=0, keepdims=True)
    if is_contrast:
        moments = by_arm - np.diff(offsets)[:, None, None] / n_rows * moments
    flat = moments.reshape(-1, n_features)
    leading = np.linalg.eigh(flat.T @ flat)[1][:, -1]
    direction = leading @ whitening
    # The sign of an eigenvector is arbitrary, and would change the chain's path.
    direction *= np.sign(direction[np.abs(direction).argmax()])
    return direction, np.linalg.norm(moments @ leading, axis=1)


def sample_direction(
    precision: FloatArray,
    score: FloatArray,
    current: FloatArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, float]:
    """Draw a direction, given the likelihood's Hessian and gradient at `current`.

    Also return its prior density over its posterior density. As in Carlin and Chib's
    sampler, that factor multiplies the prior odds of the first term that uses it.
    """
    size, is_active, squared_norm = len(current), current != 0, current @ current
    slab_precision = is_active.sum() / squared_norm
    length_precision = _LENGTH_PRECISION / squared_norm**2
    precision = precision + length_precision * np.outer(current, current)
    products = score + precision @ current
    precision.flat[:: size + 1] += slab_precision
    log_factor = _sample_support(precision, products, is_active, slab_precision, rng)

    active = np.flatnonzero(is_active)
    lower = np.linalg.cholesky(precision[active][:, active])
    whitened = linalg.lapack.dtrtrs(lower, np.array([products, current]).T[active], 1)[
        0
    ]
    direction = np.zeros(size)
    draw = whitened[:, 0] + rng.normal(size=len(active))
    direction[active] = linalg.lapack.dtrtrs(lower, draw, lower=1, trans=1)[0]
    # The log determinant of posterior over prior precision, orthogonal to `current`.
    log_factor += np.log(lower.diagonal() / np.sqrt(slab_precision)).sum()
    log_factor += (
        np.log(whitened[:, 1] @ whitened[:, 1] * slab_precision / squared_norm) / 2
    )
    return direction, float(np.exp(-np.clip(log_factor, 0, _MAX_LOG_OCCAM_FACTOR)))


def _sample_support(
    precision: FloatArray,
    products: FloatArray,
    is_active: BoolArray,
    slab_precision: float,
    rng: np.random.Generator,
) -> float:
    """Update `is_active` by a Gibbs scan; return log(scan probability / prior).

    The prior on the number of active coefficients is uniform.
    """
    size, log_prob = len(products), 0.0
    table = np.column_stack([precision, products])
    for j in np.flatnonzero(is_active).tolist():
        _apply_pivot(table, j)
    count = int(is_active.sum())
    for j, threshold in enumerate(rng.logistic(size=size).tolist()):
        pivot, value, was_active = (
            float(table[j, j]),
            float(table[j, -1]),
            bool(is_active[j]),
        )
        n_others = count - was_active
        if not n_others:
            continue
        ratio = slab_precision * (pivot if was_active else 1 / pivot)
        log_odds = value * value / pivot + math.log(ratio)
        log_odds = log_odds / 2 + math.log((n_others + 1) / (size - n_others))
        is_active[j] = active = log_odds > threshold
        log_prob -= np.logaddexp(0, -log_odds if active else log_odds)
        count = n_others + active
        if active != was_active:
            _apply_pivot(table, j)
    return float(log_prob - special.betaln(count + 1, size - count + 1))


def _apply_pivot(table: FloatArray, j: int) -> None:
    """Add or remove regressor j by a Gauss-Jordan pivot, which is its own inverse."""
    pivot, column = table[j, j], table[:, j].copy()
    row = table[j] / pivot
    table -= column[:, None] * row
    table[j], table[:, j] = row, -column / pivot
    table[j, j] = 1 / pivot
