"""Parsing of a Stage into its arms and eligibility conditions."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.arms import check_no_missing_marker
from skitr.data.stage_design import (
    Condition,
    Decision,
    Stage,
    factorize_values,
    normalize_missing,
)
from skitr.data.target import MAX_ARMS
from skitr.utils.labels import factorize_labels, find_label_indices, parse_labels
from skitr.utils.messages import format_values
from skitr.utils.types import Labels


def parse_decision(
    frame: pd.DataFrame, stage: Stage, number: int, history: list[Any]
) -> Decision:
    """Check a stage's arms and its `available` against the data."""
    subject = f"The arm of stage {number}, {stage.treatment!r},"
    codes, values = factorize_values(frame[stage.treatment])
    labels = [value for value in values if value is not None]
    if not 2 <= len(labels) <= MAX_ARMS:
        raise ValueError(
            f"{subject} must have 2 to {MAX_ARMS} values, but it has {len(labels):,} "
            f"({format_values(labels)}). Omit a stage without a decision, and "
            "discretize a continuous dose."
        )
    arms = factorize_labels(parse_labels(subject, pd.Series(labels, dtype=object)))[0]
    received = find_label_indices(arms, np.fromiter(values, dtype=object))[codes]
    check_no_missing_marker(subject, arms, received)
    conditions = _parse_conditions(stage.available, arms, number, history)
    known: dict[Any, set[Any]] = {}
    for condition in chain.from_iterable(conditions.values()):
        for name, values in condition.items():
            if name not in known:
                known[name] = set(factorize_values(frame[name])[1])
            known[name].update(values)
    return Decision(
        number, stage.treatment, stage.outcome, history, arms, conditions, known
    )


def _parse_conditions(
    available: Any, arms: Labels, number: int, history: list[Any]
) -> dict[int, list[Condition]]:
    usage = (
        f"available= of stage {number} must map arms to conditions on columns, as in "
        "{'switch': {'responded': False}}, so that it also applies to new subjects. "
        "For a numeric threshold, add an indicator column."
    )
    if not isinstance(available, Mapping | None):
        raise ValueError(usage)
    conditions = {}
    for label, entry in (available or {}).items():
        index = int(find_label_indices(arms, np.fromiter([label], dtype=object))[0])
        if index < 0:
            raise ValueError(
                f"available= of stage {number} names {label!r}, which nobody received "
                f"there. Its keys must be among the arms: {format_values(arms)}."
            )
        alternatives = entry if isinstance(entry, list | tuple) else [entry]
        if not all(isinstance(each, Mapping) for each in alternatives):
            raise ValueError(usage)
        if unknown := [n for each in alternatives for n in each if n not in history]:
            raise ValueError(
                f"Eligibility for {label!r} at stage {number} depends on "
                f"{format_values(unknown)}, which is not known by then. Use covariates "
                "of this stage or earlier ones, or earlier arms and outcomes."
            )
        conditions[index] = [
            {name: _parse_allowed_values(values) for name, values in each.items()}
            for each in alternatives
        ]
    return conditions


def _parse_allowed_values(values: Any) -> list[Any]:
    is_list = pd.api.types.is_list_like(values)
    return [normalize_missing(value) for value in (values if is_list else [values])]
