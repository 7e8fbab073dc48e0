"""Detection of repeated rows that chance cannot explain, which become groups."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, pdtrc

from skitr.data.outcomes.observation import CENSORED, list_observation_records
from skitr.data.target import (
    get_outcome_matrix,
    is_stage_target,
    is_target,
    replace_fields,
)
from skitr.utils.dataframes import is_frame, to_pandas
from skitr.utils.types import BoolArray, FloatArray, IntArray, Target

_SIGNIFICANCE_LEVEL = 3e-7
# Equal covariates may make equal outcomes this many times as likely as in other rows.
_MAX_TIE_RATIO = 100
# All multiplicities have a common divisor with a probability of about 2 ** -30.
_MIN_DISTINCT_ROWS = 30


def group_repeated_rows(X: Any, y: Any) -> Any:
    """Return y, with a group for each row and its copies if chance cannot explain them.

    A copy has the same covariates, arms and outcomes. A target that has groups, and
    input that the caller's validation will reject, are returned unchanged.
    """
    is_table = is_frame(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
    if not (is_table and is_target(y) and y.shape == (len(X),) and len(y)):
        return y
    if "group" in y.dtype.names or (groups := _find_copies(X, y)) is None:
        return y
    return replace_fields(y, group=groups)


def _find_copies(X: Any, y: Target) -> IntArray | None:
    """Return a code per row that only its copies share, or None if there are none."""
    constant = np.zeros(len(y), dtype=np.intp)
    outcome = _refine_codes(constant, _list_outcome_columns(y))
    if _are_distinct(outcome):
        return None
    if is_stage_target(y):
        n_baseline = len(y["design"][0][0].history)
        baseline = _refine_codes(constant, y["ranks"].T[:n_baseline])
        history = _refine_codes(baseline, y["ranks"].T[n_baseline:])
    else:
        columns = (column for _, column in to_pandas(X).items())
        baseline = history = _refine_codes(constant, columns)
    arm = _refine_codes(constant, y["treatment"].reshape(len(y), -1).T)
    cell = _refine_codes(history, [arm])
    row = _refine_codes(cell, [outcome])
    if _are_distinct(row):
        return None
    rows = _select_uncensored_rows(y)
    if _has_excess_outcome_ties(row[rows], cell[rows], outcome[rows]):
        return row
    counts = np.bincount(row)
    if len(counts) >= _MIN_DISTINCT_ROWS and (n_copies := np.gcd.reduce(counts)) > 1:
        # The whole table is repeated; its natural ties remain separate units.
        occurrence = pd.Series(row).groupby(row).cumcount().to_numpy()
        return _refine_codes(row, [occurrence // n_copies])
    is_copy = _find_excess_arm_ties(row, baseline, arm, y["propensity"])
    if is_copy is None:
        return None
    return _refine_codes(row, [np.where(is_copy, -1, np.arange(len(y)))])


def _list_outcome_columns(y: Target) -> list[Any]:
    """Return the outcomes, and the time and status of the incomplete ones."""
    records = list_observation_records(y).values()
    observed = [each[key] for each in records for key in ("time", "status")]
    return [*get_outcome_matrix(y).T, *observed]


def _select_uncensored_rows(y: Target) -> BoolArray | slice:
    """Omit rows without an event or value: a site's closing date ties them all."""
    records = list_observation_records(y).values()
    if len(records) < y["outcome"][0].size:
        return slice(None)
    return np.asarray(np.any([each["status"] != CENSORED for each in records], axis=0))


def _has_excess_outcome_ties(row: IntArray, cell: IntArray, outcome: IntArray) -> bool:
    """Test if outcomes tie far more often within cells of equal covariates and arm."""
    n_rows = len(row)
    n_other_ties = _count_pairs(outcome) - _count_pairs(row)
    n_other_pairs = n_rows * (n_rows - 1) / 2 - _count_pairs(row)
    tie_rate = _MAX_TIE_RATIO * (n_other_ties + 1) / (n_other_pairs + 1)
    n_repeats = n_rows - np.count_nonzero(np.bincount(row))
    p_value = pdtrc(n_repeats - 1, tie_rate * _count_pairs(cell))
    return bool(p_value < _SIGNIFICANCE_LEVEL)


def _find_excess_arm_ties(
    row: IntArray, baseline: IntArray, arm: IntArray, propensity: FloatArray
) -> BoolArray | None:
    """Mask the sets of equal baselines whose rows are identical, if there are too many.

    Whatever the outcome's distribution, k independent rows all receive one arm with a
    probability of at most p ** (k - 1), where p is the largest propensity.
    """
    sizes = np.bincount(baseline)
    is_identical = np.bincount(row)[row] == sizes[baseline]
    bound = np.full(len(sizes), np.bincount(arm).max() / len(arm))
    np.maximum.at(bound, baseline, np.maximum(propensity, 1 - propensity))
    is_tied = sizes > 1
    n_identical = np.count_nonzero(np.bincount(baseline, is_identical)[is_tied])
    # The binomial tail bounds that of unequal probabilities (Hoeffding, 1956).
    probability = np.mean(bound[is_tied] ** (sizes[is_tied] - 1))
    p_value = bdtrc(n_identical - 1, int(is_tied.sum()), probability)
    return is_identical if p_value < _SIGNIFICANCE_LEVEL else None


def _refine_codes(codes: IntArray, columns: Iterable[Any]) -> IntArray:
    """Return consecutive codes that are equal where `codes` and all columns are."""
    for column in columns:
        if _are_distinct(codes):
            break
        try:
            values = pd.factorize(column)[0] + 1
        except TypeError:
            # Unhashable values such as lists, which a Pipeline step may accept.
            values = pd.factorize(column.map(str))[0] + 1
        codes = pd.factorize(codes * (values.max() + 1) + values)[0]
    return codes


def _are_distinct(codes: IntArray) -> bool:
    return bool(codes.max() + 1 == len(codes))


def _count_pairs(codes: IntArray) -> float:
    counts = np.bincount(codes)
    return float(counts @ (counts - 1) / 2)
