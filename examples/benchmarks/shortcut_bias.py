"""Measure the bias that the jackknife's shortcuts add to its value, on 100 subjects.

Each data set is jackknifed with shortcuts and with n full refits. The difference of
the two values is in standard errors of the refitted one. Single differences are noisy,
most of all for random learners, so the script also scores both sets of recommendations
by the true means; without leakage, that difference has the same expectation.

A data set takes half a minute for the quick rules and five minutes for the slow ones.

Usage: python examples/benchmarks/shortcut_bias.py [quick data sets] [slow data sets]
"""

import sys

import numpy as np
import pandas as pd

from skitr import candidate_rules, compare_rules
from skitr.datasets import SCENARIOS, make_scenario

N_SUBJECTS = 100
SLOW_RULE_KEYWORDS = ("forest", "RLT", "super learner", "BART")


def compute_differences(rules, seed):
    """Return each rule's estimated and true difference, in standard errors."""
    trial = make_scenario(SCENARIOS[seed % 4], N_SUBJECTS, random_state=500 + seed)
    options = {"method": "jackknife", "n_repeats": 0, "verbose": False}
    shortcut, refit = (
        compare_rules(trial.X, trial.y, rules, shortcuts=shortcuts, **options)
        for shortcuts in (True, False)
    )
    means, rows = trial.arm_means.to_numpy(), np.arange(N_SUBJECTS)
    true_values = [
        result.recommendations.apply(lambda arms: means[rows, arms].mean())
        for result in (shortcut, refit)
    ]
    differences = {
        "estimated": shortcut.table["jackknife_value"] - refit.table["jackknife_value"],
        "true": true_values[0] - true_values[1],
    }
    scaled = pd.DataFrame(differences).div(refit.table["jackknife_std_error"], axis=0)
    return scaled.loc[list(rules)].rename_axis("rule").assign(seed=seed)


def print_bias(title, rules, n_replicates):
    if not n_replicates:
        return
    differences = pd.concat(
        [compute_differences(rules, seed) for seed in range(n_replicates)]
    )
    columns = ["estimated", "true"]
    by_rule = differences.groupby("rule", sort=False)[columns].agg(["mean", "sem"])
    overall = differences.groupby("seed")[columns].mean().agg(["mean", "sem"])
    by_rule.loc["all"] = overall.unstack()
    print(f"{title}, {n_replicates} data sets (target: within 0.25 of 0)")
    print(by_rule.round(2).to_string(), end="\n\n", flush=True)


def main(n_fast=20, n_slow=4):
    full = candidate_rules("full")
    slow = {
        n: r
        for n, r in full.items()
        if any(keyword in n for keyword in SLOW_RULE_KEYWORDS)
    }
    default = {f"default: {name}": rule for name, rule in candidate_rules().items()}
    fast = {name: rule for name, rule in full.items() if name not in slow} | default
    print_bias("Quick rules", fast, n_fast)
    print_bias("Slow rules", slow, n_slow)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
