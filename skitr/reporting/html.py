"""HTML rendering of results, with Jinja2."""

import math
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from skitr.reporting import heterogeneity, text
from skitr.reporting.cautions import list_warnings
from skitr.reporting.findings import (
    GAIN_INTERVAL_NOTE,
    describe_detectable_gain,
    describe_min_benefit,
    describe_reference_gain,
    describe_tied_arms,
    describe_tied_rules,
    format_gain_interval,
    list_decisive_rows,
    list_failures,
)
from skitr.reporting.study import (
    describe_assumption,
    describe_design,
    describe_observation,
    format_observation_table,
)
from skitr.reporting.views import (
    MIN_CELL_SIZE,
    ComparisonView,
    HeterogeneityView,
    OutcomeView,
    RecipientSummary,
)
from skitr.utils.messages import format_count

_MAX_FEATURE_ROWS = 40


def render_template(name: str, view: ComparisonView, **context: Any) -> str:
    """Render "page.html", or "notebook.html", a fragment without CSS or scripts."""
    # The page is for sharing, so it must not disclose a subject's record.
    is_notebook = name == "notebook.html"
    context["decisive_rows"] = list_decisive_rows(view, show_record=is_notebook)
    cautions = list_failures(view.failures, show_errors=is_notebook)
    for outcome in view.outcomes:
        names = [outcome.best_personalized, outcome.alternative, view.best_composite]
        shown = [name for name in names if name is not None]
        cautions += list_warnings(outcome, shown, costs=False)
    template = _ENVIRONMENT.get_template(name)
    return template.render(context, view=view, cautions=list(dict.fromkeys(cautions)))


def render_heterogeneity(name: str, view: HeterogeneityView, **context: Any) -> str:
    """Render "heterogeneity_page.html", or the fragment for a notebook."""
    return _ENVIRONMENT.get_template(name).render(context, view=view)


def compute_effect_coordinates(table: pd.DataFrame) -> list[list[float]]:
    """Return the SVG coordinates of each row's interval, and last those of 0."""
    intervals = table[text.INTERVAL_COLUMNS].to_numpy()
    x = _compute_coordinates(pd.DataFrame([*intervals, np.zeros(3)]))
    return list(x.to_numpy().tolist())


def format_table_rows(outcome: OutcomeView) -> dict[str, dict[str, Any]]:
    """Format each table row; ``x`` has its SVG coordinates, in percent of the width."""
    table, decimals = outcome.table, outcome.decimals
    intervals = table[["value", "ci_low", "ci_high"]]
    x = _compute_coordinates(intervals)
    numbers = table.filter(
        [*intervals, "net_value", "jackknife_value", "jackknife_net_value"]
    )
    gains = table[["gain", "gain_over_best_arm"]].map(
        text.format_gain, decimals=decimals
    )
    return {
        name: {
            **numbers.loc[name].map(text.format_number, decimals=decimals),
            "x": x.loc[name].to_dict(),
            **gains.loc[name],
            "gain_interval": format_gain_interval(outcome, name),
            "personalized": row["personalized"],
            "spend": text.format_cost(row.get("spend", np.nan)),
        }
        for name, row in table.iterrows()
    }


def format_feature_rows(recipients: RecipientSummary) -> list[tuple[str, list[str]]]:
    """Format the means by arm and overall, the columns that differ most first."""
    features = recipients.features.reset_index()
    by_column = features.groupby("column", sort=False)["difference"].transform("max")
    order = by_column.sort_values(ascending=False, kind="stable").index
    rows = []
    for row in features.loc[order[:_MAX_FEATURE_ROWS]].itertuples():
        means = [*recipients.means.iloc[row.Index], row.overall]
        cells = [_format_mean(mean, row.kind, row.spread) for mean in means]
        rows.append((row.feature, cells))
    return rows


def _compute_coordinates(intervals: pd.DataFrame) -> pd.DataFrame:
    finite = intervals.where(np.isfinite(intervals))
    low, high = finite.min(axis=None), finite.max(axis=None)
    fractions = ((intervals - low) / (high - low)).fillna(0.5)
    # An unbounded interval extends to the edge.
    return (4 + 92 * fractions).clip(0, 100).round(2)


def _format_mean(mean: float, kind: str, std: float) -> str:
    if math.isnan(mean):
        return "\N{EN DASH}"
    if kind == "shares":
        return text.format_percent(round(mean, 9))
    if kind == "dates":
        return str(pd.Timestamp(round(mean), unit="D").date())
    decimals = text.count_decimals(std or abs(mean) or 1)
    return f"{mean:z,.{decimals}f}{' days' if kind == 'durations' else ''}"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("skitr.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(
    compute_effect_coordinates=compute_effect_coordinates,
    describe_detectable_gain=describe_detectable_gain,
    describe_min_benefit=describe_min_benefit,
    describe_reference_gain=describe_reference_gain,
    describe_tied_rules=describe_tied_rules,
    describe_assumption=describe_assumption,
    describe_design=describe_design,
    describe_observation=describe_observation,
    describe_tied_arms=describe_tied_arms,
    format_arm=text.format_arm,
    format_count=format_count,
    format_feature_rows=format_feature_rows,
    format_observation_table=format_observation_table,
    format_p_value=text.format_p_value,
    format_percent=text.format_percent,
    format_table_rows=format_table_rows,
    gain_interval_note=GAIN_INTERVAL_NOTE,
    list_heterogeneity_findings=heterogeneity.list_findings,
    list_heterogeneity_sections=heterogeneity.list_sections,
    min_cell_size=MIN_CELL_SIZE,
)
