import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    FixedRule,
    QLearner,
    cross_val_effects,
    make_target,
    predict_effects,
)
from tests.support import make_numeric_trial, replace_target_outcome

RULE = QLearner(Ridge())


@pytest.mark.parametrize(
    ("cv", "n_repeats"),
    [(ArmKFold(3), 1), (ArmKFold(2, n_repeats=2), 2), (KFold(3), 1)],
    ids=["arm_k_fold", "repeated", "k_fold"],
)
def test_cross_val_effects_equals_refits(cv, n_repeats):
    X, y = make_numeric_trial(lower_is_better=True)
    rule, expected = make_pipeline(StandardScaler(), RULE), np.zeros((60, 3))
    reference = y["treatment"][1]
    for train, test in cv.split(X, y):
        fitted = clone(rule).fit(X.iloc[train], y[train])
        expected[test] += predict_effects(fitted, X.iloc[test], reference=reference)
    actual = cross_val_effects(rule, X, y, reference=reference, cv=cv)
    np.testing.assert_allclose(actual, expected / n_repeats)


@pytest.mark.parametrize("cv", [None, 2])
def test_cross_val_effects_ignores_outcomes_of_own_group(cv):
    groups = np.arange(60) // 4
    X, y = make_numeric_trial(groups=groups)
    changed = replace_target_outcome(y, y["outcome"] + 50 * (groups == 0))
    first, second = (
        cross_val_effects(RULE, X, each, reference=y["treatment"][0], cv=cv)
        for each in (y, changed)
    )
    np.testing.assert_array_equal(first[:4], second[:4])
    assert not np.allclose(first, second)


def test_cross_val_effects_stratifies_scikit_learn_splitter_by_arm():
    X, y = make_numeric_trial()
    splits = list(StratifiedKFold(2).split(X, y["treatment"]))
    first, second = (
        cross_val_effects(RULE, X, y, reference=y["treatment"][0], cv=cv)
        for cv in (StratifiedKFold(2), splits)
    )
    np.testing.assert_array_equal(first, second)


def test_cross_val_effects_is_nan_for_zero_weight_rows():
    is_used = np.arange(60) % 5 > 0
    X, y = make_numeric_trial(sample_weight=is_used.astype(float))
    options = {"reference": y["treatment"][0], "cv": 2}
    effects = cross_val_effects(RULE, X, y, **options)
    expected = cross_val_effects(RULE, X[is_used], y[is_used], **options)
    assert np.isnan(effects[~is_used]).all()
    np.testing.assert_array_equal(effects[is_used], expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reference": "z"}, ValueError, "reference must be one of the arms"),
        ({"cv": 1}, ValueError, "cv, unless it is a splitter"),
        ({"cv": ShuffleSplit(3, random_state=0)}, ValueError, "cv must hold out each"),
        ({"cv": KFold(2)}, ValueError, "cv makes a training set without"),
        ({"estimator": Ridge()}, TypeError, "predicts outcomes, not arms"),
        ({"estimator": FixedRule("a")}, TypeError, "has no predict_effects"),
    ],
)
def test_cross_val_effects_rejects_invalid_arguments(options, error, message):
    X, outcome = np.random.default_rng(0).normal(size=(2, 20))
    y = make_target(outcome, ["a"] * 10 + ["b"] * 10, propensity="randomized")
    arguments = {"estimator": RULE, "reference": "a"} | options
    with pytest.raises(error, match=message):
        cross_val_effects(X=X[:, None], y=y, **arguments)
