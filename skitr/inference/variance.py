"""The cluster-robust variance of a mean."""

from typing import Any

import numpy as np

from skitr.utils.types import FloatArray, IntArray

# With fewer groups, a cluster-robust variance has a relative error of over 25%.
MIN_RELIABLE_GROUPS = 30


def compute_cluster_sums(terms: FloatArray, groups: IntArray | None) -> FloatArray:
    """Center terms over the rows (the last axis), and sum them within groups."""
    centered: FloatArray = terms - terms.mean(axis=-1, keepdims=True)
    if groups is None:
        return centered
    return np.apply_along_axis(lambda row: np.bincount(groups, row), -1, centered)


def has_few_groups(terms: FloatArray, groups: IntArray | None) -> bool:
    """Return whether a cluster-robust variance of `terms` can be near 0 by chance.

    Groups count by their share of the absolute deviations (Kish's effective size),
    since a few large groups, or those of one arm, may determine the variance.
    """
    if groups is None:
        return False
    deviations = np.abs(terms - terms.mean(axis=-1, keepdims=True))
    totals = np.bincount(groups, deviations.reshape(-1, len(groups)).sum(axis=0))
    shares = totals / (totals.sum() or 1)
    return bool(MIN_RELIABLE_GROUPS * np.square(shares).sum() >= 1 - 1e-9)


def compute_variance_of_mean(terms: FloatArray, groups: IntArray | None) -> Any:
    """Return the sampling variance of the mean over the rows (the last axis).

    With few groups, it is at least the variance for independent rows.
    """
    sums = compute_cluster_sums(terms, groups)
    n_units, n_rows = sums.shape[-1], terms.shape[-1]
    if n_units < 2:
        raise ValueError(
            "A standard error needs at least 2 independent subjects or groups; y has "
            "1. Omit groups= if the subjects are independent."
        )
    variance = np.square(sums).sum(axis=-1) * n_units / ((n_units - 1) * n_rows**2)
    if has_few_groups(terms, groups):
        return np.maximum(variance, compute_variance_of_mean(terms, None))
    return variance
