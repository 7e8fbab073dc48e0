"""Simultaneous intervals for gains, and the gain that a study can detect."""

import math
from collections.abc import Sequence

import numpy as np

from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import divide_or_zero
from skitr.inference.estimate import Estimate
from skitr.inference.paired_test import estimate_moments
from skitr.inference.skewness import (
    compute_skewed_critical_values,
    compute_skewness_of_sum,
)
from skitr.utils.types import FloatArray, IntArray

_TYPE_II_ERROR_RATE = 0.2
# Allows for the variance between repeats, and for the corrections of the test. It is
# calibrated by examples/benchmarks/contrasts.py.
_STD_ERROR_INFLATION = 1.15


def compute_gain_intervals(
    estimates: Sequence[Estimate],
    reference: int,
    possible_references: Sequence[int],
    residual_skewness: FloatArray,
    level: float,
    seed: int,
) -> FloatArray:
    """Return bounds on each gain over `reference`, of shape (n_estimates, 2).

    They hold jointly for the gains over all of `possible_references`, so `reference`
    may have been selected from those by its estimate. Each side allows for the worst of
    the gain's own skewness and its row of `residual_skewness`.
    """
    summaries = [_summarize_gain(each - estimates[reference]) for each in estimates]
    values, std_errors, cluster_sums = map(np.array, zip(*summaries, strict=True))
    draws = estimates[reference].distribution.sample_statistics(cluster_sums, seed)
    cluster_sums /= np.abs(cluster_sums).max() or 1
    draws *= np.linalg.norm(cluster_sums, axis=1)
    max_t = np.zeros(len(draws))
    for k in possible_references:
        norms = np.linalg.norm(cluster_sums - cluster_sums[k], axis=1)
        t = divide_or_zero(np.abs(draws - draws[:, [k]]), norms)
        max_t = np.maximum(max_t, t.max(axis=1))
    critical_value = float(np.quantile(max_t, level))
    own = [*map(compute_skewness_of_sum, cluster_sums)]
    margins = [
        np.max([compute_skewed_critical_values(critical_value, s) for s in row], axis=0)
        for row in np.column_stack([own, residual_skewness])
    ]
    bounds: FloatArray = values[:, None] + std_errors[:, None] * margins * [-1, 1]
    return bounds


def compute_residual_skewness(
    nuisance: NuisanceEstimates, recommended: Sequence[IntArray], reference: int
) -> FloatArray:
    """Return estimates of each gain's skewness, of shape (n_rules, 2).

    They are from the residuals of all rows, since a small arm may have no event.
    `recommended` has each rule's arm indices, with or without an axis of repeats.
    """

    def compute_weights(arms: IntArray) -> FloatArray:
        return np.asarray(
            np.atleast_2d(nuisance.compute_ipw_weights(arms)).mean(axis=0)
        )

    moments, baseline = (
        estimate_moments(nuisance),
        compute_weights(recommended[reference]),
    )
    weights = (compute_weights(arms) - baseline for arms in recommended)
    return np.array([[m.compute_skewness(each) for m in moments] for each in weights])


def _summarize_gain(gain: Estimate) -> tuple[float, float, FloatArray]:
    return gain.value, gain.std_error, gain.cluster_sums


def estimate_detectable_gain(
    best: Estimate,
    others: Sequence[Estimate],
    *,
    n_coefficients: int,
    significance_level: float,
    variance_factor: float,
) -> float:
    """Return the best rule's true gain at which the test has 80% power or more.

    The alternative is a linear effect, with `n_coefficients` to learn, that favors
    each of 2 arms in half of the subjects. The noise is that of the differences between
    the `best` arm and the `others`. The learned rules' standard errors are not used:
    they are near 0 if a learner collapses to one arm.
    """
    std_error = float(np.median([(best - other).std_error for other in others]))
    quantile = best.distribution.compute_quantile
    z = quantile(1 - significance_level) * math.sqrt(variance_factor)
    # The test must reject against every arm that is close to the best.
    z += quantile(1 - _TYPE_II_ERROR_RATE / max(len(others), 2))
    # The share of rows where the rule differs from an arm: all, for a third arm.
    share = 0.5 if len(others) == 1 else 1.0
    required = _STD_ERROR_INFLATION * z * math.sqrt(share)
    # In standard errors: if the best rule gains g, a learned one gains about
    # g / sqrt(1 + n_coefficients / (2 pi g^2)). Solve for g where that is `required`.
    learning_cost = 2 * n_coefficients / (math.pi * required**2)
    return std_error * required * math.sqrt((1 + math.sqrt(1 + learning_cost)) / 2)
