"""Measure the meta-learners and StackedRule beside econml's and causalml's learners.

- speed: CPU time with the same LightGBM models and folds, alone and in a leaderboard.
- accuracy: root PEHE of the defaults on the simulated families of effects_families.py.
- hillstrom: the out-of-fold Qini coefficient for visits, on two folds of hillstrom.csv
  (Kevin Hillstrom's MineThatData e-mail challenge).

--peer-python is an interpreter that has econml, causalml and LightGBM. scale.py
measures the memory at a million rows.

Usage: python examples/benchmarks/meta_learners.py PART [--peer-python PATH]
           [--data-directory D] [--cache-directory D] [--families holdout]
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from effects_families import HOLDOUT_FAMILIES, TUNING_FAMILIES
from lightgbm import LGBMRegressor

from skitr import (
    ArmKFold,
    DRLearner,
    QLearner,
    RLearner,
    StackedRule,
    XLearner,
    compare_rules,
    cross_val_effects,
    estimate_propensity,
    make_target,
    metrics,
)
from skitr.resampling.fit_cache import FitCache

FAMILIES = {"tuning": TUNING_FAMILIES, "holdout": HOLDOUT_FAMILIES}
DEFAULT_LEARNERS = {"DR": DRLearner(), "R": RLearner(), "X": XLearner()}


def run_peers(function_name, jobs, options, *, use_cache=True):
    """Call a function of meta_learners_peers.py with each job's keyword arguments."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (use_cache and options.cache_directory) or temporary_directory
        output_path = Path(directory, f"{joblib.hash((function_name, jobs))}.pickle")
        if not output_path.exists():
            output_path.parent.mkdir(parents=True, exist_ok=True)
            input_path = Path(temporary_directory, "input.pickle")
            input_path.write_bytes(pickle.dumps((function_name, jobs)))
            script = Path(__file__).with_name("meta_learners_peers.py")
            command = [options.peer_python, script, input_path, output_path]
            subprocess.run(command, check=True)
        return pickle.loads(output_path.read_bytes())


def make_job(X, arm, outcome, train, test):
    return {
        "X": X[train],
        "arm": arm[train],
        "outcome": outcome[train],
        "X_test": X[test],
    }


def measure_seconds(function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def benchmark_speed(options):
    rng, n, cv = np.random.default_rng(0), options.rows, 5
    X, arm = rng.normal(size=(n, 10)), rng.integers(2, size=n)
    outcome = np.sin(X[:, 0]) + X[:, 1] + arm * X[:, 2].clip(0) + rng.normal(size=n)
    y = make_target(outcome, arm, propensity={1: 0.5})
    model = LGBMRegressor(n_jobs=1, verbose=-1)
    splits = list(ArmKFold(cv).split(X, y))

    def fit_and_predict(rule):
        for train, test in splits:
            rule.fit(X[train], y[train]).predict_effects(X[test], reference=0)

    # econml's DRLearner fits one outcome model to both arms, and so does this one.
    alone = {
        "T": QLearner(model),
        "DR": DRLearner(model, outcome_model=QLearner(model, "joint"), cv=cv),
        "R": RLearner(model, outcome_model=model, cv=cv),
        "X": XLearner(model, outcome_model=model),
    }
    alone["T"].fit(X, y)
    seconds = {
        ("skitr", k): measure_seconds(fit_and_predict, r) for k, r in alone.items()
    }

    shared = {"outcome_model": QLearner(model, options.structure)}
    rules = {
        "T": QLearner(model, options.structure),
        "DR": DRLearner(model, cv=cv, **shared),
        "R": RLearner(model, cv=cv, **shared),
        "X": XLearner(model, **shared),
    }
    shared |= {"cv": cv, "verbose": False}
    leaderboards = {
        "compare_rules": measure_seconds(
            compare_rules, X, y, rules, **shared | {"cv": splits}
        ),
        "StackedRule": measure_seconds(StackedRule(rules, **shared).fit, X, y),
    }

    refit = np.arange(n), np.arange(1)
    jobs = [make_job(X, arm, outcome, *s) | {"cv": cv} for s in [*splits, refit]]
    *by_fold, refits = map(
        pd.Series, run_peers("time_learners", jobs, options, use_cache=False)
    )
    table = pd.concat([pd.Series(seconds), sum(by_fold)]).unstack()
    print(f"CPU seconds for {cv} folds of {n:,} rows:\n{table.round(2)}\n")
    # The stack refits every member on all rows; compare_rules refits only the best.
    totals = table.drop("skitr").sum(axis=1)
    totals = {
        "compare_rules": totals + refits.unstack().mean(axis=1),
        "StackedRule": totals + refits.unstack().sum(axis=1),
    }
    speedups = pd.DataFrame(totals) / pd.Series(leaderboards)
    print(f"Seconds per leaderboard:\n{pd.Series(leaderboards).round(2)}\n")
    print(f"Times faster than the peers' (target: 2):\n{speedups.round(2)}")


def predict_with_defaults(study):
    """Return the effects of the default stack, its members and the meta-learners."""
    propensity = "randomized"
    if not study.is_randomized:
        propensity = estimate_propensity(study.X, study.arm, verbose=False)
    cache = FitCache(
        study.X, make_target(study.outcome, study.arm, propensity=propensity)
    )
    rules = {"stack": cache.fit(StackedRule(verbose=False))}
    rules |= rules["stack"].rules_
    rules |= {name: cache.fit(rule) for name, rule in DEFAULT_LEARNERS.items()}
    return {
        name: rule.predict_effects(study.X_test, reference=0)[:, 1:]
        for name, rule in rules.items()
    }


def benchmark_accuracy(options):
    studies = [
        (name, family.simulate_study(seed))
        for seed in range(options.replicates)
        for name, family in FAMILIES[options.families].items()
    ]
    fields = "X", "arm", "outcome", "X_test", "is_randomized"
    jobs = [{field: getattr(study, field) for field in fields} for _, study in studies]
    peers, records = run_peers("predict_with_all_peers", jobs, options), []
    for (name, study), predictions in zip(studies, peers, strict=True):
        errors = {
            method: np.sqrt(np.mean((effects[:, 0] - study.effects) ** 2))
            for method, effects in (predict_with_defaults(study) | predictions).items()
        }
        records.append(pd.Series(errors, name=name))
        print(name, records[-1].round(3).tolist(), file=sys.stderr, flush=True)
    table = pd.DataFrame(records).groupby(level=0, sort=False).mean()
    means, members = table.mean(), list(dict(StackedRule.default_members()))
    best_peer = means[list(peers[0])].idxmin()
    ratios = table["stack"] / table[members].min(axis=1)
    table = table[["stack", *members, *DEFAULT_LEARNERS, best_peer]]
    print(table.assign(over_best_member=ratios).round(3).to_string())
    print(f"\nMean root PEHE:\n{means.round(3).to_string()}\n")
    print(
        f"The stack over each family's best member (target: 1.05): {ratios.mean():.3f} "
        f"on average, {ratios.max():.3f} at most, and within the target in "
        f"{(ratios <= 1.05).sum()} of {len(ratios)} families.\n"
        f"Over {best_peer} (target: 0.6): {means['stack'] / means[best_peer]:.3f}"
    )


def benchmark_hillstrom(options):
    df = pd.read_csv(options.data_directory / "hillstrom.csv")
    X = df.drop(columns=["segment", "visit", "conversion", "spend"])
    arm = df["segment"].map({"No E-Mail": 0, "Mens E-Mail": 1, "Womens E-Mail": 2})
    y = make_target(df["visit"], arm, propensity="randomized")
    splits = list(ArmKFold(2).split(X, y))
    arrays = pd.get_dummies(X).to_numpy(float), arm.to_numpy(), y["outcome"].copy()
    jobs = [make_job(*arrays, *split) | {"is_randomized": True} for split in splits]
    by_fold = run_peers("predict_with_all_peers", jobs, options)
    order = np.argsort(np.concatenate([test for _, test in splits]))
    effects = {
        name: np.insert(
            np.vstack([fold[name] for fold in by_fold])[order], 0, 0, axis=1
        )
        for name in by_fold[0]
    }
    stack = StackedRule(verbose=False)
    effects["stack"] = cross_val_effects(stack, X, y, reference=0, cv=splits)
    campaigns = {"men's": [0, 1], "women's": [0, 2], "both": [0, 1, 2]}
    for campaign, arms in campaigns.items():
        rows = arm.isin(arms).to_numpy()
        target = make_target(df["visit"][rows], arm[rows], propensity="randomized")
        curves = {
            name: metrics.evaluate_uplift(target, scores[rows][:, arms], reference=0)
            for name, scores in effects.items()
        }
        qini = pd.Series(
            {k: c.metrics.loc["qini", "estimate"] for k, c in curves.items()}
        )
        best_peer = qini.drop("stack").idxmax()
        difference = curves["stack"].compare(curves[best_peer]).loc["qini"]
        print(
            f"Qini, {campaign}:\n{qini.round(5).to_string()}\nThe stack minus "
            f"{best_peer}: {difference['estimate']:.5f}, with the paired standard "
            f"error {difference['std_error']:.5f}\n"
        )


BENCHMARKS = {
    "speed": benchmark_speed,
    "accuracy": benchmark_accuracy,
    "hillstrom": benchmark_hillstrom,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=BENCHMARKS)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--data-directory", type=Path)
    parser.add_argument("--cache-directory", type=Path, help="for the peers' effects")
    parser.add_argument("--families", choices=FAMILIES, default="holdout")
    parser.add_argument("--replicates", type=int, default=2)
    parser.add_argument("--rows", type=int, default=10_000, help="for the speed")
    parser.add_argument("--structure", default="per_arm", help="of the leaderboard")
    options = parser.parse_args()
    BENCHMARKS[options.part](options)


if __name__ == "__main__":
    main()
