"""Plot of the minimax objective over the outcome weights."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from skitr.plotting.axes import add_legend, label_axes, resolve_axes
from skitr.plotting.style import GRAY, LITERAL, SeriesStyle, wrap_label
from skitr.plotting.validation import check_type
from skitr.utils.introspection import get_final_step
from skitr.utils.types import FloatArray

_VERTICES = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_OBJECTIVE_LABEL = "Percentile of the worst-served outcome"


def plot_minimax(composite: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the minimum percentile across outcomes, over the evaluated weights.

    Two outcomes give a curve each, and three a ternary plot. With more, each outcome's
    curve is the maximum of the objective by that outcome's weight, rounded to 0.1. The
    title names outcomes that have weight 0 because no treatment effect was detected.

    Parameters
    ----------
    composite : fitted CompositeOutcome or CompositeRule
        With ``criterion="minimax"``.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        A star marks the chosen weights.

    Examples
    --------
    >>> from skitr import CompositeOutcome, CompositeRule, QLearner, make_target
    >>> from skitr.datasets import make_knee_trial
    >>> from skitr.plotting import plot_minimax
    >>> df, linear = make_knee_trial(200).frame, QLearner("linear")
    >>> outcomes = df[["weight_loss", "physical_health"]]
    >>> Y = make_target(outcomes, df["arm"], propensity="randomized")
    >>> minimax = CompositeOutcome(criterion="minimax", q_learner=linear)
    >>> ax = plot_minimax(CompositeRule(linear, minimax).fit(df[["weight"]], Y))
    """
    composite = get_final_step(composite)
    composite = getattr(composite, "composite_", composite)
    expected = (
        "a CompositeOutcome(criterion='minimax') or a CompositeRule, fitted on two "
        "outcomes or more"
    )
    check_type("composite", composite, hasattr(composite, "search_results_"), expected)
    results = composite.search_results_
    is_active = results["percentile"].notna().any().to_numpy()
    weights = results["weight"].loc[:, is_active]
    percentiles = results["percentile"].loc[:, is_active]
    selected = composite.standardized_weights_[is_active]
    if len(selected) == 3:
        ax = resolve_axes(ax, (6.6, 4.8))
        _draw_ternary_plot(ax, weights, percentiles.min(axis=1), selected)
    else:
        ax = resolve_axes(ax, (5, 3.8), legend=[*weights, "the worst-served"])
        _draw_curves(ax, weights, percentiles, selected)
    if not is_active.all():
        excluded = ", ".join(map(str, composite.outcome_names_[~is_active]))
        note = f"No weight, since treatment showed no effect: {excluded}"
        ax.set_title(wrap_label(note, 64), loc="left", size="small", **LITERAL)
    return ax


def _draw_curves(
    ax: Axes, weights: pd.DataFrame, percentiles: pd.DataFrame, selected: FloatArray
) -> None:
    objective, is_pair = percentiles.min(axis=1), len(selected) == 2
    entries: list[tuple[Any, Any]] = []
    for k, name in enumerate(weights):
        if is_pair:
            curve = percentiles[name].groupby(weights.iloc[:, 0].round(9)).max()
        else:
            # Without rounding, sparsely evaluated weights would cause false minima.
            curve = objective.groupby(weights[name].round(1)).max()
        (artist,) = ax.plot(curve, marker=".", ms=4, **SeriesStyle(k).line)
        entries.append((artist, name))
    if is_pair:
        envelope = objective.groupby(weights.iloc[:, 0].round(9)).max()
        area = ax.fill_between(envelope.index, envelope, color="#dddddd", linewidth=0)
        entries.append((area, "the worst-served"))
        first, second = weights
        label = f"Standardized weight on {first}\n(the rest is on {second})"
        label_axes(ax, label, "Percentile of the rule's value")
    else:
        label = "Standardized weight on the outcome, to the nearest tenth"
        label_axes(ax, label, _OBJECTIVE_LABEL, 60)
    xs = selected[:1] if is_pair else selected
    star = _draw_stars(ax, xs, np.full(len(xs), objective.max()))
    if not is_pair:
        for k, x in enumerate(xs):
            _draw_stars(ax, x, objective.max(), SeriesStyle(k).color)
    ax.set(xlim=(-0.02, 1.02), ylim=(0, 1.05))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(ax, [*entries, (star, "chosen")])


def _draw_ternary_plot(
    ax: Axes, weights: pd.DataFrame, objective: pd.Series, selected: FloatArray
) -> None:
    x, y = (weights.to_numpy() @ _VERTICES).T
    mesh = ax.tripcolor(x, y, objective, shading="gouraud", cmap="cividis")
    colorbar = ax.figure.colorbar(mesh, ax=ax, shrink=0.75, format=PercentFormatter(1))
    colorbar.set_label(_OBJECTIVE_LABEL)
    for k, name in enumerate(weights):
        vertex, others = _VERTICES[k], np.delete(_VERTICES, k, axis=0)
        for weight in (0, 0.2, 0.4, 0.6, 0.8):
            endpoints = weight * vertex + (1 - weight) * others
            ax.plot(*endpoints.T, color="white" if weight else GRAY, lw=0.5, alpha=0.6)
        ax.annotate(
            f"{wrap_label(f'all on {name}', 22)}\n(chosen: {selected[k]:.2f})",
            tuple(vertex),
            (0, 9 if k == 2 else -9),
            textcoords="offset points",
            ha="center",
            va="bottom" if k == 2 else "top",
            **LITERAL,
        )
    star = _draw_stars(ax, *(selected @ _VERTICES))
    ax.set(aspect="equal", xlim=(-0.22, 1.22), ylim=(-0.2, 1.07))
    ax.set_axis_off()
    add_legend(ax, [(star, "chosen weights")], bbox_to_anchor=(0, 0.8))


def _draw_stars(ax: Axes, x: Any, y: Any, fill: Any = "white") -> Any:
    return ax.plot(x, y, "*", c="black", ms=14, mfc=fill, clip_on=False, zorder=5)[0]
