"""False refusal rate and run time of the input checks, on valid simulated inputs."""

import argparse
from collections import Counter

import numpy as np
import pandas as pd
from timing import measure_cpu_time

from skitr import (
    ArmKFold,
    FixedRule,
    QLearner,
    ReceivedPropensity,
    evaluate_rule,
    make_target,
)
from skitr.data.checks.repeated_rows import group_repeated_rows
from skitr.datasets import make_scenario


def simulate_covariates(rng, n_rows):
    """Return continuous, discrete or mixed covariates, under one of three indexes."""
    X = pd.DataFrame(rng.normal(size=(n_rows, rng.integers(1, 8)))).add_prefix("x")
    kind = rng.choice(["continuous", "rounded", "binary", "mixed"])
    if kind == "rounded":
        X = (X * rng.choice([1, 10])).round()
    elif kind == "binary":
        X = X.gt(rng.uniform(-1.5, 1.5))
    elif kind == "mixed":
        X["site"] = rng.choice(list("abcde"), n_rows)
        X["lab"] = np.where(
            rng.random(n_rows) < 0.2, np.nan, rng.lognormal(size=n_rows)
        )
    indexes = [X.index, rng.permutation(n_rows) + 100, np.arange(n_rows) % 7]
    return X.set_axis(indexes[rng.integers(3)])


def simulate_study(rng):
    """Return a valid X and y, or None if an arm has under 5 independent units."""
    n_rows, n_arms = int(10 ** rng.uniform(1.5, 3.5)), rng.integers(2, 6)
    X = simulate_covariates(rng, n_rows)
    x = X["x0"].to_numpy(float).clip(-3, 3)
    design = rng.choice(["trial", "observational", "groups", "cluster randomized"])
    logits = rng.normal(0, 0.5, n_arms) + np.zeros((n_rows, 1))
    if design == "observational":
        logits += x[:, None] * rng.normal(0, 0.4, n_arms)
    propensities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    arm = (rng.random((n_rows, 1)) > propensities.cumsum(axis=1)).sum(axis=1)
    groups, units = None, np.arange(n_rows)
    if design in ("groups", "cluster randomized"):
        groups = units = rng.integers(rng.integers(15, 100), size=n_rows)
    if design == "cluster randomized":
        arm = rng.choice(n_arms, 100, p=propensities[0])[groups]
    if min(len(set(units[arm == k])) for k in range(n_arms)) < 5:
        return None
    mean = x * rng.normal(0, 0.5, n_arms)[arm]
    outcomes = [
        rng.normal(mean),
        rng.normal(mean, 3).round(),
        rng.lognormal(mean),
        rng.poisson(np.exp(mean / 2)),
        rng.random(n_rows) < rng.choice([0.05, 0.5]),
    ]
    forms = [propensities, ReceivedPropensity(propensities[np.arange(n_rows), arm])]
    if design != "observational":
        forms += ["randomized", dict(enumerate(propensities[0]))]
    outcome = pd.Series(outcomes[rng.integers(len(outcomes))], X.index)
    propensity = forms[rng.integers(len(forms))]
    return X, make_target(outcome, arm, propensity=propensity, groups=groups)


def run_checks(X, y, rng):
    """Fit and score on all rows, a fold, a shuffle and a subgroup."""
    rule = FixedRule().fit(X, y)
    evaluate_rule(rule, X, y)
    train, test = next(ArmKFold(random_state=rng.integers(99)).split(X, y))
    FixedRule().fit(X.iloc[train], y[train]).score(X.iloc[test], y[test])
    subgroup = np.flatnonzero(X["x0"].astype(float) >= X["x0"].astype(float).median())
    for rows in [rng.permutation(len(y)), subgroup, test[:1]]:
        rule.score(X.iloc[rows], y[rows])


def report_false_refusals(n_inputs):
    outcomes, seed = Counter(), 0
    while outcomes["inputs"] < n_inputs:
        rng, seed = np.random.default_rng(seed), seed + 1
        try:
            if (study := simulate_study(rng)) is None:
                continue
            run_checks(*study, rng)
            outcomes["grouped as copies"] += group_repeated_rows(*study) is not study[1]
        except ValueError as error:
            outcomes["refused"] += 1
            print(f"Seed {seed - 1}: {error}")
        outcomes["inputs"] += 1
    print({name: outcomes[name] for name in ("inputs", "refused", "grouped as copies")})


def report_run_time():
    """Time FixedRule.fit, which runs every check of `fit` and little else."""
    for n_rows in (400, 20_000, 200_000):
        trial = make_scenario("steps", n_rows, n_noise=12)
        QLearner().fit(trial.X, trial.y)
        checks, default = (
            measure_cpu_time(rule.fit, trial.X, trial.y, budget=1)[1]
            for rule in (FixedRule(), QLearner())
        )
        print(
            f"n = {n_rows:,}: checks {1000 * checks:.1f} ms, {checks / default:.1%} of "
            "a default fit"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-inputs", type=int, default=5_000)
    report_false_refusals(parser.parse_args().n_inputs)
    report_run_time()
