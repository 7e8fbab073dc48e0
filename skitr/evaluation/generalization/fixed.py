"""The performance of a fixed classifier or rule on test data."""

from typing import Any

from skitr.data.target import is_target
from skitr.evaluation.fixed_value import evaluate_rule
from skitr.evaluation.generalization.inputs import (
    check_groups_in_target,
    check_no_min_benefit,
    parse_classification_problem,
)
from skitr.evaluation.generalization.results import Performance, describe_estimand
from skitr.inference.variance import compute_variance_of_mean
from skitr.utils.messages import check_level

_ESTIMAND = "The {} of this very {} in the population that these rows come from."


def fixed_interval(
    rule: Any, X: Any, y: Any, *, groups: Any = None, level: float = 0.95
) -> Performance:
    """Estimate the error of a fixed classifier, or the value of a fixed rule.

    The rows must be independent of its training data. An error gets the exact
    Clopper-Pearson interval, or a cluster-robust one if there are groups. A value gets
    the estimate and interval of `evaluate_rule`.

    Parameters
    ----------
    rule : fitted classifier or rule, or callable
        A callable takes X and returns a class or arm label per row.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates.
    y : array-like or target of shape (n_samples,)
        Class labels, or a target from `make_target`. Any number of classes or arms.
    groups : array-like of shape (n_samples,), default=None
        Cluster labels. A target contains its own.
    level : float, default=0.95
        The confidence level.

    Returns
    -------
    result : Performance
        With `estimate`, `ci_low`, `ci_high` and `summary()`.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import fixed_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(400, delta=0.25)
    >>> result = fixed_interval(lambda X: np.sign(X["x"] - 1), data.X, data.y)
    >>> bool(result.ci_low < data.linear_error(-1, 1) < result.ci_high)
    True
    """
    if is_target(y):
        check_groups_in_target(y, groups)
        check_no_min_benefit(y)
        result = evaluate_rule(rule, X, y, level=level)
        sentence = _ESTIMAND.format("value", "rule")
        estimand = describe_estimand(sentence, y, result._nuisance.data)
        interval = result.ci_low, result.ci_high
        return Performance("value", result.value, *interval, level, estimand)
    check_level(level)
    problem = parse_classification_problem(X, y, groups)
    decisions = problem.predict_decisions(rule, problem.X)
    losses, codes = problem.compute_losses(decisions), problem.groups
    error = float(losses.mean())
    variance = 0.0 if codes is None else compute_variance_of_mean(losses, codes)
    interval = problem.compute_interval(decisions, error, variance, level)
    estimand = _ESTIMAND.format("error", "classifier")
    return Performance("error", error, *interval, level, estimand)
