"""Parsing of each accepted form of propensity into a matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.per_arm_inputs import (
    ArmEntries,
    format_location,
    get_arm_entries,
    make_format_error,
    parse_arm_entries,
)
from skitr.data.strata import check_strata_have_arms, compute_arm_shares
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, IntArray, Labels
from skitr.utils.validation import RowAligner, parse_numbers

# The maximum rounding error of a probability with two decimals, such as 0.33.
_MAX_ROUNDING_ERROR = 0.005 + 1e-12
_USAGE = (
    "propensity takes 'randomized' (the arm proportions of the sample); a mapping from "
    "arm to a probability or a column of them, such as {'treated': df['p']}; a table "
    "with a column per arm; or ReceivedPropensity(column), P(the arm received)."
)


@dataclass(frozen=True)
class ReceivedPropensity:
    """Each subject's probability of the arm that they actually received.

    `make_target` rejects a bare column, which could also mean P(treated).

    Parameters
    ----------
    probabilities : array-like of shape (n_samples,)
        P(A = A_i | X_i), strictly between 0 and 1.

    Examples
    --------
    >>> from skitr import ReceivedPropensity, make_target
    >>> received = ReceivedPropensity([0.8, 0.2, 0.8])
    >>> make_target([1, 0, 1], ["a", "b", "a"], propensity=received)["propensity"]
    array([0.8, 0.2, 0.8])
    """

    probabilities: Any


def parse_propensity(
    propensity: Any,
    arms: Labels,
    arm: IntArray,
    aligner: RowAligner,
    weights: FloatArray | None = None,
    strata: Labels | None = None,
) -> FloatArray:
    """Return each row's probability of each arm, of shape (n_samples, n_arms).

    With over two arms, `ReceivedPropensity` leaves the arms not received as NaN.
    """
    if isinstance(propensity, ReceivedPropensity):
        column = aligner.parse_column("propensity", propensity.probabilities)
        subject = "The propensity"
        received = _check_range(subject, parse_numbers(subject, column))
        return expand_received_propensity(received, len(arms), arm)
    if isinstance(propensity, str) and propensity == "randomized":
        matrix = compute_arm_shares(strata, arm, len(arms), weights)
        if strata is not None:
            check_strata_have_arms(strata, arms, arm, matrix)
    else:
        entries = _get_entries(propensity, arms, len(arm))
        matrix = _complete_table(entries, arms, aligner).T
    return np.broadcast_to(matrix, (len(arm), len(arms)))


def expand_received_propensity(
    received: FloatArray, n_arms: int, arm: IntArray
) -> FloatArray:
    """Return a column per arm; with over two arms, those not received are NaN."""
    others = 1 - received[:, None] if n_arms == 2 else np.nan
    return np.where(arm[:, None] == np.arange(n_arms), received[:, None], others)


def _get_entries(propensity: Any, arms: Labels, n_rows: int) -> ArmEntries:
    is_column = isinstance(propensity, pd.Series) and len(propensity) >= n_rows
    if not is_column and (entries := get_arm_entries(propensity, arms)) is not None:
        return entries
    if np.ndim(propensity) == 1:
        raise ValueError(
            "A bare vector is ambiguous as a propensity: it could be P(treated) or "
            f"P(the arm received). {_USAGE}"
        )
    raise make_format_error(_USAGE, propensity, arms)


def _complete_table(
    entries: ArmEntries, arms: Labels, aligner: RowAligner
) -> FloatArray:
    """Return normalized probabilities of shape (n_arms, n_samples or 1)."""
    columns = parse_arm_entries("propensity", entries, arms, aligner, _check_range)
    missing = [k for k in range(len(arms)) if k not in columns]
    if len(missing) > 1:
        raise ValueError(
            f"propensity lacks the arms {format_values(arms[missing])}. Give a "
            "probability for each; only one arm may be left as the remainder."
        )
    if missing:
        remainder = np.round(1 - sum(columns.values(), np.zeros(1)), 15)
        subject = f"The propensity that remains for arm {format_values(arms[missing])}"
        columns[missing[0]] = _check_range(subject, remainder)

    table = np.stack(np.broadcast_arrays(*(columns[k] for k in range(len(arms)))))
    total = table.sum(axis=0)
    invalid = np.abs(total - 1) > _MAX_ROUNDING_ERROR * len(arms)
    if invalid.any():
        raise ValueError(
            f"The propensities of the arms sum to {total[invalid][0]:.4g}"
            f"{format_location(invalid)}, not to 1. Correct them; if you dropped "
            "arms from the data, divide the others' probabilities by their sum."
        )
    return np.asarray(table / total)


def _check_range(subject: str, probabilities: FloatArray) -> FloatArray:
    invalid = ~((probabilities > 0) & (probabilities < 1))
    if invalid.any():
        raise ValueError(
            f"{subject} is {probabilities[invalid][0]:.4g}{format_location(invalid)}, "
            "but must lie strictly between 0 and 1. Correct it, keep only the subjects "
            "eligible for every arm, or declare eligibility with "
            "Stage(..., available=) in make_stage_target."
        )
    return probabilities


def compute_effective_sample_size(weights: FloatArray) -> float:
    """Compute Kish's effective sample size, sum(w)**2 / sum(w**2)."""
    if not weights.any():
        return 0.0
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())
