"""Sentences that qualify the verdict, shared by the summary and the HTML report."""

import math
from collections.abc import Mapping

from skitr.reporting.text import (
    count_decimals,
    format_arm,
    format_gain,
    format_number,
    format_p_value,
)
from skitr.reporting.views import ComparisonView, OutcomeView

GAIN_INTERVAL_NOTE = (
    "A gain's interval describes only that rule, as learned from these data. It is no "
    "limit on what personalizing could gain."
)
_MAX_LISTED_LABELS = 10


def list_decisive_rows(view: ComparisonView, *, show_record: bool = True) -> list[str]:
    """Return a paragraph per outcome whose verdict or best arm depends on one row.

    Without `show_record`, the row's index label and outcome are not disclosed.
    """
    paragraphs = []
    for outcome in view.outcomes:
        if (row := outcome.outlier_check) is None:
            continue
        index, label, value = row.outlier
        subject = f"the row at position {index}"
        if show_record:
            subject += f" (index {label})" if label != str(index) else ""
            subject += "" if math.isnan(value) else f", where it is {value:g}"
        changes = []
        if row.best_arm != outcome.best_arm:
            without, best = (
                _format_label(outcome, arm) for arm in (row.best_arm, outcome.best_arm)
            )
            changes.append(f"the best estimate is for {without}, not {best}")
        if row.p_value is not None and row.is_significant != outcome.is_significant:
            evidence = "evidence" if row.is_significant else "no evidence"
            p_value = format_p_value(row.p_value)
            changes.append(f"there is {evidence} for personalizing ({p_value})")
        if changes:
            paragraphs.append(
                f"One row decides the result for {outcome.name}: {subject}. Without "
                f"it, {', and '.join(changes)}. Check that row before you rely on "
                "the result below, which includes it."
            )
    return paragraphs


def describe_tied_arms(outcome: OutcomeView) -> str:
    """Name the arms that may be as good as the best one; `tied_arms` is not empty."""
    listed = _join_labels([_format_label(outcome, arm) for arm in outcome.tied_arms])
    scope, note = "In these data", ""
    if names := _find_demoted_rows(outcome):
        scope = "Of the options with enough subjects"
        quoted = " and ".join(f'"{name}"' for name in names)
        note = f" The better estimate for {quoted} rests on too few subjects to rank."
    return (
        f"{scope}, {_format_label(outcome, outcome.best_arm)} has the best "
        f"estimate but cannot be told apart from {listed}.{note}"
    )


def describe_tied_rules(outcome: OutcomeView) -> str:
    """Name the rules that may be as good as a best one that is shown, or ""."""
    if not outcome.shows_rule or len(outcome.tied_names) < 2:
        return ""
    best, *others = (f'"{name}"' for name in outcome.tied_names)
    text = f"These data cannot tell {best} apart from {_join_labels(others)}."
    if outcome.simplest_name == outcome.tied_names[0]:
        return text
    return f'{text} The simplest of them is "{outcome.simplest_name}".'


def describe_detectable_gain(*outcomes: OutcomeView) -> str:
    """State the detectable gain of each outcome whose test did not reject, or ""."""
    gains = [
        f"{format_number(gain, count_decimals(gain))} in mean {each.name}"
        for each in outcomes
        if (gain := each.detectable_gain) and not each.is_significant
    ]
    if not gains:
        return ""
    return (
        "With suitable rules, a study of this size could detect that personalizing "
        f"gains roughly {', or '.join(gains)}. The chance is 80% or more if the effect "
        "is linear in the covariates, and about 50% if it jumps at a threshold. A "
        "smaller gain, or a more complex pattern, is easily missed."
    )


def describe_reference_gain(outcome: OutcomeView) -> str:
    """Compare the verdict's row with the reference, or "" if that is the best arm."""
    if outcome.reference == outcome.best_fixed:
        return ""
    text = f'Gains in the table are against the reference, "{outcome.reference}".'
    name = outcome.best_personalized if outcome.shows_rule else outcome.best_fixed
    if not (interval := format_gain_interval(outcome, name)):
        return text
    gain = format_gain(outcome.table["gain"][name], outcome.decimals)
    scale = "net value" if outcome.min_benefit else f"mean {outcome.name}"
    return (
        f'{text} Against it, "{name}" is {gain} in {scale} (simultaneous 95% interval '
        f"for the gain: {interval})."
    )


def format_gain_interval(outcome: OutcomeView, name: str) -> str:
    """Format the interval of the gain of the row `name`, or "" if it has none."""
    bounds = outcome.table.loc[name].filter(["gain_ci_low", "gain_ci_high"]).dropna()
    return " to ".join(format_number(bound, outcome.decimals) for bound in bounds)


def format_net_clause(min_benefit: object) -> str:
    """Return the words that follow the outcome's name if gains are net, else ""."""
    return "" if min_benefit is None else ", net of the minimum benefit,"


def describe_min_benefit(outcome: OutcomeView) -> str:
    """Explain which numbers are net of the minimum benefits, or "" if none is."""
    amounts = ", ".join(
        f"{amount:g} for {format_arm(arm)}"
        for arm, amount in (outcome.min_benefit or {}).items()
        if amount
    )
    verb = "adds" if outcome.lower_is_better else "subtracts"
    return amounts and (
        f"To be recommended, an arm must exceed its minimum benefit in {outcome.name}: "
        f"{amounts}. The net value {verb} that amount for each subject who is given "
        "the arm. The ranking, the best arm, the gains and the test use net values; "
        "the means and their intervals do not."
    )


def list_failures(
    failures: Mapping[str, str], *, show_errors: bool = True
) -> list[str]:
    """Return a sentence per failed rule. Errors can quote a subject's data."""
    return [
        f'The rule "{name}" could not be evaluated on these data, and was left out'
        + (f". {message}" if show_errors else ".")
        for name, message in failures.items()
    ]


def _find_demoted_rows(outcome: OutcomeView) -> list[str]:
    """Return the fixed rules whose estimate beats the best arm's: unsupported arms."""
    fixed = outcome.table[~outcome.table["personalized"]]
    # The jackknife, where it ran, determines the ranking.
    gains = fixed["jackknife_gain" if "jackknife_gain" in fixed else "gain"]
    gains = gains - gains[outcome.best_fixed]
    return list(fixed.index[gains.round(outcome.decimals) > 0])


def _join_labels(labels: list[str]) -> str:
    if (n_omitted := len(labels) - _MAX_LISTED_LABELS) > 1:
        labels = [*labels[:_MAX_LISTED_LABELS], f"{n_omitted} others"]
    return " or ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def _format_label(outcome: OutcomeView, arm: object) -> str:
    # A sequence's label contains commas, so quotes must delimit it.
    return f'"{arm}"' if outcome.is_multi_stage else format_arm(arm)
