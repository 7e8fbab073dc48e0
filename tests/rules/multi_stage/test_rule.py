"""MultiStageRule: backward induction, prediction and temporal leakage."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skitr import (
    ArmKFold,
    CompositeRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    MultiStageRule,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    Stage,
    TableEncoder,
    compare_rules,
    evaluate_rule,
    make_target,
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


def prepend_transformer(step, columns, rule):
    transformer = make_column_transformer(
        (step, columns), remainder="passthrough", verbose_feature_names_out=False
    )
    return make_pipeline(transformer.set_output(transform="pandas"), rule)


@pytest.mark.parametrize(
    "rule",
    [
        None,
        DecisionList(make_tree_rule(), width_reward=0.1, condition_cost=0.01),
        PolicyTree(make_tree_rule()),
        ResidualWeightedLearner(alpha=0.01),
        make_pipeline(TableEncoder(), QLearner(Ridge())),
    ],
    ids=["default", "list", "tree", "RWL", "pipeline"],
)
def test_multi_stage_rule_recovers_optimal_regime_under_delayed_effect(rule):
    X = make_delayed_effect_study()
    regime = MultiStageRule(rule).fit(X, make_study_target(X))
    assert_array_equal(regime.predict(X, stage=1), apply_optimal_regime(X, 1))
    second = np.where(X["responded"], None, apply_optimal_regime(X, 2))
    assert_array_equal(regime.predict(X, stage=2), second)
    assert regime.score(X, make_study_target(X)) == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (make_tree_rule(), [5, 2]),
        (DecisionList(make_tree_rule(), 1), [3.5, 1.5]),
        (FixedRule("c"), [3.5, 1.5]),
    ],
    ids=["best", "one clause", "fixed"],
)
def test_pseudo_outcome_uses_fitted_later_rule_instead_of_maximum(second, expected):
    X = make_delayed_effect_study(6)
    regime = MultiStageRule([make_tree_rule(), second]).fit(X, make_study_target(X))
    under_a, under_b = regime.decision_function(pd.DataFrame({"x": [1]}), stage=1)[0]
    assert [under_b, under_a] == pytest.approx(expected, abs=0.2)


def test_pseudo_outcome_is_unbiased_with_overfitted_later_rule():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["z", "noise"])
    X["first"] = rng.choice(["a", "b"], 4000)
    X["second"] = np.where(X["first"] == "a", rng.choice(["c", "d"], 4000), None)
    after_a = {arm: {"first": "a"} for arm in "cd"}
    later = Stage("second", covariates=["z"], outcome="noise", available=after_a)
    regime = MultiStageRule([FixedRule(), make_tree_rule()])
    regime.fit(X, make_study_target(X, [Stage("first"), later]))
    # The in-sample bias would be the expected maximum of two normals, 0.56.
    assert_allclose(regime.decision_function(X[:1], stage=1), 0, atol=0.15)


def test_fit_passes_each_stage_only_its_history_and_rows():
    X = make_delayed_effect_study(1).assign(
        first=lambda X: X["first"].map({"a": 10, "b": 20})
    )
    RecordingRule.fit_inputs.clear()
    MultiStageRule(RecordingRule()).fit(
        X, make_study_target(X, groups=np.arange(32) // 2)
    )
    (later, later_y), (earlier, _) = (
        RecordingRule.fit_inputs[0],
        RecordingRule.fit_inputs[-1],
    )
    assert list(earlier) == ["x"]
    assert list(later) == ["x", "first", "early", "responded", "z"]
    assert later["first"].cat.categories.tolist() == [10, 20]
    assert_array_equal(later.index, X.index[~X["responded"]])
    assert_array_equal(later_y["group"], np.arange(16) // 2)


def test_predict_requires_only_history_up_to_stage():
    X = make_delayed_effect_study()
    regime = make_tree_regime().fit(X, make_study_target(X))
    new = pd.DataFrame({"x": [0, 1]})
    all_missing = new.reindex(columns=X.columns[::-1])
    assert regime.predict(new, stage=1).tolist() == ["a", "b"]
    assert regime.predict(all_missing, stage=1).tolist() == ["a", "b"]
    later = new.assign(first="a", early=1.0, responded=False, z=[1, 0])
    assert regime.predict(later, stage=2).tolist() == ["d", "c"]
    for frame, message in [
        (new, "Stage 2 needs the columns 'first', 'early', 'responded', 'z'"),
        (all_missing, "'first', is missing in 2 rows"),
        (later.assign(first="A"), "holds 'A', but its arms are 'a', 'b'"),
        (later.assign(responded=None), "decides which arms .* is missing"),
        (later.assign(responded="no"), "decides which arms .* is 'no'"),
    ]:
        with pytest.raises(ValueError, match=message):
            regime.predict(frame, stage=2)
    for stage in [None, 0, 3]:
        with pytest.raises(ValueError, match="from 1 to 2"):
            regime.predict(later, stage=stage)


@settings(max_examples=10)
@given(st.lists(st.sets(st.integers(0, 3)), min_size=3, max_size=3))
def test_predict_returns_best_available_arm_in_single_stage_study(drawn):
    arm_sets = [{0, 1, 2, 3}, *drawn]
    rows = [(k, arm) for k, arms in enumerate(arm_sets) for arm in arms or [None]] * 2
    X = pd.DataFrame(rows, columns=["kind", "arm"]).assign(id=range(len(rows)))
    X["score"] = X["arm"].fillna(0) + X["id"] / 100
    available = {
        a: [{"kind": k} for k, m in enumerate(arm_sets) if a in m] for a in range(4)
    }
    y = make_study_target(
        X, [Stage("arm", covariates=["kind"], outcome="score", available=available)]
    )
    regime, new = MultiStageRule(FixedRule()).fit(X, y), X[["kind"]][:]
    best = [max(arm_sets[k], default=None) for k in new["kind"]]
    assert regime.predict(new).tolist() == best
    is_available = [[arm in arm_sets[k] for arm in range(4)] for k in new["kind"]]
    assert_array_equal(np.isfinite(regime.decision_function(new)), is_available)


def test_fit_recovers_three_stage_regime_from_final_outcome():
    bits = (np.arange(64 * 4)[:, None] >> np.arange(6)) & 1
    X = pd.DataFrame(bits, columns=["x1", "a1", "x2", "a2", "x3", "a3"])
    X["won"] = (bits[:, ::2] == bits[:, 1::2]).all(axis=1)
    stages = [
        Stage(f"a{t}", covariates=[f"x{t}"], outcome="won" if t == 3 else None)
        for t in (1, 2, 3)
    ]
    y = make_study_target(X, stages)
    estimate = evaluate_rule(MultiStageRule(make_tree_rule()).fit(X, y), X, y)
    assert (estimate.value, estimate.n_followers) == (1, 32)


def test_fit_recovers_three_stage_regime_with_dependent_arm_availability():
    bits = (np.arange(64 * 4)[:, None] >> np.arange(6)) & 1
    X = pd.DataFrame(bits[:, ::2], columns=["x1", "x2", "x3"])
    X["won"] = (bits[:, ::2] == bits[:, 1::2]).all(axis=1)
    # After arm k, the arms 2k and 2k + 1 are available.
    X["a1"] = bits[:, 1]
    stages = [Stage("a1", covariates=["x1"])]
    for t, outcome in [(2, None), (3, "won")]:
        X[f"a{t}"] = 2 * X[f"a{t - 1}"] + bits[:, 2 * t - 1]
        available = {arm: {f"a{t - 1}": arm // 2} for arm in range(2**t)}
        stages += [
            Stage(f"a{t}", covariates=[f"x{t}"], outcome=outcome, available=available)
        ]
    regime = MultiStageRule(make_tree_rule()).fit(X, make_study_target(X, stages))
    new = X[["x1", "x2", "x3"]]
    for t in (1, 2, 3):
        new = new.assign(**{f"a{t}": regime.predict(new, stage=t)})
    assert_array_equal(new["a3"], 4 * X["x1"] + 2 * X["x2"] + X["x3"])


def test_multi_stage_rule_is_invariant_to_units_sign_polars_and_pickling():
    trial = make_smart(120)
    X = trial.X.assign(anxiety=trial.X["anxiety"].mask(trial.X.index % 9 == 0))
    X.index = X.index[::-1]
    before, rule = X.copy(), MultiStageRule(QLearner("linear"))
    y = make_study_target(X, trial.stages)
    regime = pickle.loads(pickle.dumps(clone(rule).fit(X, y)))
    negated = X.assign(
        early_gain=-50 * X["early_gain"], late_gain=7 - 50 * X["late_gain"]
    )
    negated = pl.DataFrame(
        negated.astype(object).where(X.notna(), None).to_dict("list")
    )
    negated_y = make_study_target(negated, trial.stages, lower_is_better=True)
    other = clone(rule).fit(negated, negated_y)
    for stage in (1, 2):
        assert_array_equal(other.predict(negated, stage), regime.predict(X, stage))
    assert other.score(negated, negated_y) == pytest.approx(50 * regime.score(X, y) - 7)
    pd.testing.assert_frame_equal(X, before)


def test_set_params_does_not_mutate_other_stages_or_input_list():
    rules = [DecisionList()] * 2
    regime = MultiStageRule(rules).set_params(stage2__max_clauses=3)
    assert [rule.max_clauses for rule in [*regime.rules, *rules]] == [10, 3, 10, 10]
    regime.set_params(stage1__arm="a", stage1=FixedRule())
    assert clone(regime).get_params()["stage1__arm"] == "a"
    with pytest.raises(ValueError, match="give a rule for each"):
        MultiStageRule().set_params(stage1__arm="a")


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_scores_equal_manual_cross_validation(routing):
    X, cv = make_delayed_effect_study(), ArmKFold(2)
    y, regime = make_study_target(X), MultiStageRule([FixedRule(), FixedRule("c")])
    pipeline = prepend_transformer(StandardScaler(), ["x"], regime)
    grid = {"multistagerule__stage1__arm": ["a", "b"]}
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(pipeline, grid, cv=cv, error_score="raise").fit(X, y)
        assert len(search.best_estimator_.predict(X, stage=2)) == len(X)
        assert evaluate_rule(search, X, y).value == pytest.approx(2)
    for k, arm in enumerate("ab"):
        is_concordant = (X["first"] == arm) & (X["second"] != "d")
        weight = (is_concordant * np.where(X["responded"], 2, 4)).to_numpy()
        fold_scores = []
        for train, test in cv.split(X, y):
            mean = y["outcome"][train].mean()
            fold_scores.append(mean + np.mean((weight * (y["outcome"] - mean))[test]))
        assert search.cv_results_["mean_test_score"][k] == pytest.approx(
            np.mean(fold_scores)
        )


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("severity", lambda X: X["severity"] + X["late_gain"] / 20),
        ("anxiety", lambda X: X["anxiety"].mask(X["late_gain"] > 3)),
        ("dose", lambda X: X["dose"] * X["late_gain"]),
        ("severity", lambda X: np.where(X["responded"], "calm", "tense")),
        ("adherence", lambda X: X["adherence"] * (X["second_arm"] == "combine")),
        ("site", lambda X: X["site"].mask(X["responded"], "north")),
    ],
)
def test_fit_rejects_transformer_with_temporal_leakage(name, transform):
    X, y = make_smart_with_sites()
    step = FunctionTransformer(lambda X: X.assign(**{name: transform}))
    with pytest.raises(ValueError, match=f"'{name}' does not follow .* inside the"):
        make_pipeline(step, MultiStageRule(FixedRule())).fit(X, y)


@pytest.mark.parametrize(
    "change",
    [
        {"anxiety": lambda X: -np.exp(X["anxiety"]).astype("float32")},
        {"anxiety": lambda X: X["anxiety"].fillna(0) ** 2},
        {"anxiety": lambda X: X["anxiety"].where(X["anxiety"].abs() < 0.9)},
        {"anxiety": lambda X: pd.cut(X["anxiety"], 9).astype(str)},
        {"site": lambda X: X["site"].map({"north": 3, "south": 1}).fillna(2)},
    ],
)
def test_fit_accepts_columnwise_transformer(change):
    X, y = make_smart_with_sites()
    step, rows = FunctionTransformer(lambda X: X.assign(**change)), np.r_[199:50:-1, 60]
    regime = MultiStageRule(FixedRule())
    pipeline = make_pipeline(step, clone(regime)).fit(X.iloc[rows], y[rows])
    assert pipeline.score(X, y) == regime.fit(X.iloc[rows], y[rows]).score(X, y)


def make_smart_with_sites():
    trial = make_smart(200)
    X = trial.X.assign(
        dose=(trial.X["severity"] - 0.5).clip(lower=0),
        site=np.resize(["north", "south", None], 200),
        anxiety=trial.X["anxiety"].mask(trial.X.index % 9 == 0),
    )
    first = replace(trial.stages[0], covariates=["severity", "anxiety", "dose", "site"])
    return X, make_study_target(X, [first, trial.stages[1]])


def test_pipeline_transformers_cannot_leak_later_columns():
    X = make_delayed_effect_study()
    y, X_missing = make_study_target(X), X.assign(x=X["x"].mask(X.index % 5 == 0))
    # Without missing values in training, fit cannot detect this leakage.
    leaky_step = FunctionTransformer(lambda X: X.fillna({"x": 1.0 * (X["late"] > 3)}))
    pipeline = make_pipeline(leaky_step, make_tree_regime()).fit(X, y)
    with pytest.raises(ValueError, match="several values where that table has none"):
        pipeline.score(X_missing, make_study_target(X_missing))
    actual = evaluate_rule(pipeline, X_missing, make_study_target(X_missing))
    expected = evaluate_rule(
        pipeline[-1], X_missing.fillna({"x": 0}), make_study_target(X_missing)
    )
    assert actual.value == expected.value

    imputing = prepend_transformer(KNNImputer(), ["x", "late"], make_tree_regime())
    with pytest.raises(ValueError, match="move it inside the stages"):
        imputing.fit(X_missing, make_study_target(X_missing))
    with pytest.raises(ValueError, match="belong inside a stage"):
        make_pipeline(TableEncoder(), make_tree_regime()).fit(X, y)
    with pytest.raises(ValueError, match="X and y disagree"):
        make_tree_regime().fit(X[::-1], y)


def test_stage_count_mismatch_errors_name_required_api():
    X = make_delayed_effect_study()
    y = make_study_target(X)
    single_y = make_target(X["late"], X["first"], propensity="randomized")
    for rule in [QLearner(), CompositeRule(), JackknifeValueScorer(FixedRule())]:
        with pytest.raises(ValueError, match="MultiStageRule"):
            rule.fit(X, y)
    with pytest.raises(ValueError, match="MultiStageRule"):
        compare_rules(X, y, {"single": FixedRule()})
    for rule in [FixedRule().fit(X[["x"]], single_y), lambda X: "a"]:
        with pytest.raises(TypeError, match="MultiStageRule"):
            evaluate_rule(rule, X, y)
    with pytest.raises(ValueError, match="make_stage_target"):
        make_tree_regime().fit(X, single_y)
    with pytest.raises(ValueError, match="make_stage_target"):
        evaluate_rule(make_tree_regime().fit(X, y), X[["x"]], single_y)
