import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    ArmKFold,
    BudgetedRule,
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    JackknifeValueScorer,
    QLearner,
    ValueSearchCV,
    allocate_budget,
    compare_rules,
    make_target,
)
from skitr.data.cost import make_cost_fields
from skitr.data.target import pack_fields
from skitr.datasets import make_campaign
from tests.budget_support import add_costs
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.support import FailingRegressor, make_numeric_trial

COST = {"control": 0, "drug": 1, "surgery": 3}
LINEAR = QLearner(LinearRegression())
BUDGETED = BudgetedRule(QLearner(FailingRegressor()), budget=0.5)


class CostInjectingRule(BudgetedRule):
    """Adds costs to the contract's targets. With three arms the budget binds."""

    def _fit(self, X, y, data):
        costs = np.tile([0.0, 1] if len(data.arms) == 2 else [0, 3, 0.5], (len(y), 1))
        fields = {name: y[name] for name in y.dtype.names}
        super()._fit(X, pack_fields(fields | make_cost_fields(costs, data.arms)), data)


class TestBudgetedRuleContract(RuleContract):
    rule = CostInjectingRule(QLearner("linear"), budget=0.7)

    def test_jackknife_has_no_outcome_leakage(self):
        X, y = make_numeric_trial(45)
        rule = BudgetedRule(LINEAR, budget=0.5)
        assert_no_leakage(rule, X.to_numpy(), add_costs(y, COST), rows=[7])


@pytest.fixture(scope="module")
def campaign():
    train_data = make_campaign(6000)
    rule = BudgetedRule(QLearner("linear"), budget=0.4).fit(train_data.X, train_data.y)
    return train_data, make_campaign(20_000, random_state=1), rule


def get_true_costs(trial, arms):
    return np.select(
        [arms == "coupon", arms == "email"], [trial.X["coupon_cost"], 0.2], 0
    )


def test_predict_satisfies_budget_with_near_optimal_gain(campaign):
    train_data, test_data, rule = campaign
    assert 0.39 < get_true_costs(train_data, rule.predict(train_data.X)).mean() <= 0.4
    spend = get_true_costs(test_data, rule.predict(test_data.X))
    assert spend.mean() == pytest.approx(0.4, abs=0.025)
    assert_allclose(rule.cost_of(test_data.X), spend)
    best = allocate_budget(
        test_data.arm_means, pd.DataFrame(test_data.y["cost"]), total=8000
    )
    control_value = test_data.arm_means["none"].mean()
    max_gain = test_data.true_value(lambda X: best) - control_value
    assert test_data.true_value(rule) - control_value > 0.8 * max_gain


def test_allocate_satisfies_budget_under_covariate_shift(campaign):
    _, test_data, rule = campaign
    lapsed = test_data.X[test_data.X["days_since_order"] > 150]
    assert rule.cost_of(lapsed).mean() > 0.5
    spend = math.fsum(rule.cost_of(lapsed, rule.allocate(lapsed)))
    assert 0.4 * len(lapsed) - 1 < spend <= 0.4 * len(lapsed)
    arms = rule.allocate(lapsed, total=70, cost={"none": 0, "email": 99, "coupon": 7})
    assert pd.Series(arms).value_counts()["coupon"] == 10


def test_decision_function_subtracts_per_row_costs(campaign):
    _, test_data, rule = campaign
    X = test_data.X.head(300)
    penalty = rule.decision_function(X) - rule.q_learner_.decision_function(X)
    assert_allclose(penalty[:, 0], -rule.price_ * X["coupon_cost"], rtol=1e-5)
    with pytest.raises(ValueError, match="cost of arm 'coupon' is missing"):
        rule.predict(X.assign(coupon_cost=np.nan))


def make_constant_effect_trial(n, seed):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n, 2)), np.arange(n) % 2
    outcome = X[:, 0] + arm + rng.normal(size=n)
    return X, make_target(outcome, arm, propensity="randomized", cost={0: 0, 1: 2})


@pytest.mark.parametrize(
    "q_learner", [QLearner(DummyRegressor()), QLearner(LinearRegression(), "joint")]
)
def test_predict_breaks_ties_per_row_with_constant_effect(q_learner):
    X, y = make_constant_effect_trial(4000, 0)
    rule = BudgetedRule(q_learner, budget=0.6).fit(X, y)
    assert 0.59 < 2 * rule.predict(X).mean() <= 0.6
    X_test = make_constant_effect_trial(20_000, 1)[0]
    arms = rule.predict(X_test)
    assert 2 * arms.mean() == pytest.approx(0.6, abs=0.04)
    assert [rule.predict(row[None])[0] for row in X_test[:30]] == arms[:30].tolist()
    assert rule.allocate(X_test).sum() == 6000


def test_duplicate_rows_are_split_by_allocate_but_not_by_predict():
    X, y = make_constant_effect_trial(400, 0)
    X = np.ones_like(X)
    with pytest.warns(UserWarning, match="identical rows.*allocate") as caught:
        rule = BudgetedRule(QLearner(DummyRegressor()), budget=0.6).fit(X, y)
    assert caught[0].filename == __file__
    assert rule.predict(X).sum() == rule.expected_spend_ == 0
    assert rule.allocate(X).sum() == 120


def test_predict_satisfies_budget_out_of_sample_with_interpolating_model():
    # This model interpolates its training rows, and averages elsewhere.
    X, y = make_constant_effect_trial(3000, 0)
    y["outcome"] = y["treatment"] + 2 * np.random.default_rng(2).normal(size=3000)
    model = QLearner(KNeighborsRegressor(30, weights="distance"))
    rule = BudgetedRule(model, budget=1.4).fit(X, y)
    assert 1.2 < rule.cost_of(make_constant_effect_trial(5000, 1)[0]).mean() < 1.5
    assert rule.cost_of(X).mean() < 1.2


def test_predict_with_zero_and_nonbinding_budget():
    X, y = make_numeric_trial(90)
    y = add_costs(y, COST)
    assert set(BudgetedRule(LINEAR, budget=0).fit(X, y).predict(1e6 * X)) == {"control"}
    unconstrained = BudgetedRule(LINEAR, budget=3).fit(X, y)
    assert unconstrained.price_ == 0
    assert_array_equal(unconstrained.predict(X), unconstrained.q_learner_.predict(X))


def test_predict_is_invariant_to_affine_cost_transform():
    X, y = make_numeric_trial(90)
    rule = BudgetedRule(LINEAR, budget=0.5).fit(X, add_costs(y, COST))
    cents = add_costs(y, {arm: 100 * cost + 7 for arm, cost in COST.items()})
    other = BudgetedRule(LINEAR, budget=57).fit(X, cents)
    assert_array_equal(other.predict(X), rule.predict(X))
    assert other.price_ == pytest.approx(rule.price_ / 100)


def compute_dose_costs(X):
    return COST | {"drug": np.exp(X["v2"])}


def test_fit_resolves_per_row_costs_from_column_or_cost_function():
    X, y = make_numeric_trial(90)
    y, with_column = (
        add_costs(y, compute_dose_costs(X)),
        X.assign(price=compute_dose_costs(X)["drug"]),
    )
    lookup_rule = BudgetedRule(LINEAR, budget=0.5)
    with pytest.raises(ValueError, match="'drug' differs by subject, but no column"):
        lookup_rule.fit(X, y)
    with pytest.raises(ValueError, match="inside the rule"):
        make_pipeline(StandardScaler(), lookup_rule).fit(with_column, y)
    with pytest.raises(ValueError, match="'price', 'again' of X all equal"):
        lookup_rule.fit(with_column.assign(again=with_column["price"]), y)
    with pytest.raises(ValueError, match="disagrees with the costs in y in 90 rows"):
        BudgetedRule(budget=0.5, cost_function=lambda X: COST).fit(X, y)

    scaled = make_pipeline(StandardScaler(), LINEAR)
    rule = BudgetedRule(scaled, budget=0.5, cost_function=compute_dose_costs).fit(X, y)
    assert_allclose(rule.cost_of(X + 1, ["drug"] * 90), np.exp(X["v2"] + 1))


def test_fit_detects_varying_costs_that_are_constant_in_subset():
    X, y = make_numeric_trial(60)
    y = add_costs(y, COST | {"drug": [50] + [1] * 59})
    with pytest.raises(ValueError, match="differs by subject"):
        BudgetedRule(LINEAR, budget=0.5).fit(X[1:], y[1:])


@pytest.mark.parametrize(
    ("cost", "params", "error", "message"),
    [
        (None, {}, ValueError, r"needs costs.*make_target\(\.\.\., cost="),
        (COST, {"budget": -1}, ValueError, "0 or more"),
        (COST, {"budget": np.nan}, ValueError, "0 or more"),
        (COST, {"budget": "5"}, ValueError, "0 or more"),
        (COST | {"control": 2}, {}, ValueError, "budget=0.5 is below 1,"),
        (COST, {"q_learner": DecisionList()}, TypeError, "must be a QLearner"),
        (COST, {"cost_function": COST}, TypeError, "must be a function"),
    ],
)
def test_fit_rejects_invalid_parameters(cost, params, error, message):
    X, y = make_numeric_trial()
    rule = BudgetedRule(QLearner(FailingRegressor()), budget=0.5).set_params(**params)
    with pytest.raises(error, match=message):
        rule.fit(X, add_costs(y, cost))


def test_shadow_price_folds_do_not_split_groups():
    group_sizes = []

    class RecordingRegressor(DecisionTreeRegressor):
        def fit(self, X, y):
            group_sizes.append(np.bincount(X[:, 0].astype(int)))
            return super().fit(X, y)

    group = np.arange(60) // 6
    y = add_costs(make_numeric_trial(60)[1], COST, groups=group)
    BudgetedRule(QLearner(RecordingRegressor(), "joint"), budget=0.5).fit(
        group[:, None], y
    )
    assert len(group_sizes) == 6
    assert set(np.concatenate(group_sizes)) == {0, 6}


def test_jackknife_recommendations_satisfy_budget():
    X, y = make_numeric_trial(600)
    y, rule = add_costs(y, COST), BudgetedRule(LINEAR, budget=0.5)
    jackknife = JackknifeValueScorer(rule, n_repeats=0).fit(X.to_numpy(), y)
    assert jackknife.method_ == "blocks"
    spend = pd.Series(jackknife.recommendations_).map(COST).mean()
    assert spend == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "rule",
    [
        BUDGETED,
        make_pipeline(StandardScaler(), BUDGETED),
        ValueSearchCV(BUDGETED, {"budget": [0.1, 0.5]}),
        GridSearchCV(make_pipeline(LINEAR), {"qlearner": [LINEAR, BUDGETED]}),
        CompositeRule(BUDGETED),
    ],
)
def test_compare_rules_rejects_budgeted_rule(rule):
    X, y = make_numeric_trial(60)
    with pytest.raises(ValueError, match=r"rules 'half' have.*cross_validate_gain"):
        compare_rules(X, add_costs(y, COST), {"free": LINEAR, "half": rule})


def test_compare_rules_reports_spend_and_cost_caveat():
    X, y = make_numeric_trial(90)
    options = {"n_repeats": 2, "outcome_model": LINEAR}
    result = compare_rules(X, add_costs(y, COST), {"free": LINEAR}, **options)
    splits = ArmKFold(n_repeats=2).split(X, y)
    arms = [clone(LINEAR).fit(X.iloc[i], y[i]).predict(X.iloc[j]) for i, j in splits]
    spend = {f"always {arm}": cost for arm, cost in COST.items()}
    spend["free"] = np.mean([COST[arm] for arm in np.concatenate(arms)])
    assert result.table["spend"].to_dict() == pytest.approx(spend)
    assert "This comparison ignores costs" in result.summary()

    outcomes = {"a": y["outcome"], "b": np.sin(np.arange(90))}
    Y = make_target(outcomes, y["treatment"], propensity="randomized", cost=COST)
    both = CompositeRule(LINEAR, CompositeOutcome(criterion="standardized"))
    result = compare_rules(X, Y, {"both": both}, **options)
    assert "This comparison ignores costs" in result.summary()


def test_make_campaign_revenue_matches_arm_means():
    trial = make_campaign(60_000)
    for arm, rows in trial.frame.groupby("arm"):
        error = rows["revenue"] - trial.arm_means[arm][rows.index]
        assert abs(error.mean()) < 3 * error.sem()


def test_predict_single_row_with_series_cost_function():
    X, y = make_numeric_trial(60)
    rule = BudgetedRule(LINEAR, budget=0.5, cost_function=lambda X: pd.Series(COST))
    rule.fit(X, add_costs(y, COST))
    assert rule.predict(X[:1]) == rule.predict(X)[0]


def test_cost_of_rejects_misaligned_arms_index():
    X, y = make_numeric_trial(60)
    rule = BudgetedRule(LINEAR, budget=0.5).fit(X, add_costs(y, COST))
    arms = pd.Series(y["treatment"], X.index)
    assert_array_equal(rule.cost_of(X, arms), arms.map(COST))
    with pytest.raises(ValueError, match="index of arms"):
        rule.cost_of(X, arms[::-1])
