"""Compare the regret of QLearner() with five peers' on many families of trials.

The peers take an hour, so their regrets are cached in the given JSON file, and a
second run computes only the missing families. peers.py lists their dependencies.

Usage: python examples/benchmarks/against_peers.py regrets.json [part ...]
The parts are tuned-on, held-back and speed.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from families import HOLDOUT_FAMILIES, TUNING_FAMILIES
from peers import PEERS, fit_policy_forest
from timing import measure_cpu_time

from skitr import QLearner, make_target

FAMILY_SETS = {"tuned-on": TUNING_FAMILIES, "held-back": HOLDOUT_FAMILIES}
FIRST_SEED = 1_000


def get_seeds(family):
    return range(FIRST_SEED, FIRST_SEED + (8 if family.n < 10_000 else 3))


def fit_default_rule(dataset):
    y = make_target(
        dataset.outcome, dataset.arm, propensity=dict(enumerate(dataset.propensities))
    )
    return QLearner().fit(dataset.X, y)


def load_peer_regrets(name, family, path):
    """Return each peer's mean regret, computing and caching it on a cache miss."""
    cached = json.loads(path.read_text()) if path.exists() else {}
    if name not in cached:
        datasets = [family.simulate_dataset(seed) for seed in get_seeds(family)]
        cached[name] = {
            peer: [dataset.compute_regret(recommend(dataset)) for dataset in datasets]
            for peer, recommend in PEERS.items()
        }
        path.write_text(json.dumps(cached))
    return {peer: np.mean(regrets) for peer, regrets in cached[name].items()}


def compare_regret(set_name, path):
    rows = {}
    for name, family in FAMILY_SETS[set_name].items():
        datasets = map(family.simulate_dataset, get_seeds(family))
        regrets = [
            dataset.compute_regret(fit_default_rule(dataset).predict(dataset.X_new))
            for dataset in datasets
        ]
        rows[name] = {"skitr": np.mean(regrets)} | load_peer_regrets(name, family, path)
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    table["to best peer"] = table["skitr"] / table[list(PEERS)].min(axis=1)
    print(f"{set_name}: regret in SDs of the noise; the mean's target ratio is 0.7")
    print(table.round(3).to_string(), end="\n\n", flush=True)


def compare_speed():
    for fit in (fit_default_rule, fit_policy_forest):
        fit(replace(TUNING_FAMILIES["trees"], n=200).simulate_dataset(0))
    cases = [("trees", 400), ("five arms", 400), ("many linear effects", 400)]
    for name, n in [*cases, ("trees", 20_000), ("weak uplift", 20_000)]:
        dataset = replace(TUNING_FAMILIES[name], n=n).simulate_dataset(FIRST_SEED)
        skitr_seconds, peer_seconds = (
            measure_cpu_time(fit, dataset)[1]
            for fit in (fit_default_rule, fit_policy_forest)
        )
        print(
            f"{name}, {n:,} rows: {skitr_seconds:.2f} s, "
            f"{peer_seconds / skitr_seconds:.1f} times as fast as "
            f"the policy forest (target: {1 if n == 400 else 5})"
        )


def main(path, *parts):
    for part in parts or [*FAMILY_SETS, "speed"]:
        if part == "speed":
            compare_speed()
        else:
            compare_regret(part, Path(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
