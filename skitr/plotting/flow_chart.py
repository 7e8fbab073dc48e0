"""A decision list or a policy tree as a flow chart."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

from skitr.plotting.axes import resolve_axes
from skitr.plotting.style import (
    GRAY,
    LITERAL,
    SeriesStyle,
    measure_height,
    measure_width,
    wrap_label,
)
from skitr.plotting.validation import check_type
from skitr.reporting.text import format_arm, format_percent
from skitr.rules.interpretable.rule import InterpretableRule
from skitr.rules.interpretable.unwrap import get_description_notes, unwrap_rule
from skitr.utils.messages import format_count
from skitr.utils.types import FloatArray

# Lengths are in inches, and fonts in points, before scaling to fit a given ax.
_FONT, _SMALL_FONT = 9.5, 8
_PADDING, _MARGIN = 0.2, 0.08
_MAX_TOP_DOWN_LEAVES = 6
_NBSP = "\N{NO-BREAK SPACE}"


def plot_flow_chart(rule: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a decision list or a policy tree as a flow chart of conditions and arms.

    Parameters
    ----------
    rule : fitted DecisionList or PolicyTree
        Or a search or `CompositeRule` around one. For a regime, pass one of its
        ``rules_``.
    ax : Axes, default=None
        The target axes, to which the text is scaled down. None creates a figure sized
        to the content.

    Returns
    -------
    ax : Axes
        Its `patches` and first `texts` are the rows of ``rule.to_frame()``.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import PolicyTree
    >>> from skitr.plotting import plot_flow_chart
    >>> X = pd.DataFrame({"age": [30, 40, 60, 70] * 8})
    >>> rewards = pd.DataFrame({"drug": 50 - X["age"], "diet": 0})
    >>> ax = plot_flow_chart(PolicyTree(max_depth=1).fit_rewards(X, rewards))
    >>> ax.texts[0].get_text()
    'age <= 50'
    """
    rule = unwrap_rule(rule)
    expected = (
        "a fitted DecisionList or PolicyTree, such as pipeline[-1] or one of a "
        "regime's rules_ (for other rules, use plot_decision_regions)"
    )
    check_type("rule", rule, isinstance(rule, InterpretableRule), expected)
    nodes = rule.to_frame()
    is_leaf = nodes["condition"].isna().to_numpy()
    is_list = is_leaf[nodes["branch"] == "yes"].all()
    top_down = not is_list and is_leaf.sum() <= _MAX_TOP_DOWN_LEAVES
    texts = [_format_node(node, 46 if is_list else 30) for node in nodes.itertuples()]
    widths = [1.07 * measure_width([text], _FONT) for text in texts]
    heights = [measure_height(text, _FONT) - 0.06 for text in texts]
    sizes = _PADDING + np.column_stack([widths, heights])
    centers = (_lay_out_tree if top_down else _lay_out_list)(nodes, is_leaf, sizes)
    width, bottom = (centers + sizes / 2).max(axis=0)
    notes = wrap_label(" ".join(get_description_notes(rule)), max(int(15 * width), 30))
    width = max(width, measure_width([notes], _SMALL_FONT))
    height = bottom + bool(notes) * (0.12 + measure_height(notes, _SMALL_FONT))

    extent = width + 2 * _MARGIN, height + 2 * _MARGIN
    is_new_figure = ax is None
    ax = resolve_axes(ax, (extent[0] + _MARGIN, extent[1] + _MARGIN))
    available_size = np.array(ax.bbox.size) / ax.figure.dpi
    scale = 1 if is_new_figure else min(1, *(available_size / extent))
    ax.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN))
    ax.set_aspect("equal")
    ax.set_axis_off()

    arms = rule.arms_.tolist()
    style: dict[str, Any] = {"ha": "center", "va": "center", "c": "k", **LITERAL}
    for i, arm in enumerate(nodes["arm"]):
        _draw_box(ax, centers[i], sizes[i], None if arm is None else arms.index(arm))
        ax.text(centers[i, 0], centers[i, 1], texts[i], size=scale * _FONT, **style)
    for node in nodes.iloc[1:].itertuples():
        _draw_arrow(ax, node, centers, sizes, top_down, scale)
    ax.text(0, bottom + 0.12, notes, size=scale * _SMALL_FONT, va="top", **LITERAL)
    return ax


def _format_node(node: Any, width: int) -> str:
    if node.condition is None:
        arm = wrap_label(format_arm(node.arm), 24)
        count = format_count(node.n_subjects, "subject")
        return f"{arm}\n{count}, {format_percent(node.share)}"
    # Prevent line breaks around comparison operators.
    condition = re.sub(r" ([<>]=?) ", rf"{_NBSP}\1{_NBSP}", node.condition)
    return wrap_label(condition, width).replace(_NBSP, " ")


def _lay_out_list(nodes: pd.DataFrame, is_leaf: Any, sizes: FloatArray) -> FloatArray:
    """Return node centers, with "yes" branches to the right and "no" branches down.

    Updates `sizes` in place, so that the boxes of a column have equal widths.
    """
    row = np.cumsum(is_leaf) - is_leaf
    column = np.zeros(len(nodes), dtype=int)
    for node in nodes.iloc[1:].itertuples():
        column[node.Index] = column[node.parent] + (node.branch == "yes")
    x, sizes[:, 0] = _stack_boxes(column, sizes[:, 0], 0.55)
    y, _ = _stack_boxes(row, sizes[:, 1], 0.2)
    # A vertical arrow requires more spacing than two adjacent leaves.
    return np.column_stack([x, y + 0.06 * row])


def _lay_out_tree(nodes: pd.DataFrame, is_leaf: Any, sizes: FloatArray) -> FloatArray:
    """Return node centers, with each split node centered above its two children.

    Updates `sizes` in place, so that the leaves have equal widths.
    """
    x, parent = np.zeros(len(nodes)), nodes["parent"].to_numpy()
    sizes[is_leaf, 0] = sizes[is_leaf, 0].max()
    spacing = max(sizes[is_leaf, 0].max(), sizes[:, 0].max() / 1.5) + 0.15
    x[is_leaf] = spacing * np.arange(is_leaf.sum())
    for node in np.flatnonzero(~is_leaf)[::-1]:
        x[node] = x[parent == node].mean()
    y, _ = _stack_boxes(nodes["depth"].to_numpy(), sizes[:, 1], 0.5)
    return np.column_stack([x - (x - sizes[:, 0] / 2).min(), y])


def _stack_boxes(index: Any, lengths: FloatArray, spacing: float) -> tuple[Any, Any]:
    """Return the center and length of each box's row or column, given its index."""
    max_lengths = pd.Series(lengths).groupby(index).max().to_numpy()
    centers = np.cumsum(max_lengths + spacing) - spacing - max_lengths / 2
    return centers[index], max_lengths[index]


def _draw_box(ax: Axes, center: FloatArray, size: FloatArray, arm: int | None) -> None:
    radius, face, edge = 0.01, "white", GRAY
    if arm is not None:
        radius, face, edge = 0.1, SeriesStyle(arm).tint, SeriesStyle(arm).color
    corner, shape = tuple(center - size / 2), f"round,pad=0,rounding_size={radius}"
    ax.add_patch(FancyBboxPatch(corner, size[0], size[1], shape, fc=face, ec=edge))


def _draw_arrow(
    ax: Axes, node: Any, centers: Any, sizes: Any, top_down: bool, scale: float
) -> None:
    pair = [node.parent, node.Index]
    is_horizontal = node.branch == "yes" and not top_down
    direction = np.array([1, 0] if is_horizontal else [0, 1])
    start, end = centers[pair] + np.array([[0.5], [-0.5]]) * sizes[pair] * direction
    if top_down:
        corner = np.array([end[0], end[1] - 0.3])
        xs, ys = [start[0], start[0], end[0]], [start[1], corner[1], corner[1]]
        ax.plot(xs, ys, color=GRAY, linewidth=1)
        start = corner
    arrow = {"arrowstyle": "-|>", "color": GRAY, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tuple(end), tuple(start), size=scale * _FONT, arrowprops=arrow)
    x, y = start + ([0.1, -0.09] if is_horizontal else [0.07, 0.13])
    ax.text(x, y, node.branch, size=scale * _SMALL_FONT, va="center")
