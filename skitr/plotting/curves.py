"""Learning curves, gain curves and uplift curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from skitr.evaluation.gain.curve import GainCurve
from skitr.evaluation.generalization.learning_curve import LearningCurve
from skitr.metrics.uplift_curve import UpliftCurve
from skitr.plotting.axes import add_legend, label_axes, resolve_axes
from skitr.plotting.style import GRAY, SeriesStyle, format_value_label
from skitr.plotting.validation import check_type
from skitr.reporting.findings import format_net_clause
from skitr.utils.messages import check_choice

_UPLIFT_LABELS = {
    "gain": "Improvement in mean {} of all subjects",
    "qini": "Improvement in mean {} over random targeting",
    "uplift": "Improvement in mean {} of the treated subjects",
}


def plot_learning_curve(curves: Any, *, ax: Axes | None = None) -> Axes:
    """Draw an algorithm's expected value or error against the training set size.

    Parameters
    ----------
    curves : LearningCurve, or a mapping from names to them
        From `estimate_learning_curve`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The band connects pointwise confidence intervals.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skitr import estimate_learning_curve
    >>> from skitr.datasets import make_mixture
    >>> from skitr.plotting import plot_learning_curve
    >>> data = make_mixture(100)
    >>> curve = estimate_learning_curve(GaussianNB(), data.X, data.y, n_repeats=2)
    >>> ax = plot_learning_curve({"naive Bayes": curve})
    """
    by_name = _parse_curves(curves, LearningCurve, "estimate_learning_curve")
    first, has_legend = next(iter(by_name.values())), isinstance(curves, Mapping)
    ax = resolve_axes(ax, (5.2, 3.7), legend=by_name if has_legend else ())
    entries = []
    for k, (name, curve) in enumerate(by_name.items()):
        table, style = curve.table, SeriesStyle(k)
        (artist,) = ax.plot(table["estimate"], marker=style.marker, ms=5, **style.line)
        band = table.index, table["ci_low"], table["ci_high"]
        ax.fill_between(*band, **style.band)
        ax.vlines(*band, style.color, lw=0.6)
        entries.append((artist, name))
    y_label = "Share of wrong labels"
    if first.outcome_name is not None:
        y_label = format_value_label(first.outcome_name, first.lower_is_better)
    label_axes(ax, "Size of the training set", y_label)
    title = f"With a {100 * first.level:g}% interval at each size"
    ax.set_title(title, loc="left", size="medium")
    if has_legend:
        add_legend(ax, entries)
    return ax


def plot_gain_curve(curves: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the gain at each budget, against the gain of random allocation.

    Parameters
    ----------
    curves : GainCurve, or a mapping from names to them
        From `cross_validate_gain` or `evaluate_gain`. The baseline is the first one's.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The band is simultaneous over budgets, so it is valid after selecting one.

    Examples
    --------
    >>> from skitr import evaluate_gain
    >>> from skitr.datasets import make_campaign
    >>> from skitr.plotting import plot_gain_curve
    >>> new = make_campaign(500)
    >>> ax = plot_gain_curve(evaluate_gain(lambda X: new.arm_means, new.X, new.y))
    """
    by_name = _parse_curves(curves, GainCurve, "cross_validate_gain or evaluate_gain")
    first, baseline = next(iter(by_name.values())), "best random mix"
    ax = resolve_axes(ax, (5.2, 3.7), legend=[*by_name, baseline])
    entries = []
    for k, (name, curve) in enumerate(by_name.items()):
        table, style = curve.table, SeriesStyle(k)
        entries.append((ax.plot(table["gain"], **style.line)[0], name))
        band = table.index, table["band_low"], table["band_high"]
        ax.fill_between(*band, **style.band)
    (artist,) = ax.plot(first.table["baseline"], color=GRAY, dashes=(1, 2), lw=1.3)
    outcome = first.outcome_name + format_net_clause(first._data.min_benefit)
    y_label = f"Improvement in mean {outcome} over the cheapest arm"
    label_axes(ax, "Budget per subject", y_label)
    title = f"With a {100 * first.level:g}% band for all budgets at once"
    ax.set_title(title, loc="left", size="medium")
    add_legend(ax, [*entries, (artist, baseline)])
    return ax


def plot_uplift_curve(
    curves: Any, kind: str = "gain", *, ax: Axes | None = None
) -> Axes:
    """Draw an uplift or Qini curve against the fraction of subjects treated.

    Parameters
    ----------
    curves : UpliftCurve, or a mapping from names to them
        From `evaluate_uplift`. The line for random scores is the first one's.
    kind : {"gain", "qini", "uplift"}, default="gain"
        As in `UpliftCurve.tabulate`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The band connects pointwise confidence intervals.

    Examples
    --------
    >>> from skitr.datasets import make_campaign
    >>> from skitr.metrics import evaluate_uplift
    >>> from skitr.plotting import plot_uplift_curve
    >>> new = make_campaign(500)
    >>> ax = plot_uplift_curve(evaluate_uplift(new.y, new.arm_means, reference="none"))
    """
    by_name = _parse_curves(curves, UpliftCurve, "evaluate_uplift")
    check_choice("kind", kind, _UPLIFT_LABELS)
    first, baseline = next(iter(by_name.values())), "random"
    ax = resolve_axes(ax, (5.2, 3.7), legend=[*by_name, baseline])
    entries = []
    for k, (name, curve) in enumerate(by_name.items()):
        table, style = curve.tabulate(kind), SeriesStyle(k)
        if kind != "uplift":
            table = table.reindex([0, *table.index], fill_value=0)
        entries.append((ax.plot(table["estimate"], **style.line)[0], name))
        ax.fill_between(table.index, table["ci_low"], table["ci_high"], **style.band)
    ends = {"gain": [0, 1], "qini": [0, 0], "uplift": [1, 1]}[kind]
    heights = np.multiply(ends, first.random_uplift)
    (artist,) = ax.plot([0, 1], heights, color=GRAY, dashes=(1, 2), lw=1.3)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    outcome = first.outcome_name + format_net_clause(first._data.min_benefit)
    label_axes(ax, "Subjects treated", _UPLIFT_LABELS[kind].format(outcome))
    title = f"With a {100 * first.level:g}% interval at each fraction"
    ax.set_title(title, loc="left", size="medium")
    add_legend(ax, [*entries, (artist, baseline)])
    return ax


def _parse_curves(curves: Any, curve_type: type, source: str) -> Mapping[Any, Any]:
    by_name = curves if isinstance(curves, Mapping) else {"targeted": curves}
    is_valid = all(isinstance(curve, curve_type) for curve in by_name.values())
    expected = f"a curve from {source}, or a mapping from names to such curves"
    check_type("curves", curves, bool(by_name) and is_valid, expected)
    if len(settings := {(c.outcome_name, c.level) for c in by_name.values()}) > 1:
        raise ValueError(
            "curves must have the same (outcome_name, level) to share an axis; got "
            f"{sorted(settings, key=str)}. Draw each curve on a separate ax."
        )
    return by_name
