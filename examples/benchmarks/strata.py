"""Bias, coverage, test size and standard errors in simulated stratified trials.

Each trial is analyzed with strata=, and without it but with the same propensities.
The sites' baseline outcomes differ, and the site is not a column of X. The drug is
better by 0.5 for everyone, or by 0 in the test of personalization.

Run: python examples/benchmarks/strata.py [n_trials]
"""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from skitr import QLearner, compare_rules, evaluate_rule, make_target

# The size and the number of drug recipients of each site.
DESIGNS = {
    "2 sites, 1:3 and 3:1": [(200, 50), (200, 150)],
    "20 sites of 2 to 60": [(2, 1), (3, 1), (3, 2), (4, 1)] * 2
    + [(12, 6), (24, 6), (32, 24), (60, 30)] * 3,
    "50 sites of 8": [(8, 2), (8, 6)] * 25,
    "200 pairs": [(2, 1)] * 200,
}
EFFECT = 0.5


def simulate_trial(sites, rng):
    """Return X, both targets, and the drug's value; subjects are a random sample."""
    sizes, counts = np.array(sites).T
    site = np.repeat(np.arange(len(sites)), sizes)
    drug = np.concatenate([rng.permutation(n) < k for n, k in sites])
    share = (counts / sizes)[site]
    # The baseline is correlated with the allocation, so pooled means are confounded.
    baseline = 6 * (share - 0.5) + np.cos(np.arange(len(sites)) * 2.4)[site]
    X = rng.normal(size=(len(site), 3))
    outcome = baseline + X[:, 0] + EFFECT * drug + rng.normal(size=len(site))
    arm = np.where(drug, "drug", "control")
    targets = {
        "strata": make_target(outcome, arm, propensity="randomized", strata=site),
        "none": make_target(outcome, arm, propensity={"drug": share}),
    }
    return X, targets, baseline.mean() + EFFECT


def analyze_trial(X, y, value, seed):
    """Return the errors, standard errors, coverage and rejections of one analysis."""
    drug, control = (
        evaluate_rule(lambda X, arm=arm: [arm] * len(X), X, y)
        for arm in ("drug", "control")
    )
    test = drug.compare(control)
    # Without an effect, personalization has a gain of exactly 0.
    null = y.copy()
    null["outcome"] -= EFFECT * (y["treatment"] == "drug")
    rule = QLearner(Ridge())
    result = compare_rules(
        X, null, {"rule": rule}, outcome_model=rule, n_repeats=2, random_state=seed
    )
    learned = result.table.loc["rule"]
    return {
        "effect bias": test.difference - EFFECT,
        "effect SE": test.std_error,
        "effect cover": abs(test.difference - EFFECT) < 1.96 * test.std_error,
        "Hajek cover": drug.ci_low < value < drug.ci_high,
        "AIPW bias": learned["value"] - (value - EFFECT),
        "AIPW SE": learned["std_error"],
        "AIPW cover": learned["ci_low"] < value - EFFECT < learned["ci_high"],
        "size": result.p_value < 0.05,
    }


def main(n_trials):
    """Print a row for each design and analysis."""
    for design, sites in DESIGNS.items():
        results = {"strata": [], "none": []}
        for seed in range(n_trials):
            X, targets, value = simulate_trial(sites, np.random.default_rng(seed))
            # A tenth of the trials is enough for the mean standard error.
            for name in ["strata"] if seed % 10 else results:
                results[name].append(analyze_trial(X, targets[name], value, seed))
        for name, each in results.items():
            table = pd.DataFrame(each)
            spread = table[["effect bias", "AIPW bias"]].std()
            spread.index = ["effect SD", "AIPW SD"]
            row = pd.concat([table.mean(), spread]).round(3).to_dict()
            print(f"{design}, {name}, {len(each)} trials: {row}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
