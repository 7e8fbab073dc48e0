"""Value estimation, comparison and search for dynamic treatment regimes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.dummy import DummyRegressor

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    MultiStageRule,
    QLearner,
    RuleComparison,
    Stage,
    ValueSearchCV,
    compare_rules,
    evaluate_rule,
)
from skitr.datasets import make_smart
from tests.stage_support import (
    RecordingRule,
    apply_optimal_regime,
    make_delayed_effect_study,
    make_study_target,
    make_tree_regime,
    make_tree_rule,
)
from tests.support import make_numeric_trial

ZERO_MODEL = QLearner(DummyRegressor(strategy="constant", constant=0))
FIXED_VALUES = {"a, then c": 1.5, "a, then d": 1.5, "b, then c": 2, "b, then d": 2}


def run_comparison(X, y, rule, **options):
    options = {"n_repeats": 2, "outcome_model": ZERO_MODEL} | options
    return compare_rules(X, y, {"learned": rule}, **options)


def make_noisy_study(repeats=2):
    X = make_delayed_effect_study(repeats)
    return X.assign(late=X["late"] + np.random.default_rng(0).normal(size=len(X)))


def test_make_smart_optimal_value_matches_closed_form_and_ipw_estimate():
    population = make_smart(40_000)
    assert population.best_fixed_value == pytest.approx(0.915, abs=0.02)
    severity, anxiety = np.meshgrid(*[np.linspace(-0.995, 0.995, 200)] * 2)
    drug = 0.3 + 0.8 * anxiety + 0.45 + 0.55 * 2.3**2 / 8
    therapy = 0.4 + 2 * severity + 0.35 + 0.65 * 1.7**2 / 8
    best = np.maximum(drug, therapy).mean()
    assert population.optimal_value == pytest.approx(best, abs=0.02)
    observed = evaluate_rule(population.optimal_rule, population.X, population.y)
    assert observed.value == pytest.approx(best, abs=3 * observed.std_error)
    trial = make_smart()
    regime = MultiStageRule(QLearner("linear")).fit(trial.X, trial.y)
    assert 0.9 < population.share_of_gain(regime) < 1


def test_evaluate_rule_matches_hajek_formula_with_cluster_robust_error():
    X = make_noisy_study()
    # Outcomes cluster, so the cluster-robust variance exceeds its lower bound.
    groups = np.argsort(np.argsort(np.asarray(X["early"] + X["late"]))) * 12 // len(X)
    y = make_study_target(X, groups=groups, propensity=[{"a": 0.4}, {"c": 0.3}])
    first = (X["first"] == apply_optimal_regime(X, 1)) / np.where(
        X["first"] == "a", 0.4, 0.6
    )
    second = (X["second"] == apply_optimal_regime(X, 2)) / np.where(
        X["second"] == "c", 0.3, 0.7
    )
    weight, total = first * second.mask(X["responded"], 1), X["early"] + X["late"]
    value = np.average(total, weights=weight)
    sums = np.bincount(groups, weight * (total - value) / weight.sum())
    estimate = evaluate_rule(apply_optimal_regime, X, y)
    assert estimate.value == pytest.approx(value)
    assert estimate.std_error == pytest.approx(np.sqrt((sums**2).sum() * 12 / 11))
    assert estimate.n_followers == np.count_nonzero(weight)
    min_groups = X.assign(group=groups).groupby("second")["group"].nunique().min()
    scale = np.sqrt((sums**2).sum() * min_groups / (min_groups - 1))
    # Skewness lengthens one side only.
    shorter_side = min(estimate.ci_high - value, value - estimate.ci_low)
    assert shorter_side == pytest.approx(stats.t.ppf(0.975, min_groups - 1) * scale)


def test_evaluate_rule_restricts_callable_to_history_and_available_arms():
    X = make_delayed_effect_study()
    y = make_study_target(X)
    fixed = evaluate_rule(lambda history, stage: "bc"[stage - 1], X, y)
    assert evaluate_rule(apply_optimal_regime, X, y).compare(
        fixed
    ).difference == pytest.approx(1.5)
    with pytest.raises(KeyError, match="late"):
        evaluate_rule(lambda history, stage: history["late"], X, y)
    with pytest.raises(
        ValueError, match=r"stage 2.* 'a' where the options are 'c', 'd'"
    ):
        evaluate_rule(lambda history, stage: "a", X, y)


def test_compare_rules_with_zero_outcome_model_returns_ipw_values():
    X = make_delayed_effect_study(4)
    result = run_comparison(
        X, make_study_target(X), make_tree_regime(), method="jackknife"
    )
    assert isinstance(result, RuleComparison)
    expected = {f"always {name}": value for name, value in FIXED_VALUES.items()}
    for column in ("value", "jackknife_value"):
        assert result.table[column].to_dict() == pytest.approx(
            expected | {"learned": 3.5}
        )
    assert (result.best_name, result.best_arm) == ("learned", "b, then c")
    assert_array_equal(result.recommendations["learned", 1], apply_optimal_regime(X, 1))
    assert result.summary().startswith("Personalizing beats the best fixed sequence")


def test_compare_rules_is_robust_to_misspecified_propensities():
    X = make_delayed_effect_study(24)
    # Wrong in every row but right on average, so that the arm counts agree.
    propensity = [{"a": 0.35 + 0.3 * X["x"]}, {"c": 0.3 + 0.4 * X["z"]}]
    y = make_study_target(X, propensity=propensity)
    truth = pd.Series({f"always {k}": v for k, v in FIXED_VALUES.items()})
    truth["learned"] = 3.5
    robust = run_comparison(
        X, y, make_tree_regime(), outcome_model=make_tree_rule()
    ).table["value"]
    assert (robust - truth).abs().max() < 0.05
    assert (
        run_comparison(X, y, make_tree_regime()).table["value"] - truth
    ).abs().max() > 0.5


def test_compare_rules_with_one_stage_matches_single_stage_target():
    X, y = make_numeric_trial()
    model = QLearner(DummyRegressor())
    single_stage = run_comparison(X, y, FixedRule("drug"), outcome_model=model)
    data = X.assign(arm=y["treatment"], score=y["outcome"])
    staged_y = make_study_target(
        data, [Stage("arm", covariates=list(X), outcome="score")]
    )
    regime = MultiStageRule(FixedRule("drug"))
    staged = run_comparison(data, staged_y, regime, outcome_model=model)
    tables, bounds = (staged.table, single_stage.table), ["gain_ci_low", "gain_ci_high"]
    pd.testing.assert_frame_equal(*(table.drop(columns=bounds) for table in tables))
    # With stages, the gains' skewness is from outcomes, not from a model's residuals.
    pd.testing.assert_frame_equal(*(table[bounds] for table in tables), atol=0.1)
    assert staged.p_value == single_stage.p_value


def flatten_summary(result):
    return " ".join(result.summary().split())


def test_compare_rules_reports_extreme_later_stage_weights():
    X = make_delayed_effect_study()
    propensity = np.where(X.index == X.index[X["second"] == "c"][0], 0.005, 0.5)
    y = make_study_target(X, propensity=["randomized", {"c": propensity}])
    result = run_comparison(X, y, make_tree_regime(), outcome_model=make_tree_rule())
    # The weights are 2 for 24 responders, 4 for 11 non-responders and 400 for one.
    weights = np.repeat([2, 4, 400], [24, 11, 1])
    row = result.weights.loc["always a, then c"]
    assert row["n_followers"] == 36
    assert row["effective_size"] == pytest.approx(
        weights.sum() ** 2 / (weights @ weights)
    )
    assert "A few heavy weights carry some estimates" in flatten_summary(result)


def test_compare_rules_gain_is_zero_for_regime_equal_to_best_sequence():
    trial = make_smart(150)
    X = trial.X.assign(
        late_gain=trial.X["late_gain"] + 9 * (trial.X["second_arm"] == "switch")
    )
    y = make_study_target(X, trial.stages)
    result = run_comparison(
        X, y, MultiStageRule(FixedRule()), outcome_model=make_tree_rule()
    )
    assert set(result.table.index) == {
        "learned",
        "always drug, then combine",
        "always drug, then raise dose",
        "always therapy, then combine",
        "always therapy, then switch",
    }
    assert result.best_name == "always therapy, then switch"
    assert result.table.loc["learned", ["gain", "gain_std_error"]].tolist() == [0, 0]
    assert 'Everyone gets "therapy, then switch"' in flatten_summary(result)
    assert "At stage 1 it gives therapy to 100%." in flatten_summary(result)
    assert result.weights is None
    concordant = X[(X["first_arm"] == "therapy") & ~X["responded"]]
    assert set(result.best_rule.predict(X, stage=1)) == {"therapy"}
    assert set(result.best_rule.predict(concordant, stage=2)) == {"switch"}


def test_compare_rules_rejects_too_many_sequences_before_fitting():
    arms = np.random.default_rng(0).integers(7, size=(500, 3))
    X = pd.DataFrame(arms, columns=list("abc")).assign(score=np.arange(500))
    y = make_study_target(X, [Stage("a"), Stage("b"), Stage("c", outcome="score")])
    with pytest.raises(ValueError, match="more than 256 fixed sequences"):
        compare_rules(X, y, {"never fitted": MultiStageRule("not a rule")})


def test_compare_rules_is_invariant_to_outcome_sign_and_n_jobs():
    X = make_noisy_study()
    regime = MultiStageRule(FixedRule())
    negated = X.assign(early=-X["early"], late=-X["late"])
    maximized = run_comparison(X, make_study_target(X), regime)
    minimized = run_comparison(
        negated, make_study_target(negated, lower_is_better=True), regime, n_jobs=2
    )
    assert_allclose(minimized.table["value"], -maximized.table["value"])
    assert_allclose(minimized.table["ci_low"], -maximized.table["ci_high"])
    assert_allclose(minimized.table["gain"], maximized.table["gain"])
    assert minimized.p_value == maximized.p_value


def test_held_out_recommendations_have_no_outcome_leakage():
    X = make_noisy_study(1)
    scorer = JackknifeValueScorer(make_tree_regime(), n_repeats=0)

    def predict_held_out(late):
        changed = X.assign(late=X["late"].mask(X.index == 0, late))
        folds = run_comparison(
            changed, make_study_target(changed), make_tree_regime()
        ).recommendations["learned"]
        blocks = scorer.fit(changed, make_study_target(changed)).recommendations_
        return folds.to_numpy(), blocks

    for low, high in zip(predict_held_out(-1e4), predict_held_out(1e4), strict=True):
        assert_array_equal(low[0], high[0])
        assert (low != high).any()
    assert scorer.method_ == "blocks"


def test_jackknife_matches_leave_one_group_out_refits():
    X = make_noisy_study()
    groups = np.random.default_rng(0).integers(6, size=len(X))
    y = make_study_target(X, groups=groups)
    scorer = JackknifeValueScorer(make_tree_regime(), n_repeats=1).fit(X, y)
    for group in range(6):
        is_held_out = groups == group
        fitted = make_tree_regime().fit(X[~is_held_out], y[~is_held_out])
        expected = np.column_stack(
            [fitted.predict(X[is_held_out], stage) for stage in (1, 2)]
        )
        assert_array_equal(scorer.recommendations_[is_held_out], expected)
    reference = evaluate_rule(
        lambda history, t: scorer.recommendations_[:, t - 1], X, y
    )
    assert (scorer.value_, scorer.std_error_) == (reference.value, reference.std_error)
    assert scorer.repeat_values_ == pytest.approx([reference.value], abs=0.3)
    assert scorer.predict(pd.DataFrame({"x": [0, 1]}), stage=1).tolist() == ["a", "b"]


def test_nested_splits_have_disjoint_groups():
    X = make_delayed_effect_study(4)
    # Both rows of a group reach the reference stages, so a fit has both or neither.
    y = make_study_target(X, groups=X.index // 2)
    RecordingRule.fit_inputs.clear()
    run_comparison(X, y, MultiStageRule(RecordingRule()))
    assert len({len(table) for table, _ in RecordingRule.fit_inputs}) > 3
    assert all(
        set(np.bincount(table.index // 2)) <= {0, 2}
        for table, _ in RecordingRule.fit_inputs
    )


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_value_search_tunes_one_stage_by_regime_value(method):
    X = make_delayed_effect_study()
    y, grid = make_study_target(X), {"stage2": [FixedRule("c"), make_tree_rule()]}
    regime = MultiStageRule([FixedRule("b"), None])
    search = ValueSearchCV(regime, grid, method=method, n_repeats=1)
    search = clone(search).set_params(outcome_model=ZERO_MODEL).fit(X, y)
    assert_allclose(search.cv_results_["value"], [2, 3])
    assert search.score(X, y) == evaluate_rule(search, X, y).value == pytest.approx(3)
    assert search.decision_function(X[["x"]], stage=1).shape == (len(X), 2)
