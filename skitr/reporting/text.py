"""Formatting that the summaries of results share."""

import html
import math
import textwrap
from typing import Any

import numpy as np

NO_DIFFERENCE = "about the same"
INTERVAL_COLUMNS = ["estimate", "ci_low", "ci_high"]
_LINE_WIDTH = 80


def format_arm(arm: Any) -> str:
    """Format an arm's label for a sentence; a non-string label gets a prefix."""
    return arm.strip() if isinstance(arm, str) else f"arm {arm}"


def format_percent(share: float) -> str:
    """Format a proportion, as 0% or 100% only if that is exact."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def format_p_value(p_value: float) -> str:
    """Format a p-value to its Monte Carlo precision."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def count_decimals(magnitude: float) -> int:
    """Return the number of decimals that shows 2 digits of a positive number."""
    return max(1 - math.floor(math.log10(magnitude)), 0)


def format_number(number: float, decimals: int) -> str:
    """Format a number in fixed-point notation, without a negative zero."""
    return f"{number:z.{decimals}f}"


def format_interval(row: Any, decimals: int) -> str:
    """Format the `INTERVAL_COLUMNS` of a mapping, as in "1.0 (0.5 to 1.5)"."""
    if np.isnan(row["estimate"]):
        return "not estimable"
    estimate, low, high = (format_number(row[c], decimals) for c in INTERVAL_COLUMNS)
    bounds = "unbounded" if np.isinf(row["ci_high"]) else f"{low} to {high}"
    return f"{estimate} ({bounds})"


def format_gain(gain: float, decimals: int) -> str:
    """Format a gain as its magnitude and direction, unless it rounds to 0."""
    magnitude = format_number(abs(gain), decimals)
    if not float(magnitude):
        return NO_DIFFERENCE
    return f"{magnitude} {'better' if gain > 0 else 'worse'}"


def format_cost(cost: float) -> str:
    """Format a cost to three significant digits or whole units, without exponent."""
    if cost >= 100:
        return f"{cost:,.0f}"
    return np.format_float_positional(cost, 3, fractional=False, trim="-")


def wrap_text(paragraph: str) -> str:
    """Wrap a paragraph at the terminal width, keeping its line breaks."""
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, paragraph.splitlines()))


class SummaryHTMLMixin:
    """Makes a notebook display a result's `summary()`."""

    def _repr_html_(self) -> str:
        text = html.escape(self.summary())  # type: ignore[attr-defined]
        return f'<pre style="white-space: pre-wrap">{text}</pre>'
