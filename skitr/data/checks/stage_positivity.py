"""The check for undeclared eligibility restrictions at a decision point."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.clusters import tabulate_arms_by_unit
from skitr.data.stage_design import Decision
from skitr.utils.messages import format_count, format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels

# Bonferroni-corrected for the number of columns and strata searched.
_FALSE_POSITIVE_RATE = 1e-5


def check_stage_positivity(
    design: Sequence[Decision],
    history: pd.DataFrame,
    ranks: IntArray,
    arms: Labels,
    arm: IntArray,
    propensity: FloatArray,
    groups: IntArray | None,
) -> None:
    """Raise if an arm's absence from a subgroup is improbable under `propensity`.

    `ranks` is `compute_dense_ranks` of `history`.
    """
    weights = np.ones(len(arm))
    if groups is not None:
        # A group with a single arm counts as one randomization.
        is_uniform = tabulate_arms_by_unit(len(arms), arm, groups).sum(axis=1) == 1
        weights = np.where(is_uniform, 1 / np.bincount(groups), 1)[groups]
    strata = [("", np.ones(len(arm), dtype=bool))]
    for earlier in design[:-1]:
        column = history[earlier.treatment]
        strata += [
            (f"{column.name!r} = {value!r} and ", column.isin([value]).to_numpy())
            for value in earlier.arms.tolist()
        ]
    threshold = np.log(max(history.shape[1], 1) * len(strata) / _FALSE_POSITIVE_RATE)
    screen = _ColumnScreen(ranks)
    for k, label in enumerate(arms):
        # An unknown probability is replaced by the arm's observed minimum.
        probability = np.nan_to_num(propensity[:, k], nan=np.nanmin(propensity[:, k]))
        for prefix, stratum in strata:
            # Each row's negative log probability of not receiving arm k.
            surprisal = -np.log1p(-probability[stratum]) * weights[stratum]
            if surprisal.sum() <= threshold:
                continue
            received = arm[stratum] == k
            for index in screen.find_columns(stratum, received, surprisal, threshold):
                name, column = history.columns[index], history.iloc[stratum, index]
                for condition, rows in _find_subgroups(column, received, surprisal):
                    if surprisal[rows].sum() > threshold:
                        subgroup = f"with {prefix}{name!r} {condition}"
                        raise make_arm_error(design[-1], label, rows, subgroup)


class _ColumnScreen:
    """Selects, in one vectorized pass, the columns that may have a violation."""

    def __init__(self, ranks: IntArray) -> None:
        self._ranks = ranks
        codes = np.abs(ranks)
        # Each value of each column is a bin.
        sizes = codes.max(axis=0) + 1
        self._bins = codes + (sizes.cumsum() - sizes)
        self._column_of_bin = np.repeat(np.arange(len(sizes)), sizes)

    def find_columns(
        self,
        stratum: BoolArray,
        received: BoolArray,
        surprisal: FloatArray,
        threshold: float,
    ) -> IntArray:
        """Return the columns in which a value or a tail lacks the arm improbably."""
        rows = np.flatnonzero(stratum)
        inside, outside = rows[received], rows[~received]
        surprisal = surprisal[~received]
        weights = np.repeat(surprisal, self._bins.shape[1])
        n_bins = len(self._column_of_bin)
        totals = np.bincount(self._bins[outside].ravel(), weights, n_bins)
        totals[self._bins[inside]] = 0
        # Missing and unordered values have ranks below 1, and are in no tail.
        observed, others = self._ranks[inside], self._ranks[outside]
        low = observed.min(axis=0, where=observed > 0, initial=np.iinfo(np.int32).max)
        high = observed.max(axis=0, initial=0)
        below, above = (others > 0) & (others < low), others > high
        flagged = np.maximum(surprisal @ below, surprisal @ above) > threshold
        flagged[self._column_of_bin[totals > threshold]] = True
        return np.flatnonzero(flagged)


def _find_subgroups(
    column: pd.Series, received: BoolArray, surprisal: FloatArray
) -> Iterator[tuple[str, Any]]:
    """Yield the value of maximum surprisal, and both tails, that lack the arm."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if (is_empty := np.bincount(codes, received) == 0).any():
        code = (np.bincount(codes, surprisal) * is_empty).argmax()
        condition = f"= {format_values([values[code]])}"
        yield "missing" if pd.isna(values)[code] else condition, codes == code
    if column.dtype.kind in "fiumM" and column[received].notna().any():
        low, high = column[received].min(), column[received].max()
        yield f"below {low}", (column < low).to_numpy(dtype=bool, na_value=False)
        yield f"above {high}", (column > high).to_numpy(dtype=bool, na_value=False)


def make_arm_error(
    decision: Decision, label: Any, rows: BoolArray, subgroup: str
) -> ValueError:
    """Return the error for an arm that none of `rows` received."""
    arm, subjects = format_values([label]), format_count(int(rows.sum()), "subject")
    return ValueError(
        f"At stage {decision.number}, none of the {subjects} {subgroup} received "
        f"{arm}, which violates positivity. If they are ineligible, declare "
        f"Stage(..., available={{{arm}: {{column: value}}}}). If the arm is only rare "
        "for them, pass propensities that reflect this."
    )
