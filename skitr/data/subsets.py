"""The propensities of a target whose rows were selected by arm."""

from dataclasses import replace
from typing import Any

import numpy as np

from skitr.data.assignment import AssignmentSubset
from skitr.data.per_arm_inputs import to_arm_records
from skitr.data.stage_design import Decision
from skitr.data.strata import get_stratum_codes
from skitr.data.target import is_stage_target, is_target, replace_fields
from skitr.utils.labels import factorize_labels
from skitr.utils.types import IntArray, Labels, Target

# The rows of a decision point, the indices of its arms in the stage, and its subset.
type _Point = tuple[IntArray, IntArray, AssignmentSubset]


def update_propensities(y: Any) -> Any:
    """Return y itself, unless its arm counts show that it was selected by arm.

    In that case return the target that its rows would give, or raise. Subsets of the
    result keep the new propensities, so call this before splitting y.
    """
    if not is_target(y) or "assignment" not in y.dtype.names:
        return y
    if is_stage_target(y):
        return _update_stages(y)
    return update_single_stage(y, *factorize_labels(y["treatment"]))


def update_single_stage(y: Target, arms: Labels, arm: IntArray) -> Target:
    """Run `update_propensities`, given the factorized treatment of y."""
    if "assignment" not in (y.dtype.names or ()):
        return y
    known = y["arm_propensity"]
    names, labels = list(known.dtype.names or ()), list(map(str, arms.tolist()))
    if not set(labels).issubset(names):
        # The labels were changed after make_target.
        return y
    indices = np.array([names.index(label) for label in labels])
    all_arms = np.array(names, dtype=object)
    all_arms[indices] = arms
    matrix = np.array([known[name] for name in names]).T
    subset = AssignmentSubset(
        matrix, all_arms, indices[arm], y["assignment"], get_stratum_codes(y)
    )
    if not subset.is_selected_by_arm():
        return y
    subset = subset.condition_on_arms(subset.counts > 0)
    matrix = subset.propensity[:, indices]
    return replace_fields(
        y,
        propensity=matrix[np.arange(len(y)), arm],
        arm_propensity=to_arm_records(matrix, arms),
        assignment=subset.records,
    )


def _update_stages(y: Target) -> Target:
    if (y["design"] != y["design"][:1]).any():
        # MultiStageData.from_target rejects it.
        return y
    design = list(y["design"][0])
    points = [_get_stage_points(y, stage) for stage in range(len(design))]
    selected = [[s for *_, s in each if s.is_selected_by_arm()] for each in points]
    if not any(selected):
        return y
    y = y.copy()
    drops_arm = any(not s.counts.all() for each in selected for s in each)
    for stage, decision in enumerate(design):
        kept = np.ones(len(decision.arms), dtype=bool)
        if selected[stage]:
            first = selected[stage][0]
            # Selection on a later arm reweights the histories, unless every row had
            # the same probability of that arm.
            if stage and not (len(first.arm) == len(y) and first.is_constant):
                raise first.make_error()
            kept = np.isin(np.arange(len(kept)), y["treatment"][:, stage])
            design[stage] = _remove_arms(decision, np.flatnonzero(~kept))
            y["available_arms_mask"][:, stage] &= (1 << np.flatnonzero(kept)).sum()
        for rows, indices, subset in points[stage]:
            if selected[stage]:
                subset = subset.condition_on_arms(kept[indices])
            elif drops_arm and subset.is_randomized and subset.counts.all():
                subset = subset.estimate_shares()
            columns = _get_offset(y, stage) + indices
            y["stage_arm_propensity"][np.ix_(rows, columns)] = subset.propensity
            received = subset.propensity[np.arange(len(rows)), subset.arm]
            y["stage_propensity"][rows, stage] = received
            y["assignment"][rows, stage] = subset.records
    y["propensity"] = y["stage_propensity"].prod(axis=1)
    y["design"].fill(tuple(design))
    return y


def _get_stage_points(y: Target, stage: int) -> list[_Point]:
    decision, masks = y["design"][0][stage], y["available_arms_mask"][:, stage]
    points = []
    for mask in np.unique(masks[np.bitwise_count(masks) > 1]):
        rows, indices = np.flatnonzero(masks == mask), decision.get_arm_indices(mask)
        subset = AssignmentSubset(
            y["stage_arm_propensity"][np.ix_(rows, _get_offset(y, stage) + indices)],
            decision.arms[indices],
            np.searchsorted(indices, y["treatment"][rows, stage]),
            y["assignment"][rows, stage],
        )
        points.append((rows, indices, subset))
    return points


def _get_offset(y: Target, stage: int) -> int:
    """Return the stage's first column in ``stage_arm_propensity``."""
    return sum(len(decision.arms) for decision in y["design"][0][:stage])


def _remove_arms(decision: Decision, indices: IntArray) -> Decision:
    unavailable: dict[int, list[Any]] = {index: [] for index in indices.tolist()}
    return replace(decision, conditions=decision.conditions | unavailable)
