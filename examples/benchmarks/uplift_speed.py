"""Time the uplift metrics on a simulated campaign of a million rows.

python examples/benchmarks/uplift_speed.py
python examples/benchmarks/uplift_speed.py --peers  # with scikit-uplift and causalml
"""

# Imports are inside functions, so that --peers runs without skitr, on an older Python.
# ruff: noqa: PLC0415

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit


def simulate_campaign(row_count=1_000_000):
    rng = np.random.default_rng(0)
    scores, arm = rng.normal(size=row_count), rng.integers(2, size=row_count)
    outcome = rng.random(row_count) < expit(0.3 * arm * (1 + scores) - 2)
    return outcome.astype(int), scores, arm


def make_skitr_calls():
    from skitr import make_target, metrics

    outcome, scores, arm = simulate_campaign()
    y = make_target(outcome, arm, propensity="randomized")
    rng = np.random.default_rng(1)
    labeled = make_target(
        outcome,
        rng.choice(["coupon", "email", "none"], len(y)),
        propensity="randomized",
        sample_weight=rng.random(len(y)),
    )
    tied_scores = rng.normal(size=(len(y), 3)).round(2)
    names = ["qini_score", "auuc_score", "uplift_at_k", "evaluate_uplift"]
    calls = {n: partial(getattr(metrics, n), y, scores, reference=0) for n in names}
    return calls | {
        "qini_score, normalized": partial(
            calls["qini_score"], normalization="scikit-uplift"
        ),
        "3 arms, weights and ties": partial(
            metrics.uplift_at_k, labeled, tied_scores, reference="none"
        ),
        "tabulate": calls["evaluate_uplift"]().tabulate,
        "make_target": partial(make_target, outcome, arm, propensity="randomized"),
    }


def make_peer_calls():
    from causalml import metrics as causalml_metrics
    from sklearn.utils import extmath

    # scikit-uplift imports this function, which scikit-learn 1.10 removes.
    extmath.stable_cumsum = partial(np.cumsum, dtype=float)
    from sklift import metrics

    arrays = simulate_campaign()
    frame = pd.DataFrame(dict(zip(["y", "model", "w"], arrays, strict=True)))
    return {
        "scikit-uplift qini": partial(metrics.qini_auc_score, *arrays),
        "scikit-uplift auuc": partial(metrics.uplift_auc_score, *arrays),
        "scikit-uplift uplift_at_k": partial(metrics.uplift_at_k, *arrays, "overall"),
        "causalml qini": partial(causalml_metrics.qini_score, frame),
        "causalml auuc": partial(causalml_metrics.auuc_score, frame),
    }


def print_cpu_times(calls):
    """Print the median of up to 3 calls, on a million rows."""
    for name, call in calls.items():
        seconds = []
        while len(seconds) < 3 and sum(seconds) < 2:
            start = time.process_time()
            call()
            seconds.append(time.process_time() - start)
        print(f"{name:28} {np.median(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true")
    print_cpu_times(
        make_peer_calls() if parser.parse_args().peers else make_skitr_calls()
    )
