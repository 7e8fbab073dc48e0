"""Means under sampling weights, and their influence functions."""

from typing import Any

import numpy as np

from skitr.data.study_data import StudyData
from skitr.utils.types import FloatArray, Target

# The mean weight of fewer rows is too noisy to divide by.
_MIN_ROWS_TO_NORMALIZE = 20


def apply_sample_weights(values: Any, data: StudyData) -> Any:
    """Multiply values, whose last axis is the rows, by weights of mean 1, if any."""
    weights = data.sample_weight
    return values if weights is None else values * (weights / weights.mean())


def linearize_mean(scores: FloatArray, data: StudyData) -> FloatArray:
    """Return the weighted mean over the rows (the last axis) plus its influence.

    The plain mean of the result is that weighted mean, and has the same variance.
    """
    if data.sample_weight is None:
        return scores
    mean = apply_sample_weights(scores, data).mean(axis=-1, keepdims=True)
    return np.asarray(mean + apply_sample_weights(scores - mean, data))


def compute_score_scale(y: Target) -> float:
    """Return the factor of a test set's weighted mean in its score.

    Dividing by a small fold's own mean weight biases the mean over folds, and for one
    row it cancels the weight. Such a fold takes that of the whole target instead.
    """
    if len(y) >= _MIN_ROWS_TO_NORMALIZE or "assignment" not in (y.dtype.names or ()):
        return 1.0
    return float(y["assignment"]["relative_weight"].mean())
