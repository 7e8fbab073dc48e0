"""Plots of a composite outcome's weights, R² and variable importance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from narwhals.dependencies import is_pandas_dataframe

from skitr.composite.nested_r2 import CompositeR2
from skitr.plotting.axes import (
    compute_figure_size,
    draw_intervals,
    draw_weight_bars,
    label_axes,
    label_rows,
    resolve_axes,
)
from skitr.plotting.style import GRAY, ORANGE, format_truncation_note
from skitr.plotting.validation import check_type
from skitr.utils.introspection import get_final_step
from skitr.utils.messages import check_count

_EXPECTED_R2 = "the result of cross_validate_composite"


def plot_composite_weights(composite: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the weight of each standardized outcome in a composite.

    Parameters
    ----------
    composite : fitted CompositeOutcome or CompositeRule, or CompositeR2
        The last, from `cross_validate_composite`, shows the weights' variability:
        a marker per fold, and a bar for their mean.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import CompositeOutcome
    >>> from skitr.datasets import make_six_outcomes
    >>> from skitr.plotting import plot_composite_weights
    >>> cohort = make_six_outcomes(200)
    >>> ax = plot_composite_weights(CompositeOutcome(Ridge()).fit(cohort.X, cohort.Y))
    """
    composite, label = get_final_step(composite), "Weight of the standardized outcome"
    by_fold = isinstance(composite, CompositeR2)
    if by_fold:
        weights = composite.fold_weights.mean()
        label += "\n(a dot for each fold, and their mean)"
    else:
        is_fitted = hasattr(composite, "standardized_weights_")
        expected = "a fitted CompositeOutcome or CompositeRule, or " + _EXPECTED_R2
        check_type("composite", composite, is_fitted, expected)
        weights = pd.Series(composite.standardized_weights_, composite.outcome_names_)
    ax = resolve_axes(ax, compute_figure_size(weights.index))
    label_rows(ax, weights.index)
    draw_weight_bars(ax, weights, label, composite.fold_weights.max() if by_fold else 0)
    if by_fold:
        folds = composite.fold_weights.to_numpy()
        rows = np.linspace(-0.2, 0.2, len(folds))[:, None] + np.arange(len(weights))
        ax.plot(folds.ravel(), rows.ravel(), "o", color=GRAY, ms=2.5, clip_on=False)
    return ax


def plot_composite_r2(result: CompositeR2, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out R² of each outcome and composite, with its interval.

    Parameters
    ----------
    result : CompositeR2
        From `cross_validate_composite`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The composites are diamonds, below the single outcomes.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import CompositeOutcome, cross_validate_composite
    >>> from skitr.datasets import make_six_outcomes
    >>> from skitr.plotting import plot_composite_r2
    >>> data, composite = make_six_outcomes(200), CompositeOutcome(Ridge())
    >>> result = cross_validate_composite(composite, data.X, data.Y, cv=3)
    >>> ax = plot_composite_r2(result)
    """
    check_type("result", result, isinstance(result, CompositeR2), _EXPECTED_R2)
    table = result.table
    ax = resolve_axes(ax, compute_figure_size(table.index))
    is_outcome = table.index.isin(result.fold_weights.columns)
    draw_intervals(ax, table, "r2", is_outcome)
    draw_intervals(ax, table, "r2", ~is_outcome, color=ORANGE, marker="D")
    ax.axvline(0, color=GRAY, linewidth=0.8, zorder=1)
    label_rows(ax, table.index)
    label_axes(ax, "Held-out R², with confidence interval")
    return ax


def plot_importance(
    table: pd.DataFrame, *, max_features: int = 40, ax: Axes | None = None
) -> Axes:
    """Draw the decrease in R² when each variable, or group of variables, is omitted.

    Parameters
    ----------
    table : DataFrame
        From `variable_importance`.
    max_features : int, default=40
        The maximum number of rows. The axis label reports any truncation.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        Rows are in descending order of importance.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import CompositeOutcome, variable_importance
    >>> from skitr.datasets import make_six_outcomes
    >>> from skitr.plotting import plot_importance
    >>> data, composite = make_six_outcomes(200), CompositeOutcome(Ridge())
    >>> table = variable_importance(composite, data.X, data.Y, features=["x1"], cv=3)
    >>> ax = plot_importance(table)
    """
    is_table = is_pandas_dataframe(table) and "importance" in table
    check_type("table", table, is_table, "the result of variable_importance")
    check_count("max_features", max_features, 1)
    top = table.nlargest(max_features, "importance")
    ax = resolve_axes(ax, compute_figure_size(top.index))
    draw_intervals(ax, top, "importance")
    ax.axvline(0, color=GRAY, linewidth=0.8, zorder=1)
    label_rows(ax, top.index)
    label = "Fall in R² without it, with confidence interval"
    if table.columns.name:
        label += f"\n({table.columns.name})"
    label_axes(ax, label + format_truncation_note(len(top), len(table)))
    return ax
