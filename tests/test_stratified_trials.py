"""Learning and estimation in simulated trials whose sites differ in allocation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from skitr import (
    BudgetedRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    TreatmentData,
    UnavailableArmError,
    compare_rules,
    evaluate_rule,
    make_target,
)
from skitr.data.checks.positivity import check_positivity, find_unbalanced_columns
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.resampling.folds import make_k_fold

SITE_EFFECT = 4.0


def simulate_trial(n_rows, block=(0, 0, 0, 1)):
    """Return a trial in which the drug is better by 1 if x > 0, and else worse by 1.

    Site 1 has the higher baseline and the reversed allocation.
    """
    rng = np.random.default_rng(0)
    site = np.arange(n_rows) // (n_rows // 2)
    drug = np.resize(block, n_rows) ^ site
    X = pd.DataFrame({"x": rng.choice([-1.0, 1.0], n_rows), "z": rng.random(n_rows)})
    outcome = SITE_EFFECT * site + drug * X["x"] + rng.normal(size=n_rows)
    return X, pd.DataFrame({"site": site, "drug": drug, "outcome": outcome})


def build_target(trial, **options):
    options = {"propensity": "randomized", "strata": trial["site"]} | options
    return make_target(trial["outcome"], trial["drug"], **options)


def compute_mean_effect(rule, X):
    return np.diff(rule.predict_outcomes(X)).mean()


@pytest.mark.parametrize(
    "rule",
    [
        QLearner(),
        QLearner("linear"),
        QLearner(Ridge()),
        QLearner(Ridge(), "interactions"),
        QLearner(KNeighborsRegressor(100)),
    ],
    ids=repr,
)
def test_q_learner_effects_are_not_confounded_by_strata(rule):
    X, trial = simulate_trial(1200)
    # Pooling the sites biases the effect by SITE_EFFECT / 2.
    assert abs(compute_mean_effect(rule.fit(X, build_target(trial)), X)) < 0.3
    assert (rule.predict(X) == (X["x"] > 0)).mean() > 0.95


def test_q_learner_classifier_is_not_confounded_by_strata():
    X, trial = simulate_trial(1200)
    trial["outcome"] = (trial["outcome"] - trial["drug"] * X["x"] > 2).astype(int)
    rule = QLearner(LogisticRegression())
    assert abs(compute_mean_effect(rule.fit(X, build_target(trial)), X)) < 0.05
    pooled = build_target(trial, strata=None)
    assert compute_mean_effect(rule.fit(X, pooled), X) > 0.4


@pytest.mark.parametrize(
    "rule",
    [
        DecisionList(q_learner=QLearner(Ridge())),
        PolicyTree(max_depth=1, q_learner=QLearner(Ridge())),
        ResidualWeightedLearner(),
        BudgetedRule(QLearner(Ridge()), budget=0.9),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_rules_are_not_confounded_by_strata(rule):
    X, trial = simulate_trial(1200)
    rule.fit(X, build_target(trial, cost={0: 0, 1: 1}))
    assert (rule.predict(X) == (X["x"] > 0)).mean() > 0.95


def test_q_learner_is_not_confounded_by_missingness_within_strata():
    X, trial = simulate_trial(1200, block=(0, 1))
    is_missing = (trial["site"] != trial["drug"]) & (trial.index % 8 > 1)
    trial["outcome"] = trial["outcome"].mask(is_missing)
    rule = QLearner(Ridge()).fit(X, build_target(trial, missing="at_random"))
    assert abs(compute_mean_effect(rule, X)) < 0.5


def test_q_learner_keeps_the_effect_of_a_stratum_in_X():
    X, trial = simulate_trial(800)
    rule = QLearner("linear").fit(X.assign(site=trial["site"]), build_target(trial))
    low, high = (rule.predict_outcomes(X.assign(site=site)) for site in (0, 1))
    assert_allclose((high - low).mean(axis=0), SITE_EFFECT, atol=0.3)


@pytest.mark.parametrize("structure", ["per_arm", "interactions"])
def test_jackknife_closed_form_equals_refits(structure):
    X, trial = simulate_trial(48)
    shortcut, refit = (
        JackknifeValueScorer(
            QLearner(Ridge(), structure), shortcuts=shortcuts, n_repeats=0
        ).fit(X, build_target(trial))
        for shortcuts in (True, False)
    )
    assert shortcut.method_ == "closed form"
    assert_array_equal(shortcut.recommendations_, refit.recommendations_)


def test_evaluate_rule_equals_the_stratified_estimator():
    X, trial = simulate_trial(400)
    y = build_target(trial)
    control, drug = (evaluate_rule(FixedRule(arm).fit(X, y), X, y) for arm in (0, 1))
    cells = trial.groupby(["drug", "site"])["outcome"].agg(["mean", "sem"])
    effects = cells.loc[1, "mean"] - cells.loc[0, "mean"]
    # The second term is from sampling the sites' sizes.
    variance = np.square(cells["sem"] / 2).sum() + effects.var(ddof=0) / len(y)
    test = drug.compare(control)
    assert drug.value == pytest.approx(cells.loc[1, "mean"].mean())
    assert test.difference == pytest.approx(effects.mean())
    assert test.std_error == pytest.approx(np.sqrt(variance), rel=0.005)


def test_evaluate_rule_weighted_contrast_ignores_stratum_baselines():
    X, trial = simulate_trial(200)
    tests = []
    for shift in (0, 100):
        trial["outcome"] += shift * trial["site"]
        y = build_target(trial, sample_weight=X["z"] + 0.5)
        control, drug = (evaluate_rule(FixedRule(a).fit(X, y), X, y) for a in (0, 1))
        tests.append(drug.compare(control))
    assert tests[1].difference == pytest.approx(tests[0].difference)
    assert tests[1].std_error == pytest.approx(tests[0].std_error)


def test_evaluate_rule_keeps_the_unstratified_variance_for_other_shares():
    X, trial = simulate_trial(400)
    share = 0.27 + 0.5 * trial["site"]
    stratified, plain = (
        evaluate_rule(
            lambda X: [1] * len(X),
            X,
            build_target(trial, propensity={1: share}, strata=strata),
        )
        for strata in (trial["site"], None)
    )
    assert stratified.std_error == plain.std_error


def cross_fit_predictions(estimator, X, y):
    data = TreatmentData.from_target(y)
    cv = make_k_fold(data, 0)
    nuisance, _ = cross_fit_nuisance(QLearner(estimator), X, y, data, cv=cv)
    return nuisance.outcome_predictions, cv.assignments[0]


@pytest.mark.parametrize("estimator", [Ridge(), KNeighborsRegressor(1)], ids=repr)
def test_nuisance_predictions_include_stratum_effects(estimator):
    X, trial = simulate_trial(800, block=(0, 1))
    predictions, _ = cross_fit_predictions(estimator, X, build_target(trial))
    by_site = pd.Series(predictions.mean(axis=1)).groupby(trial["site"]).mean()
    assert by_site[1] - by_site[0] == pytest.approx(SITE_EFFECT, abs=0.3)


def test_nuisance_predictions_ignore_the_outcomes_of_their_fold():
    X, trial = simulate_trial(200)
    before, folds = cross_fit_predictions(Ridge(), X, build_target(trial))
    trial.loc[folds == 0, "outcome"] *= -7
    after, _ = cross_fit_predictions(Ridge(), X, build_target(trial))
    assert_array_equal(after[folds == 0], before[folds == 0])
    assert (after[folds != 0] != before[folds != 0]).all()


def test_nuisance_predictions_of_matched_pairs_are_unadjusted():
    X, trial = simulate_trial(200, block=(0, 1))
    y = build_target(trial, strata=np.arange(200) // 2)
    predictions, folds = cross_fit_predictions(Ridge(), X, y)
    rule = QLearner(Ridge()).fit(X[folds != 0], y[folds != 0])
    assert_allclose(predictions[folds == 0], rule.predict_outcomes(X[folds == 0]))


def test_compare_rules_is_more_precise_with_strata_and_has_no_caution():
    X, trial = simulate_trial(400, block=(0,) * 9 + (1,))
    rule = QLearner(LinearRegression())
    share = 0.1 + 0.8 * trial["site"]
    stratified, plain = (
        compare_rules(X, y, {"rule": rule}, outcome_model=rule, n_repeats=2)
        for y in (
            build_target(trial),
            build_target(trial, propensity={1: share}, strata=None),
        )
    )
    assert (stratified.table["std_error"] / plain.table["std_error"]).max() < 0.8
    assert "overlap" in plain.summary()
    assert "overlap" not in stratified.summary()


def test_positivity_checks_condition_on_strata():
    X, trial = simulate_trial(1200, block=(0,) * 99 + (1,))
    X = X.assign(site=trial["site"], enrollment=np.arange(len(X)))
    data = TreatmentData.from_target(build_target(trial))
    check_positivity(X, data)
    assert find_unbalanced_columns(X, data) == []

    X, trial = simulate_trial(1200)
    data = TreatmentData.from_target(build_target(trial))
    X["side_effect"] = trial["drug"] * (X["z"] > 0.5)
    assert find_unbalanced_columns(X, data) == ["side_effect"]
    with pytest.raises(UnavailableArmError, match="side_effect"):
        check_positivity(X, data)


def test_summary_for_few_groups_names_strata():
    X, trial = simulate_trial(200, block=(0, 1))
    y = build_target(trial, strata=None, groups=trial["site"])
    rule = QLearner(Ridge())
    result = compare_rules(X, y, {"rule": rule}, outcome_model=rule, n_repeats=2)
    assert "strata=" in result.summary()
