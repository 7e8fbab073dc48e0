"""Small test sets of a target without an arm, against a rebuilt target."""

import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score

from skitr import ArmKFold, FixedRule
from tests.data.test_subsets import FORMS, simulate_trial


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_rows", [30, 120])
@pytest.mark.parametrize("cv", [KFold(5), ArmKFold(3, random_state=0), LeaveOneOut()])
def test_small_folds_without_arm_equal_rebuilt_target(form, n_rows, cv):
    X, y, build_target = simulate_trial(form, n_rows)
    rows = y["treatment"] != "c"
    actual, expected = (
        cross_val_score(FixedRule("a"), X[rows], target, cv=cv, error_score="raise")
        for target in (y[rows], build_target(rows))
    )
    assert_allclose(actual, expected)


def test_unfiltered_rows_keep_propensities():
    X, y, _ = simulate_trial("randomized", 120)
    rows = y["treatment"] != "c"
    rule = FixedRule("a").fit(X[rows][:-5], y[rows][:-5])
    row = y[y["treatment"] == "a"][:5]
    center = rule.outcome_mean_
    expected = center + ((row["outcome"] - center) / row["propensity"]).mean()
    assert rule.score(X[:5], row) == pytest.approx(expected)
