"""evaluate_rule with an outcome model, arrays of arms and stochastic policies."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline

from skitr import (
    ArmKFold,
    CompositeRule,
    NoFollowersError,
    QLearner,
    SurvivalOutcome,
    TableEncoder,
    evaluate_rule,
    make_target,
)
from skitr.datasets import make_smart

rng = np.random.default_rng(0)
N = 90
ARMS, PROPENSITY = np.array(["a", "b", "c"]), {"a": 0.2, "b": 0.3, "c": 0.5}
X = pd.DataFrame({"x": rng.normal(size=N)}, index=np.arange(N) + 100)
ARM = rng.choice(3, N, p=[0.2, 0.3, 0.5])
MEANS = 3 * X.to_numpy() + X.to_numpy() * [0, 1, -1]
OUTCOME = MEANS[np.arange(N), ARM] + rng.normal(size=N)
Y = make_target(OUTCOME, ARMS[ARM], propensity=PROPENSITY)
RECOMMENDED = np.where(X["x"] > 0, "b", "c")
PROBABILITIES = rng.dirichlet([1, 1, 1], N)
WEIGHTS = rng.uniform(0.5, 2, N)
MODEL = QLearner(LinearRegression())


def compute_importance_weights(probabilities):
    return probabilities[np.arange(N), ARM] / np.array([0.2, 0.3, 0.5])[ARM]


@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize("policy", [RECOMMENDED, PROBABILITIES], ids=["arms", "table"])
def test_evaluate_rule_with_outcome_model_equals_aipw_formula(policy, lower_is_better):
    y = make_target(
        OUTCOME,
        ARMS[ARM],
        propensity=PROPENSITY,
        lower_is_better=lower_is_better,
        min_benefit={"b": 0.3},
        sample_weight=WEIGHTS,
    )
    predicted = np.empty((N, 3))
    for train, test in ArmKFold().split(X, y):
        model = QLearner(LinearRegression()).fit(X.iloc[train], y[train])
        predicted[test] = model.predict_outcomes(X.iloc[test])
    table = policy if policy.ndim == 2 else 1.0 * (policy[:, None] == ARMS)
    residuals = OUTCOME - predicted[np.arange(N), ARM]
    scores = (table * predicted).sum(1) + compute_importance_weights(table) * residuals
    value = np.average(scores, weights=WEIGHTS)
    influence = WEIGHTS * (scores - value) / WEIGHTS.mean()
    penalty = 0.3 * np.average(table[:, 1], weights=WEIGHTS)

    estimate = evaluate_rule(policy, X, y, outcome_model=MODEL)
    assert estimate.value == pytest.approx(value)
    assert estimate.std_error == pytest.approx(influence.std(ddof=1) / np.sqrt(N))
    expected_net = value + penalty if lower_is_better else value - penalty
    assert estimate.net_value == pytest.approx(expected_net)
    assert estimate.ci_low < value < estimate.ci_high
    assert estimate.std_error < evaluate_rule(policy, X, y).std_error


def test_evaluate_rule_with_exact_outcome_model_ignores_wrong_propensities():
    y = make_target(MEANS[np.arange(N), ARM], ARMS[ARM], propensity="randomized")
    estimate = evaluate_rule(PROBABILITIES, X, y, outcome_model=MODEL)
    assert estimate.value == pytest.approx((PROBABILITIES * MEANS).sum(axis=1).mean())


@pytest.mark.parametrize(
    "policy",
    [
        PROBABILITIES,
        PROBABILITIES.tolist(),
        pd.DataFrame(PROBABILITIES, X.index, ARMS)[["c", "a", "b"]],
        pl.DataFrame(PROBABILITIES, schema=ARMS.tolist()),
        dict(zip(ARMS, PROBABILITIES.T, strict=True)),
        lambda X: PROBABILITIES,
    ],
    ids=["array", "list", "pandas", "polars", "mapping", "function"],
)
def test_evaluate_rule_of_stochastic_policy_equals_hajek_formula(policy):
    weights, estimate = (
        compute_importance_weights(PROBABILITIES),
        evaluate_rule(policy, X, Y),
    )
    assert estimate.value == pytest.approx(np.average(OUTCOME, weights=weights))
    expected_size = weights.sum() ** 2 / np.square(weights).sum()
    assert estimate.effective_sample_size == pytest.approx(expected_size)


@pytest.mark.parametrize("policy", [PROPENSITY, pd.Series(PROPENSITY)])
def test_evaluate_rule_of_logging_policy_equals_mean_outcome(policy):
    estimate = evaluate_rule(policy, X, Y)
    assert estimate.value == pytest.approx(OUTCOME.mean())
    assert estimate.effective_sample_size == pytest.approx(N)


@pytest.mark.parametrize(
    "policy",
    [
        RECOMMENDED,
        RECOMMENDED.tolist(),
        pd.Series(RECOMMENDED, X.index, dtype="category"),
        pl.Series(RECOMMENDED),
        {"b": RECOMMENDED == "b", "c": RECOMMENDED == "c"},
    ],
    ids=["array", "list", "pandas", "polars", "one_hot"],
)
def test_evaluate_rule_of_arms_equals_that_of_function(policy):
    y = make_target(OUTCOME, ARMS[ARM], propensity=PROPENSITY, groups=np.arange(N) // 3)
    expected = evaluate_rule(lambda X: RECOMMENDED, X, y)
    estimate = evaluate_rule(policy, X, y)
    assert estimate == expected
    assert estimate.compare(expected).difference == 0


def test_evaluate_rule_reads_arms_of_function_in_row_order():
    estimate = evaluate_rule(lambda X: pd.Series(RECOMMENDED), X, Y)
    assert estimate == evaluate_rule(RECOMMENDED, X, Y)


@pytest.mark.parametrize("policy", [RECOMMENDED, PROBABILITIES], ids=["arms", "table"])
def test_evaluate_rule_ignores_entries_of_zero_weight_rows(policy):
    is_used = np.arange(N) % 4 > 0
    y = make_target(
        OUTCOME, ARMS[ARM], propensity=PROPENSITY, sample_weight=1.0 * is_used
    )
    incomplete = policy.astype(object)
    incomplete[~is_used] = None
    expected = evaluate_rule(policy[is_used], X[is_used], y[is_used])
    assert evaluate_rule(incomplete, X, y) == expected


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        (OUTCOME, {"strata": np.arange(N) % 2}),
        (OUTCOME > 0, {}),
        (np.where(np.arange(N) % 9, OUTCOME, np.nan), {"missing": "at_random"}),
        (SurvivalOutcome(OUTCOME + 20, np.arange(N) % 9 > 0, horizon=22), {}),
    ],
    ids=["strata", "binary", "missing", "censored"],
)
def test_evaluate_rule_with_outcome_model_agrees_with_hajek_estimate(outcome, options):
    y = make_target(outcome, ARMS[ARM], propensity="randomized", **options)
    hajek = evaluate_rule(PROBABILITIES, X, y)
    robust = evaluate_rule(PROBABILITIES, X, y, outcome_model=MODEL)
    assert hajek.ci_low < robust.value < hajek.ci_high
    assert robust.std_error < hajek.std_error
    assert robust.compare(hajek, two_sided=True).p_value > 0.05


def test_evaluate_rule_with_outcome_model_scores_composite_rule_on_its_outcome():
    outcomes = {"first": OUTCOME, "second": rng.normal(size=N)}
    y = make_target(outcomes, ARMS[ARM], propensity=PROPENSITY)
    rule = CompositeRule(QLearner(Ridge()), scoring_outcome="first").fit(X, y)
    expected = evaluate_rule(rule.predict(X), X, Y, outcome_model=MODEL)
    assert evaluate_rule(rule, X, y, outcome_model=MODEL) == expected


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (RECOMMENDED[1:], "rule has 89"),
        (pd.Series(RECOMMENDED), "The index of rule"),
        (ARM, "nobody in y received"),
        (PROBABILITIES[:, :2], r"column per arm. Got shape \(90, 2\)"),
        (0.9 * PROBABILITIES, "must sum to 1"),
        (MEANS, "must be a probability"),
        ({"a": 0.5, "z": 0.5}, "which is not an arm"),
        ({"a": np.nan, "b": 1}, "must be a probability"),
    ],
)
def test_evaluate_rule_rejects_invalid_policy(policy, message):
    with pytest.raises(ValueError, match=message):
        evaluate_rule(policy, X, Y)


def test_evaluate_rule_with_outcome_model_rejects_unusable_input():
    with pytest.raises(TypeError, match="outcome_model must be a QLearner"):
        evaluate_rule(RECOMMENDED, X, Y, outcome_model=Ridge())
    with pytest.raises(NoFollowersError):
        evaluate_rule(ARMS[ARM - 1], X, Y, outcome_model=MODEL)
    with pytest.raises(ValueError, match="outcome"):
        evaluate_rule(RECOMMENDED, X.assign(copy=OUTCOME), Y, outcome_model=MODEL)


def test_evaluate_rule_with_outcome_model_and_stages_covers_true_value():
    trial = make_smart(150)
    model = make_pipeline(TableEncoder(), QLearner(Ridge()))

    def apply_guideline(history, stage):
        return "drug" if stage == 1 else "combine"

    robust = evaluate_rule(apply_guideline, trial.X, trial.y, outcome_model=model)
    hajek = evaluate_rule(apply_guideline, trial.X, trial.y)
    assert robust.value != hajek.value
    assert robust.ci_low < trial.true_value(apply_guideline) < robust.ci_high
    with pytest.raises(TypeError, match="y has stages"):
        evaluate_rule(["drug"] * 150, trial.X, trial.y)
