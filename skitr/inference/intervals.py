"""Confidence intervals for a rule's value, with small-sample corrections."""

import numpy as np

from skitr.data.clusters import count_units
from skitr.data.outcomes.observation import Censoring
from skitr.data.policy import Policy, compute_concordance
from skitr.data.propensity import compute_effective_sample_size
from skitr.data.study_data import StudyData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from skitr.inference.skewness import (
    compute_skewed_critical_values,
    compute_skewness_of_sum,
)
from skitr.inference.variance import compute_cluster_sums
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.utils.messages import check_level
from skitr.utils.types import FloatArray

_MIN_EVENTS_FOR_WALD = 10


def compute_value_interval(
    estimate: Estimate,
    nuisance: NuisanceEstimates,
    recommended: Policy,
    level: float,
    *,
    correct_skewness: bool = True,
) -> tuple[float, float]:
    """Return the interval for a rule's value; see `compute_corrected_interval`."""
    check_level(level)
    data = nuisance.data
    is_observed = data.observation_weight > 0
    n_concordant = np.count_nonzero(
        compute_concordance(data, recommended) * is_observed
    )
    if not estimate.distribution.degrees_of_freedom or n_concordant < 2:
        return -np.inf, np.inf
    low, high = compute_corrected_interval(
        estimate.value,
        estimate.std_error,
        estimate.distribution.compute_critical_value(level),
        nuisance,
        recommended,
        compute_skewness_of_sum(estimate.cluster_sums) if correct_skewness else None,
    )
    if not estimate.has_few_groups:
        return low, high
    ungrouped = estimate.drop_groups(), nuisance.drop_groups(), recommended, level
    limits = compute_value_interval(*ungrouped, correct_skewness=correct_skewness)
    return min(low, limits[0]), max(high, limits[1])


def compute_corrected_interval(
    value: float,
    std_error: float,
    critical_value: float,
    nuisance: NuisanceEstimates,
    recommended: Policy,
    skewness: float | None,
) -> tuple[float, float]:
    """Return value +- critical_value * std_error, widened where that undercovers.

    With few events of a binary outcome the standard error is too small, and with none
    it is 0, so the interval then contains Wilson's. Unless `skewness` is None, it also
    allows for that skewness of the estimate and for few concordant rows with an
    observed outcome. For a censored outcome, it is limited to the estimand's range.
    """
    data, weights = nuisance.data, nuisance.compute_ipw_weights(recommended)
    below = above = critical_value
    wilson: tuple[float, ...] = ()
    if weights.any():
        wilson = _compute_wilson_interval(data, weights, critical_value)
        # Wilson's interval has the skewness of single events, but not that of groups
        # or of sampling weights.
        is_simple_sample = data.groups is None and data.normalized_weights is None
        if skewness is not None and not (wilson and is_simple_sample):
            observed = weights * data.observation_weight
            if data.groups is None and observed.any():
                critical_value = _convert_to_student(critical_value, observed)
            below, above = compute_skewed_critical_values(critical_value, skewness)
    bounds = [value - below * std_error, value + above * std_error, *wilson]
    if isinstance(mechanism := data.mechanism, Censoring):
        # A mean of pseudo-outcomes can itself be just outside the range.
        bounds = [value, *np.clip(bounds, 0, mechanism.max_outcome).tolist()]
    return min(bounds), max(bounds)


def _convert_to_student(critical_value: float, weights: FloatArray) -> float:
    """Convert a normal critical value to that of the concordant rows' t interval."""
    tail = ReferenceDistribution().compute_p_value(critical_value)
    return -ReferenceDistribution.from_weights(weights).compute_quantile(tail)


def _compute_wilson_interval(
    data: StudyData, weights: FloatArray, critical_value: float
) -> tuple[float, ...]:
    """Return Wilson's interval if the outcome is binary and one value is rare."""
    observed = data.observed_values
    low, high = float(observed.min()), float(observed.max())
    if low == high and high in (0, 1):
        low, high = 0, 1
    if data.observation is not None:
        weights = weights * data.observation_weight
    if not (((observed == high) | (observed == low)).all() and weights.any()):
        return ()
    event = data.restore_observed_outcome().outcome == high
    rate = np.average(event, weights=weights)
    sampled = apply_sample_weights((weights > 0) * 1.0, data)
    sizes = (compute_effective_sample_size(sampled[rows]) for rows in (event, ~event))
    n_events = round(min(sizes))
    design_effect = _estimate_design_effect(data, weights, event - rate, n_events)
    if n_events >= _MIN_EVENTS_FOR_WALD * design_effect:
        return ()
    prior = critical_value**2 * design_effect / compute_effective_sample_size(weights)
    margin = np.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
    bounds = (rate + prior / 2 + np.array([-margin, margin])) / (1 + prior)
    return tuple((low + (high - low) * bounds).tolist())


def _estimate_design_effect(
    data: StudyData, weights: FloatArray, deviations: FloatArray, n_events: int
) -> float:
    """Return the factor by which clustering inflates the event rate's variance."""
    if data.groups is None:
        return 1.0
    minimum = 1.0
    points = data.decision_points
    if all(p.count_units().sum() == count_units(len(p.arm), p.groups) for p in points):
        # Under cluster randomization, a few events cannot rule out that they cluster.
        group_weights = np.bincount(data.groups, weights).astype(float)
        n_groups = compute_effective_sample_size(group_weights)
        group_size = compute_effective_sample_size(weights) / n_groups
        minimum += (group_size - 1) / (1 + n_events) ** 2
    if not n_events:
        return minimum
    terms = weights * deviations
    clustered = np.square(compute_cluster_sums(terms, data.groups)).sum()
    return max(clustered / (terms @ terms), minimum)
