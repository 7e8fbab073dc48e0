"""Parsing of a stage's propensities, within each set of available arms."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.assignment import ASSIGNMENT_DTYPE, make_assignment_records
from skitr.data.checks.stage_positivity import check_stage_positivity, make_arm_error
from skitr.data.clusters import take_groups
from skitr.data.per_arm_inputs import find_arm_index, get_arm_entries
from skitr.data.propensity import (
    ReceivedPropensity,
    expand_received_propensity,
    parse_propensity,
)
from skitr.data.stage_design import Decision
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels, Target
from skitr.utils.validation import RowAligner

MAX_DECISION_POINTS = 100


def parse_stage_propensity(
    propensity: Any,
    design: Sequence[Decision],
    frame: pd.DataFrame,
    masks: IntArray,
    arm: IntArray,
    groups: IntArray | None,
    aligner: RowAligner,
    ranks: IntArray,
) -> tuple[FloatArray, Target]:
    """Return each arm's probability at the last stage of `design`, and its records.

    `ranks` is `compute_dense_ranks` of that stage's history. An unavailable arm has
    probability 0.
    """
    decision = design[-1]
    point_masks = np.unique(masks[np.bitwise_count(masks) > 1])
    if not 1 <= len(point_masks) <= MAX_DECISION_POINTS:
        raise ValueError(
            f"A stage needs 1 to {MAX_DECISION_POINTS} different sets of two or more "
            f"available arms, but available= gives {len(point_masks):,}. Omit a stage "
            "without a decision, and merge rare restrictions."
        )
    propensity = _to_arm_mapping(propensity, decision.arms, len(frame))
    matrix = (arm[:, None] == np.arange(len(decision.arms))).astype(float)
    records = np.zeros(len(frame), ASSIGNMENT_DTYPE)
    for mask in point_masks:
        rows, indices = masks == mask, decision.get_arm_indices(mask)
        arms, received = decision.arms[indices], np.searchsorted(indices, arm[rows])
        if len(unused := np.setdiff1d(indices, arm[rows])):
            subgroup = f"whose options are {format_values(arms)}"
            raise make_arm_error(decision, decision.arms[unused[0]], rows, subgroup)
        table = _parse_point_propensity(propensity, arms, received, rows, aligner)
        history, codes = frame.loc[rows, decision.history], take_groups(groups, rows)
        check_stage_positivity(
            design, history, ranks[rows], arms, received, table, codes
        )
        matrix[np.ix_(rows, indices)] = table
        records[rows] = make_assignment_records(
            propensity, table, arms, received, codes
        )
    return matrix, records


def _to_arm_mapping(propensity: Any, arms: Labels, n_rows: int) -> Any:
    """Convert any form with an entry per arm to a dict; return others unchanged."""
    if isinstance(propensity, pd.Series):
        if not len(propensity) <= len(arms) < n_rows:
            return propensity
        propensity = propensity.to_dict()
    if (entries := get_arm_entries(propensity, arms)) is None:
        return propensity
    indices = [find_arm_index(arms, name) for name, _ in entries]
    if unknown := [n for (n, _), k in zip(entries, indices, strict=True) if k < 0]:
        raise ValueError(
            f"propensity names {format_values(unknown)}, but the arms are "
            f"{format_values(arms)}."
        )
    labels = arms.tolist()
    return {labels[k]: entry for (_, entry), k in zip(entries, indices, strict=True)}


def _parse_point_propensity(
    propensity: Any, arms: Labels, arm: IntArray, rows: BoolArray, aligner: RowAligner
) -> FloatArray:
    """Return one decision point's probabilities, of shape (rows.sum(), n_arms)."""

    def fill_masked_rows(entry: Any) -> Any:
        # A valid placeholder keeps the row indices in error messages correct.
        if isinstance(entry, Real):
            return np.where(rows, float(entry), 1 / len(arms))
        column = aligner.parse_column("propensity", entry)
        if column.dtype != np.float64:
            column = column.astype(object)
        return column.where(rows, 1 / len(arms))

    def parse_rows(form: Any) -> FloatArray:
        return parse_propensity(form, arms, np.zeros(len(rows), np.intp), aligner)[rows]

    if isinstance(propensity, Mapping):
        labels = [label for label in arms.tolist() if label in propensity]
        return parse_rows({a: fill_masked_rows(propensity[a]) for a in labels})
    if isinstance(propensity, ReceivedPropensity):
        column = fill_masked_rows(propensity.probabilities)
        received = parse_rows(ReceivedPropensity(column))[:, 0]
        return expand_received_propensity(received, len(arms), arm)
    return parse_propensity(propensity, arms, arm, aligner)
