"""Sentinels and isolated values in X, for the encoder and the rules that use it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skitr import (
    QLearner,
    ResidualWeightedLearner,
    TableEncoder,
    TunedElasticNet,
    make_target,
)
from skitr.preprocessing.outliers import find_valid_ranges

OUTLIERS = {
    "5 sentinels": [-999] * 5,
    "20 sentinels": [-999] * 20,
    "80 sentinels": [999] * 80,
    "both signs": [-999, 9999] * 10,
    "moderate": [-30] * 20,
    "several codes": [-29, -28, -27] * 6,
    "distinct": np.linspace(1e3, 1e4, 20),
    "one cell": [1e50],
}


@pytest.mark.parametrize("n_rows", [400, 5_000])
@pytest.mark.parametrize("name", OUTLIERS)
def test_encoder_treats_outliers_as_missing(name, n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    X_missing, rows = X.copy(), 1 + np.arange(len(OUTLIERS[name]))
    X[rows, 0], X_missing[rows, 0] = OUTLIERS[name], np.nan
    expected = TableEncoder().fit_transform(X_missing)
    assert_array_equal(TableEncoder().fit_transform(X), expected)
    assert_array_equal(TableEncoder().fit(X).transform(X), expected)


@pytest.mark.parametrize("n_rows", [1, 30, 400])
def test_find_valid_ranges_keeps_skewed_and_discrete_columns(n_rows):
    rng, shape = np.random.default_rng(0), (n_rows, 20)
    values = np.hstack(
        [
            rng.normal(size=shape),
            rng.lognormal(size=shape),
            rng.poisson(0.5, shape),
            rng.choice([0, 1, 10, 50], shape),
            rng.lognormal(8, 1, shape) * (rng.random(shape) < 0.3),
            np.full(shape, np.nan),
        ]
    )
    assert find_valid_ranges(values, list(range(values.shape[1]))) == {}


def test_rule_uses_variation_within_distant_second_mode():
    rng, arm = np.random.default_rng(0), np.arange(600) % 2
    cost = np.r_[rng.uniform(2_000, 20_000, 80), rng.uniform(0, 20, 520)]
    outcome = arm * (cost - 11_000) / 3_000 + rng.normal(size=600)
    y = make_target(outcome, arm, propensity="randomized")
    recommended = QLearner("linear").fit(cost[:, None], y).predict(cost[:80, None])
    assert (recommended == (cost[:80] > 11_000)).mean() > 0.9


@pytest.mark.parametrize("name", ["5 sentinels", "20 sentinels", "one cell"])
@pytest.mark.parametrize(
    "rule",
    [QLearner("linear"), QLearner(TunedElasticNet()), ResidualWeightedLearner()],
    ids=repr,
)
def test_rule_is_accurate_with_outliers_in_effect_modifier(rule, name):
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    X, X_test = rng.normal(size=(2, 400, 3))
    outcome = X[:, 1] + (2 * arm - 1) * X[:, 0] + rng.normal(size=400)
    X[: len(OUTLIERS[name]), 0] = OUTLIERS[name]
    rule.fit(X, make_target(outcome, arm, propensity="randomized"))
    assert (rule.predict(X_test) == (X_test[:, 0] > 0)).mean() > 0.9


@pytest.mark.parametrize("share_in_arm", [0.3, 0.6])
def test_find_valid_ranges_keeps_interaction_of_rare_category(share_in_arm):
    in_arm = np.random.default_rng(0).random((500, 1)) < share_in_arm
    indicator = TableEncoder().fit_transform(np.arange(500)[:, None] % 50 == 0)
    assert find_valid_ranges(in_arm * indicator, [0]) == {}


def test_find_valid_ranges_excludes_sentinel_in_binary_column():
    column = np.where(np.arange(500) % 50 == 0, -99.0, np.arange(500) % 2)
    low, high = find_valid_ranges(column[:, None], [0])[0]
    assert -99 < low < 0 < 1 < high
