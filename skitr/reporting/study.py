"""Sentences on the estimand, the incomplete outcomes, the weights and the strata."""

import pandas as pd

from skitr.reporting.text import wrap_text
from skitr.reporting.views import ObservationView, SampleView

_COMPETING_INCIDENCE = "competing incidence"
# By estimand, and whether there are competing events.
_DEFINITIONS = {
    ("rmst", False): (
        "the restricted mean survival time: the mean time without the event"
    ),
    ("rmst", True): "the horizon minus the mean time lost to the event",
    ("survival_probability", False): "the probability of remaining without the event",
    ("survival_probability", True): "one minus the cumulative incidence of the event",
}


def describe_observation(outcome: SampleView) -> str:
    """State the estimand or the number of missing values; "" for a complete outcome."""
    if (view := outcome.study.observation) is None:
        return ""
    if view.estimand is None:
        n_missing = view.table["missing"].sum()
        return (
            f"{outcome.name} is missing for {n_missing:,} of {outcome.n_subjects:,} "
            "subjects, who remain in the analysis."
        )
    has_competing_events = _COMPETING_INCIDENCE in view.table
    text = (
        f'"{outcome.name}" is {_DEFINITIONS[view.estimand, has_competing_events]}, up '
        f"to the horizon of {view.horizon}. Later events and censoring are not counted."
    )
    if has_competing_events:
        text += (
            " A competing event prevents the event, so compare the arms' cumulative "
            "incidence of competing events too (Aalen-Johansen, at the horizon)."
        )
    return text


def describe_assumption(outcome: SampleView) -> str:
    """State the assumption that identifies an incomplete outcome's mean, if any."""
    if (view := outcome.study.observation) is None:
        return ""
    given = "the arm and the covariates" if view.uses_covariates else "the arm"
    if view.estimand is None:
        return f"Outcomes are assumed missing at random, given {given}."
    return f"Censoring is assumed independent of the event time, given {given}."


def describe_design(outcome: SampleView) -> str:
    """State the sampling weights and the strata; "" if there are neither."""
    study, sentences = outcome.study, []
    if study.effective_size is not None:
        sentences.append(
            "Estimates refer to the population that the sampling weights define "
            f"(effective sample size {study.effective_size:,.0f}). Counts are "
            "unweighted."
        )
    if study.n_strata is not None and study.n_strata > 1:
        sentences.append(f"Estimates adjust for {study.n_strata:,} strata.")
    return " ".join(sentences)


def render_observation(outcome: SampleView) -> str:
    """Return the text and counts of an incomplete outcome; "" for a complete one."""
    if (view := outcome.study.observation) is None:
        return ""
    text = f"{describe_observation(outcome)} {describe_assumption(outcome)}"
    table = format_observation_table(view).add_prefix(" ").to_string()
    return f"{wrap_text(text)}\n\n{table}"


def format_observation_table(view: ObservationView) -> pd.DataFrame:
    """Format the counts by arm, and any incidence as a percentage."""
    return view.table.apply(
        lambda column: column.map(
            ("{:.1%}" if column.name == _COMPETING_INCIDENCE else "{:,}").format
        )
    )
