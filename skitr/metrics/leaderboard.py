"""A table of rankings in the order of an uplift metric."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from skitr.inference.contrasts import compute_gain_intervals
from skitr.inference.effects import tabulate_estimates
from skitr.metrics.uplift_curve import METRICS, UpliftCurve
from skitr.utils.messages import check_choice


def make_leaderboard(
    curves: Mapping[Any, UpliftCurve], metric: str = "qini"
) -> pd.DataFrame:
    """Sort models by an uplift metric, and compare each with the best.

    Parameters
    ----------
    curves : mapping from name to UpliftCurve
        From `evaluate_uplift`, with the same `y`, `reference`, `k` and `level`.
    metric : {"qini", "auuc", "uplift_at_k"}, default="qini"
        The row of each curve's `metrics`.

    Returns
    -------
    table : DataFrame
        A row per model, best first, with the columns of `UpliftCurve.metrics`.
        ``difference`` is its estimate minus the best, paired by subject. The intervals
        from ``difference_ci_low`` to ``difference_ci_high`` are simultaneous over all
        pairs, so they allow for the selection of the best.

    Examples
    --------
    >>> from skitr.datasets import make_campaign
    >>> from skitr.metrics import evaluate_uplift, make_leaderboard
    >>> new = make_campaign(3000)
    >>> scores = {"reverse": -new.arm_means, "oracle": new.arm_means}
    >>> table = make_leaderboard(
    ...     {k: evaluate_uplift(new.y, s, reference="none") for k, s in scores.items()}
    ... )
    >>> table["difference_ci_high"].lt(0).to_dict()
    {'oracle': False, 'reverse': True}
    """
    check_choice("metric", metric, METRICS.tolist())
    level = _check_curves(curves)
    estimates = [curve._estimates[METRICS.get_loc(metric)] for curve in curves.values()]
    table = tabulate_estimates(estimates, pd.Index(curves, name="model"), level=level)
    table["difference"] = table["estimate"] - table["estimate"].max()

    # An estimate without degrees of freedom has no bounded difference either.
    bounds = np.tile([-np.inf, np.inf], (len(table), 1))
    best, is_bounded = int(table["estimate"].argmax()), np.isfinite(table["ci_low"])
    if is_bounded.iloc[best]:
        skewness, indices = np.zeros((len(table), 0)), range(len(table))
        finite = compute_gain_intervals(estimates, best, indices, skewness, level, 0)
        bounds[is_bounded] = finite[is_bounded]
    bounds[best] = 0
    table[["difference_ci_low", "difference_ci_high"]] = bounds
    return table.sort_values("estimate", ascending=False, kind="stable")


def _check_curves(curves: Any) -> float:
    """Raise unless the curves can be paired, and return their confidence level."""
    values = list(curves.values()) if isinstance(curves, Mapping) else []
    types = sorted({type(value).__name__ for value in values})
    if types != [UpliftCurve.__name__]:
        raise TypeError(
            "curves must map 1 or more names to results of evaluate_uplift; got "
            f"{type(curves).__name__} with values of the types {types}."
        )
    for curve in values[1:]:
        values[0]._check_is_paired(curve)
    if len(levels := sorted({float(curve.level) for curve in values})) > 1:
        raise ValueError(f"curves must have the same level; got {levels}.")
    return levels[0]
