"""Uplift metrics: how well scores rank subjects by their benefit from treatment."""

from typing import Any

from skitr.metrics.inputs import parse_fraction, parse_metric_inputs
from skitr.metrics.scikit_uplift import compute_normalized_area
from skitr.metrics.uplift_ranking import Metric, UpliftRanking
from skitr.utils.messages import check_choice


def qini_score(
    y: Any,
    scores: Any,
    *,
    reference: Any,
    X: Any = None,
    normalization: str | None = None,
) -> float:
    """Compute the Qini coefficient: the AUUC of the scores minus that of random scores.

    Effects are estimated by inverse probability weighting (IPW), so propensities may be
    unequal or estimated. Tied scores get the mean over their orders. For confidence
    intervals and curves, see `evaluate_uplift`.

    Parameters
    ----------
    y : target of shape (n_samples,)
        From `make_target`, for subjects that the scores were not fitted on.
    scores : array-like of shape (n_samples, n_arms), (n_samples,) for two arms, or rule
        Priorities: the highest is treated first. An array has a column per sorted arm,
        and a DataFrame's columns are named by arm. A treated subject gets the arm with
        their highest score, other than `reference`, and is ranked by that score minus
        the reference's. Where lower outcomes are better, negate predicted effects.
        A fitted rule, Pipeline or search ranks the rows of X by predicted benefit, in
        the right direction and net of `min_benefit`.
    reference : label
        The arm that untreated subjects get.
    X : DataFrame or array-like of shape (n_samples, n_features), default=None
        Covariates, for a rule or the models of a censored or missing outcome.
    normalization : {None, "scikit-uplift"}, default=None
        None gives the outcome's units per subject. "scikit-uplift" gives the value of
        its ``qini_auc_score``, and requires two arms, a binary outcome, constant
        propensities and no weights.

    Returns
    -------
    score : float
        Higher is better, also where lower outcomes are. Constant scores give 0.

    Examples
    --------
    >>> from skitr import make_target
    >>> from skitr.metrics import qini_score
    >>> y = make_target([1, 0, 0, 0], ["mail", "none"] * 2, propensity="randomized")
    >>> qini_score(y, [0.9, 0.9, 0.1, 0.1], reference="none")
    0.125
    """
    return _compute_area("qini", y, scores, reference, X, normalization)


def auuc_score(
    y: Any,
    scores: Any,
    *,
    reference: Any,
    X: Any = None,
    normalization: str | None = None,
) -> float:
    """Compute the area under the uplift curve (AUUC).

    The curve is the gain in the mean outcome of all subjects from treating the top
    fraction, net of any `min_benefit`. The area is its mean over all fractions.

    Parameters
    ----------
    y, scores, reference, X
        As in `qini_score`.
    normalization : {None, "scikit-uplift"}, default=None
        None gives the outcome's units per subject. "scikit-uplift" gives the value of
        its ``uplift_auc_score``, with the requirements in `qini_score`.

    Returns
    -------
    score : float
        Higher is better. Constant scores give half of the average effect.

    Examples
    --------
    >>> from skitr import make_target
    >>> from skitr.metrics import auuc_score
    >>> y = make_target([1, 0, 0, 0], ["mail", "none"] * 2, propensity="randomized")
    >>> auuc_score(y, [0.9, 0.9, 0.1, 0.1], reference="none")
    0.375
    """
    return _compute_area("auuc", y, scores, reference, X, normalization)


def uplift_at_k(
    y: Any, scores: Any, *, reference: Any, k: float = 0.3, X: Any = None
) -> float:
    """Compute the average benefit of treatment among the subjects with the top scores.

    It is their difference in mean outcome between the arms, weighted by the inverse
    propensity (the Hájek estimator), net of any `min_benefit`. If they lack an arm,
    that arm's mean over all subjects is used.

    Parameters
    ----------
    y, scores, reference, X
        As in `qini_score`.
    k : float or int, default=0.3
        The fraction of subjects, in (0, 1], or a row count above 1. Subjects that are
        tied at the threshold all count to the same fraction.

    Returns
    -------
    score : float
        In the outcome's units; positive for a benefit, also where lower is better.

    Examples
    --------
    >>> from skitr import make_target
    >>> from skitr.metrics import uplift_at_k
    >>> y = make_target([1, 0, 0, 0], ["mail", "none"] * 2, propensity="randomized")
    >>> uplift_at_k(y, [0.9, 0.8, 0.2, 0.1], reference="none", k=0.5)
    1.0
    """
    ranking = UpliftRanking(*parse_metric_inputs(y, scores, reference, X))
    fraction = parse_fraction(k, ranking.data)
    return ranking.compute_mean(ranking.compute_uplift_scores(fraction))


def _compute_area(
    metric: Metric, y: Any, scores: Any, reference: Any, X: Any, normalization: Any
) -> float:
    inputs = parse_metric_inputs(y, scores, reference, X)
    if normalization is not None:
        check_choice("normalization, unless None,", normalization, ["scikit-uplift"])
        return compute_normalized_area(metric, *inputs)
    ranking = UpliftRanking(*inputs)
    return ranking.compute_mean(ranking.compute_area_scores(metric))
