import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skitr import (
    ArmKFold,
    JackknifeValueScorer,
    QLearner,
    ValueSearchCV,
    compare_rules,
    make_target,
)
from tests.support import FailingRegressor, make_numeric_trial, replace_target_outcome


def get_test_indices(cv, y, **options):
    return [test.tolist() for _, test in cv.split(None, y, **options)]


@given(
    sizes=st.lists(st.integers(2, 30), min_size=2, max_size=5),
    n_splits=st.integers(2, 4),
    seed=st.integers(0, 99),
)
def test_arm_k_fold_partitions_rows_and_balances_arms(sizes, n_splits, seed):
    arm = np.repeat(np.arange(len(sizes)), sizes)
    y = make_target(arm, arm, propensity="randomized")
    splits = list(ArmKFold(n_splits, random_state=seed).split(None, y))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y)))
    counts = [np.bincount(arm[test], minlength=len(sizes)) for _, test in splits]
    assert np.ptp(counts, axis=0).max() <= 1
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y)))
        assert set(arm[train]) == set(arm)


@given(seed=st.integers(0, 999), cluster_randomized=st.booleans())
def test_arm_k_fold_has_disjoint_groups_and_all_arms_in_training(
    seed, cluster_randomized
):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(9), rng.integers(1, 6, 9))
    arm = groups % 3 if cluster_randomized else np.arange(len(groups)) % 3
    y = make_target(arm, arm, propensity="randomized", groups=groups)
    for train, test in ArmKFold(3, n_repeats=2, random_state=seed).split(None, y):
        assert not set(groups[train]) & set(groups[test])
        assert set(arm[train]) == {0, 1, 2}


def test_arm_k_fold_depends_on_seed_and_not_on_outcome():
    _, y = make_numeric_trial(groups=np.arange(60) // 4)
    cv = ArmKFold(3, n_repeats=2)
    folds = get_test_indices(cv, y)
    assert len(folds) == cv.get_n_splits() == 6
    assert folds[:3] != folds[3:]
    assert get_test_indices(cv, replace_target_outcome(y, -y["outcome"])) == folds
    assert get_test_indices(ArmKFold(3, n_repeats=2, random_state=1), y) != folds


def test_arm_k_fold_split_accepts_groups_argument():
    groups = np.arange(60) // 4
    grouped = make_numeric_trial(groups=groups)[1]
    expected = get_test_indices(ArmKFold(), grouped)
    assert (
        get_test_indices(ArmKFold(), make_numeric_trial()[1], groups=groups) == expected
    )
    with pytest.raises(ValueError, match="differs from the groups inside y"):
        get_test_indices(ArmKFold(), grouped, groups=groups % 5)


@pytest.mark.parametrize(
    "entry_point",
    [
        lambda rule, X, y: ArmKFold(3).split(X, y),
        lambda rule, X, y: JackknifeValueScorer(rule).fit(X, y),
        lambda rule, X, y: ValueSearchCV(rule, {}).fit(X, y),
        lambda rule, X, y: compare_rules(X, y, {"rule": rule}),
    ],
)
def test_single_row_arm_raises_before_fitting(entry_point):
    X, arm = np.arange(13.0)[:, None], list("ab" * 6 + "c")
    y = make_target(X[:, 0], arm, propensity="randomized")
    with pytest.raises(ValueError, match="Arm 'c' has only 1 row"):
        entry_point(QLearner(FailingRegressor()), X, y)


def test_arm_k_fold_rejects_invalid_n_splits_and_plain_y():
    _, y = make_numeric_trial(groups=np.arange(60) // 20)
    with pytest.raises(ValueError, match="5 folds cannot be made from 3 groups"):
        get_test_indices(ArmKFold(), y)
    with pytest.raises(ValueError, match="make_target"):
        get_test_indices(ArmKFold(), y["outcome"])
    with pytest.raises(ValueError, match="n_splits"):
        ArmKFold(1)


class SiteSpy(QLearner):
    """Raises when it predicts for a training site; v0 holds the site."""

    def fit(self, X, y):
        self.sites_ = set(X["v0"])
        return super().fit(X, y)

    def decision_function(self, X):
        assert not self.sites_ & set(X["v0"])
        return super().decision_function(X)


def test_nested_cross_fitting_has_no_group_leakage():
    site = np.arange(24) // 4
    X, y = make_numeric_trial(24, n_arms=2, groups=site)
    X["v0"], spy = site, SiteSpy("linear")
    search = ValueSearchCV(spy, {}, n_repeats=1, outcome_model=spy)
    result = compare_rules(
        X, y, {"search": search}, method="jackknife", n_repeats=2, outcome_model=spy
    )
    assert_array_equal(result.recommendations.index, X.index)
    with pytest.raises(AssertionError):
        spy.fit(X, y).predict(X)
