"""A rule's output for each row: an arm, or a probability for every arm."""

from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skitr.data.per_arm_inputs import (
    get_arm_entries,
    make_format_error,
    make_row_aligner,
    parse_arm_entries,
)
from skitr.data.recommendations import (
    parse_arm_indices,
    predict_recommendations,
)
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.utils.dataframes import is_frame
from skitr.utils.isolation import call_isolated
from skitr.utils.messages import format_rows
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels, Table
from skitr.utils.validation import RowAligner

# Above the rounding error of a float32 softmax.
_SUM_TOLERANCE = 1e-5
_USAGE = (
    "rule must be a fitted rule, a function of X, an arm for each subject, or a table "
    "or mapping of probabilities with a column per arm."
)


class StochasticPolicy(NamedTuple):
    """The probability of recommending each arm, of shape (n_samples, n_arms)."""

    probabilities: FloatArray


# An array holds the recommended arm indices.
type Policy = IntArray | StochasticPolicy


def compute_concordance(data: StudyData, policy: Policy) -> BoolArray | FloatArray:
    """Return the probability that the policy recommends the arm that a row received."""
    if not isinstance(policy, StochasticPolicy):
        return data.is_concordant(policy)
    assert isinstance(data, TreatmentData)
    return policy.probabilities[np.arange(len(data)), data.arm]


def apply_policy(by_arm: FloatArray, policy: Policy) -> FloatArray:
    """Return each row's expectation of `by_arm`: (n_arms,) or (n_samples, n_arms)."""
    if isinstance(policy, StochasticPolicy):
        return np.asarray((policy.probabilities * by_arm).sum(axis=1))
    if by_arm.ndim == 1:
        return by_arm[policy]
    return by_arm[np.arange(len(by_arm)), policy]


def get_recommended_arms(policy: Policy) -> IntArray:
    """Return an array with the index of every arm that the policy can recommend."""
    if isinstance(policy, StochasticPolicy):
        return np.flatnonzero(policy.probabilities.any(axis=0))
    return policy


def is_precomputed(rule: Any) -> bool:
    """Return whether `rule` is a column or table, not an estimator or a function."""
    is_model = callable(rule) or hasattr(rule, "predict") or hasattr(rule, "get_params")
    return isinstance(rule, Sized) and not (is_model or isinstance(rule, str))


def predict_policy(rule: Any, X: Table, data: StudyData) -> Policy:
    """Return the output of a fitted rule, or of a function of X, on all rows."""
    if hasattr(rule, "predict") or not (
        callable(rule) and isinstance(data, TreatmentData)
    ):
        return predict_recommendations(rule, X, data)
    output = call_isolated(rule, "predict", X)
    if _is_arm_table(output, len(X)):
        return parse_policy(output, X, data)
    # As in the other evaluators, a function's arms are in row order, with any index.
    return parse_arm_indices(output, len(X), data.arms)


def parse_policy(
    output: Any, X: Table, data: StudyData, weights: FloatArray | None = None
) -> Policy:
    """Parse an arm, or probabilities, for each row of X.

    `data` has only the rows of positive `weights`; the others' entries are ignored.
    """
    if not isinstance(data, TreatmentData):
        raise TypeError(
            "y has stages, so rule must be a fitted MultiStageRule or a function of "
            f"(history, stage); got {type(output).__name__}."
        )
    aligner = make_row_aligner("X", X)

    def select_used_rows(column: Any) -> Any:
        if np.ndim(column) == 0:
            return column
        values = aligner.parse_column("rule", column).reset_index(drop=True)
        return values if weights is None else values[weights > 0]

    if not _is_arm_table(output, len(X)):
        return parse_arm_indices(select_used_rows(output), len(data), data.arms)
    if (entries := get_arm_entries(output, data.arms)) is None:
        raise make_format_error(_USAGE, output, data.arms)
    entries = [(label, select_used_rows(column)) for label, column in entries]
    return StochasticPolicy(_parse_probabilities(entries, data.arms, len(data)))


def _is_arm_table(output: Any, n_rows: int) -> bool:
    if isinstance(output, pd.Series):
        # Probabilities that are indexed by arm, as from `value_counts(normalize=True)`.
        return len(output) != n_rows and output.dtype.kind == "f"
    return isinstance(output, Mapping) or is_frame(output) or np.ndim(output) == 2


def _parse_probabilities(entries: Any, arms: Labels, n_rows: int) -> FloatArray:
    """Return shape (n_rows, n_arms), with 0 for any arm that `entries` omits."""
    columns = parse_arm_entries("rule", entries, arms, RowAligner(), _check_range)
    probabilities = np.zeros((n_rows, len(arms)))
    for index, column in columns.items():
        probabilities[:, index] = column
    totals = probabilities.sum(axis=1)
    if (invalid := np.abs(totals - 1) > _SUM_TOLERANCE).any():
        raise ValueError(
            f"The probabilities in rule must sum to 1 over the arms; got "
            f"{totals[invalid][0]:g} in {format_rows(invalid)}. Normalize them, or for "
            "scores or effects pass each subject's best arm."
        )
    return probabilities / totals[:, None]


def _check_range(subject: str, values: FloatArray) -> FloatArray:
    if not (values >= 0).all():
        raise ValueError(
            f"{subject} must be a probability; got {values.min():g}. For scores or "
            "effects, pass each subject's best arm."
        )
    return values
