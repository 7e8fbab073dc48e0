"""Plot of the cross-validated risks and weights of a super learner's members."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from skitr.inference.distribution import ReferenceDistribution
from skitr.plotting.axes import (
    compute_figure_size,
    draw_intervals,
    draw_weight_bars,
    label_axes,
    label_rows,
    resolve_panels,
)
from skitr.plotting.validation import check_type
from skitr.regressors.super_learner.base import BaseSuperLearner
from skitr.utils.introspection import get_final_step


def plot_super_learner(model: Any, *, ax: Any = None) -> Any:
    """Draw each member's cross-validated risk and weight, in two panels.

    Parameters
    ----------
    model : fitted SuperLearner or SuperLearnerClassifier, or DataFrame
        Or a Pipeline that ends in one. The table of `cross_validate_super_learner`
        gives one panel, of risks, in which the ensemble is a row.
    ax : two Axes, or one for a table, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : array of two Axes, or one Axes for a table
        The risks and the weights.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Lasso, Ridge
    >>> from skitr import SuperLearner
    >>> from skitr.plotting import plot_super_learner
    >>> model = SuperLearner([("lasso", Lasso()), ("ridge", Ridge())], cv=3)
    >>> risks, weights = plot_super_learner(model.fit(*make_regression(60, 3)))
    """
    table = model = get_final_step(model)
    metric = "risk"
    if isinstance(model, BaseSuperLearner):
        check_is_fitted(model, "risk_table_")
        table = model.risk_table_
        metric = "Brier score" if is_classifier(model) else "mean squared error"
        metric = "log loss" if "log_loss" in model.method else metric
    expected = "a fitted SuperLearner, or the table of cross_validate_super_learner"
    check_type("model", model, is_pandas_dataframe(table) and "risk" in table, expected)
    table = table.sort_values("risk", kind="stable")
    is_finite = np.isfinite(table["risk"])
    names = [name if ok else f"{name} (failed)" for name, ok in is_finite.items()]
    n_panels = 1 + ("weight" in table)
    width, height = compute_figure_size(names, 2.2 + 2.2 * n_panels)
    panels = resolve_panels(
        ax, n_panels, (width, height + 0.2), sharey=True, width_ratios=[3, 2][:n_panels]
    )
    for panel in panels:
        label_rows(panel, names)
    value = table["risk"].where(is_finite)
    margin = ReferenceDistribution().compute_critical_value(0.95) * table["std_error"]
    intervals = table.assign(risk=value, ci_low=value - margin, ci_high=value + margin)
    draw_intervals(panels[0], intervals, "risk")
    interval_label = "\N{PLUS-MINUS SIGN} 1.96 standard errors (lower is better)"
    label_axes(panels[0], f"Held-out {metric}\n{interval_label}")
    if n_panels == 1:
        return panels[0]
    draw_weight_bars(panels[1], table["weight"], "Weight in the ensemble")
    return np.array(panels)
