"""Pooling of high-cardinality columns in PolicyTree.fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyRegressor

from skitr import ArmKFold, JackknifeValueScorer, PolicyTree, QLearner, make_target

TREE = PolicyTree(QLearner(DummyRegressor()), min_samples_leaf=20)


def simulate_trial(compute_effect, row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=row_count), rng.integers(0, 40, row_count)
    X = pd.DataFrame({"x": x, "site": [f"site {code}" for code in site]})
    arm, effect = rng.integers(0, 2, row_count), compute_effect(x, site)
    outcome = (arm - 0.5) * effect + rng.normal(size=row_count)
    return X, make_target(outcome, arm, propensity="randomized"), effect > 0


@pytest.mark.parametrize("seed", range(3))
def test_fit_ignores_noise_column_and_fit_rewards_does_not(seed):
    X, y, _ = simulate_trial(lambda x, site: x, seed=seed)
    tree = clone(TREE).fit(X, y)
    expected = clone(TREE).fit(X[["x"]], y).predict(X[["x"]])
    assert_array_equal(tree.predict(X), expected)
    assert "site" in clone(TREE).fit_rewards(X, tree.rewards_).describe()


@pytest.mark.parametrize(
    "compute_effect",
    [
        lambda x, site: 3 * (site % 2 - 0.5),
        lambda x, site: 3 * (site % 2 - 0.5) * np.sign(x),
    ],
    ids=["marginal", "interaction"],
)
def test_fit_keeps_all_categories_of_effect_modifier(compute_effect):
    X, y, best_arm = simulate_trial(compute_effect, 600)
    tree = clone(TREE).fit(X, y)
    expected = clone(TREE).fit_rewards(X, tree.rewards_).predict(X)
    assert_array_equal(tree.predict(X), expected)
    assert np.mean(expected == best_arm) > 0.85


def test_fit_keeps_large_category_of_pooled_column():
    X, y, best_arm = simulate_trial(lambda x, site: 2.0 * (site < 20) - 1)
    X["site"] = np.where(best_arm, "large", [f"rare {i}" for i in range(len(X))])
    tree = clone(TREE).set_params(max_depth=1).fit(X, y)
    assert_array_equal(tree.predict(X), best_arm)


def test_jackknife_pools_categories_like_refits():
    X, y, _ = simulate_trial(lambda x, site: x, 120)
    jackknife = JackknifeValueScorer(TREE, n_repeats=0).fit(X, y)
    for train, test in ArmKFold(20).split(X, y):
        expected = clone(TREE).fit(X.iloc[train], y[train]).predict(X.iloc[test])
        assert_array_equal(jackknife.recommendations_[test], expected)
