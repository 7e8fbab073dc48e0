"""Average effects in subsets of the rows, and tables of estimates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.clusters import get_unit_codes
from skitr.data.propensity import compute_effective_sample_size
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from skitr.utils.types import BoolArray, FloatArray

ESTIMATE_COLUMNS = ("estimate", "std_error", "ci_low", "ci_high", "p_value")
_MIN_EFFECTIVE_UNITS = 1.5


def estimate_average_effect(
    nuisance: NuisanceEstimates,
    arm: int,
    reference: int,
    membership: BoolArray | FloatArray | None = None,
) -> Estimate:
    """Estimate the mean effect of the arm index `arm` against `reference`, by AIPW.

    `membership`, of shape (n_samples,) or (n_repeats, n_samples), selects a non-empty
    subgroup, and may be fractional. The influence function spans all rows, so that
    estimates for different subgroups can be subtracted.
    """
    data = nuisance.data
    assert isinstance(data, TreatmentData)
    scores = nuisance.compute_effect_scores(reference)[:, arm]
    shares = np.atleast_2d(np.ones(len(data)) if membership is None else membership)
    weights = shares * data.relative_weights
    means = (weights @ scores / weights.sum(axis=1))[:, None]
    fractions = weights.sum(axis=1, keepdims=True) / data.relative_weights.sum()
    influence = means + shares / fractions * (scores - means)
    sides = [
        shares * nuisance.compute_ipw_weights(np.array(k)) for k in (arm, reference)
    ]
    return Estimate.from_scores(
        influence, data, make_contrast_distribution(data, sides)
    )


def make_contrast_distribution(
    data: TreatmentData, weights: Iterable[FloatArray]
) -> ReferenceDistribution:
    """Return the distribution for a difference of means under each of `weights`.

    The mean with the fewest effective units sets the degrees of freedom.
    """
    size = min(_count_effective_units(data, np.atleast_2d(each)) for each in weights)
    if size < _MIN_EFFECTIVE_UNITS:
        return ReferenceDistribution(0.0)
    return ReferenceDistribution.from_effective_size(size, data.n_units)


def tabulate_estimates(
    estimates: Iterable[Estimate],
    index: Any = None,
    *,
    level: float = 0.95,
    two_sided: bool = True,
) -> pd.DataFrame:
    """Return `ESTIMATE_COLUMNS`, with a row per estimate and pointwise intervals.

    The p-value tests 0; with ``two_sided=False``, against a positive estimand. An
    estimate without degrees of freedom has an unbounded interval and a p-value of 1.
    """
    rows = []
    for estimate in estimates:
        interval = -np.inf, np.inf
        if estimate.distribution.degrees_of_freedom:
            interval = estimate.compute_interval(level)
        p_value = estimate.compute_t_test(two_sided=two_sided).p_value
        rows.append((estimate.value, estimate.std_error, *interval, p_value))
    return pd.DataFrame(rows, index=index, columns=list(ESTIMATE_COLUMNS), dtype=float)


def _count_effective_units(data: TreatmentData, weights: FloatArray) -> float:
    """Return Kish's effective number of observed units, averaged over the repeats."""
    units = get_unit_codes(len(data), data.groups)
    observed = weights * data.observation_weight
    totals = (np.bincount(units, row).astype(float) for row in observed)
    return float(np.mean([*map(compute_effective_sample_size, totals)]))
