"""Value estimates under confounding, and overlap warnings in summaries."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skitr import (
    ArmKFold,
    CompositeOutcome,
    CompositeRule,
    JackknifeValueScorer,
    MultiStageRule,
    QLearner,
    Stage,
    UnavailableArmError,
    check_overlap,
    compare_rules,
    cross_validate_gain,
    estimate_propensity,
    evaluate_gain,
    make_stage_target,
    make_target,
)
from skitr.datasets import make_observational_study
from tests.support import make_numeric_trial

LINEAR = QLearner(LinearRegression())


def run_comparison(X, y, rules=None, outcome_model=LINEAR):
    rules = rules or {"linear": LINEAR}
    return compare_rules(X, y, rules, outcome_model=outcome_model, n_repeats=2)


def flatten_summary(result):
    return " ".join(result.summary().split())


def make_encoded_study(*arguments, **options):
    study = make_observational_study(*arguments, **options)
    return study, pd.get_dummies(study.X, drop_first=True, dtype=float)


def test_make_observational_study_matches_its_propensity_and_arm_means():
    study = make_observational_study(40_000)
    arm_indicators = pd.get_dummies(study.frame["arm"], dtype=float)
    severe = study.X["severity"] > 7
    assert (arm_indicators - study.propensity).groupby(severe).mean().abs().max(
        axis=None
    ) < 0.015
    noise = study.frame["recovery"] - (arm_indicators * study.arm_means).sum(axis=1)
    assert noise.groupby(study.frame["arm"]).mean().abs().max() < 0.15
    assert study.arm_means.mean().tolist() == pytest.approx([50.8, 51.8, 48.8], abs=0.2)
    randomized = make_observational_study(confounding=0)
    assert randomized.y["propensity"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("correct_propensity", "correct_outcome"),
    [(True, True), (True, False), (False, True), (False, False)],
)
def test_compare_rules_value_is_doubly_robust(correct_propensity, correct_outcome):
    study, X = make_encoded_study(20_000, random_state=3)
    arm, propensity = study.frame["arm"], "randomized"
    if correct_propensity:
        logistic = LogisticRegression(solver="newton-cholesky")
        propensity = estimate_propensity(X, arm, estimator=logistic)
    y = make_target(study.frame["recovery"], arm, propensity=propensity)
    model = LINEAR if correct_outcome else QLearner(DummyRegressor())
    table = run_comparison(X, y, outcome_model=model).table
    truth = study.arm_means.mean().add_prefix("always ")
    max_error = (table["value"] - truth).abs().max()
    assert max_error < 0.35 if correct_propensity or correct_outcome else max_error > 3


def test_frozen_rule_value_is_robust_to_misspecified_propensity():
    earlier, X_earlier = make_encoded_study(200, random_state=1)
    rule = QLearner(LinearRegression()).fit(X_earlier, earlier.y)
    study, X = make_encoded_study(5000)
    misspecified = make_target(
        study.y["outcome"], study.y["treatment"], propensity="randomized"
    )
    result = run_comparison(X, misspecified, {"old": FrozenEstimator(rule)})
    assert (result.recommendations["old"] == rule.predict(X)).all()
    truth = study.true_value(lambda _: rule.predict(X))
    assert result.table.loc["old", "value"] == pytest.approx(truth, abs=0.3)


def apply_guideline(X):
    return np.where(X["severity"] > 5, "surgery", "drug")


def test_function_rule_value_is_doubly_robust_and_rule_is_selectable():
    study, X = make_encoded_study(5000)
    misspecified = make_target(
        study.y["outcome"], study.y["treatment"], propensity="randomized"
    )
    result = run_comparison(X, misspecified, {"guideline": apply_guideline})
    truth = study.true_value(apply_guideline)
    assert result.table.loc["guideline", "value"] == pytest.approx(truth, abs=0.3)
    best = pickle.loads(pickle.dumps(result.best_rule))
    assert best.predict(X).tolist() == apply_guideline(X).tolist()


@pytest.mark.parametrize("groups", [None, np.arange(120) // 10])
def test_function_rule_jackknife_value_equals_hajek_estimate(groups):
    study = make_observational_study(120)
    outcome, arm = study.y["outcome"], study.y["treatment"]
    y = make_target(outcome, arm, propensity=study.propensity, groups=groups)
    options = {"method": "jackknife", "n_repeats": 0}
    table = compare_rules(study.X, y, {"guideline": apply_guideline}, **options).table
    mean = np.average(
        outcome, weights=(arm == apply_guideline(study.X)) / y["propensity"]
    )
    assert table.loc["guideline", "jackknife_value"] == pytest.approx(mean)


def test_summary_reports_effective_sample_size_of_extreme_weights():
    X, y = make_numeric_trial(100, n_arms=2)
    y["propensity"][np.flatnonzero(y["treatment"] == "drug")[0]] = 0.01
    result = run_comparison(X, y)
    size = (49 * 2 + 100) ** 2 / (49 * 4 + 100**2)
    assert result.weights.loc["always drug", "effective_size"] == pytest.approx(size)
    assert (
        '"always drug" rests on 50 subjects who count as 4, and one of them holds 51%'
    ) in flatten_summary(result)
    assert '"always control" rests' not in flatten_summary(result)


@pytest.mark.parametrize("probability", [0.5, 0.1, np.repeat([0.4, 0.6], 200)])
def test_summary_has_no_weight_warning_for_randomized_trial(probability):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=400), rng.random(400) < probability
    y = make_target(x * arm + rng.normal(size=400), arm, propensity={True: probability})
    summary = run_comparison(x[:, None], y).summary()
    assert summary.split("\n\n")[2].startswith("Mean outcome")


def test_summary_reports_extrapolation_under_poor_overlap():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    p = np.where((X > 0).all(axis=1), 1e-6, 0.5)
    arm = np.where(rng.random(2000) < p, "new", "old")
    result = run_comparison(
        X, make_target(rng.normal(size=2000), arm, propensity={"new": p})
    )
    assert result.weights.loc["always new", "represented"] == pytest.approx(
        0.75, abs=0.05
    )
    assert (
        '% for "always new". For the rest, the value is extrapolated'
        in flatten_summary(result)
    )


@pytest.mark.parametrize(
    "analyze",
    [run_comparison, partial(cross_validate_gain, LINEAR), partial(evaluate_gain, len)],
)
def test_constant_propensity_with_unavailable_arm_raises_error(analyze):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"subscriber": rng.random(300) < 0.5})
    arm = np.where(X["subscriber"] & (rng.random(300) < 0.5), "email", "none")
    cost = {"none": 0, "email": 1}
    y = make_target(rng.normal(size=300), arm, propensity="randomized", cost=cost)
    with pytest.raises(UnavailableArmError, match=r"'subscriber' is 0 .* 'email'"):
        analyze(X, y)


def test_compare_rules_accepts_unparsable_columns_dropped_by_pipeline():
    X, y = make_numeric_trial(60)
    rule = make_pipeline(make_column_transformer(("passthrough", ["v0"])), LINEAR)
    X = X.assign(tags=[[k] for k in range(60)], ratio=np.inf)
    assert (
        "pipeline"
        in run_comparison(X, y, {"pipeline": rule}, outcome_model=rule).table.index
    )


def test_declaring_arm_eligibility_recovers_true_value():
    study, X = make_encoded_study(6000)
    # Subjects over 70 are ineligible for surgery and receive the drug instead.
    arm = study.frame["arm"]
    arm = arm.mask((X["age"] > 70) & (arm == "surgery"), "drug")
    noise = np.random.default_rng(0).normal(0, 5, len(X))
    recovery = (pd.get_dummies(arm) * study.arm_means).sum(axis=1) + noise
    logistic = LogisticRegression(solver="newton-cholesky")
    with pytest.raises(UnavailableArmError, match=r"'surgery': \{column: True"):
        estimate_propensity(X, arm, estimator=logistic)

    data = X.assign(operable=X["age"] <= 70, arm=arm, recovery=recovery)
    stage = Stage(
        "arm",
        covariates=[*X, "operable"],
        outcome="recovery",
        available={"surgery": {"operable": True}},
    )
    propensity = pd.concat(
        estimate_propensity(rows[X.columns], rows["arm"], estimator=logistic)
        for _, rows in data.groupby("operable")
    ).loc[data.index]
    y = make_stage_target(data, [stage], propensity=propensity)
    result = run_comparison(data, y, {"linear": MultiStageRule(LINEAR)})
    arms = pd.Series(result.best_rule.predict(data, stage=1))
    assert "surgery" in set(arms[data["operable"]])
    assert "surgery" not in set(arms[~data["operable"]])
    truth = (pd.get_dummies(arms) * study.arm_means).sum(axis=1).mean()
    assert result.table.loc["linear", "value"] == pytest.approx(truth, abs=0.4)


def test_comparison_summary_reports_restricted_population():
    study, X = make_encoded_study(600, confounding=2)
    arm = study.frame["arm"]
    report = check_overlap(X, arm, study.propensity)
    statement = f"about the {report.kept.sum()} of 600 subjects"
    X_kept, y_kept = pickle.loads(pickle.dumps(report.restrict(X, study.y)))
    assert statement in flatten_summary(run_comparison(X_kept, y_kept))
    assert "mean severity" in flatten_summary(run_comparison(X_kept[::2], y_kept[::2]))
    assert run_comparison(X, study.y).population is None

    outcomes = study.frame[["recovery"]].assign(pain=np.sin(np.arange(600)))
    Y = make_target(outcomes, arm, propensity=study.propensity)
    composite = CompositeRule(LINEAR, CompositeOutcome(criterion="standardized"))
    result = run_comparison(*report.restrict(X, Y), {"composite": composite})
    assert flatten_summary(result).count(statement) == 1
    assert statement in flatten_summary(result["pain"])


def test_restricted_target_scores_equal_row_subset_scores():
    study, X = make_encoded_study(200, confounding=2)
    report = check_overlap(X, study.frame["arm"], study.propensity)
    X_kept, y_kept = report.restrict(X, study.y)

    def compute_scores(y):
        grid = {"structure": ["per_arm", "joint"]}
        search = GridSearchCV(LINEAR, grid, cv=ArmKFold(3)).fit(X_kept, y)
        return search.best_score_, JackknifeValueScorer(LINEAR).fit(X_kept, y).value_

    assert compute_scores(y_kept) == compute_scores(study.y[report.kept])


def test_gain_summary_reports_restricted_population():
    study, X = make_encoded_study(400, confounding=2)
    arm, cost = study.frame["arm"], {"usual care": 0, "drug": 1, "surgery": 5}
    y = make_target(study.y["outcome"], arm, propensity=study.propensity, cost=cost)
    report = check_overlap(X, arm, study.propensity)
    statement = f"about the {report.kept.sum()} of 400 subjects"
    kept = report.restrict(X, y)
    assert statement in flatten_summary(cross_validate_gain(LINEAR, *kept))
    assert statement in flatten_summary(evaluate_gain(lambda X: cost, *kept))
    assert cross_validate_gain(LINEAR, X, y).population is None
