"""Validation of covariates and treatment without an outcome."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.data.target import MAX_ARMS, make_target
from skitr.utils.dataframes import as_table
from skitr.utils.messages import format_values
from skitr.utils.types import Table, Target
from skitr.utils.validation import RowAligner, check_same_length, describe_column


def parse_assignment_data(
    X: Any, treatment: Any, groups: Any, sample_weight: Any, aligner: RowAligner
) -> tuple[Table, Target, pd.Index]:
    """Return X, a target and the arguments' pandas index (or a RangeIndex).

    The target's outcome is a placeholder, and its propensities are the arm shares.
    """
    X = as_table(X)
    aligner.check_indexes(X=X)
    column = aligner.parse_column("treatment", treatment)
    check_same_length("X", len(X), "treatment", len(column))
    if column.notna().all() and not 2 <= column.nunique() <= MAX_ARMS:
        raise ValueError(
            f"{describe_column('The treatment', column)} must have 2 to {MAX_ARMS} "
            f"arms, but it has {column.nunique():,} ({format_values(column.unique())})."
            " Pass the arm received, and discretize a continuous dose."
        )
    aligner.check_indexes(groups=groups, sample_weight=sample_weight)
    y = make_target(
        np.zeros(len(X)),
        treatment,
        propensity="randomized",
        groups=groups,
        sample_weight=sample_weight,
    )
    arguments = X, treatment, groups, sample_weight
    indexes = (a.index for a in arguments if isinstance(a, pd.Series | pd.DataFrame))
    return X, y, next(indexes, pd.RangeIndex(len(X)))
