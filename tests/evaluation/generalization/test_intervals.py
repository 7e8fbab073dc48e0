"""The fixed, adaptive and projection intervals."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from skitr import (
    CompositeRule,
    FixedRule,
    MultiStageRule,
    QLearner,
    adaptive_interval,
    estimate_learning_curve,
    evaluate_rule,
    fixed_interval,
    make_target,
    projection_interval,
)
from skitr.data.population import add_population_note
from skitr.datasets import make_mixture, make_smart
from tests.evaluation.generalization.support import (
    GRID,
    contains_value,
    make_linear_cate_trial,
    make_mixture_arrays,
)
from tests.support import (
    make_crossover_trial,
    make_mixed_trial,
    make_numeric_trial,
    replace_target_outcome,
)

LINEAR_INTERVALS = [adaptive_interval, projection_interval]


def get_estimate_and_limits(result):
    return np.array([result.estimate, result.ci_low, result.ci_high])


def compute_mean_width(results):
    return np.mean([result.ci_high - result.ci_low for result in results])


def test_mixture_linear_error_matches_monte_carlo_estimate():
    data = make_mixture(400_000, delta=0.1)
    x = data.X["x"].to_numpy()
    for intercept, coefficient in [(-1, 1), (0.3, -2), (1, 0), (0, 0)]:
        observed = np.mean(np.where(intercept + coefficient * x > 0, 1, -1) != data.y)
        assert data.linear_error(intercept, coefficient) == pytest.approx(
            observed, abs=0.003
        )
    fitted = np.polyfit(x, data.y, 1)[::-1]
    np.testing.assert_allclose(data.best_coefficients, fitted, atol=0.004)
    assert make_mixture(delta=0.25).best_error == pytest.approx(0.2048, abs=1e-4)


@pytest.mark.parametrize("n_errors", [0, 1, 17, 50])
def test_fixed_interval_matches_clopper_pearson_interval(n_errors):
    y = np.arange(50) % 3
    X = np.where(np.arange(50) < n_errors, (y + 1) % 3, y)[:, None]
    result = fixed_interval(lambda X: X[:, 0], X, y, level=0.9)
    expected = n_errors / 50, *stats.binomtest(n_errors, 50).proportion_ci(0.9)
    np.testing.assert_allclose(get_estimate_and_limits(result), expected, atol=1e-9)


@pytest.mark.parametrize("n_errors", [0, 2, 15])
def test_fixed_interval_counts_duplicates_within_a_cluster_once(n_errors):
    group = np.arange(400) // 10
    y = group % 2
    X = (y ^ (group < n_errors))[:, None]
    result = fixed_interval(lambda X: X[:, 0], X, y, groups=group)
    exact = stats.binomtest(n_errors, 40).proportion_ci()
    np.testing.assert_allclose(get_estimate_and_limits(result)[1:], exact, atol=0.03)


def test_fixed_interval_value_matches_evaluate_rule():
    X, y = make_numeric_trial(groups=np.arange(60) // 2, lower_is_better=True)
    rule = FixedRule("drug").fit(X, y)
    value, result = (
        evaluate_rule(rule, X, y, level=0.8),
        fixed_interval(rule, X, y, level=0.8),
    )
    assert get_estimate_and_limits(result).tolist() == [
        value.value,
        value.ci_low,
        value.ci_high,
    ]


def test_fixed_interval_counts_class_absent_from_y_as_error():
    tree = DecisionTreeClassifier().fit([[0], [1]], ["a", "b"])
    assert fixed_interval(tree, [[1], [1]], ["a", "a"]).estimate == 1


@pytest.mark.parametrize("delta", [0, 0.1, 0.25])
def test_adaptive_interval_covers_generalization_error(delta):
    truth = make_mixture(delta=delta).true_error
    results = [
        adaptive_interval(*make_mixture_arrays(100, delta, seed)) for seed in range(100)
    ]
    assert np.mean([contains_value(each, truth(each.rule)) for each in results]) >= 0.94
    assert 0.25 < compute_mean_width(results) < 0.31


@pytest.mark.parametrize(
    ("n_groups", "size", "n_columns"), [(60, 1, 45), (60, 1, 58), (20, 10, 14)]
)
def test_adaptive_interval_covers_error_of_overfitted_classifier(
    n_groups, size, n_columns
):
    group, covered = np.arange(n_groups * size) // size, []
    for rng in map(np.random.default_rng, range(20)):
        X, y = rng.normal(size=(n_groups, n_columns)), rng.integers(2, size=n_groups)
        groups = group if size > 1 else None
        result = adaptive_interval(X[group], y[group], groups=groups, n_resamples=200)
        covered.append(contains_value(result, 0.5))
    assert np.mean(covered) >= 0.95


def test_adaptive_interval_matches_binomial_interval_without_near_boundary_rows():
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 2000)
    y = x * rng.choice([-1, 1], 2000, p=[0.2, 0.8])
    result = adaptive_interval(x[:, None], y)
    assert result.n_near == 0
    exact = stats.binomtest(np.sum(x != y), 2000).proportion_ci()
    np.testing.assert_allclose(get_estimate_and_limits(result)[1:], exact, atol=0.002)


@pytest.mark.parametrize("coefficient", [0, 1])
def test_linear_intervals_cover_values_and_control_type_i_error(coefficient):
    covered, rejections, results = [], [], []
    for seed in range(40):
        X, y = make_linear_cate_trial(200, coefficient, seed, group_size=3)
        fitted, best = adaptive_interval(X, y), projection_interval(X, y)
        value = np.mean(coefficient * GRID[:, 0] * fitted.rule.predict(GRID))
        covered.append(
            [contains_value(fitted, value), contains_value(best, coefficient / 2)]
        )
        rejections.append(best.compare(lambda X: 1 * (X[:, 0] > 0)).p_value < 0.05)
        results.append(fitted)
    assert np.mean(covered, axis=0).min() >= 0.925
    assert np.mean(rejections) <= 0.05
    assert 0.6 < compute_mean_width(results) < 0.9


def test_projection_compare_rejects_inferior_rule():
    result = projection_interval(*make_linear_cate_trial(500, 1, 0))
    test = result.compare(lambda X: [0] * 500)
    assert test.p_value < 0.02
    assert test.difference == pytest.approx(0.5, abs=0.2)
    assert result.compare(result.rule).p_value == 1


@pytest.mark.parametrize("interval", LINEAR_INTERVALS)
def test_linear_intervals_are_robust_to_duplicates_within_clusters(interval):
    X, y = make_mixture_arrays(150, 0.3, 0)
    group = np.arange(750) // 5
    repeated = interval(X[group], y[group], groups=group)
    np.testing.assert_allclose(
        get_estimate_and_limits(repeated),
        get_estimate_and_limits(interval(X, y)),
        atol=0.025,
    )


@pytest.mark.parametrize("interval", LINEAR_INTERVALS)
def test_linear_intervals_have_positive_width_at_zero_training_error(interval):
    x = np.arange(40) % 2
    result = interval(x[:, None], x)
    assert result.estimate == result.ci_low == 0
    assert 0.08 < result.ci_high < 0.11


@pytest.mark.parametrize("interval", LINEAR_INTERVALS)
def test_linear_intervals_are_equivariant_to_affine_outcome_transform(interval):
    X, y = make_numeric_trial(120, 2, n_arms=2)
    lower_is_better_target = make_numeric_trial(120, 2, n_arms=2, lower_is_better=True)[
        1
    ]
    original = interval(X, y)
    transformed = interval(
        X, replace_target_outcome(lower_is_better_target, 5e6 - 1000 * y["outcome"])
    )
    np.testing.assert_allclose(
        (5e6 - get_estimate_and_limits(transformed)[[0, 2, 1]]) / 1000,
        get_estimate_and_limits(original),
    )
    np.testing.assert_allclose(
        transformed.rule.coefficients, 1000 * original.rule.coefficients
    )
    assert (transformed.rule.predict(X) == original.rule.predict(X)).all()


def test_linear_decision_coefficients_match_least_squares_in_original_units():
    X, trial = make_mixed_trial(150, n_arms=2)
    y = np.where(trial["outcome"] > 0, "yes", "no")
    rule = pickle.loads(pickle.dumps(adaptive_interval(X, y))).rule
    columns = pd.get_dummies(X.drop(columns="constant"), prefix_sep="=").fillna(0)
    columns["v2 (missing)"], columns["site (missing)"] = (
        X["v2"].isna(),
        X["site"].isna(),
    )
    columns = columns.rename(columns={"smoker": "smoker=True"}).astype(float)
    names = rule.coefficients.rename({"smoker": "smoker=True"})
    scores = rule.intercept + columns @ names
    expected = (
        LinearRegression(tol=1e-12).fit(columns, 2 * (y == "yes") - 1).predict(columns)
    )
    np.testing.assert_allclose(scores, expected, atol=1e-7)
    np.testing.assert_allclose(rule.advantage(X), expected, atol=1e-7)
    assert (rule.predict(X) == np.where(expected > 0, "yes", "no")).all()
    with pytest.raises(ValueError, match="same order"):
        rule.predict(X.iloc[:, ::-1])


@pytest.mark.parametrize("interval", LINEAR_INTERVALS)
def test_linear_intervals_recover_optimal_rule_from_polars_frame(interval):
    X, y = make_crossover_trial(("z", "a"))
    frame = pl.DataFrame({"x": X["x"].to_numpy(), "one": [7] * len(X)})
    result = pickle.loads(
        pickle.dumps(interval(frame, y, outcome_model=QLearner(Ridge())))
    )
    assert evaluate_rule(result.rule, frame, y).value == 1
    assert contains_value(result, 1)
    assert "value" in result.summary()


@pytest.mark.parametrize("interval", LINEAR_INTERVALS)
def test_linear_decision_predicts_majority_class_for_constant_covariates(interval):
    result = interval(np.ones((100, 2)), np.arange(100) < 80)
    assert result.rule.coefficients.empty
    assert result.rule.predict(np.zeros((1, 2))).tolist() == [True]
    assert 0.1 < result.ci_low < result.estimate == 0.2 < result.ci_high < 0.32


def test_summary_includes_outcome_name_direction_and_population():
    X, y = make_numeric_trial(n_arms=2)
    y = make_target(
        pd.Series(y["outcome"], name="pain"),
        y["treatment"],
        propensity="randomized",
        groups=np.arange(60) // 2,
        lower_is_better=True,
        cost=dict.fromkeys(y["treatment"], 1),
    )
    y = add_population_note(y, "Only adults were kept.")
    fitted = adaptive_interval(X, y)
    curve = estimate_learning_curve(QLearner(Ridge()), X, y, train_sizes=20)
    fixed = fixed_interval(fitted.rule, X, y)
    for result in (fitted, curve, fixed, projection_interval(X, y)):
        text = " ".join(result.summary().split())
        for phrase in ("mean of 'pain'", "lower is better", "Costs", "Only adults"):
            assert phrase in text
        assert max(map(len, result.summary().splitlines())) <= 80
    assert "new groups" in fitted.quantity


def test_fixed_interval_accepts_multi_outcome_and_multi_stage_targets():
    X, y = make_numeric_trial(n_arms=2)
    outcomes = pd.DataFrame({"u": y["outcome"], "v": np.arange(60) % 7})
    y = make_target(outcomes, y["treatment"], propensity="randomized")
    rule = CompositeRule(QLearner(Ridge()), scoring_outcome="v").fit(X, y)
    assert "mean of 'v'" in fixed_interval(rule, X, y).quantity
    study = make_smart(100)
    regime = MultiStageRule(QLearner("linear")).fit(study.X, study.y)
    value = evaluate_rule(regime, study.X, study.y).value
    assert fixed_interval(regime, study.X, study.y).estimate == value
    for inputs in ((X, y), (study.X, study.y)):
        with pytest.raises(ValueError, match="with compare_rules, or with fixed_int"):
            estimate_learning_curve(rule, *inputs)


@pytest.mark.parametrize("sign", [1, -1])
def test_projection_interval_is_asymmetric_for_skewed_outcome(sign):
    rng = np.random.default_rng(0)
    arm = np.arange(200) % 2
    outcome = sign * (100 * arm + rng.lognormal(size=200))
    y = make_target(outcome, arm, propensity="randomized", lower_is_better=sign < 0)
    estimate, low, high = get_estimate_and_limits(
        projection_interval(np.ones((200, 1)), y)
    )
    assert ((high - estimate) / (estimate - low)) ** sign > 1.2


def test_fixed_interval_accepts_linear_decision_with_single_class_y():
    x = np.arange(40) % 2
    rule = adaptive_interval(x[:, None], np.where(x, "yes", "no")).rule
    assert fixed_interval(rule, [[1], [1]], ["no", "no"]).estimate == 1


def test_three_errors_example_diverges_only_in_nonregular_case(capsys):
    path = Path(__file__).parents[3] / "examples" / "three_errors.py"
    summarize_errors = runpy.run_path(str(path))["summarize_errors"]
    assert "never settles" in capsys.readouterr().out
    nonregular, regular = summarize_errors(900, 1 / 30), summarize_errors(900, 0.25)
    assert nonregular["average"] - nonregular["best"] > 0.01
    assert regular["average"] - regular["best"] < 0.01
    assert nonregular["SD"] > 4 * regular["SD"]
