"""CPU time of QLearner().predict on a million rows, and on one record.

All data are simulated. Above 20,000 training rows the default model adds boosting.

Run: python examples/benchmarks/serving.py [table ...]
"""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from timing import measure_cpu_time

from skitr import QLearner, make_target
from skitr.datasets import make_campaign, make_observational_study, make_scenario


def make_rough_trial(n_samples, random_state=0):
    """Simulate many interactions with little noise, so that all boosters grow trees."""
    rng = np.random.default_rng(random_state)
    values, arm = rng.normal(size=(n_samples, 20)), rng.integers(3, size=n_samples)
    products = np.sin(2 * values) * (np.roll(values, 1, axis=1) > 0)
    effects = products * (np.arange(20) % 3 == arm[:, None])
    outcome = (products + 2 * effects).sum(axis=1) + rng.normal(size=n_samples)
    X = pd.DataFrame(values).add_prefix("x")
    return SimpleNamespace(X=X, y=make_target(outcome, arm, propensity="randomized"))


TABLES = {
    "campaign": make_campaign,
    "circles": partial(make_scenario, "circles", n_noise=17),
    "observational": make_observational_study,
    "rough": make_rough_trial,
}
TRAINING_SIZES = [2_000, 100_000]


def predict_each(rule, records):
    """Predict the records one at a time, as a web service would."""
    return [rule.predict(record) for record in records]


if __name__ == "__main__":
    print("table          columns  training rows  million rows, s  one record, ms")
    for name in sys.argv[1:] or TABLES:
        X = TABLES[name](1_000_000, random_state=1).X
        records = X.head(100).to_dict("records")
        for n_samples in TRAINING_SIZES:
            trial = TABLES[name](n_samples)
            rule = QLearner().fit(trial.X, trial.y)
            rule.predict(records)
            batch = measure_cpu_time(rule.predict, X, budget=1)[1]
            single = measure_cpu_time(predict_each, rule, records, budget=0.3)[1]
            print(
                f"{name:14} {X.shape[1]:7} {n_samples:14,} {batch:16.2f} "
                f"{1e3 * single / len(records):15.2f}",
                flush=True,
            )
