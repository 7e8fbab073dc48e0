"""Censored and missing outcomes, through every rule and evaluator."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from skitr import (
    ArmKFold,
    BaseRule,
    BudgetedRule,
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    DRLearner,
    FixedRule,
    GainScorer,
    JackknifeValueScorer,
    OnOutcome,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    RLearner,
    StackedRule,
    SurvivalOutcome,
    TableEncoder,
    TreatmentData,
    ValueSearchCV,
    XLearner,
    compare_rules,
    cross_validate_composite,
    cross_validate_gain,
    evaluate_rule,
    fixed_interval,
    make_target,
)
from skitr.composite.outcomes import Weighting
from skitr.data.target import select_outcome
from skitr.evaluation.candidates import Candidates
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.pseudo_outcomes import complete_test_set
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import leave_one_out
from skitr.resampling.shortcuts import rule_shortcuts
from skitr.utils.parallel import Workers

KINDS = ["censored", "missing"]
RIDGE = QLearner(Ridge())
STANDARDIZED = CompositeOutcome(Ridge(), criterion="standardized")
RULES = {
    "fixed": FixedRule(),
    "ridge": RIDGE,
    "linear": QLearner("linear"),
    "list": DecisionList(RIDGE, 2),
    "tree": PolicyTree(RIDGE, max_depth=1),
    "residual weighted": ResidualWeightedLearner(alpha=0.1),
    "DR": DRLearner(Ridge(), outcome_model=Ridge(), cv=2),
    "R": RLearner(Ridge(), outcome_model=Ridge(), cv=2),
    "X": XLearner(Ridge(), outcome_model=Ridge()),
    "stack": StackedRule([("ridge", RIDGE)], outcome_model=RIDGE, cv=2),
    "budget": BudgetedRule(RIDGE, budget=0.6),
    "composite": CompositeRule(RIDGE, STANDARDIZED),
    "search": ValueSearchCV(RIDGE, {"estimator__alpha": [1, 9]}, n_repeats=1),
    "encoded": make_pipeline(TableEncoder(), RIDGE),
    "screened": make_pipeline(OnOutcome(SelectKBest(f_regression, k=2)), RIDGE),
}


def simulate_trial(n_samples, seed=0):
    """Arm 1 is better where x0 > 0; dropout depends on the prognostic x1."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_samples, 3))).add_prefix("x")
    arm = np.arange(n_samples) % 2
    score = X["x1"] + (2 * arm - 1) * X["x0"] + 0.3 * rng.normal(size=n_samples)
    time, dropout = np.exp(score), rng.exponential(4 * np.exp(X["x1"] / 2))
    is_observed = rng.uniform(size=n_samples) < expit(0.5 + X["x1"])
    frame = pd.DataFrame(
        {
            "arm": arm,
            "time": np.minimum(time, dropout),
            "event": time <= dropout,
            "score": score.where(is_observed),
            "other": score + rng.normal(size=n_samples),
        }
    )
    return X, frame


def build_target(frame, kind, *, is_multi=False, **options):
    outcome = frame["score"]
    if kind == "censored":
        outcome = SurvivalOutcome(frame["time"], frame["event"], horizon=2)
    return make_target(
        {"main": outcome, "other": frame["other"]} if is_multi else outcome,
        frame["arm"],
        propensity="randomized",
        missing="at_random",
        cost={0: 0, 1: 1},
        **options,
    )


def list_perturbed_frames(frame, row):
    """Return copies in which the row is observed, and in which it is unobserved."""
    copies = frame.copy(), frame.copy()
    copies[0].loc[row, ["time", "event", "score"]] = 0.05, True, -9.0
    copies[1].loc[row, ["time", "event", "score"]] = 1.5, False, np.nan
    return copies


@pytest.fixture
def arm_scores(monkeypatch):
    """Every array that a rule's decision_function returns, in order."""
    calls, original = [], BaseRule.decision_function

    def record_scores(self, X):
        calls.append(original(self, X))
        return calls[-1]

    monkeypatch.setattr(BaseRule, "decision_function", record_scores)
    return calls


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [name for name in RULES if name != "fixed"])
def test_rule_learns_the_optimal_arms(name, kind):
    X, frame = simulate_trial(400)
    y = build_target(frame, kind, is_multi=name == "composite")
    if name == "screened":
        rule = clone(RULES[name]).fit(X, y)
        assert "x1" in rule[0].get_feature_names_out()
        return
    rule = clone(RULES[name]).fit(X, y)
    assert np.mean(rule.predict(X) == (X["x0"] > 0)) > 0.85


def test_leakage_test_covers_every_built_in_shortcut():
    built_in = {
        each.__name__
        for each in rule_shortcuts._handlers
        if each.__module__.startswith(("skitr.", "sklearn."))
    }
    tested = {type(rule).__name__ for rule in RULES.values()}
    # FunctionRule does not learn, and BestArm is from a doctest.
    assert built_in - tested <= {"FunctionRule", "BestArm"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", RULES)
def test_jackknife_fits_do_not_depend_on_the_left_out_row(name, kind, arm_scores):
    X, frame = simulate_trial(60)
    runs = []
    for perturbed in list_perturbed_frames(frame, 7):
        y = build_target(perturbed, kind, is_multi=name == "composite")
        scored = select_outcome(y, "main") if name == "composite" else y
        arm_scores.clear()
        result = leave_one_out(
            {name: RULES[name]},
            FitCache(X, y),
            TreatmentData.from_target(scored),
            seed=0,
            workers=Workers(),
            rows=np.array([7]),
        )
        assert result[name].method == "blocks"
        runs.append(arm_scores[-1])
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("evaluator", ["comparison", "jackknife"])
def test_evaluators_fit_rules_without_the_scored_row(evaluator, kind):
    X, frame = simulate_trial(24)
    runs = []

    class RecordingRule(QLearner):
        def predict(self, rows):
            if 7 in rows.index and len(rows) < len(X):
                runs[-1].append(self.decision_function(rows))
            return super().predict(rows)

    for perturbed in list_perturbed_frames(frame, 7):
        y, rule = build_target(perturbed, kind), RecordingRule(Ridge())
        runs.append([])
        if evaluator == "comparison":
            compare_rules(X, y, {"rule": rule}, n_repeats=2, outcome_model=RIDGE)
        else:
            JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert len(runs[0])
    for first, second in zip(*runs, strict=False):
        np.testing.assert_array_equal(first, second)


def test_scored_pseudo_outcomes_do_not_depend_on_other_rows_of_the_group():
    X, frame = simulate_trial(60)
    groups = np.arange(60) // 4
    first, second = (
        complete_test_set(X, build_target(each, "censored", groups=groups))["outcome"]
        for each in list_perturbed_frames(frame, 7)
    )
    np.testing.assert_array_equal(first[4:7], second[4:7])
    assert not np.array_equal(first[8:], second[8:])


def test_evaluate_rule_removes_the_bias_of_complete_cases():
    X, frame = simulate_trial(3000)
    estimate = evaluate_rule(lambda X: [1] * len(X), X, build_target(frame, "missing"))
    assert estimate.ci_low < 0 < estimate.ci_high
    assert frame.loc[frame["arm"] == 1, "score"].mean() > estimate.ci_high + 0.1


def test_aipw_scores_of_a_missing_outcome_follow_the_formula():
    X, frame = simulate_trial(50)
    y = build_target(frame, "missing", lower_is_better=True)
    data = TreatmentData.from_target(complete_test_set(X, y))
    predictions = np.random.default_rng(0).normal(size=(50, 2))
    expected = predictions.copy()
    for row, (arm, score) in enumerate(frame[["arm", "score"]].itertuples(index=False)):
        if not np.isnan(score):
            weight = data.observation_weight[row] / 0.5
            expected[row, arm] += weight * (-score - predictions[row, arm])
    scores = NuisanceEstimates(data, predictions).compute_aipw_scores()
    np.testing.assert_allclose(scores, expected)


def test_q_learner_regresses_a_missing_outcome_on_the_observed_rows():
    X, frame = simulate_trial(100)
    frame["score"] = (frame["score"] > 0).where(frame["score"].notna()).astype(float)
    rule = QLearner(LogisticRegression()).fit(X, build_target(frame, "missing"))
    rows = frame["score"].notna() & (frame["arm"] == 1)
    expected = LogisticRegression().fit(X[rows], frame["score"][rows]).predict_proba(X)
    np.testing.assert_allclose(rule.predict_outcomes(X)[:, 1], expected[:, 1])


def test_uncensored_times_give_the_results_of_a_plain_outcome():
    X, frame = simulate_trial(80)
    frame["event"] = True
    plain = make_target(frame["time"].clip(0, 2), frame["arm"], propensity="randomized")
    rule = QLearner(LinearRegression())
    first, second = (
        compare_rules(X, y, {"rule": rule}, n_repeats=2, outcome_model=rule).table
        for y in (build_target(frame, "censored"), plain)
    )
    pd.testing.assert_frame_equal(first[second.columns], second)


@pytest.mark.parametrize("kind", KINDS)
def test_score_is_a_mean_over_rows(kind):
    X, frame = simulate_trial(100)
    y = build_target(frame, kind)
    rule = clone(RIDGE).fit(X[:90], y[:90])
    by_row = [rule.score(X[i : i + 1], y[i : i + 1]) for i in range(90, 100)]
    assert rule.score(X[90:], y[90:]) == pytest.approx(np.mean(by_row))


def test_score_cross_fits_where_training_outcomes_were_complete():
    X, frame = simulate_trial(2000)
    complete = make_target(frame["other"], frame["arm"], propensity="randomized")
    rule = FixedRule(1).fit(X, complete)
    assert abs(rule.score(X, build_target(frame, "missing"))) < 0.15


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scoring", [None, GainScorer(0.5)])
def test_grid_search_prefers_the_rule_that_sees_the_modifier(scoring, kind):
    X, frame = simulate_trial(300)
    grid = {"estimator": [Ridge(1e9), Ridge()]}
    search = GridSearchCV(RIDGE, grid, cv=ArmKFold(2), scoring=scoring, refit=False)
    assert search.fit(X, build_target(frame, kind)).best_index_ == 1


def test_gain_curve_estimates_the_true_gain():
    X, frame = simulate_trial(600)
    curve = cross_validate_gain(RIDGE, X, build_target(frame, "missing"), n_repeats=2)
    row = curve.at(0.5)
    expected = 2 * X["x0"].clip(lower=0).mean()
    assert row["ci_low"] < expected < row["ci_high"] < row["ci_low"] + 0.4


def test_rules_evaluated_on_different_covariates_can_be_paired():
    X, frame = simulate_trial(200)
    y = build_target(frame, "missing")
    optimal = evaluate_rule(lambda X: (X["x0"] > 0) * 1, X, y)
    fixed = evaluate_rule(lambda X: [0] * len(X), X[["x1"]], y)
    assert optimal.compare(fixed).p_value < 0.01


def test_interval_is_not_degenerate_without_events_in_an_arm():
    X, frame = simulate_trial(120)
    frame["score"] = ((frame["score"] > 0) & (frame["arm"] == 0)).where(X["x2"] < 0.5)
    y = build_target(
        frame.astype({"score": float}), "missing", missingness_model=DummyClassifier()
    )
    estimate = evaluate_rule(lambda X: [1] * len(X), X, y)
    n_observed = frame.loc[frame["arm"] == 1, "score"].count()
    assert estimate.ci_high == pytest.approx(3.84 / (n_observed + 3.84), rel=0.1)


def test_compare_rules_takes_one_incomplete_outcome_among_several():
    X, frame = simulate_trial(200)
    y, rules = build_target(frame, "censored", is_multi=True), {"rule": RIDGE}
    options = {"n_repeats": 2, "outcome_model": RIDGE}
    several = compare_rules(X, y, rules | {"both": RULES["composite"]}, **options)
    single = compare_rules(X, build_target(frame, "censored"), rules, **options)
    values = several["main"].table["value"]
    pd.testing.assert_series_equal(values[single.table.index], single.table["value"])
    assert values["both"] > values["always 1"]


def test_composite_standardizes_by_the_outcome_not_its_pseudo_outcome():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(4000, 1)), np.arange(4000) % 2
    outcomes = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["a", "b"])
    outcomes["a"] = outcomes["a"].where(rng.uniform(size=4000) < 0.4)
    y = make_target(outcomes, arm, propensity="randomized", missing="at_random")
    composite = clone(STANDARDIZED).fit(X, y)
    np.testing.assert_allclose(composite.weights_, 0.5, atol=0.02)
    np.testing.assert_array_equal(np.isnan(composite.combine(y)), outcomes["a"].isna())


def test_r2_of_an_incomplete_outcome_raises():
    X, frame = simulate_trial(100)
    y = build_target(frame, "missing", is_multi=True)
    with pytest.raises(ValueError, match="R² needs fully observed"):
        cross_validate_composite(STANDARDIZED, X, y)
    with pytest.raises(ValueError, match="R² needs fully observed"):
        clone(STANDARDIZED).fit(X, y).score(X, y)


@pytest.mark.parametrize(
    "evaluate",
    [
        lambda X, y: evaluate_rule(lambda X: [1] * len(X), X, y),
        lambda X, y: JackknifeValueScorer(RIDGE).fit(X, y),
        lambda X, y: cross_validate_gain(RIDGE, X, y),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_evaluators_reject_subset_in_which_an_arm_is_not_identified(kind, evaluate):
    X, frame = simulate_trial(200)
    y = build_target(frame, kind)
    is_short = (frame["time"] < 1.5) & (~frame["event"] | (frame["time"] < 0.3))
    rows = is_short if kind == "censored" else frame["score"].isna() | (X.index % 2 < 1)
    with pytest.raises(ValueError, match="not identified"):
        evaluate(X[rows], y[rows])


def test_search_accepts_fold_without_the_last_follow_up_time():
    time = np.r_[5, 5, np.linspace(0.1, 3, 38)]
    outcome = SurvivalOutcome(time, (time < 2) & (np.arange(40) % 3 > 0), horizon=5)
    y = make_target(outcome, np.arange(40) % 2, propensity="randomized")
    X, split = np.zeros((40, 1)), (np.arange(4, 40), np.arange(4))
    search = JackknifeValueScorer(FixedRule(0), n_repeats=0)
    assert np.isfinite(cross_val_score(search, X, y, cv=[split], error_score="raise"))


def test_fit_does_not_recommend_arm_with_few_observed_outcomes():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(200, 1)), np.arange(200) % 2
    outcome = np.where(arm, np.nan, rng.normal(size=200))
    outcome[[1, 3, 5]] = 0.5, 0.6, 0.7
    y = make_target(outcome, arm, propensity="randomized", missing="at_random")
    assert not clone(RIDGE).fit(X, y).predict(X).any()


def test_classifier_error_explains_pseudo_outcomes():
    X, frame = simulate_trial(60)
    with pytest.raises(ValueError, match=r"pseudo-outcomes.*Use a regressor"):
        QLearner(LogisticRegression()).fit(X, build_target(frame, "censored"))


def test_jackknife_prints_no_progress_if_not_verbose(monkeypatch, capsys):
    monkeypatch.setattr("skitr.utils.parallel._PROGRESS_DELAY_SECONDS", 0)
    X, frame = simulate_trial(20)
    scorer = JackknifeValueScorer(FixedRule(0), n_repeats=0, verbose=False)
    scorer.fit(X, build_target(frame, "missing"))
    assert not capsys.readouterr().err


def test_fixed_interval_of_a_composite_rule_takes_an_incomplete_outcome():
    X, frame = simulate_trial(100)
    y = build_target(frame, "missing", is_multi=True)
    rule = clone(RULES["composite"]).fit(X, y)
    result = fixed_interval(rule, X, y)
    assert result.estimate == evaluate_rule(rule, X, y).value
    assert "'composite outcome'" in result.quantity


def test_composite_score_fits_nuisance_models_without_rows_of_weight_zero():
    X, frame = simulate_trial(120)
    complete = build_target(frame.fillna(0), "missing", is_multi=True)
    rule = clone(RULES["composite"]).fit(X, complete)
    weights = np.arange(120) % 3
    y, weighted = (
        build_target(frame, "missing", is_multi=True, sample_weight=each)
        for each in (None, weights)
    )
    expected = rule.score(X[weights > 0], weighted[weights > 0])
    assert rule.score(X, weighted) == pytest.approx(expected)
    assert rule.score(X, y, weights) == pytest.approx(expected)


def test_on_outcome_shows_only_observed_values_to_its_step():
    X, frame = simulate_trial(80)
    frame["score"] = (frame["score"] > 0).where(frame["score"].notna()).astype(float)
    is_observed = frame["score"].notna()
    step = OnOutcome(SelectKBest(k=1))
    selected = step.fit_transform(X, build_target(frame, "missing"))
    expected = SelectKBest(k=1).fit(X[is_observed], frame["score"].dropna())
    np.testing.assert_allclose(step.step_.scores_, expected.scores_)
    np.testing.assert_array_equal(selected, expected.transform(X))


def test_fold_may_lack_the_observed_outcomes_of_an_arm():
    X, frame = simulate_trial(40)
    frame["score"] = frame["other"].where((X.index % 2 == 0) | (X.index < 4))
    y, split = build_target(frame, "missing"), (np.arange(4, 40), np.arange(4))
    assert np.isfinite(cross_val_score(RIDGE, X, y, cv=[split], error_score="raise"))
    with pytest.raises(ValueError, match="missing in all training rows of the arms 1"):
        clone(RIDGE).fit(X[4:], y[4:])


def test_evaluate_rule_interval_is_unbounded_with_one_observed_outcome():
    X, frame = simulate_trial(40)
    frame["score"] = frame["other"].where((X.index % 2 == 0) | (X.index < 2))
    estimate = evaluate_rule(lambda X: [1] * 40, X, build_target(frame, "missing"))
    assert (estimate.ci_low, estimate.ci_high) == (-np.inf, np.inf)


def test_evaluate_rule_interval_stays_within_the_horizon():
    time = np.r_[0.1, 0.2, 0.3, 0.4, 1, 1, np.full(14, 3)]
    outcome = SurvivalOutcome(time, time < 1, horizon=2)
    y = make_target(outcome, np.arange(20) % 2, propensity="randomized")
    estimate = evaluate_rule(lambda X: [1] * 20, np.zeros((20, 1)), y)
    assert estimate.value + 2 * estimate.std_error > estimate.ci_high == 2


def test_stratum_effects_of_composite_do_not_use_the_own_outcome():
    X, frame = simulate_trial(60)
    site = np.arange(60) // 20
    frame[["score", "other"]] += 3.0 * site[:, None]
    rules = {"composite": RULES["composite"]}

    def predict_first_row(frame):
        y = build_target(frame, "missing", is_multi=True, strata=site)
        # Constant scales isolate the pseudo-outcomes from the standardization.
        data = TreatmentData.from_target(scale.to_target(complete_test_set(X, y)))
        candidates = Candidates(rules, X, y, data, seed=0, workers=Workers())
        return candidates.estimate_values(RIDGE, 1).nuisance.outcome_predictions[0]

    scale = Weighting(("main", "other"), *np.ones((4, 2)))
    first, second = map(predict_first_row, list_perturbed_frames(frame, 0))
    np.testing.assert_allclose(first, second, rtol=1e-12)
