"""BARTRegressor as an estimator: input validation, storage and jackknife shortcut."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import ArmKFold, BARTRegressor, JackknifeValueScorer, QLearner
from skitr.datasets import make_scenario
from skitr.regressors.bart import chain
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut
from tests.rule_contract import assert_no_leakage
from tests.support import (
    assert_passes_common_checks,
    make_crossover_trial,
    make_mixed_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
    predict_in_new_process,
)


def make_small_bart(**options):
    parameters = {"n_estimators": 20, "n_draws": 60, "n_burn_in": 40} | options
    return BARTRegressor(**parameters)


def make_mixed_data(n_rows=90):
    X, y = make_mixed_trial(n_rows)
    return X, y["outcome"].copy()


def test_bart_passes_estimator_checks():
    assert_passes_common_checks(make_small_bart(), min_passed=48)


def test_fit_uses_string_columns_and_missing_value_indicators():
    X, _ = make_mixed_data(300)
    true_mean = 2.0 * (X["site"] == "north") - 3.0 * X["v2"].isna()
    y = true_mean + np.random.default_rng(0).normal(scale=0.1, size=300)
    X_original = X.copy()
    model = make_small_bart(n_burn_in=300).fit(X[:200], y[:200])
    assert_allclose(model.predict(X[200:]), true_mean[200:], atol=0.3)
    pd.testing.assert_frame_equal(X, X_original)


def test_fit_is_invariant_to_dataframe_backend_and_transform_output():
    X, y = make_mixed_data()
    columns = X.astype(object).where(X.notna(), None).to_dict("list")
    expected = make_small_bart().fit(X, y).predict(X)
    with config_context(transform_output="pandas"):
        polars_model = make_small_bart().fit(pl.DataFrame(columns), pl.Series(y))
        assert_array_equal(polars_model.predict(pl.DataFrame(columns)), expected)


def test_fit_is_robust_to_covariate_outlier():
    x = np.append(np.linspace(0, 1, 199), 1e9)[:, None]
    model = make_small_bart(n_burn_in=300).fit(x, x[:, 0] > 0.5)
    assert_allclose(model.predict([[0.4], [0.6]]), [0, 1], atol=0.1)


@given(scale=st.floats(1e-6, 1e6), shift=st.floats(-5e3, 5e3))
def test_fit_is_equivariant_to_affine_outcome_transform(scale, shift):
    X, y = make_numeric_trial()
    X, y = X.to_numpy(), y["outcome"]
    original, transformed = (
        make_small_bart().fit(X, y),
        make_small_bart().fit(X, scale * (y + shift)),
    )
    assert_allclose(
        transformed.predict(X) / scale - shift, original.predict(X), atol=1e-6
    )
    assert_allclose(transformed.noise_std_ / scale, original.noise_std_, rtol=1e-6)


def test_predict_draws_depends_on_seed_but_not_batch_size_or_backend(monkeypatch):
    X, y = make_mixed_data()
    expected = make_small_bart().fit(X, y).predict_draws(X)
    assert (
        make_small_bart(random_state=1).fit(X, y).predict_draws(X) != expected
    ).all()
    monkeypatch.setattr(chain, "_ROW_VISITS_PER_BATCH", 1)
    with parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(make_small_bart().fit(X, y).predict_draws(X), expected)


@pytest.mark.parametrize("level", [0.01, 0.9, 1 - 1e-9])
@pytest.mark.parametrize("n_draws", [1, 3, 200])
def test_predict_interval_returns_predictive_mixture_quantiles(level, n_draws):
    X = np.random.default_rng(0).random((40, 2))
    # Without noise, the mixture at new rows has narrow, well-separated modes.
    model = make_small_bart(n_estimators=2, n_draws=n_draws).fit(
        X[:20], X[:20, 0] > 0.5
    )
    low, high = model.predict_interval(X, level, kind="predictive").T
    components = stats.norm(model.predict_draws(X).T, model.noise_std_[:, None])
    assert_allclose(components.cdf(low).mean(axis=0), (1 - level) / 2, rtol=1e-4)
    assert_allclose(components.sf(high).mean(axis=0), (1 - level) / 2, rtol=1e-4)


def test_prediction_methods_are_invariant_to_row_batching():
    X, y = make_mixed_data()
    model, X_repeated = make_small_bart().fit(X, y), pd.concat([X] * 30)
    for method in [model.predict, model.predict_interval, model.predict_draws]:
        assert_array_equal(method(X_repeated)[-7:], method(X[-7:]))


@pytest.mark.parametrize("kind", ["mean", "predictive"])
def test_predict_interval_has_zero_width_for_constant_outcome(kind):
    X, _ = make_mixed_data()
    model = make_small_bart().fit(X, np.full(len(X), 7.5))
    assert (model.predict(X) == 7.5).all()
    assert (model.predict_interval(X, kind=kind) == 7.5).all()


def test_predict_returns_outcome_mean_for_constant_covariates():
    y = np.random.default_rng(0).exponential(size=500)
    model = make_small_bart(n_draws=2_000).fit(np.ones((500, 2)), y)
    assert model.predict([[0, 9]])[0] == pytest.approx(y.mean(), abs=0.01)


def test_fit_recovers_sparse_signal_with_more_features_than_samples():
    X = np.random.default_rng(0).normal(size=(260, 80))
    y = np.sign(X[:, 3])
    assert (
        make_small_bart(n_burn_in=2_000).fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.7
    )


def test_predict_is_identical_after_unpickling_in_subprocess(tmp_path):
    X, y = make_mixed_data()
    model = make_small_bart().fit(X, y)
    assert_array_equal(
        predict_in_new_process([model], X, tmp_path)[0], model.predict(X)
    )


def test_bart_peak_memory_is_bounded_with_500_trees_and_5000_draws():
    trial = make_scenario("steps", 343, n_noise=12)
    X, y = trial.X, trial.y["outcome"]
    make_small_bart().fit(X, y).predict_interval(X)
    tracemalloc.start()
    try:
        model = BARTRegressor(500, n_draws=5_000).fit(X, y)
        model.predict(pd.concat([X] * 20))
        model.predict_interval(pd.concat([X] * 5))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 75e6
    assert len(pickle.dumps(model)) < 40e6


def test_fit_prints_progress_only_if_verbose(capsys):
    X, y = make_mixed_data()
    make_small_bart(verbose=False).fit(X, y)
    assert not capsys.readouterr().err
    make_small_bart(verbose=True).fit(X, y)
    assert "BART" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_estimators": 0}, "n_estimators must"),
        ({"n_draws": 2.5}, "n_draws must"),
        ({"n_burn_in": -1}, "n_burn_in must"),
        ({"shrinkage": 0}, "shrinkage must"),
        ({"shrinkage": np.nan}, "shrinkage must"),
        ({"shrinkage": "2"}, "shrinkage must"),
        ({"n_estimators": 10**6}, "at most 20,000"),
        ({"n_draws": 10**9}, "at most 1,000,000"),
        ({"n_estimators": 500, "n_draws": 10**6}, "n_draws must .* got 500,000,000"),
        ({"n_estimators": 20_000}, "n_samples must be at most .* got 4,000,000,000"),
    ],
)
def test_fit_rejects_invalid_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        make_small_bart(**options).fit(np.zeros((200_000, 1)), np.zeros(200_000))


def test_fit_rejects_invalid_y():
    X, target = make_mixed_trial()
    y = pd.Series(target["outcome"])
    with pytest.raises(ValueError, match="QLearner"):
        make_small_bart().fit(X, target)
    for invalid_y, message in [
        (y.mask(y.index < 3), "y is missing in 3 rows"),
        (y[::-1], "index of y"),
        (y[1:], "y has 89 rows but X has 90"),
        (y.astype(str), "must hold numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_small_bart().fit(X, invalid_y)


def test_prediction_methods_reject_invalid_arguments():
    X, y = make_mixed_data()
    model = make_small_bart().fit(X, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[X.columns[::-1]])
    with pytest.raises(ValueError, match="level"):
        model.predict_interval(X, 95)
    with pytest.raises(ValueError, match="kind"):
        model.predict_interval(X, kind="confidence")
    model = make_small_bart(n_estimators=1, n_draws=10_000).fit(X[["v0"]], y)
    with pytest.raises(ValueError, match="fewer rows"):
        model.predict_draws(pd.DataFrame({"v0": np.zeros(50_001)}))


def test_grid_search_over_bart_pipeline_recovers_optimal_rule():
    X, y = make_crossover_trial()
    pipeline = make_pipeline(StandardScaler(), QLearner(make_small_bart(), "joint"))
    grid = {"qlearner__estimator__shrinkage": [100, 2]}
    search = GridSearchCV(pipeline, grid, cv=ArmKFold(3)).fit(X, y)
    assert search.best_params_ == {"qlearner__estimator__shrinkage": 2}
    assert_array_equal(search.predict(X), np.where(X["x"] < 6, "a", "b"))


@pytest.mark.parametrize("structure", ["joint", "per_arm"])
def test_block_shortcut_has_no_outcome_leakage(structure):
    rule, (X, y) = QLearner(make_small_bart(), structure), make_mixed_trial(n=45)
    assert JackknifeValueScorer(rule, n_repeats=0).fit(X, y).method_ == "blocks"
    assert_no_leakage(rule, X, y)


def test_block_shortcut_matches_leave_one_block_out_refits():
    X, y = make_numeric_trial(n=50)
    X, y, rows = X.to_numpy(), y["outcome"], np.arange(50)
    models = try_regressor_shortcut(make_small_bart().fit(X, y), X, y, rows)
    predictions = models.predict(X, False)
    assert_array_equal(models.predict(X, True)[:, 0], predictions.diagonal())
    distinct, block_indices = np.unique(predictions, axis=0, return_inverse=True)
    block_indices = block_indices.ravel()
    assert len(distinct) == 20
    for k, predicted in enumerate(distinct):
        refit = make_small_bart().fit(X[block_indices != k], y[block_indices != k])
        assert_array_equal(predicted, refit.predict(X))


@pytest.mark.parametrize("structure", ["joint", "per_arm"])
def test_block_shortcut_matches_leave_one_out_with_fewer_rows_than_blocks(structure):
    rule, (X, y) = QLearner(make_small_bart(), structure), make_numeric_trial(n=15)
    scorer = JackknifeValueScorer(clone(rule), n_repeats=0).fit(X, y)
    assert_array_equal(
        scorer.recommendations_, predict_by_leave_one_out_refits(rule, X, y)
    )
