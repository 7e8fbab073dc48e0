import numpy as np
import pytest

from skitr import ReinforcementLearningTrees
from skitr.regressors.reinforcement_trees.embedded_forest import compute_importance
from skitr.regressors.reinforcement_trees.settings import TreeContext, compute_settings
from tests.regressors.reinforcement_trees.support import draw_normal


def compute_root_importance(X, y, unit_codes):
    ranks = X.argsort(axis=0).argsort(axis=0).astype(np.float32)
    counts, is_binary = np.ones(len(y)), np.zeros(X.shape[1], dtype=bool)
    settings, rng = compute_settings(*X.shape, 1, 0), np.ones(1, np.uint64)
    context = TreeContext(X, ranks, y, counts, unit_codes, is_binary, settings, rng)
    return compute_importance(context, *map(np.arange, X.shape))


def test_compute_importance_equals_relative_permutation_error_increase():
    # Permuting a term of variance v adds 2v to a baseline error of about 1.
    X = draw_normal(2500, 3)
    y = 2 * np.sign(X[:, 0]) + np.sign(X[:, 1]) + draw_normal(2500, 1, seed=1)[:, 0]
    importance = compute_root_importance(X, y, np.arange(2500))
    assert importance[0] / importance[1] == pytest.approx(4, rel=0.15)
    assert 4 < importance[0] < 8
    assert abs(importance[2]) < 0.05


def test_compute_importance_holds_out_whole_groups():
    groups = np.repeat(np.arange(60), 8)
    X, y = (
        draw_normal(60, 3)[groups] + 1e-3 * draw_normal(480, 3),
        draw_normal(60, 1, 1)[groups, 0],
    )
    assert compute_root_importance(X, y, np.arange(480)).min() > 1
    assert compute_root_importance(X, y, 1000 * groups).max() < 0.4
    assert not compute_root_importance(X, y, 0 * groups).any()
    forest = ReinforcementLearningTrees(2)
    assert (forest.fit(X, y).predict(X) != forest.fit(X, y, groups).predict(X)).any()
