"""Simulated two-arm studies with a known CATE, for effects.py.

`TUNING_FAMILIES` guided the design of the default model. `HOLDOUT_FAMILIES` were first
run after it, and their skewed spending then guided a revision, with `STRESS_FAMILIES`.
`FINAL_FAMILIES` were written before that revision, and first run after it.
`NIE_WAGER_SETUPS` are from Nie and Wager (2021), "Quasi-oracle estimation of
heterogeneous treatment effects".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from families import (
    _load_nhefs,
    _load_star,
    make_bootstrap_sampler,
    make_lognormal_sampler,
    make_mixed_sampler,
    make_normal_sampler,
    make_uniform_sampler,
    sample_bernoulli,
    sample_heteroscedastic,
    sample_linear_predictor,
    sample_lognormal,
    sample_normal,
    sample_poisson,
    sample_student_t,
    standardize_columns,
)
from scipy.special import expit

from skitr import SurvivalOutcome

N_TEST_ROWS = 1_000


@dataclass(frozen=True)
class Study:
    """Training data, and test rows with their true effects."""

    X: np.ndarray
    arm: np.ndarray
    outcome: np.ndarray
    is_randomized: bool
    X_test: np.ndarray
    effects: np.ndarray
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class Family:
    """`compute_truth(X, rng)` returns the control mean, the CATE and the propensity."""

    n: int
    sample_covariates: Callable
    compute_truth: Callable
    sample_outcome: Callable = sample_normal

    def simulate_study(self, seed):
        """Simulate one study; random coefficients change with the seed too."""
        rng, n = np.random.default_rng(seed), self.n
        X = self.sample_covariates(rng, n + N_TEST_ROWS)
        baseline, effects, propensity = self.compute_truth(X, rng)
        arm = (rng.random(len(X)) < propensity).astype(int)
        outcome = self.sample_outcome(rng, baseline + arm * effects, X)
        effects = np.broadcast_to(effects, len(X))[n:]
        return Study(
            X[:n], arm[:n], outcome[:n], np.isscalar(propensity), X[n:], effects
        )


@dataclass(frozen=True)
class MissingFamily(Family):
    """About 30% of the outcomes are missing, depending on the arm and a covariate."""

    def simulate_study(self, seed):
        """Simulate one study."""
        study, rng = super().simulate_study(seed), np.random.default_rng([seed, 1])
        is_missing = rng.random(self.n) < expit(study.X[:, 0] + 0.6 * study.arm - 1.3)
        return replace(study, outcome=np.where(is_missing, np.nan, study.outcome))


@dataclass(frozen=True)
class CensoredFamily(Family):
    """`compute_truth` gives log hazards of exponential times; the horizon is 1."""

    estimand: str = "rmst"

    def simulate_study(self, seed):
        """Simulate one study."""
        rng, n = np.random.default_rng(seed), self.n
        X = self.sample_covariates(rng, n + N_TEST_ROWS)
        baseline, log_ratio, propensity = self.compute_truth(X, rng)
        arm = (rng.random(n) < propensity).astype(int)
        hazards = np.exp([baseline, baseline + log_ratio])
        time = rng.exponential(1 / hazards[arm, np.arange(n)])
        censoring_time = rng.exponential(2 * np.exp(0.3 * X[:n, 0]))
        outcome = SurvivalOutcome(
            np.minimum(time, censoring_time),
            time <= censoring_time,
            horizon=1,
            estimand=self.estimand,
        )
        survival = np.exp(-hazards)
        means = (1 - survival) / hazards if self.estimand == "rmst" else survival
        return Study(X[:n], arm, outcome, True, X[n:], (means[1] - means[0])[n:])


@dataclass(frozen=True)
class ClusterFamily(Family):
    """Clusters share a random intercept and their first four covariates."""

    cluster_size: int = 20
    randomizes_clusters: bool = True

    def simulate_study(self, seed):
        """Simulate one study."""
        rng, n = np.random.default_rng(seed), self.n
        X = self.sample_covariates(rng, n + N_TEST_ROWS)
        groups = np.arange(n) // self.cluster_size
        X[:n, :4] = X[groups, :4]
        baseline, effects, propensity = self.compute_truth(X, rng)
        arm = (rng.random(n) < propensity).astype(int)
        arm = arm[groups] if self.randomizes_clusters else arm
        mean = baseline[:n] + arm * effects[:n] + 0.6 * rng.normal(size=n)[groups]
        outcome = self.sample_outcome(rng, mean, X[:n])
        return Study(X[:n], arm, outcome, True, X[n:], effects[n:], groups)


def make_factor_sampler(p, n_factors):
    """Return a sampler of p covariates with 70% of their variance from the factors."""

    def sample_covariates(rng, n):
        loadings = rng.normal(size=(n_factors, p))
        loadings *= np.sqrt(0.7) / np.linalg.norm(loadings, axis=0)
        noise = np.sqrt(0.3) * rng.normal(size=(n, p))
        return rng.normal(size=(n, n_factors)) @ loadings + noise

    return sample_covariates


def sample_factor_scores(X, rng, n_factors):
    """Return a random rotation of the standardized leading principal components."""
    scores = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, :n_factors]
    rotation = np.linalg.qr(rng.normal(size=(n_factors, n_factors)))[0]
    return standardize_columns(scores @ rotation)


def sample_index(X, rng, n_active=None):
    """Return a standardized random combination of `n_active` columns, or of all."""
    columns = rng.permutation(X.shape[1])[:n_active]
    return sample_linear_predictor(standardize_columns(X).T[:, columns], rng, 1)


def apply_softplus(values):
    return np.logaddexp(0, values)


def _compute_sigmoid_index(X, rng):
    return sample_index(X, rng), np.tanh(2 * sample_index(X, rng)), 0.5


def _compute_quadratic_index(X, rng):
    return X[:, 0] + np.sin(X[:, 1]), 0.6 * sample_index(X, rng, 6) ** 2, 0.5


def _compute_shared_index(X, rng):
    index = sample_index(X, rng, 10)
    return 2 * apply_softplus(1.5 * index), 1 - apply_softplus(2 * index), 0.5


def _compute_factor_effects(X, rng):
    f = sample_factor_scores(X, rng, 3)
    return f[0] + 0.5 * f[1] ** 2, np.tanh(1.5 * f[2]) + 0.4 * f[0], 0.5


def _compute_weak_dense(X, rng):
    return sample_index(X, rng), 0.3 + 0.3 * sample_index(X, rng), 0.5


def _compute_constant(X, rng):
    x = X.T
    return x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3], 0.5, 0.5


def _compute_steps(X, rng):
    x = X.T
    return (
        x[0] + np.abs(x[3]),
        1.2 * (x[1] > 0.3) - 0.8 * (x[2] > 0) * (x[0] < 0.5),
        0.5,
    )


def _compute_additive(X, rng):
    x = X.T
    return x[2] ** 2 / 2 + x[3], 0.7 * np.sin(1.5 * x[0]) + 0.4 * x[1], 0.5


def _compute_binary_risks(X, rng):
    log_odds = sample_index(X, rng) - 0.5
    return expit(log_odds), expit(log_odds + 0.3 + 0.8 * X[:, 0]) - expit(log_odds), 0.5


def _compute_counts(X, rng):
    rate = np.exp(0.7 + 0.5 * sample_index(X, rng, 6))
    return rate, rate * (np.exp(-0.4 + 0.2 * X[:, 0]) - 1), 0.5


def _compute_confounded_index(X, rng):
    index = sample_index(X, rng)
    return 2 * np.tanh(index) + X[:, 0], 0.5 + 0.5 * X[:, 1], expit(1.2 * index - 0.5)


def _compute_nhefs_effects(X, rng):
    z = standardize_columns(X)
    effects = 0.5 * z[0] * (X[:, 6] > 0) + 0.6 * (z[3] > 0)
    return sample_index(X, rng) + 0.3 * z[1] ** 2, effects, 0.3


TUNING_FAMILIES = {
    "sigmoid index": Family(1_000, make_normal_sampler(10), _compute_sigmoid_index),
    "quadratic index": Family(1_000, make_normal_sampler(12), _compute_quadratic_index),
    "one index for both arms": Family(
        600, make_mixed_sampler(20), _compute_shared_index
    ),
    "three factors": Family(800, make_factor_sampler(30, 3), _compute_factor_effects),
    "weak dense effects": Family(1_500, make_normal_sampler(20), _compute_weak_dense),
    "constant effect": Family(800, make_normal_sampler(10), _compute_constant),
    "steps": Family(1_000, make_normal_sampler(10), _compute_steps),
    "additive, heteroscedastic": Family(
        1_000, make_uniform_sampler(8), _compute_additive, sample_heteroscedastic
    ),
    "binary": Family(
        1_500, make_mixed_sampler(10), _compute_binary_risks, sample_bernoulli
    ),
    "counts": Family(800, make_mixed_sampler(12), _compute_counts, sample_poisson),
    "confounded index": Family(
        1_000, make_normal_sampler(10), _compute_confounded_index
    ),
    "real covariates": Family(
        900, make_bootstrap_sampler(_load_nhefs), _compute_nhefs_effects
    ),
}


def _compute_sine_index(X, rng):
    return X[:, 0] * X[:, 1] / 2, np.sin(1.5 * sample_index(X, rng, 5)), 0.5


def _compute_threshold_index(X, rng):
    return sample_index(X, rng, 4), 1.5 * (sample_index(X, rng, 5) > 0.3) - 0.5, 0.5


def _compute_index_per_arm(X, rng):
    control, treated = np.abs(sample_index(X, rng, 4)), sample_index(X, rng, 4)
    return control, apply_softplus(2 * treated) - control, 0.5


def _compute_factor_product(X, rng):
    f = sample_factor_scores(X, rng, 4)
    return np.abs(f[0]) + f[3], 0.5 * f[1] * f[2] + 0.5 * f[0], 0.5


def _compute_confounded_constant(X, rng):
    x = X.T
    severity = x[0] + 0.5 * x[1] ** 2 - 0.5
    return 1.5 * severity + x[2], -0.4, 0.1 + 0.8 * expit(1.5 * severity)


def _compute_sparse_linear(X, rng):
    return X[:, 0] - X[:, 1] + 0.5 * X[:, 2], 0.6 * X[:, 3] + 0.4 * X[:, 0], 0.5


def _compute_spending(X, rng):
    mean = np.exp(0.4 * sample_index(np.log(X), rng))
    return mean, mean * 0.5 * (X[:, 0] > 1), 0.5


def _compute_star_effects(X, rng):
    z = standardize_columns(X)
    return 0.8 * z[0] + 0.4 * z[2], 0.8 * expit(-2 * (z[0] + z[1])) + 0.3 * z[4], 0.5


def _compute_rare_risks(X, rng):
    log_odds = 0.9 * sample_index(X, rng, 6) - 2.5
    return expit(log_odds), expit(log_odds - 0.7) - expit(log_odds), 0.5


def _compute_weak_bump(X, rng):
    x = X.T
    return x[2] + x[3] * (x[4] > 0), 0.8 * np.exp(-(x[0] ** 2 + x[1] ** 2) / 2), 0.5


HOLDOUT_FAMILIES = {
    "sine index": Family(1_200, make_uniform_sampler(10), _compute_sine_index),
    "threshold index": Family(
        1_000, make_normal_sampler(12, 0.3), _compute_threshold_index
    ),
    "an index per arm": Family(800, make_normal_sampler(10), _compute_index_per_arm),
    "product of factors": Family(
        1_000, make_factor_sampler(24, 4), _compute_factor_product
    ),
    "confounded constant effect": Family(
        800, make_normal_sampler(8), _compute_confounded_constant
    ),
    "sparse linear, heavy tails": Family(
        400, make_normal_sampler(50), _compute_sparse_linear, sample_student_t
    ),
    "skewed spending": Family(
        1_500, make_lognormal_sampler(8), _compute_spending, sample_lognormal
    ),
    "other real covariates": Family(
        1_000, make_bootstrap_sampler(_load_star), _compute_star_effects
    ),
    "rare events": Family(
        3_000, make_mixed_sampler(12), _compute_rare_risks, sample_bernoulli
    ),
    "weak bump": Family(1_200, make_normal_sampler(6), _compute_weak_bump),
}


def sample_revenue(rng, mean, X):
    """Return 0 for most rows, and otherwise a lognormal amount."""
    purchase_prob = mean / (mean + 5)
    amounts = sample_lognormal(rng, mean / purchase_prob, X)
    return amounts * (rng.random(len(mean)) < purchase_prob)


def sample_exponential(rng, mean, X):
    return rng.exponential(mean)


def sample_skewed_noise(rng, mean, X):
    return mean + rng.exponential(size=len(mean)) - 1


def _compute_revenue(X, rng):
    mean = np.exp(0.7 * sample_index(X, rng, 5))
    return mean, mean * 0.8 * (X[:, 0] > 0), 0.5


def _compute_proportional_costs(X, rng):
    mean = np.exp(0.8 * sample_index(X, rng, 5))
    return mean, -0.3 * mean, 0.5


def _compute_additive_costs(X, rng):
    return 1 + X[:, 0] + 0.5 * X[:, 1], 0.5 + 1.5 * (X[:, 2] > 1), 0.5


def _compute_checkerboard(X, rng):
    return X[:, 2] + X[:, 3] / 2, 0.5 * np.sign(X[:, 0] * X[:, 1]), 0.5


def _compute_rare_arm_constant(X, rng):
    x = X.T
    return x[0] + np.abs(x[1]) + 0.5 * x[2], 0.5, expit(-4 - 2 * x[0])


def _compute_rare_arm_flat(X, rng):
    x = X.T
    control = 1.5 * np.tanh(x[0]) + 0.5 * x[1] + 0.5 * (x[2] > 0)
    return control, 0.2 * x[3] - control, expit(-4 - 2 * x[0])


def _compute_rare_arm_attenuated(X, rng):
    control = apply_softplus(2 * X[:, 0]) + 0.5 * X[:, 1]
    return control, 0.5 - 0.5 * control, expit(-3.5 - 1.5 * X[:, 0])


def _compute_cluster_effects(X, rng):
    return X[:, 0] + X[:, 5], 0.5 + 0.5 * X[:, 1], 0.5


def _compute_member_effects(X, rng):
    return X[:, 0] + np.abs(X[:, 5]), 1.0 * (X[:, 4] > 0), 0.5


def _compute_log_hazards(X, rng):
    return 0.6 * sample_index(X, rng, 4) - 0.3, 0.3 - 0.9 * (X[:, 1] > 0), 0.5


def _compute_binary_steps(X, rng):
    risk = 0.1 + 0.4 * expit(2 * X[:, 2])
    return risk, 0.3 * (X[:, 0] > 0) * (X[:, 1] > -0.5), 0.5


STRESS_FAMILIES = {
    "zero-inflated revenue": Family(
        3_000, make_mixed_sampler(10), _compute_revenue, sample_revenue
    ),
    "proportional costs": Family(
        800, make_normal_sampler(10), _compute_proportional_costs, sample_exponential
    ),
    "additive costs": Family(
        1_000, make_lognormal_sampler(6), _compute_additive_costs, sample_lognormal
    ),
    "steps, skewed noise": Family(
        800, make_normal_sampler(8), _compute_steps, sample_skewed_noise
    ),
    "checkerboard": Family(600, make_uniform_sampler(8), _compute_checkerboard),
    "rare arm, constant effect": Family(
        2_000, make_normal_sampler(8), _compute_rare_arm_constant
    ),
    "rare arm, unrelated": Family(
        2_000, make_normal_sampler(8), _compute_rare_arm_flat
    ),
    "rare arm, attenuated": Family(
        2_000, make_normal_sampler(8), _compute_rare_arm_attenuated
    ),
    "randomized clusters": ClusterFamily(
        800, make_normal_sampler(6), _compute_cluster_effects
    ),
    "randomized within clusters": ClusterFamily(
        800, make_normal_sampler(6), _compute_member_effects, randomizes_clusters=False
    ),
    "censored, RMST": CensoredFamily(
        1_000, make_normal_sampler(8), _compute_log_hazards
    ),
    "censored, survival probability": CensoredFamily(
        1_000,
        make_normal_sampler(8),
        _compute_log_hazards,
        estimand="survival_probability",
    ),
    "missing": MissingFamily(1_000, make_normal_sampler(8), _compute_additive),
    "missing, binary": MissingFamily(
        1_200, make_normal_sampler(8), _compute_binary_risks, sample_bernoulli
    ),
    "binary, steps": Family(
        1_000, make_normal_sampler(8), _compute_binary_steps, sample_bernoulli
    ),
}


def sample_overdispersed_counts(rng, mean, X):
    return sample_poisson(rng, mean * rng.gamma(1.5, 1 / 1.5, len(mean)), X)


def _compute_visits(X, rng):
    z = standardize_columns(X)
    mean = 1 + 2 * apply_softplus(sample_index(X, rng, 4) + 0.5 * z[0])
    return mean, -0.5 * mean * expit(2 * z[1]), 0.5


def _compute_rare_arm_slopes(X, rng):
    x = X.T
    control = sample_index(X, rng, 5) + np.sin(1.5 * x[0])
    return control, 0.4 + 0.5 * x[1], expit(-3.2 + 1.2 * x[0] - 0.8 * x[2])


def _compute_site_effects(X, rng):
    x = X.T
    return np.tanh(2 * x[0]) + 0.7 * x[6], 0.4 * x[2] + 0.8 * (x[5] > 0.5), 0.5


FINAL_FAMILIES = {
    "overdispersed visits": Family(
        1_200,
        make_bootstrap_sampler(_load_nhefs),
        _compute_visits,
        sample_overdispersed_counts,
    ),
    "rare arm, linear effect": Family(
        1_500, make_normal_sampler(10, 0.3), _compute_rare_arm_slopes
    ),
    "randomized sites": ClusterFamily(
        900, make_uniform_sampler(8), _compute_site_effects, cluster_size=15
    ),
}


def _compute_setup_a(X, rng):
    x = X.T
    wave, effects = np.sin(np.pi * x[0] * x[1]), (x[0] + x[1]) / 2
    mean = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4]
    return mean - effects / 2, effects, wave.clip(0.1, 0.9)


def _compute_setup_b(X, rng):
    x = X.T
    mean = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    effects = x[0] + apply_softplus(x[1])
    return mean - effects / 2, effects, 0.5


def _compute_setup_c(X, rng):
    x = X.T
    return 2 * apply_softplus(x[0] + x[1] + x[2]) - 0.5, 1.0, expit(-x[1] - x[2])


def _compute_setup_d(X, rng):
    x = X.T
    treated, control = (x[0] + x[1] + x[2]).clip(0), (x[3] + x[4]).clip(0)
    return control, treated - control, 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))


def _make_unit_sampler(p):
    return lambda rng, n: rng.random((n, p))


NIE_WAGER_SETUPS = {
    name: [
        Family(n, make_sampler(p), compute_truth) for n in (500, 1_000) for p in (6, 12)
    ]
    for name, make_sampler, compute_truth in [
        ("A", _make_unit_sampler, _compute_setup_a),
        ("B", make_normal_sampler, _compute_setup_b),
        ("C", make_normal_sampler, _compute_setup_c),
        ("D", make_normal_sampler, _compute_setup_d),
    ]
}
