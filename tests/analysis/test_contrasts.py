"""`reference`, `cv`, the gain intervals and the choice of the simplest rule."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from skitr import (
    ArmKFold,
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    MultiStageRule,
    PolicyTree,
    QLearner,
    TableEncoder,
    compare_rules,
    make_target,
)
from skitr.analysis.complexity import get_complexity
from skitr.datasets import make_smart
from skitr.evaluation.function_rule import FunctionRule
from skitr.inference.contrasts import compute_gain_intervals
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from tests.display_support import extract_text
from tests.support import FailingRegressor

LINEAR = QLearner("linear")
X = np.random.default_rng(0).normal(size=(120, 2))
NOISE = np.random.default_rng(1).normal(size=120)
ARM = np.array(["a", "b"])[np.arange(120) % 2]
CROSSOVER = NOISE + (ARM == "b") * (3 * X[:, 0] + 1.2)
TWO_REPEATS = ArmKFold(2, n_repeats=2)


def apply_guideline(X):
    return np.where(X[:, 0] > 0.2, "b", "a")


def make_y(outcome=CROSSOVER, **options):
    return make_target(outcome, ARM, propensity="randomized", **options)


def run_comparison(y, rules=None, X=X, **options):
    options = {"cv": TWO_REPEATS, "outcome_model": LINEAR} | options
    return compare_rules(X, y, rules or {"linear": LINEAR}, **options)


@cache
def get_result(reference=None):
    rules = {
        "linear": LINEAR,
        "guideline": apply_guideline,
        "reversed": lambda X: apply_guideline(-X),
    }
    return run_comparison(make_y(), rules, reference=reference)


def normalize_text(result):
    return " ".join(result.summary().split()), extract_text(result.to_html())


@pytest.mark.parametrize(
    ("reference", "row"), [("a", "always a"), ("reversed", "reversed")]
)
def test_compare_rules_reference_changes_only_the_gains(reference, row):
    result, default = get_result(reference), get_result()
    table = result.table
    assert (result.reference_name, default.reference_name) == (row, "always b")
    assert_allclose(table["gain"], table["value"] - table["value"][row])
    assert (table.loc[row].filter(like="gain") == 0).all()
    assert result.p_value == default.p_value
    assert table.filter(regex="^(?!gain)").equals(
        default.table.filter(regex="^(?!gain)")
    )
    over_arm = default.format_margin(default.table["gain"].iloc[0])
    low, high = map(result.format_number, table.iloc[0].filter(like="gain_ci"))
    summary, page = normalize_text(result)
    assert f"{over_arm} than giving everyone b" in summary
    assert f"if everyone gets b: {over_arm}" in page
    for text in (summary, page):
        assert f"interval for the gain: {low} to {high}" in text
        assert "could detect" not in text


def test_compare_rules_reference_raises_if_unknown_ambiguous_or_failing():
    with pytest.raises(ValueError, match=r"arms 'a', 'b' or .* 'linear'; got 'c'"):
        run_comparison(make_y(), reference="c")
    with pytest.raises(ValueError, match="both a rule and an arm"):
        run_comparison(make_y(), {"a": LINEAR}, reference="a")
    rules = {"linear": LINEAR, "standard": QLearner(FailingRegressor())}
    with pytest.raises(Exception, match="the rule 'standard'"):
        run_comparison(make_y(), rules, reference="standard")


@pytest.mark.parametrize("is_selected", [False, True])
def test_compute_gain_intervals_matches_dunnett_and_tukey(is_selected):
    # Orthogonal, symmetric influence functions: 4 independent estimates of equal error.
    influence = np.kron(np.eye(4), [1.0, -1.0])
    estimates = [
        Estimate(float(k), each[None], None, ReferenceDistribution())
        for k, each in enumerate(influence)
    ]
    bounds = compute_gain_intervals(
        estimates, 0, range(4) if is_selected else [0], np.zeros(4), 0.95, 0
    )
    tukey = stats.studentized_range.ppf(0.95, 4, np.inf) / np.sqrt(2)
    margin = (tukey if is_selected else 2.349) * (estimates[1] - estimates[0]).std_error
    assert_array_equal(bounds[0], 0)
    assert_allclose(bounds[1:] - [[1], [2], [3]], [[-margin, margin]] * 3, rtol=0.02)


def test_compare_rules_gain_interval_allows_for_small_arm_without_events():
    # Fisher's exact test of 0 events in 20 against 10 in 100 has p = 0.21.
    arm = np.where(np.arange(120) % 6, "b", "a")
    y = make_target(1.0 * (np.arange(120) % 12 == 1), arm, propensity="randomized")
    row = run_comparison(y, reference="a").table.loc["always b"]
    assert row["gain"] > 2.3 * row["gain_std_error"]
    assert row["gain_ci_low"] < 0


def test_compare_rules_detectable_gain_is_positive_if_the_rule_collapses():
    outcome = NOISE + 5 * (ARM == "b")
    result = run_comparison(make_y(outcome))
    assert result.table.loc["linear", "gain_ci_high"] == 0
    assert (result.simplest_name, result.tied_names[0]) == ("always b", "always b")
    assert "always a" not in result.tied_names
    # An oracle's gain has a standard error of sqrt(2 / n); learning must cost more.
    oracle = (1.645 + 1.282) * np.sqrt(2 / len(X)) * NOISE.std()
    assert oracle < result.detectable_gain < 1.5 * oracle
    for text in normalize_text(result):
        assert f"gains roughly {result.detectable_gain:.2f} in mean" in text
        assert "no limit on what personalizing could gain" in text
        assert "0.00 to 0.00" not in text
    mirrored = run_comparison(make_y(-10 * outcome, lower_is_better=True))
    assert mirrored.detectable_gain == pytest.approx(10 * result.detectable_gain)


def test_compare_rules_selects_simplest_of_the_tied_rules():
    result = get_result()
    assert result.tied_names == ("linear", "guideline")
    assert result.simplest_name == "guideline"
    assert_array_equal(result.simplest_rule.predict(X), apply_guideline(X))
    for text in normalize_text(result):
        assert 'The simplest of them is "guideline"' in text


def test_get_complexity_orders_rules():
    rules = [
        FixedRule(),
        FunctionRule(apply_guideline),
        make_pipeline(TableEncoder(), DecisionList(max_clauses=2)),
        CompositeRule(PolicyTree(max_depth=2)),
        MultiStageRule([PolicyTree(max_depth=1), DecisionList(max_clauses=4)]),
        QLearner(Ridge()),
        make_pipeline(PolynomialFeatures(), LINEAR),
    ]
    keys = [*map(get_complexity, rules)]
    assert keys == sorted(set(keys))
    assert get_complexity(MultiStageRule()) == get_complexity(QLearner()) == keys[-1]
    assert get_complexity(LINEAR) == keys[-2]


def test_compare_rules_jackknife_p_values_match_scorer():
    y = make_y(NOISE + (ARM == "b") * X[:, 0])
    options = {"method": "jackknife", "n_repeats": 0, "cv": None, "reference": "a"}
    rules = {"ridge": QLearner(Ridge()), "always b": FixedRule("b")}
    result = run_comparison(y, {"ridge": rules["ridge"]}, **options)
    reference = JackknifeValueScorer(FixedRule("a"), n_repeats=0).fit(X, y)
    for name, rule in rules.items():
        test = JackknifeValueScorer(rule, n_repeats=0).fit(X, y).compare(reference)
        row = result.table.loc[name]
        assert row["jackknife_p_value"] == pytest.approx(test.p_value)
        expected = stats.norm.sf(row["jackknife_z"])
        assert row["jackknife_published_p_value"] == pytest.approx(expected)
    assert result.detectable_gain is None


def test_compare_rules_cv_count_splitter_and_iterator_agree():
    y = make_y()
    expected = run_comparison(y, cv=None, n_repeats=2)
    for options in [
        {"cv": 5, "n_repeats": 2},
        {"cv": ArmKFold(n_repeats=2).split(X, y)},
    ]:
        result = run_comparison(y, **options)
        pd.testing.assert_frame_equal(result.table, expected.table)
        assert result.p_value == expected.p_value


@pytest.mark.parametrize("n_copies", [1, 2])
def test_compare_rules_cv_with_one_partition_inflates_the_variance(n_copies):
    y, splits = make_y(), list(KFold(3).split(X))
    result = run_comparison(y, cv=splits * n_copies)
    predictions = np.vstack(
        [clone(LINEAR).fit(X[a], y[a]).predict_outcomes(X[b]) for a, b in splits]
    )
    received = np.eye(2)[np.arange(120) % 2]
    scores = predictions + 2 * received * (CROSSOVER[:, None] - predictions)
    gains = scores[np.arange(120), predictions.argmax(axis=1)] - scores[:, 1]
    row = result.table.loc["linear"]
    assert row["gain"] == pytest.approx(gains.mean())
    assert row["gain_std_error"] == pytest.approx(np.sqrt(1.5) * stats.sem(gains))
    assert (result.record.n_folds, result.record.n_repeats) == (3, n_copies)


def test_compare_rules_cv_indices_include_zero_weight_rows_and_outlier():
    is_used = np.arange(120) >= 10
    outcome = np.where(np.arange(120) == 20, 500, CROSSOVER)
    y = make_y(outcome, sample_weight=1.0 * is_used)
    result = run_comparison(y, cv=KFold(3).split(X))
    rows = np.flatnonzero(is_used)
    splits = [
        (np.flatnonzero(rows // 40 != k), np.flatnonzero(rows // 40 == k))
        for k in range(3)
    ]
    expected = run_comparison(y[is_used], X=X[is_used], cv=splits)
    pd.testing.assert_frame_equal(result.table, expected.table)
    assert result._without_outlier is not None
    assert result._without_outlier == expected._without_outlier


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv, unless it is a splitter"),
        ({"cv": list(ShuffleSplit(random_state=0).split(X))}, "each row exactly once"),
        ({"cv": KFold(3), "n_repeats": 2}, "conflicts with a cv"),
        ({"cv": 3, "n_repeats": 0, "method": "jackknife"}, "has no cv"),
        ({"cv": list(KFold(2).split(X))}, "one group on both sides"),
    ],
)
def test_compare_rules_rejects_invalid_cv(options, message):
    with pytest.raises(ValueError, match=message):
        run_comparison(make_y(groups=np.arange(120) % 7), **options)


def test_compare_rules_outcomes_share_reference_and_unseeded_folds():
    frame = pd.DataFrame({"pain": CROSSOVER, "sleep": np.roll(NOISE, 1)})
    y = make_y(frame, groups=np.arange(120) // 2)
    composite = CompositeRule(LINEAR, CompositeOutcome(criterion="standardized"))
    cv = GroupKFold(2, shuffle=True, random_state=np.random.RandomState(0))
    result = run_comparison(
        y, {"linear": LINEAR, "both": composite}, cv=cv, reference="both"
    )
    assert (result.table.xs("both", level="rule")["gain_ci_high"] == 0).all()
    cv.random_state = 0
    y = make_y(frame["sleep"], groups=np.arange(120) // 2)
    alone = run_comparison(y, cv=cv)
    assert result["sleep"].table["value"]["linear"] == alone.table["value"]["linear"]
    assert result["sleep"].detectable_gain > alone.detectable_gain
    summary = normalize_text(result)[0]
    assert "in mean sleep. The chance" in summary
    assert "in mean pain" not in summary


def test_compare_rules_with_stages_accepts_sequence_as_reference():
    smart = make_smart(200)
    options = {
        "X": smart.X,
        "rules": {"linear": MultiStageRule(LINEAR)},
        "cv": KFold(2),
    }
    default = run_comparison(smart.y, **options)
    worst = default.table[~default.table["personalized"]].index[-1]
    result = run_comparison(smart.y, reference=worst.removeprefix("always "), **options)
    assert_allclose(
        result.table["gain"], default.table["gain"] - default.table["gain"][worst]
    )
    others = result.table.drop(worst)
    assert others["gain"].between(others["gain_ci_low"], others["gain_ci_high"]).all()
    assert result.detectable_gain > 0
    assert len(result.simplest_rule.predict(smart.X, stage=1)) == 200
