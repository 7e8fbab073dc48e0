"""Text rendering of a comparison."""

from typing import Any

import pandas as pd

from skitr.reporting.cautions import list_warnings
from skitr.reporting.findings import (
    GAIN_INTERVAL_NOTE,
    describe_detectable_gain,
    describe_min_benefit,
    describe_reference_gain,
    describe_tied_arms,
    describe_tied_rules,
    list_decisive_rows,
    list_failures,
)
from skitr.reporting.study import (
    describe_design,
    render_observation,
)
from skitr.reporting.text import (
    NO_DIFFERENCE,
    format_arm,
    format_cost,
    format_gain,
    format_number,
    format_p_value,
    format_percent,
    wrap_text,
)
from skitr.reporting.views import ComparisonView, OutcomeView

_NOT_TESTED = "Whether personalizing helps was not tested, because n_repeats=0."


def render_summary(view: ComparisonView) -> str:
    """Return the text of `summary()`."""
    render = _render_multi_outcome if len(view.outcomes) > 1 else _render_one_outcome
    sections = [render(view), wrap_text(describe_design(view.outcomes[0]))]
    sections += map(render_observation, view.outcomes)
    return "\n\n".join(filter(None, sections))


def _render_one_outcome(view: ComparisonView) -> str:
    (outcome,) = view.outcomes
    groups = "" if outcome.n_groups is None else f" in {outcome.n_groups:,} groups"
    direction = "lower" if outcome.lower_is_better else "higher"
    paragraphs = [
        *list_decisive_rows(view),
        _describe_test(outcome),
        describe_detectable_gain(outcome),
        _describe_best_rule(outcome),
        describe_tied_rules(outcome),
        describe_reference_gain(outcome),
        describe_min_benefit(outcome),
        *list_failures(view.failures),
        *list_warnings(outcome, [outcome.best_personalized]),
        f"Mean {outcome.name} ({direction} is better), held out, from "
        f"{outcome.n_subjects:,} subjects{groups}:",
    ]
    return _join_sections(paragraphs, _format_table(outcome), _format_footnote(outcome))


def _join_sections(paragraphs: list[str], table: str, footnote: str) -> str:
    return "\n\n".join(
        [*map(wrap_text, filter(None, paragraphs)), table, wrap_text(footnote)]
    )


def _describe_test(outcome: OutcomeView) -> str:
    baseline, arm = "best single arm", format_arm(outcome.best_arm)
    if outcome.is_multi_stage:
        # A sequence's label contains commas, so quotes must delimit it.
        baseline, arm = "best fixed sequence", f'"{outcome.best_arm}"'
    ties = describe_tied_arms(outcome) if outcome.tied_arms else ""
    if outcome.p_value is None:
        return f"{_NOT_TESTED}\n" + (ties or f"The {baseline} is {arm}.")
    p_value = format_p_value(outcome.p_value)
    if outcome.is_significant:
        return f"Personalizing beats the {baseline}, {arm} ({p_value})."
    if ties:
        return (
            f"No evidence that personalizing beats the {baseline} ({p_value}). That "
            f"does not prove that all subjects respond alike.\n{ties}"
        )
    return (
        f"No evidence that personalizing beats the {baseline} ({p_value}).\n"
        f"Everyone gets {arm}, as far as these data can tell. That does not prove "
        "that all subjects respond alike."
    )


def _describe_best_rule(outcome: OutcomeView) -> str:
    name, decimals = outcome.best_personalized, outcome.decimals
    value, gain = outcome.table.loc[name, ["value", "gain_over_best_arm"]]
    estimate = f"an estimated mean {outcome.name} of {format_number(value, decimals)}"
    allocation = ", ".join(
        f"{format_arm(arm)} to {format_percent(share)}"
        for arm, share in outcome.arm_shares.items()
    )
    if outcome.is_multi_stage:
        direction = "better" if gain >= 0 else "worse"
        margin = f"{format_number(abs(gain), decimals)} {direction} than"
        return (
            f'The best personalized regime, "{name}", has {estimate}, which is '
            f'{margin if gain else "the same as"} that of "{outcome.best_arm}". At '
            f"stage 1 it gives {allocation}."
        )
    subject = f'The best personalized rule, "{name}",'
    if outcome.is_constant_rule:
        (arm,) = outcome.arm_shares
        return f"{subject} itself gives {format_arm(arm)} to everyone."
    margin = format_gain(gain, decimals)
    margin += " as" if margin == NO_DIFFERENCE else " than"
    clause = ". In net value it is" if outcome.min_benefit else ", which is"
    return (
        f"{subject} has {estimate}{clause} {margin} giving everyone "
        f"{format_arm(outcome.best_arm)}. It gives {allocation}."
    )


def _format_table(outcome: OutcomeView) -> str:
    columns = ["value", "net_value", "ci_low", "ci_high", "gain"]
    gain_interval = ["gain_ci_low", "gain_ci_high"]
    test = ["jackknife_z", "jackknife_p_value"]
    jackknife = ["jackknife_value", "jackknife_net_value"]
    if outcome.p_value is None:
        columns = [*jackknife, "jackknife_std_error", *test]
    elif "jackknife_value" in outcome.table:
        # Only the column that ranks the rows, to limit the width.
        columns = [*columns, jackknife[bool(outcome.min_benefit)], *test]
    else:
        columns += gain_interval
    with pd.option_context("display.max_colwidth", None):
        text: str = outcome.table.filter([*columns, "spend"]).to_string(
            float_format=lambda number: format_number(number, outcome.decimals),
            formatters={
                "jackknife_z": "{:.2f}".format,
                "jackknife_p_value": _format_p_cell,
                "spend": format_cost,
            },
            index_names=False,
            na_rep="-",
        )
    return text


def _format_p_cell(p_value: float) -> str:
    return format_p_value(p_value).lstrip("p =")


def _format_footnote(outcome: OutcomeView) -> str:
    notes = []
    if outcome.is_multi_stage:
        notes.append(
            "A fixed sequence names an arm for each choice. Subjects without a choice "
            "at a stage get their only option, if any."
        )
    if outcome.p_value is not None:
        notes.append(
            "The p-value and the 95% intervals allow for picking the best rule."
        )
    if "jackknife_z" in outcome.table:
        notes.append(
            "Rows are ranked by the jackknife. Its Z and p-value are for one rule "
            "named in advance, and overstate the evidence for the best of several. "
            "That p-value is one-sided, and also allows for an unstable rule."
        )
    else:
        notes.append(GAIN_INTERVAL_NOTE)
    return " ".join(notes)


def _render_multi_outcome(view: ComparisonView) -> str:
    rows = {each.name: _format_overview_row(each, view) for each in view.outcomes}
    overview = pd.DataFrame.from_dict(rows, orient="index")
    caption = "Held-out mean of each outcome under its best single arm"
    composite = view.best_composite
    if composite is not None:
        caption += f', under "{composite}", which serves all outcomes'
    if "own rule" in overview:
        caption += ", and under the best rule learned for it alone"
    footnote = "For each outcome's full table, see result[outcome].summary()."
    if "p" in overview:
        footnote += " The p-values allow for picking the best rule and outcome."
    # The arms' and the composite rule's weights are the same for every outcome.
    cautions = list_warnings(view.outcomes[0], [] if composite is None else [composite])
    paragraphs = [
        *list_decisive_rows(view),
        _describe_tests(view.outcomes),
        describe_detectable_gain(*view.outcomes),
        *map(describe_min_benefit, view.outcomes),
        *(
            f"{each.name}: {describe_tied_arms(each)}"
            for each in view.outcomes
            if each.tied_arms and not each.shows_rule
        ),
        *list_failures(view.failures),
        *cautions,
        f"{caption}:",
    ]
    return _join_sections(paragraphs, overview.to_string(), footnote)


def _describe_tests(outcomes: list[OutcomeView]) -> str:
    p_values = {o.name: o.p_value for o in outcomes if o.p_value is not None}
    if not p_values:
        return _NOT_TESTED
    significant = [outcome.name for outcome in outcomes if outcome.is_significant]
    if not significant:
        return (
            "No evidence that personalizing beats the best single arm on any of "
            f"the {len(outcomes)} outcomes ({format_p_value(min(p_values.values()))})."
        )
    listed = ", ".join(f"{k} ({format_p_value(p_values[k])})" for k in significant)
    others = ", ".join(name for name in p_values if name not in significant)
    return f"Personalizing beats the best single arm on {listed}." + (
        f" There is no evidence that it does on {others}." if others else ""
    )


def _format_overview_row(outcome: OutcomeView, view: ComparisonView) -> dict[str, Any]:
    numbers = outcome.table.filter(["value", "net_value"])
    cells = numbers.map(format_number, decimals=outcome.decimals)
    values = cells["value"]
    if any((outcome.min_benefit or {}).values()):
        values = values + " (net " + cells["net_value"] + ")"
    row = {
        "better": "lower" if outcome.lower_is_better else "higher",
        "best arm": outcome.best_arm,
        "its mean": values[outcome.best_fixed],
    }
    if view.best_composite is not None:
        row["composite"] = values[view.best_composite]
    own_values = values[outcome.table["personalized"]].drop(list(view.composites))
    if len(own_values):
        row["own rule"] = own_values.iloc[0]
    if outcome.p_value is not None:
        row["p"] = _format_p_cell(outcome.p_value)
    return row
