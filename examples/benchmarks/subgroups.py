"""Coverage of subgroup intervals and size of interaction tests, on simulated trials.

python examples/benchmarks/subgroups.py --repeats 200 [--settings normal rare]

Each trial has four prespecified variables: thirds of a prognostic covariate, a
high-risk tenth, a low-risk tenth, and five sites that are not in X. Effects are
constant on the difference scale except in "varying", whose rejections are power.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from calibration_cells import BasisRidge
from scipy.special import expit, ndtri
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from skitr import (
    DecisionList,
    PolicyTree,
    QLearner,
    SurvivalOutcome,
    estimate_propensity,
    estimate_subgroup_effects,
    make_target,
)

N_SITES = 5
TERTILE, DECILE = ndtri(2 / 3), ndtri(0.9)
# The mean of the first covariate in each subgroup that depends on it.
COVARIATE_MEANS = {
    ("thirds", "0"): -3 * norm.pdf(TERTILE),
    ("thirds", "2"): 3 * norm.pdf(TERTILE),
}


@dataclass(frozen=True)
class Setting:
    """A simulated design; `risk` is the mean risk of a binary or censored outcome."""

    n: int = 200
    outcome: str = "normal"
    shares: tuple[float, ...] = (0.5, 0.5)
    risk: float = 0.3
    slope: float = 0.0
    n_clusters: int = 0
    design: str = "randomized"
    learner: type | None = None


SETTINGS = {
    "normal": Setting(100),
    "varying": Setting(slope=0.5),
    "skewed": Setting(outcome="lognormal"),
    "skewed 1:3": Setting(outcome="lognormal", shares=(0.25, 0.75)),
    "four arms": Setting(300, shares=(0.25,) * 4),
    "binary": Setting(outcome="binary"),
    "rare": Setting(500, "binary", risk=0.03),
    "rare 1:3": Setting(500, "binary", (0.25, 0.75), risk=0.03),
    "censored": Setting(300, "censored"),
    "missing": Setting(300, design="missing"),
    "20 clusters": Setting(400, n_clusters=20),
    "40 clusters, rare": Setting(800, "binary", risk=0.05, n_clusters=40),
    "within clusters": Setting(400, n_clusters=20, design="within"),
    "weights": Setting(design="weights"),
    "observational": Setting(400, design="observational"),
    "tree": Setting(300, learner=PolicyTree),
    "tree, clusters": Setting(400, n_clusters=40, learner=PolicyTree),
    "tree, censored": Setting(300, "censored", learner=PolicyTree),
    "list": Setting(300, "lognormal", learner=DecisionList),
}


def simulate_trial(setting, rng):
    """Return X, y, the subgroup labels and the effect per arm index at x = 0."""
    n, options = setting.n, {"propensity": "randomized"}
    X, shares = rng.normal(size=(n, 4)), np.array(setting.shares)
    unit, shared_noise = np.arange(n), 0.0
    if setting.n_clusters:
        sizes = rng.uniform(0.5, 1.5, setting.n_clusters)
        unit = rng.choice(setting.n_clusters, n, p=sizes / sizes.sum())
        options["groups"], shared_noise = unit, rng.normal(0, 0.5, n)[unit]
    assigned = np.arange(n) if setting.design == "within" else unit
    ranks = (rng.permutation(assigned.max() + 1) + 0.5) / (assigned.max() + 1)
    arm = np.searchsorted(shares.cumsum(), ranks)[assigned]
    if setting.design == "within":
        # Each cluster has its own effect.
        shared_noise = shared_noise * arm
    if setting.design == "observational":
        arm = 1 * (rng.random(n) < expit(X[:, 0] / 2 + X[:, 1] / 2))
        options["propensity"] = estimate_propensity(
            X, arm, estimator=LogisticRegression()
        )
    if setting.design == "weights":
        options["sample_weight"] = rng.lognormal(0, 0.7, n)
    site = rng.integers(N_SITES, size=n)[unit]
    prognosis = X[:, 0] / 2 + X[:, 1] / 2 + X[:, 2] * X[:, 3] / 4 + shared_noise
    if setting.outcome in ("normal", "lognormal"):
        effect = 0.0 if setting.learner else 0.5
        noise = rng.normal(size=n) * np.exp(X[:, 1] / 4)
        noise = noise if setting.outcome == "normal" else rng.lognormal(size=n)
        outcome = 2 * prognosis + arm * (effect + setting.slope * X[:, 0]) + noise
    else:
        effect = 0.0 if setting.learner else setting.risk / 2
        risk = 1.5 * setting.risk * expit(2 * prognosis) + effect * arm
        outcome = rng.random(n) < risk
    if setting.outcome == "censored":
        # An event is uniform up to the horizon, and one site has shorter follow-up.
        event_time, effect = np.where(outcome, rng.random(n), 2), -effect / 2
        censoring = rng.exponential(3 * np.exp(-X[:, 0] / 3 - (site == 0) / 2))
        times, is_event = np.minimum(event_time, censoring), event_time <= censoring
        outcome = SurvivalOutcome(times, is_event, horizon=1)
    if setting.design == "missing":
        is_missing = rng.random(n) < expit(-1.5 + X[:, 0] / 2 + arm / 2)
        outcome, options["missing"] = np.where(is_missing, np.nan, outcome), "at_random"
    labels = {
        "thirds": np.digitize(X[:, 0], [-TERTILE, TERTILE]),
        "high risk": X[:, 1] > DECILE,
        "low risk": X[:, 1] < -DECILE,
        "site": site,
    }
    return X, make_target(outcome, arm, **options), labels, effect


def analyze_trial(setting, seed, model, overall_only):
    """Return the table of one trial, with the true effects."""
    X, y, subgroups, effect = simulate_trial(setting, np.random.default_rng(seed))
    if setting.learner:
        # Without a penalty on conditions, the list splits on noise as a tree does.
        options = {"condition_cost": 0.0, "width_reward": 0.0}
        options = options if setting.learner is DecisionList else {}
        subgroups = setting.learner(model, **options)
    subgroups = [] if overall_only else subgroups
    table = estimate_subgroup_effects(
        X, y, subgroups, reference=0, outcome_model=model, verbose=False
    )
    truth = [
        arm * (effect + setting.slope * COVARIATE_MEANS.get((variable, subgroup), 0))
        for variable, subgroup, arm in table.index
    ]
    return table.assign(truth=truth, seed=seed).reset_index()


def summarize_tables(table):
    """Return coverage and rejection rates in %; unbounded intervals do not count."""
    bounded = table[np.isfinite(table["ci_low"])]
    covers = bounded["truth"].between(bounded["ci_low"], bounded["ci_high"])
    is_overall = bounded["variable"] == "overall"
    is_tenth = bounded["subgroup"] == "True"
    tests = table.drop_duplicates(["seed", "variable", "arm"])
    tests = tests.dropna(subset="interaction_p_value")
    rejects = tests["interaction_p_value"] < 0.05
    joint = tests.get("joint_interaction_p_value", pd.Series()).dropna()
    rates = {
        "overall": covers[is_overall].mean(),
        "subgroups": covers[~is_overall].mean(),
        "high risk": covers[is_tenth & (bounded["variable"] == "high risk")].mean(),
        "low risk": covers[is_tenth & (bounded["variable"] == "low risk")].mean(),
        "unbounded": 1 - len(bounded) / len(table),
        "interaction": rejects.mean(),
        "thirds": rejects[tests["variable"] == "thirds"].mean(),
        "joint": (joint < 0.05).mean(),
        "holm": (tests.groupby("seed")["interaction_p_holm"].min() < 0.05).mean(),
    }
    return 100 * pd.Series(rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--default-model", action="store_true", help="use QLearner()")
    parser.add_argument("--overall-only", action="store_true", help="omit subgroups")
    arguments = parser.parse_args()
    model = QLearner() if arguments.default_model else QLearner(BasisRidge())
    for index, name in enumerate(arguments.settings):
        start = time.process_time()
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.repeats)
        tables = [
            analyze_trial(SETTINGS[name], seed, model, arguments.overall_only)
            for seed in seeds
        ]
        row = summarize_tables(pd.concat(tables, ignore_index=True))
        row["CPU s"] = time.process_time() - start
        if not index:
            print(" " * 18, *(f"{column:>11}" for column in row.index))
        print(f"{name:18}", *(f"{value:11.1f}" for value in row), flush=True)
