"""Plot of a rule's decision regions in the plane of two covariates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from pandas.api.types import is_list_like
lazy from mlxtend.plotting import plot_decision_regions as draw_regions

from skitr.data.target import MAX_ARMS
from skitr.plotting.axes import (
    add_legend,
    label_axes,
    measure_legend_width,
    resolve_axes,
)
from skitr.plotting.grid import (
    N_CELLS,
    GridAxis,
    check_columns,
    convert_to_frame,
    format_slice_caption,
    make_grid_table,
    make_reference_row,
    sample_point_rows,
)
from skitr.plotting.style import GRAY, LITERAL, SeriesStyle, measure_width, wrap_label
from skitr.plotting.validation import check_type
from skitr.reporting.text import format_arm
from skitr.rules.interpretable.unwrap import unwrap_rule
from skitr.utils.dataframes import as_table, is_frame, to_series
from skitr.utils.introspection import get_final_step
from skitr.utils.isolation import call_isolated
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, IntArray, Table

_CELLS_PER_BATCH = 2_000_000
_ARMS_PER_LEGEND_COLUMN = 17
_POINT: dict[str, Any] = {"s": 17, "edgecolors": "k", "linewidths": 0.35, "zorder": 3}


def plot_decision_regions(
    rule: Any,
    X: Any,
    features: Sequence[Any],
    *,
    at: Mapping[Any, Any] | None = None,
    points: Any = True,
    stage: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a rule's decision regions over two covariates, with the others fixed.

    The others are fixed at their median or mode. Each point is a subject, marked with
    the arm predicted from all of their covariates, so a point that differs from its
    region shows that the rule depends on others. Missing values have a separate cell.

    Parameters
    ----------
    rule : fitted rule, Pipeline or search, or a function of X
        Anything that returns an arm for each row.
    X : DataFrame or array-like of shape (n_samples, n_features)
        All the columns that the rule takes.
    features : two columns
        The x and y axes, by name in a frame and by index in an array. They may be
        numeric, categorical, boolean or dates.
    at : mapping from column to value, default=None
        Values at which to fix other covariates.
    points : bool or array-like of shape (n_samples,), default=True
        Whether to draw the subjects, or the arms to mark them with, such as held-out
        recommendations. At most 2,000 subjects are drawn, sampled at random.
    stage : int, default=None
        The stage to draw, for a `MultiStageRule`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> from skitr import QLearner
    >>> from skitr.datasets import make_knee_trial
    >>> from skitr.plotting import plot_decision_regions
    >>> trial = make_knee_trial()
    >>> rule = QLearner("linear").fit(trial.X, trial.y)
    >>> ax = plot_decision_regions(rule, trial.X, ["weight", "sex"], at={"age": 70})
    """
    is_rule = callable(getattr(rule, "predict", rule))
    check_type("rule", rule, is_rule, "a fitted rule or a function of X")
    predict = partial(call_isolated, rule, "predict")
    if stage is not None:
        predict = partial(predict, stage=stage)
    X, at = as_table(X), at or {}
    frame = convert_to_frame(X)
    _check_columns(frame, features, at)
    x_axis, y_axis = (GridAxis(frame[name], seed) for seed, name in enumerate(features))
    if isinstance(points, bool | np.bool_):
        point_labels = _parse_arms(predict(X), len(X), "rule") if points else []
    else:
        point_labels = _parse_arms(points, len(X), "points")
    axes = dict(zip(features, (x_axis, y_axis), strict=True))
    cell_labels = _predict_cells(predict, X, make_reference_row(frame, at), axes)
    arms = _list_arms(rule, stage, [*cell_labels, *point_labels])
    point_arms = arms.get_indexer(point_labels)

    names = ["no arm" if arm is None else format_arm(arm) for arm in arms]
    n_columns = -(-len(arms) // _ARMS_PER_LEGEND_COLUMN)
    tick_width = measure_width(wrap_label(text, 18) for text in y_axis.ticks.values())
    width = 4.9 + tick_width + n_columns * measure_legend_width(names)
    ax = resolve_axes(ax, (width, max(4.4, 0.22 * len(y_axis.ticks))))
    grid = arms.get_indexer(cell_labels).reshape(len(x_axis.values), -1)
    sample = sample_point_rows(len(point_labels))
    entries = []
    with _use_temporary_figure():
        for k, name in enumerate(names):
            style, rows = SeriesStyle(k), sample[point_arms[sample] == k]
            _fill_region(ax, x_axis, y_axis, grid == k, style)
            patch = Patch(fc=style.tint, ec=style.color, hatch=style.hatch, lw=0.5)
            x, y = x_axis.coordinates[rows], y_axis.coordinates[rows]
            scatter = ax.scatter(x, y, color=style.color, marker=style.marker, **_POINT)
            entries.append(((patch, scatter) if len(point_labels) else patch, name))
    add_legend(ax, entries, ncols=n_columns, handleheight=1.5, handlelength=2.6)
    _configure_axes(ax, x_axis, y_axis)
    x_name, y_name = (str(name) if is_frame(X) else f"x{name}" for name in features)
    label_axes(ax, x_name, y_name)
    caption = format_slice_caption(
        "Regions", frame.shape[1] - 2, at, len(sample), len(point_labels)
    )
    ax.set_title(wrap_label(caption, 64), loc="left", size="small", **LITERAL)
    return ax


def _check_columns(frame: pd.DataFrame, features: Any, at: Mapping[Any, Any]) -> None:
    if not (is_list_like(features) and len(features) == len(set(features)) == 2):
        raise ValueError(
            f"features must be two different columns of X; got {features!r}."
        )
    check_columns(frame, features, at)


def _parse_arms(arms: Any, n_rows: int, source: str) -> Any:
    if np.shape(arms) != (n_rows,):
        raise ValueError(
            f"{source} must provide one arm for each of the {n_rows:,} rows; got "
            f"shape {np.shape(arms)}."
        )
    column = to_series(arms).astype(object)
    return pd.Index(column.where(column.notna(), None), dtype=object)


def _predict_cells(
    predict: Callable[..., Any], X: Table, row: pd.DataFrame, axes: dict[Any, GridAxis]
) -> Any:
    """Predict the arm of each grid cell, with the other covariates as in `row`."""
    shape = [len(axis.values) for axis in axes.values()]
    indices = np.indices(shape).reshape(2, -1)
    n_cells = indices.shape[1]
    n_batches = min(-(-n_cells * row.size // _CELLS_PER_BATCH), n_cells)
    arms = []
    for batch in np.array_split(indices, n_batches, axis=1):
        pairs = zip(axes.items(), batch, strict=True)
        columns = {name: axis.values.iloc[cells] for (name, axis), cells in pairs}
        table = make_grid_table(X, row, columns)
        arms.append(_parse_arms(predict(table), len(table), "rule"))
    return pd.Index(np.concatenate(arms), dtype=object)


def _list_arms(rule: Any, stage: int | None, observed: list[Any]) -> pd.Index:
    """List the rule's `arms_` first, so that their colors agree across figures."""
    known = getattr(get_final_step(unwrap_rule(rule)), "arms_", [])
    known = list(known[stage or 1] if isinstance(known, dict) else known)
    others = sorted(
        set(observed) - set(known), key=lambda a: (a is None, isinstance(a, str), a)
    )
    if len(others) > MAX_ARMS:
        raise ValueError(
            "rule and points must provide arm labels, not scores or outcomes; got "
            f"{len(others):,} distinct values, such as {format_values(others)}."
        )
    return pd.Index([*known, *others], dtype=object, tupleize_cols=False)


@contextmanager
def _use_temporary_figure() -> Iterator[None]:
    """Set a temporary current figure, whose pixel size sets mlxtend's grid size."""
    current = plt.gcf() if plt.get_fignums() else None
    with plt.ioff():
        temporary = plt.figure(figsize=(2, 2), dpi=N_CELLS)
        try:
            yield
        finally:
            plt.close(temporary)
            if current is not None:
                plt.figure(current)


def _fill_region(
    ax: Axes, x_axis: GridAxis, y_axis: GridAxis, mask: BoolArray, style: SeriesStyle
) -> None:
    """Fill one arm's region; a joint contour would draw arm 1 between arms 0 and 2."""

    def predict(points: Any) -> IntArray:
        i = np.searchsorted(x_axis.edges[1:-1], points[:, 0])
        j = np.searchsorted(y_axis.edges[1:-1], points[:, 1])
        return np.asarray(mask[i, j], dtype=np.intp)

    if not mask.any():
        return
    # With a third column in filler_feature_values, mlxtend draws no scatter plot.
    corners = np.column_stack([x_axis.edges[[0, -1]], y_axis.edges[[0, -1]], [0, 0]])
    n_before = len(ax.collections)
    draw_regions(
        corners,
        np.arange(2),
        SimpleNamespace(predict=predict),
        filler_feature_values={2: 0},
        ax=ax,
        zoom_factor=np.inf,
        legend=0,
        hide_spines=False,
        colors=f"#00000000,{style.tint}",
        contourf_kwargs={"alpha": None, "hatches": [None, style.hatch or None]},
        contour_kwargs={"colors": GRAY, "linewidths": 0.5},
    )
    ax.collections[n_before].set(ec=style.color, linewidth=0, hatch_linewidth=0.5)


def _configure_axes(ax: Axes, x_axis: GridAxis, y_axis: GridAxis) -> None:
    x_axis.configure_x_axis(ax)
    labels = [wrap_label(text, 18) for text in y_axis.ticks.values()]
    ax.set_yticks(list(y_axis.ticks), labels, **LITERAL)
    ax.set(ylim=y_axis.edges[[0, -1]])
    for axis, draw in [(x_axis, ax.axvline), (y_axis, ax.axhline)]:
        if axis.missing_edge is not None:
            draw(axis.missing_edge, color="white", linewidth=3, zorder=2.5)
