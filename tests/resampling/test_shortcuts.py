"""Every shortcut against brute force, and the cases that must fall back to refits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeCV,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    OnOutcome,
    QLearner,
    TableEncoder,
    ValueSearchCV,
    make_target,
    register_block_shortcut,
)
from skitr.data.treatment_data import TreatmentData
from skitr.datasets import make_scenario
from skitr.nuisance.outcome.gaussian_process import GaussianProcessModel
from skitr.nuisance.outcome.linear import LinearModel
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import assign_folds
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import JackknifeJob
from skitr.utils.parallel import Workers
from tests.rule_contract import assert_no_leakage
from tests.support import (
    make_mixed_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
    replace_target_outcome,
)

STRUCTURES = ["per_arm", "joint", "interactions"]
HIGH_PRECISION = {"tol": 1e-13, "max_iter": 100_000}


def compute_shortcut_scores(rule, X, y, predict_all_rows=False, rows=None):
    rows = np.arange(len(y)) if rows is None else np.array(rows)
    job = JackknifeJob(
        FitCache(X, y),
        TreatmentData.from_target(y),
        rows,
        0,
        Workers(),
        predict_all_rows=predict_all_rows,
    )
    return try_shortcut(rule, job).scores


def compute_refit_scores(rule, X, y):
    """Return scores of shape (left-out row, predicted row, arm)."""
    X, rows = np.asarray(X), np.arange(len(y))
    fits = (clone(rule).fit(X[rows != row], y[rows != row]) for row in rows)
    return np.array([fit.decision_function(X) for fit in fits])


def get_diagonal_scores(scores):
    return np.diagonal(scores).T


def fit_jackknife(rule, X, y):
    return JackknifeValueScorer(rule, n_repeats=0).fit(X, y)


def assert_equals_refits(rule, X, y, method):
    scorer = fit_jackknife(rule, X, y)
    assert scorer.method_ == method
    assert_array_equal(
        scorer.recommendations_, predict_by_leave_one_out_refits(rule, X, y)
    )
    return scorer


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LinearRegression(fit_intercept=False),
        Ridge(3.0),
        Ridge(0.1, fit_intercept=False, solver="svd"),
        KernelRidge(),
        KernelRidge(0.3, kernel="rbf"),
        KernelRidge(kernel="poly", degree=2, gamma=0.5, coef0=2),
        KernelRidge(kernel="laplacian", gamma=0.2),
        Lasso(0.04, **HIGH_PRECISION),
        ElasticNet(0.06, l1_ratio=0.3, fit_intercept=False, **HIGH_PRECISION),
    ],
    ids=repr,
)
def test_closed_form_scores_equal_refits(model, structure):
    X, y = make_numeric_trial(36, 4, lower_is_better=True)
    rule = QLearner(model, structure)
    expected = compute_refit_scores(rule, X, y)
    # A lasso can tie two arms exactly, and only those rows fall back to refits.
    diagonal = get_diagonal_scores(expected).copy()
    second, best = np.sort(diagonal)[:, -2:].T
    # Tie-breaking may have raised the best score to the next float.
    tied = best <= np.nextafter(second, np.inf)
    diagonal[tied] = np.nan
    assert_allclose(compute_shortcut_scores(rule, X, y), diagonal, atol=1e-9)
    assert_allclose(compute_shortcut_scores(rule, X, y, True), expected, atol=1e-9)
    scorer = fit_jackknife(rule, X, y)
    assert (scorer.method_, scorer.n_refits_) == ("closed form", tied.sum())


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(12, 24),
    p=st.integers(1, 14),
    model=st.sampled_from(
        [
            LinearRegression(),
            Ridge(0.05),
            Lasso(0.1, **HIGH_PRECISION),
            KernelRidge(kernel="rbf"),
        ]
    ),
    structure=st.sampled_from(STRUCTURES),
    rounded=st.booleans(),
)
def test_closed_form_arms_equal_refits_for_any_data_shape(
    seed, n, p, model, structure, rounded
):
    X, y = make_numeric_trial(n, p, n_arms=2, seed=seed, binary=rounded)
    X = X.to_numpy().round(0 if rounded else 9)
    rule = QLearner(model, structure)
    assert_array_equal(
        fit_jackknife(rule, X, y).recommendations_,
        predict_by_leave_one_out_refits(rule, X, y),
    )


@pytest.mark.parametrize(
    "model", [LinearRegression(), Lasso(0.01, **HIGH_PRECISION)], ids=repr
)
def test_closed_form_handles_collinearity_and_unit_leverage(model):
    X, y = make_numeric_trial(36)
    X = X.assign(
        duplicate=X["v0"], singleton=(X.index == 5).astype(float), constant=2.0
    )
    rule = QLearner(model)
    expected = get_diagonal_scores(compute_refit_scores(rule, X, y))
    assert_allclose(compute_shortcut_scores(rule, X, y), expected, atol=1e-8)
    assert "refit one arm" in fit_jackknife(rule, X, y).method_


def test_closed_form_falls_back_to_refits_on_ties():
    X, y = make_numeric_trial(30)
    y = replace_target_outcome(y, 0.1)
    assert assert_equals_refits(QLearner(Ridge()), X, y, "refit").n_refits_ == 30


def test_fixed_rule_closed_form_equals_refits():
    X, y = make_numeric_trial(30, seed=4, propensity={"control": 0.2, "drug": 0.3})
    scorer = assert_equals_refits(FixedRule(), X, y, "closed form")
    assert len(set(scorer.recommendations_)) > 1


class NegatedRidge(Ridge):
    def predict(self, X):
        return -super().predict(X)


class NegatedQLearner(QLearner):
    def decision_function(self, X):
        return -super().decision_function(X)


class NegatingEncoder(TableEncoder):
    def fit_transform(self, X, y=None):
        return -super().fit_transform(X)


@pytest.mark.parametrize(
    "model",
    [
        NegatedRidge(),
        Ridge(positive=True),
        Ridge(solver="lsqr", tol=0.5),
        Ridge(np.array([2.0])),
        LinearRegression(positive=True),
        Lasso(0.1, positive=True),
        Lasso(0.01, tol=0.5),
        KernelRidge(kernel=lambda a, b: a @ b),
        RidgeCV(),
        KNeighborsRegressor(3),
        DecisionTreeRegressor(max_features=1, random_state=1),
        ExtraTreesRegressor(2, random_state=1),
        RandomForestRegressor(2, min_samples_leaf=0.2, random_state=1),
        make_pipeline(StandardScaler(), Ridge(10)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_jackknife_refits_one_arm_for_regressors_without_shortcut(model):
    assert_equals_refits(QLearner(model), *make_numeric_trial(24), "refit one arm")


@pytest.mark.parametrize(
    "rule",
    [
        make_pipeline(StandardScaler(), QLearner(Ridge(10))),
        make_pipeline(OnOutcome(SelectKBest(f_regression, k=1)), QLearner(Ridge())),
        make_pipeline(NegatingEncoder(), QLearner(Ridge())),
        make_pipeline(TableEncoder(), StandardScaler(), QLearner(Ridge())),
        make_pipeline(TableEncoder(), NegatedQLearner(Ridge())),
        type("Subclass", (Pipeline,), {})([("a", TableEncoder()), ("b", FixedRule())]),
        NegatedQLearner(Ridge()),
        QLearner(NegatedRidge(), "interactions"),
        QLearner(make_pipeline(StandardScaler(), Ridge(10)), "interactions"),
    ],
)
def test_jackknife_fully_refits_pipelines_and_subclasses(rule):
    assert_equals_refits(rule, *make_numeric_trial(24), "refit")


def test_jackknife_refits_one_arm_of_classifier_with_single_class():
    X, y = make_numeric_trial(30, binary=True)
    control = np.flatnonzero(y["treatment"] == "control")
    y["outcome"][control] = np.arange(len(control)) == 0
    assert_equals_refits(QLearner(LogisticRegression()), X, y, "refit one arm")


def test_jackknife_refits_once_per_group():
    X, y = make_numeric_trial(48, groups=np.arange(48) // 6)
    assert assert_equals_refits(QLearner(Lasso(0.1)), X, y, "refit").n_refits_ == 8


def test_jackknife_refits_every_row_with_shortcuts_disabled():
    X, y = make_numeric_trial(24)
    scorer = JackknifeValueScorer(QLearner(Ridge()), shortcuts=False).fit(X, y)
    assert (scorer.method_, scorer.n_refits_) == ("refit", 24)


@pytest.mark.parametrize(
    ("forest", "structure"),
    [
        (RandomForestRegressor(50, min_samples_leaf=2), "per_arm"),
        (RandomForestClassifier(50, max_samples=0.7), "joint"),
        (make_pipeline(TableEncoder(), RandomForestRegressor(30)), "joint"),
    ],
)
def test_out_of_bag_scores_match_refits_within_monte_carlo_error(forest, structure):
    X, y = make_numeric_trial(20, n_arms=2, binary=structure == "joint")
    rule = QLearner(forest, structure)
    first, second = (
        get_diagonal_scores(
            compute_refit_scores(rule.set_params(random_state=seed), X, y)
        )
        for seed in (1, 2)
    )
    out_of_bag = compute_shortcut_scores(rule.set_params(random_state=3), X, y)
    rmse_between_refits = np.sqrt(np.mean((first - second) ** 2))
    assert np.sqrt(np.mean((out_of_bag - first) ** 2)) < 1.5 * rmse_between_refits
    assert fit_jackknife(rule, X, y).method_ == "out of bag"


def test_out_of_bag_shortcut_refits_rows_that_are_always_in_bag():
    rule = QLearner(RandomForestRegressor(1), "joint")
    assert 0 < fit_jackknife(rule, *make_numeric_trial(30)).n_refits_ < 30


@pytest.mark.parametrize("model_class", [GaussianProcessModel, LinearModel])
@pytest.mark.parametrize("p", [2, 15])
def test_built_in_models_equal_refits_with_fixed_hyperparameters(
    model_class, p, monkeypatch
):
    X, y = make_numeric_trial(30, p)
    Z, data, rows = X.to_numpy(), TreatmentData.from_target(y), np.arange(30)
    model = model_class(0)
    model.tune_hyperparameters(Z, data)
    left_out = np.stack(model.predict_leave_one_out(Z, data, rows, False), axis=-1)
    diagonal = np.hstack(model.predict_leave_one_out(Z, data, rows, True))
    monkeypatch.setattr(model, "tune_hyperparameters", lambda *_: None)
    monkeypatch.setattr(model, "_optimize_variances", lambda *_: None, raising=False)
    for row in rows:
        model.fit_encoded(Z[rows != row], data.take(rows != row))
        assert_allclose(left_out[row], model.predict_encoded(Z), atol=1e-8)
    assert_allclose(diagonal, get_diagonal_scores(left_out), atol=1e-10)


@pytest.mark.parametrize(
    ("rule", "method"),
    [
        (QLearner(), "blocks"),
        (QLearner("forest"), "blocks"),
        (QLearner("gaussian_process"), "tune per fold + closed form"),
        (QLearner("linear"), "tune per fold + closed form"),
        (
            make_pipeline(TableEncoder(), QLearner(Ridge())),
            "tune per fold + closed form",
        ),
        (
            ValueSearchCV(
                QLearner(Ridge()), {"estimator__alpha": [1, 1e4]}, method="jackknife"
            ),
            "tune per fold + closed form",
        ),
        (QLearner("boosting"), "blocks"),
    ],
)
def test_approximate_shortcuts_match_refits_on_80_percent_of_rows(rule, method):
    X, y = make_numeric_trial(60, n_arms=2)
    scorer = fit_jackknife(rule, X, y)
    assert scorer.method_ == method
    assert (
        np.mean(scorer.recommendations_ == predict_by_leave_one_out_refits(rule, X, y))
        > 0.8
    )


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    "model",
    [Ridge(), KernelRidge(kernel="rbf"), Lasso(0.05), RandomForestRegressor(10)],
    ids=repr,
)
def test_regressor_shortcuts_have_no_outcome_leakage(model, structure):
    assert_no_leakage(QLearner(model, structure), *make_numeric_trial(30))


@pytest.mark.parametrize(
    "rule",
    [
        QLearner(),
        QLearner("linear"),
        QLearner("boosting"),
        make_pipeline(TableEncoder(), QLearner(Ridge(), "interactions")),
        make_pipeline(TableEncoder(), QLearner(RandomForestRegressor(4), "joint")),
        QLearner(make_pipeline(TableEncoder(), RandomForestRegressor(10))),
    ],
)
def test_predict_all_rows_scores_are_independent_of_left_out_outcome(rule):
    X, y = make_mixed_trial(30)
    y_modified = replace_target_outcome(
        y, np.where(np.arange(30) == 3, 500, y["outcome"])
    )
    before = compute_shortcut_scores(rule, X, y, True)
    own, other = compute_shortcut_scores(rule, X, y_modified, True, rows=[3, 4])
    assert_allclose(own, before[3], atol=1e-6)
    assert np.nanmax(np.abs(other - before[4])) > 0.01
    assert_allclose(
        get_diagonal_scores(before), compute_shortcut_scores(rule, X, y), atol=1e-9
    )


def test_jackknife_has_no_leakage_with_screening_classifiers_or_groups():
    screened = make_pipeline(
        OnOutcome(SelectKBest(f_regression, k=1)), QLearner(Ridge())
    )
    assert_no_leakage(screened, *make_numeric_trial(24))
    for classifier in [LogisticRegression(), RandomForestClassifier(10)]:
        X, y = make_numeric_trial(24, binary=True)
        assert_no_leakage(
            QLearner(classifier), X, y, rows=range(4), extreme_outcomes=(0, 1)
        )
    assert_no_leakage(QLearner(), *make_numeric_trial(36, groups=np.arange(36) // 9))


@pytest.mark.parametrize(
    "rule", [QLearner(Ridge(), "interactions"), QLearner("linear")]
)
def test_jackknife_value_is_unbiased_on_pure_noise(rule):
    X = make_scenario("steps", 90, n_noise=7).X
    values = []
    for seed in range(12):
        noise = np.random.default_rng(seed).normal(size=90)
        y = make_target(noise, np.arange(90) % 3, propensity="randomized")
        values.append(fit_jackknife(rule, X, y).value_ - noise.mean())
    assert abs(np.mean(values)) < 0.2


@register_block_shortcut
class BlockQLearner(QLearner):
    pass


def test_register_block_shortcut_equals_refits_without_each_of_20_blocks():
    X, y = make_numeric_trial()
    rule = BlockQLearner(Ridge())
    scorer = fit_jackknife(rule, X, y)
    assert (scorer.method_, scorer.n_refits_) == ("blocks", 0)
    blocks = assign_folds(TreatmentData.from_target(y), 20, 0)
    assert np.bincount(blocks).tolist() == [3] * 20
    for test in blocks == np.arange(20)[:, None]:
        expected = clone(rule).fit(X[~test], y[~test]).predict(X[test])
        assert_array_equal(scorer.recommendations_[test], expected)


def test_register_block_shortcut_excludes_subclasses_and_grouped_targets():
    subclass = type("Subclass", (BlockQLearner,), {})
    assert_equals_refits(subclass(Ridge()), *make_numeric_trial(24), "refit")
    X, y = make_numeric_trial(24, groups=np.arange(24) // 6)
    assert_equals_refits(BlockQLearner(Ridge()), X, y, "refit")


def test_register_block_shortcut_rejects_instance():
    with pytest.raises(TypeError, match="rule_class must be a class"):
        register_block_shortcut(FixedRule())
