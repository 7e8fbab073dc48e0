"""The findings and tables of a heterogeneity analysis, and their text."""

from typing import Any, NamedTuple

import pandas as pd

from skitr.reporting.study import describe_design, render_observation
from skitr.reporting.text import (
    INTERVAL_COLUMNS,
    count_decimals,
    format_arm,
    format_interval,
    format_number,
    format_p_value,
    wrap_text,
)
from skitr.reporting.views import RATIO_COLUMNS, HeterogeneityView

_MAX_MODIFIERS = 10


class Section(NamedTuple):
    """A table of formatted `cells`, and any `intervals` to draw beside its rows."""

    title: str
    note: str
    cells: pd.DataFrame
    intervals: pd.DataFrame | None = None


def render_summary(view: HeterogeneityView) -> str:
    """Return the text of `summary()`."""
    paragraphs = [" ".join(finding).strip() for finding in list_findings(view)]
    blocks = [*map(wrap_text, [*paragraphs, *view.cautions])]
    for section in list_sections(view):
        table = section.cells.add_prefix(" ").to_string(index_names=False)
        blocks.append(f"{wrap_text(f'{section.title}. {section.note}')}\n{table}")
    blocks += [wrap_text(describe_design(view)), render_observation(view)]
    return "\n\n".join(filter(None, blocks))


def list_findings(view: HeterogeneityView) -> list[tuple[str, str]]:
    """Return a headline and its detail for the averages, variation and best arm."""
    return [
        _describe_averages(view),
        _describe_variation(view),
        _describe_best_arm(view),
    ]


def list_sections(view: HeterogeneityView) -> list[Section]:
    """Return the tables; those that explain a variation need evidence of one."""
    direction = "lower" if view.lower_is_better else "higher"
    averages = view.average_effects.rename(index=format_arm)
    return [
        Section(
            "Average effects",
            f"The difference in {view.measure} from {format_arm(view.reference)} "
            f"({direction} is better), adjusted for the covariates. Intervals and "
            "p-values are for each arm alone.",
            _format_cells(averages, "effect", has_test=True),
            averages,
        ),
        _make_arm_section(view),
        *_list_modifier_sections(view),
        *_list_prognosis_sections(view),
        _make_group_section(
            "Effects by predicted benefit (GATES)",
            "Subjects are sorted into quarters by a rule that was learned without "
            "them, from the least predicted benefit (group 1) to the most.",
            view.gates,
        ),
        _make_prediction_section(view),
    ]


def _describe_averages(view: HeterogeneityView) -> tuple[str, str]:
    table, reference = view.average_effects, format_arm(view.reference)
    p_value = format_p_value(table["p_holm"].min())
    notes = []
    if len(table) > 1:
        notes.append(f"That allows for {len(table)} comparisons (Holm's method).")
    effects = table["estimate"][table["p_holm"] <= view.significance_level]
    if effects.empty:
        notes.append("The intervals below show how large an effect could be.")
        headline = f"No evidence of an average effect against {reference} ({p_value})."
        return headline, " ".join(notes)
    is_better = (effects < 0) == view.lower_is_better
    clauses = [
        f"{word} with {', '.join(map(format_arm, effects.index[mask]))}"
        for word, mask in {"better": is_better, "worse": ~is_better}.items()
        if mask.any()
    ]
    if view.has_min_benefit:
        notes.append("The minimum benefits are not subtracted.")
    test = f" ({p_value})" if len(effects) == 1 else ""
    return (
        f"Against {reference}, outcomes are on average {' and '.join(clauses)}{test}.",
        " ".join(notes),
    )


def _describe_variation(view: HeterogeneityView) -> tuple[str, str]:
    subject = "the effect varies" if len(view.average_effects) == 1 else "effects vary"
    p_value, modifiers = format_p_value(view.p_value), _select_modifiers(view).index
    names = ", ".join(map(str, modifiers[:_MAX_MODIFIERS]))
    if len(modifiers) > _MAX_MODIFIERS:
        names += f" and {len(modifiers) - _MAX_MODIFIERS:,} more"
    scale = (
        f"An effect here is a difference in {view.measure}; on another scale, such as "
        "a ratio, the finding can differ."
    )
    if view.p_value <= view.significance_level:
        headline = f"{subject.capitalize()} between subjects ({p_value})."
        detail = "No single covariate could be identified as a modifier."
        if names:
            detail = f"The covariates that modify an effect: {names}."
    else:
        headline = f"No evidence that {subject} between subjects ({p_value})."
        detail = "That does not show a constant effect: the study may be too small."
        if names:
            detail += f" The separate test of single covariates does point to {names}."
    return headline, f"{detail} {scale}"


def _describe_best_arm(view: HeterogeneityView) -> tuple[str, str]:
    p_value = format_p_value(view.best_arm_p_value)
    net = ", net of the minimum benefits" if view.has_min_benefit else ""
    does_vary = view.p_value <= view.significance_level
    if view.best_arm_p_value <= view.significance_level:
        detail = f"A learned rule beat every single arm{net}."
        if not does_vary:
            detail += " That requires effects to vary, so the two tests disagree."
        return f"The best arm changes between subjects ({p_value}).", detail
    detail = (
        f"A learned rule did not beat the best single arm by more than chance{net}. "
    )
    detail += "That does not show that one arm is best for everyone."
    if does_vary:
        detail += " An effect can vary in size without changing sign."
    return f"No evidence that the best arm changes ({p_value}).", detail


def _select_modifiers(view: HeterogeneityView) -> pd.DataFrame:
    return view.modifiers[view.modifiers["p_value"] <= view.significance_level]


def _list_modifier_sections(view: HeterogeneityView) -> list[Section]:
    table = _select_modifiers(view).head(_MAX_MODIFIERS)
    if table.empty:
        return []
    cells = _format_cells(table, "difference", has_test=True)
    decimals = _count_table_decimals(table)
    for column_index, name in enumerate(["inside", "outside"]):
        effects = table[f"effect_{name}"].map(format_number, decimals=decimals)
        cells.insert(column_index, name, effects)
    if len(view.average_effects) > 1:
        cells.insert(0, "effect of", [*map(format_arm, table["arm"])])
    note = (
        "The effect inside and outside the subgroup that differs most, which "
        "exaggerates the difference. Each p-value is for its covariate, adjusted for "
        f"all {len(view.modifiers):,}. Correlated covariates appear together, and a "
        "modifier need not be a cause."
    )
    return [Section("Effect modifiers", note, cells.set_axis([*table["subgroup"]]))]


def _make_arm_section(view: HeterogeneityView) -> Section:
    """Tabulate each arm's counts and adjusted mean, the reference first."""
    table = view.average_effects

    def list_by_arm(name: str) -> list[Any]:
        return [table[f"{name}_reference"].iloc[0], *table[f"{name}_arm"]]

    decimals = _count_table_decimals(table)
    columns = {"subjects": [f"{count:,}" for count in list_by_arm("n")]}
    if is_binary := RATIO_COLUMNS[0] in table:
        columns["events"] = [f"{count:,}" for count in list_by_arm("events")]
    columns["risk" if is_binary else "value"] = [
        format_number(value, decimals) for value in list_by_arm("value")
    ]
    if is_binary:
        ratios = table[RATIO_COLUMNS].set_axis(INTERVAL_COLUMNS, axis=1)
        columns["risk ratio (95% CI)"] = ["", *_format_intervals(ratios, 2)]
    return Section(
        "Outcome by arm",
        f"The adjusted {view.measure} if everyone received the arm.",
        pd.DataFrame(columns, [*map(format_arm, [view.reference, *table.index])]),
    )


def _list_prognosis_sections(view: HeterogeneityView) -> list[Section]:
    if view.p_value > view.significance_level:
        return []
    note = (
        "Subjects are sorted into quarters by their predicted outcome, from the worst "
        "(group 1) to the best."
    )
    return [_make_group_section("Effects by prognosis", note, view.prognosis_groups)]


def _make_group_section(title: str, note: str, table: pd.DataFrame) -> Section:
    table = table.set_axis([f"{format_arm(arm)}, group {k}" for arm, k in table.index])
    return Section(title, note, _format_cells(table, "effect"), table)


def _make_prediction_section(view: HeterogeneityView) -> Section:
    autoc = view.rate.xs("autoc", level="target")
    columns = {"calibration slope": view.calibration, "RATE (AUTOC)": autoc}
    cells = pd.concat([_format_cells(t, name) for name, t in columns.items()], axis=1)
    note = (
        "A slope of 1 means that predicted differences between subjects have the right "
        "size. A RATE above 0 means that those ranked first benefit more."
    )
    if view.calibration["estimate"].isna().any():
        note += (
            " Where no slope is estimable, the rule predicts the same effect for "
            "everyone, so its quarters cannot differ."
        )
    return Section("The rule's predictions", note, cells.rename(format_arm))


def _format_cells(
    table: pd.DataFrame, name: str, *, has_test: bool = False
) -> pd.DataFrame:
    """Format each estimate with its interval, and if `has_test` its p-value."""
    intervals = _format_intervals(table, _count_table_decimals(table))
    cells = pd.DataFrame({f"{name} (95% CI)": intervals}, table.index)
    if has_test:
        cells["test"] = [*map(format_p_value, table["p_value"])]
    return cells


def _format_intervals(table: pd.DataFrame, decimals: int) -> list[str]:
    return [format_interval(row, decimals) for row in table.to_dict("records")]


def _count_table_decimals(table: pd.DataFrame) -> int:
    errors = table["std_error"][table["std_error"] > 1e-12]
    return count_decimals(float(errors.median())) if len(errors) else 3
