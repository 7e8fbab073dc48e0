"""min_benefit through every entry point, on a simulated trial with a linear CATE."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skitr
from skitr import FixedRule, JackknifeValueScorer, QLearner, make_target
from tests.support import predict_by_leave_one_out_refits

N_SAMPLES, MIN_BENEFIT = 120, 1.5
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.uniform(-1, 1, N_SAMPLES)})
ARM = RNG.permutation(np.resize(["drug", "none"], N_SAMPLES))
# The drug helps everyone, but exceeds MIN_BENEFIT only where x > 0.25.
BENEFIT = 1.2 + 1.2 * X["x"].to_numpy()
REWARD = BENEFIT * (ARM == "drug") + 0.1 * RNG.normal(size=N_SAMPLES)
# Least squares per arm is equivariant to a shift of one arm's outcome.
LINEAR = QLearner(LinearRegression())
# With lower_is_better, a misplaced sign changes the result.
OPTIONS = {
    "propensity": "randomized",
    "lower_is_better": True,
    "cost": {"drug": 1, "none": 0},
}
Y = make_target(-REWARD, ARM, min_benefit={"drug": MIN_BENEFIT}, **OPTIONS)
Y_GROSS = make_target(-REWARD, ARM, **OPTIONS)
Y_SHIFTED = make_target(-REWARD + MIN_BENEFIT * (ARM == "drug"), ARM, **OPTIONS)
RULES = {
    "q_learner": LINEAR,
    "list": skitr.DecisionList(LINEAR),
    "tree": skitr.PolicyTree(LINEAR, max_depth=1),
    "weighted": skitr.ResidualWeightedLearner(kernel="linear", alpha=0.01),
    "weighted_ridge": skitr.ResidualWeightedLearner(
        estimator=Ridge(), kernel="linear", alpha=0.01
    ),
    "budget": skitr.BudgetedRule(LINEAR, budget=0.9),
    "pipeline": make_pipeline(StandardScaler(), LINEAR),
    "search": GridSearchCV(
        QLearner(Ridge()), {"estimator__alpha": [0.1, 1e4]}, cv=skitr.ArmKFold(2)
    ),
}


def recommend_by_sign(X):
    return np.where(X["x"] > 0, "drug", "none")


def compare_linear_rule(y, **options):
    rules, options = {"linear": LINEAR}, {"n_repeats": 2} | options
    return skitr.compare_rules(X, y, rules, outcome_model=LINEAR, **options)


@pytest.mark.parametrize("name", RULES)
def test_rule_recommends_arm_only_where_benefit_exceeds_minimum(name):
    recommended = RULES[name].fit(X, Y).predict(X)
    is_clear = np.abs(BENEFIT - MIN_BENEFIT) > 0.25
    assert_array_equal(
        (recommended == "drug")[is_clear], (BENEFIT > MIN_BENEFIT)[is_clear]
    )
    assert_array_equal(recommended, RULES[name].fit(X, Y_SHIFTED).predict(X))


@pytest.mark.parametrize(("min_benefit", "expected"), [(0.09, "a"), (0.1, "b")])
def test_best_arm_must_strictly_exceed_min_benefit(min_benefit, expected):
    # The event rates are exactly 0.4 and 0.3, whose float difference is above 0.1.
    outcome = np.tile(np.arange(60) % 10, 2) < np.repeat([4, 3], 60)
    arm, amounts = np.repeat(["a", "b"], 60), {"a": min_benefit}
    y = make_target(outcome, arm, propensity="randomized", min_benefit=amounts)
    assert FixedRule().fit(X, y).arm_ == expected
    assert compare_linear_rule(y, method="jackknife", n_repeats=0).best_arm == expected


def test_predict_outcomes_is_not_net():
    net, gross = (LINEAR.fit(X, y).predict_outcomes(X) for y in (Y, Y_GROSS))
    assert_array_equal(net, gross)


def test_exported_rule_keeps_net_recommendations_and_score():
    rule = skitr.DecisionList(LINEAR).fit(X, Y)
    loaded = skitr.DecisionList.from_json(rule.to_json())
    assert loaded.score(X, Y) == rule.score(X, Y) != rule.score(X, Y_GROSS)
    with closing(sqlite3.connect(":memory:")) as connection:
        X.to_sql("subjects", connection)
        rows = connection.execute(f"SELECT {rule.to_sql()} FROM subjects").fetchall()
    assert_array_equal(np.ravel(rows), rule.predict(X))


def test_score_subtracts_mean_min_benefit_also_in_a_fold_without_the_arm():
    rule = LINEAR.fit(X, Y)
    is_treated = rule.predict(X) == "drug"
    for rows in np.arange(N_SAMPLES), np.flatnonzero(is_treated & (ARM == "none"))[:1]:
        net, gross = (rule.score(X.iloc[rows], y[rows]) for y in (Y, Y_GROSS))
        assert gross - net == pytest.approx(MIN_BENEFIT * is_treated[rows].mean())


def test_evaluate_rule_keeps_value_and_compares_net_values():
    rules = recommend_by_sign, lambda X: ["none"] * len(X)
    (net, untreated), (gross, _) = (
        [skitr.evaluate_rule(rule, X, y) for rule in rules] for y in (Y, Y_GROSS)
    )
    assert (net.value, net.ci_low) == (gross.value, gross.ci_low)
    assert gross.net_value == gross.value
    amounts = MIN_BENEFIT * (X["x"].to_numpy() > 0)
    assert net.net_value == pytest.approx(net.value + amounts.mean())

    test = net.compare(untreated)
    assert test.difference == pytest.approx(untreated.value - net.net_value)
    first, second = (
        (is_concordant := rule(X) == ARM)
        * (-REWARD - each.value)
        / is_concordant.mean()
        for rule, each in zip(rules, (net, untreated), strict=True)
    )
    expected = np.std(first + amounts - second, ddof=1) / np.sqrt(N_SAMPLES)
    assert test.std_error == pytest.approx(expected)


@pytest.mark.parametrize(
    "rule", [LINEAR, QLearner(Ridge(), "interactions"), FixedRule()], ids=repr
)
def test_jackknife_shortcut_equals_refits(rule):
    X_small, amounts = X[:30], {"drug": 1.3}
    y = make_target(-REWARD[:30], ARM[:30], min_benefit=amounts, **OPTIONS)
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X_small, y)
    expected = predict_by_leave_one_out_refits(rule, X_small, y)
    assert scorer.method_ != "refit"
    assert set(expected) == {"drug", "none"}
    assert_array_equal(scorer.recommendations_, expected)
    share = np.mean(np.asarray(expected) == "drug")
    assert scorer.net_value_ == pytest.approx(scorer.value_ + 1.3 * share)


@pytest.mark.parametrize("name", ["list", "weighted_ridge"])
def test_jackknife_shortcut_equals_that_of_shifted_outcome(name):
    net, shifted = (
        JackknifeValueScorer(RULES[name], n_repeats=0).fit(X[:40], y[:40])
        for y in (Y, Y_SHIFTED)
    )
    assert_array_equal(net.recommendations_, shifted.recommendations_)


def test_jackknife_compare_tests_net_values():
    first, second = (
        JackknifeValueScorer(FixedRule(arm), n_repeats=1).fit(X, Y)
        for arm in ("none", "drug")
    )
    expected = skitr.evaluate_rule(first, X, Y_SHIFTED).compare(
        skitr.evaluate_rule(second, X, Y_SHIFTED)
    )
    test = first.compare(second)
    assert test.difference == pytest.approx(expected.difference)
    assert test.p_value == pytest.approx(expected.p_value)


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_value_search_ranks_by_net_value(method):
    grid = {"arm": ["drug", "none"]}
    net, gross = (
        skitr.ValueSearchCV(FixedRule(), grid, method=method, n_repeats=1).fit(X, y)
        for y in (Y, Y_GROSS)
    )
    assert (net.best_params_["arm"], gross.best_params_["arm"]) == ("none", "drug")
    assert "net_value" not in gross.cv_results_
    results = net.cv_results_
    assert_allclose(results["value"], gross.cv_results_["value"])
    assert_allclose(results["net_value"], results["value"] + [MIN_BENEFIT, 0])
    assert_allclose(results["mean_test_score"], -results["net_value"])


def test_compare_rules_ranks_and_tests_as_with_shifted_outcome():
    net, shifted, gross = map(compare_linear_rule, (Y, Y_SHIFTED, Y_GROSS))
    assert (net.best_arm, gross.best_arm) == ("none", "drug")
    assert net.p_value == pytest.approx(shifted.p_value)
    assert net.table.index.equals(shifted.table.index)
    assert_allclose(net.table["net_value"], shifted.table["value"])
    columns = ["gain", "gain_std_error"]
    assert_allclose(net.table[columns], shifted.table[columns], atol=1e-10)
    # The drug costs 1, so the spend is the share of subjects who are given it.
    table = net.table
    assert_allclose(table["net_value"], table["value"] + MIN_BENEFIT * table["spend"])
    assert table["value"].between(table["ci_low"], table["ci_high"]).all()
    cells = ["always drug", "always none"], ["value", "std_error"]
    assert_allclose(table.loc[cells], gross.table.loc[cells])
    assert "net" not in gross.summary()
    assert "net_value" not in gross.table


@pytest.mark.parametrize("n_repeats", [0, 2])
def test_comparison_reports_label_net_values(n_repeats):
    result = compare_linear_rule(Y, method="jackknife", n_repeats=n_repeats)
    table = result.table
    assert table["jackknife_net_value"].is_monotonic_increasing
    values = table["net_value" if n_repeats else "jackknife_net_value"]
    for text in " ".join(result.summary().split()), result.to_html():
        assert "1.5 for drug. The net value adds that amount" in text
        assert result.format_number(values["always drug"]) in text
    lines = {line.get_marker(): line for line in result.plot().lines}
    assert_allclose(lines["D"].get_xdata(), values)


def test_gain_curve_and_scorer_equal_those_of_shifted_outcome():
    net, shifted = (
        skitr.cross_validate_gain(LINEAR, X, y, n_repeats=2, outcome_model=LINEAR)
        for y in (Y, Y_SHIFTED)
    )
    assert_allclose(net.table, shifted.table, atol=1e-9)
    assert "net of the minimum benefit" in " ".join(net.summary().split())
    scores = [skitr.GainScorer(0.5)(LINEAR.fit(X, y), X, y) for y in (Y, Y_SHIFTED)]
    assert scores[0] == pytest.approx(scores[1])


@pytest.fixture
def y_with_two_outcomes():
    outcomes = {"pain": -REWARD, "sleep": 10 * REWARD + np.cos(np.arange(N_SAMPLES))}
    return make_target(
        outcomes,
        ARM,
        propensity="randomized",
        lower_is_better="pain",
        min_benefit={"pain": {"drug": 1}, "sleep": {"drug": 20}},
    )


@pytest.mark.parametrize("criterion", ["standardized", "minimax"])
def test_composite_rule_weights_min_benefit_as_outcomes(criterion, y_with_two_outcomes):
    composite = skitr.CompositeOutcome(criterion=criterion, q_learner=LINEAR)
    rule = skitr.CompositeRule(LINEAR, composite).fit(X, y_with_two_outcomes)
    weights = rule.standardized_weights_ / y_with_two_outcomes["outcome"].std(axis=0)
    difference = rule.rule_.predict_outcomes(X) - rule.decision_function(X)
    assert_allclose(difference - [weights @ [1, 20], 0], 0, atol=1e-9)


def test_compare_rules_applies_each_outcomes_min_benefit(y_with_two_outcomes):
    composite = skitr.CompositeOutcome(criterion="standardized")
    rules = {"both": skitr.CompositeRule(LINEAR, composite)}
    result = skitr.compare_rules(
        X, y_with_two_outcomes, rules, outcome_model=LINEAR, n_repeats=2
    )
    assert result.best_arm == {"pain": "drug", "sleep": "none"}
    rows = result.table.xs("always drug", level="rule")
    assert_allclose(rows["net_value"] - rows["value"], [1, -20])
    assert "(net " in result.summary()


@pytest.mark.parametrize(
    "function", [skitr.fixed_interval, skitr.estimate_learning_curve]
)
def test_generalization_intervals_reject_min_benefit(function):
    with pytest.raises(ValueError, match=r"y has a min_benefit.*Use evaluate_rule"):
        function(LINEAR, X, Y)


WEIGHTS = np.where(X["x"] > 0, 3000.0, 1000.0)
TIME = np.exp(REWARD + 0.3 * RNG.normal(size=N_SAMPLES))
FOLLOW_UP = RNG.uniform(1, 15, N_SAMPLES)
DESIGNS = {
    "weighted": {"outcome": REWARD, "sample_weight": WEIGHTS},
    "missing": {
        "outcome": np.where(RNG.random(N_SAMPLES) < 0.2, np.nan, REWARD),
        "missing": "at_random",
    },
    "censored": {
        "outcome": skitr.SurvivalOutcome(
            np.minimum(TIME, FOLLOW_UP), TIME <= FOLLOW_UP, horizon=2
        )
    },
}


@pytest.mark.parametrize("name", DESIGNS)
def test_min_benefit_applies_with_weights_and_incomplete_outcomes(name):
    options = DESIGNS[name] | {"treatment": ARM, "propensity": "randomized"}
    y, y_gross = make_target(**options, min_benefit={"drug": 5}), make_target(**options)
    expected = 5 * np.average(X["x"] > 0, weights=options.get("sample_weight"))
    estimate = skitr.evaluate_rule(recommend_by_sign, X, y)
    assert estimate.value - estimate.net_value == pytest.approx(expected)

    rule = LINEAR.fit(X, y_gross)
    expected = 5 * np.average(
        rule.predict(X) == "drug", weights=options.get("sample_weight")
    )
    assert rule.score(X, y_gross) - rule.score(X, y) == pytest.approx(expected)
    assert set(LINEAR.fit(X, y).predict(X)) == {"none"}

    row = compare_linear_rule(y).table.loc["always drug"]
    assert row["value"] - row["net_value"] == pytest.approx(5)
    assert row["gain"] < 0
