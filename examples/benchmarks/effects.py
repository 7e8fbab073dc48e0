"""Measure the error and the 95% intervals of QLearner's CATE, beside grf's.

Root PEHE is the root mean squared error of the CATE on new rows. The interval score is
the width plus 40 times the distance by which the interval misses the true CATE. The
comparison needs an `Rscript` on the PATH that has grf. On observational data, both
estimate the propensity with their defaults. The stress families have censored and
missing outcomes, and need --no-grf.

Usage: python examples/benchmarks/effects.py [--families holdout] [--cache-directory D]
"""

import argparse
import hashlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from effects_families import (
    FINAL_FAMILIES,
    HOLDOUT_FAMILIES,
    STRESS_FAMILIES,
    TUNING_FAMILIES,
)
from scipy.special import ndtri

from skitr import QLearner, estimate_propensity, make_target

FAMILIES = {
    "tuning": TUNING_FAMILIES,
    "holdout": HOLDOUT_FAMILIES,
    "stress": STRESS_FAMILIES,
    "final": FINAL_FAMILIES,
    "all": TUNING_FAMILIES | HOLDOUT_FAMILIES,
}


def fit_rule(study, model=None):
    """Fit a QLearner, with estimated propensities unless the study is randomized."""
    propensity = "randomized"
    if not study.is_randomized:
        propensity = estimate_propensity(study.X, study.arm, verbose=False)
    y = make_target(
        study.outcome,
        study.arm,
        propensity=propensity,
        groups=study.groups,
        missing="at_random",
    )
    return QLearner(model).fit(study.X, y)


def predict_skitr(study, model):
    """Return the effects on the test rows, and their lower and upper bounds."""
    rule = fit_rule(study, model)
    effects = rule.predict_effects(study.X_test, reference=0)
    bounds = rule.predict_effect_interval(study.X_test, reference=0)
    return [values[:, 1] for values in (effects, *bounds)]


def predict_grf(study, cache_directory):
    """Return the same as `predict_skitr`; the output is cached by the data's hash."""
    train = np.column_stack([study.outcome, study.arm, study.X])
    key = hashlib.sha256(train.astype(np.float32).tobytes()).hexdigest()[:16]
    with tempfile.TemporaryDirectory() as data_directory:
        path = Path(cache_directory or data_directory, f"{key}.txt")
        if not path.exists():
            for name, table in ("train", train), ("test", study.X_test):
                np.savetxt(Path(data_directory, f"{name}.csv"), table, "%.9g", ",")
            design = "randomized" if study.is_randomized else "observational"
            script = Path(__file__).with_suffix(".R")
            command = ["Rscript", script, data_directory, design]
            output = subprocess.run(command, capture_output=True, check=True).stdout
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(output)
        effects, variances = np.loadtxt(path).reshape(2, -1)
    margins = ndtri(0.975) * np.sqrt(variances)
    return effects, effects - margins, effects + margins


def score_predictions(truth, effects, low, high):
    distances = np.maximum(low - truth, truth - high).clip(0)
    return {
        "root PEHE": np.sqrt(np.mean((effects - truth) ** 2)),
        "coverage": np.mean(distances == 0),
        "interval score": np.mean(high - low + 40 * distances),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--families", choices=FAMILIES, default="all")
    parser.add_argument("--replicates", type=int, default=4)
    parser.add_argument("--model", help="a built-in model's name, such as linear")
    parser.add_argument("--cache-directory", type=Path, help="for grf's output")
    parser.add_argument("--no-grf", action="store_true")
    options = parser.parse_args()
    records = []
    for name, family in FAMILIES[options.families].items():
        for seed in range(options.replicates):
            study = family.simulate_study(seed)
            results = {"skitr": predict_skitr(study, options.model)}
            if not options.no_grf:
                results["grf"] = predict_grf(study, options.cache_directory)
            for method, predictions in results.items():
                scores = score_predictions(study.effects, *predictions)
                records.append({"family": name, "method": method} | scores)
    table = pd.DataFrame(records).pivot_table(
        index="family", columns="method", sort=False
    )
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
