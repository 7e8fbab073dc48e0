"""Parsing and validation of a target's sampling weights."""

from typing import Any

import numpy as np

from skitr.utils.messages import format_rows, format_values
from skitr.utils.types import FloatArray, IntArray, Labels
from skitr.utils.validation import RowAligner, parse_numbers


def parse_sample_weight(sample_weight: Any, aligner: RowAligner) -> FloatArray:
    """Return the weights as finite, nonnegative floats."""
    column = aligner.parse_column("sample_weight", sample_weight)
    weights = parse_numbers("sample_weight", column)
    if (is_negative := weights < 0).any():
        raise ValueError(
            f"sample_weight is negative in {format_rows(is_negative)}. Sampling "
            "weights must be 0 or more: correct them, or set them to 0."
        )
    return weights


def check_arms_have_weight(arms: Labels, arm: IntArray, weights: FloatArray) -> None:
    """Raise unless each arm has a row of positive weight."""
    if not weights.any():
        raise ValueError(
            "sample_weight is zero for every row. Pass positive weights, or None."
        )
    if (is_empty := np.bincount(arm, weights) == 0).any():
        raise ValueError(
            "sample_weight is 0 for every row of the arms "
            f"{format_values(arms[is_empty])}. Drop their rows from X and y."
        )
