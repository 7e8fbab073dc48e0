"""Copies of a row that chance cannot explain become one group."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    ArmKFold,
    JackknifeValueScorer,
    QLearner,
    compare_rules,
    evaluate_rule,
    make_target,
)
from skitr.data.checks.repeated_rows import group_repeated_rows
from skitr.datasets import make_null, make_smart

TREE = QLearner(DecisionTreeRegressor(random_state=0))


def make_trial(n_rows, n_levels=None, binary=False, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2))
    X = X if n_levels is None else rng.integers(n_levels, size=(n_rows, 2))
    arm = rng.integers(2, size=n_rows)
    outcome = X[:, 0] / X.std() + arm + rng.normal(size=n_rows)
    outcome = outcome > np.quantile(outcome, 0.8) if binary else outcome
    return X, make_target(outcome, arm, propensity="randomized")


def test_compare_rules_finds_no_benefit_in_doubled_null_trial():
    trial, rows = make_null("equal", 200), np.tile(np.arange(200), 2)
    X, y = trial.X.iloc[rows].reset_index(drop=True), trial.y[rows]
    model = QLearner("linear")
    result = compare_rules(X, y, {"tree": TREE}, n_repeats=2, outcome_model=model)
    assert result.p_value > 0.05


def test_doubling_rows_does_not_shrink_standard_errors():
    (X, y), rows = make_trial(60), np.tile(np.arange(60), 2)
    for compute_std_error in (
        lambda X, y: evaluate_rule(lambda X: 1 * (X[:, 0] > 0), X, y).std_error,
        lambda X, y: JackknifeValueScorer(TREE, n_repeats=0).fit(X, y).std_error_,
    ):
        expected = compute_std_error(X, y)
        assert compute_std_error(X[rows], y[rows]) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("n_levels", "binary", "n_copies"),
    [(None, False, 3), (None, True, 40), (3, False, 40), (None, True, 400)],
)
def test_arm_k_fold_keeps_copies_in_one_fold(n_levels, binary, n_copies):
    X, y = make_trial(400, n_levels, binary)
    rows = np.r_[:400, :n_copies]
    for train, test in ArmKFold().split(pd.DataFrame(X[rows]), y[rows]):
        assert not set(rows[train]) & set(rows[test])


def test_doubled_discrete_trial_has_one_group_per_original_row():
    (X, y), rows = make_trial(2000, 5, binary=True), np.tile(np.arange(2000), 2)
    groups = group_repeated_rows(X[rows], y[rows])["group"]
    assert np.bincount(groups).tolist() == [2] * 2000


def test_copies_are_grouped_with_stages():
    study, rows = make_smart(200), np.r_[:200, :50]
    assert group_repeated_rows(study.X, study.y) is study.y
    groups = group_repeated_rows(study.X.iloc[rows], study.y[rows])["group"]
    assert groups.tolist() == rows.tolist()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("n_levels", [2, 10, 60, 300])
def test_natural_ties_are_not_grouped(n_levels, binary):
    X, y = make_trial(5000, n_levels, binary)
    for rows in slice(None), slice(1), np.argsort(y["treatment"]), y["treatment"] == 0:
        subset = y[rows]
        assert group_repeated_rows(X[rows], subset) is subset
