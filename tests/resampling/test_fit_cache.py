import pickle
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skitr import (
    DecisionList,
    JackknifeValueScorer,
    QLearner,
    TreatmentData,
    ValueSearchCV,
    compare_rules,
)
from skitr.evaluation.candidates import Candidates
from skitr.resampling.fit_cache import FitCache
from skitr.utils.parallel import Workers
from tests.support import FailingRegressor, make_numeric_trial

RIDGE = QLearner(Ridge(random_state=0))


@pytest.fixture
def cache():
    return FitCache(*make_numeric_trial())


def negate_in_place(X):
    getattr(X, "iloc", X)[:, 0] *= -1
    return X


def negate_copy(X):
    return negate_in_place(X.copy())


def test_get_or_compute_compares_keys_by_value(cache):
    array = np.arange(3.0)
    result = cache.get_or_compute((array, array), object)
    assert cache.get_or_compute((array.copy(), array.copy()), object) is result
    array[0] = 1
    assert cache.get_or_compute((array, array), object) is not result


def test_get_or_compute_recomputes_for_unpicklable_key(cache):
    key = FunctionTransformer(lambda X: X)
    assert cache.get_or_compute(key, object) is not cache.get_or_compute(key, object)


def test_get_or_compute_does_not_chain_pickling_error(cache):
    with pytest.raises(ZeroDivisionError) as error:
        cache.get_or_compute(lambda: None, lambda: 1 / 0)
    assert error.value.__context__ is None


def test_fit_shares_clones_only_between_equal_parameters(cache):
    rule = QLearner(Ridge(2.0))
    fitted = cache.fit(rule)
    assert not hasattr(rule, "arms_")
    assert cache.fit(QLearner(Ridge(2.0))) is fitted
    assert cache.fit(QLearner(Ridge(3.0))) is not fitted
    expected = rule.fit(cache.X, cache.y).decision_function(cache.X)
    assert_array_equal(fitted.decision_function(cache.X), expected)


def test_fit_shares_nested_q_learner(cache):
    assert cache.fit(DecisionList(RIDGE)).q_learner_ is cache.fit(RIDGE)


def test_fit_does_not_cache_failures(cache):
    for _ in range(2):
        with pytest.raises(AssertionError, match="fit was reached"):
            cache.fit(QLearner(FailingRegressor()))


def test_fitted_rule_and_its_pickle_do_not_reference_cache():
    cache = FitCache(*make_numeric_trial())
    fitted, reference = cache.fit(DecisionList(RIDGE)), weakref.ref(cache)
    del cache
    assert reference() is None
    assert b"FitCache" not in pickle.dumps(fitted)


def test_pickled_cache_has_data_and_no_results(cache):
    cache.get_or_compute("key", lambda: "cached")
    loaded = pickle.loads(pickle.dumps(cache))
    assert loaded.get_or_compute("key", lambda: "recomputed") == "recomputed"
    pd.testing.assert_frame_equal(loaded.X, cache.X)
    assert_array_equal(loaded.y, cache.y)


class NegatedInputQLearner(QLearner):
    def fit(self, X, y):
        return super().fit(-X, y)


def test_fit_bypasses_cache_if_subclass_replaces_input(cache):
    expected = cache.fit(RIDGE).decision_function(cache.X)
    fitted = cache.fit(NegatedInputQLearner(Ridge()))
    assert_allclose(fitted.decision_function(-cache.X), expected)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_compare_rules_with_in_place_step_matches_copying_step(method, as_array):
    tables = []
    for function in (negate_in_place, negate_copy):
        X, y = make_numeric_trial(30)
        X = X.to_numpy(copy=True) if as_array else X
        # The rules after the Pipeline share its folds: one cached, and one not.
        rules = {
            "pipeline": make_pipeline(FunctionTransformer(function), RIDGE),
            "cached": RIDGE,
            "joint": QLearner(Ridge(), "joint"),
        }
        options = {"outcome_model": RIDGE, "n_repeats": 2, "method": method}
        tables.append(compare_rules(X, y, rules, **options).table)
    pd.testing.assert_frame_equal(*tables)
    assert tables[0].loc["pipeline", "value"] == tables[0].loc["cached", "value"]


def test_wrapper_fit_does_not_modify_input_with_in_place_step():
    X, y = make_numeric_trial(24)
    expected = X.copy()
    pipeline = make_pipeline(FunctionTransformer(negate_in_place), RIDGE)
    for wrapper in [
        JackknifeValueScorer(pipeline, n_repeats=1),
        ValueSearchCV(pipeline, {}, n_repeats=1),
    ]:
        wrapper.fit(X, y)
        pd.testing.assert_frame_equal(X, expected)


class NegatedOutcomeQLearner(QLearner):
    def _fit(self, X, y, data):
        super()._fit(X, y, replace(data, outcome=-data.outcome))


def test_fit_cache_does_not_give_a_subclass_the_fit_of_its_base_class():
    X, y = make_numeric_trial()
    cache = FitCache(X, y)
    base = cache.fit(QLearner("linear")).decision_function(X)
    negated = cache.fit(NegatedOutcomeQLearner("linear")).decision_function(X)
    np.testing.assert_allclose(negated, -base, atol=1e-6)


def test_built_in_rules_share_one_encoding_without_changing_predictions(cache):
    rules = [QLearner("forest"), QLearner("linear")]
    shared = [cache.fit(rule) for rule in rules]
    assert shared[0]._model._encoder is shared[1]._model._encoder
    for rule, fitted in zip(rules, shared, strict=True):
        expected = rule.fit(cache.X, cache.y).predict_outcomes(cache.X)
        assert_array_equal(fitted.predict_outcomes(cache.X), expected)


def test_final_refits_share_a_model_but_can_be_refitted_independently(cache):
    X, y, linear = cache.X, cache.y, QLearner("linear")
    rules = {"linear": linear, "list": DecisionList(linear)}
    data = TreatmentData.from_target(y)
    candidates = Candidates(rules, X, y, data, seed=0, workers=Workers())
    q_learner, decision_list = map(candidates.refit_candidate, rules)
    assert q_learner._model is decision_list.q_learner_._model
    expected = q_learner.predict_outcomes(X)
    q_learner.fit(X[::2], y[::2])
    assert_array_equal(decision_list.q_learner_.predict_outcomes(X), expected)
