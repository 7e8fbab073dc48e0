"""The paired test of two rules, with small-sample corrections of its p-value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate, PairedTest
from skitr.inference.skewness import (
    ResidualMoments,
    compute_skewness_of_sum,
    invert_cornish_fisher,
)
from skitr.utils.types import FloatArray


def compute_paired_test(
    gain: Estimate,
    nuisance: NuisanceEstimates,
    weights: FloatArray,
    *,
    method: str,
    two_sided: bool,
    instability: float = 0.0,
    distributions: Sequence[ReferenceDistribution] = (),
) -> PairedTest:
    """Test whether `gain` is above 0, or else differs from 0.

    `weights`, of shape (n_samples,), is the coefficient of each row's reward in the
    gain. The "corrected" p-value adds `instability` to the variance, allows for
    skewness, and is the largest under the gain's distribution and `distributions`.
    """
    if method not in ("corrected", "published"):
        raise ValueError(f"method must be 'corrected' or 'published'; got {method!r}.")
    test = gain.compute_t_test(two_sided=two_sided)
    if method == "published" or not test.statistic:
        return test
    pooled, by_arm = (m.compute_skewness(weights) for m in estimate_moments(nuisance))
    direction = np.sign(test.statistic) if two_sided else 1
    p_values = [test.p_value]
    for estimate in (gain, gain.drop_groups()) if gain.has_few_groups else (gain,):
        own = compute_skewness_of_sum(estimate.cluster_sums)
        # The samples that reject wrongly miss the long tail, and so underestimate
        # their own skewness and their arms'. As for intervals, those count twice.
        skewness = min(direction * each for each in (2 * own, 2 * by_arm, pooled))
        std_error = np.sqrt(estimate.variance + instability)
        statistic = gain.value / std_error if std_error else test.statistic
        statistic = invert_cornish_fisher(direction * statistic, skewness)
        p_values += [
            (1 + two_sided) * distribution.compute_p_value(statistic)
            for distribution in (estimate.distribution, *distributions)
        ]
    return replace(test, p_value=min(max(p_values), 1.0))


def estimate_moments(nuisance: NuisanceEstimates) -> list[ResidualMoments]:
    """Return the moments of the residuals of all rows together, and of each arm's.

    A small arm may have no row in the long tail, or no event, that the others show.
    With stages, the arm is that of the first decision point.
    """
    data, point = nuisance.data, nuisance.data.decision_points[0]
    arm = np.full(len(data), len(point.arms))
    arm[point.rows] = point.arm
    has_predictions = nuisance.outcome_predictions is not None
    residuals = nuisance.compute_residuals() if has_predictions else data.reward
    residuals = (
        residuals - (np.bincount(arm, residuals) / np.bincount(arm).clip(1))[arm]
    )
    residuals[np.abs(residuals) <= data.tolerance] = 0
    return [ResidualMoments(each, residuals) for each in (np.zeros_like(arm), arm)]
