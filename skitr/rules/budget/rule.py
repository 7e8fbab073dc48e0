"""The budget-constrained rule around a Q-learner."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skitr.data.cost import compute_remaining_budget, get_costs
from skitr.data.recommendations import predict_arm_indices
from skitr.data.treatment_data import TreatmentData
from skitr.resampling.folds import check_can_be_split
from skitr.resampling.shortcuts import register_block_shortcut
from skitr.rules.base import BaseRule
from skitr.rules.budget.allocation import solve_knapsack
from skitr.rules.budget.convex_hull import MAX_JITTER, ConvexHull
from skitr.rules.budget.cost_lookup import CostLookup
from skitr.rules.budget.row_hash import hash_rows
from skitr.rules.budget.shadow_price import SpendBias, find_shadow_price
from skitr.rules.effects import DelegatedEffectsMixin
from skitr.rules.q_learner import validate_effect_model
from skitr.utils.dataframes import check_table
from skitr.utils.fitting import draw_seed
from skitr.utils.isolation import call_isolated
from skitr.utils.types import Estimator, FloatArray, Labels, Seed, Table, Target
from skitr.utils.validation import RowAligner

_MAX_UNSPENT_FRACTION = 0.1


class BudgetedRule(DelegatedEffectsMixin, BaseRule):
    r"""Recommend the arms that maximize the predicted gain within a budget.

    `predict` decides for each subject independently, by
    :math:`\arg\max_a \hat Q(x, a) - \lambda\, c(x, a)` with a learned shadow price
    :math:`\lambda`. It satisfies the budget on the training rows, and in expectation on
    new subjects from the same population. A particular sample may cost more.

    `allocate` divides a total among a fixed set of subjects, and never exceeds it.

    Parameters
    ----------
    q_learner : QLearner, meta-learner or StackedRule, or a Pipeline, default=None
        Predicts the effect of each arm. None means ``QLearner()``. It is fitted
        six times: on all rows, and on five folds that set the price.
    budget : float
        The mean cost per subject, counting those who get a free arm, in the units of
        ``make_target(cost=)``. For 5,000 to spend on 20,000 subjects it is 0.25.
        With sampling weights, it is the weighted mean.
    cost_function : callable, default=None
        Takes X and returns costs in a form that `make_target` accepts; `fit` checks
        that they are those in y. It is needed only if a cost differs by subject and
        is not itself a column of X.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the tie-breaking, and any unseeded part of `q_learner`.

    Attributes
    ----------
    price_ : float
        The minimum predicted gain per unit of cost. It is 0 if the budget does not
        bind, and infinite if every subject gets their cheapest arm.
    expected_spend_ : float
        The estimated mean cost of `predict` on new subjects; at most `budget`.
    q_learner_ : rule or Pipeline
        Fitted on all rows.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered.

    Examples
    --------
    >>> from skitr import BudgetedRule, QLearner
    >>> from skitr.datasets import make_campaign
    >>> past, new = make_campaign(3000), make_campaign(1000, random_state=1)
    >>> rule = BudgetedRule(QLearner("linear"), budget=0.3).fit(past.X, past.y)
    >>> round(rule.expected_spend_, 1)
    0.3
    >>> arms = rule.allocate(new.X, total=300)
    >>> 299 < rule.cost_of(new.X, arms).sum() <= 300
    np.True_
    """

    supports_sample_weight = True

    def __init__(
        self,
        q_learner: Estimator | None = None,
        *,
        budget: float,
        cost_function: Callable[[Any], Any] | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.q_learner = q_learner
        self.budget = budget
        self.cost_function = cost_function
        self.random_state = random_state

    def allocate(
        self, X: Any, *, total: float | None = None, cost: Any = None
    ) -> Labels:
        """Divide a total among these subjects, to maximize the predicted gain.

        The total is never exceeded, so a subject's arm depends on the others in X.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.
        total : float, default=None
            The maximum total cost. None means ``budget * n_samples``.
        cost : mapping or table, default=None
            Their costs, as in `make_target`, if they have changed since `fit`.

        Returns
        -------
        arms : ndarray of shape (n_samples,)
            The arm labels.
        """
        check_is_fitted(self)
        X = check_table(self, X, reset=False)
        costs = self._cost_lookup.compute_costs(X, cost)
        total = self.budget * len(X) if total is None else total
        rewards = call_isolated(self.q_learner_, "decision_function", X)
        return np.asarray(self.arms_[solve_knapsack(rewards, costs, total, self._seed)])

    def cost_of(self, X: Any, arms: Any = None) -> FloatArray:
        """Return the cost of each subject's arm.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.
        arms : array-like of shape (n_samples,), default=None
            An arm for each subject. None means those of `predict`.

        Returns
        -------
        costs : ndarray of shape (n_samples,)
            In the units of ``make_target(cost=)``.
        """
        check_is_fitted(self)
        X = check_table(self, X, reset=False)
        RowAligner().check_indexes(X=X, arms=arms)
        rule = self if arms is None else lambda X: arms
        arm = predict_arm_indices(rule, X, self.arms_)
        return self._cost_lookup.compute_costs(X)[np.arange(len(X)), arm]

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        self._seed = seed = draw_seed(self.random_state)
        q_learner = validate_effect_model(self.q_learner, "q_learner", seed)
        costs = get_costs(y, data.arms)
        weights = data.relative_weights
        min_spend = float(np.average(costs.min(axis=1), weights=weights))
        slack = compute_remaining_budget("budget", self.budget, min_spend)
        self._cost_lookup = CostLookup(self.cost_function, X, y, data.arms)
        check_can_be_split(data)

        cache = self._get_fit_cache(X, y)
        self.q_learner_ = cache.fit(q_learner)
        fit_spend_bias = partial(
            SpendBias.from_cross_fit, q_learner, X, y, data, costs, seed
        )
        spend_bias = cache.get_or_compute((SpendBias, q_learner, seed), fit_spend_bias)
        hull = ConvexHull(call_isolated(self.q_learner_, "decision_function", X), costs)
        price, spend, unspent = find_shadow_price(
            hull, hash_rows(X, seed), weights, slack, spend_bias
        )
        self.price_, self._min_price = price, hull.min_ratio
        self.expected_spend_ = min(min_spend + spend, float(self.budget))
        if unspent > _MAX_UNSPENT_FRACTION * slack:
            warnings.warn(
                f"predict will spend about {self.expected_spend_:.3g} of the budget of "
                f"{self.budget:.3g}: identical rows of X get the same arm, and the "
                "next set of them is too large. Use allocate, which can divide them.",
                stacklevel=5,
            )

    def _score_arms(self, X: Table) -> FloatArray:
        costs = self._cost_lookup.compute_costs(X)
        extra = costs - costs.min(axis=1, keepdims=True)
        price = self.price_ * (1 + MAX_JITTER * hash_rows(X, self._seed))
        # Prefer the cheaper of two equal arms, even if the budget does not bind.
        price = np.maximum(price, self._min_price)[:, None]
        penalty = np.multiply(price, extra, out=np.zeros_like(extra), where=extra > 0)
        return np.asarray(
            call_isolated(self.q_learner_, "decision_function", X) - penalty
        )

    def _get_effect_estimator(self) -> Estimator:
        return self.q_learner_

    def _get_input_estimator(self) -> Estimator | None:
        return self.q_learner


def has_budget(value: Any) -> bool:
    """Return whether a rule is, wraps or searches over a `BudgetedRule`."""
    if isinstance(value, BudgetedRule):
        return True
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(map(has_budget, value))


# A shadow price is valid only for the fitted model that it was computed from.
register_block_shortcut(BudgetedRule)
