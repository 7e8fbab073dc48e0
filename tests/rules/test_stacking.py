from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    FixedRule,
    QLearner,
    StackedRule,
    XLearner,
    make_target,
    predict_effects,
)
from skitr.nuisance.outcome.per_arm import PerArmModel
from skitr.rules import stacking
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.rules.meta_learners.support import LeastSquares
from tests.support import FailingRegressor, make_mixed_trial, make_numeric_trial

MEMBERS = {"ols": QLearner(LeastSquares()), "ridge": QLearner(LeastSquares(30.0))}


class FailingRefitRegressor(LeastSquares):
    def fit(self, X, y, sample_weight=None):
        if len(X) >= 20:
            raise RuntimeError("too many rows")
        return super().fit(X, y, sample_weight)


def make_stack(members=MEMBERS, cv=2):
    return StackedRule(members, outcome_model=LeastSquares(), cv=cv)


class TestStackedRule(RuleContract):
    rule = make_stack()
    accepts_mixed_frames = False

    def test_jackknife_has_no_outcome_leakage(self):
        assert_no_leakage(self.rule, *self.make_trial(n=16, n_arms=2), rows=(0,))


@pytest.mark.parametrize("n_arms", [2, 3, 4])
def test_risks_and_weights_match_a_manual_loop(n_arms):
    rng = np.random.default_rng(n_arms)
    X, arm = rng.normal(size=(160, 8)), rng.permutation(160) % n_arms
    outcome = 0.5 * arm * X[:, 0] + rng.normal(size=160)
    weights = rng.uniform(1, 3, 160)
    y = make_target(
        outcome,
        arm,
        propensity=np.full((160, n_arms), 1 / n_arms),
        sample_weight=weights,
    )
    stack = make_stack(cv=KFold(4)).fit(X, y)

    first, second = np.empty((2, 160, n_arms))
    for train, test in KFold(4).split(X):
        first[test], second[test] = (
            clone(rule).fit(X[train], y[train]).predict_outcomes(X[test])
            for rule in MEMBERS.values()
        )
    scores = first + n_arms * np.eye(n_arms)[arm] * (outcome[:, None] - first)

    def compute_risk(weight):
        errors = (scores - weight * first - (1 - weight) * second).T
        losses = np.mean([(a - b) ** 2 for a, b in combinations(errors, 2)], axis=0)
        return np.average(losses, weights=weights)

    assert_allclose(stack.risk_table_["risk"], [compute_risk(1), compute_risk(0)])
    weight = minimize_scalar(compute_risk, bounds=(0, 1)).x
    assert_allclose(stack.weights_, [weight, 1 - weight], atol=1e-4)
    first, second = (predict_effects(r, X, reference=1) for r in stack.rules_.values())
    expected = weight * first + (1 - weight) * second
    assert_allclose(stack.predict_effects(X, reference=1), expected, atol=1e-3)


@pytest.mark.parametrize("regressor", [FailingRegressor(), FailingRefitRegressor()])
def test_failed_member_is_reported_and_left_out(regressor):
    X, y = make_numeric_trial()
    with pytest.warns(FitFailedWarning, match="'broken' failed") as caught:
        stack = make_stack({"broken": QLearner(regressor)} | MEMBERS).fit(X, y)
    assert caught[0].filename == __file__
    assert stack.weights_["broken"] == 0
    assert "Error" in stack.risk_table_.loc["broken", "failure"]
    assert list(stack.rules_) == list(MEMBERS)
    expected = make_stack().fit(X, y).decision_function(X)
    assert_array_equal(stack.decision_function(X), expected)


def test_fit_raises_if_all_members_fail():
    with pytest.raises(RuntimeError, match="too many rows"):
        make_stack({"only": QLearner(FailingRefitRegressor())}).fit(
            *make_numeric_trial()
        )


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({}, ValueError, "rules must list one or more"),
        ([QLearner()], ValueError, "rules must list one or more"),
        ({"cv": QLearner()}, ValueError, "Rename the members"),
        ({"ridge": Ridge()}, TypeError, "predicts outcomes, not arms"),
        ({"fixed": FixedRule()}, TypeError, "must predict effects"),
    ],
)
def test_fit_rejects_invalid_members(members, error, message):
    with pytest.raises(error, match=message):
        make_stack(members).fit(*make_numeric_trial())


def test_set_params_reaches_and_drops_members():
    members = MEMBERS | {"scaled": make_pipeline(StandardScaler(), MEMBERS["ols"])}
    stack = clone(make_stack(members)).set_params(ols="drop", ridge__estimator__alpha=5)
    stack.fit(*make_numeric_trial())
    assert stack.weights_.index.tolist() == ["ridge", "scaled"]
    assert stack.rules_["ridge"].estimators_[0].alpha == 5


def test_default_members_learn_from_a_raw_table():
    X, y = make_mixed_trial(150)
    stack = StackedRule(cv=2).fit(X, y)
    effects = stack.predict_effects(X, reference="control")
    assert np.corrcoef(effects[:, 1], X["v0"])[0, 1] > 0.9
    assert stack.weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize(("signal", "is_significant"), [(0.22, False), (1.0, True)])
def test_member_needs_significant_improvement_over_default_q_learner(
    signal, is_significant
):
    rng = np.random.default_rng(1)
    X, arm = rng.normal(size=(400, 1)), rng.permutation(400) % 2
    y = make_target(
        signal * arm * X[:, 0] + rng.normal(size=400), arm, propensity="randomized"
    )
    constant = QLearner(DummyRegressor())
    free = make_stack({"first": constant, "second": MEMBERS["ridge"]}).fit(X, y)
    assert free.weights_["second"] > 0.5
    with patch.dict(
        "skitr.rules.q_learner._BUILT_IN_MODELS",
        adaptive=lambda seed: PerArmModel(DummyRegressor()),
    ):
        members = {"first": QLearner(random_state=1), "second": MEMBERS["ridge"]}
        stack = make_stack(members).fit(X, y)
    share = stack.weights_["second"] / free.weights_["second"]
    assert (0.8 < share < 1) if is_significant else share == 0
    assert stack.weights_.sum() == pytest.approx(1)


def test_weights_do_not_depend_on_n_jobs():
    X, y = make_numeric_trial()
    with parallel_config("threading"):
        actual = make_stack().set_params(n_jobs=2).fit(X, y).risk_table_
    assert actual.equals(make_stack().fit(X, y).risk_table_)


def test_held_out_outcome_does_not_reach_members_through_pseudo_outcomes():
    X, y = make_numeric_trial(n_arms=2)
    outcome = np.where(np.arange(60) % 4 == 1, np.nan, y["outcome"])

    def predict_first_fold(first_outcome):
        target = make_target(
            [first_outcome, *outcome[1:]],
            y["treatment"],
            propensity="randomized",
            missing="at_random",
        )
        member = XLearner(LeastSquares(), outcome_model=LeastSquares())
        with patch.object(
            stacking, "_weight_members", wraps=stacking._weight_members
        ) as spy:
            make_stack({"x": member}, KFold(2)).fit(X, target)
        return spy.call_args.args[0]["x"][:30]

    assert_array_equal(predict_first_fold(0.0), predict_first_fold(100.0))
