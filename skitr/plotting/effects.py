"""Plots of a fitted rule's predicted individual effects (CATE)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from pandas.api.types import is_hashable, is_list_like

from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.plotting.axes import label_axes, resolve_panels
from skitr.plotting.grid import (
    GridAxis,
    check_columns,
    convert_to_frame,
    format_slice_caption,
    make_grid_table,
    make_reference_row,
    sample_point_rows,
)
from skitr.plotting.style import GRAY, LITERAL, SeriesStyle, wrap_label
from skitr.plotting.validation import check_type
from skitr.reporting.text import format_arm
from skitr.rules.effects import predict_effect_interval, predict_effects
from skitr.utils.dataframes import as_table, is_frame, take_rows
from skitr.utils.introspection import EffectPredictor, find_predictor
from skitr.utils.labels import find_label_index
from skitr.utils.messages import check_level, format_values
from skitr.utils.types import Estimator, FloatArray, Table

_MAX_PANELS, _MAX_PANELS_PER_ROW = 12, 3
_MAX_QUANTILES = 400


def plot_sorted_effects(
    rule: Any,
    X: Any,
    *,
    reference: Any,
    arms: Sequence[Any] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw each subject's predicted effect (CATE) in ascending order, with intervals.

    The intervals are the model's pointwise credible intervals, if it has any. The
    spread of the predictions is no test: noise alone spreads them. Past 400 subjects,
    400 evenly spaced ranks are drawn.

    Parameters
    ----------
    rule : fitted rule, or a Pipeline or search that ends in one
        Any that `skitr.predict_effects` accepts.
    X : DataFrame or array-like of shape (n_samples, n_features)
        All the columns that the rule takes.
    reference : label
        The arm that the others are compared with.
    arms : list of labels, default=None
        The arms to draw, a panel each and at most 12. None means all but `reference`.
    level : float, default=0.95
        The probability of each interval.
    ax : Axes, or one for each arm, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes, or an array of them for several arms
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> from skitr import QLearner
    >>> from skitr.datasets import make_knee_trial
    >>> from skitr.plotting import plot_sorted_effects
    >>> trial = make_knee_trial(100)
    >>> rule = QLearner("linear").fit(trial.X, trial.y)
    >>> len(plot_sorted_effects(rule, trial.X, reference="exercise"))
    2
    """
    plot = _EffectPlot(rule, X, reference, arms, level)
    n_rows = len(plot.effects)
    ranks = np.linspace(0, n_rows - 1, min(n_rows, _MAX_QUANTILES)).round().astype(int)
    quantiles = (ranks + 0.5) / n_rows
    for panel, arm, style in plot.create_panels(ax):
        rows = np.argsort(plot.effects[:, arm], kind="stable")[ranks]
        caption = "The model has no intervals."
        if bounds := plot.predict_interval(take_rows(plot.X, rows)):
            low, high = (bound[:, arm] for bound in bounds)
            panel.vlines(quantiles, low, high, style.color, lw=1, alpha=0.25)
            caption = plot.interval_caption
        panel.plot(quantiles, plot.effects[rows, arm], ".", color=style.color, ms=3)
        if len(rows) < n_rows:
            caption += f" {len(rows)} evenly spaced ranks of {n_rows:,}."
        panel.set_xlim(0, 1)
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        plot.label_panel(panel, arm, "Subjects, sorted by predicted effect", caption)
    return plot.get_axes()


def plot_effect_by_covariate(
    rule: Any,
    X: Any,
    feature: Any,
    *,
    reference: Any,
    arms: Sequence[Any] | None = None,
    at: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw the predicted effect (CATE) against one covariate, with the others fixed.

    The others are fixed at their median or mode, and the band is the model's pointwise
    credible interval, if it has one. Each point is a subject's effect, predicted from
    all of their covariates, so scatter around the curve shows that others matter too.
    At most 2,000 subjects are drawn. Missing values have a separate cell.

    Parameters
    ----------
    rule : fitted rule, or a Pipeline or search that ends in one
        Any that `skitr.predict_effects` accepts.
    X : DataFrame or array-like of shape (n_samples, n_features)
        All the columns that the rule takes.
    feature : column
        By name in a frame and by index in an array. It may be numeric, categorical,
        boolean or dates.
    reference : label
        The arm that the others are compared with.
    arms : list of labels, default=None
        The arms to draw, a panel each and at most 12. None means all but `reference`.
    at : mapping from column to value, default=None
        Values at which to fix other covariates.
    level : float, default=0.95
        The probability of each interval.
    ax : Axes, or one for each arm, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes, or an array of them for several arms
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> from skitr import QLearner
    >>> from skitr.datasets import make_knee_trial
    >>> from skitr.plotting import plot_effect_by_covariate
    >>> trial = make_knee_trial(100)
    >>> rule = QLearner("linear").fit(trial.X, trial.y)
    >>> axes = plot_effect_by_covariate(rule, trial.X, "weight", reference="exercise")
    """
    plot = _EffectPlot(rule, X, reference, arms, level)
    X, frame, at = plot.X, convert_to_frame(plot.X), at or {}
    check_type("feature", feature, is_hashable(feature), "one column of X")
    check_columns(frame, [feature], at)
    axis, row = GridAxis(frame[feature], 0), make_reference_row(frame, at)
    grid = make_grid_table(X, row, {feature: axis.values})
    curves = predict_effects(rule, grid, reference=reference)
    bounds, rows = plot.predict_interval(grid), sample_point_rows(len(X))
    caption = format_slice_caption(
        "Black: the effect", frame.shape[1] - 1, at, len(rows), len(X)
    )
    caption += f" {plot.interval_caption}" if bounds else ""
    x, is_discrete = axis.centers, axis.is_discrete
    for panel, arm, style in plot.create_panels(ax):
        points = axis.coordinates[rows], plot.effects[rows, arm]
        panel.scatter(*points, s=7, color=style.color, alpha=0.45, linewidths=0)
        panel.plot(x[~is_discrete], curves[~is_discrete, arm], color="black", lw=1.6)
        panel.plot(x[is_discrete], curves[is_discrete, arm], "o", color="black", ms=5)
        if bounds:
            band = np.array([x, *(bound[:, arm] for bound in bounds)])
            panel.fill_between(*band[:, ~is_discrete], color=GRAY, alpha=0.15, lw=0)
            panel.vlines(*band[:, is_discrete], color="black", lw=1.4)
        if axis.missing_edge is not None:
            panel.axvline(axis.missing_edge, color=GRAY, ls=":", lw=0.8)
        axis.configure_x_axis(panel)
        name = str(feature) if is_frame(X) else f"x{feature}"
        plot.label_panel(panel, arm, name, caption)
    return plot.get_axes()


class _EffectPlot:
    """A rule's predicted effects, and a panel for each selected arm."""

    def __init__(
        self, rule: Estimator, X: Any, reference: Any, arms: Any, level: float
    ) -> None:
        check_type("rule", rule, hasattr(rule, "predict"), "a fitted rule")
        check_level(level)
        self.X = as_table(X)
        self.effects = predict_effects(rule, self.X, reference=reference)
        self.interval_caption = f"Pointwise {100 * level:g}% credible intervals."
        self._rule, self._reference, self._level = rule, reference, level
        predictor = find_predictor(rule, EffectPredictor)
        assert predictor is not None
        self._predictor = predictor.estimator
        self._labels = self._predictor.arms_.tolist()
        self._reference_index = parse_reference_arm(self._predictor.arms_, reference)
        self._arms = self._select_arms(arms)

    def predict_interval(self, X: Table) -> tuple[FloatArray, FloatArray] | None:
        """Return the bounds of the effects, or None if the model has no posterior."""
        try:
            return predict_effect_interval(
                self._rule, X, reference=self._reference, level=self._level
            )
        except TypeError:
            return None

    def create_panels(self, ax: Any) -> list[tuple[Axes, int, SeriesStyle]]:
        """Return each panel, with the index and the style of its arm."""
        n_rows = -(-len(self._arms) // _MAX_PANELS_PER_ROW)
        n_columns = -(-len(self._arms) // n_rows)
        size = 0.8 + 4.2 * n_columns, 4.0 * n_rows
        self._panels = resolve_panels(
            ax, len(self._arms), size, ncols=n_columns, sharey=True
        )
        pairs = zip(self._panels, self._arms, strict=True)
        return [(panel, arm, SeriesStyle(arm)) for panel, arm in pairs]

    def label_panel(self, panel: Axes, arm: int, x_label: str, caption: str) -> None:
        """Name the contrast and its direction, and draw the line of no effect."""
        name, reference = (
            format_arm(self._labels[k]) for k in (arm, self._reference_index)
        )
        is_lower_better = getattr(self._predictor, "_outcome_sign", 1) < 0
        panel.axhline(0, color=GRAY, ls="--", lw=0.9, zorder=1)
        title = wrap_label(f"{name} against {reference}", 42)
        panel.set_title(title, loc="left", size="medium", **LITERAL)
        direction = "lower" if is_lower_better else "higher"
        y_label = f"Predicted effect ({direction} is better)"
        label_axes(panel, f"{x_label}\n{caption}", y_label, width=50)

    def get_axes(self) -> Any:
        """Return the only panel, or an array of all."""
        return np.array(self._panels) if len(self._panels) > 1 else self._panels[0]

    def _select_arms(self, arms: Any) -> list[int]:
        others = [k for k in range(len(self._labels)) if k != self._reference_index]
        indices = others
        if arms is not None:
            labels = arms if is_list_like(arms) else [arms]
            indices = [find_label_index(self._labels, label) for label in labels]
        if not indices or not set(indices) <= set(others):
            expected = format_values(self._labels[k] for k in others)
            raise ValueError(
                f"arms must list arms other than reference: {expected}; got {arms!r}."
            )
        if len(indices) > _MAX_PANELS:
            raise ValueError(
                f"At most {_MAX_PANELS} arms can be drawn; got {len(indices)}. Select "
                "some with arms=."
            )
        return indices
