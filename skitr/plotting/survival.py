"""Kaplan-Meier curves by arm, within each recommended group."""

from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from skitr.data.checks.row_order import check_row_order
from skitr.data.outcomes.observation import Censoring, get_observation_records
from skitr.data.recommendations import predict_arm_indices
from skitr.data.target import check_target, get_outcome_names, select_outcome
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.evaluation.survival_curves import SurvivalCurve, estimate_survival_curves
from skitr.plotting.axes import (
    add_legend,
    label_axes,
    measure_legend_width,
    resolve_panels,
)
from skitr.plotting.style import (
    GRAY,
    LITERAL,
    SeriesStyle,
    measure_height,
    measure_width,
    wrap_label,
)
from skitr.plotting.validation import check_type
from skitr.utils.dataframes import as_table, is_arrow_array, to_series
from skitr.utils.messages import format_count, format_values
from skitr.utils.types import FloatArray, IntArray, Target
from skitr.utils.validation import check_same_length

MAX_PLOTTED_ARMS = 12
_MAX_COLUMNS = 3
_TABLE_FONT_SIZE = 8.5
_HORIZON_STYLE: dict[str, Any] = {"color": GRAY, "dashes": (1, 2), "linewidth": 1}


def plot_survival_curves(
    rule: Any, y: Any, *, X: Any = None, outcome: str | None = None, ax: Any = None
) -> list[Axes]:
    """Draw Kaplan-Meier curves by arm received, in a panel per recommended arm.

    If a rule is useful, the recommended arm (the thick line) does best in each panel.
    That is evidence only if the recommendations are held out: on a rule's training
    rows, the curves separate optimistically even where the arms do not differ.

    Rows have inverse probability of treatment weights and any sampling weights. With
    competing events, a curve is one minus the Aalen-Johansen cumulative incidence.
    Unlike skitr's values, the curves do not adjust censoring for the covariates.

    Parameters
    ----------
    rule : RuleComparison, array-like of shape (n_samples,), fitted rule or function
        The result of `compare_rules` on `y`, for the held-out recommendations of its
        best personalized rule; a recommended arm per row, such as
        ``result.recommendations[name]``; or a rule to apply to `X`.
    y : target of shape (n_samples,)
        From `make_target` with a `SurvivalOutcome`, and at most 12 arms.
    X : DataFrame or array-like of shape (n_samples, n_features), default=None
        The covariates, for a fitted rule or function. Use rows it was not fitted on.
    outcome : str, default=None
        The name of the outcome to draw, if `y` has several censored ones.
    ax : sequence of Axes, default=None
        One per arm that is recommended to anyone. None creates a figure.

    Returns
    -------
    axes : list of Axes
        The panels, each with the horizon and the unweighted numbers at risk.

    Examples
    --------
    >>> from skitr.datasets import make_survival_trial
    >>> from skitr.plotting import plot_survival_curves
    >>> trial = make_survival_trial()
    >>> len(plot_survival_curves(trial.optimal_arms, trial.y))
    2
    """
    is_rule = hasattr(rule, "predict") or callable(rule)
    is_column = isinstance(rule, list) or np.ndim(rule) == 1 or is_arrow_array(rule)
    is_result = hasattr(rule, "outcome_name") and hasattr(rule, "recommendations")
    expected = "a comparison on one outcome, an arm per row, or a fitted rule"
    check_type("rule", rule, is_rule or is_column or is_result, expected)
    y, censoring = _select_survival_outcome(
        y, outcome or (rule.outcome_name if is_result else None)
    )
    if is_result:
        rule = rule.recommendations[rule.table["personalized"].idxmax()]
    data, recommended = _find_recommendations(rule, X, y, is_rule=is_rule)
    curves = estimate_survival_curves(data, recommended)

    names = [wrap_label(arm, 18) for arm in data.arms]
    panels = _resolve_layout(ax, len(curves), names)
    every_curve = [curve for by_arm in curves.values() for curve in by_arm.values()]
    end = max(censoring.horizon, *(curve.times[-1] for curve in every_curve))
    lowest = min(curve.survival[-1] for curve in every_curve)
    margin = 0.04 * (1 - lowest or 1)
    ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end))
    ticks = ticks[ticks <= end]
    x_label = "Time (days)" if censoring.is_in_days else "Time"
    y_label = "Probability of no event"
    if censoring.has_competing_events:
        y_label = "1 \N{MINUS SIGN} cumulative incidence"
    note = "\nOptimistic if the rule was fitted on them" if is_rule else ""
    for panel, (group, by_arm) in zip(panels, curves.items(), strict=True):
        for arm, curve in by_arm.items():
            style = {**SeriesStyle(arm).line, "linewidth": 2.2 if arm == group else 1.2}
            panel.step(curve.times, curve.survival, where="post", **style)
        panel.axvline(censoring.horizon, **_HORIZON_STYLE)
        panel.set(xticks=ticks, xlim=(-0.07 * end, 1.04 * end))
        panel.set_ylim(lowest - margin, 1 + margin)
        label_axes(panel, x_label, y_label)
        size = format_count(sum(len(c.follow_up) for c in by_arm.values()), "subject")
        title = wrap_label(f"Recommended: {data.arms[group]}")
        panel.set_title(f"{title}\n{size}{note}", loc="left", size="medium", **LITERAL)
        _draw_risk_table(panel, by_arm, names, ticks)
    entries = [
        (Line2D([], [], **SeriesStyle(k).line), arm) for k, arm in enumerate(data.arms)
    ]
    entries.append((Line2D([], [], **_HORIZON_STYLE), "horizon"))
    add_legend(panels[:_MAX_COLUMNS][-1], entries, title="Received", alignment="left")
    return panels


def _select_survival_outcome(y: Target, name: str | None) -> tuple[Target, Censoring]:
    censored = {}
    for each in get_outcome_names(check_target(y)):
        records = get_observation_records(y, each)
        if records is not None and isinstance(records["mechanism"][0], Censoring):
            censored[each] = records["mechanism"][0]
    if not censored:
        raise ValueError(
            "y has no censored outcome. Build it with "
            "make_target(SurvivalOutcome(time, event, horizon=...), ...)."
        )
    if name is None and len(censored) == 1:
        (name,) = censored
    if name not in censored:
        raise ValueError(
            f"outcome must name a censored outcome of y ({format_values(censored)}); "
            f"got {name!r}."
        )
    return select_outcome(y, name), censored[name]


def _find_recommendations(
    rule: Any, X: Any, y: Target, *, is_rule: bool
) -> tuple[TreatmentData, IntArray]:
    """Return the rows of positive weight, and the arm index recommended for each."""
    if is_rule != (X is not None):
        raise ValueError(
            "X is required with a fitted rule or function, and only then, as in "
            "plot_survival_curves(rule, y_test, X=X_test)."
        )
    X = as_table(X) if is_rule else pd.DataFrame({"arm": to_series(rule)})
    check_same_length("X" if is_rule else "rule", len(X), "y", len(y))
    if is_rule or isinstance(rule, pd.Series):
        check_row_order(X, y)
    X, y = drop_zero_weight_rows(X, y)
    data = TreatmentData.from_target(y)
    if len(data.arms) > MAX_PLOTTED_ARMS:
        raise ValueError(
            f"y has {len(data.arms)} arms, past this figure's limit of "
            f"{MAX_PLOTTED_ARMS}. Build a target from the subjects of fewer arms."
        )
    predictor = rule if is_rule else itemgetter("arm")
    return data, predict_arm_indices(predictor, X, data.arms)


def _resolve_layout(ax: Any, n_panels: int, names: list[str]) -> list[Axes]:
    n_columns = min(n_panels, _MAX_COLUMNS)
    width = 3.6 + max(measure_width(names, _TABLE_FONT_SIZE), 0.6)
    height = 3.7 + sum(measure_height(name, _TABLE_FONT_SIZE) for name in names)
    size = (
        n_columns * width + measure_legend_width([*names, "Received"]),
        -(-n_panels // n_columns) * height,
    )
    return resolve_panels(ax, n_panels, size, ncols=n_columns)


def _draw_risk_table(
    ax: Axes, curves: dict[int, SurvivalCurve], names: list[str], ticks: FloatArray
) -> None:
    """Write each arm's numbers at risk under the x axis, at the ticks."""
    style: dict[str, Any] = {
        "textcoords": "offset points",
        "va": "top",
        "size": _TABLE_FONT_SIZE,
    }
    style |= {"annotation_clip": False, **LITERAL}
    rows = [("At risk", np.array([]))]
    for arm, name in enumerate(names):
        counts = curves[arm].count_at_risk(ticks) if arm in curves else 0 * ticks
        rows.append((name, counts))
    offset = -28.0
    for name, counts in rows:
        ax.annotate(name, (0, 0), (-8, offset), "axes fraction", ha="right", **style)
        for tick, count in zip(ticks, counts, strict=False):
            coordinates = ("data", "axes fraction")
            ax.annotate(
                f"{count:,.0f}",
                (tick, 0),
                (0, offset),
                coordinates,
                ha="center",
                **style,
            )
        offset -= 72 * measure_height(name, _TABLE_FONT_SIZE)
