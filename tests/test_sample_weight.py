"""Sampling weights in the target and in every estimate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from skitr import (
    ArmKFold,
    FixedRule,
    GainScorer,
    JackknifeValueScorer,
    QLearner,
    TreatmentData,
    UnavailableArmError,
    ValueSearchCV,
    check_overlap,
    compare_rules,
    cross_validate_gain,
    estimate_learning_curve,
    estimate_propensity,
    evaluate_rule,
    make_target,
    value_scorer,
)
from skitr.data.checks.positivity import find_unbalanced_columns
from skitr.evaluation.gain.path import GainPath
from skitr.inference.estimate import Estimate

LINEAR = QLearner("linear")


def make_table(n=120, seed=0):
    """The weights are integers, and depend on the arm and on x."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), 7 + np.arange(n), ["x", "z"])
    is_treated = rng.permutation(n) % 2
    return table.assign(
        arm=np.array(["a", "b"])[is_treated],
        outcome=table["x"] * (1 + is_treated) + rng.normal(size=n),
        weight=rng.integers(1, 4, n) + 2 * (table["x"] > 0) + is_treated,
        cost=rng.uniform(1, 2, n),
    )


def split_table(table, **options):
    defaults = {
        "propensity": "randomized",
        "sample_weight": table.get("weight"),
        "cost": {"a": table["cost"] / 10, "b": table["cost"]},
    }
    y = make_target(table["outcome"], table["arm"], **defaults | options)
    return table[["x", "z"]], y


def replicate_rows(table):
    """Copies get distinct values of z, so that they are not grouped."""
    copies = table.loc[table.index.repeat(table["weight"])].reset_index(drop=True)
    return copies.drop(columns="weight").assign(z=copies["z"] + 1e-13 * copies.index)


def add_zero_weight_rows(table):
    extra = table.iloc[::10].assign(weight=0, outcome=1e6, x=50.0)
    return pd.concat([table, extra.set_axis(extra.index + 0.5)]).sort_index()


def recommend_arms(X):
    return np.where(X["x"] > 0, "b", "a")


def make_thinned_trial(n=2200, **options):
    """Controls are sampled with probability 0.1."""
    arm = np.random.default_rng(0).permutation(n) % 11 > 0
    weights = np.where(arm, 1, 10)
    return make_target(np.zeros(n), arm * 1, sample_weight=weights, **options)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, 1], "sample_weight is negative in 1 row"),
        ([1, np.nan, 1, 1], "sample_weight is missing in 1 row"),
        ([1, np.inf, 1, 1], "sample_weight is infinite"),
        ([0, 0, 0, 0], "zero for every row"),
        ([1, 1, 0, 0], "0 for every row of the arms 'b'"),
        ([1, 1, 1], "sample_weight has 3 rows"),
    ],
)
def test_make_target_rejects_invalid_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        make_target(range(4), [*"aabb"], propensity="randomized", sample_weight=weights)


def test_score_rejects_weights_in_both_target_and_argument():
    X, y = split_table(make_table())
    with pytest.raises(ValueError, match="given twice"):
        FixedRule("a").fit(X, y).score(X, y, np.ones(len(y)))


@pytest.mark.parametrize("propensity", ["randomized", {0: 0.5}])
def test_folds_of_thinned_trial_keep_population_propensity(propensity):
    y = make_thinned_trial(propensity=propensity)
    rng = np.random.default_rng(0)
    for size in [1, 5, 25, 400] * 25:
        assert_allclose(TreatmentData.from_target(rng.choice(y, size)).propensity, 0.5)


def test_weighted_counts_detect_wrong_propensity_and_selection_by_arm():
    with pytest.raises(ValueError, match="weighted by sample_weight"):
        make_thinned_trial(propensity={0: 1 / 11})
    y = make_thinned_trial(propensity="randomized")
    subset = y[(y["treatment"] == 0) | (y["row_number"] % 5 == 0)]
    share = np.average(subset["treatment"], weights=subset["sample_weight"])
    assert_allclose(TreatmentData.from_target(subset).propensity_matrix[:, 1], share)


def test_balancing_weights_are_valid_in_fit_but_not_in_score():
    arm = (np.arange(400) % 5 > 0) * 1
    X = np.random.default_rng(0).normal(size=(400, 1))
    y = make_target(X[:, 0] * arm, arm, propensity={0: 0.2})
    rule = QLearner(LinearRegression()).fit(X, y, 1 / y["propensity"])
    with pytest.raises(ValueError, match="weighted population"):
        rule.score(X, y, 1 / y["propensity"])


def test_point_estimates_equal_those_of_replicated_rows():
    table = make_table()
    rule = QLearner(LinearRegression()).fit(*split_table(make_table(seed=1)))

    def compute_point_estimates(X, y, **weights):
        scorers = value_scorer, GainScorer(0.6), GainScorer(0.6, area=True)
        return [scorer(rule, X, y, **weights) for scorer in scorers]

    weighted, replicated = split_table(table), split_table(replicate_rows(table))
    expected = compute_point_estimates(*replicated)
    assert_allclose(compute_point_estimates(*weighted), expected)
    X, y = split_table(table, sample_weight=None)
    assert_allclose(
        compute_point_estimates(X, y, sample_weight=table["weight"]), expected
    )
    assert not np.isclose(compute_point_estimates(X, y), expected).any()
    values = [evaluate_rule(rule, *each).value for each in (weighted, replicated)]
    assert_allclose(*values)


def test_evaluate_rule_matches_linearized_ratio_estimator():
    X, y = split_table(table := make_table(), propensity={"a": 0.5})
    terms, estimates = [], []
    for rule in (recommend_arms, lambda X: ["a"] * len(X)):
        weights = table["weight"] * (table["arm"] == rule(X))
        value = np.average(table["outcome"], weights=weights)
        terms.append(weights * (table["outcome"] - value) / weights.mean())
        estimates.append(evaluate_rule(rule, X, y))
        assert_allclose(estimates[-1].value, value)
        assert_allclose(estimates[-1].std_error, terms[-1].sem())
    test = estimates[0].compare(estimates[1])
    assert_allclose(test.std_error, (terms[0] - terms[1]).sem())


def test_evaluate_rule_std_error_matches_jackknife_of_estimated_shares():
    table = make_table(400).assign(weight=lambda table: np.exp(-table["x"].clip(-1, 1)))
    weights, outcome = table["weight"].to_numpy(), table["outcome"].to_numpy()
    is_treated = (table["arm"] == "b").to_numpy()
    kept = weights * (1 - np.eye(400))
    totals = np.where(
        is_treated, kept @ is_treated[:, None], kept @ ~is_treated[:, None]
    )
    kept *= (is_treated == (table["x"].to_numpy() > 0)) / totals
    expected = np.sqrt(399) * np.std(kept @ outcome / kept.sum(axis=1))
    actual = evaluate_rule(recommend_arms, *split_table(table)).std_error
    assert_allclose(actual, expected, rtol=0.015)


def test_estimate_from_scores_weights_each_repeat():
    data = TreatmentData.from_target(split_table(make_table())[1])
    weights, n = data.sample_weight, len(data)
    scores = np.random.default_rng(0).normal(size=(3, n)) + weights
    means = scores @ weights / weights.sum()
    within = np.square(weights * (scores - means[:, None])).sum(axis=1)
    within *= n / (n - 1) / weights.sum() ** 2
    estimate = Estimate.from_scores(scores, data)
    assert_allclose(estimate.value, means.mean())
    assert_allclose(estimate.variance, within.mean() + means.var(ddof=1))


def test_gain_path_scores_equal_those_of_replicated_rows():
    rng = np.random.default_rng(0)
    predicted, costs, scores = rng.random((3, 40, 3))
    scores += costs
    weights = rng.integers(1, 5, 40)
    rows = np.repeat(np.arange(40), weights)
    for build_path, inputs in [
        (GainPath.from_predictions, [predicted, costs, scores]),
        (GainPath.from_best_mixture, [costs, scores]),
    ]:
        actual = build_path(*inputs, weights=1.0 * weights).compute_area_scores(0.1)
        expected = build_path(*(each[rows] for each in inputs)).compute_area_scores(0.1)
        assert_allclose(actual[rows], expected)


def test_mean_score_of_one_row_folds_equals_score_of_all_rows():
    X, y = split_table(make_table(30))
    rule = FixedRule("b").fit(X, y)
    scores = [rule.score(X.iloc[[row]], y[[row]]) for row in range(len(y))]
    assert_allclose(np.mean(scores), rule.score(X, y))


def test_scores_are_finite_on_fold_of_zero_total_weight():
    X, y = split_table(add_zero_weight_rows(make_table()))
    weights = y["sample_weight"]
    cv = [(np.flatnonzero(weights), np.flatnonzero(weights == 0))]
    mean = np.average(y["outcome"], weights=weights)
    assert_allclose(cross_val_score(LINEAR, X, y, cv=cv), mean)
    assert cross_val_score(LINEAR, X, y, cv=cv, scoring=GainScorer(0.6)) == 0


@pytest.mark.parametrize("scoring", [value_scorer, GainScorer(0.6)])
def test_metadata_routing_passes_weights_to_scorers(scoring):
    table = make_table().assign(weight=lambda table: np.exp(table["x"] / 2))
    X, y = split_table(table, propensity={"a": 0.5})
    options = {"cv": KFold(3), "scoring": scoring}
    expected = cross_val_score(LINEAR, X, y, **options)
    _, y = split_table(table, propensity={"a": 0.5}, sample_weight=None)
    with config_context(enable_metadata_routing=True):
        rule = QLearner("linear").set_fit_request(sample_weight=True)
        params = {"sample_weight": table["weight"]}
        assert_allclose(cross_val_score(rule, X, y, params=params, **options), expected)


def run_evaluators(table):
    X, y = split_table(table)
    comparison = compare_rules(
        X, y, {"linear": LINEAR}, outcome_model=LINEAR, n_repeats=2, method="jackknife"
    )
    jackknife = JackknifeValueScorer(LINEAR, n_repeats=1).fit(X, y)
    search = ValueSearchCV(FixedRule("a"), {"arm": ["a", "b"]}, n_repeats=1).fit(X, y)
    curve = cross_validate_gain(LINEAR, X, y, n_repeats=2)
    weights = table.get("weight")
    propensity = estimate_propensity(
        X, table["arm"], sample_weight=weights, estimator=LogisticRegression()
    )
    overlap = check_overlap(
        X, table["arm"], propensity, sample_weight=weights, min_propensity=0.4
    )
    numbers = [
        comparison.table.select_dtypes(float),
        comparison.p_value,
        jackknife.confidence_interval(),
        search.cv_results_["std_error"],
        curve.table,
        curve.compare_with_baseline().p_value,
        evaluate_rule(recommend_arms, X, y).confidence_interval(),
        cross_val_score(LINEAR, X, y, cv=ArmKFold(3)),
        overlap.arms,
        overlap.spread,
        overlap.balance[["before", "after"]],
    ]
    return {
        "numbers": np.concatenate([np.ravel(each) for each in numbers]),
        "texts": [each.summary() for each in (comparison, curve, overlap)],
        "comparison": comparison,
        "jackknife": jackknife,
        "overlap": overlap,
    }


@pytest.fixture(scope="module")
def weighted_results():
    return run_evaluators(make_table())


def test_evaluators_ignore_scale_and_rows_of_zero_weight(weighted_results):
    table = add_zero_weight_rows(make_table().eval("weight = 1000 * weight"))
    actual, is_used = run_evaluators(table), table["weight"].to_numpy() > 0
    assert_allclose(
        actual["numbers"], weighted_results["numbers"], rtol=1e-6, atol=1e-12
    )
    assert actual["texts"] == weighted_results["texts"]

    arms = actual["comparison"].recommendations
    assert arms.index.equals(table.index)
    assert arms[~is_used].isna().all(axis=None)
    assert_array_equal(arms[is_used], weighted_results["comparison"].recommendations)
    arms = actual["jackknife"].recommendations_
    assert_array_equal(arms[is_used], weighted_results["jackknife"].recommendations_)
    assert_array_equal(
        actual["overlap"].kept[is_used], weighted_results["overlap"].kept
    )


def test_evaluators_give_unweighted_results_for_equal_weights():
    table = make_table()
    actual = run_evaluators(table.assign(weight=7))["numbers"]
    expected = run_evaluators(table.drop(columns="weight"))["numbers"]
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


def test_compare_rules_weights_values_spend_and_summaries(weighted_results):
    table, comparison = make_table(), weighted_results["comparison"]
    treated, row = table[table["arm"] == "b"], comparison.table.loc["always b"]
    weights = treated["weight"]
    mean = np.average(treated["outcome"], weights=weights)
    assert_allclose(row["jackknife_value"], mean)
    assert_allclose(row["spend"], np.average(table["cost"], weights=table["weight"]))
    diagnostics = comparison.weights.loc["always b"]
    assert_allclose(diagnostics["represented"], 1)
    assert_allclose(diagnostics["heaviest"], weights.max() / weights.sum())
    [recipients] = comparison.record.recipients["linear"]
    totals = table["weight"].groupby(comparison.recommendations["linear"]).sum()
    assert_allclose(recipients.shares, totals / totals.sum(), rtol=1e-6)


def test_jackknife_weight_argument_equals_weights_in_target(weighted_results):
    X, y = split_table(table := make_table(), sample_weight=None)
    actual = JackknifeValueScorer(LINEAR, n_repeats=1).fit(X, y, table["weight"])
    expected = weighted_results["jackknife"].confidence_interval()
    assert_allclose(actual.confidence_interval(), expected)


def test_check_overlap_balance_equals_that_of_replicated_rows():
    table = make_table()
    weighted, replicated = (
        check_overlap(
            each[["x"]],
            each["arm"],
            {"b": 1 / (1 + np.exp(-2 * each["x"]))},
            sample_weight=each.get("weight"),
        )
        for each in (table, replicate_rows(table))
    )
    for name in ("balance", "arm_means", "left_out"):
        pd.testing.assert_frame_equal(
            *(getattr(each, name).sort_index() for each in (weighted, replicated))
        )


def test_estimate_propensity_recovers_population_probabilities():
    y = make_thinned_trial(550, propensity="randomized")
    X = np.random.default_rng(1).normal(size=(len(y), 1))
    inputs, weights = (X, y["treatment"]), y["sample_weight"]
    propensity = estimate_propensity(*inputs, sample_weight=weights)
    assert_allclose(propensity.mean(), 0.5, atol=0.03)
    with pytest.raises(TypeError, match="must take sample_weight"):
        estimate_propensity(
            *inputs, sample_weight=weights, estimator=KNeighborsClassifier()
        )


def test_covariate_checks_use_weighted_counts():
    # Controls are thinned in one region only.
    x = np.repeat([0, 0, 1, 1], [1000, 1000, 100, 1000])
    arm = np.repeat([0, 1, 0, 1], [1000, 1000, 100, 1000])
    weights = np.where((x == 1) & (arm == 0), 10, 1)
    for sample_weight, expected in [(weights, []), (None, ["x"]), (1 + x, ["x"])]:
        y = make_target(
            0 * x, arm, propensity="randomized", sample_weight=sample_weight
        )
        data = TreatmentData.from_target(y)
        assert find_unbalanced_columns(pd.DataFrame({"x": x}), data) == expected


def test_positivity_error_marks_rows_of_whole_table():
    X = pd.DataFrame({"clinic": ["city"] * 200 + ["rural"] * 100})
    arm, weights = ["a", "b"] * 100 + ["a"] * 100, np.arange(300) % 7 > 0
    with pytest.raises(UnavailableArmError) as caught:
        estimate_propensity(X, arm, sample_weight=weights)
    assert_array_equal(caught.value.subjects, (X["clinic"] == "rural") & weights)


def test_estimate_learning_curve_rejects_unequal_weights():
    with pytest.raises(ValueError, match="unequal sample_weight"):
        estimate_learning_curve(LINEAR, *split_table(make_table()))
