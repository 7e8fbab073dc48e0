import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skitr import EffectRegressor, FixedRule, QLearner, TableEncoder, make_target

rng = np.random.default_rng(0)
X = pd.DataFrame({"age": rng.normal(size=60), "site": rng.choice(["n", "s"], 60)})
ARM = np.array(["a", "b", "c"])[np.arange(60) % 3]
EFFECT = 2 * X["age"] + (X["site"] == "s")
OUTCOME = X["age"] + (ARM == "c") * EFFECT - (ARM == "a")
Y = make_target(OUTCOME, ARM, propensity="randomized", lower_is_better=True)
RULE = make_pipeline(TableEncoder(), QLearner(LinearRegression()))


@pytest.mark.parametrize("is_prefit", [True, False])
def test_effect_regressor_partial_dependence_equals_true_effect(is_prefit):
    rule = clone(RULE).fit(X, Y) if is_prefit else RULE
    effect = EffectRegressor(rule, "c", reference="b")
    effect = effect if is_prefit else effect.fit(X, Y)
    assert is_regressor(effect)
    assert effect.feature_names_in_.tolist() == ["age", "site"]
    curve = partial_dependence(effect, X, "age", grid_resolution=3)
    expected = 2 * curve["grid_values"][0] + (X["site"] == "s").mean()
    assert_allclose(curve["average"][0], expected)
    curve = partial_dependence(effect, X, "site", categorical_features=["site"])
    assert_allclose(curve["average"][0], 2 * X["age"].mean() + np.array([0, 1]))
    importances = permutation_importance(effect, X, EFFECT, n_repeats=1, random_state=0)
    assert importances["importances_mean"][0] > importances["importances_mean"][1] > 0


def test_effect_regressor_copy_accepts_assigned_feature_names_as_shap_requires():
    effect = EffectRegressor(RULE, "c", reference="b").fit(X, Y)
    duplicate = copy.deepcopy(effect)
    duplicate.feature_names_in_ = None
    assert_allclose(duplicate.predict(X.astype(object)), EFFECT)


def test_effect_regressor_fit_applies_weights_and_leaves_estimator_unfitted():
    is_used = np.arange(60) > 5
    y = make_target(OUTCOME.where(is_used, 99), ARM, propensity="randomized")
    effect = EffectRegressor(RULE, "c", reference="b").fit(X, y, 1.0 * is_used)
    assert_allclose(effect.predict(X), EFFECT)
    with pytest.raises(NotFittedError):
        clone(effect).predict(X)
    with pytest.raises(NotFittedError):
        EffectRegressor(RULE, "c", reference="b").predict(X)
    with pytest.raises(ValueError, match="got a treatment target"):
        effect.score(X, y)


@pytest.mark.parametrize(
    ("effect", "error", "message"),
    [
        (EffectRegressor(RULE, "z", reference="a"), ValueError, "^arm must be one of"),
        (EffectRegressor(RULE, "a", reference="z"), ValueError, "^reference must be"),
        (EffectRegressor(FixedRule("a"), "b", reference="a"), TypeError, "has no pred"),
    ],
)
def test_effect_regressor_fit_rejects_invalid_arguments(effect, error, message):
    with pytest.raises(error, match=message):
        effect.fit(X, Y)
