import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skitr import (
    ArmKFold,
    BudgetedRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    ValueSearchCV,
    make_target,
    predict_effect_interval,
    predict_effects,
)

LINEAR = QLearner("linear")
GRID = {"random_state": [0]}


@pytest.fixture(scope="module")
def covariates_and_target():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(80, 2)), np.array(["a", "b"])[np.arange(80) % 2]
    outcome = (arm == "b") * X[:, 0] + rng.normal(size=80)
    options = {"lower_is_better": True, "cost": {"a": 0, "b": 1}}
    return X, make_target(outcome, arm, propensity="randomized", **options)


@pytest.mark.parametrize(
    "rule",
    [
        DecisionList(LINEAR, 1),
        BudgetedRule(LINEAR, budget=0.5),
        JackknifeValueScorer(LINEAR, n_repeats=0),
        ValueSearchCV(LINEAR, GRID, n_repeats=1),
        GridSearchCV(LINEAR, GRID, cv=ArmKFold(2)),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_effects_pass_through_pipelines_and_wrappers(rule, covariates_and_target):
    X, y = covariates_and_target
    expected = clone(LINEAR).fit(X**3, y)
    fitted = make_pipeline(FunctionTransformer(lambda X: X**3), clone(rule)).fit(X, y)
    outcomes = expected.predict_outcomes(X**3)
    np.testing.assert_allclose(
        predict_effects(fitted, X, reference="b"), outcomes - outcomes[:, 1:]
    )
    np.testing.assert_allclose(
        predict_effect_interval(fitted, X, reference="b", level=0.8),
        expected.predict_effect_interval(X**3, reference="b", level=0.8),
    )


def test_predict_effects_rejects_rules_without_a_model(covariates_and_target):
    X, y = covariates_and_target
    with pytest.raises(TypeError, match="FixedRule does not model"):
        predict_effects(FixedRule().fit(X, y), X, reference="a")
    with pytest.raises(NotFittedError):
        predict_effects(GridSearchCV(LINEAR, GRID), X, reference="a")
    loaded = DecisionList.from_json(DecisionList(LINEAR, 1).fit(X, y).to_json())
    with pytest.raises(ValueError, match="loaded from JSON"):
        loaded.predict_effects(X, reference="a")
