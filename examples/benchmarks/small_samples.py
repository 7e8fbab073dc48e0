"""Error rates with fixed rules, where skewness or few rows make them worst.

The parts are "paired" (size and power of `compare`), "gain" (the same for gain curves),
"tails" (coverage with few concordant rows) and "best_arm" (FixedRule()'s jackknife).

Usage: python examples/benchmarks/small_samples.py [part [replicates]]
"""

import sys

import numpy as np
from calibration_cells import BasisRidge

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    evaluate_gain,
    evaluate_rule,
    make_target,
)

METHODS = ("published", "corrected")
# Each outcome's sampler for the given means, its null mean, and an effect size.
OUTCOMES = {
    "normal": (lambda rng, mean: rng.normal(mean), 1.0, 0.6),
    "lognormal": (lambda rng, mean: mean * rng.lognormal(-0.5, 1, len(mean)), 1.0, 1.0),
    "rare": (lambda rng, mean: 1.0 * (rng.random(len(mean)) < mean), 0.04, 0.15),
}


def simulate_trial(seed, outcome, n_controls, *, has_effect=False, cost=None):
    """Simulate 200 rows, where any effect of arm 1 is confined to X > 0."""
    rng, (sample, mean, effect) = np.random.default_rng(seed), OUTCOMES[outcome]
    X, arm = rng.normal(size=(200, 1)), 1 * (np.arange(200) >= n_controls)
    values = sample(rng, mean + has_effect * effect * arm * (X[:, 0] > 0))
    return X, make_target(values, arm, propensity="randomized", cost=cost)


def recommend_control(X):
    return np.zeros(len(X), int)


def print_rejection_rates(label, p_values):
    rates = 100 * (np.array(p_values) <= 0.05).mean(axis=0)
    print(f"{label}: published {rates[0]:.1f}%, corrected {rates[1]:.1f}%", flush=True)


def benchmark_paired_test(n_replicates=2000):
    for outcome in OUTCOMES:
        for n_controls, has_effect in [(100, 0), (50, 0), (20, 0), (100, 1), (50, 1)]:
            p_values = []
            for seed in range(n_replicates):
                X, y = simulate_trial(seed, outcome, n_controls, has_effect=has_effect)
                rule = evaluate_rule(lambda X: 1 * (X[:, 0] > 0), X, y)
                arm = evaluate_rule(recommend_control, X, y)
                p_values.append([rule.compare(arm, method=m).p_value for m in METHODS])
            measure = "power" if has_effect else "size"
            print_rejection_rates(
                f"{outcome}, {n_controls} controls, {measure}", p_values
            )


def benchmark_gain_test(n_replicates=1000):
    model = QLearner(BasisRidge())
    for has_effect in (False, True):
        p_values = []
        for seed in range(n_replicates):
            X, y = simulate_trial(
                seed, "lognormal", 50, has_effect=has_effect, cost={0: 0, 1: 1}
            )
            rule, nobody = (
                evaluate_gain(predict, X, y, outcome_model=model, verbose=False)
                for predict in (lambda X: {0: 0, 1: X[:, 0]}, lambda X: {0: 0, 1: -1})
            )
            p_values.append([rule.compare(nobody, method=m).p_value for m in METHODS])
        print_rejection_rates("power" if has_effect else "size", p_values)


def benchmark_heavy_tails(n_replicates=1000):
    for sigma in (1, 1.5, 2):
        for n_concordant in (10, 25, 100):
            arm, covered = 1 * (np.arange(200) >= n_concordant), []
            for seed in range(n_replicates):
                values = np.random.default_rng(seed).lognormal(
                    -(sigma**2) / 2, sigma, 200
                )
                y = make_target(values, arm, propensity="randomized")
                estimate = evaluate_rule(recommend_control, np.zeros((200, 1)), y)
                covered.append(estimate.ci_low <= 1 <= estimate.ci_high)
            print(f"sigma {sigma}, {n_concordant} rows: {np.mean(covered):.1%}")


def benchmark_best_arm(n_replicates=1000):
    records, p_values = [], []
    for seed in range(n_replicates):
        X, y = simulate_trial(seed, "normal", 100)
        best, named = (
            JackknifeValueScorer(rule, n_repeats=n_repeats, verbose=False).fit(X, y)
            for rule, n_repeats in [(FixedRule(), 5), (FixedRule(0), 0)]
        )
        low, high = best.confidence_interval()
        records.append([best.value_ - 1, best.value_ < 0.7, low <= 1 <= high])
        p_values.append([named.compare(best, method=m).p_value for m in METHODS])
    bias, far_below, coverage = np.mean(records, axis=0)
    print(f"bias {bias:.3f} SD, below -0.3 SD {far_below:.1%}, covers {coverage:.1%}")
    print_rejection_rates("size of a named arm against it", p_values)


PARTS = {
    "paired": benchmark_paired_test,
    "gain": benchmark_gain_test,
    "tails": benchmark_heavy_tails,
    "best_arm": benchmark_best_arm,
}

if __name__ == "__main__":
    for part in sys.argv[1:2] or PARTS:
        PARTS[part](*map(int, sys.argv[2:]))
