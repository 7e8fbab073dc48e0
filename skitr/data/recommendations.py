"""The arms that a fitted rule, or a function of X, recommends."""

import inspect
from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from skitr.data.multi_stage_data import MultiStageData
from skitr.data.stage_design import Design, is_arm_available
from skitr.data.study_data import StudyData
from skitr.utils.dataframes import take_rows, to_series
from skitr.utils.introspection import get_final_step, unwrap_estimator
from skitr.utils.isolation import call_isolated, isolate_input
from skitr.utils.labels import find_label_indices
from skitr.utils.messages import format_count, format_rows, format_values
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import Estimator, IntArray, Labels, Table


def predict_recommendations(
    rule: Any, X: Table, data: StudyData, rows: IntArray | None = None
) -> IntArray:
    """Return a rule's arm indices for `rows` or all rows, with any number of stages."""
    X = X if rows is None else take_rows(X, rows)
    if isinstance(data, MultiStageData):
        return predict_regime_indices(
            rule, X, data if rows is None else data.take(rows)
        )
    return predict_arm_indices(rule, X, data.decision_points[0].arms)


def predict_arm_indices(rule: Any, X: Table, arms: Labels) -> IntArray:
    """Return the recommendations of a rule or function, as indices into `arms`."""
    if not (hasattr(rule, "predict") or callable(rule)):
        raise TypeError(
            f"rule must be a fitted rule or a function of X; got {rule!r}. For one "
            "arm, pass FixedRule(arm).fit(X, y)."
        )
    check_supervised_steps(rule)
    return parse_arm_indices(call_isolated(rule, "predict", X), len(X), arms)


def parse_arm_indices(recommended: Any, n_rows: int, arms: Labels) -> IntArray:
    """Validate a column of recommended labels, and return its indices into `arms`."""
    if np.shape(recommended) != (n_rows,):
        raise ValueError(
            f"The rule must return one arm for each of the {n_rows:,} subjects, but "
            f"it returned shape {np.shape(recommended)}."
        )
    recommended = to_label_array(recommended)
    indices = find_label_indices(arms, recommended)
    if (indices < 0).any():
        unknown = dict.fromkeys(recommended[indices < 0].tolist())
        raise ValueError(
            f"The rule recommends {format_values(unknown)}, which nobody in y "
            f"received. It must return labels among the arms: {format_values(arms)}."
        )
    return indices


def to_label_array(column: Any) -> Labels:
    """Convert a column of labels to an array, with None for missing values."""
    if isinstance(column, np.ndarray):
        return column
    return np.asarray(to_series(column).to_numpy(dtype=object, na_value=None))


def predict_regime_indices(rule: Any, X: Table, data: MultiStageData) -> IntArray:
    """Return the recommended arm indices, of shape (n_samples, n_stages).

    An unavailable arm is an error in a row that has several available arms and is
    concordant at all earlier stages. Elsewhere the received arm replaces it.
    """
    recommended = data.received.copy()
    concordant = np.ones(len(data), dtype=bool)
    for stage, history in enumerate(data.extract_histories(X)):
        decision, masks = data.design[stage], data.available_arms_masks[:, stage]
        labels = predict_stage_labels(rule, X, history, data.design, stage)
        arm = find_label_indices(decision.arms, labels)
        available = is_arm_available(masks, arm)
        if (invalid := ~available & concordant & (np.bitwise_count(masks) > 1)).any():
            first = invalid.argmax()
            arms = decision.arms[decision.get_arm_indices(masks[first])]
            raise ValueError(
                f"At stage {decision.number}, the rule recommends an arm that is not "
                f"available in {format_rows(invalid)}: {format_values([labels[first]])}"
                f" where the options are {format_values(arms)}."
            )
        recommended[available, stage] = arm[available]
        concordant &= recommended[:, stage] == data.received[:, stage]
    return recommended


def predict_stage_labels(
    rule: Any, X: Table, history: pd.DataFrame, design: Design, stage: int
) -> Labels:
    """Return the labels that a regime or function recommends from `history` alone."""
    check_supervised_steps(rule)
    # A search's own predict takes no stage.
    rule = unwrap_estimator(rule, pipelines=False).estimator
    if hasattr(rule, "predict"):
        _check_stage_count(get_final_step(rule), design)
        if not getattr(rule, "_reads_only_history", False):
            X = _mask_later_columns(X, design, stage)
        labels = call_isolated(rule, "predict", X, stage=stage + 1)
    else:
        _check_regime_signature(rule)
        labels = rule(isolate_input(rule, history), stage + 1)
    if np.ndim(labels) == 0:
        labels = [labels] * len(X)
    if np.shape(labels) != (len(X),):
        raise ValueError(
            f"The rule must return one arm for each of the {len(X):,} subjects, but "
            f"at stage {stage + 1} it returned shape {np.shape(labels)}."
        )
    return np.asarray(to_label_array(labels))


def _check_stage_count(rule: Estimator, design: Design) -> None:
    takes_stage = "stage" in inspect.signature(rule.predict).parameters
    arms = getattr(rule, "arms_", dict.fromkeys(design))
    if not (takes_stage and isinstance(arms, dict)):
        raise TypeError(
            f"y has stages, but {type(rule).__name__} is a single-stage rule. Use "
            "a MultiStageRule, or a Pipeline that ends in one."
        )
    if len(arms) != len(design):
        raise ValueError(
            f"The rule was fitted on {format_count(len(arms), 'stage')}, but y has "
            f"{len(design)}. Build both targets from the same stages."
        )


def _check_regime_signature(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind("history", "stage")
    except TypeError:
        raise TypeError(
            "y has stages, so rule must be a fitted MultiStageRule, or a function of "
            f"(history, stage) that returns each subject's arm; got {function!r}."
        ) from None


def _mask_later_columns(X: Table, design: Design, stage: int) -> Table:
    """Set later columns to missing, since a Pipeline's steps could leak them."""
    last, frame = design[-1], nw.from_native(X, eager_only=True)
    later = {*last.history, last.treatment, last.outcome} - {*design[stage].history}
    # A false condition, unlike a null literal, keeps each nullable dtype.
    masked = [
        nw.when(nw.lit(False)).then(nw.nth(index)).alias(name)
        for index, name in enumerate(frame.columns)
        if name in later
    ]
    return frame.with_columns(masked).to_native()
