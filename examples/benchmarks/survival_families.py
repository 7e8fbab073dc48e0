"""Families of simulated two-arm survival trials, with known true RMSTs.

Time is in units of the horizon. The HOLDOUT_FAMILIES were written first, and were not
run until the censoring and event models were final.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr

HORIZON = 1.0
TEST_ROW_COUNT = 2_000
# Survival functions are linear between these times, so the RMSTs are exact.
TIMES = np.concatenate([np.linspace(0, 1, 201), np.linspace(1.02, 2, 50)])


@dataclass(frozen=True)
class SurvivalDataset:
    """A simulated trial, and test rows with the true RMST of each arm."""

    X: np.ndarray
    arm: np.ndarray
    time: np.ndarray
    event: np.ndarray
    propensity: float
    X_test: np.ndarray
    test_rmst: np.ndarray

    def compute_regret(self, recommended):
        """Return the mean RMST lost on the test rows, relative to the optimal arms."""
        chosen = self.test_rmst[np.arange(len(recommended)), recommended]
        return float(np.mean(self.test_rmst.max(axis=1) - chosen))


@dataclass(frozen=True)
class SurvivalFamily:
    """`event` and `censoring` map (t, x, a) to cumulative hazards; x[j] is a column."""

    n: int
    p: int
    event: Callable
    censoring: Callable
    covariates: str = "normal"
    propensity: float = 0.5
    # If set, times are rounded up to this many visits per horizon.
    visit_count: int | None = None

    def draw_covariates(self, row_count, rng):
        """Draw covariates of the family's distribution."""
        X = rng.normal(size=(row_count, self.p))
        if self.covariates == "uniform":
            return rng.uniform(size=X.shape)
        if self.covariates in ("correlated", "mixed"):
            X = 0.8 * X + 0.6 * rng.normal(size=(row_count, 1))
        if self.covariates == "mixed":
            X[:, 1::3] = X[:, 1::3] > 0.3
            X[:, 2::3] = np.exp(0.6 * X[:, 2::3])
        return X

    def compute_rmst(self, X):
        """Return each row's true RMST under each arm."""
        times = TIMES[TIMES <= HORIZON]
        curves = [compute_survival(self.event, X, np.full(len(X), a)) for a in (0, 1)]
        curves = np.stack(curves, axis=1)[..., : len(times)]
        if self.visit_count:
            return curves[..., : -1 : (len(times) - 1) // self.visit_count].mean(axis=2)
        return np.trapezoid(curves, times)

    def simulate_dataset(self, seed):
        """Simulate a trial of `n` rows."""
        rng = np.random.default_rng(seed)
        X = self.draw_covariates(self.n, rng)
        arm = (rng.uniform(size=self.n) < self.propensity).astype(int)
        event_time, censoring_time = (
            draw_times(compute_survival(hazard, X, arm), rng)
            for hazard in (self.event, self.censoring)
        )
        if count := self.visit_count:
            event_time = np.ceil(event_time * count) / count
            censoring_time = np.ceil(censoring_time * count) / count
        time = np.minimum(np.minimum(event_time, censoring_time), TIMES[-1])
        X_test = self.draw_covariates(TEST_ROW_COUNT, rng)
        return SurvivalDataset(
            X,
            arm,
            time,
            event_time <= time,
            self.propensity,
            X_test,
            self.compute_rmst(X_test),
        )


def compute_survival(cumulative_hazard, X, arm):
    """Return P(T > t) for each row and each of TIMES."""
    survival = np.ones((len(X), len(TIMES)))
    survival[:, 1:] = np.exp(
        -cumulative_hazard(TIMES[1:], X.T[..., None], arm[:, None])
    )
    return survival


def draw_times(survival, rng):
    """Invert each row's survival function; a time past TIMES is infinite."""
    levels = rng.uniform(size=len(survival))
    pairs = zip(levels, survival, strict=True)
    return np.array([np.interp(-u, -curve, TIMES, right=np.inf) for u, curve in pairs])


def compute_lognormal_hazard(t, location, scale):
    return -log_ndtr((location - np.log(t)) / scale)


def compute_uniform_hazard(t, start, stop):
    return -np.log(np.clip((stop - t) / (stop - start), 1e-12, 1))


HOLDOUT_FAMILIES = {
    "cure fraction": SurvivalFamily(
        1_500,
        12,
        lambda t, x, a: (
            -np.log1p(
                expit(0.3 + 0.7 * x[0] - a * (0.2 + 0.9 * x[3] - 0.6 * x[1]))
                * np.expm1(-3 * t)
            )
        ),
        lambda t, x, a: 0.7 * t * np.exp(0.3 * x[2] - 0.4 * x[1]),
        covariates="mixed",
    ),
    "log-logistic, product": SurvivalFamily(
        2_000,
        8,
        lambda t, x, a: np.log1p(
            (
                t
                * np.exp(
                    0.5 * np.abs(x[2])
                    - 0.3
                    + (a - 0.5) * (0.4 * x[0] * x[1] + 0.3 * x[3])
                )
            )
            ** 2
        ),
        lambda t, x, a: 0.9 * t**1.5 * np.exp(0.5 * x[2] + 0.3 * a),
    ),
    "delayed effect": SurvivalFamily(
        1_000,
        15,
        lambda t, x, a: (
            np.exp(0.5 * x[0] + 0.4 * np.tanh(2 * x[1]))
            * (
                np.minimum(t, 0.2)
                + np.maximum(t - 0.2, 0) * np.exp(a * (-0.3 + 0.8 * x[2] - 0.5 * x[0]))
            )
        ),
        lambda t, x, a: compute_uniform_hazard(t, 0.2, 1.6),
        covariates="correlated",
        propensity=2 / 3,
    ),
}

TUNING_FAMILIES = {
    "proportional hazards": SurvivalFamily(
        1_000,
        10,
        lambda t, x, a: (
            t * np.exp(0.6 * x[0] - 0.4 * x[1] + (a - 0.5) * (0.6 * x[2] - 0.4 * x[0]))
        ),
        lambda t, x, a: 0.5 * t,
    ),
    "crossing hazards": SurvivalFamily(
        1_500,
        10,
        lambda t, x, a: (
            np.exp(0.4 * x[0])
            * np.where(a, 0.9 * t**0.6 * np.exp(0.5 * x[1]), 1.6 * t**1.6)
        ),
        lambda t, x, a: compute_uniform_hazard(t, 0, 2),
    ),
    "informative censoring": SurvivalFamily(
        2_000,
        10,
        lambda t, x, a: t * np.exp(0.8 * x[0] + (a - 0.5) * (0.6 * x[1] + 0.3 * x[0])),
        lambda t, x, a: 0.8 * t * np.exp(0.7 * x[0] + 0.5 * a * x[1] - 0.4 * a),
    ),
    "rare events": SurvivalFamily(
        3_000,
        10,
        lambda t, x, a: 0.08 * t * np.exp(0.7 * x[0] + a * (-0.2 + 0.7 * x[1])),
        lambda t, x, a: 0.4 * t,
    ),
    "no heterogeneity": SurvivalFamily(
        800,
        10,
        lambda t, x, a: t**1.3 * np.exp(0.6 * x[0] + 0.4 * x[1] - 0.3 * a),
        lambda t, x, a: 0.6 * t,
    ),
    "nonlinear": SurvivalFamily(
        1_500,
        8,
        lambda t, x, a: compute_lognormal_hazard(
            t, -0.3 + 0.5 * np.sin(2 * x[0]) + (a - 0.5) * 0.4 * (x[1] ** 2 - 1), 0.9
        ),
        lambda t, x, a: 0.5 * t * np.exp(0.5 * np.abs(x[0])),
    ),
    "step": SurvivalFamily(
        1_200,
        10,
        lambda t, x, a: t * np.exp(x[1] - 0.5 + a * np.where(x[0] > 0.6, -0.8, 0.4)),
        lambda t, x, a: 0.7 * t,
        covariates="uniform",
    ),
    "heavy censoring": SurvivalFamily(
        2_000,
        10,
        lambda t, x, a: 0.7 * t**1.2 * np.exp(0.5 * x[0] + (a - 0.5) * 0.9 * x[1]),
        lambda t, x, a: 1.9 * t * np.exp(0.2 * x[2]),
    ),
    "small, many covariates": SurvivalFamily(
        600,
        25,
        lambda t, x, a: (
            1.2 * t * np.exp(0.2 * x[:6].sum(axis=0) + a * (0.7 * x[6] - 0.1))
        ),
        lambda t, x, a: compute_uniform_hazard(t, 0.3, 1.5),
        covariates="correlated",
    ),
    "discrete visits": SurvivalFamily(
        1_000,
        12,
        lambda t, x, a: (
            0.8 * t * np.exp(0.5 * x[0] + 0.3 * x[2] + a * (0.45 - 1.1 * x[1]))
        ),
        lambda t, x, a: 0.6 * t * np.exp(0.5 * x[4] + 0.3 * a),
        covariates="mixed",
        visit_count=10,
    ),
    "dense effect": SurvivalFamily(
        1_500,
        10,
        lambda t, x, a: compute_lognormal_hazard(
            t, 0.5 * x[0] - 0.2 + (a - 0.5) * 0.15 * (x[::2] - x[1::2]).sum(axis=0), 1.0
        ),
        lambda t, x, a: 0.8 * t**0.7,
    ),
}
