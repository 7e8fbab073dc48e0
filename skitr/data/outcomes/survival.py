"""A right-censored outcome, and its conversion to a value and a record per row."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from skitr.data.outcomes.observation import (
    CENSORED,
    COMPETING_EVENT,
    EVENT,
    Censoring,
    clone_nuisance_model,
    make_observation_records,
)
from skitr.data.outcomes.survival_columns import (
    is_duration,
    parse_event_column,
    parse_horizon,
    parse_time_column,
)
from skitr.utils.messages import check_choice, format_rows
from skitr.utils.types import FloatArray, Target
from skitr.utils.validation import RowAligner

ESTIMANDS = ("rmst", "survival_probability")


@dataclass(frozen=True, eq=False)
class SurvivalOutcome:
    """A right-censored time to an event, as the outcome of `make_target`.

    The event is adverse, so both estimands are higher-is-better; for a time to
    recovery, pass ``lower_is_better=True`` to `make_target`. Censoring is assumed
    independent of the event time, given the arm and the covariates.

    Parameters
    ----------
    time : array-like of shape (n_samples,)
        The time from treatment to the first event, or to the end of follow-up:
        nonnegative numbers, or timedeltas, which are converted to days.
    event : array-like of shape (n_samples,)
        True or 1 where the event occurred at `time`. Unambiguous text, such as
        "dead" and "alive", is accepted.
    horizon : float or timedelta
        The time at which the estimand is evaluated, in the unit of `time`. Every
        arm's follow-up must reach it.
    estimand : {"rmst", "survival_probability"}, default="rmst"
        The restricted mean survival time up to `horizon`, or the probability of
        no event by `horizon`.
    competing_event : array-like of shape (n_samples,), default=None
        True or 1 where an event that precludes `event` occurred at `time`. The
        estimands are then `horizon` minus the time lost to the event, and one minus
        its cumulative incidence. An arm that causes competing events scores better.
    censoring_model, event_model : "kaplan_meier" or classifier, default=None
        The nuisance models of the censoring and event hazards. The defaults depend
        on the arm and the covariates, and "kaplan_meier" on the arm alone. A
        scikit-learn classifier with ``predict_proba`` models the discrete hazard.

    Examples
    --------
    >>> from skitr import SurvivalOutcome, make_target
    >>> outcome = SurvivalOutcome([3, 5, 12, 8, 14], [1, 0, 0, 1, 1], horizon=10)
    >>> y = make_target(outcome, ["a", "a", "a", "b", "b"], propensity="randomized")
    >>> y["outcome"]  # NaN where censored before the horizon
    array([ 3., nan, 10.,  8., 10.])
    """

    time: Any = field(repr=False)
    event: Any = field(repr=False)
    _: KW_ONLY
    horizon: Any
    estimand: Literal["rmst", "survival_probability"] = "rmst"
    competing_event: Any = field(default=None, repr=False)
    censoring_model: Any = None
    event_model: Any = None


def parse_survival_outcome(
    outcome: SurvivalOutcome, aligner: RowAligner
) -> tuple[FloatArray, Target]:
    """Return each row's outcome, NaN if censored before the horizon, and its record."""
    censoring = _parse_censoring(outcome)
    time_column = aligner.parse_column("time", outcome.time)
    event_column = aligner.parse_column("event", outcome.event)
    time = parse_time_column(time_column, event_column, outcome.horizon)
    status = np.where(parse_event_column("event", event_column), EVENT, CENSORED)
    if outcome.competing_event is not None:
        column = aligner.parse_column("competing_event", outcome.competing_event)
        is_competing = parse_event_column("competing_event", column)
        if (is_both := is_competing & (status == EVENT)).any():
            raise ValueError(
                f"event and competing_event are both true in {format_rows(is_both)}. "
                "Each row has at most one event, the one at its time: if the event "
                "came first, pass competing_event=(competing == 1) & (event == 0)."
            )
        status[is_competing] = COMPETING_EVENT

    records = make_observation_records(time, status, censoring)
    has_event = censoring.find_events(records)
    if censoring.estimand == "rmst":
        values = np.where(has_event, time, censoring.horizon)
    else:
        values = np.where(has_event, 0.0, 1.0)
    values[censoring.find_censored(records)] = np.nan
    return values, records


def format_outcome_name(outcome: SurvivalOutcome) -> str:
    """Return the name of a survival outcome that is not an entry of a mapping."""
    return _parse_censoring(outcome).format_estimand()


def _parse_censoring(outcome: SurvivalOutcome) -> Censoring:
    check_choice("estimand", outcome.estimand, ESTIMANDS)
    models = {
        name: clone_nuisance_model(name, getattr(outcome, name), ["kaplan_meier"])
        for name in ("censoring_model", "event_model")
    }
    return Censoring(
        horizon=parse_horizon(outcome.horizon),
        estimand=outcome.estimand,
        has_competing_events=outcome.competing_event is not None,
        is_in_days=is_duration(outcome.horizon),
        **models,
    )
