"""Plots of a heterogeneity analysis: GATES, TOC curves, and both with the averages."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from skitr.plotting.axes import (
    add_legend,
    compute_figure_size,
    label_axes,
    measure_legend_width,
    resolve_axes,
    resolve_panels,
)
from skitr.plotting.forest import plot_forest
from skitr.plotting.style import GRAY, SeriesStyle
from skitr.plotting.validation import check_type
from skitr.reporting.text import INTERVAL_COLUMNS, format_arm, format_p_value
from skitr.reporting.views import HeterogeneityView

_PANEL_SIZE = 4.8, 3.7
_OVERALL_LABEL = "average effect"


def plot_heterogeneity(result: Any, *, ax: Any = None) -> Any:
    """Draw the average effects, the GATES and the TOC curves in one figure.

    Parameters
    ----------
    result : HeterogeneityResult
        From `evaluate_heterogeneity`.
    ax : sequence of 3 Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : ndarray of 3 Axes
        As from `plot_forest`, `plot_gates` and `plot_toc`.

    Examples
    --------
    >>> from skitr import QLearner, evaluate_heterogeneity
    >>> from skitr.datasets import make_scenario
    >>> from skitr.plotting import plot_heterogeneity
    >>> trial, rule = make_scenario("lines", 60), QLearner("linear")
    >>> result = evaluate_heterogeneity(
    ...     trial.X, trial.y, rule, reference=0, n_repeats=2, outcome_model=rule
    ... )
    >>> axes = plot_heterogeneity(result)
    """
    names = _list_arm_names(result)
    panels = _make_panels(names) if ax is None else resolve_panels(ax, 3, (0, 0))
    plot_forest(result.average_effects[INTERVAL_COLUMNS], ax=panels[0])
    title = f"Average effects. Test of heterogeneity: {format_p_value(result.p_value)}"
    panels[0].set_title(title, loc="left", size="medium")
    plot_gates(result, ax=panels[1])
    plot_toc(result, ax=panels[2])
    return np.array(panels)


def plot_gates(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the sorted group average treatment effects (GATES), with 95% intervals.

    Parameters
    ----------
    result : HeterogeneityResult
        From `evaluate_heterogeneity`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        Each arm has its own groups, and a dashed line at its average effect.

    Examples
    --------
    >>> from skitr import QLearner, evaluate_heterogeneity
    >>> from skitr.datasets import make_scenario
    >>> from skitr.plotting import plot_gates
    >>> trial, rule = make_scenario("lines", 60), QLearner("linear")
    >>> result = evaluate_heterogeneity(
    ...     trial.X, trial.y, rule, reference=0, n_repeats=2, outcome_model=rule
    ... )
    >>> ax = plot_gates(result)
    """
    names = _list_arm_names(result)
    ax = resolve_axes(ax, _PANEL_SIZE, legend=[*names, _OVERALL_LABEL])
    ax.axhline(0, color=GRAY, linewidth=0.9)
    entries = []
    for k, (arm, average) in enumerate(result.average_effects["estimate"].items()):
        table, style = result.gates.xs(arm), SeriesStyle(k)
        x = table.index + 0.5 * ((k + 0.5) / len(names) - 0.5)
        ax.vlines(x, table["ci_low"], table["ci_high"], style.color, linewidth=1.5)
        # matplotlib omits a segment with infinite ends, which would look precise.
        for unbounded in x[np.isinf(table["ci_high"])]:
            ax.axvline(unbounded, color=style.color, linestyle=":", linewidth=1.5)
        (points,) = ax.plot(x, table["estimate"], style.marker, color=style.color)
        ax.axhline(average, color=style.color, linestyle="--", linewidth=0.8)
        entries.append((points, names[k]))
    ax.set_xticks(table.index)
    label_axes(
        ax,
        "Quarter of predicted benefit (1 is the least)",
        f"Difference in {result.measure} from {format_arm(result.reference)} "
        f"({'lower' if result.lower_is_better else 'higher'} is better)",
    )
    ax.set_title("GATES, with 95% intervals", loc="left", size="medium")
    (line,) = ax.plot([], [], color=GRAY, linestyle="--", linewidth=0.8)
    add_legend(ax, [*entries, (line, _OVERALL_LABEL)])
    return ax


def plot_toc(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each arm's targeting operator characteristic (TOC), with a 95% band.

    It is the benefit among those ranked first minus the average benefit, so it is 0
    for a random ranking. The area under it is the RATE.

    Parameters
    ----------
    result : HeterogeneityResult
        From `evaluate_heterogeneity`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The bands connect pointwise intervals.

    Examples
    --------
    >>> from skitr import QLearner, evaluate_heterogeneity
    >>> from skitr.datasets import make_scenario
    >>> from skitr.plotting import plot_toc
    >>> trial, rule = make_scenario("lines", 60), QLearner("linear")
    >>> result = evaluate_heterogeneity(
    ...     trial.X, trial.y, rule, reference=0, n_repeats=2, outcome_model=rule
    ... )
    >>> ax = plot_toc(result)
    """
    names = _list_arm_names(result)
    ax = resolve_axes(ax, _PANEL_SIZE, legend=names)
    ax.axhline(0, color=GRAY, linewidth=0.9)
    entries = []
    for k, arm in enumerate(result.average_effects.index):
        table, style = result.toc.xs(arm), SeriesStyle(k)
        entries.append((ax.plot(table["estimate"], **style.line)[0], names[k]))
        ax.fill_between(table.index, table["ci_low"], table["ci_high"], **style.band)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    label_axes(
        ax,
        "Top fraction by predicted benefit",
        f"Benefit in {result.measure} above the average benefit",
    )
    ax.set_title("TOC, with pointwise 95% intervals", loc="left", size="medium")
    add_legend(ax, entries)
    return ax


def _list_arm_names(result: Any) -> list[str]:
    is_valid = isinstance(result, HeterogeneityView)
    check_type("result", result, is_valid, "the result of evaluate_heterogeneity")
    return [format_arm(arm) for arm in result.average_effects.index]


def _make_panels(names: list[str]) -> list[Axes]:
    """Create a figure with three stacked axes."""
    heights = [compute_figure_size(names)[1] + 0.4, *[_PANEL_SIZE[1]] * 2]
    width = _PANEL_SIZE[0] + 0.8 + measure_legend_width([*names, _OVERALL_LABEL])
    figure = plt.figure(figsize=(width, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(3, height_ratios=heights)
    panels = [figure.add_subplot(grid[row]) for row in range(3)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return panels
