import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor

from skitr import (
    CompositeOutcome,
    CompositeRule,
    QLearner,
    cross_validate_composite,
    make_target,
    variable_importance,
)
from tests.support import predict_by_leave_one_out_refits

ROW_COUNT = 160
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROW_COUNT, 2))
ARM, FOLD = np.arange(ROW_COUNT) % 2, np.arange(ROW_COUNT) % 3
# Each outcome is predictable in one half of the rows, and noise in the other.
IS_HEAVY = np.arange(ROW_COUNT) < ROW_COUNT // 2
NOISE = np.where(IS_HEAVY[:, None], [0.3, 2], [4, 0.3])
OUTCOMES = X * (1 + ARM[:, None]) + NOISE * RNG.normal(size=(ROW_COUNT, 2))
COUNTS = np.where(IS_HEAVY, 9, 1) * (np.arange(ROW_COUNT) % 7 > 0)
ROWS = np.arange(ROW_COUNT).repeat(COUNTS)


def make_outcomes(rows=slice(None), weights=None):
    outcomes = OUTCOMES[rows]
    if weights is not None:
        outcomes = np.where(weights[:, None] > 0, outcomes, 1e9)
    columns = {"first": outcomes[:, 0], "second": outcomes[:, 1]}
    return make_target(columns, ARM[rows], propensity={0: 0.5}, sample_weight=weights)


@pytest.mark.parametrize("criterion", ["r2", "standardized"])
def test_composite_outcome_with_integer_weights_equals_repeated_rows(criterion):
    model = CompositeOutcome(LinearRegression(), criterion=criterion)
    expected = clone(model).set_params(cv=PredefinedSplit(FOLD[ROWS]))
    expected.fit(X[ROWS], OUTCOMES[ROWS])
    Y = make_outcomes(weights=COUNTS)
    model.set_params(cv=PredefinedSplit(FOLD)).fit(X, Y)
    assert_allclose(model.weights_, expected.weights_)
    assert_allclose(model.predict(X), expected.predict(X))
    assert model.score(X, Y) == pytest.approx(expected.score(X[ROWS], OUTCOMES[ROWS]))
    assert model.weights_[0] > clone(model).fit(X, OUTCOMES).weights_[0] + 0.02


@pytest.mark.parametrize("function", [cross_validate_composite, variable_importance])
def test_nested_r2_equals_repeated_rows_with_wider_interval(function):
    model = CompositeOutcome(LinearRegression())
    actual = function(model, X, make_outcomes(weights=COUNTS), cv=PredefinedSplit(FOLD))
    expected = function(model, X[ROWS], OUTCOMES[ROWS], cv=PredefinedSplit(FOLD[ROWS]))
    actual, expected = (getattr(each, "table", each) for each in (actual, expected))
    assert_allclose(actual.iloc[:, 0], expected.iloc[:, 0])
    assert (actual["ci_low"].to_numpy() < expected["ci_low"].to_numpy()).all()


def test_minimax_ignores_weight_scale_and_rows_of_weight_zero():
    composite = CompositeOutcome(
        LinearRegression(), criterion="minimax", percentiles="observed"
    )
    rule, kept = CompositeRule(QLearner(LinearRegression()), composite), COUNTS > 0
    expected = clone(rule).fit(X[kept], make_outcomes(kept), COUNTS[kept])
    rule.fit(X, make_outcomes(weights=1000 * COUNTS))
    assert_allclose(rule.decision_function(X), expected.decision_function(X))
    results = rule.composite_.search_results_
    vertex = results[results["weight", "first"] == 1].iloc[0]
    single = make_target(
        OUTCOMES[kept, 0], ARM[kept], propensity={0: 0.5}, sample_weight=COUNTS[kept]
    )
    arms = predict_by_leave_one_out_refits(rule.rule, X[kept], single)
    value = np.average(single["outcome"], weights=COUNTS[kept] * (arms == ARM[kept]))
    assert vertex["value", "first"] == pytest.approx(value)
    share_below = np.average(single["outcome"] < value, weights=COUNTS[kept])
    assert vertex["percentile", "first"] == pytest.approx(share_below, abs=0.01)


def test_composite_outcome_rejects_estimator_without_sample_weight():
    with pytest.raises(ValueError, match="does not support sample_weight"):
        CompositeOutcome(KNeighborsRegressor()).fit(X, make_outcomes(weights=COUNTS))
