"""A check that scikit-learn's cross-validation does not divide the target's groups.

`fit` cannot tell a divided group from a filtered one, so the score is flagged.
"""

from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.rejected_score import RejectedScore
from skitr.data.target import pack_fields
from skitr.utils.types import Target

_KEY_FIELDS = ("group", "row_number", "outcome")


class WithinGroupScore(RejectedScore):
    """A score on new rows of the training groups, which cross-validation rejects."""

    message = (
        "cv puts rows of one group of y in both the training and the test set, "
        "which inflates the score (leakage). Pass cv=ArmKFold(), which keeps the "
        "groups of y whole."
    )


def get_row_keys(y: Target) -> Target | None:
    """Return the fields that identify y's groups and rows, or None if no groups."""
    if not set(_KEY_FIELDS).issubset(y.dtype.names or ()):
        return None
    return pack_fields({name: y[name] for name in _KEY_FIELDS})


def flag_divided_groups(score: float, rule: Any, y: Target) -> float:
    """Return `score`, as a `WithinGroupScore` if y has new rows of training groups.

    `rule._training_keys`, if present, is `get_row_keys` of the training target.
    """
    training_keys = getattr(rule, "_training_keys", None)
    if training_keys is None or (keys := get_row_keys(y)) is None:
        return score
    keys = keys[pd.Index(keys["group"]).isin(pd.Index(training_keys["group"]))]
    if not len(keys) or _to_index(keys).isin(_to_index(training_keys)).all():
        return score
    return WithinGroupScore(score)


def _to_index(keys: Target) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([np.array(keys[name]) for name in _KEY_FIELDS])
