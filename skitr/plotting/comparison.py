"""Plot of the rules' estimated values against the best single arm."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from skitr.plotting.axes import (
    add_legend,
    compute_figure_size,
    draw_intervals,
    label_axes,
    label_rows,
    resolve_panels,
)
from skitr.plotting.style import BLUE, GRAY, ORANGE, format_value_label
from skitr.plotting.validation import check_type
from skitr.reporting.text import format_p_value
from skitr.reporting.views import OutcomeView

_MAX_PANELS_PER_ROW = 3


def plot_comparison(result: Any, *, ax: Any = None) -> Any:
    """Draw each rule's value and interval against the best single arm.

    The 95% intervals are simultaneous. If only the jackknife ran, they are pointwise,
    as from ``JackknifeValueScorer(n_repeats=0)``. Intervals may overlap although the
    paired test, whose p-value is in the title, is significant. With `min_benefit`, a
    diamond marks each net value, and the dashed line is the best single arm's.

    Parameters
    ----------
    result : RuleComparison or MultiOutcomeComparison
        From `compare_rules`.
    ax : Axes, or one for each outcome, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes, or an array of them for several outcomes
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> from skitr import QLearner, compare_rules
    >>> from skitr.datasets import make_scenario
    >>> from skitr.plotting import plot_comparison
    >>> trial, rule = make_scenario("lines", 200), QLearner("linear")
    >>> result = compare_rules(trial.X, trial.y, {"linear": rule}, outcome_model=rule)
    >>> plot_comparison(result).get_xlabel().splitlines()[0]
    'Mean outcome (higher is better)'
    """
    expected = "the result of compare_rules"
    check_type("result", result, hasattr(result, "_build_view"), expected)
    outcomes: list[OutcomeView] = result._build_view().outcomes
    is_multi, names = len(outcomes) > 1, outcomes[0].table.index
    n_rows = -(-len(outcomes) // _MAX_PANELS_PER_ROW)
    n_columns = -(-len(outcomes) // n_rows)
    panel_width = 2.8 if is_multi else 4.1
    width, height = compute_figure_size(names, 1.7 + n_columns * panel_width)
    size = width, n_rows * (height + 0.5)
    panels = resolve_panels(ax, len(outcomes), size, ncols=n_columns, sharey=True)
    if is_multi:
        # All panels share one row order: personalized rules, then single arms.
        personalized = outcomes[0].table["personalized"]
        names = personalized.sort_values(ascending=False, kind="stable").index

    for panel, outcome in zip(panels, outcomes, strict=True):
        entries = _draw_values(panel, outcome, names, 34 if is_multi else 52)
        test = "not run"
        if outcome.p_value is not None:
            test = format_p_value(outcome.p_value) + (" (Holm)" if is_multi else "")
        font_size = "small" if is_multi else "medium"
        panel.set_title(f"Test of personalizing: {test}", loc="left", size=font_size)
    add_legend(panels[n_columns - 1 if ax is None else -1], entries)
    return np.array(panels) if is_multi else panels[0]


def _draw_values(
    ax: Axes, outcome: OutcomeView, names: Any, width: int
) -> list[tuple[Any, str]]:
    table = outcome.table.loc[names]
    personalized = table["personalized"].to_numpy()
    fixed_label = "fixed sequence" if outcome.is_multi_stage else "single arm"
    entries = []
    for name, mask, style in [
        ("personalized rule", personalized, {"color": BLUE}),
        (fixed_label, ~personalized, {"color": GRAY, "marker": "s", "mfc": "white"}),
    ]:
        entries.append((draw_intervals(ax, table, "value", mask, **style), name))
        # matplotlib omits a segment with infinite ends, which would look precise.
        for row in np.flatnonzero(mask & np.isinf(table["ci_high"])):
            ax.axhline(int(row), color=style["color"], lw=1.5, zorder=1)
    rows, column, suffix = np.arange(len(table)), "value", ""
    if outcome.min_benefit:
        column, suffix = "net_value", ", net"
        (markers,) = ax.plot(table[column].to_numpy(), rows, "D", color="black", ms=4)
        entries.append((markers, "net of min. benefit"))
    best_value = table[column][outcome.best_fixed]
    reference = ax.axvline(best_value, color=GRAY, ls="--", lw=0.9, zorder=1)
    entries.append((reference, f"best {fixed_label}{suffix}"))
    interval_label = "with simultaneous 95% intervals"
    if outcome.p_value is None:
        interval_label = "jackknife, pointwise 95% intervals"
    elif "jackknife_value" in table:
        x = table[f"jackknife_{column}"].to_numpy()
        (markers,) = ax.plot(x, rows, "|", color=ORANGE, ms=10, mew=2)
        entries.append((markers, f"jackknife value{suffix}"))
    label_rows(ax, names)
    label = format_value_label(outcome.name, outcome.lower_is_better)
    if len(label) > width:
        label = "\n(".join(label.rsplit(" (", 1))
    label_axes(ax, f"{label}\n{interval_label}", width=width)
    return entries
