"""Family-wise error control: the max-t test of gains, and Holm's adjustment."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from skitr.inference.distribution import divide_or_zero
from skitr.inference.estimate import Estimate
from skitr.inference.skewness import apply_hall_transform, compute_skewness_of_sum
from skitr.utils.types import FloatArray

_RECENTERING_THRESHOLD = -2.0


def adjust_holm(p_values: pd.Series) -> pd.Series:
    """Adjust p-values, which have a unique index, by Holm's step-down method."""
    adjusted = (p_values.sort_values() * np.arange(len(p_values), 0, -1)).cummax()
    return adjusted.clip(upper=1).reindex(p_values.index)


def compute_max_t_p_value(
    gains: Iterable[Estimate],
    seed: int,
    *,
    max_skewness: FloatArray | float = 0.0,
    deflation: float = 1.0,
    penalties: FloatArray | float = 0.0,
) -> float:
    """Test the null that no gain is above 0, with family-wise error control.

    Each statistic is corrected for the lower of its gain's skewness and
    `max_skewness`, and then divided by `deflation`. `penalties`, in standard errors,
    are subtracted from the statistics and from their null draws alike, which moves the
    significance level to the other gains. They must not depend on the outcomes.
    """
    # Summarizing one gain at a time keeps one set of repeats in memory.
    summaries = [(g.value, g.std_error, g.cluster_sums, g.distribution) for g in gains]
    *columns, distributions = zip(*summaries, strict=True)
    values, std_errors, cluster_sums = map(np.array, columns)
    t = divide_or_zero(values, std_errors)
    skewness = np.minimum([*map(compute_skewness_of_sum, cluster_sums)], max_skewness)
    statistics = np.where(t == 0, 0, apply_hall_transform(t, skewness)) / deflation
    # Recenter gains with t < -2 (Hansen's SPA test).
    centers = np.where(t < min(_RECENTERING_THRESHOLD, t.max()), t, 0)
    draws = distributions[0].sample_statistics(cluster_sums, seed) + centers
    statistic = (statistics - penalties).max()
    n_exceeding = np.count_nonzero((draws - penalties).max(axis=1) >= statistic)
    return float((1 + n_exceeding) / (len(draws) + 1))
