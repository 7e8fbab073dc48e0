"""The cautions that the summary and the HTML report share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skitr.inference.variance import MIN_RELIABLE_GROUPS
from skitr.reporting.text import format_percent
from skitr.reporting.views import OutcomeView
from skitr.utils.messages import format_count, format_values

_MIN_EFFECTIVE_FRACTION = 0.5
_MIN_MEAN_WEIGHT = 0.95
_N_STD_ERRORS = 3
_UNBALANCED = (
    "The arms differ far more than randomization explains in {}. Such a column may "
    "have been recorded after treatment, and must then be left out. Otherwise the "
    "chances of each arm were not the same for all, or whole clusters got one arm: "
    "give those propensities, strata or groups. Until then the estimates may be wrong."
)
_COSTS_IGNORED = (
    "This comparison ignores costs: its best rule or arm may be one that you cannot "
    "afford (see spend in the table). To compare at equal spend, use "
    "cross_validate_gain."
)


def list_warnings(
    outcome: OutcomeView, rules: Iterable[str], *, costs: bool = True
) -> list[str]:
    """Return a paragraph per caution; weights are those of `rules` and fixed arms."""
    table, cautions = outcome.table, [outcome.population]
    cautions.append(describe_few_groups(outcome.degrees_of_freedom))
    cautions.append(describe_imbalance(outcome.unbalanced_columns))
    if outcome.weights is not None:
        names = dict.fromkeys([*rules, *table.index[~table["personalized"]]])
        cautions.append(describe_weights(outcome.weights.loc[list(names)]))
    if costs and "spend" in table:
        cautions.append(_COSTS_IGNORED)
    return [caution for caution in cautions if caution]


def describe_imbalance(columns: Sequence[Any]) -> str:
    """Return the caution about columns that predict the arm, or "" if none does."""
    return _UNBALANCED.format(format_values(columns)) if columns else ""


def describe_few_groups(degrees_of_freedom: float) -> str:
    """Return the caution about few groups, or "" if there are many or none."""
    if degrees_of_freedom >= MIN_RELIABLE_GROUPS:
        return ""
    return (
        "There are few groups, so intervals and tests have "
        f"{format_count(int(degrees_of_freedom), 'degree')} of freedom. If the groups "
        "are sites or categories within which subjects were randomized, and not a "
        "sample of clusters, pass them as strata= instead of groups=."
    )


def describe_weights(weights: pd.DataFrame) -> str:
    """Return the caution about extreme weights and poor overlap, or "" if none."""
    min_size = _MIN_EFFECTIVE_FRACTION * weights["n_followers"]
    # A positivity violation causes no large weight, only a mean weight below 1.
    margin = _N_STD_ERRORS * weights["represented_std_error"]
    min_mean = np.minimum(_MIN_MEAN_WEIGHT, 1 - margin)
    text = ""
    if cases := "; ".join(
        f'"{row.Index}" rests on {row.n_followers:,} subjects who count as '
        f"{row.effective_size:,.0f}, and one of them holds "
        f"{format_percent(row.heaviest)} of the weight"
        for row in weights[weights["effective_size"] < min_size].itertuples()
    ):
        text += (
            "A few heavy weights carry some estimates, so their intervals may be too "
            f"narrow. By effective sample size, {cases}. "
        )
    if cases := ", ".join(
        f'{format_percent(row.represented)} for "{row.Index}"'
        for row in weights[weights["represented"] < min_mean].itertuples()
    ):
        text += (
            "Once weighted, the subjects who followed a rule stand for only part of "
            f"the study: {cases}. For the rest, the value is extrapolated. "
        )
    advice = "check_overlap shows who has poor overlap, and can leave them out."
    size = weights.get("sampling_effective_size", weights["n_followers"])
    if (
        not cases
        and (weights["effective_size"] >= _MIN_EFFECTIVE_FRACTION * size).all()
    ):
        advice = "The main cause is sample_weight."
    return text and text + advice
