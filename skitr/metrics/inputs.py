"""Validation of the uplift metrics' arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.row_order import check_row_order
from skitr.data.outcomes.observation import list_incomplete_outcomes
from skitr.data.per_arm_inputs import (
    make_format_error,
    make_row_aligner,
    parse_arm_table,
    parse_reference_arm,
)
from skitr.data.target import check_target
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.nuisance.pseudo_outcomes import complete_test_set
from skitr.rules.effects import find_effect_predictor
from skitr.utils.dataframes import as_table, is_frame
from skitr.utils.introspection import predict_rewards
from skitr.utils.messages import annotate_errors, format_values
from skitr.utils.types import Estimator, FloatArray, Labels, Table, Target
from skitr.utils.validation import RowAligner, check_same_length, parse_numbers

_USAGE = (
    "scores must have a column per arm, as from predict_effects, or with 2 arms the "
    "shape (n_samples,)."
)


def parse_metric_inputs(
    y: Any, scores: Any, reference: Any, X: Any
) -> tuple[TreatmentData, FloatArray, int]:
    """Return the data and arm scores of positive weight, and the reference's index."""
    used_y = check_target(y)
    if X is not None:
        X, used_y = drop_zero_weight_rows(as_table(X), y)
        check_row_order(X, used_y)
    if hasattr(scores, "predict"):
        scores = _predict_scores(scores, X)
    else:
        scores = _convert_to_table(scores)
        check_same_length("scores", len(scores), "y", len(y))
        with annotate_errors("the comparison of scores, in the role of X, with y"):
            check_row_order(scores, y)
        scores, used_y = drop_zero_weight_rows(scores, y)
    data = TreatmentData.from_target(_complete_target(X, used_y), X)
    index = parse_reference_arm(data.arms, reference)
    return data, _parse_scores(scores, data.arms, index), index


def parse_fraction(k: Any, data: TreatmentData, name: str = "k") -> float:
    """Return `k`, a fraction or a row count above 1, as a fraction."""
    if isinstance(k, Real) and 0 < float(k) <= 1:
        return float(k)
    is_count = isinstance(k, Integral) and 1 < int(k) <= len(data)
    if is_count and data.sample_weight is None:
        return int(k) / len(data)
    raise ValueError(
        f"{name} must be a fraction in (0, 1] or, if y has no sample_weight, a row "
        f"count from 2 to {len(data):,}; got {k!r}."
    )


def _predict_scores(rule: Estimator, X: Table | None) -> pd.DataFrame:
    """Return each arm's predicted reward: higher is better, net of `min_benefit`."""
    if X is None:
        raise ValueError(
            "scores is a rule, so it needs the covariates. Pass them as X=."
        )
    arms = find_effect_predictor(rule).estimator.arms_
    return pd.DataFrame(predict_rewards(rule, X), columns=arms)


def _convert_to_table(scores: Any) -> Table:
    if is_frame(scores):
        return scores
    if np.ndim(scores) == 2:
        return np.asarray(scores)
    column = RowAligner().parse_column("scores", scores)
    is_indexed = isinstance(scores, pd.Series)
    return scores.to_frame() if is_indexed else column.to_numpy()[:, None]


def _parse_scores(scores: Table, arms: Labels, reference: int) -> FloatArray:
    if len(arms) < 2:
        raise ValueError(f"y must have at least 2 arms; got {format_values(arms)}.")
    aligner = make_row_aligner("scores", scores)
    if scores.shape[1] == 1 and len(arms) == 2:
        column = parse_numbers("scores", aligner.parse_column("scores", scores))
        return np.outer(np.arange(2) != reference, column).T
    if scores.shape[1] != len(arms):
        raise make_format_error(_USAGE, scores, arms)
    return parse_arm_table(
        "scores", _USAGE, scores, arms, len(scores), aligner, lambda _, values: values
    )


def _complete_target(X: Table | None, y: Target) -> Any:
    names = list_incomplete_outcomes(y)
    if names and X is None:
        if y["observation"][names[0]]["mechanism"][0].uses_covariates:
            raise ValueError(
                f"The outcome {names[0]!r} is censored or missing, and the models of "
                "that depend on the covariates. Pass them as X=."
            )
        X = np.zeros((len(y), 1))
    return complete_test_set(X, y)
