"""Large jobs: memory limits, batched forests and subsampled decision list search."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    DecisionList,
    JackknifeValueScorer,
    QLearner,
    ValueSearchCV,
    compare_rules,
    make_target,
)
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut
from skitr.rules.decision_list import subsampling
from skitr.utils import dataframes
from tests.support import FailingRegressor, make_numeric_trial

RIDGE = QLearner(Ridge())


FAILING_RULE = QLearner(FailingRegressor())


@pytest.mark.parametrize(
    "run",
    [
        lambda X, y, n: compare_rules(X, y, {"a": FAILING_RULE}, n_repeats=n),
        lambda X, y, n: JackknifeValueScorer(FAILING_RULE, n_repeats=n).fit(X, y),
        lambda X, y, n: ValueSearchCV(FAILING_RULE, {}, n_repeats=n).fit(X, y),
    ],
)
def test_n_repeats_above_memory_limit_raises_before_fitting(run):
    with pytest.raises(ValueError, match=r"past the limit.*Lower n_repeats"):
        run(*make_numeric_trial(), 10**7)


def test_compare_rules_memory_limit_includes_rule_count():
    rules = {f"rule {k}": FAILING_RULE for k in range(100)}
    with pytest.raises(ValueError, match="100,000 repeats of 100 rules on 60 rows"):
        compare_rules(*make_numeric_trial(), rules, n_repeats=100_000)


@pytest.mark.parametrize(
    ("rule", "n_rows"),
    [(QLearner(RandomForestRegressor(50)), 200), (DecisionList(RIDGE, 2), 2_001)],
)
def test_jackknife_shortcuts_raise_above_memory_limit(monkeypatch, rule, n_rows):
    monkeypatch.setattr(dataframes, "MAX_CELLS", 10_000)
    with pytest.raises(ValueError, match=r"The jackknife of a .* past the limit"):
        JackknifeValueScorer(rule, n_repeats=0).fit(*make_numeric_trial(n_rows))


def test_forest_shortcut_batches_match_single_forest():
    X, y = make_numeric_trial(30)
    outcome = y["outcome"]
    model = RandomForestRegressor(10, random_state=3).fit(X, outcome)
    actual = try_regressor_shortcut(model, X, outcome, np.array([4])).predict(X, False)
    forest = RandomForestRegressor(27, max_samples=29, random_state=3).fit(X, outcome)
    trees = zip(forest.estimators_, forest.estimators_samples_, strict=True)
    out_of_bag = [
        tree.predict(X.to_numpy()) for tree, in_bag in trees if 4 not in in_bag
    ]
    assert_allclose(actual[0], np.mean(out_of_bag, axis=0))


def test_decision_list_jackknife_is_identical_across_processes():
    X, y = make_numeric_trial(45)
    rules = {f"list {length}": DecisionList(RIDGE, length) for length in (3, 6, 2)}
    options = {"method": "jackknife", "n_repeats": 0}
    serial = compare_rules(X, y, rules, **options).recommendations
    with parallel_config("loky"):
        multiprocess = compare_rules(X, y, rules, n_jobs=2, **options).recommendations
    assert serial.equals(multiprocess)


def make_threshold_trial(n, threshold):
    """Return a trial in which arm 1 is optimal if x > threshold, and else arm 0."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.permutation(n) / n, "noise": rng.random(n)})
    arm = rng.integers(0, 2, n)
    return X, make_target(arm == (X["x"] > threshold), arm, propensity="randomized")


STUMP_RULE = QLearner(DecisionTreeRegressor(max_depth=1))


def test_subsampled_decision_list_finds_threshold_and_counts_all_rows(monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_SEARCH_ROWS", 1_000)
    X, y = make_threshold_trial(6_000, 0.37)
    rule = DecisionList(STUMP_RULE).fit(X, y)
    arms = rule.predict(X)
    assert np.mean(arms == (X["x"] > 0.37)) > 0.995
    counts = {clause.arm: clause.n_subjects for clause in rule.clauses_}
    assert_array_equal([counts[0], counts[1]], np.bincount(arms))


@pytest.mark.parametrize("margin", [4.0, -4.0])
def test_subsampled_decision_list_enforces_min_share_on_all_rows(monkeypatch, margin):
    monkeypatch.setattr(subsampling, "MAX_SEARCH_ROWS", 1_000)
    monkeypatch.setattr(subsampling, "_MARGIN", margin)
    rule = DecisionList(STUMP_RULE, 2, min_share=0.3).fit(
        *make_threshold_trial(6_000, 0.27)
    )
    assert len(rule.clauses_) == 2
    assert min(clause.n_subjects for clause in rule.clauses_) >= 1_800
