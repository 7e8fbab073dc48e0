"""Uplift metrics and curves with confidence intervals, and their paired comparison."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.inference.effects import make_contrast_distribution, tabulate_estimates
from skitr.inference.estimate import Estimate
from skitr.metrics.inputs import parse_fraction, parse_metric_inputs
from skitr.metrics.uplift_ranking import UpliftRanking
from skitr.utils.messages import check_choice, check_level

METRICS = pd.Index(["qini", "auuc", "uplift_at_k"], name="metric")
_FRACTIONS = np.arange(1, 21) / 20


def evaluate_uplift(
    y: Any,
    scores: Any,
    *,
    reference: Any,
    k: float = 0.3,
    X: Any = None,
    level: float = 0.95,
) -> UpliftCurve:
    """Estimate the uplift metrics and curves of a ranking, with confidence intervals.

    The intervals treat the scores as fixed: they cover the metric of this ranking in
    the population, and omit the variation from fitting the scores.

    Parameters
    ----------
    y, scores, reference, X
        As in `qini_score`.
    k : float or int, default=0.3
        As in `uplift_at_k`.
    level : float, default=0.95
        The confidence level.

    Returns
    -------
    curve : UpliftCurve
        With `metrics`, `tabulate` and `compare`.

    Examples
    --------
    >>> from skitr.datasets import make_campaign
    >>> from skitr.metrics import evaluate_uplift
    >>> new = make_campaign(3000)
    >>> curve = evaluate_uplift(new.y, new.arm_means, reference="none")
    >>> bool(curve.metrics.loc["qini", "ci_low"] > 0)
    True
    """
    check_level(level)
    ranking = UpliftRanking(*parse_metric_inputs(y, scores, reference, X))
    return UpliftCurve(ranking, parse_fraction(k, ranking.data), level)


class UpliftCurve:
    """The uplift metrics and curves of one ranking, from `evaluate_uplift`.

    Every table has the columns ``estimate``, ``std_error``, ``ci_low``, ``ci_high`` and
    ``p_value`` (two-sided, against 0). Estimates are in the outcome's units, positive
    for a benefit even where lower outcomes are better, and net of any `min_benefit`.

    Attributes
    ----------
    metrics : DataFrame
        The rows ``qini``, ``auuc`` and ``uplift_at_k``.
    random_uplift : float
        The uplift of random scores: the average effect, and with several arms its mean
        over those other than the reference.
    k : float
        The fraction of subjects in ``uplift_at_k``.
    level : float
        The confidence level.
    outcome_name : str
        The outcome's name.

    Examples
    --------
    >>> from skitr.datasets import make_campaign
    >>> from skitr.metrics import evaluate_uplift
    >>> new = make_campaign(3000)
    >>> curve = evaluate_uplift(new.y, new.arm_means, reference="none")
    >>> curve.tabulate("qini").shape
    (20, 5)
    >>> reverse = evaluate_uplift(new.y, -new.arm_means, reference="none")
    >>> bool(curve.compare(reverse).loc["auuc", "ci_low"] > 0)
    True
    """

    def __init__(self, ranking: UpliftRanking, k: float, level: float) -> None:
        self._ranking, self._data, self.k, self.level = ranking, ranking.data, k, level
        self.outcome_name = ranking.data.outcome_name
        self.random_uplift = ranking.compute_mean(ranking.random_effect_scores)
        self._estimates = [
            Estimate.from_scores(ranking.compute_area_scores("qini"), self._data),
            Estimate.from_scores(ranking.compute_area_scores("auuc"), self._data),
            self._estimate_point("uplift", k),
        ]
        self.metrics = tabulate_estimates(self._estimates, METRICS, level=level)

    def tabulate(self, kind: str = "gain", fractions: Any = None) -> pd.DataFrame:
        """Estimate a curve, with pointwise intervals.

        Parameters
        ----------
        kind : {"gain", "qini", "uplift"}, default="gain"
            "uplift" is `uplift_at_k`. "gain" is that times the fraction: the uplift
            curve, whose area is the AUUC. "qini" is the gain minus that of random
            scores, and its area is the Qini coefficient.
        fractions : sequence of float, default=None
            The fractions of subjects treated. None means 0.05, 0.1, ..., 1.

        Returns
        -------
        table : DataFrame
            Indexed by fraction.
        """
        check_choice("kind", kind, ["gain", "qini", "uplift"])
        fractions = np.ravel(_FRACTIONS if fractions is None else fractions).tolist()
        index = [parse_fraction(k, self._data, "Each of fractions") for k in fractions]
        estimates = (self._estimate_point(kind, fraction) for fraction in index)
        return tabulate_estimates(
            estimates, pd.Index(index, name="fraction"), level=self.level
        )

    def compare(self, other: UpliftCurve) -> pd.DataFrame:
        """Estimate this ranking's metrics minus another's, paired by subject.

        Parameters
        ----------
        other : UpliftCurve
            From the same `y`, `reference` and `k`.

        Returns
        -------
        differences : DataFrame
            In the form of `metrics`; positive where this ranking is better.
        """
        if not isinstance(other, UpliftCurve):
            raise TypeError(
                f"other must come from evaluate_uplift; got {type(other).__name__}."
            )
        self._check_is_paired(other)
        pairs = zip(self._estimates, other._estimates, strict=True)
        return tabulate_estimates((a - b for a, b in pairs), METRICS, level=self.level)

    def __repr__(self) -> str:
        caption = (
            f"Benefit in {self.outcome_name}, with {100 * self.level:g}% intervals"
        )
        table = self.metrics.to_string(float_format="{:z.3g}".format)
        return f"{caption} (k = {self.k:g}):\n{table}"

    def _check_is_paired(self, other: UpliftCurve) -> None:
        first, second = ((each._ranking.reference, each.k) for each in (self, other))
        if first != second or not self._data.equals(other._data):
            raise ValueError(
                "The two curves differ in y, reference or k, so they cannot be paired. "
                "Evaluate both with the same arguments, in the same row order."
            )

    def _estimate_point(self, kind: str, fraction: float) -> Estimate:
        ranking = self._ranking
        scores = ranking.compute_uplift_scores(fraction)
        if kind == "qini":
            scores -= ranking.random_effect_scores
        if kind != "uplift":
            scores *= fraction
        weights = ranking.compute_top_weights(fraction)
        distribution = make_contrast_distribution(self._data, weights)
        return Estimate.from_scores(scores, self._data, distribution)
