"""The jackknife's shortcuts for targets with groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge

from skitr import FixedRule, JackknifeValueScorer, QLearner, TreatmentData, make_target
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import JackknifeJob
from skitr.utils.parallel import Workers
from tests.support import replace_target_outcome


def make_grouped_trial(n_groups, cluster_randomized=False):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(range(n_groups), rng.integers(1, 7, n_groups)))
    arm = groups % 3 if cluster_randomized else rng.integers(3, size=len(groups))
    X = rng.normal(size=(len(groups), 2))
    outcome = X[:, 0] * (arm - 1) + rng.normal(size=len(groups))
    return X, make_target(outcome, arm, propensity="randomized", groups=groups)


@pytest.mark.parametrize("cluster_randomized", [False, True])
@pytest.mark.parametrize(
    "rule",
    [
        QLearner(LinearRegression()),
        QLearner(Ridge(3.0, fit_intercept=False)),
        QLearner(Ridge(), "interactions"),
        QLearner(KernelRidge(kernel="rbf")),
        FixedRule(1),
    ],
    ids=repr,
)
def test_group_closed_form_equals_leave_one_group_out_refits(rule, cluster_randomized):
    X, y = make_grouped_trial(15, cluster_randomized)
    expected = np.empty((len(y), 3))
    for group in range(15):
        test = y["group"] == group
        expected[test] = rule.fit(X[~test], y[~test]).decision_function(X[test])
    data, rows = TreatmentData.from_target(y), np.arange(len(y))[::-2]
    result = try_shortcut(rule, JackknifeJob(FitCache(X, y), data, rows, 0, Workers()))
    assert result.methods == ("closed form",)
    assert_allclose(result.scores, expected[rows], atol=1e-8)


def test_group_closed_form_refits_a_group_that_alone_identifies_a_coefficient():
    X, y = make_grouped_trial(15)
    X = np.column_stack([X, y["group"] == np.bincount(y["group"]).argmax()])
    shortcut, refit = (
        JackknifeValueScorer(
            QLearner(LinearRegression(), "joint"), shortcuts=shortcuts, n_repeats=0
        ).fit(X, y)
        for shortcuts in (True, False)
    )
    assert (shortcut.n_refits_, refit.n_refits_) == (1, 15)
    assert_array_equal(shortcut.recommendations_, refit.recommendations_)


@pytest.mark.parametrize(
    ("n_groups", "expected"), [(12, ("refit", 12)), (300, ("blocks", 0))]
)
def test_jackknife_leaves_out_blocks_of_many_groups_without_leakage(n_groups, expected):
    X, y = make_grouped_trial(n_groups)
    in_group = y["group"] == np.bincount(y["group"]).argmax()
    modified = replace_target_outcome(
        y, y["outcome"] + 1e4 * in_group * (y["treatment"] - 1)
    )
    before, after = (
        JackknifeValueScorer(QLearner("linear"), n_repeats=0).fit(X, target)
        for target in (y, modified)
    )
    assert (before.method_, before.n_refits_) == expected
    is_changed = before.recommendations_ != after.recommendations_
    assert is_changed.any()
    assert not is_changed[in_group].any()
