"""The steps that precede any score of a single-stage rule on a test set."""

from collections.abc import Callable
from typing import Any

from skitr.data.checks.rejected_score import is_in_cross_validation
from skitr.data.checks.row_order import check_row_order
from skitr.data.checks.unshuffled_folds import UnshuffledFoldScore, is_unshuffled_fold
from skitr.data.sample_weight import add_sample_weight
from skitr.data.target import get_sample_weight
from skitr.data.training_arms import condition_on_training_arms
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.utils.types import Estimator


def score_test_set(
    rule: Estimator,
    X: Any,
    y: Any,
    sample_weight: Any,
    compute_score: Callable[[Any, Any], float],
    zero_weight_score: float,
) -> float:
    """Return `compute_score(X, y)` of the rows of positive weight.

    In cross-validation, a fold that has none gets `zero_weight_score`, and one that
    was selected by arm is rejected.
    """
    y = add_sample_weight(X, y, sample_weight, is_test_set=True)
    weights = get_sample_weight(y)
    if weights is not None and not weights.any() and is_in_cross_validation():
        return zero_weight_score
    X, y = drop_zero_weight_rows(X, y)
    if is_unshuffled_fold(y, rule.arms_):
        return UnshuffledFoldScore("nan")
    check_row_order(X, y)
    return compute_score(X, condition_on_training_arms(y, rule))
