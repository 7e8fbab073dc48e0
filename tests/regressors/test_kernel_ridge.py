import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.kernel_ridge import KernelRidge

from skitr import JackknifeValueScorer, QLearner, TunedKernelRidge
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut
from tests.regressors.kernel_support import make_sine_data, predict_with_bordered_system
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.support import (
    assert_passes_common_checks,
    make_mixed_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_tuned_kernel_ridge_passes_estimator_checks():
    assert_passes_common_checks(TunedKernelRidge(), min_passed=55)


class TestKernelRidgeQLearnerContract(RuleContract):
    rule = QLearner(TunedKernelRidge())


def test_predict_matches_bordered_system_with_fitted_scales_and_alpha():
    X, y, _ = make_sine_data(80)
    weights = np.linspace(10, 50, 80)
    model = TunedKernelRidge().fit(X, y, weights)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = predict_with_bordered_system(
        Z, y, weights, model.scales_, model.alpha_, Z
    )
    assert_allclose(model.predict(X), expected, atol=1e-4)
    rescaled = TunedKernelRidge().fit(X, y, weights / 1e6)
    assert_allclose(rescaled.predict(X), expected, atol=1e-4)


def test_fit_selects_relevant_covariates_and_outperforms_isotropic_kernel():
    X, y, _ = make_sine_data(150, 20)
    X_test, _, truth = make_sine_data(1000, 20, seed=1)
    model = TunedKernelRidge().fit(X, y)
    assert model.scales_[:2].min() > 20 * model.scales_[2:].max()
    isotropic_error = min(
        compute_rms(
            KernelRidge(alpha, kernel="rbf", gamma=g).fit(X, y).predict(X_test) - truth
        )
        for alpha in (0.01, 0.1, 1)
        for g in (0.003, 0.03, 0.3)
    )
    assert compute_rms(model.predict(X_test) - truth) < isotropic_error / 3


def test_fit_with_groups_does_not_overfit_cluster_effects():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 5)
    X = rng.normal(size=(40, 3))[groups] + 0.01 * rng.normal(size=(200, 3))
    y = rng.normal(size=40)[groups] + 0.05 * rng.normal(size=200)
    X_test, labels = rng.normal(size=(500, 3)), [f"site {k}" for k in groups]
    by_row = TunedKernelRidge().fit(X, y).predict(X_test)
    by_group = TunedKernelRidge().fit(X, y, groups=labels).predict(X_test)
    assert by_group.std() < by_row.std() / 3


def test_fit_on_duplicate_rows_equals_weighted_fit():
    X, y, _ = make_sine_data(60, noise=1)
    counts = np.random.default_rng(0).integers(0, 4, 60)
    duplicated = TunedKernelRidge().fit(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = TunedKernelRidge().fit(X, y, counts)
    assert_allclose(duplicated.predict(X), weighted.predict(X), atol=1e-6)


@pytest.mark.parametrize("flipped", [0, 0.1])
def test_fit_does_not_deduplicate_factorial_design_cells(flipped):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, size=(300, 4 if flipped else 2))
    parity = X.sum(axis=1) % 2
    model = TunedKernelRidge().fit(X, parity ^ (rng.random(300) < flipped))
    assert_array_equal(model.predict(X).round(), parity)


def test_fit_on_large_sample_is_accurate_with_bounded_model_size():
    X, y, truth = make_sine_data(30_000, 3, noise=1)
    model = TunedKernelRidge().fit(X, y)
    assert compute_rms(model.predict(X) - truth) < 0.06
    assert len(pickle.dumps(model)) < 10_000_000


@pytest.mark.parametrize(
    ("X", "y", "groups"),
    [
        ([[1.0]], [3.0], None),
        ([[1.0], [2.0], [4.0]], [3.0, 3.0, 3.0], None),
        ([[1.0], [1.0], [1.0]], [1.0, 2.0, 6.0], None),
        ([[1.0], [1.0], [1.0]], [1.0, 2.0, 6.0], ["a", "a", "a"]),
    ],
)
def test_predict_returns_mean_for_degenerate_training_data(X, y, groups):
    model = TunedKernelRidge().fit(X, y, groups=groups)
    assert_allclose(model.predict([[0.0], [9.0]]), 3, atol=1e-5)


def test_fit_is_invariant_to_dataframe_backend_and_outcome_units():
    X, y = make_mixed_trial()
    y = y["outcome"]
    expected = TunedKernelRidge().fit(X, y).predict(X)
    frame = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    with config_context(transform_output="pandas"):
        model = TunedKernelRidge().fit(frame, pl.Series(1000 * y + 5e6))
    assert_allclose((model.predict(frame) - 5e6) / 1000, expected, atol=1e-9)
    assert model.encoded_names_[model.scales_.argmax()] in {"v0", "v1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1.0, np.nan, 2, 3]}, "y is missing in 1 row"),
        ({"y": list("abcd")}, "y must hold numbers"),
        ({"y": [1, 2, 3]}, "X has 4 rows but y has 3"),
        ({"groups": [1, 2]}, "groups has 2 rows"),
        ({"groups": ["a", None, "b", "b"]}, "group is missing"),
        ({"sample_weight": [1, -1, 1, 1]}, "none negative"),
        ({"groups": pd.Series(range(4), index=[3, 2, 1, 0])}, "does not match"),
    ],
)
def test_fit_rejects_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        TunedKernelRidge().fit(np.eye(4), **{"y": pd.Series(range(4))} | arguments)


def test_fit_rejects_treatment_target_and_suggests_q_learner():
    with pytest.raises(ValueError, match=r"QLearner\(TunedKernelRidge\(\)\)"):
        TunedKernelRidge().fit(*make_numeric_trial())


def test_leave_one_out_model_is_independent_of_omitted_outcome():
    X, y = make_mixed_trial(30)
    rows, predictions = np.array([3, 4]), []
    for outcome in y["outcome"], np.where(np.arange(30) == 3, 500, y["outcome"]):
        model = TunedKernelRidge().fit(X, outcome)
        models = try_regressor_shortcut(model, X, outcome, rows)
        predictions.append(models.predict(X, False))
    assert_allclose(predictions[0][0], predictions[1][0], atol=1e-8)
    assert np.abs(predictions[0][1] - predictions[1][1]).max() > 1


@pytest.mark.parametrize("structure", ["joint", "interactions"])
def test_jackknife_has_no_leakage_with_arm_indicator_columns(structure):
    assert_no_leakage(
        QLearner(TunedKernelRidge(), structure), *make_mixed_trial(36), rows=[7]
    )


@pytest.mark.parametrize("structure", ["per_arm", "joint"])
def test_jackknife_shortcut_approximates_refits(structure):
    X, y = make_numeric_trial(60, n_arms=2)
    rule = QLearner(TunedKernelRidge(), structure)
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert (scorer.method_, scorer.n_refits_) == ("tune per fold + closed form", 0)
    assert (
        np.mean(scorer.recommendations_ == predict_by_leave_one_out_refits(rule, X, y))
        > 0.85
    )


def test_fit_does_not_deduplicate_categorical_design_cells():
    site = np.repeat(np.arange(12), 50)
    X = pd.DataFrame({"site": pd.Categorical(site)})
    assert_allclose(TunedKernelRidge().fit(X, site < 3).predict(X), site < 3, atol=0.05)
