"""A check that scikit-learn's cross-validation does not split the rows by arm."""

from typing import Any

import numpy as np

from skitr.data.arm_counts import SURPRISAL_THRESHOLD, compute_log_permutation_count
from skitr.data.checks.rejected_score import RejectedScore, is_in_cross_validation
from skitr.data.subsets import update_propensities
from skitr.data.target import is_stage_target, is_target
from skitr.utils.types import Labels, Target


class UnshuffledFoldScore(RejectedScore):
    """The score of a test set that was selected by arm."""

    message = (
        "cv makes test sets whose arm counts are not random, as unshuffled folds do "
        "when the rows are sorted by arm. Pass cv=ArmKFold(). If arms were assigned "
        "to clusters, also build the target with groups=."
    )


def is_unshuffled_fold(y: Any, training_arms: Labels | None = None) -> bool:
    """Return whether scikit-learn is scoring y, and its splitter selected y by arm.

    This is False in a direct call of `score`, which returns a value or raises.
    """
    if not is_target(y) or "assignment" not in y.dtype.names or y.ndim != 1:
        return False
    if len(y) < 2 or not is_in_cross_validation():
        return False
    return _is_slice_of_sorted_target(y) or _lacks_training_arm(y, training_arms)


def _is_slice_of_sorted_target(y: Target) -> bool:
    records = y["assignment"].reshape(len(y), -1)[:, 0]
    # The rows of a group are often consecutive.
    if "group" in (y.dtype.names or ()) or not records["is_sorted"].all():
        return False
    n_total = int(records["row_count"][0])
    # A larger slice is a training set, or a target without some arms.
    if len(y) > (n_total + 1) // 2 or (np.diff(y["row_number"]) != 1).any():
        return False
    log_subset_count = compute_log_permutation_count([len(y), n_total - len(y)])
    return bool(log_subset_count - np.log(n_total) > SURPRISAL_THRESHOLD)


def _lacks_training_arm(y: Target, training_arms: Labels | None) -> bool:
    if training_arms is None or is_stage_target(y):
        return False
    if len(set(y["treatment"].tolist())) >= len(training_arms):
        return False
    try:
        return update_propensities(y) is not y
    except ValueError:
        # y was selected by arm, and its propensities cannot be derived.
        return True
