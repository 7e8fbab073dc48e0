"""Measure bias, coverage and test size under unequal sampling from simulated trials.

Each sample has about 600 rows, with inverse inclusion probabilities as weights. The
targets are a bias under 0.2 standard errors, coverage of at least 93%, and a size of at
most 6%. The tests run where no arm has any effect, so every rule has the same value.

Usage: python examples/benchmarks/sampling_weights.py [n_samples [design ...]]
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.special import expit

from skitr import (
    FixedRule,
    QLearner,
    compare_rules,
    evaluate_gain,
    evaluate_rule,
    make_target,
)

SAMPLE_SIZE = 600
BUDGET = 0.5
# Whether the outcome is binary, and the inclusion probability given x, arm and outcome.
DESIGNS = {
    "covariate": (False, lambda x, arm, outcome: 0.05 + 0.95 * expit(2 * x)),
    "arm": (False, lambda x, arm, outcome: np.where(arm == 0, 0.1, 1)),
    "outcome": (False, lambda x, arm, outcome: 0.1 + 0.9 * expit(2 * outcome - 2)),
    "case-control": (True, lambda x, arm, outcome: np.where(outcome == 1, 1, 0.1)),
}


def compute_means(X, arm, is_binary, effect):
    predictor = X[:, 0] + effect * arm * (X[:, 0] + X[:, 1])
    return expit(predictor - 3) if is_binary else predictor


def draw_population(rng, n_rows, design, effect):
    is_binary, compute_inclusion = DESIGNS[design]
    X, arm = rng.normal(size=(n_rows, 3)), rng.integers(2, size=n_rows)
    means = compute_means(X, arm, is_binary, effect)
    outcome = rng.binomial(1, means) if is_binary else rng.normal(means)
    return X, arm, outcome, compute_inclusion(X[:, 0], arm, outcome)


def draw_sample(rng, n_rows, design, effect):
    """Return X, the weighted target and the unweighted target."""
    X, arm, outcome, inclusion = draw_population(rng, n_rows, design, effect)
    kept = rng.random(n_rows) < inclusion
    options = {"propensity": "randomized", "cost": {0: 0, 1: 1}}
    return X[kept], *(
        make_target(outcome[kept], arm[kept], sample_weight=weights, **options)
        for weights in (1 / inclusion[kept], None)
    )


def recommend_arms(X):
    return (X[:, 0] > 0).astype(int)


def predict_effects(X):
    return {0: 0, 1: expit(X[:, 0])}


def summarize_estimates(rows, truth):
    value, std_error, low, high = np.transpose(rows)
    return {
        "n": len(rows),
        "bias / SE": (value.mean() - truth) / std_error.mean(),
        "SD / SE": value.std() / std_error.mean(),
        "coverage": np.mean((low <= truth) & (truth <= high)),
    }


def measure_design(design, n_samples):
    rng, is_binary = np.random.default_rng(0), DESIGNS[design][0]
    X, _, _, inclusion = draw_population(rng, 2_000_000, design, 0)
    n_rows = round(SAMPLE_SIZE / inclusion.mean())
    value = compute_means(X, recommend_arms(X), is_binary, 1).mean()
    null_value = compute_means(X, 0, is_binary, 0).mean()

    weighted, unweighted, gains, paired = [], [], [], []
    for index in range(5 * n_samples):
        X, y, unweighted_y = draw_sample(rng, n_rows, design, 1)
        for rows, target in [(weighted, y), (unweighted, unweighted_y)]:
            each = evaluate_rule(recommend_arms, X, target)
            rows.append([each.value, each.std_error, each.ci_low, each.ci_high])
        if index < n_samples:
            # Half of the population has x > 0, so this budget gives `recommend_arms`.
            row = evaluate_gain(predict_effects, X, y).at(BUDGET)
            gains.append(row[["gain", "std_error", "ci_low", "ci_high"]])

    best, p_values, linear = [], [], QLearner("linear")
    for index in range(5 * n_samples):
        X, y, _ = draw_sample(rng, n_rows, design, 0)
        rules = recommend_arms, FixedRule(0).fit(X, y)
        first, second = (evaluate_rule(rule, X, y) for rule in rules)
        paired.append(first.compare(second).p_value)
        if index < n_samples:
            options = {"outcome_model": linear, "n_repeats": 2, "verbose": False}
            result = compare_rules(X, y, {"linear": linear}, **options)
            p_values.append(result.p_value)
            best.append(result.table[["value", "std_error", "ci_low", "ci_high"]])

    learned = [table.loc["linear"] for table in best]
    is_covered = [
        (table["ci_low"].max() <= null_value <= table["ci_high"].min())
        for table in best
    ]
    return {
        "evaluate_rule": summarize_estimates(weighted, value)
        | {"size": np.mean(np.less_equal(paired, 0.05))},
        "evaluate_rule, unweighted": summarize_estimates(unweighted, value),
        "evaluate_gain": summarize_estimates(gains, value - null_value),
        "compare_rules (simultaneous)": summarize_estimates(learned, null_value)
        | {
            "coverage": np.mean(is_covered),
            "size": np.mean(np.less_equal(p_values, 0.05)),
        },
    }


def main(n_samples=150, *designs):
    rows = {
        (design, method): row
        for design in designs or DESIGNS
        for method, row in measure_design(design, int(n_samples)).items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main(*sys.argv[1:])
