"""The record of a randomization, and the propensities of a subset of its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skitr.data.arm_counts import (
    SURPRISAL_THRESHOLD,
    check_arm_counts,
    check_stratum_arm_counts,
    compute_count_surprisal,
    compute_log_permutation_count,
    compute_weight_effect,
    describe_arm_counts,
)
from skitr.data.clusters import estimate_arm_correlations, take_groups
from skitr.data.strata import compute_arm_shares, index_strata, is_constant_within
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels, Target

# Whether the propensities are the sample's arm shares, whether the sample is sorted by
# arm, the design effect of the largest cluster, and the sample's row counts: in the
# row's arm, and in all arms. Then the row's sampling weight over the sample's mean, and
# the weights' design effect. Rows of weight 0 are not counted.
ASSIGNMENT_DTYPE = np.dtype(
    [
        ("randomized", bool),
        ("is_sorted", bool),
        ("design_effect", np.float32),
        ("arm_count", np.int32),
        ("row_count", np.int32),
        ("relative_weight", np.float64),
        ("weight_effect", np.float32),
    ]
)
# The margin keeps the folds of a sample that barely passed from being rejected.
_REJECTION_THRESHOLD = SURPRISAL_THRESHOLD + 7


def make_assignment_records(
    declared: Any,
    propensity: FloatArray,
    arms: Labels,
    arm: IntArray,
    groups: IntArray | None,
    weights: FloatArray | None = None,
    strata: Labels | None = None,
) -> Target:
    """Check `propensity`, the parsed `declared`, and return a record per row."""
    records = np.empty(len(arm), ASSIGNMENT_DTYPE)
    records["relative_weight"] = records["weight_effect"] = 1
    used_arm = arm
    if weights is not None:
        records = set_weights(records, arm, weights)
        used_arm, groups = arm[weights > 0], take_groups(groups, weights > 0)
    design_effect = 1.0
    if groups is not None:
        correlation = estimate_arm_correlations(len(arms), used_arm, groups).max()
        design_effect += (np.bincount(groups).max() - 1) * correlation
    records["randomized"] = isinstance(declared, str)
    records["is_sorted"] = (
        np.count_nonzero(np.diff(used_arm)) < len(arms)
        and compute_log_permutation_count(np.bincount(used_arm)) > SURPRISAL_THRESHOLD
    )
    records["design_effect"] = design_effect
    if not isinstance(declared, str):
        sample = propensity, arms, arm, design_effect, _get_weights(records)
        check_arm_counts(*sample)
        if strata is not None:
            check_stratum_arm_counts(*sample, strata)
    return _set_counts(records, arm)


def set_weights(records: Target, arm: IntArray, weights: FloatArray) -> Target:
    """Return a copy of `records` for rows with these sampling weights."""
    records = records.copy()
    if not weights.any():
        records["relative_weight"] = 0
        return records
    records["relative_weight"] = relative = weights / weights[weights > 0].mean()
    # Kish's design effect over all arms is too small where sampling depended on the
    # arm, and a small fold may lack the arm with the large weights.
    records["weight_effect"] = compute_weight_effect(arm, relative)
    return _set_counts(records, arm)


@dataclass(frozen=True)
class AssignmentSubset:
    """Some rows of one randomization; `propensity` has a column for each of `arms`."""

    propensity: FloatArray
    arms: Labels
    arm: IntArray
    records: Target
    strata: IntArray | None = None

    @property
    def counts(self) -> IntArray:
        """The number of rows of positive weight in each arm."""
        return _count_rows(self.records, self.arm, len(self.arms))

    @property
    def is_constant(self) -> bool:
        """Whether all rows have the same propensities."""
        return bool((self.propensity == self.propensity[0]).all())

    @property
    def is_randomized(self) -> bool:
        """Whether the propensities are the arm shares of one sample, by stratum."""
        return bool(self.records["randomized"].all()) and is_constant_within(
            index_strata(self.strata, len(self.arm)), self.propensity
        )

    def is_selected_by_arm(self) -> bool:
        """Return whether the arm counts rule out a random subset."""
        return self._has_only_complete_arms() or self._exceeds_surprisal(
            SURPRISAL_THRESHOLD
        )

    def condition_on_arms(self, kept: BoolArray) -> Self:
        """Return the subset with propensities given that the arm is among `kept`.

        The other arms get probability 0. If the counts still contradict the result,
        sample shares are estimated again, and declared propensities are an error.
        """
        subset = self
        if not kept.all():
            propensity = self.propensity * kept
            if np.isnan(propensity).any():
                raise self.make_error()
            propensity /= propensity.sum(axis=1, keepdims=True)
            subset = replace(self, propensity=propensity)
        is_estimable = self.is_randomized and self._compute_shares()[:, kept].all()
        if is_estimable and self._has_only_complete_arms():
            return self.estimate_shares()
        # Rows sorted by arm come from unshuffled folds, whose test sets lack arms.
        is_sorted = np.count_nonzero(np.diff(self.arm)) < np.count_nonzero(kept)
        if (
            is_estimable
            and not is_sorted
            and subset._exceeds_surprisal(SURPRISAL_THRESHOLD)
        ):
            return self.estimate_shares()
        if subset._exceeds_surprisal(_REJECTION_THRESHOLD):
            raise subset.make_error()
        return replace(subset, records=_set_counts(self.records.copy(), self.arm))

    def estimate_shares(self) -> Self:
        """Return the subset with its own arm shares as propensities."""
        records = _set_counts(self.records.copy(), self.arm)
        return replace(self, propensity=self._compute_shares(), records=records)

    def make_error(self) -> ValueError:
        """Return the error for a subset whose propensities cannot be derived."""
        weights = _get_weights(self.records)
        return ValueError(
            f"{describe_arm_counts(self.propensity, self.arms, self.arm, weights)} "
            "y appears to be a subset that was selected by arm. Build the target again "
            "from the selected rows, with their propensities. If a splitter made these "
            "rows, pass cv=ArmKFold(). If arms were assigned to clusters, build the "
            "target with groups=."
        )

    def _compute_shares(self) -> FloatArray:
        weights = self.records["relative_weight"]
        return compute_arm_shares(self.strata, self.arm, len(self.arms), weights)

    def _exceeds_surprisal(self, threshold: float) -> bool:
        design_effect = float(self.records["design_effect"].max())
        surprisal = compute_count_surprisal(
            self.propensity, self.arm, design_effect, _get_weights(self.records)
        )
        return surprisal > threshold

    def _has_only_complete_arms(self) -> bool:
        """Return whether exactly the rows of some arms were dropped, not by chance."""
        counts = self.counts
        n_rows = int(counts.sum())
        n_total = int(self.records["row_count"][0])
        if not 2 <= np.count_nonzero(counts) < len(counts) or n_total <= n_rows:
            return False
        log_subset_count = compute_log_permutation_count([n_rows, n_total - n_rows])
        return log_subset_count > SURPRISAL_THRESHOLD and np.array_equal(
            counts[self.arm], self.records["arm_count"]
        )


def _set_counts(records: Target, arm: IntArray) -> Target:
    counts = _count_rows(records, arm, int(arm.max()) + 1)
    records["arm_count"], records["row_count"] = counts[arm], counts.sum()
    return records


def _count_rows(records: Target, arm: IntArray, n_arms: int) -> IntArray:
    return np.bincount(arm[records["relative_weight"] > 0], minlength=n_arms)


def _get_weights(records: Target) -> FloatArray:
    """Return each row's contribution to the effective sample size."""
    return np.asarray(records["relative_weight"] / records["weight_effect"])
