"""The default minimum size of leaves and clauses, and their counts per arm."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

from skitr import DecisionList, PolicyTree, QLearner, make_target
from skitr.rules.interpretable.support import compute_min_size
from tests.rules.interpretable.support import trace_node_paths

OVERFITTED = QLearner(DecisionTreeRegressor())
RULES = [
    PolicyTree(OVERFITTED),
    DecisionList(OVERFITTED, width_reward=0, condition_cost=0),
]


def make_outlier_trial():
    """Return a trial in which b modifies the effect, with 5 outliers at a = 90."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(20, 85, (235, 2)), columns=["a", "b"])
    arm, outcome = np.resize(["licorice", "sugar"], 235), rng.normal(size=235)
    X.loc[:4, "a"], outcome[:5] = 90, [9, -9, 9, -9, 9]
    outcome += np.where(arm == "sugar", 1, -1) * np.sign(X["b"] - 30)
    return X, make_target(outcome, arm, propensity="randomized")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([100, 100], 20),
        ([100, 100, 100], 30),
        ([750, 250], 40),
        ([5_000, 5_000, 3], 100),
        ([24, 24], 9),
        ([2, 2], 1),
    ],
)
def test_compute_min_size_follows_smallest_arm(counts, expected):
    assert compute_min_size(np.repeat(np.arange(len(counts)), counts)) == expected


@pytest.mark.parametrize(
    ("rule", "override"),
    [(RULES[0], {"min_samples_leaf": 1}), (RULES[1], {"min_share": 0.02})],
)
def test_default_leaves_expect_ten_subjects_per_arm(rule, override):
    X, y = make_outlier_trial()
    default = clone(rule).fit(X, y).to_frame()
    explicit = clone(rule).set_params(**override).fit(X, y).to_frame()
    assert len(default) > 1
    assert explicit["n_subjects"].min() < 20 <= default["n_subjects"].min()


@pytest.mark.parametrize("rule", RULES)
def test_to_frame_counts_received_arms(rule):
    X, y = make_outlier_trial()
    nodes = clone(rule).fit(X, y).to_frame()
    paths = trace_node_paths(nodes, X)
    for arm in ("licorice", "sugar"):
        visited = [paths[row] for row in np.flatnonzero(y["treatment"] == arm)]
        expected = np.bincount(np.concatenate(visited), minlength=len(nodes))
        assert nodes[f"n_received_{arm}"].tolist() == expected.tolist()


@pytest.mark.parametrize("rule", RULES)
def test_from_json_treats_arm_counts_as_optional(rule):
    rule = clone(rule).fit(*make_outlier_trial())
    document, nodes = json.loads(rule.to_json()), rule.to_frame()
    pd.testing.assert_frame_equal(rule.from_json(rule.to_json()).to_frame(), nodes)
    document["clauses"][0]["arm_counts"][0] += 1
    with pytest.raises(ValueError, match="must be 2 counts that sum to"):
        rule.from_json(json.dumps(document))
    del document["clauses"][0]["arm_counts"]
    with pytest.raises(ValueError, match="every clause or none"):
        rule.from_json(json.dumps(document))
    for clause in document["clauses"][1:]:
        del clause["arm_counts"]
    loaded = rule.from_json(json.dumps(document))
    pd.testing.assert_frame_equal(loaded.to_frame(), nodes.iloc[:, :-2])
    assert json.loads(loaded.to_json()) == document
