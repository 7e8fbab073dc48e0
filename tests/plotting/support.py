"""Accessors and assertions for the artists of a figure."""

from itertools import combinations

import numpy as np
from matplotlib.collections import LineCollection


def get_row_labels(ax):
    return [label.get_text().replace("\n", " ") for label in ax.get_yticklabels()]


def get_legend_labels(ax):
    return [text.get_text().replace("\n", " ") for text in ax.get_legend().get_texts()]


def get_intervals(ax):
    """Return (estimate, low, high) per row, from top to bottom."""
    assert ax.yaxis_inverted()
    points = {
        y: x
        for line in ax.lines
        if line.get_marker() in "osD"
        for x, y in line.get_xydata()
    }
    bars = [c for c in ax.collections if isinstance(c, LineCollection)]
    limits = {s[0, 1]: s[:, 0] for c in bars for s in c.get_segments() if len(s)}
    return np.array([[points[row], *limits[row]] for row in sorted(limits)])


def assert_no_clipping_or_overlap(ax, texts=None):
    """Assert that no artist is clipped and no `texts` (default: y ticks) overlap."""
    figure = ax.figure
    figure.draw_without_rendering()
    content, bounds = figure.get_tightbbox(), figure.bbox_inches.padded(0.01)
    assert bounds.contains(*content.min)
    assert bounds.contains(*content.max)
    texts = ax.get_yticklabels() if texts is None else texts
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
