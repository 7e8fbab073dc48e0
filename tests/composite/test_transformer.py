"""CompositeOutcome."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    CompositeOutcome,
    SuperLearner,
    cross_validate_composite,
    make_target,
    variable_importance,
)
from tests.composite.cohort_support import (
    FOLD,
    OLS,
    STACK,
    X,
    Y,
    clone_with_folds,
    compute_reference_weights,
)
from tests.support import (
    FailingRegressor,
    assert_passes_common_checks,
    make_mixed_trial,
    predict_in_new_process,
)


@pytest.mark.parametrize("estimator", [Ridge(), STACK], ids=["ridge", "stack"])
def test_composite_outcome_fit_matches_reference_cross_validation(estimator):
    composite = CompositeOutcome(estimator, cv=PredefinedSplit(FOLD)).fit(X, Y)
    weights = compute_reference_weights(estimator, X.to_numpy(), Y.to_numpy(), FOLD)
    assert_allclose(composite.weights_, weights, atol=1e-9)
    scaled = weights * Y.std().to_numpy()
    assert_allclose(composite.standardized_weights_, scaled / scaled.sum(), atol=1e-9)
    predicted = weights @ [
        clone_with_folds(estimator, FOLD).fit(X, Y[j]).predict(X) for j in Y
    ]
    assert_allclose(composite.transform(X), predicted[:, None])
    assert_allclose(composite.combine(Y), Y @ weights)
    assert composite.score(X, Y) == pytest.approx(
        1 - np.mean((Y @ weights - predicted) ** 2) / np.var(Y @ weights)
    )


class RecordingRegressor(DummyRegressor):
    fit_inputs = []  # noqa: RUF012

    def fit(self, table, outcome):
        RecordingRegressor.fit_inputs.append((tuple(table.index), outcome[0]))
        return super().fit(table, outcome)


def test_composite_outcome_does_not_repeat_member_fits():
    composite = CompositeOutcome(
        SuperLearner([("a", RecordingRegressor()), ("b", Ridge())]), cv=5
    )
    for run, n_fits in [
        (composite.fit, 1 + 5 + 10),
        (lambda X, Y: cross_validate_composite(composite, X, Y, cv=5), 25),
    ]:
        RecordingRegressor.fit_inputs.clear()
        run(X, Y)
        assert (
            len(RecordingRegressor.fit_inputs)
            == len(set(RecordingRegressor.fit_inputs))
            == 3 * n_fits
        )


@pytest.mark.parametrize("criterion", ["r2", "standardized"])
def test_composite_outcome_is_equivariant_to_outcome_scale(criterion):
    composite = CompositeOutcome(Lasso(0.05), criterion=criterion)
    original, scaled = (
        clone(composite).fit(X, Y * units) for units in (1, [1, 1000, 1])
    )
    assert_allclose(scaled.standardized_weights_, original.standardized_weights_)
    raw = original.weights_ / [1, 1000, 1]
    assert_allclose(scaled.weights_, raw / raw.sum())
    tables = [
        cross_validate_composite(composite, X, Y * u, cv=3).table
        for u in (1, [1, 1000, 1])
    ]
    assert_allclose(*tables, atol=1e-9)


def test_composite_outcome_negates_lower_is_better_outcome():
    negated = Y * [1, -1, 1]
    target = make_target(
        negated, FOLD % 2, propensity="randomized", lower_is_better="y4"
    )
    original, composite = clone(OLS).fit(X, Y), clone(OLS).fit(X, target)
    assert_allclose(composite.weights_, original.weights_)
    assert_allclose(composite.predict(X), original.predict(X))
    for outcomes in (target, negated, negated.to_numpy()):
        assert_allclose(composite.combine(outcomes), original.combine(Y))
    with pytest.raises(ValueError, match="in that order"):
        composite.combine(negated[["y5", "y4", "y3"]])


def test_composite_outcome_default_fits_mixed_frame_and_unpickles_in_new_process(
    tmp_path,
):
    table, _ = make_mixed_trial(120)
    outcomes = pd.DataFrame({"noise": Y["y3"], "signal": Y["y4"] / 20 + table["v1"]})
    composite = CompositeOutcome(cv=3).fit(table, outcomes)
    assert composite.standardized_weights_[1] > 0.8
    assert composite.score(table, outcomes) > 0.6
    assert_array_equal(
        predict_in_new_process([composite], table, tmp_path)[0],
        composite.predict(table),
    )


@pytest.mark.parametrize("criterion", ["r2", "standardized"])
def test_composite_outcome_passes_common_checks(criterion):
    assert_passes_common_checks(CompositeOutcome(Ridge(), criterion=criterion, cv=3))


def test_composite_outcome_supports_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), OLS)
    grid = {"compositeoutcome__criterion": ["standardized", "r2"]}
    assert GridSearchCV(pipeline, grid, cv=3).fit(X, Y).best_index_ == 1
    features = make_pipeline(OLS, Ridge()).set_output(transform="pandas")
    assert (
        np.corrcoef(cross_val_predict(features, X, Y, cv=3)[:, 1], Y["y4"])[0, 1] > 0.5
    )


@pytest.mark.parametrize(
    ("outcomes", "settings", "message"),
    [
        (Y.assign(y4=3), {}, "'y4' is constant"),
        (Y.assign(copy=1 - 2 * Y["y4"]), {}, "'y4', 'copy' are duplicates"),
        (
            Y.assign(total=Y["y4"] + Y["y5"]),
            {},
            "'y4', 'y5', 'total' is a weighted sum",
        ),
        (Y.mask(Y > 30), {}, "'y4' is missing in"),
        (Y[::-1], {}, "index of Y"),
        (Y[:100], {}, "120 rows but Y has 100"),
        (Y.assign(leak=X["x1"]), {}, "'x1' of X is the outcome"),
        (np.tile(Y, 17), {}, "limit is 50"),
        (Y, {"criterion": "best"}, "'r2', 'standardized', 'minimax'"),
        (Y, {"criterion": "minimax"}, "make_target"),
        (Y, {"estimator": LogisticRegression()}, "must be a regressor"),
    ],
)
@pytest.mark.parametrize(
    "run", [CompositeOutcome.fit, cross_validate_composite, variable_importance]
)
def test_composite_functions_reject_invalid_input_before_fitting(
    run, outcomes, settings, message
):
    error = TypeError if "estimator" in settings else ValueError
    with pytest.raises(error, match=message):
        run(CompositeOutcome(FailingRegressor()).set_params(**settings), X, outcomes)


def test_transformed_target_regressor_error_names_supported_usage():
    model = TransformedTargetRegressor(Ridge(), transformer=CompositeOutcome())
    with pytest.raises(ValueError, match=r"CompositeOutcome\(regressor\).*Pipeline"):
        model.fit(X, Y)


def test_grid_search_over_pipeline_fits_regressor_to_composite():
    composite = CompositeOutcome(Ridge(), criterion="standardized")
    grid = {"compositeoutcome__estimator__alpha": [1e6, 1.0]}
    search = GridSearchCV(make_pipeline(StandardScaler(), composite), grid, cv=2)
    observed = search.fit(X, Y).best_estimator_[-1].combine(Y)
    expected = make_pipeline(StandardScaler(), Ridge()).fit(X, observed).predict(X)
    assert_allclose(search.predict(X), expected, atol=1e-9)


def test_standardized_fit_defers_default_models_until_first_use(monkeypatch):
    calls = []

    def make_members():
        calls.append(1)
        return [("ridge", Ridge())]

    monkeypatch.setattr(SuperLearner, "default_members", staticmethod(make_members))
    table = np.array(X)
    composite = CompositeOutcome(criterion="standardized").fit(table, Y)
    composite.combine(Y)
    assert len(calls) == 1  # only the validation of X
    table[:] = 0
    expected = CompositeOutcome(Ridge(), criterion="standardized").fit(X, Y).predict(X)
    restored = pickle.loads(pickle.dumps(composite))
    assert type(restored.estimators_) is list
    assert_allclose(restored.predict(np.array(X)), expected)
    assert_allclose(composite.predict(np.array(X)), expected)
    assert len(calls) == 1 + len(composite.estimators_)
