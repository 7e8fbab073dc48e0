"""Axes creation, labels, legends, interval plots and bar plots."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from skitr.plotting.style import (
    BLUE,
    LIGHT_GRAY,
    LITERAL,
    measure_height,
    measure_width,
    wrap_label,
)


def resolve_panels(
    ax: Any, count: int, size: tuple[float, float], **options: Any
) -> list[Axes]:
    """Return the `count` axes in `ax`, or create a figure of `size` inches if None."""
    if ax is None:
        n_columns = options.pop("ncols", count)
        n_rows = -(-count // n_columns)
        grid = plt.subplots(
            n_rows, n_columns, figsize=size, layout="constrained", **options
        )[1]
        panels = list(np.ravel(grid))
        for unused in panels[count:]:
            unused.remove()
        for panel in panels[:count]:
            panel.spines[["top", "right"]].set_visible(False)
        return panels[:count]
    panels = list(np.ravel(ax))
    if len(panels) != count or not all(isinstance(panel, Axes) for panel in panels):
        raise ValueError(
            f"ax must be None or {count} Axes, one per panel, as in "
            f"ax=plt.subplots(1, {count})[1]; got {ax!r}."
        )
    return panels


def resolve_axes(ax: Any, size: tuple[float, float], legend: Any = ()) -> Axes:
    """Return `ax`, or a new figure's: `size` inches, widened for `legend`'s names."""
    legend_width = measure_legend_width(legend) if legend else 0
    return resolve_panels(ax, 1, (size[0] + legend_width, size[1]))[0]


def compute_figure_size(
    names: Iterable[Any], width: float = 4.6
) -> tuple[float, float]:
    """Return the size in inches of a figure with one labeled row per name."""
    labels = [wrap_label(name) for name in names]
    heights = [measure_height(label) for label in labels]
    row_height = 0.08 + max(map(sum, pairwise([heights[0], *heights]))) / 2
    return width + measure_width(labels), 1.0 + max(len(labels), 3) * row_height


def label_rows(ax: Axes, names: Sequence[Any]) -> None:
    """Set the names as y tick labels at 0, 1, ..., with the y axis inverted."""
    ax.set_yticks(range(len(names)), [wrap_label(name) for name in names], **LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color=LIGHT_GRAY, linewidth=0.6)
    ax.set_axisbelow(True)


def label_axes(ax: Axes, x: str = "", y: str = "", width: int = 52) -> None:
    """Set wrapped axis labels, which may contain user-supplied names."""
    lines = [wrap_label(line, width) for line in x.splitlines()]
    ax.set_xlabel("\n".join(lines), **LITERAL)
    ax.set_ylabel(wrap_label(y, 38), **LITERAL)


def draw_intervals(ax: Axes, table: Any, x: str, mask: Any = ..., **style: Any) -> Any:
    """Draw column `x` and its interval in the masked rows; return the point artist."""
    style = {"color": BLUE, "marker": "o", "markersize": 5.5, **style}
    rows = np.arange(len(table))[mask]
    value, low, high = table[[x, "ci_low", "ci_high"]].to_numpy()[mask].T
    ax.hlines(rows, low, high, color=style["color"], linewidth=1.5)
    return ax.plot(value, rows, linestyle="none", **style)[0]


def draw_weight_bars(ax: Axes, weights: Any, label: str, min_text_x: Any = 0) -> None:
    """Draw a bar per weight in [0, 1], annotated at max(weight, `min_text_x`)."""
    ax.barh(np.arange(len(weights)), weights, height=0.6, color="#8fc1de")
    text_xs = np.maximum(weights, min_text_x)
    for row, (weight, x) in enumerate(zip(weights, text_xs, strict=True)):
        ax.text(x + 0.025, row, f"{weight:z.2f}", va="center")
    ax.set(xlim=(0, 1.2), xticks=[0, 0.25, 0.5, 0.75, 1])
    ax.spines["bottom"].set_bounds(0, 1)
    ax.grid(False)
    label_axes(ax, label)


def add_legend(ax: Axes, entries: Sequence[tuple[Any, Any]], **options: Any) -> None:
    """Add a legend of (handle, name) pairs, by default beside the axes."""
    location = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    options = {"frameon": False, "fontsize": "small", **location, **options}
    handles, names = zip(*entries, strict=True)
    legend = ax.legend(handles, [wrap_label(name, 28) for name in names], **options)
    for text in [*legend.get_texts(), legend.get_title()]:
        text.set(**LITERAL)


def measure_legend_width(names: Iterable[Any]) -> float:
    """Return the width in inches that `add_legend` requires."""
    return 0.6 + 0.85 * measure_width(wrap_label(name, 28) for name in names)
