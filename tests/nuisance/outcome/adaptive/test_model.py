"""The accuracy and robustness of QLearner's default outcome model."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skitr import QLearner, TreatmentData, make_target
from skitr.datasets import make_knee_trial, make_scenario, make_survival_trial
from skitr.nuisance.outcome.adaptive import training
from skitr.nuisance.outcome.adaptive.model import AdaptiveModel
from tests.nuisance.outcome.support import compute_relative_regret
from tests.support import make_numeric_trial, replace_target_outcome


def fit_two_arm_rule(X, outcome):
    arm = np.arange(len(X)) % 2
    return QLearner().fit(X, make_target(outcome, arm, propensity="randomized"))


@pytest.mark.parametrize(
    ("cate_function", "n", "p"),
    [
        pytest.param(
            lambda x: 2.0 * ((x[2] > 0) & (x[3] < 0.5)) - 0.7, 500, 10, id="box"
        ),
        pytest.param(lambda x: np.sign(x[2] * x[3]), 600, 8, id="no main effect"),
        pytest.param(lambda x: np.sign(x[2] - x[3]), 500, 8, id="oblique step"),
        pytest.param(lambda x: x.sum(axis=0) / 4, 1500, 30, id="dense linear"),
        pytest.param(lambda x: 2 * x[7], 120, 400, id="high-dimensional"),
    ],
)
def test_adaptive_model_has_low_regret_across_cate_functions(cate_function, n, p):
    assert compute_relative_regret(cate_function, n, p) < 0.2


@pytest.mark.parametrize(
    ("name", "n"), [("circles", 400), ("steps", 400), ("lines", 1600)]
)
def test_adaptive_model_has_low_regret_with_noise_covariates(name, n):
    trial, test_trial = (
        make_scenario(name, size, n_noise=7, random_state=size) for size in (n, 3000)
    )
    rule = QLearner().fit(trial.X, trial.y)
    best_arm_regret = test_trial.optimal_value - test_trial.arm_means.mean().max()
    assert test_trial.regret(rule) < best_arm_regret / 3


def test_adaptive_model_recovers_subgroup_from_mixed_dtypes():
    trial, test_trial = make_knee_trial(), make_knee_trial(3000, random_state=1)
    recommended = QLearner().fit(trial.X, trial.y).predict(test_trial.X)
    assert np.mean(recommended == test_trial.optimal_arms) > 0.85


def test_adaptive_model_has_low_regret_with_heavy_tailed_noise():
    def sample_noise(rng, n):
        return rng.standard_t(2, n)

    assert compute_relative_regret(lambda x: 1.5 * x[2], 600, 8, sample_noise) < 0.1


def test_adaptive_model_preserves_arm_mean_of_zero_inflated_outcome():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(600, 3)), np.arange(600) % 2
    outcome = np.where(arm, 60.0 * (np.arange(600) % 50 == 1), 1 + rng.normal(size=600))
    rule = QLearner().fit(X, make_target(outcome, arm, propensity="randomized"))
    means = [outcome[arm == k].mean() for k in (0, 1)]
    predicted = rule.predict_outcomes(X)
    assert_allclose([predicted[arm == k, k].mean() for k in (0, 1)], means, atol=1e-4)
    # Over all rows; the sparse arm's sample mean has a standard error of 0.7.
    assert_allclose(predicted.mean(axis=0), means, atol=0.15)


@pytest.mark.parametrize("n", [4_000, 30_000])
def test_adaptive_model_estimates_rare_event_probabilities(n):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(n, 5)), rng.integers(2, size=n)
    risks = expit(-3.5 + 1.2 * X[:, :1] + [0, 1] * (X[:, 1:2] > 0))
    events = rng.random(n) < risks[np.arange(n), arm]
    y = make_target(10 + 5 * events, arm, propensity="randomized")
    predicted = (QLearner("adaptive").fit(X, y).predict_outcomes(X) - 10) / 5
    assert 0 < predicted.min() <= predicted.max() < 1
    assert np.abs(predicted - risks).mean() < 1 / np.sqrt(n)


@pytest.mark.parametrize("seed", range(2))
def test_adaptive_model_reproduces_noiseless_outcome(seed):
    X = np.random.default_rng(seed).uniform(-2, 2, (5_000, 3))
    means = np.sin(2 * X[:, :1]) + [0, 1] * np.cos(2 * X[:, 1:2])
    rule = fit_two_arm_rule(X, means[np.arange(5_000), np.arange(5_000) % 2])
    assert_allclose(rule.predict_outcomes(X), means, atol=0.1)


def test_adaptive_model_outcome_outlier_shifts_only_its_arm_intercept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    outcome = X[:, 0] + rng.normal(size=500)
    outcome[0] = -999
    errors = fit_two_arm_rule(X, outcome).predict_outcomes(X) - X[:, :1]
    assert_allclose(errors.mean(axis=0), [-999 / 250, 0], atol=0.2)
    assert errors.std(axis=0).max() < 0.3


def test_adaptive_model_is_robust_to_covariate_outlier():
    X, y = make_numeric_trial(300, n_arms=2)
    corrupted = X.assign(v0=X["v0"].mask(X.index == 0, 9999))
    assert (
        np.mean((QLearner().fit(corrupted, y).predict(X) == "drug") == (X["v0"] > 0))
        > 0.85
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_continuous", [False, True])
def test_adaptive_model_does_not_overfit_sparse_outcome(is_continuous, seed):
    rng = np.random.default_rng(seed)
    X, outcome = rng.normal(size=(500, 10)), 1.0 * (rng.random(500) < 0.03)
    outcome *= rng.lognormal(size=500) if is_continuous else 1
    predicted = fit_two_arm_rule(X, outcome).predict_outcomes(X)
    assert np.sqrt(np.mean((predicted - outcome.mean()) ** 2)) < outcome.std() / 6


def test_adaptive_model_fits_constant_outcome_and_constant_covariates():
    X, y = make_numeric_trial(9)
    predicted = QLearner().fit(X, replace_target_outcome(y, 0.1)).predict_outcomes(X)
    assert_allclose(predicted, 0.1)
    by_arm = replace_target_outcome(y, y["treatment"] == "drug")
    assert set(QLearner().fit(X * 0, by_arm).predict(X)) == {"drug"}


def test_sample_posterior_uses_rows_outside_burn_in_subsample(monkeypatch):
    monkeypatch.setattr(training, "_MAX_BURN_IN_ROWS", 100)
    assert compute_relative_regret(lambda x: 0.6 * np.sign(x[2] - 0.3), 5_000, 6) < 0.1


def predict_with_weights(X, outcome, sample_weight):
    y = make_target(outcome, np.arange(len(X)) % 2, propensity="randomized")
    data = replace(TreatmentData.from_target(y), sample_weight=sample_weight)
    return AdaptiveModel(0).fit(X, data).predict(X)


def test_adaptive_model_is_invariant_to_sample_weight_scale():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 3)), rng.lognormal(size=80)
    outcome = X[:, 0] ** 2 + rng.normal(size=80)
    for first, second in [(None, np.full(80, 7.3)), (weights, 1234.5 * weights)]:
        expected = predict_with_weights(X, outcome, first)
        assert_allclose(predict_with_weights(X, outcome, second), expected)


@pytest.mark.parametrize("is_binary", [False, True])
def test_adaptive_model_weights_correct_outcome_dependent_sampling(is_binary):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 2))
    mean = expit(X[:, 0] - 1.5) if is_binary else X[:, 0]
    outcome = rng.binomial(1, mean) if is_binary else rng.normal(mean)
    inclusion_prob = np.where(outcome > 0.5, 0.8, 0.2)
    rows = rng.random(5_000) < inclusion_prob
    weighted, unweighted = (
        np.abs(predict_with_weights(X[rows], outcome[rows], w).T - mean[rows]).mean()
        for w in (1 / inclusion_prob[rows], None)
    )
    assert weighted < unweighted / 5


def test_adaptive_model_does_not_overfit_rows_with_large_weights():
    rng = np.random.default_rng(0)
    X, outcome = rng.normal(size=(1_000, 8)), rng.normal(size=1_000)
    predicted = predict_with_weights(X, outcome, np.repeat([100.0, 1], [100, 900]))
    assert predicted.std(axis=0).max() < 0.12


@pytest.mark.parametrize(
    ("compute_means", "max_error"),
    [
        pytest.param(lambda u: [np.exp(0.8 * u), u], 0.15, id="shared"),
        pytest.param(lambda u: [0 * u, u**2], 0.15, id="quadratic effect"),
    ],
)
def test_adaptive_model_recovers_curved_single_index(compute_means, max_error):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(600, 12)), np.arange(600) % 2
    means = np.column_stack(compute_means(X[:, :9].sum(axis=1) / 3))
    rule = fit_two_arm_rule(X, rng.normal(means[np.arange(600), arm], 0.4))
    errors = rule.predict_effects(X, reference=0)[:, 1] - (means[:, 1] - means[:, 0])
    assert np.sqrt(np.mean(errors**2)) < max_error


@pytest.mark.parametrize("model", ["adaptive", "boosting"])
def test_censored_outcome_predictions_follow_the_true_means(model):
    trial = make_survival_trial(500, estimand="survival_probability", horizon=200)
    predicted = QLearner(model).fit(trial.X, trial.y).predict_outcomes(trial.X)
    assert np.abs(predicted - trial.arm_means.to_numpy()).mean() < 0.06
    assert 0 <= predicted.min() <= predicted.max() <= 1
