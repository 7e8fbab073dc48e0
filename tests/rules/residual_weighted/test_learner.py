from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from skitr import JackknifeValueScorer, ResidualWeightedLearner, make_target
from skitr.data.treatment_data import TreatmentData
from skitr.datasets import make_scenario
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import JackknifeJob
from skitr.rules.residual_weighted import learner, outcome_models, tuning
from skitr.utils.parallel import Workers
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.support import (
    FailingRegressor,
    make_mixed_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
    replace_target_outcome,
)


class TestLinearKernelContract(RuleContract):
    rule = ResidualWeightedLearner()


class TestGaussianKernelContract(RuleContract):
    rule = ResidualWeightedLearner("rbf")


def make_two_arm_trial(effect, n=600, p=2, seed=0, propensity=None):
    """Arm 1 adds effect(X), and is assigned with probability propensity(X)."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, size=(n, p))
    probability = np.full(n, 0.5) if propensity is None else propensity(X)
    arm = (rng.random(n) < probability).astype(int)
    outcome = 2 * X[:, 0] + arm * effect(X) + rng.normal(size=n)
    return X, make_target(outcome, arm, propensity={1: probability})


def compute_accuracy(rule, effect):
    X_test = np.random.default_rng(99).uniform(-2, 2, size=(4_000, rule.n_features_in_))
    return np.mean(rule.predict(X_test) == (effect(X_test) > 0))


def compute_linear_cate(X):
    return 2 * X[:, 0] - X[:, 1] + 1


def compute_annular_cate(X):
    return np.where(np.abs(np.hypot(X[:, 0], X[:, 1]) - 1.3) < 0.45, 2, -2)


def compute_radial_cate(X):
    return 2.5 - X[:, 0] ** 2 - X[:, 1] ** 2


def test_linear_kernel_recovers_linear_boundary():
    rule = ResidualWeightedLearner().fit(
        *make_two_arm_trial(compute_linear_cate, n=3_000)
    )
    coef = np.append(rule.coef_.loc[(1, 0)], rule.intercept_.loc[(1, 0)])
    assert_allclose(2 * coef / coef[0], [2, -1, 1], atol=0.2)
    assert compute_accuracy(rule, compute_linear_cate) > 0.97


@pytest.mark.parametrize(
    ("kernel", "effect"), [("rbf", compute_annular_cate), ("poly", compute_radial_cate)]
)
@pytest.mark.parametrize("n", [500, 1_500], ids=["exact", "low rank"])
def test_nonlinear_kernels_recover_radial_boundaries(kernel, effect, n):
    X, y = make_two_arm_trial(effect, n)
    assert compute_accuracy(ResidualWeightedLearner(kernel).fit(X, y), effect) > 0.87
    assert compute_accuracy(ResidualWeightedLearner().fit(X, y), effect) < 0.7


def test_fit_minimizes_documented_objective():
    X, y = make_two_arm_trial(
        compute_linear_cate, propensity=lambda X: 0.5 + X[:, 1] / 6
    )
    zero = DummyRegressor(strategy="constant", constant=0)
    rule = ResidualWeightedLearner(alpha=0.1, l1_penalty=0.02, estimator=zero).fit(X, y)

    def compute_objective(coef):
        u = np.clip((2 * y["treatment"] - 1) * (X @ coef[:2] + coef[2]), -1, 1)
        u *= np.sign(y["outcome"])
        loss = np.where(u > 0, (1 - u) ** 2, 2 - (1 + u) ** 2)
        w = coef[:2] * X.std(axis=0)
        weights = np.abs(y["outcome"]) / y["propensity"]
        return np.average(loss, weights=weights) + 0.05 * w @ w + 0.02 * np.abs(w).sum()

    coef = np.append(rule.coef_, rule.intercept_)
    [path] = rule.objective_paths_
    assert path[-1] == pytest.approx(compute_objective(coef), abs=1e-6)
    assert path[-1] < path[0]
    assert (np.diff(path) <= 0).all()
    for perturbation in 0.01 * np.vstack([np.eye(3), -np.eye(3)]):
        assert compute_objective(coef + perturbation) > compute_objective(coef)


def test_l1_penalty_zeroes_noise_coefficients():
    X, y = make_two_arm_trial(compute_linear_cate, p=20)
    selected = ResidualWeightedLearner(l1_penalty=0.1).fit(X, y).coef_.iloc[0] != 0
    assert selected[selected].index.tolist() == ["x0", "x1"]


def test_tuned_l1_penalty_improves_accuracy_with_noise_covariates():
    trials = [
        make_two_arm_trial(compute_linear_cate, p=20, seed=seed) for seed in range(5)
    ]
    ridge, elastic_net = (
        np.mean(
            [compute_accuracy(rule.fit(X, y), compute_linear_cate) for X, y in trials]
        )
        for rule in (ResidualWeightedLearner(l1_penalty=l1) for l1 in (0, None))
    )
    assert elastic_net > ridge


def test_l1_penalty_zeroes_rbf_scales_of_noise_covariates():
    X, y = make_two_arm_trial(compute_radial_cate, p=8)
    rule = ResidualWeightedLearner("rbf", l1_penalty=None).fit(X, y)
    dropped = (rule.scales_ == 0).to_numpy()
    assert not dropped[:2].any()
    assert dropped.sum() >= 4
    assert compute_accuracy(rule, compute_radial_cate) > 0.9
    assert_allclose(
        rule.decision_function(np.where(dropped, 3, X)), rule.decision_function(X)
    )


def test_one_vs_one_finds_optimal_arm_that_one_vs_rest_misses():
    # Arm 0 exceeds the mean of arms 1 and 2 for all X, but is never optimal.
    rng = np.random.default_rng(0)
    X, arm = rng.uniform(-1, 1, size=(1_500, 2)), rng.integers(3, size=1_500)
    best = np.where(X[:, 0] > 0, 1, 2)
    outcome = np.select([arm == 0, arm == best], [0, 1], -3) + rng.normal(size=1_500)
    rule = ResidualWeightedLearner()
    rule.fit(X, make_target(outcome, arm > 0, propensity="randomized"))
    assert rule.predict(X).mean() < 0.05
    rule.fit(X, make_target(outcome, arm, propensity="randomized"))
    assert np.mean(rule.predict(X) == best) > 0.95


def test_linear_kernel_has_low_regret_with_three_ordered_arms():
    trial = make_scenario("lines", 5_000)
    rule = ResidualWeightedLearner().fit(trial.X, trial.y)
    assert trial.regret(rule) < 0.05


def test_fit_corrects_residual_confounding_by_ipw():
    X, y = make_two_arm_trial(
        lambda X: X[:, 1], 8_000, propensity=lambda X: np.where(X[:, 0] > 0, 0.85, 0.15)
    )
    rule = ResidualWeightedLearner(
        estimator=DummyRegressor(strategy="constant", constant=0)
    )
    assert compute_accuracy(rule.fit(X, y), lambda X: X[:, 1]) > 0.85
    unadjusted = make_target(y["outcome"], y["treatment"], propensity="randomized")
    assert compute_accuracy(rule.fit(X, unadjusted), lambda X: X[:, 1]) < 0.7


def test_fit_accepts_classifier_for_binary_outcome():
    rule = ResidualWeightedLearner(estimator=LogisticRegression())
    trials = [
        make_two_arm_trial(compute_linear_cate, n=1_500, seed=seed) for seed in range(5)
    ]
    fits = (rule.fit(X, replace_target_outcome(y, y["outcome"] > 0)) for X, y in trials)
    assert np.mean([compute_accuracy(fit, compute_linear_cate) for fit in fits]) > 0.85


def test_fit_accepts_interpolating_outcome_model():
    rule = ResidualWeightedLearner(estimator=DecisionTreeRegressor())
    assert (
        compute_accuracy(
            rule.fit(*make_two_arm_trial(compute_linear_cate)), compute_linear_cate
        )
        > 0.9
    )


def test_coef_reproduces_decision_function_with_mixed_dtypes():
    X, y = make_mixed_trial(n=300)
    X = X.assign(v2=X["v2"] + 70, sex=np.resize(["f", "m", "m", None], 300))
    rule = ResidualWeightedLearner(alpha=0.01).fit(X, y)

    def encode_column(name):
        if name.endswith(" (missing)"):
            return X[name.split()[0]].isna()
        source, _, level = name.partition("=")
        return X[source] == level if level else X[source].fillna(0)

    table = pd.DataFrame({name: encode_column(name) for name in rule.coef_}).astype(
        float
    )
    margins = table @ rule.coef_.T + rule.intercept_
    scores = pd.DataFrame(0.0, X.index, rule.arms_)
    for (arm, versus), margin in margins.items():
        scores[arm] += (margin > 0) + margin.clip(-1, 1) / 6
        scores[versus] += (margin <= 0) - margin.clip(-1, 1) / 6
    assert {"v2 (missing)", "sex=m", "site=north"} <= set(rule.coef_)
    assert_allclose(scores, rule.decision_function(X), atol=1e-9)
    assert not hasattr(rule, "scales_")
    assert not hasattr(rule.set_params(kernel="poly").fit(X, y), "coef_")


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_refit_with_tuned_hyperparameters_is_identical(kernel):
    X, y = make_numeric_trial()
    tuned = ResidualWeightedLearner(kernel).fit(X, y)
    fixed = ResidualWeightedLearner(kernel, alpha=tuned.alpha_, gamma=tuned.gamma_)
    assert_array_equal(fixed.fit(X, y).decision_function(X), tuned.decision_function(X))


class RecordingRegressor(DummyRegressor):
    """Records the first column of X in each call to fit."""

    fit_rows: ClassVar = []

    def fit(self, X, y):
        self.fit_rows.append(np.asarray(X)[:, 0])
        return super().fit(X, y)


def test_tuning_refits_outcome_model_on_grouped_folds():
    X, y = make_numeric_trial(n=60, n_arms=2, groups=np.arange(60) // 6)
    RecordingRegressor.fit_rows.clear()
    ResidualWeightedLearner(estimator=RecordingRegressor()).fit(
        X.assign(v0=np.arange(60)), y
    )
    calls = RecordingRegressor.fit_rows
    *folds, final = map(np.append, calls[::2], calls[1::2], strict=True)
    assert (len(folds), len(final)) == (10, 60)
    for rows in folds:
        assert sorted(np.bincount(rows.astype(int) // 6, minlength=10)) == (
            [0] * 2 + [6] * 8
        )


def test_tuning_subsample_includes_rare_arm(monkeypatch):
    monkeypatch.setitem(tuning._MAX_ROWS, "linear", 300)
    X, y = make_two_arm_trial(compute_linear_cate, n=3_000)
    y["treatment"][:2], y["outcome"][:2] = 2, -50
    RecordingRegressor.fit_rows.clear()
    rule = ResidualWeightedLearner(estimator=RecordingRegressor()).fit(X, y)
    assert len(RecordingRegressor.fit_rows) == 3 * 11
    assert sum(map(len, RecordingRegressor.fit_rows[:3])) < 300
    assert compute_accuracy(rule, compute_linear_cate) > 0.85


def compute_leave_one_out_scores(rule, X, y, rows):
    job = JackknifeJob(
        FitCache(X, y), TreatmentData.from_target(y), np.array(rows), 0, Workers()
    )
    return try_shortcut(rule, job).scores


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": "poly"},
        {"kernel": "poly", "degree": 3},
        {"kernel": "rbf"},
        {"l1_penalty": None},
        {"kernel": "rbf", "l1_penalty": 0.03},
        {"estimator": Ridge()},
        {"estimator": DecisionTreeRegressor(max_depth=2)},
        {"estimator": "linear"},
    ],
    ids=str,
)
def test_shortcut_scores_depend_only_on_other_rows_outcomes(params):
    X, y = make_numeric_trial(n=60)
    rule = ResidualWeightedLearner(**params)
    before = compute_leave_one_out_scores(rule, X, y, [0, 7])
    changed = y.copy()
    changed["outcome"][0] = 1e4
    after = compute_leave_one_out_scores(rule, X, changed, [0, 7])
    assert_array_equal(after[0], before[0])
    assert not np.array_equal(after[1], before[1])


def test_jackknife_has_no_leakage_with_groups():
    X, y = make_numeric_trial(n=48, groups=np.arange(48) // 8)
    assert_no_leakage(ResidualWeightedLearner(), X, y, rows=[0])


@pytest.mark.parametrize(
    "params", [{}, {"kernel": "rbf", "gamma": 0.2}, {"estimator": Ridge()}], ids=str
)
def test_shortcut_approximates_refits_for_any_n_jobs(params):
    X, y = make_numeric_trial(n=90)
    rule = ResidualWeightedLearner(alpha=0.03, **params)
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert scorer.method_ == "tune per fold"
    assert (
        np.mean(scorer.recommendations_ == predict_by_leave_one_out_refits(rule, X, y))
        > 0.93
    )
    with parallel_config(backend="threading"):
        parallel = clone(scorer).set_params(n_jobs=2).fit(X, y)
    assert_array_equal(parallel.recommendations_, scorer.recommendations_)


@pytest.mark.parametrize("params", [{}, {"kernel": "rbf", "l1_penalty": 0.1}], ids=str)
def test_fit_handles_constant_inputs_and_singleton_arm(params):
    rule, X = ResidualWeightedLearner(**params), np.arange(12.0)[:, None]
    arm = list("ab") * 6
    constant = make_target([0.1] * 12, arm, propensity="randomized")
    assert set(rule.fit(X, constant).predict(X)) == {"a"}
    arm_b_optimal = make_target([0, 1] * 6, arm, propensity="randomized")
    assert set(rule.fit(0 * X, arm_b_optimal).predict(X)) == {"b"}
    singleton_arm = make_target(
        [0] * 11 + [1], ["a"] * 11 + ["b"], propensity="randomized"
    )
    assert rule.fit(X, singleton_arm).predict(X)[-1] == "b"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kernel": "gaussian"}, "kernel must be one of"),
        ({"degree": 2.5}, "degree must be a whole number"),
        ({"degree": 11}, "limited to 10"),
        ({"alpha": 0}, "alpha must be a positive number"),
        ({"alpha": np.nan}, "alpha must be a positive number"),
        ({"gamma": "scale"}, "gamma must be a positive number"),
        ({"l1_penalty": True}, "l1_penalty must be 0, a positive number"),
        ({"kernel": "poly", "l1_penalty": None}, "cannot select covariates"),
        ({"estimator": LogisticRegression()}, "not binary"),
    ],
    ids=str,
)
def test_fit_rejects_invalid_parameters(params, message):
    rule = ResidualWeightedLearner(**{"estimator": FailingRegressor()} | params)
    with pytest.raises(ValueError, match=message):
        rule.fit(*make_numeric_trial())


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (learner, "MAX_ARMS", "Merge similar arms"),
        (learner, "MAX_ROWS", "Fit on a sample"),
        (outcome_models, "MAX_COLUMNS", "Select columns first"),
    ],
)
def test_fit_rejects_inputs_above_size_limits(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(ValueError, match=message):
        ResidualWeightedLearner("rbf").fit(*make_numeric_trial())


def test_jackknife_uses_blocks_without_leakage_on_large_sample():
    X, y = make_numeric_trial(2_100, n_arms=2)
    rule = ResidualWeightedLearner(alpha=0.01)
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert scorer.method_ == "blocks"
    assert np.mean(scorer.recommendations_ == scorer.predict(X)) > 0.97
    assert_no_leakage(rule, X, y, rows=[0], extreme_outcomes=(-1e8, 1e8))
