"""Gain curves of a rule learner by cross-fitting, and of a fitted rule on new data."""

from functools import partial
from typing import Any

import numpy as np

from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.positivity import check_positivity
from skitr.data.cost import compute_remaining_budget, get_costs
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.gain import predictions
from skitr.evaluation.gain.curve import GainCurve
from skitr.nuisance.evaluation_set import prepare_evaluation_set
from skitr.nuisance.out_of_fold import cross_fit_nuisance, predict_fold_rewards
from skitr.resampling.cross_fitting import ModelRole
from skitr.resampling.folds import make_k_fold
from skitr.rules.arguments import check_is_rule
from skitr.rules.q_learner import QLearner, validate_q_learner
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.messages import check_count, check_level
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, Seed, Table

_RULE = ModelRole("the rule")


def cross_validate_gain(
    rule: Estimator,
    X: Any,
    y: Any,
    *,
    max_budget: float | None = None,
    level: float = 0.95,
    n_repeats: int = 3,
    outcome_model: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> GainCurve:
    """Estimate a rule's gain at each budget: the cross-fitted Qini curve.

    In each of five folds, every budget is allocated by the rule's out-of-fold
    predictions, and evaluated with AIPW scores.

    Parameters
    ----------
    rule : QLearner or BudgetedRule, or a Pipeline or search around one
        The rule to learn. A `BudgetedRule`'s own budget is not used.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates known before treatment.
    y : target of shape (n_samples,)
        From `make_target`, with ``cost=``.
    max_budget : float, default=None
        The mean cost per subject at which the table and the area end. None means the
        cost of every subject's most expensive arm.
    level : float, default=0.95
        The confidence level.
    n_repeats : int, default=3
        The number of random five-fold splits, at least 2.
    outcome_model : QLearner, or a Pipeline that ends in one, default=None
        The AIPW nuisance model. In a randomized trial, misspecification adds variance
        but no bias. None means ``QLearner("linear")``, which is fast.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the splits, the band, and any unseeded part of `rule`.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    curve : GainCurve
        With `table`, `area`, `at`, `compare` and `summary`.

    Examples
    --------
    >>> from skitr import QLearner, cross_validate_gain
    >>> from skitr.datasets import make_campaign
    >>> past = make_campaign(6000)
    >>> curve = cross_validate_gain(QLearner("linear"), past.X, past.y, n_repeats=2)
    >>> bool(curve.at(0.5)["ci_low"] > 0)
    True
    """
    check_is_rule(rule, "rule")
    predictions.check_predicts_rewards(rule)
    check_count("n_repeats", n_repeats, 2)
    X, y, data, max_budget = _validate_inputs(X, y, max_budget, level, verbose)
    seed = draw_seed(random_state)
    rule = clone_with_seed(predictions.remove_budget(rule, seed), seed)
    nuisance, result = cross_fit_nuisance(
        _make_outcome_model(outcome_model, seed),
        X,
        y,
        data,
        cv=make_k_fold(data, seed, n_repeats=n_repeats),
        rules={_RULE: partial(predict_fold_rewards, rule)},
        workers=Workers(n_jobs, verbose),
    )
    folds, predicted = result.folds.assignments, result.predictions[_RULE]
    return GainCurve(y, data, nuisance, folds, predicted, max_budget, level, seed)


def evaluate_gain(
    rule: Any,
    X: Any,
    y: Any,
    *,
    max_budget: float | None = None,
    level: float = 0.95,
    outcome_model: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> GainCurve:
    """Estimate a fitted rule's gain at each budget, on new data.

    On the rule's training data the estimate is optimistic; use `cross_validate_gain`.

    Parameters
    ----------
    rule : fitted rule that predicts effects, Pipeline or search, or callable
        A callable takes X and returns higher-is-better predictions for every arm, in
        a form that ``cost=`` takes, such as ``{"control": 0, "treated": uplift}``.
        They rank the upgrades as they are, so subtract any `min_benefit` from them.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates of subjects that were not used to fit or select the rule.
    y : target of shape (n_samples,)
        From `make_target`, with ``cost=``.
    max_budget, level, outcome_model, n_jobs, random_state, verbose
        As in `cross_validate_gain`. The outcome model is cross-fitted on these rows.

    Returns
    -------
    curve : GainCurve
        With `table`, `area`, `at`, `compare` and `summary`.

    Examples
    --------
    >>> from skitr import evaluate_gain
    >>> from skitr.datasets import make_campaign
    >>> new = make_campaign(6000)
    >>> def predict_uplift(X):
    ...     return {"none": 0, "email": X["subscriber"], "coupon": X["discount_share"]}
    >>> curve = evaluate_gain(predict_uplift, new.X, new.y)
    >>> curve.table.shape
    (41, 9)
    """
    X, y, data, max_budget = _validate_inputs(X, y, max_budget, level, verbose)
    seed = draw_seed(random_state)
    model = _make_outcome_model(outcome_model, seed)
    predicted = predictions.predict_target_arms(rule, X, data.arms)
    cv, workers = make_k_fold(data, seed), Workers(n_jobs, verbose)
    nuisance, _ = cross_fit_nuisance(model, X, y, data, cv=cv, workers=workers)
    folds = np.zeros((1, len(data)), np.intp)
    return GainCurve(y, data, nuisance, folds, predicted[None], max_budget, level, seed)


def _validate_inputs(
    X: Any, y: Any, max_budget: float | None, level: float, verbose: bool | None
) -> tuple[Table, Any, TreatmentData, float]:
    check_level(level)
    with prepare_evaluation_set(X, y, verbose) as (X, y, complete_y):
        data = parse_training_target(complete_y, X)
        check_positivity(X, data)
    costs, weights = get_costs(y, data.arms), data.sample_weight
    if not np.ptp(costs, axis=1).any():
        raise ValueError(
            "All arms cost the same, so a budget has no effect. Use compare_rules, "
            "or correct make_target(cost=)."
        )
    if max_budget is None:
        max_budget = float(np.average(costs.max(axis=1), weights=weights))
    min_spend = float(np.average(costs.min(axis=1), weights=weights))
    if not 0 < compute_remaining_budget("max_budget", max_budget, min_spend) < np.inf:
        raise ValueError(
            f"max_budget must be finite, and above the {min_spend:.6g} that the "
            f"cheapest arms cost; got {max_budget!r}."
        )
    return X, y, data, float(max_budget)


def _make_outcome_model(model: Estimator | None, seed: int) -> Estimator:
    model = QLearner("linear") if model is None else model
    return validate_q_learner(model, "outcome_model", seed)
