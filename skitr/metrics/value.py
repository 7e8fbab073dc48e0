"""A rule's estimated value as a scikit-learn scorer."""

from functools import partial
from typing import Any

from sklearn.utils.metadata_routing import MetadataRequest

from skitr.data.checks.rejected_score import RejectedScore
from skitr.data.checks.row_order import check_row_order
from skitr.data.sample_weight import add_sample_weight
from skitr.data.target import is_stage_target
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.isolation import isolate_input
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import Estimator


def value_scorer(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any = None
) -> float:
    """Score a fitted rule by its estimated value, for use as ``scoring=``.

    This is the rule's own `score`, a centered inverse probability weighted (IPW)
    estimate, for tools that require a callable.

    Parameters
    ----------
    estimator : fitted rule, or a Pipeline or search that ends in one
        The rule to score.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates of subjects that the rule was not fitted on.
    y : target of shape (n_samples,)
        From `make_target`.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights, for a y that has none. Metadata routing passes them
        without a request.

    Returns
    -------
    score : float
        The estimated value, negated where lower outcomes are better.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skitr import ArmKFold, QLearner, value_scorer
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> cv = ArmKFold(3)
    >>> cross_val_score(QLearner(), trial.X, trial.y, cv=cv, scoring=value_scorer).shape
    (3,)
    """
    # A search's own score would follow its scoring=, which may be something else.
    estimator = unwrap_estimator(estimator, pipelines=False).estimator
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if not is_stage_target(y):
        # Inside y, the weights pass through a Pipeline without a metadata request.
        y, weights = add_sample_weight(X, y, sample_weight, is_test_set=True), {}
    check_supervised_steps(estimator)
    # A Pipeline's steps may drop the index before the rule receives X.
    check_row_order(X, y)
    score = estimator.score(isolate_input(estimator, X), y, **weights)
    return score if isinstance(score, RejectedScore) else float(score)


def make_weight_request(owner: str) -> MetadataRequest:
    """Return a scorer's request for `sample_weight`; without it, none is routed."""
    request = MetadataRequest(owner=owner)
    request.score.add_request(param="sample_weight", alias=True)
    return request


value_scorer.get_metadata_routing = partial(make_weight_request, "value_scorer")  # type: ignore[attr-defined]
