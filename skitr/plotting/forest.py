"""Forest plot of a table of treatment effects."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skitr.plotting.axes import (
    add_legend,
    compute_figure_size,
    draw_intervals,
    label_axes,
    label_rows,
    resolve_axes,
)
from skitr.plotting.style import GRAY, LITERAL, SeriesStyle, measure_width
from skitr.plotting.validation import check_type
from skitr.reporting.text import (
    INTERVAL_COLUMNS,
    count_decimals,
    format_arm,
    format_interval,
    format_p_value,
)

MAX_ROWS = 200
_SUBGROUP_LEVELS = ["variable", "subgroup", "arm"]
_MAX_RELATIVE_WIDTH = 4
_FONT_SIZE = 8.5
_COLUMN_PADDING = 0.2  # inches


def plot_forest(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw a forest plot: a row per effect, with its confidence interval.

    Beside it are the numbers, and any counts and interaction tests of the table; with
    several arms, the joint test. A dashed line marks the overall effect, and an
    arrowhead a truncated interval.

    Parameters
    ----------
    table : DataFrame
        From `estimate_subgroup_effects`, the `average_effects` of
        `evaluate_heterogeneity`, or any table with ``estimate``, ``ci_low`` and
        ``ci_high``, whose index labels the rows. Up to 200 rows.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr.plotting import plot_forest
    >>> effects = {"estimate": [1.0, 2.5], "ci_low": [-0.5, 1], "ci_high": [2.5, 4]}
    >>> ax = plot_forest(pd.DataFrame(effects, index=["diet", "drug"]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['diet', 'drug']
    """
    is_valid = isinstance(table, pd.DataFrame) and set(INTERVAL_COLUMNS) <= set(table)
    expected = f"a DataFrame with the columns {INTERVAL_COLUMNS}"
    check_type("table", table, is_valid, expected)
    if not 0 < len(table) <= MAX_ROWS:
        raise ValueError(
            f"table must have 1 to {MAX_ROWS} rows; got {len(table):,}. Select rows, "
            "as in table.loc[['age', 'sex']]."
        )
    rows = _arrange_rows(table)
    columns = _format_columns(rows, table.attrs.get("level"))
    widths = [
        _COLUMN_PADDING + measure_width([header, *cells], _FONT_SIZE)
        for header, cells in columns.items()
    ]
    width, height = compute_figure_size(rows["label"], 3.6 + sum(widths))
    ax = resolve_axes(ax, (width, height + 0.5))
    _draw_effects(ax, rows)
    label_rows(ax, rows["label"].tolist())
    ax.grid(False)
    ax.locator_params(axis="x", nbins=6)
    for label, is_heading in zip(ax.get_yticklabels(), rows["is_heading"], strict=True):
        label.set_fontweight("bold" if is_heading else "normal")
    label_axes(ax, table.attrs.get("effect_label", "Effect"), width=48)
    for (header, cells), offset in zip(columns.items(), np.cumsum(widths), strict=True):
        _draw_column(ax, header, cells, offset)
    return ax


def _arrange_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the plot's rows, with a `label`, a `series` and any headings."""
    records: list[dict[Any, Any]] = []
    has_subgroups = list(table.index.names) == _SUBGROUP_LEVELS
    has_several_arms = has_subgroups and len(table.index.unique("arm")) > 1
    test = "joint_interaction_p_value" if has_several_arms else "interaction_p_value"
    previous: tuple[Any, ...] = (None, None)
    for key, record in zip(table.index, table.to_dict("records"), strict=True):
        if not has_subgroups:
            label = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
            label = format_arm(key) if table.index.name == "arm" else label
            records.append(record | {"label": label, "series": "", "is_heading": False})
            continue
        variable, subgroup, arm = key
        # The overall row has its variable's name, and needs no separate heading.
        is_heading = variable == "overall"
        if variable != previous[0] and not is_heading:
            heading = {"label": str(variable), "is_heading": True}
            records.append(heading | {"interaction": record.get(test, np.nan)})
        label = "" if key[:2] == previous else str(subgroup)
        if label and not pd.isna(recommended := record.get("recommended")):
            label += f" (rule: {format_arm(recommended)})"
        record |= {"series": format_arm(arm)}
        records.append(record | {"label": label, "is_heading": is_heading})
        previous = key[:2]
    return pd.DataFrame(records)


def _draw_effects(ax: Axes, rows: pd.DataFrame) -> None:
    ax.axvline(0, color=GRAY, linewidth=0.9, zorder=1)
    is_bounded = np.isfinite(rows[INTERVAL_COLUMNS]).all(axis=1)
    intervals, entries = rows[INTERVAL_COLUMNS].where(is_bounded), []
    for index, name in enumerate(rows["series"].dropna().unique()):
        style, mask = SeriesStyle(index), rows["series"] == name
        options = {"color": style.color, "marker": style.marker}
        points = draw_intervals(ax, intervals, "estimate", mask.to_numpy(), **options)
        entries.append((points, name))
        for row in np.flatnonzero(mask & ~is_bounded & rows["estimate"].notna()):
            ax.axhline(int(row), color=style.color, linestyle=":", linewidth=1.5)
        # The overall effect is what each subgroup should be compared with.
        for value in rows["estimate"][mask & rows["is_heading"]].dropna():
            ax.axvline(value, color=style.color, linestyle="--", lw=0.8, zorder=1)
    _truncate_wide_intervals(ax, intervals)
    if len(entries) > 1:
        location = {"loc": "lower left", "bbox_to_anchor": (0, 1)}
        add_legend(ax, entries, ncols=2, **location)


def _truncate_wide_intervals(ax: Axes, intervals: pd.DataFrame) -> None:
    """Keep outlying intervals from setting the x limits, and mark their cut ends."""
    widths = intervals["ci_high"] - intervals["ci_low"]
    is_wide = widths > _MAX_RELATIVE_WIDTH * widths.median()
    shown = pd.concat([intervals[~is_wide].stack(), intervals["estimate"]])
    low, high = min(0, shown.min()), max(0, shown.max())
    if not is_wide.any() or low == high:
        return
    left, right = low - 0.1 * (high - low), high + 0.1 * (high - low)
    ax.set_xlim(left, right)
    for x, marker, is_cut in [
        (left, "<", intervals["ci_low"] < left),
        (right, ">", intervals["ci_high"] > right),
    ]:
        rows = np.flatnonzero(is_cut)
        ax.plot([x] * len(rows), rows, marker, color=GRAY, markersize=5, clip_on=False)


def _format_columns(rows: pd.DataFrame, level: float | None) -> dict[str, list[str]]:
    """Return the cells of each text column, keyed by its header."""
    widths = (rows["ci_high"] - rows["ci_low"]).to_numpy() / 2
    widths = widths[np.isfinite(widths) & (widths > 0)]
    decimals = count_decimals(widths.min()) if len(widths) else 2
    formatters: dict[str, Any] = {}
    for side in ["arm", "reference"]:
        if f"n_{side}" in rows:
            unit = "events/n" if f"events_{side}" in rows else "n"
            formatters[f"{side.title()}\n{unit}"] = lambda row, side=side: "/".join(
                f"{row[name]:,.0f}"
                for name in [f"events_{side}", f"n_{side}"]
                if name in row
            )
    header = f"Effect\n({100 * level:g}% CI)" if level else "Effect (CI)"
    formatters[header] = lambda row: format_interval(row, decimals)
    records = rows.to_dict("records")
    columns = {
        header: ["" if pd.isna(row["series"]) else formatter(row) for row in records]
        for header, formatter in formatters.items()
    }
    if "interaction" in rows and rows["interaction"].notna().any():
        header = "Interaction" + "\n(all arms)" * (rows["series"].nunique() > 1)
        columns[header] = [
            "" if np.isnan(p) else format_p_value(p) for p in rows["interaction"]
        ]
    return columns


def _draw_column(ax: Axes, header: str, cells: list[str], offset: float) -> None:
    """Draw right-aligned text that ends `offset` inches to the right of the axes."""
    options: dict[str, Any] = {"textcoords": "offset points", "ha": "right", **LITERAL}
    options |= {"xytext": (72 * offset, 0), "size": _FONT_SIZE}
    ax.annotate(header, (1, 1), xycoords="axes fraction", va="bottom", **options)
    coordinates = ax.get_yaxis_transform()
    for row, cell in enumerate(cells):
        if cell:
            ax.annotate(cell, (1, row), xycoords=coordinates, va="center", **options)
