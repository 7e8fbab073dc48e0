"""Detection of sentinels, such as -999, and other values isolated from their column.

Sorted by distance from the median, values are outliers from the first large ratio
between consecutive distances onward. A skewed but continuous tail has no such ratio.
"""

import numpy as np

from skitr.utils.types import BoolArray, FloatArray

# The smaller ratio applies to values that are both rare and repeated.
_MIN_SENTINEL_RATIO, _MIN_OUTLIER_RATIO = 5.0, 20.0
# Both count only the inliers that differ from the median.
_MIN_INLIERS, _MIN_INLIERS_PER_RARE_VALUE = 15, 5
# Counts of distinct outlying values. More than the second form a valid second mode.
_MAX_SENTINEL_CODES, _MAX_DISTINCT_OUTLIERS = 4, 20
_SCREENING_ROWS = 200
# The largest magnitude in an indicator that `TableEncoder` has centered.
_MAX_INDICATOR_MAGNITUDE = 2.0


def find_valid_ranges(
    values: FloatArray, columns: list[int]
) -> dict[int, tuple[float, float]]:
    """Return the bounds of the valid values, for those `columns` that have outliers."""
    is_candidate = _screen_columns(values).tolist()
    ranges = {j: _find_valid_range(values[:, j]) for j in columns if is_candidate[j]}
    return {j: bounds for j, bounds in ranges.items() if bounds}


def mask_outliers(values: FloatArray, ranges: dict[int, tuple[float, float]]) -> None:
    """Set the values outside `ranges` to NaN, in place."""
    for j, (low, high) in ranges.items():
        column = values[:, j]
        column[(column < low) | (column > high)] = np.nan


def _screen_columns(values: FloatArray) -> BoolArray:
    """Flag columns from a subsample with the extremes, to avoid sorting all rows."""
    extremes = np.fmin.reduce(values), np.fmax.reduce(values)
    sample = np.vstack([values[:: 1 + len(values) // _SCREENING_ROWS], *extremes])
    middle = (np.count_nonzero(~np.isnan(sample), axis=0) - 1) // 2
    sample.sort(axis=0)
    distances = np.abs(sample - sample[middle, np.arange(len(middle))])
    distances.sort(axis=0)
    is_gap = distances[1:] > (_MIN_SENTINEL_RATIO - 1) * distances[:-1]
    is_gap &= (distances[:-1] > 0) & (np.arange(len(is_gap))[:, None] >= middle)
    # With so few observed values, the subsample is not informative.
    is_sparse = (len(values) >= _SCREENING_ROWS) & (middle < _MIN_INLIERS)
    return np.asarray(is_gap.any(axis=0) | is_sparse)


def _is_indicator_interaction(column: FloatArray) -> bool:
    """Return whether the column may be a centered indicator times a dummy.

    For a category of frequency 0.02, its values are 0, -0.02 and 0.98: all valid.
    """
    low, high = column.min(), column.max()
    if not -_MAX_INDICATOR_MAGNITUDE < low < 0 < high < _MAX_INDICATOR_MAGNITUDE:
        return False
    return bool(((column == low) | (column == 0) | (column == high)).all())


def _find_valid_range(column: FloatArray) -> tuple[float, float] | None:
    column = column[~np.isnan(column)]
    if len(column) <= _MIN_INLIERS or _is_indicator_interaction(column):
        return None
    median = float(np.sort(column)[(len(column) - 1) // 2])
    distances = np.sort(np.abs(column - median))
    n_at_median = int(np.count_nonzero(distances == 0))
    start = max(len(column) // 2, n_at_median + _MIN_INLIERS - 1)
    is_gap = distances[start + 1 :] > _MIN_SENTINEL_RATIO * distances[start:-1]
    for last in start + np.flatnonzero(is_gap):
        inner, outer = distances[last : last + 2]
        outliers = column[np.abs(column - median) > inner]
        n_distinct = len(np.unique(outliers))
        if n_distinct > _MAX_DISTINCT_OUTLIERS:
            continue
        sides = [s for s in (outliers < median, outliers > median) if s.any()]
        is_constant = not any(np.ptp(outliers[side]) for side in sides)
        is_repeated = is_constant and len(outliers) > len(sides)
        n_inliers = int(last) + 1 - n_at_median
        is_rare = len(outliers) * _MIN_INLIERS_PER_RARE_VALUE <= n_inliers
        if outer > _MIN_OUTLIER_RATIO * inner:
            is_isolated = is_repeated or is_rare
        else:
            # A discrete scale, such as the doses 0, 1, 10 and 50, may have this ratio.
            is_continuous = len(np.unique(distances[:last])) >= _MIN_INLIERS
            is_coded = n_distinct <= min(_MAX_SENTINEL_CODES, len(outliers) // 3)
            is_isolated = (is_repeated or is_coded) and is_rare and is_continuous
        if is_isolated:
            # New data may exceed the inliers' range by a plausible factor.
            radius = float(min((inner + outer) / 2, _MIN_OUTLIER_RATIO * inner))
            return median - radius, median + radius
    return None
