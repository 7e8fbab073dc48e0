"""Measure which scorer selects the best rule in a search, on simulated trials.

python examples/benchmarks/scorers.py [--cache-directory DIRECTORY]

Each candidate is fitted once per fold, and every scorer is applied to those fits. The
regret is that of the selected candidate, refitted on all rows, in noise standard
deviations. "paired SE" is that of the difference from the default score.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scorer_fits import FAMILIES, SEED_COUNTS, load_fits

from skitr import TreatmentData, metrics
from skitr.inference.aipw import NuisanceEstimates
from skitr.metrics.squared_error import (
    compute_effect_loss,
    compute_outcome_loss,
    estimate_test_nuisance,
)
from skitr.metrics.uplift_ranking import UpliftRanking

# Indices into CANDIDATES.
GRIDS = {"all": slice(None), "ridge": slice(3), "boosting": slice(3, None)}
PUBLIC_SCORERS = {
    "value (default)": metrics.value_scorer,
    "outcome_scorer": metrics.outcome_scorer,
    "effect_scorer": metrics.effect_scorer,
    "qini": metrics.make_uplift_scorer("qini", reference=0),
}


def score_fold(rules, X, y):
    """Return a row of scores per rule; the scorers share predictions and nuisances."""
    data, center = TreatmentData.from_target(y), rules[0].outcome_mean_
    shared = estimate_test_nuisance(X, y, data, center)
    constant = NuisanceEstimates(data, np.full((len(y), len(data.arms)), center))
    rows = []
    for rule in rules:
        rewards, arms = rule.predict_outcomes(X), rule.predict(X)
        own, ranking = NuisanceEstimates(data, rewards), UpliftRanking(data, rewards, 0)
        rows.append(
            {
                "value (default)": constant.compute_rule_scores(arms).mean(),
                "AIPW value, own model": own.compute_rule_scores(arms).mean(),
                "AIPW value, shared model": shared.compute_rule_scores(arms).mean(),
                "outcome_scorer": -compute_outcome_loss(data, rewards),
                "effect_scorer": -compute_effect_loss(shared, rewards),
                "qini": ranking.compute_area_scores("qini").mean(),
            }
        )
    return pd.DataFrame(rows)


def check_public_scorers(X, y, test, rules):
    """Assert that `score_fold` gives the scores of the public scorers."""
    scores = score_fold(rules[:1], X[test], y[test]).iloc[0]
    for name, scorer in PUBLIC_SCORERS.items():
        assert np.isclose(scorer(rules[0], X[test], y[test]), scores[name]), name


def measure_regrets(cache_directory, family, row_count, seed):
    X, y, folds, regrets = load_fits(cache_directory, family, row_count, seed)
    if seed == 0 and row_count == min(SEED_COUNTS):
        check_public_scorers(X, y, *folds[0])
    scores = sum(score_fold(rules, X[test], y[test]) for test, rules in folds)
    for grid, indices in GRIDS.items():
        selected = regrets[scores[indices].idxmax()]
        yield {
            "grid": grid,
            "best candidate": regrets[indices].min(),
            "random candidate": regrets[indices].mean(),
            **dict(zip(scores, selected, strict=True)),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache-directory", type=Path)
    cache_directory = parser.parse_args().cache_directory
    for row_count, seed_count in SEED_COUNTS.items():
        regrets = pd.DataFrame(
            row
            for seed in range(seed_count)
            for family in FAMILIES
            for row in measure_regrets(cache_directory, family, row_count, seed)
        ).set_index("grid")
        differences = regrets.sub(regrets["value (default)"], axis=0)
        table = {
            "regret": regrets.groupby("grid").mean().T,
            "paired SE": differences.groupby("grid").sem().T,
        }
        print(f"\nn = {row_count:,}: {seed_count * len(FAMILIES)} trials")
        print(pd.concat(table, axis=1).round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
