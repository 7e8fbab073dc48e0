"""Measure the error rates of `prognosis_groups` and risk ratios, on simulated trials.

Effects are constant. Without a prognostic covariate the groups sort by the model's
noise, which is correlated with the effect's error if the arms' variances differ.

Usage: python examples/benchmarks/prognosis_groups.py 200 [FAMILY ...]
"""

import sys
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pandas as pd
from heterogeneity import fit_trial
from heterogeneity_families import NULL_FAMILIES

OPTIONS = Namespace(model="ridge", repeats=5, draws=199, cache_directory=None)
BINARY_NAMES = ["binary", "rare events", "four arms, binary"]
FAMILIES = {
    name: NULL_FAMILIES[name]
    for name in [*BINARY_NAMES, "strong prognostic signal", "censored", "20 clusters"]
} | {
    "no prognosis, 4:1, skewed": replace(
        NULL_FAMILIES["allocation 4:1, skewed"], compute_baseline=lambda x, _: 0 * x[0]
    ),
    "no prognosis, risks of 5% and 45%": replace(
        NULL_FAMILIES["rare events"], compute_baseline=lambda x, _: 0.05, amplitude=4
    ),
}


def measure_errors(family, seed):
    trial = family.simulate_trial(seed)
    fit, effects = fit_trial(trial, "", seed, OPTIONS), trial.effects[0]
    groups = fit.tabulate_prognosis_groups().dropna(subset="estimate")
    truth = effects[groups.index.get_level_values("arm")]
    record = {
        "groups covered": ((groups.ci_low <= truth) & (truth <= groups.ci_high)).mean(),
        "global test rejects": fit.compute_global_p_value() <= 0.05,
    }
    if "risk_ratio" in (averages := fit.tabulate_average_effects()):
        x = family.sample_covariates(np.random.default_rng(0), 20_000).T
        truth = 1 + effects[1:] / np.mean(family.compute_baseline(x, None))
        low, high = averages["risk_ratio_ci_low"], averages["risk_ratio_ci_high"]
        record["ratio covered"] = ((low <= truth) & (truth <= high))[low.notna()].mean()
    return record


def main():
    seeds = range(int(sys.argv[1]))
    for name in sys.argv[2:] or FAMILIES:
        family = FAMILIES[name]
        records = pd.DataFrame([measure_errors(family, seed) for seed in seeds])
        print(name, (100 * records.astype(float).mean()).round(1).to_dict(), flush=True)


if __name__ == "__main__":
    main()
