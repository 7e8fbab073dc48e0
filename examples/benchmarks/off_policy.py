"""Error and coverage of evaluate_rule, with and without an outcome model.

All data are simulated. The rule gives everyone their optimal arm; the stochastic policy
does so with probability 0.7, and otherwise draws an arm uniformly.

Run: python examples/benchmarks/off_policy.py [--replicates 300]
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from skitr import QLearner, evaluate_rule, make_target
from skitr.datasets import make_campaign, make_observational_study, make_scenario

make_lines = partial(make_scenario, "lines")


def make_rare_events(n_samples, random_state):
    """Return the "lines" trial, with a binary outcome of about 5% events."""
    trial = make_lines(n_samples, random_state=random_state)
    risks, arm = expit(trial.arm_means - 3.5), trial.y["treatment"]
    draws = np.random.default_rng(random_state).random(n_samples)
    events = draws < risks.to_numpy()[np.arange(n_samples), arm]
    y = make_target(events, arm, propensity="randomized")
    return replace(trial, y=y, arm_means=risks)


# The generator, n, the probability of a random arm, and the outcome model.
SETTINGS = {
    "lines": (make_lines, 500, 0, "linear"),
    "lines, n=100": (make_lines, 100, 0, "linear"),
    "lines, stochastic": (make_lines, 500, 0.3, "linear"),
    "rare events": (make_rare_events, 500, 0, "linear"),
    "observational": (make_observational_study, 500, 0, "linear"),
    "campaign": (make_campaign, 2000, 0, "linear"),
    "lines, default model": (make_lines, 500, 0, None),
}


def make_policy(trial, epsilon):
    """Return the epsilon-greedy policy's probabilities, a column per arm."""
    arms = trial.arm_means.columns
    is_optimal = trial.optimal_arms[:, None] == arms.to_numpy()
    return pd.DataFrame((1 - epsilon) * is_optimal + epsilon / len(arms), columns=arms)


def measure_setting(make_trial, n_samples, epsilon, model, n_replicates):
    """Return each estimator's root mean squared error, coverage and interval width."""
    population = make_trial(400_000, random_state=10**6)
    truth = (make_policy(population, epsilon) * population.arm_means).sum(axis=1).mean()
    rows = []
    for seed in range(n_replicates):
        trial = make_trial(n_samples, random_state=seed)
        policy = make_policy(trial, epsilon) if epsilon else trial.optimal_arms
        for name, outcome_model in [("Hájek", None), ("AIPW", QLearner(model))]:
            result = evaluate_rule(
                policy, trial.X, trial.y, outcome_model=outcome_model, verbose=False
            )
            low, high = result.ci_low, result.ci_high
            rows.append((name, result.value - truth, low <= truth <= high, high - low))
    table = pd.DataFrame(rows, columns=["estimator", "error", "covers", "width"])
    return table.groupby("estimator", sort=False).agg(
        bias=("error", "mean"),
        rmse=("error", lambda errors: np.sqrt(np.square(errors).mean())),
        coverage=("covers", "mean"),
        width=("width", "mean"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    replicates = parser.parse_args().replicates
    for title, setting in SETTINGS.items():
        # The default model takes ten times as long.
        count = replicates if setting[-1] else replicates // 3
        summary = measure_setting(*setting, count).round(4)
        print(f"{title}, {count} replicates\n{summary}\n", flush=True)
