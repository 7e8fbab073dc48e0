"""CompositeRule, and comparisons on several outcomes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    CompositeRule,
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    ValueSearchCV,
    compare_rules,
    evaluate_rule,
)
from tests.composite.trial_support import (
    ARM,
    RIDGE,
    RULE,
    TABLE,
    X,
    Y,
    compute_cate,
    make_tradeoff_trial,
    make_trial_target,
)
from tests.rule_contract import RuleContract
from tests.support import (
    compute_reference_hajek_estimate,
    predict_by_leave_one_out_refits,
)


class TestCompositeRuleOnOneOutcome(RuleContract):
    rule = CompositeRule(QLearner("linear"), scoring_outcome="outcome")

    def test_fit_rejects_plain_y_and_multiple_outcomes(self):
        with pytest.raises(ValueError, match="make_target"):
            clone(self.rule).fit(X, TABLE)


def test_composite_rule_minimum_true_percentile_exceeds_single_outcome_rules():
    new = make_tradeoff_trial(4000, seed=1)[0]
    gains = compute_cate(new)
    frontier = [gains.T @ (gains @ [w, 1 - w] > 0) for w in np.linspace(0, 1, 101)]

    def compute_min_percentile(rule):
        return (frontier <= gains.T @ (rule.predict(new) == "drug")).mean(axis=0).min()

    singles = [
        compute_min_percentile(QLearner().fit(X, make_trial_target(TABLE[name], ARM)))
        for name in TABLE
    ]
    assert compute_min_percentile(CompositeRule().fit(X, Y)) > max(singles) + 0.2


@pytest.mark.parametrize("criterion", ["minimax", "r2", "standardized"])
def test_composite_rule_is_invariant_to_outcome_units_and_sign(criterion):
    rule = clone(RULE).set_params(composite__criterion=criterion)
    transformed = make_trial_target(
        TABLE * [1000, -1] + 5e6, ARM, lower_is_better="safety"
    )
    original, other = clone(rule).fit(X, Y), clone(rule).fit(X, transformed)
    assert_array_equal(other.predict(X), original.predict(X))
    assert_allclose(other.standardized_weights_, original.standardized_weights_)
    assert other.score(X, transformed) == pytest.approx(original.score(X, Y))


def test_composite_rule_score_equals_mean_standardized_gain():
    rule = clone(RULE).fit(X[:200], Y[:200])
    weights = 2 * (rule.predict(X[200:]) == ARM[200:])
    gains = (TABLE[200:] - TABLE[:200].mean()).mul(weights, axis=0).mean()
    assert rule.score(X[200:], Y[200:]) == pytest.approx(
        (gains / TABLE[:200].std(ddof=0)).mean()
    )
    rule.set_params(scoring_outcome="safety").fit(X[:200], Y[:200])
    expected = gains["safety"] + TABLE["safety"][:200].mean()
    assert rule.score(X[200:], Y[200:]) == pytest.approx(expected)


@pytest.mark.parametrize("routing", [False, True])
def test_composite_rule_grid_search_scores_equal_manual_cross_validation(routing):
    pipeline, cv = make_pipeline(StandardScaler(), RULE), ArmKFold(2)
    grid = {"compositerule__composite__criterion": ["r2", "standardized", "minimax"]}
    with config_context(enable_metadata_routing=routing):
        results = GridSearchCV(pipeline, grid, cv=cv).fit(X, Y).cv_results_
    expected = [
        np.mean(
            [
                clone(pipeline)
                .set_params(**params)
                .fit(X.iloc[train], Y[train])
                .score(X.iloc[test], Y[test])
                for train, test in cv.split(X, Y)
            ]
        )
        for params in results["params"]
    ]
    assert_allclose(results["mean_test_score"], expected)
    assert min(expected) > 0.1


def test_composite_rule_supports_nested_default_params_and_value_search():
    rule = CompositeRule(RIDGE).set_params(composite__estimator=Ridge())
    assert (rule.composite.criterion, CompositeRule().composite) == ("minimax", None)
    search = ValueSearchCV(rule, {"rule": [FixedRule(), RIDGE]}, n_repeats=1).fit(X, Y)
    assert search.best_index_ == 1
    assert search.score(X, Y) == search.best_estimator_.score(X, Y)


@pytest.mark.parametrize("criterion", ["minimax", "r2", "standardized"])
def test_composite_rule_jackknife_has_no_outcome_leakage(criterion):
    table, outcomes, arm = make_tradeoff_trial(40)
    rule = clone(RULE).set_params(composite__criterion=criterion, composite__cv=3)
    scorer, y = (
        JackknifeValueScorer(rule, n_repeats=0),
        make_trial_target(outcomes, arm),
    )
    before = scorer.fit(table, y).recommendations_
    assert scorer.method_ == "tune per fold + closed form"
    cases = [(0, [1e4, 0]), (0, [-1e4, 0]), (9, [0, 1e4]), (9, [0, -1e4])]
    for row, extreme_outcomes in cases:
        changed = y.copy()
        changed["outcome"][row] = extreme_outcomes
        assert scorer.fit(table, changed).recommendations_[row] == before[row]


def test_composite_rule_jackknife_reports_scoring_outcome():
    table, outcomes, arm = make_tradeoff_trial(30)
    rule, y = (
        clone(RULE).set_params(scoring_outcome="safety"),
        make_trial_target(outcomes, arm),
    )
    scorer = JackknifeValueScorer(rule, shortcuts=False, n_repeats=0).fit(table, y)
    expected = compute_reference_hajek_estimate(
        make_trial_target(outcomes["safety"], arm),
        predict_by_leave_one_out_refits(rule, table, y),
    )
    assert scorer.value_ == pytest.approx(expected[0])
    on_new_data = compute_reference_hajek_estimate(
        make_trial_target(TABLE["safety"], ARM), scorer.predict(X)
    )[0]
    assert evaluate_rule(scorer.estimator_, X, Y).value == pytest.approx(on_new_data)


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_compare_rules_on_multiple_outcomes_matches_single_outcome_comparisons(method):
    options = {"outcome_model": RIDGE, "n_repeats": 2, "method": method}
    outcomes = TABLE * [1, -1]
    y = make_trial_target(outcomes, ARM, lower_is_better="safety")
    result = compare_rules(X, y, {"own": RIDGE, "both": RULE}, **options)
    for name in outcomes:
        single = make_trial_target(
            outcomes[name], ARM, lower_is_better=name == "safety"
        )
        expected = compare_rules(X, single, {"own": RIDGE}, **options).table
        # Simultaneous intervals depend on the other candidates.
        columns = expected.columns.drop(expected.filter(like="ci_").columns)
        pd.testing.assert_frame_equal(
            result.table.loc[name].loc[expected.index, columns], expected[columns]
        )
        gain = result[name].table["gain"]
        assert gain["own"] > gain["both"] > gain.min()
    assert result.best_arm == {"benefit": "drug", "safety": "control"}
    assert_array_equal(
        result.recommendations["benefit", "both"],
        result.recommendations["safety", "both"],
    )
    assert_array_equal(result.best_rule.predict(X), clone(RULE).fit(X, y).predict(X))

    low, high = sorted(result[name].p_value for name in outcomes)
    assert_allclose(sorted(result.p_values), [2 * low, max(2 * low, high)])
    assert result.p_value == pytest.approx(2 * low)
    assert all(
        word in result.summary() for word in ["benefit", "safety", '"both"', "lower"]
    )


def test_compare_rules_adds_default_composite_rule():
    table, outcomes, arm = make_tradeoff_trial(24)
    options = {"method": "jackknife", "n_repeats": 0}
    result = compare_rules(
        table[["v0"]],
        make_trial_target(outcomes, arm, groups=np.arange(24) // 6),
        {"own": RIDGE},
        **options,
    )
    assert (result.best_name, result.p_value) == ("composite", None)
    assert "was not tested" in result.summary()


@pytest.mark.parametrize(
    ("rule", "outcomes", "error", "message"),
    [
        (RULE, TABLE.assign(safety=0), ValueError, "'safety' is constant"),
        (RULE, TABLE.assign(again=TABLE["safety"]), ValueError, "duplicates"),
        (CompositeRule(Ridge()), TABLE, TypeError, r"QLearner\(Ridge\(\)\)"),
        (CompositeRule(RIDGE, "r2"), TABLE, TypeError, "must be a CompositeOutcome"),
        (
            CompositeRule(scoring_outcome="pain"),
            TABLE,
            ValueError,
            "'benefit', 'safety'",
        ),
        (
            clone(RULE).set_params(composite__q_learner=FixedRule()),
            TABLE,
            TypeError,
            "a QLearner",
        ),
    ],
)
def test_composite_rule_rejects_invalid_input(rule, outcomes, error, message):
    y = make_trial_target(outcomes, ARM)
    for run in (clone(rule).fit, lambda X, y: compare_rules(X, y, {"rule": rule})):
        with pytest.raises(error, match=message):
            run(X, y)
