"""Measure the coverage of `evaluate_uplift`'s 95% intervals, on simulated trials.

python examples/benchmarks/uplift_coverage.py

"paired" is the coverage of 0 by the difference of two equally good rankings.
"""

import argparse

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from skitr import make_target
from skitr.metrics import evaluate_uplift

DESIGNS = {
    "normal": {"row_count": 200},
    "binary, 15% treated": {"row_count": 1000, "outcome": "binary", "share": 0.15},
    "2% events": {"row_count": 2000, "outcome": "rare"},
    "skewed spending": {"row_count": 1000, "outcome": "spending"},
    "4 arms, tied scores": {"row_count": 600, "arm_count": 4, "is_tied": True},
    "40 clusters": {"row_count": 600, "cluster_size": 15},
    "weights": {"row_count": 500, "is_weighted": True},
    "estimated propensities": {"row_count": 1000, "is_confounded": True},
}


def simulate_means(rng, row_count, outcome="normal", arm_count=2, is_tied=False, **_):
    """Return a covariate, the arm means, and two rankings that are equally good."""
    x = rng.normal(size=(row_count, 1))
    effects = np.linspace(0, 0.5, arm_count) * (
        0.5 + x * (-1) ** np.arange(1, arm_count + 1)
    )
    offset = {"normal": 0, "binary": -1, "rare": -4.4, "spending": -2.5}[outcome]
    means = offset + 0.7 * x + effects
    scores = effects + 0.4 * rng.normal(size=(2, *effects.shape))
    scores = np.round(2 * scores) if is_tied else scores
    return x, means if outcome == "normal" else expit(means), scores


def compute_true_metrics(design):
    """Compute the metrics from the arm means of a large sample, without skitr."""
    rng, row_count = np.random.default_rng(0), 1_000_000
    _, means, (scores, _) = simulate_means(rng, **design | {"row_count": row_count})
    effects = means[:, 1:] - means[:, :1]
    scores = scores + 1e-9 * rng.random(scores.shape) * (np.arange(means.shape[1]) > 0)
    benefits = effects[np.arange(row_count), scores[:, 1:].argmax(axis=1)]
    priorities = (scores[:, 1:].max(axis=1) - scores[:, 0]).round(6)
    ranked = benefits[np.argsort(-priorities, kind="stable")]
    auuc = np.cumsum(ranked).mean() / row_count
    return np.array(
        [auuc - effects.mean() / 2, auuc, ranked[: row_count * 3 // 10].mean()]
    )


def simulate_trial(rng, design):
    x, means, scores = simulate_means(rng, **design)
    (row_count, arm_count), options = means.shape, {"propensity": "randomized"}
    arm, noise = rng.integers(arm_count, size=row_count), rng.normal(size=row_count)
    if share := design.get("share"):
        arm = (rng.random(row_count) < share).astype(int)
    if design.get("is_confounded"):
        arm = (rng.random(row_count) < expit(0.8 * x[:, 0])).astype(int)
        options["propensity"] = LogisticRegression().fit(x, arm).predict_proba(x)
    if size := design.get("cluster_size"):
        options["groups"] = groups = np.arange(row_count) // size
        arm, noise = groups % 2, noise + 0.5 * rng.normal(size=row_count)[groups]
    if design.get("is_weighted"):
        options["sample_weight"] = rng.lognormal(0, 0.7, row_count)
    mean, kind = means[np.arange(row_count), arm], design.get("outcome", "normal")
    outcome = mean + noise if kind == "normal" else 1.0 * (rng.random(row_count) < mean)
    if kind == "spending":
        outcome *= np.exp(noise - 0.5)
    return make_target(outcome, arm, **options), scores


def measure_coverage(trial_count):
    print(f"Coverage in %, of {trial_count} trials: qini, auuc and uplift_at_k")
    for name, design in DESIGNS.items():
        truth = np.append(compute_true_metrics(design), np.zeros(3))
        rng, is_covered = np.random.default_rng(1), []
        for _ in range(trial_count):
            y, rankings = simulate_trial(rng, design)
            first, second = (evaluate_uplift(y, each, reference=0) for each in rankings)
            tables = np.vstack([first.metrics, first.compare(second)])
            is_covered.append((tables[:, 2] <= truth) & (truth <= tables[:, 3]))
        own, paired = (100 * np.mean(is_covered, axis=0)).round(1).reshape(2, 3)
        print(
            f"{name:24} n = {design['row_count']:5} {own}, paired {paired}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trial-count", type=int, default=600)
    measure_coverage(parser.parse_args().trial_count)
