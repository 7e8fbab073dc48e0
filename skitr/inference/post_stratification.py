"""The influence function of an IPW estimate whose propensities are stratum shares."""

import numpy as np

from skitr.data.strata import compute_arm_shares, sum_by_cell
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.inference.distribution import divide_or_zero
from skitr.utils.types import FloatArray


def post_stratify_influence(influence: FloatArray, data: StudyData) -> FloatArray:
    """Remove the variation between the arms of each stratum, whose shares are fixed.

    For a fixed arm this gives the variance of the stratified estimator. It applies to
    the strata whose propensities equal their arm shares in these rows, with two rows
    or more in each arm. Other strata, and clusters, keep a conservative variance.
    """
    # Ignoring that shares are estimated is conservative only under equal sampling
    # weights, so a weighted sample without strata counts as one stratum.
    is_simple_sample = data.strata is None and data.normalized_weights is None
    if is_simple_sample or data.groups is not None:
        return influence
    assert isinstance(data, TreatmentData)
    strata, arm, n_arms = data.stratum_indices, data.arm, len(data.arms)
    weights = data.relative_weights
    shares = compute_arm_shares(strata, arm, n_arms, weights)[np.arange(len(arm)), arm]
    differs = ~np.isclose(shares, data.propensity, rtol=1e-9, atol=0) & (weights > 0)
    sums, totals, squares, counts = (
        sum_by_cell(strata, arm, n_arms, values)
        for values in (influence, weights, weights**2, weights > 0)
    )
    applies = (counts > 1).all(axis=1) & (np.bincount(strata, differs) == 0)

    within = influence - weights * divide_or_zero(sums, totals)[strata, arm]
    # Bessel's correction, at each cell's effective sample size.
    within *= np.sqrt(divide_or_zero(totals**2, totals**2 - squares))[strata, arm]
    between = weights * divide_or_zero(sums.sum(axis=1), totals.sum(axis=1))[strata]
    return np.where(applies[strata], within + between, influence)
