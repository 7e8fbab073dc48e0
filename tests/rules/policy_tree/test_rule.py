"""PolicyTree's AIPW rewards, input validation and use in meta-estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

from skitr import (
    ArmKFold,
    CompositeRule,
    JackknifeValueScorer,
    PolicyTree,
    QLearner,
    compare_rules,
    make_target,
)
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.support import (
    FailingRegressor,
    make_crossover_trial,
    make_mixed_trial,
    make_numeric_trial,
)

ARM_MEANS = QLearner(DummyRegressor())
RIDGE = QLearner(Ridge())


class TestPolicyTree(RuleContract):
    rule = PolicyTree(QLearner("linear"))

    def test_jackknife_has_no_outcome_leakage(self):
        assert_no_leakage(PolicyTree(ARM_MEANS), *self.make_trial(n=45))


def test_default_tree_splits_on_effect_modifiers_in_mixed_frame():
    X, y = make_mixed_trial(300)
    conditions = PolicyTree().fit(X, y).to_frame()["condition"].dropna()
    assert {text.split()[0] for text in conditions} == {"v0", "v1"}


@pytest.mark.parametrize(("n", "n_folds"), [(60, 5), (100_001, 2)])
def test_rewards_equal_cross_fitted_aipw_scores(n, n_folds):
    X, y = make_numeric_trial(n, lower_is_better=True)
    tree = PolicyTree(ARM_MEANS, max_depth=0).fit(X, y)
    received, reward = y["treatment"][:, None] == tree.arms_, -y["outcome"][:, None]
    for train, test in ArmKFold(n_folds).split(X, y):
        means = (reward * received)[train].sum(axis=0) / received[train].sum(axis=0)
        correction = received * (reward - means) / y["propensity"][:, None]
        assert_allclose(tree.rewards_[test], means + correction[test], atol=1e-9)


def test_rewards_have_no_leakage_within_groups():
    groups = np.arange(90) // 6
    X, y = make_numeric_trial(90, groups=groups)
    changed = y.copy()
    changed["outcome"][:6] += 1e3
    tree = PolicyTree(QLearner(KNeighborsRegressor(5)))
    before, after = (clone(tree).fit(X, target).rewards_ for target in (y, changed))
    not_received = y["treatment"][:6, None] != np.unique(y["treatment"])
    assert_array_equal(before[:6][not_received], after[:6][not_received])
    assert not np.allclose(before[6:], after[6:])


def test_fit_corrects_confounding_with_misspecified_outcome_model():
    rng = np.random.default_rng(0)
    x, z = rng.integers(0, 2, (2, 20_000))
    propensity = np.where(z, 0.8, 0.2)
    treated = rng.random(20_000) < propensity
    outcome = 3 * z + treated * (2 * x - 1) + rng.normal(size=20_000)
    y = make_target(outcome, treated, propensity={True: propensity})
    X = pd.DataFrame({"x": x})
    assert_array_equal(PolicyTree(ARM_MEANS).fit(X, y).predict(X), x == 1)


def test_jackknife_matches_block_refits():
    X, y = make_numeric_trial(80)
    tree = PolicyTree(ARM_MEANS, min_samples_leaf=4)
    jackknife = JackknifeValueScorer(tree, n_repeats=0).fit(X, y)
    assert (jackknife.method_, jackknife.n_refits_) == ("blocks", 0)
    for train, test in ArmKFold(20).split(X, y):
        refit = clone(tree).fit(X.iloc[train], y[train])
        assert_array_equal(
            jackknife.recommendations_[test], refit.predict(X.iloc[test])
        )


@pytest.mark.parametrize(
    "options", [{"n_repeats": 2}, {"method": "jackknife", "n_repeats": 0}]
)
def test_compare_rules_shares_q_learner_fits_across_depths(options, monkeypatch):
    fits, fit = [], DummyRegressor.fit
    monkeypatch.setattr(DummyRegressor, "fit", lambda *a: fits.append(1) or fit(*a))
    X, y = make_numeric_trial(60)
    trees = {"two": PolicyTree(ARM_MEANS), "one": PolicyTree(ARM_MEANS, 1)}
    options = options | {"outcome_model": RIDGE}
    separate = compare_rules(X, y, {"one": trees["one"]}, **options)
    n_separate_fits = len(fits)
    combined = compare_rules(X, y, trees, **options)
    assert len(fits) == 2 * n_separate_fits
    assert_array_equal(combined.recommendations["one"], separate.recommendations["one"])


def test_grid_search_selects_required_depth():
    X, y = make_crossover_trial()
    search = GridSearchCV(PolicyTree(ARM_MEANS), {"max_depth": [0, 1]}, cv=ArmKFold(2))
    assert search.fit(X, y).best_params_ == {"max_depth": 1}


def test_composite_rule_with_tree_uses_block_jackknife():
    X, y = make_crossover_trial()
    noise = np.random.default_rng(0).normal(scale=0.1, size=(2, len(y)))
    outcomes = pd.DataFrame({"gain": y["outcome"], "harm": -y["outcome"]}) + noise.T
    Y = make_target(
        outcomes, y["treatment"], propensity="randomized", lower_is_better=["harm"]
    )
    rule = CompositeRule(PolicyTree(ARM_MEANS, 1))
    jackknife = JackknifeValueScorer(rule, n_repeats=0).fit(X, Y)
    assert jackknife.estimator_.rule_.describe().startswith("If x <= 5: 'a'")
    assert jackknife.method_ == "tune per fold + blocks"
    assert_array_equal(jackknife.recommendations_ == "b", X["x"] >= 6)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_fit_rewards_uses_column_names_as_arms(make_frame):
    X = make_frame({"x": [1, 2, 3]})
    rewards = make_frame({"z": [3, 0, 0], "a": [0, 3, 0], "m": [0, 0, 3]})
    tree = PolicyTree(QLearner(FailingRegressor())).fit_rewards(X, rewards)
    assert tree.arms_.tolist() == ["a", "m", "z"]
    assert tree.predict(X).tolist() == ["z", "a", "m"]
    assert_array_equal(tree.rewards_, [[0, 0, 3], [3, 0, 0], [0, 3, 0]])
    y = make_target([2, 2, 2], ["z", "a", "m"], propensity="randomized")
    assert tree.score(X, y) == pytest.approx(1 + 3 * (2 - 1))


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        ([1, 2], r"got shape \(2,\)"),
        ([[1], [2]], "2 to 100 arms"),
        ([[1, 2]], "each of the 2 rows"),
        ([[1, 2], [3]], "got shape"),
        (None, "got shape"),
        ([[1, None], [3, 4]], "Column 1 of rewards is missing in 1 row"),
        ([[1, np.inf], [3, 4]], "is infinite"),
        ([[1, "x"], [3, 4]], "must hold numbers"),
        (pd.DataFrame(np.eye(2), index=[1, 0]), "index of rewards"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), "duplicate column names"),
        (pd.DataFrame(np.eye(2), columns=["Diet", "diet "]), "look alike"),
    ],
)
def test_fit_rewards_rejects_invalid_rewards_and_resets_fitted_state(rewards, message):
    X = pd.DataFrame({"x": [1, 2]})
    tree = PolicyTree().fit_rewards(X, np.eye(2))
    with pytest.raises(ValueError, match=message):
        tree.fit_rewards(X, rewards)
    with pytest.raises(NotFittedError):
        tree.to_frame()


def test_fit_rewards_rejects_target_and_resets_fitted_state():
    X = pd.DataFrame({"x": [1, 2]})
    tree = PolicyTree().fit_rewards(X, np.eye(2))
    with pytest.raises(TypeError, match="Pass it to fit"):
        tree.fit_rewards(X, make_target([1, 2], [0, 1], propensity="randomized"))
    with pytest.raises(NotFittedError):
        tree.to_frame()


@pytest.mark.parametrize(
    ("settings", "n_columns", "error", "message"),
    [
        ({"max_depth": None}, 3, ValueError, "max_depth must be a whole number"),
        ({"max_depth": 21}, 3, ValueError, "at most 20"),
        (
            {"min_samples_leaf": 0.1},
            3,
            ValueError,
            "min_samples_leaf must be a whole number",
        ),
        ({"q_learner": Ridge()}, 3, TypeError, "must be a QLearner"),
        ({}, 1001, ValueError, "1,000 columns"),
    ],
)
def test_fit_validates_parameters_before_fitting_q_learner(
    settings, n_columns, error, message
):
    tree = PolicyTree(QLearner(FailingRegressor())).set_params(**settings)
    with pytest.raises(error, match=message):
        tree.fit(*make_numeric_trial(p=n_columns))
