"""Plots of propensity overlap and covariate balance."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from skitr.evaluation.overlap.report import BALANCE_THRESHOLD, OverlapReport
from skitr.plotting.axes import (
    add_legend,
    compute_figure_size,
    label_axes,
    label_rows,
    resolve_axes,
)
from skitr.plotting.style import BLUE, GRAY, ORANGE, format_truncation_note
from skitr.plotting.validation import check_type
from skitr.utils.messages import check_count

_N_BINS = 40
_EXPECTED_REPORT = "the result of check_overlap"


def plot_overlap(report: OverlapReport, *, ax: Axes | None = None) -> Axes:
    """Draw each arm's propensity distribution, for its recipients and the others.

    Parameters
    ----------
    report : OverlapReport
        From `check_overlap`.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        A row per arm, with two normalized histograms on one scale: upward for the
        subjects who received the arm, and downward for the others.

    Examples
    --------
    >>> from skitr import check_overlap
    >>> from skitr.datasets import make_observational_study
    >>> from skitr.plotting import plot_overlap
    >>> study = make_observational_study(300)
    >>> ax = plot_overlap(check_overlap(study.X, study.frame["arm"], study.propensity))
    """
    check_type("report", report, isinstance(report, OverlapReport), _EXPECTED_REPORT)
    arms, propensity = report.arms.index, report.propensity.to_numpy()
    width, height = compute_figure_size(arms, 6.4)
    ax = resolve_axes(ax, (width, max(height, 0.9 + 0.95 * len(arms))))
    edges = np.linspace(0, min(1.0, 1.1 * propensity.max()), _N_BINS + 1)
    weights = report.sample_weight
    weights = np.ones(len(propensity)) if weights is None else weights
    for row, arm in enumerate(arms):
        received = (report.treatment == arm).to_numpy()
        up, down = (
            np.histogram(propensity[:, row], edges, weights=each / each.sum())[0]
            for each in (weights * received, weights * ~received)
        )
        scale = 0.46 / max(up.max(), down.max())
        style: dict[str, Any] = {"baseline": row, "fill": True, "linewidth": 0}
        above = ax.stairs(row - scale * up, edges, color=BLUE, **style)
        below = ax.stairs(row + scale * down, edges, color=ORANGE, **style)
    rows, min_propensity = np.arange(len(arms)), report.arms["min_propensity"]
    bounds = ax.vlines(min_propensity, rows - 0.46, rows + 0.46, GRAY, "--", lw=1)
    label_rows(ax, arms)
    ax.set_xlim(0, edges[-1])
    label_axes(ax, "Probability of the arm, given the covariates")
    entries = [(above, "received it (up)"), (below, "did not (down)")]
    add_legend(ax, [*entries, (bounds, "bound for overlap")])
    return ax


def plot_balance(
    report: OverlapReport, *, max_features: int = 40, ax: Axes | None = None
) -> Axes:
    """Draw each feature's standardized mean difference, before and after weighting.

    Parameters
    ----------
    report : OverlapReport
        From `check_overlap`.
    max_features : int, default=40
        The maximum number of rows: the largest differences, before or after weighting.
        The axis label reports any truncation.
    ax : Axes, default=None
        The target axes. None creates a figure sized to the content.

    Returns
    -------
    ax : Axes
        The axes of the plot; ``ax.figure`` is the figure.

    Examples
    --------
    >>> from skitr import check_overlap
    >>> from skitr.datasets import make_observational_study
    >>> from skitr.plotting import plot_balance
    >>> study = make_observational_study(300)
    >>> ax = plot_balance(check_overlap(study.X, study.frame["arm"], study.propensity))
    """
    check_type("report", report, isinstance(report, OverlapReport), _EXPECTED_REPORT)
    check_count("max_features", max_features, 1)
    differences = report.balance[["before", "after"]]
    order = np.argsort(-differences.max(axis=1).to_numpy(), kind="stable")
    top = differences.iloc[order[:max_features]]
    ax = resolve_axes(ax, compute_figure_size(top.index, 6))
    rows, (before, after) = np.arange(len(top)), top.to_numpy().T
    ax.hlines(rows, before, after, color="#aaaaaa", linewidth=1)
    entries = [
        (ax.plot(before, rows, "s", color=ORANGE, mfc="white")[0], "before weighting"),
        (ax.plot(after, rows, "o", color=BLUE)[0], "after weighting"),
    ]
    threshold = ax.axvline(BALANCE_THRESHOLD, color=GRAY, ls="--", lw=0.9)
    label_rows(ax, top.index)
    ax.set_xlim(left=-0.02 * ax.get_xlim()[1])
    label = "Largest standardized difference between two arms"
    label_axes(ax, label + format_truncation_note(len(top), len(differences)))
    add_legend(ax, [*entries, (threshold, "customary bound")])
    return ax
