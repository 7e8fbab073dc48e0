import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from skitr import SuperLearner
from skitr.regressors.super_learner.boosted_members import substitute_booster

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(150, 2)), rng.integers(0, 4, 150)])
y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=150)


@pytest.mark.parametrize("weights", [None, rng.lognormal(size=150)])
@pytest.mark.parametrize(("max_depth", "min_samples_leaf"), [(1, 1), (5, 8)])
def test_held_out_predictions_match_scikit_learn(weights, max_depth, min_samples_leaf):
    member = GradientBoostingRegressor(
        n_estimators=8,
        learning_rate=0.3,
        max_depth=max_depth,
        min_samples_leaf=min_samples_leaf,
    )
    assert substitute_booster(member, X) is not member
    ensemble = SuperLearner([("member", member)], cv=2).fit(X, y, weights)
    cv, params = PredefinedSplit(ensemble.folds_), {"sample_weight": weights}
    expected = cross_val_predict(member, X, y, cv=cv, params=params)
    assert_allclose(ensemble.cv_predictions_[:, 0], expected, atol=1e-9)
    assert type(ensemble.estimators_[0]) is GradientBoostingRegressor


@pytest.mark.parametrize("weights", [None, rng.lognormal(size=150)])
@pytest.mark.parametrize("params", [{}, {"num_leaves": 7, "colsample_bytree": 0.5}])
def test_substitute_of_default_booster_has_equal_predictions(weights, params):
    member = dict(SuperLearner.default_members())["lightgbm"][-1]
    member.set_params(n_estimators=10, random_state=3, **params)
    substitute = substitute_booster(member, X)
    assert substitute is not member
    expected = member.fit(X, y, weights).predict(X)
    assert_allclose(substitute.fit(X, y, weights).predict(X), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("params", "table"),
    [
        ({"loss": "huber"}, X),
        ({"subsample": 0.5}, X),
        ({"max_depth": None}, X),
        ({"min_samples_leaf": 0.1}, X),
        ({"n_estimators": 0}, X),
        ({}, X * np.nan),
        ({}, X * 1e300),
    ],
)
def test_substitute_booster_keeps_unsupported_member(params, table):
    member = GradientBoostingRegressor(**params)
    assert substitute_booster(member, X, table) is member
