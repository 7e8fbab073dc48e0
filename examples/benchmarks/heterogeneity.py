"""Measure the size, power and coverage of evaluate_heterogeneity, on simulated trials.

- size: under constant effects, the rejections of the global test, the data sets with a
  false modifier, and the coverage of the average effects and the GATES.
- power: the rejections of the global test and of grf's test_calibration. In every other
  replicate, the modifiers gain no main effect from the treatment.
- coverage: under varying effects, the coverage of the average effects and the GATES,
  and the data sets with a false modifier, for the families where those are known.

`--model default` is ``QLearner()``. `--model ridge`, a quadratic ridge regression that
is cross-fitted in NumPy, is about 100 times as fast.

Usage: python examples/benchmarks/heterogeneity.py size 400 [--model default]
"""

import argparse
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from heterogeneity_families import HOLDOUT_FAMILIES, NULL_FAMILIES, TUNING_FAMILIES
from heterogeneity_grf import compute_grf_p_value

from skitr import QLearner, TreatmentData
from skitr.evaluation.effect_study import EffectStudy
from skitr.evaluation.heterogeneity.fit import HeterogeneityFit
from skitr.evaluation.heterogeneity.predictions import PredictedEffects
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.evaluation_set import EvaluationSet
from skitr.resampling.folds import make_k_fold
from skitr.utils.parallel import Workers

# The column indices on which the effect depends, in families of independent columns.
TRUE_MODIFIERS = {"one threshold": {1}, "curved": {3}, "two conditions": {0, 3}}


def cross_fit_ridge(study, n_repeats, seed):
    """Fit shared linear and quadratic terms, and linear terms for each arm."""
    data, cv = study.data, make_k_fold(study.data, seed, n_repeats=n_repeats)
    X = pd.get_dummies(study.X).to_numpy(float)
    X = (X - X.mean(axis=0)) / X.std(axis=0).clip(1e-9)
    shared = np.hstack([X, 0.3 * (X**2 - 1).clip(max=6)])
    per_arm = np.column_stack([np.full(len(X), 100), 0.3 * X])
    arms = np.eye(len(data.arms))
    designs = np.array([np.hstack([shared, np.kron(row, per_arm)]) for row in arms])
    received = designs[data.arm, np.arange(len(X))]
    gram = received.T @ received + 10 * np.eye(received.shape[1])
    predictions = np.empty((n_repeats, len(X), len(arms)))
    for repeat, (fold,) in cv.held_out:
        test = cv.assignments[repeat] == fold
        moments = (data.outcome * ~test) @ received
        own = received[test].T @ received[test]
        predictions[repeat, test] = (
            designs[:, test] @ np.linalg.solve(gram - own, moments)
        ).T
    nuisance = NuisanceEstimates(data, predictions.mean(axis=0))
    effects = predictions - predictions[..., :1]
    by_arm = [
        PredictedEffects(nuisance, arm, 0, effects[..., arm], cv.assignments)
        for arm in study.treated_arms
    ]
    return HeterogeneityFit(study, nuisance, by_arm, predictions.argmax(axis=2), seed)


def fit_trial(trial, name, seed, options):
    """Cross-fit the model; the default model's fits are cached by name and seed."""
    workers, path = Workers(verbose=False), None
    if options.cache_directory and options.model == "default":
        path = options.cache_directory / f"{name}-{options.repeats}-{seed}.pickle"
    if path and path.exists():
        return replace(pickle.loads(path.read_bytes()), n_draws=options.draws)
    X, y, complete = EvaluationSet.from_rows(trial.X, trial.y, workers)
    study = EffectStudy(X, y, TreatmentData.from_target(complete), 0)
    if options.model == "ridge":
        fit = cross_fit_ridge(study, options.repeats, seed)
    else:
        rule = QLearner()
        fit = HeterogeneityFit.from_study(
            study, rule, rule, options.repeats, seed, workers
        )
    if path:
        path.write_bytes(pickle.dumps(fit))
    return replace(fit, n_draws=options.draws)


def measure_errors(fit, trial, true_modifiers):
    """Return whether a modifier is false, and the coverage of the intervals."""

    def compute_coverage(table, truth):
        return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).mean()

    found = {k for k, p in fit.compute_modifier_p_values().items() if p <= 0.05}
    # Each replicate checks the GATES of one arm, in turn.
    effects = fit.effects[fit.seed % len(fit.effects)]
    truth = trial.effects[:, effects.arm]
    by_group = [(shares * truth).sum() / shares.sum() for shares in effects.groups]
    average_truth = trial.effects[:, 1:].mean(axis=0)
    return {
        "false modifier": bool(found - true_modifiers),
        "average covered": compute_coverage(
            fit.tabulate_average_effects(), average_truth
        ),
        "GATES covered": compute_coverage(effects.tabulate_gates(), by_group),
    }


def measure_size(name, family, seed, options):
    trial = family.simulate_trial(seed)
    fit = fit_trial(trial, f"null {name}", seed, options)
    return {
        "global test": fit.compute_global_p_value() <= 0.05,
        "calibration test": (fit.calibration["p_value"] <= 0.05).mean(),
    } | measure_errors(fit, trial, set())


def measure_power(name, family, seed, options):
    trial = family.simulate_trial(seed, is_centered=seed % 2)
    record = {}
    if options.trees:
        p_value = compute_grf_p_value(trial, options.trees, options.cache_directory)
        record["grf"] = p_value <= 0.05
    rejects = fit_trial(trial, name, seed, options).compute_global_p_value() <= 0.05
    kind = "no main effect" if seed % 2 else "main effect"
    return record | {"skitr": rejects, kind: rejects}


def measure_coverage(name, family, seed, options):
    trial = family.simulate_trial(seed, is_centered=seed % 2)
    fit = fit_trial(trial, name, seed, options)
    return measure_errors(fit, trial, TRUE_MODIFIERS[name])


TASKS = {
    "size": (measure_size, NULL_FAMILIES),
    "power": (measure_power, TUNING_FAMILIES | HOLDOUT_FAMILIES),
    "coverage": (measure_coverage, {k: TUNING_FAMILIES[k] for k in TRUE_MODIFIERS}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("replicates", type=int)
    parser.add_argument("--model", choices=["ridge", "default"], default="ridge")
    parser.add_argument("--families", nargs="+", help="names; by default all")
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--draws", type=int, default=399, help="of the bootstrap")
    parser.add_argument("--trees", type=int, default=2_000, help="of grf; 0 omits it")
    parser.add_argument("--cache-directory", type=Path)
    options = parser.parse_args()
    measure, families = TASKS[options.task]
    seeds = range(options.first_seed, options.first_seed + options.replicates)
    rows = {}
    for name in options.families or families:
        records = [measure(name, families[name], seed, options) for seed in seeds]
        rows[name] = 100 * pd.DataFrame(records).astype(float).mean()
        print(name, rows[name].round(1).to_dict(), flush=True)
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
