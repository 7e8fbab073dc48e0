"""Behavior that the three meta-learners and StackedRule share."""

from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    BudgetedRule,
    CompositeOutcome,
    CompositeRule,
    DRLearner,
    GainScorer,
    JackknifeValueScorer,
    MultiStageRule,
    QLearner,
    ReceivedPropensity,
    RLearner,
    StackedRule,
    SurvivalOutcome,
    XLearner,
    compare_rules,
    cross_validate_gain,
    make_target,
)
from skitr.datasets import make_smart
from tests.rules.meta_learners.support import LeastSquares
from tests.support import FailingRegressor, make_mixed_trial, make_numeric_trial

OLS = LeastSquares()
LEARNERS = [
    DRLearner(OLS, outcome_model=QLearner(OLS), cv=2),
    RLearner(OLS, outcome_model=QLearner(OLS), cv=2),
    XLearner(OLS, outcome_model=QLearner(OLS)),
]
STACK = StackedRule({"dr": LEARNERS[0], "x": LEARNERS[2]}, outcome_model=OLS, cv=2)


def parametrize_rules(rules):
    return pytest.mark.parametrize("rule", rules, ids=lambda r: type(r).__name__)


def make_confounded_study(n, n_arms=3):
    """Return X, the arms, their propensities, noiseless outcomes and the true CATE."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 3))
    propensities = softmax(X[:, :n_arms], axis=1)
    arm = (rng.random((n, 1)) > propensities.cumsum(axis=1)).sum(axis=1)
    effects = np.column_stack([np.zeros(n), 2 * X[:, 0], 0.5 - X[:, 1]])[:, :n_arms]
    return X, arm, propensities, 3 * X[:, 1] + effects[np.arange(n), arm], effects


@parametrize_rules([*LEARNERS, STACK])
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_effects_keep_units_and_sign_and_arms_are_net_of_min_benefit(
    rule, lower_is_better
):
    X, arm, propensities, outcome, effects = make_confounded_study(90)
    y = make_target(
        outcome,
        arm,
        propensity=propensities,
        lower_is_better=lower_is_better,
        min_benefit={1: 0.3, 2: 0.7},
    )
    rule = clone(rule).fit(X, y)
    actual = rule.predict_effects(X, reference=2)
    assert_allclose(actual, effects - effects[:, [2]], atol=1e-6)
    rewards = (-effects if lower_is_better else effects) - [0, 0.3, 0.7]
    assert_array_equal(rule.predict(X), rewards.argmax(axis=1))


@parametrize_rules(LEARNERS[:2])
@pytest.mark.parametrize("is_received_only", [False, True])
def test_propensities_correct_a_misspecified_outcome_model(rule, is_received_only):
    X, arm, propensities, outcome, effects = make_confounded_study(12_000)
    if is_received_only:
        propensities = ReceivedPropensity(propensities[np.arange(len(X)), arm])
    y = make_target(outcome, arm, propensity=propensities)
    rule = clone(rule).set_params(outcome_model=DummyRegressor()).fit(X, y)
    errors = rule.predict_effects(X, reference=0) - effects
    assert np.sqrt(np.mean(errors**2)) < 0.15
    assert np.abs(errors.mean(axis=0)).max() < 0.1


@parametrize_rules([*LEARNERS, STACK])
def test_unequal_allocation_between_strata_does_not_confound(rule):
    rng = np.random.default_rng(0)
    X, stratum = rng.normal(size=(1500, 1)), rng.integers(2, size=1500)
    arm = (rng.random(1500) < np.where(stratum, 0.8, 0.3)).astype(int)
    y = make_target(5.0 * stratum + arm, arm, propensity="randomized", strata=stratum)
    effects = clone(rule).fit(X, y).predict_effects(X, reference=0)
    assert effects[:, 1].mean() == pytest.approx(1, abs=0.1)


@parametrize_rules([*LEARNERS, STACK])
def test_sample_weight_selects_the_population_and_zero_weight_has_no_effect(rule):
    rng = np.random.default_rng(0)
    X, (arm, is_responder) = rng.normal(size=(900, 1)), rng.integers(2, size=(2, 900))
    weights = np.where(is_responder, 9.0, 1.0) * (np.arange(900) % 7 > 0)
    outcome = np.where(weights > 0, arm * is_responder, 1e6)
    y = make_target(outcome, arm, propensity={1: 0.5})
    kept, folds = weights > 0, np.arange(900) % 2

    def predict(rows):
        splits = [
            (np.flatnonzero(folds[rows] != k), np.flatnonzero(folds[rows] == k))
            for k in (0, 1)
        ]
        fitted = clone(rule).set_params(**{"cv": splits} if hasattr(rule, "cv") else {})
        return fitted.fit(X[rows], y[rows], weights[rows]).predict_effects(
            X, reference=0
        )

    assert_allclose(predict(slice(None)), predict(kept))
    assert predict(kept)[:, 1].mean() == pytest.approx(0.9, abs=0.04)


@parametrize_rules([*LEARNERS, STACK])
def test_missing_outcomes_are_corrected(rule):
    X, arm, propensities, outcome, effects = make_confounded_study(600, 2)
    is_missing = np.random.default_rng(1).random(600) < 0.3 + 0.25 * X[:, 0]
    outcome = np.where(is_missing, np.nan, outcome)
    y = make_target(outcome, arm, propensity=propensities, missing="at_random")
    rule = clone(rule).fit(X, y)
    assert_allclose(rule.predict_effects(X, reference=0), effects, atol=0.1)
    assert np.isfinite(rule.score(X[:1], y[:1]))


@parametrize_rules([*LEARNERS, STACK])
def test_censored_outcomes_give_the_difference_in_restricted_means(rule):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(1000, 1)), rng.integers(2, size=1000)
    time, censoring = rng.exponential(0.3 + 2.7 * arm), rng.exponential(1.5, 1000)
    outcome = SurvivalOutcome(np.minimum(time, censoring), time <= censoring, horizon=1)
    y = make_target(outcome, arm, propensity="randomized")
    effects = clone(rule).fit(X, y).predict_effects(X, reference=0)
    expected = 3 * (1 - np.exp(-1 / 3)) - 0.3 * (1 - np.exp(-1 / 0.3))
    assert effects[:, 1].mean() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "rule",
    [
        DRLearner(outcome_model="linear", cv=2),
        RLearner("boosting", outcome_model="linear", cv=2),
        XLearner("forest"),
    ],
    ids=repr,
)
def test_built_in_models_learn_effects_from_a_raw_table(rule):
    X, y = make_mixed_trial(300)
    effects = rule.fit(X, y).predict_effects(X, reference="control")
    assert np.corrcoef(effects[:, 1], X["v0"])[0, 1] > 0.8
    assert np.corrcoef(effects[:, 2], -X["v1"])[0, 1] > 0.8
    new = X.head(2).assign(v0=np.nan, site="west", stage=None)
    assert np.isfinite(rule.decision_function(new)).all()
    assert not hasattr(rule, "estimators_")


@parametrize_rules(LEARNERS)
def test_binary_outcome_takes_a_classifier_and_estimator_needs_no_weights(rule):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(1000, 1)), (rng.random(1000) < 0.3).astype(int)
    y = make_target(rng.random(1000) < 0.2 + 0.5 * arm, arm, propensity="randomized")
    model = make_pipeline(StandardScaler(), LogisticRegression())
    rule = clone(rule).set_params(
        estimator=KNeighborsRegressor(50), outcome_model=model
    )
    effects = rule.fit(X, y).predict_effects(X, reference=0)
    assert effects[:, 1].mean() == pytest.approx(0.5, abs=0.07)
    assert rule.baseline_arm_ == 0
    assert list(rule.estimators_) == [1]


@parametrize_rules(LEARNERS)
def test_search_reaches_nested_parameters(rule):
    X, y = make_numeric_trial(120)
    grid = {"estimator__alpha": [1e9, 1.0], "outcome_model__estimator__alpha": [2.0]}
    search = GridSearchCV(rule, grid, cv=ArmKFold(2)).fit(X, y)
    fits = [fit for each in search.best_estimator_.estimators_.values() for fit in each]
    assert {fit.alpha for fit in fits} == {1.0}


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"estimator": LogisticRegression()}, TypeError, "must be a regressor"),
        ({"estimator": Ridge}, TypeError, "is a class"),
        ({"estimator": "ridge"}, ValueError, "'linear'"),
        ({"outcome_model": XLearner()}, TypeError, "outcome_model must be a QLearner"),
        ({"baseline_arm": "placebo"}, ValueError, "baseline_arm must be one of"),
        ({"cv": 1}, ValueError, "cv, unless it is a splitter"),
        (
            {
                "cv": [
                    (np.arange(30), np.arange(30, 60)),
                    (np.arange(30, 60), np.arange(30)),
                ]
            },
            ValueError,
            "one group on both sides",
        ),
    ],
)
def test_fit_rejects_invalid_parameters_before_any_model_is_fitted(
    params, error, message
):
    X, y = make_numeric_trial(groups=np.arange(60) % 20)
    rule = DRLearner(FailingRegressor(), outcome_model=FailingRegressor())
    with pytest.raises(error, match=message):
        rule.set_params(**params).fit(X, y)


@pytest.mark.parametrize("use_stack", [False, True])
def test_leaderboard_fits_each_outcome_model_once(use_stack):
    X, y = make_numeric_trial(90, n_arms=2)
    rules = {"q": QLearner(OLS)} | {type(rule).__name__: rule for rule in LEARNERS}
    options = {"outcome_model": QLearner(OLS), "cv": 2}
    with patch.object(
        LeastSquares, "fit", autospec=True, side_effect=LeastSquares.fit
    ) as fit:
        if use_stack:
            stack = StackedRule(rules, **options).fit(X, y)
        else:
            compare_rules(X, y, rules, n_repeats=2, **options)
    fits = [
        (call.args[1].index.tolist(), call.args[2].tolist())
        for call in fit.call_args_list
    ]
    observed = [
        str(rows) for rows, target in fits if target == y["outcome"][rows].tolist()
    ]
    assert len(observed) == len(set(observed)) >= 14
    for name, member in stack.rules_.items() if use_stack else []:
        expected = clone(rules[name]).fit(X, y).decision_function(X)
        assert_array_equal(member.decision_function(X), expected)


@parametrize_rules([LEARNERS[1], STACK])
def test_budget_and_gain_curve_equal_those_of_an_exact_q_learner(rule):
    X, arm, propensities, outcome, _ = make_confounded_study(200, 2)
    y = make_target(outcome, arm, propensity=propensities, cost={0: 0, 1: 1})
    actual, expected = (
        BudgetedRule(each, budget=0.2).fit(X, y) for each in (rule, QLearner(OLS))
    )
    assert_array_equal(actual.allocate(X), expected.allocate(X))
    # The mean of 2 x over the top fifth of a uniform x is 1.6.
    assert GainScorer(0.2)(actual, X, y) == pytest.approx(0.32, abs=0.15)
    options = {"n_repeats": 2, "outcome_model": QLearner(OLS)}
    curves = [cross_validate_gain(each, X, y, **options) for each in (actual, expected)]
    assert_allclose(curves[0].table["gain"], curves[1].table["gain"], atol=1e-6)


@parametrize_rules([LEARNERS[0], STACK])
def test_composite_rule_learns_the_effects_on_its_outcomes(rule):
    X, arm, propensities, outcome, effects = make_confounded_study(120, 2)
    outcomes = {"first": outcome, "second": outcome + X[:, 2]}
    y = make_target(outcomes, arm, propensity=propensities)
    composite = CompositeOutcome(criterion="standardized")
    recommended = CompositeRule(rule, composite=composite).fit(X, y).predict(X)
    assert_array_equal(recommended, effects.argmax(axis=1))


def test_multi_stage_rule_beats_every_fixed_sequence():
    trial = make_smart(500)
    rule = MultiStageRule(XLearner("linear", outcome_model="linear"))
    assert trial.share_of_gain(rule.fit(trial.X, trial.y)) > 0.3


@parametrize_rules([*LEARNERS, STACK])
def test_jackknife_leaves_out_blocks(rule):
    X, y = make_numeric_trial(24, n_arms=2)
    with (
        patch.object(type(rule), "_fit"),
        patch.object(type(rule), "_score_arms", lambda _, X: np.zeros((len(X), 2))),
    ):
        assert JackknifeValueScorer(rule, n_repeats=0).fit(X, y).method_ == "blocks"
