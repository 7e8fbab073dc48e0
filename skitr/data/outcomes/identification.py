"""Checks that censored and missing outcomes leave each arm's mean identified."""

from decimal import ROUND_DOWN, Context

import numpy as np

from skitr.data.outcomes.observation import EVENT, Censoring, list_observation_records
from skitr.data.outcomes.parsing import describe_outcome
from skitr.data.outcomes.risk_sets import RiskSets
from skitr.utils.labels import factorize_labels
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, Labels, Target

# Below this probability of remaining uncensored, a row's weight exceeds 100.
MIN_CENSORING_SURVIVAL = 0.01


def check_outcomes_identified(y: Target, *, is_subset: bool = False) -> None:
    """Raise if an incomplete outcome has too little follow-up or no observed value.

    A subset may lack events, or a stratum's observed outcomes, by chance.
    """
    if not (by_name := list_observation_records(y)):
        return
    fields = y.dtype.names or ()
    rows = y["sample_weight"] > 0 if "sample_weight" in fields else slice(None)
    is_observed = ~np.isnan(y["outcome"]).reshape(len(y), -1)[rows]
    for name, all_records in by_name.items():
        records = all_records[rows]
        if isinstance(mechanism := records["mechanism"][0], Censoring):
            if not is_subset:
                _check_has_events(name, records, mechanism)
            _check_follow_up(name, records, mechanism, y["treatment"][rows])
        observed = is_observed[:, (y.dtype["lower_is_better"].names or ()).index(name)]
        fix = "Check the arm labels and the outcome, or drop these subjects."
        _check_observed(name, observed, y["treatment"][rows], "arms", fix)
        if "stratum" in fields and not is_subset:
            fix = "Merge each with a similar stratum, or drop its subjects."
            _check_observed(name, observed, y["stratum"][rows], "strata", fix)


def _check_has_events(name: str, records: Target, censoring: Censoring) -> None:
    times = records["time"][records["status"] == EVENT]
    if not len(times):
        raise ValueError(
            f"{describe_outcome(name)} has no events: event is false in every row, so "
            "the arms cannot differ. Pass a column that is true or 1 for an event."
        )
    first, horizon = times.min(), censoring.horizon
    # An event at the horizon itself leaves the restricted mean at the horizon.
    if first > horizon or (first == horizon and censoring.estimand == "rmst"):
        raise ValueError(
            f"{describe_outcome(name)} has no events before horizon="
            f"{censoring.format_time(horizon)}, so the arms cannot differ. Pass a "
            "later horizon, in the unit of time: the events occur from "
            f"{censoring.format_time(first)} to {censoring.format_time(times.max())}."
        )


def _check_follow_up(
    name: str, records: Target, censoring: Censoring, treatment: Labels
) -> None:
    arms, arm = factorize_labels(treatment)
    by_arm = [records[["time", "status"]][arm == k] for k in range(len(arms))]
    limits = np.array([find_max_horizon(each) for each in by_arm])
    index = limits.argmin()
    if limits[index] >= censoring.horizon:
        return
    limit, end = limits[index], by_arm[index]["time"].max()
    cause = f"ends at {censoring.format_time(end)}"
    if limit < end:
        cause += (
            f", and under {MIN_CENSORING_SURVIVAL:.0%} of subjects remain uncensored "
            f"after {censoring.format_time(limit)}"
        )
    # Rounding up would name a horizon that fails this check.
    rounded = float(Context(6, ROUND_DOWN).create_decimal(str(limit)))
    raise ValueError(
        f"{describe_outcome(name)} is not identified at horizon="
        f"{censoring.format_time(censoring.horizon)}: follow-up in arm "
        f"{format_values(arms[[index]])} {cause}. The largest usable horizon is "
        f"{censoring.format_time(rounded)}; an earlier one, with more subjects at "
        "risk, gives more reliable intervals."
    )


def find_max_horizon(records: Target) -> float:
    """Return the largest h with P(censoring time >= h) of at least the minimum."""
    risk_sets = RiskSets.from_records(records)
    is_too_low = risk_sets.estimate_censoring_survival() < MIN_CENSORING_SURVIVAL
    return float(risk_sets.times[is_too_low].min(initial=np.inf))


def _check_observed(
    name: str, is_observed: BoolArray, labels: Labels, noun: str, fix: str
) -> None:
    levels, codes = factorize_labels(labels)
    if (is_empty := np.bincount(codes, is_observed) == 0).any():
        raise ValueError(
            f"{describe_outcome(name)} is missing or censored in every row of the "
            f"{noun} {format_values(levels[is_empty])}, so its mean there is not "
            f"identified. {fix}"
        )
