from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

from skitr import (
    BaseRule,
    BudgetedRule,
    DecisionList,
    FixedRule,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    make_target,
)
from tests.support import make_numeric_trial, replace_target_outcome

OLS = QLearner(LinearRegression())
COST = {"control": 0, "drug": 1, "surgery": 2}
WEIGHTS = np.random.default_rng(0).lognormal(size=90)
RULES = [
    FixedRule(),
    *map(QLearner, ["linear", "gaussian_process", "forest", "boosting"]),
    DecisionList(OLS, width_reward=0.3, condition_cost=0.003),
    PolicyTree(OLS, 1),
    ResidualWeightedLearner(alpha=0.1),
    BudgetedRule(OLS, budget=0.5),
]


def make_trial(**options):
    propensity = dict.fromkeys(["drug", "surgery"], 1 / 3)
    return make_numeric_trial(90, 2, propensity=propensity, cost=COST, **options)


def make_two_population_trial(n=360):
    """The effect of "b" is x + 1 in a quarter of the rows, and otherwise -x - 1.

    That quarter has 90% of the weight, and X does not identify it.
    """
    rng = np.random.default_rng(0)
    x, is_b = rng.uniform(-3, 3, n), np.arange(n) % 2
    is_heavy = np.arange(n) // 2 % 4 == 0
    outcome = is_b * np.where(is_heavy, x + 1, -x - 1) + 0.1 * rng.normal(size=n)
    y = make_target(outcome, np.array(["a", "b"])[is_b], propensity={"a": 0.5})
    return pd.DataFrame({"x": x}), y, np.where(is_heavy, 27.0, 1.0)


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_fit_ignores_weight_scale_and_rows_of_weight_zero(rule):
    X, y = make_trial()
    kept = np.arange(90) % 9 > 0
    expected = clone(rule).fit(X[kept], y[kept], WEIGHTS[kept]).decision_function(X)
    y = make_trial(sample_weight=1000 * WEIGHTS * kept)[1]
    y = replace_target_outcome(y, np.where(kept, y["outcome"], -1e9))
    fitted = clone(rule).fit(X.mul(np.where(kept, 1, 1e6), axis=0), y)
    assert_allclose(fitted.decision_function(X), expected, atol=1e-9)


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_fit_with_equal_weights_equals_unweighted_fit(rule):
    X, y = make_trial()
    expected = clone(rule).fit(X, y).decision_function(X)
    fitted = clone(rule).fit(X, y, np.full(90, 0.7))
    assert_allclose(fitted.decision_function(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    "rule",
    [
        *map(QLearner, ["linear", "gaussian_process", "forest", "boosting"]),
        DecisionList(OLS),
        PolicyTree(OLS, 1),
        ResidualWeightedLearner(),
    ],
    ids=repr,
)
def test_fit_learns_optimal_rule_of_weighted_population(rule):
    X, y, weights = make_two_population_trial()
    X_new = pd.DataFrame({"x": np.linspace(-3, 3, 100)})
    optimal = np.where(X_new["x"] > -1, "b", "a")
    assert np.mean(clone(rule).fit(X, y, weights).predict(X_new) == optimal) > 0.85


def test_fixed_rule_selects_best_arm_of_weighted_population():
    X, y, weights = make_two_population_trial()
    assert (FixedRule().fit(X, y).arm_, FixedRule().fit(X, y, weights).arm_) == (
        "a",
        "b",
    )


@pytest.mark.parametrize("is_tree", [True, False])
def test_single_split_maximizes_weighted_reward(is_tree):
    X, y = make_trial()
    X, weights = X[["v0"]], np.where(X["v1"] < 0, 20.0, 1.0)
    if is_tree:
        rule = PolicyTree(OLS, 1, min_samples_leaf=1).fit(X, y, weights)
        rewards = rule.rewards_
    else:
        rule = DecisionList(OLS, 2, min_share=0, width_reward=0, condition_cost=0)
        X = make_trial()[0]
        rewards = rule.fit(X, y, weights).q_learner_.decision_function(X)
    candidates = [
        rewards[np.arange(90), np.where(X["v0"] <= threshold, *arms)]
        for threshold, arms in product(X["v0"], product(range(3), repeat=2))
    ]
    best = max(weights @ candidate for candidate in candidates)
    assert weights @ max(candidates, key=sum) < best
    assert weights @ (rewards * rule.decision_function(X)).sum(axis=1) >= best - 1e-9


def test_decision_list_assigns_arm_with_best_weighted_prediction():
    X, y = make_trial()
    rule, weights = DecisionList(OLS, 1), np.exp(-2 * X["v0"] + 2 * X["v1"])
    rewards = rule.fit(X, y, weights).q_learner_.decision_function(X)
    assert rule.clauses_[0].arm == (weights @ rewards).argmax()
    assert rule.clauses_[0].arm != rewards.sum(axis=0).argmax()


def test_budgeted_rule_spends_budget_in_weighted_population():
    X, y = make_numeric_trial(600, 2, 2, cost={"control": 0.5, "drug": 1.5})
    weights = np.where(X["v0"] > 0.5, 5.0, 1.0)
    rule = BudgetedRule(OLS, budget=0.8).fit(X, y, weights)
    assert 0.78 < np.average(rule.cost_of(X), weights=weights) <= 0.8
    assert rule.cost_of(X).mean() < 0.7


@pytest.mark.parametrize("structure", ["per_arm", "joint", "interactions"])
def test_integer_weights_in_target_equal_repeated_rows(structure):
    counts = np.arange(90) % 4
    rule, rows = QLearner(LinearRegression(), structure), np.arange(90).repeat(counts)
    X, y = make_trial()
    expected = clone(rule).fit(X.iloc[rows], y[rows])
    rule.fit(*make_trial(sample_weight=counts))
    assert_allclose(rule.predict_outcomes(X), expected.predict_outcomes(X))
    assert_array_equal(rule.predict(X), expected.predict(X))
    assert rule.outcome_mean_ == pytest.approx(expected.outcome_mean_)


def test_fit_rejects_weights_in_both_target_and_argument():
    with pytest.raises(ValueError, match="sample_weight was given twice"):
        FixedRule().fit(*make_trial(sample_weight=WEIGHTS), WEIGHTS)


def test_subclass_must_declare_sample_weight_support():
    class FirstArm(BaseRule):
        def _fit(self, X, y, data):
            self.weights_ = data.sample_weight

        def _score_arms(self, X):
            return np.zeros((len(X), 3))

    X, y = make_trial(sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match="set supports_sample_weight = True"):
        FirstArm().fit(X, y)
    FirstArm.supports_sample_weight = True
    assert_array_equal(FirstArm().fit(X, y).weights_, WEIGHTS)
