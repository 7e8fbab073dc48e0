"""Simulated trials with constant and with varying effects, for heterogeneity.py.

`NULL_FAMILIES` have constant nonzero effects. In the others, `amplitude` is the effect
size at which grf's test has about 50% power. `TUNING_FAMILIES` guided the design of the
global test, which was first run on `HOLDOUT_FAMILIES` once that design was final.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from families import (
    _load_nhefs,
    make_bootstrap_sampler,
    make_mixed_sampler,
    make_normal_sampler,
    make_uniform_sampler,
    sample_bernoulli,
    sample_linear_predictor,
    sample_normal,
    standardize_columns,
)
from scipy.special import expit

from skitr import SurvivalOutcome, make_target

HORIZON = 4.0


@dataclass(frozen=True)
class Trial:
    """A simulated trial; `effects` is the true CATE against arm 0, a column per arm."""

    X: pd.DataFrame
    y: np.ndarray
    effects: np.ndarray


@dataclass(frozen=True)
class Family:
    """`compute_effects(x, rng)` has an entry per treated arm; x is X transposed."""

    n: int
    sample_covariates: Callable
    compute_baseline: Callable
    compute_effects: Callable
    amplitude: float = 1.0
    sample_outcome: Callable = sample_normal
    propensities: tuple | None = None
    cluster_size: int = 1
    categorical: tuple = ()

    def simulate_trial(self, seed, *, is_centered=False):
        """Simulate one trial; random coefficients change with the seed too.

        If `is_centered`, the effects leave the mean over the arms as it is, so that a
        modifier gains no main effect. Otherwise they leave arm 0 as it is.
        """
        rng = np.random.default_rng(seed)
        X = self.sample_covariates(rng, self.n)
        effects = np.broadcast_arrays(0 * X[:, 0], *self.compute_effects(X.T, rng))
        effects = self.amplitude * np.column_stack(effects)
        groups = np.arange(self.n) // self.cluster_size
        n_groups, n_arms = groups[-1] + 1, effects.shape[1]
        arm = rng.choice(n_arms, n_groups, p=self.propensities)[groups]
        mean = self.compute_baseline(X.T, rng) + effects[np.arange(self.n), arm]
        if is_centered:
            mean -= effects.mean(axis=1)
        is_clustered = self.cluster_size > 1
        if is_clustered:
            mean += rng.normal(0, 0.7, n_groups)[groups]
            X[:, -1] = rng.normal(size=n_groups)[groups]
        y = make_target(
            self.sample_outcome(rng, mean, X),
            arm,
            propensity="randomized",
            groups=groups if is_clustered else None,
        )
        frame = pd.DataFrame(X).astype(dict.fromkeys(self.categorical, "category"))
        return Trial(frame.add_prefix("x"), y, effects)


def make_categorical_sampler(level_counts, n_normal):
    """Return a sampler of normal covariates, then of codes with these level counts."""

    def sample_covariates(rng, n):
        codes = rng.integers(level_counts, size=(n, len(level_counts)))
        return np.hstack([rng.normal(size=(n, n_normal)), codes])

    return sample_covariates


def sample_skewed(rng, mean, X):
    return mean + rng.lognormal(size=len(mean)) - np.exp(0.5)


def sample_heteroscedastic(rng, mean, X):
    return mean + np.exp(0.6 * X[:, 1]) * rng.normal(size=len(mean))


def sample_censored(rng, mean, X):
    """Sample times whose RMST is `mean`: an event is uniform up to `HORIZON`."""
    has_event = rng.random(len(mean)) < 2 * (1 - mean / HORIZON)
    time = np.where(has_event, rng.uniform(0, HORIZON, len(mean)), 2 * HORIZON)
    censoring = rng.exponential(3 * HORIZON * np.exp(0.3 * X[:, 1]))
    return SurvivalOutcome(
        np.minimum(time, censoring), time <= censoring, horizon=HORIZON
    )


def sample_index(x, rng):
    """Return a standardized random combination of the rows of x."""
    return sample_linear_predictor(standardize_columns(x.T).T, rng, 1)


def _compute_linear(x, rng):
    return x[0] + 0.5 * x[2]


def _compute_weak(x, rng):
    return 0.4 * x[1]


def _compute_dense(x, rng):
    return 0.8 * sample_index(x, rng)


def _compute_nonlinear(x, rng):
    return np.sin(2 * x[0]) + 0.5 * np.abs(x[1]) + 0.4 * x[2]


def _compute_strong(x, rng):
    return 3 * x[0] + 2 * x[1] ** 2 + 2 * x[2] * x[3]


def _compute_risk(x, rng):
    return 0.1 + 0.55 * expit(2 * x[0])


def _make_null(n, baseline, *effects, p=6, **options):
    return Family(n, make_normal_sampler(p), baseline, lambda *_: effects, **options)


NULL_FAMILIES = {
    "strong prognostic signal": _make_null(100, _compute_strong, 1),
    "skewed noise": _make_null(100, _compute_linear, 1, sample_outcome=sample_skewed),
    "heteroscedastic noise": _make_null(
        100, _compute_linear, 1, sample_outcome=sample_heteroscedastic
    ),
    "binary": _make_null(100, _compute_risk, 0.25, sample_outcome=sample_bernoulli),
    "rare events": _make_null(
        300, lambda x, _: 0.04 * expit(x[0]), 0.1, sample_outcome=sample_bernoulli
    ),
    "risks of 5% and 45%": _make_null(
        200, lambda x, _: 0.05, 0.4, sample_outcome=sample_bernoulli
    ),
    "censored": _make_null(
        150, lambda x, _: 2.2 + expit(2 * x[0]), 0.5, sample_outcome=sample_censored
    ),
    "allocation 4:1": _make_null(100, _compute_linear, 1, propensities=(0.8, 0.2)),
    "allocation 4:1, skewed": _make_null(
        200, _compute_linear, 1, propensities=(0.8, 0.2), sample_outcome=sample_skewed
    ),
    "20 clusters": _make_null(100, _compute_linear, 1, cluster_size=5),
    "four arms": _make_null(100, _compute_linear, 0.5, 1, -0.5),
    "four arms, binary": _make_null(
        200, _compute_risk, 0.1, 0.2, 0.3, sample_outcome=sample_bernoulli
    ),
    "30 covariates": _make_null(400, _compute_dense, 1, p=30),
}

_NORMAL, _UNIFORM = make_normal_sampler(10), make_uniform_sampler(8)

TUNING_FAMILIES = {
    "one threshold": Family(
        400, _NORMAL, _compute_linear, lambda x, _: [x[1] > 0.5], 0.99
    ),
    "linear": Family(400, _UNIFORM, _compute_weak, lambda x, _: [x[0] / 3], 0.9),
    "interaction": Family(
        400, _NORMAL, _compute_linear, lambda x, _: [x[1] * x[3]], 1.21
    ),
    "curved": Family(
        400, _NORMAL, _compute_nonlinear, lambda x, _: [x[3] ** 2 / 2], 0.96
    ),
    "weak dense": Family(
        400, _NORMAL, _compute_dense, lambda x, rng: [sample_index(x, rng) / 2], 1.18
    ),
    "two conditions": Family(
        400,
        _UNIFORM,
        _compute_nonlinear,
        lambda x, _: [(x[0] > 0) & (x[3] < 0.4)],
        1.12,
    ),
    "binary outcome": Family(
        500,
        make_mixed_sampler(10),
        _compute_risk,
        lambda x, _: [0.25 * (x[5] - 0.2)],
        0.95,
        sample_outcome=sample_bernoulli,
    ),
    "correlated covariates": Family(
        400,
        make_normal_sampler(12, 0.4),
        _compute_dense,
        lambda x, _: [np.tanh(x[0] + x[1] - x[2]) / 2],
        1.27,
    ),
}

HOLDOUT_FAMILIES = {
    "40 covariates": Family(
        300,
        make_normal_sampler(40),
        _compute_linear,
        lambda x, _: [(x[0] - x[5]) / 2],
        0.95,
    ),
    "3 covariates, disc": Family(
        300,
        make_uniform_sampler(3),
        _compute_weak,
        lambda x, _: [(x[0] - 0.5) ** 2 + x[1] ** 2 < 1.5],
        1.37,
    ),
    "categorical": Family(
        400,
        make_categorical_sampler((6, 4, 3), 3),
        _compute_linear,
        lambda x, _: [np.isin(x[3], (1, 4))],
        1.13,
        categorical=(3, 4, 5),
    ),
    "four arms": Family(
        500,
        make_normal_sampler(6),
        _compute_dense,
        lambda x, _: [x[0] / 2, 0.3, x[1] > 0],
        0.86,
    ),
    "real covariates": Family(
        400,
        make_bootstrap_sampler(_load_nhefs),
        _compute_dense,
        lambda x, _: [(x[0] > 45) * (1 + x[6]) / 1.5],
        0.71,
    ),
    "three-way interaction": Family(
        400,
        make_uniform_sampler(6),
        _compute_linear,
        lambda x, _: [2 * ((x[1] > -0.5) & (x[3] > 0) & (x[4] < 0.5))],
        0.71,
    ),
}
