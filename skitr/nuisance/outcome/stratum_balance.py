"""Weights that keep unequal allocation between strata from confounding a regression.

A model of the outcome sees only X and the arm. Where the allocation and the baseline
outcome both differ by stratum, it would attribute the strata's difference to the arms.
"""

from dataclasses import replace

import numpy as np

from skitr.data.strata import is_constant_within, sum_by_cell
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import divide_or_zero
from skitr.utils.types import IntArray

_SHARE_STEPS_PER_DOUBLING = 4


def balance_strata(data: TreatmentData) -> TreatmentData:
    """Return `data` with stabilized IPW weights, which give each arm the same strata.

    They multiply any sampling weights, and do not depend on the outcomes.
    """
    if data.strata is None or not np.ptp(data.strata):
        return data
    if is_constant_within(data.arm, data.propensity):
        return data
    weights = NuisanceEstimates(data).apply_weights(1.0)
    if data.sample_weight is not None:
        weights *= data.sample_weight
    shares = np.bincount(data.arm, data.sample_weight) / np.bincount(data.arm, weights)
    # Any factor per arm is valid. Rounded, it is the same in leave-one-out refits.
    steps = np.rint(np.log2(shares) * _SHARE_STEPS_PER_DOUBLING)
    shares = np.exp2(steps / _SHARE_STEPS_PER_DOUBLING)
    return replace(data, sample_weight=weights * shares[data.arm])


def include_missingness(data: TreatmentData) -> TreatmentData:
    """Scale each propensity by the share of observed outcomes in its stratum and arm.

    Among the observed rows, missingness confounds like an unequal allocation.
    """
    if data.strata is None:
        return data
    strata, weights = data.stratum_indices, data.relative_weights
    observed, totals = (
        sum_by_cell(strata, data.arm, len(data.arms), values)
        for values in (weights * (data.observation_weight > 0), weights)
    )
    shares = divide_or_zero(observed, totals)[strata, data.arm]
    return replace(data, propensity=data.propensity * shares)


def resample_by_weight(data: TreatmentData) -> IntArray:
    """Return row indices that repeat in proportion to the weights of `data`.

    Systematic sampling keeps each stratum's total in each arm to within one row.
    """
    assert data.sample_weight is not None
    order = np.lexsort([data.stratum_indices, data.arm])
    totals = np.cumsum(data.sample_weight[order] / data.sample_weight.mean())
    return np.sort(order[np.searchsorted(totals, np.arange(len(data)) + 0.5)])
