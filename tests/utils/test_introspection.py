"""unwrap_estimator and find_predictor on nested meta-estimators."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skitr.utils.introspection import (
    EffectIntervalPredictor,
    EffectPredictor,
    OutcomePredictor,
    find_predictor,
    get_final_step,
    predict_rewards,
    unwrap_estimator,
)

X, y = np.arange(8.0).reshape(4, 2), np.zeros(4)


class StubEstimator(BaseEstimator):
    def __init__(self, alpha=0):
        self.alpha = alpha

    def fit(self, X, y):
        self.is_fitted_ = True
        return self

    def score(self, X, y):
        return self.alpha


class OutcomeStub(StubEstimator):
    def _compute_rewards(self, outcomes):
        return -outcomes

    def predict_outcomes(self, X):
        return X


class EffectStub(StubEstimator):
    def predict_effects(self, X, *, reference):
        return X - X[:, [reference]]


class IntervalStub(StubEstimator):
    def predict_effect_interval(self, X, *, reference, level=0.95):
        return X - level, X + level


STUBS = {
    OutcomePredictor: OutcomeStub,
    EffectPredictor: EffectStub,
    EffectIntervalPredictor: IntervalStub,
}


def make_nested_pipeline(estimator):
    """Return Pipelines that pass (-X) ** 3 + 1 to `estimator`."""
    inner = make_pipeline(
        "passthrough", FunctionTransformer(lambda X: X + 1), estimator
    )
    return make_pipeline(FunctionTransformer(lambda X: (-X) ** 3), None, inner)


def make_search(estimator):
    return GridSearchCV(estimator, {"alpha": [1, 2]}, cv=2)


@pytest.mark.parametrize("estimator", [StubEstimator(), len])
def test_unwrap_estimator_returns_non_meta_estimator_unchanged(estimator):
    inner = unwrap_estimator(estimator)
    assert inner == (estimator, ())
    assert inner.transform(X) is X
    assert inner.to_estimator() is estimator


def test_unwrap_estimator_collects_nested_transformers_in_order():
    estimator = StubEstimator()
    inner = unwrap_estimator(make_nested_pipeline(estimator).fit(X, y))
    assert inner.estimator is estimator
    assert len(inner.transformers) == 2
    assert_array_equal(inner.transform(X), 1 - X**3)
    assert list(inner.to_estimator()) == [*inner.transformers, estimator]


def test_unwrap_estimator_stops_at_pipeline_if_pipelines_is_false():
    search = GridSearchCV(make_nested_pipeline(StubEstimator()), {}, cv=2).fit(X, y)
    assert unwrap_estimator(search, pipelines=False) == (search.best_estimator_, ())


def test_unwrap_estimator_follows_fitted_search_according_to_wrappers():
    search = make_search(StubEstimator())
    pipeline = make_nested_pipeline(search).fit(X, y)
    assert unwrap_estimator(pipeline).estimator is search.best_estimator_
    assert unwrap_estimator(pipeline, wrappers="unfitted").estimator is search.estimator
    assert unwrap_estimator(pipeline, wrappers=None).estimator is search
    assert get_final_step(pipeline) is search


def test_unwrap_estimator_follows_unfitted_search_only_on_request():
    search = make_search(StubEstimator())
    assert unwrap_estimator(search).estimator is search
    assert unwrap_estimator(search, wrappers="unfitted").estimator is search.estimator


def test_unwrap_estimator_follows_delegate_attribute():
    wrapper = StubEstimator()
    wrapper._delegate_attribute = "rule_"
    wrapper.estimator, wrapper.rule_ = StubEstimator(), StubEstimator()
    assert unwrap_estimator(wrapper).estimator is wrapper.rule_
    assert unwrap_estimator(wrapper, wrappers="unfitted").estimator is wrapper.estimator


@pytest.mark.parametrize("protocol", STUBS)
def test_find_predictor_matches_only_implemented_protocol(protocol):
    search = make_search(STUBS[protocol]())
    pipeline = make_nested_pipeline(search).fit(X, y)
    inner = find_predictor(pipeline, protocol)
    assert inner.estimator is search.best_estimator_
    assert_array_equal(inner.transform(X), 1 - X**3)
    for other in STUBS.keys() - {protocol}:
        assert find_predictor(pipeline, other) is None


@pytest.mark.parametrize("protocol", STUBS)
def test_find_predictor_uses_q_learner_only_as_fallback(protocol):
    rule, predictor = StubEstimator(), STUBS[protocol]()
    rule.q_learner_ = predictor.q_learner_ = STUBS[protocol]()
    assert find_predictor(rule, protocol).estimator is rule.q_learner_
    assert find_predictor(predictor, protocol).estimator is predictor


def test_predict_rewards_applies_transformers_and_outcome_sign():
    pipeline = make_nested_pipeline(OutcomeStub()).fit(X, y)
    assert_array_equal(predict_rewards(pipeline, X), X**3 - 1)


def test_predict_rewards_rejects_rule_without_outcomes_or_effects():
    with pytest.raises(TypeError, match="predict_outcomes or predict_effects"):
        predict_rewards(StubEstimator(), X)
