"""Shared colors, markers, line styles and text measurement."""

import textwrap
from collections.abc import Iterable
from typing import Any

from matplotlib.colors import to_hex, to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

# Okabe and Ito's palette, with gray for black.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
_COLORS = (BLUE, ORANGE, GREEN, PINK, "#56b4e9", "#d55e00", "#f0e442", "#777777")
GRAY, LIGHT_GRAY = "#333333", "#e4e4e4"
# These lengths are coprime with len(_COLORS), so 50 arms have distinct styles.
_MARKERS = "os^DvPX<>"
_HATCHES = ("//", "..", "\\\\", "xx", "||", "--", "++")
_LINE_STYLES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))

# Text properties that disable mathtext and TeX in user-supplied labels.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class SeriesStyle:
    """The style of the k-th arm or curve."""

    def __init__(self, k: int) -> None:
        self.color = _COLORS[k % len(_COLORS)]
        red, green, blue = (0.7 + 0.3 * channel for channel in to_rgb(self.color))
        # A light background, for legible text and markers.
        self.tint = to_hex((red, green, blue))
        self.marker = _MARKERS[k % len(_MARKERS)]
        # Color alone distinguishes the first two arms.
        self.hatch = "" if k < 2 else _HATCHES[(k - 2) % len(_HATCHES)]
        linestyle = _LINE_STYLES[k % len(_LINE_STYLES)]
        self.line: dict[str, Any] = {"color": self.color, "linestyle": linestyle}
        self.band: dict[str, Any] = {"color": self.color, "alpha": 0.15, "linewidth": 0}


def wrap_label(name: Any, width: int = 36) -> str:
    """Wrap a label at `width` characters, without truncation."""
    return textwrap.fill(str(name), width, break_on_hyphens=False)


def measure_width(texts: Iterable[str], size: float | None = None) -> float:
    """Return the width of the longest line, in inches."""
    font = FontProperties(size=size)
    measure = text_to_path.get_text_width_height_descent
    lines = {line for text in texts for line in text.splitlines()}
    return max((measure(line, font, False)[0] for line in lines), default=0) / 72


def measure_height(text: str, size: float | None = None) -> float:
    """Return the height of a multiline text, in inches."""
    points = FontProperties(size=size).get_size_in_points()
    return (text.count("\n") + 1) * 1.25 * points / 72


def format_value_label(name: str, lower_is_better: bool) -> str:
    """Format the axis label for rule values, with the outcome's direction."""
    return f"Mean {name} ({'lower' if lower_is_better else 'higher'} is better)"


def format_truncation_note(n_drawn: int, n_rows: int) -> str:
    """Format the axis label suffix for a truncated table; empty if it is complete."""
    return f"\n(the {n_drawn} largest of {n_rows:,})" if n_drawn < n_rows else ""
