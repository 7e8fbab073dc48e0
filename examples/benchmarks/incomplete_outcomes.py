"""Simulate bias, coverage and test size with censored and missing outcomes.

The drug helps where x1 > 0 and ties with control elsewhere, so personalizing does not
help, and a learned rule differs from the best arm as often as it can. Bias is in units
of the estimate's standard deviation, for the worse of the two arms.

Usage: python examples/benchmarks/incomplete_outcomes.py [cells] [options]
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import brentq
from scipy.special import expit

from skitr import QLearner, SurvivalOutcome, compare_rules, evaluate_rule, make_target

HORIZON, N_COVARIATES = 1.0, 4


@dataclass(frozen=True)
class Cell:
    """A kind of outcome, its share of unobserved rows, and what that depends on."""

    outcome: str
    share: float
    mechanism: str
    n_samples: int = 400

    @property
    def is_censored(self):
        """Whether the outcome is a time to an event."""
        return self.outcome in ("rmst", "survival_probability", "competing")

    def draw_outcomes(self, X, arm, rng):
        """Return the complete outcome, and any event times and their causes."""
        mean = 0.6 * X[:, 1] + 0.3 * np.abs(X[:, 2]) + 0.6 * arm * (X[:, 0] > 0)
        latent = mean + rng.normal(size=len(X))
        if not self.is_censored:
            return (latent > 0.5) * 1.0 if self.outcome == "binary" else latent, None, 0
        # Lognormal times, whose hazards are not proportional.
        time, other = np.exp(latent - 0.3), np.full(len(X), np.inf)
        if self.outcome == "competing":
            other = rng.exponential(3 * np.exp(0.4 * X[:, 1]))
        is_competing, event_time = other < time, np.where(other < time, np.inf, time)
        if self.outcome == "survival_probability":
            outcome = (event_time > HORIZON) * 1.0
        else:
            outcome = np.minimum(event_time, HORIZON)
        return outcome, np.minimum(time, other), is_competing

    def compute_dropout_score(self, X, arm):
        """Return the log odds or log hazard of dropout, up to a constant."""
        if self.mechanism == "random":
            return np.zeros(len(X))
        if self.mechanism == "threshold":
            return 0.8 * (X[:, 1] < 0) + 0.4 * arm
        return -0.35 * X[:, 1] * (1 + 0.5 * arm) + 0.3 * arm

    def simulate_trial(self, seed):
        """Return X, the arms, the outcome to declare, and its observed values."""
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(self.n_samples, N_COVARIATES))
        arm = rng.permutation(len(X)) % 2
        outcome, time, is_competing = self.draw_outcomes(X, arm, rng)
        score = self.compute_dropout_score(X, arm)
        if not self.is_censored:
            shift = brentq(lambda c: expit(c + 2 * score).mean() - self.share, -20, 20)
            is_missing = rng.uniform(size=len(X)) < expit(shift + 2 * score)
            observed = np.where(is_missing, np.nan, outcome)
            return X, arm, observed, observed
        end = np.minimum(time, HORIZON)
        hazards = np.exp(score) * end
        rate = brentq(lambda c: -np.expm1(-c * hazards).mean() - self.share, 0, 1e3)
        dropout = rng.exponential(1 / (rate * np.exp(score)))
        is_seen = time <= dropout
        declared = SurvivalOutcome(
            np.minimum(time, dropout),
            is_seen & ~is_competing,
            horizon=HORIZON,
            estimand="rmst" if self.outcome == "competing" else self.outcome,
            competing_event=is_seen & is_competing if is_competing.any() else None,
        )
        return X, arm, declared, np.where(dropout < end, np.nan, outcome)

    def compute_true_values(self):
        """Return each arm's value, from four million complete outcomes."""
        rng = np.random.default_rng(0)
        X = rng.normal(size=(4_000_000, 3))
        return np.array([self.draw_outcomes(X, arm, rng)[0].mean() for arm in (0, 1)])


CELLS = {
    "rmst-20": Cell("rmst", 0.2, "linear"),
    "rmst-50": Cell("rmst", 0.5, "threshold"),
    "rmst-70": Cell("rmst", 0.7, "linear", 600),
    "probability-50": Cell("survival_probability", 0.5, "linear"),
    "competing-40": Cell("competing", 0.4, "linear"),
    "missing-20": Cell("continuous", 0.2, "random"),
    "missing-50": Cell("continuous", 0.5, "threshold"),
    "missing-70": Cell("continuous", 0.7, "linear", 600),
    "binary-50": Cell("binary", 0.5, "linear"),
}


def run_replicate(cell, seed):
    """Return one trial's estimates, or None if make_target refuses its horizon."""
    X, arm, outcome, observed = cell.simulate_trial(seed)
    try:
        y = make_target(outcome, arm, propensity="randomized", missing="at_random")
    except ValueError:
        return None
    linear = QLearner("linear")
    result = compare_rules(
        X, y, {"linear": linear}, outcome_model=linear, n_repeats=2, verbose=False
    )
    fixed = evaluate_rule(lambda X: np.ones(len(X), dtype=int), X, y)
    table = result.table.loc[["always 0", "always 1"]]
    return {
        "rejects": result.p_value <= 0.05,
        "hajek": (fixed.value, fixed.ci_low, fixed.ci_high),
        "aipw": table[["value", "ci_low", "ci_high"]].to_numpy().T,
        "complete_cases": [np.nanmean(observed[arm == k]) for k in (0, 1)],
    }


def summarize_cell(cell, replicates):
    truth = cell.compute_true_values()
    runs = pd.DataFrame([each for each in replicates if each is not None])
    aipw, hajek = np.stack(runs["aipw"]), np.stack(runs["hajek"])

    def compute_bias(values, expected):
        return np.max(np.abs(values.mean(axis=0) - expected) / values.std(axis=0))

    def compute_coverage(estimates, expected):
        is_covered = (estimates[:, 1] <= expected) & (expected <= estimates[:, 2])
        return 100 * is_covered.reshape(len(runs), -1).all(axis=1).mean()

    return {
        "replicates": len(runs),
        "bias": compute_bias(aipw[:, 0], truth),
        "bias, evaluate_rule": compute_bias(hajek[:, 0], truth[1]),
        "bias, complete cases": compute_bias(np.stack(runs["complete_cases"]), truth),
        "joint coverage": compute_coverage(aipw, truth),
        "coverage, evaluate_rule": compute_coverage(hajek, truth[1]),
        "size": 100 * runs["rejects"].mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", choices=list(CELLS))
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    rows = {}
    for name in options.cells or CELLS:
        first_seed = 100_000 * list(CELLS).index(name)
        seeds = range(first_seed, first_seed + options.replicates)
        jobs = (delayed(run_replicate)(CELLS[name], seed) for seed in seeds)
        rows[name] = summarize_cell(CELLS[name], Parallel(options.n_jobs)(jobs))
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main()
