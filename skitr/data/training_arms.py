"""The propensities of a test set that is too small to reveal a dropped arm.

Together with the training set, it has every row of the remaining arms.
"""

from collections import Counter
from typing import Any

import numpy as np

from skitr.data.per_arm_inputs import to_arm_records
from skitr.data.target import is_stage_target, is_target, replace_fields
from skitr.data.treatment_data import TreatmentData
from skitr.utils.types import Target


def count_held_out_rows(y: Target, data: TreatmentData) -> dict[str, int] | None:
    """Count, by arm name, the rows of the original target that y omits.

    `data` is y unpacked. Return None if y has every arm of the original target.
    """
    if "assignment" not in (y.dtype.names or ()):
        return None
    names = list(map(str, data.arms.tolist()))
    if not set(names) < set(y["arm_propensity"].dtype.names or ()):
        return None
    totals = np.zeros(len(names), dtype=int)
    totals[data.arm] = y["assignment"]["arm_count"]
    return dict(zip(names, (totals - np.bincount(data.arm)).tolist(), strict=True))


def condition_on_training_arms(y: Any, rule: Any) -> Any:
    """Return y, conditioned on the rule's arms if it has exactly the held-out rows.

    `rule._held_out_counts`, if present, is `count_held_out_rows` of its training set.
    """
    counts = getattr(rule, "_held_out_counts", None)
    if counts is None or not is_target(y) or is_stage_target(y):
        return y
    if "assignment" not in y.dtype.names or y.shape != (sum(counts.values()),):
        return y
    names, known = list(map(str, y["treatment"].tolist())), y["arm_propensity"]
    if Counter(names) != Counter(counts) or not set(counts) < set(known.dtype.names):
        return y
    matrix = np.column_stack([known[name] for name in counts])
    if np.isnan(total := matrix.sum(axis=1)).any():
        raise ValueError(
            "y is a subset without some arms, whose propensities are unknown. Build "
            "the target again from the selected rows, with their propensities."
        )
    return replace_fields(
        y,
        propensity=y["propensity"] / total,
        arm_propensity=to_arm_records(matrix / total[:, None], np.array([*counts])),
    )
