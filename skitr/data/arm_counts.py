"""The test of the observed arm counts against the propensities."""

import numpy as np
import pandas as pd
from scipy.special import gammaln, rel_entr

from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, IntArray, Labels

# The negative log of the false positive rate, which is under 1e-6.
SURPRISAL_THRESHOLD = 14
# In a large sample, rounding or a propensity model's bias is significant. The odds of
# an arm must therefore also differ from their expectation by one of these factors.
_MIN_ODDS_RATIO_CONSTANT = 1.1
_MIN_ODDS_RATIO_VARYING = 1.5
_MIN_MEAN_WEIGHT = 1.2
_WEIGHT_NOTE = (
    " These counts are weighted by sample_weight, and propensity must be that of the "
    "weighted population."
)
# The counts of a smaller stratum seldom reach the threshold, whatever they are.
_MIN_TESTED_STRATUM_SIZE = 20


def compute_count_surprisal(
    propensity: FloatArray, arm: IntArray, design_effect: float, weights: FloatArray
) -> float:
    """Return a lower bound on -log(p-value) of the arm counts; 0 if they are close.

    `propensity` has shape (n_samples, n_arms). The bound is Chernoff's, with a
    Bonferroni correction. It holds for propensities that differ by row, and for
    clusters through `design_effect`. Row i counts as `weights[i]` independent rows.
    """
    n_arms, total = propensity.shape[1], weights.sum()
    if not total:
        return 0
    expected = weights @ propensity / total
    # The effective sample size is at most Kish's, total**2 / sum(weights**2).
    design_effect *= max(float(weights @ weights / total), 1)
    if np.isnan(expected).any():
        surprisal = _compute_weight_surprisal(propensity, arm, weights)
    else:
        # Dividing by `total`, which is rounded differently, could give over 1.
        observed = (totals := np.bincount(arm, weights, n_arms)) / totals.sum()
        expected = expected.clip(max=1)
        odds = np.array([observed * (1 - expected), expected * (1 - observed)])
        is_constant = np.abs(propensity[0] - expected).max() < 1e-9
        ratio = _MIN_ODDS_RATIO_CONSTANT if is_constant else _MIN_ODDS_RATIO_VARYING
        differs = odds.max(axis=0) > ratio * odds.min(axis=0)
        divergence = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
        surprisal = total * divergence.max(where=differs, initial=0)
    return max(float(surprisal / design_effect - np.log(2 * n_arms)), 0)


def compute_weight_effect(cell: IntArray, weights: FloatArray) -> float:
    """Return the largest sum(w**2) / sum(w) of any cell.

    Divided by it, each cell's weights sum to at most its effective sample size.
    """
    totals, squares = np.bincount(cell, weights), np.bincount(cell, weights**2)
    return float((squares[totals > 0] / totals[totals > 0]).max())


def compute_log_permutation_count(counts: IntArray | list[int]) -> float:
    """Return the log of the multinomial coefficient of `counts`."""
    return float(gammaln(np.sum(counts) + 1) - gammaln(np.add(counts, 1)).sum())


def check_arm_counts(
    propensity: FloatArray,
    arms: Labels,
    arm: IntArray,
    design_effect: float,
    weights: FloatArray,
) -> None:
    """Raise if the arm counts contradict the declared propensities."""
    surprisal = compute_count_surprisal(propensity, arm, design_effect, weights)
    if surprisal > SURPRISAL_THRESHOLD:
        raise ValueError(
            f"{describe_arm_counts(propensity, arms, arm, weights)} Check that each "
            "probability belongs to its arm. For a trial with one allocation ratio, "
            "pass propensity='randomized'. If arms were assigned to clusters, pass "
            "groups=."
        )


def check_stratum_arm_counts(
    propensity: FloatArray,
    arms: Labels,
    arm: IntArray,
    design_effect: float,
    weights: FloatArray,
    strata: Labels,
) -> None:
    """Raise if the arm counts of a stratum contradict its declared propensities."""
    rows_by_label = pd.Series(arm).groupby(strata, sort=False).indices
    threshold = SURPRISAL_THRESHOLD + np.log(len(rows_by_label))
    for label, rows in rows_by_label.items():
        if len(rows) < _MIN_TESTED_STRATUM_SIZE:
            continue
        p, a, w = propensity[rows], arm[rows], weights[rows]
        if compute_count_surprisal(p, a, design_effect, w) > threshold:
            raise ValueError(
                f"{describe_arm_counts(p, arms, a, w)} These are the rows of stratum "
                f"{format_values([label])}. If the allocation differs by stratum, pass "
                "propensity='randomized'. If an arm was unavailable there, drop them."
            )


def describe_arm_counts(
    propensity: FloatArray, arms: Labels, arm: IntArray, weights: FloatArray
) -> str:
    """Describe the arm whose count is furthest from its expectation."""
    row_count = np.count_nonzero(weights)
    note = _WEIGHT_NOTE if np.ptp(weights[weights > 0]) else ""
    weights = weights * row_count / weights.sum()
    counts, expected = np.bincount(arm, weights, len(arms)), weights @ propensity
    if np.isnan(expected).any():
        inverse = weights / propensity[np.arange(len(arm)), arm]
        expected = counts * row_count / np.bincount(arm, inverse, len(arms)).clip(min=1)
    index = np.abs(counts - expected).argmax()
    return (
        f"The arm counts contradict the propensities: {counts[index]:,.0f} of "
        f"{row_count:,} rows received arm {format_values(arms[[index]])}, where about "
        f"{expected[index]:,.0f} are expected.{note}"
    )


def _compute_weight_surprisal(
    propensity: FloatArray, arm: IntArray, weights: FloatArray
) -> float:
    """Test that each arm's inverse probability weights sum to at most n_samples.

    This empirical Bernstein bound needs only the propensity of the arm received.
    """
    inverse = weights / propensity[np.arange(len(arm)), arm]
    totals, total = np.bincount(arm, inverse), weights.sum()
    excess = np.where(totals > _MIN_MEAN_WEIGHT * total, totals - total, 0)
    squares = np.bincount(arm, inverse * (inverse - 2 * weights)) + weights @ weights
    squares = squares.clip(min=1)
    return float((excess - squares * np.log1p(excess / squares)).max())
