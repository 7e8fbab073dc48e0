"""Measure the default compare_rules against its three speed targets.

- actg175: CPU time, against one grf multi_arm_causal_forest with its defaults and
  known propensities. It needs an `Rscript` on the PATH that has grf.
- hillstrom: CPU time, against the source tree of skitr 0.2.0 in --baseline-directory.
- million: wall-clock time and peak memory on a million simulated rows, from scale.py.

The data directory has actg175.csv, from the R package speff2trial, and hillstrom.csv,
from Kevin Hillstrom's MineThatData e-mail challenge. Each measurement runs in a new
process, after a small comparison that loads the compiled code.

Usage: python examples/benchmarks/comparison_speed.py [part ...] --data-directory PATH
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from comparison_time import ACTG175_COVARIATES
lazy from scale import run_in_subprocess

from skitr import compare_rules, make_target
from skitr.datasets import make_scenario

PARTS = ["actg175", "hillstrom", "million"]
N_ROUNDS = 3
GRF_PROGRAM = """
arguments <- commandArgs(trailingOnly = TRUE)
trial <- read.csv(arguments[1])
invisible(loadNamespace("grf"))
seconds <- system.time(grf::multi_arm_causal_forest(
  as.matrix(trial[arguments[-1]]), trial$cd420 - trial$cd40, factor(trial$arms),
  W.hat = rep(0.25, 4), num.threads = 1, seed = 0
))
cat(seconds[["user.self"]] + seconds[["sys.self"]])
"""


def load_trial(path):
    df = pd.read_csv(path)
    if path.stem == "actg175":
        y = make_target(df["cd420"] - df["cd40"], df["arms"], propensity="randomized")
        return df[ACTG175_COVARIATES.split()], y
    y = make_target(df["visit"], df["segment"], propensity="randomized")
    return df.drop(columns=["segment", "visit", "conversion", "spend"]), y


def print_comparison_seconds(path):
    warmup_trial = make_scenario("lines", 60)
    compare_rules(warmup_trial.X, warmup_trial.y, n_repeats=2, verbose=False)
    X, y = load_trial(path)
    start = time.process_time()
    result = compare_rules(X, y, verbose=False)
    print(time.process_time() - start)
    value = result.table["value"].iloc[0]
    print(
        f"  {result.best_name}: {value:.4g}, p = {result.p_value:.3g}", file=sys.stderr
    )


def measure_skitr_seconds(path, source_directory=None):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if source_directory:
        environment["PYTHONPATH"] = str(source_directory)
    command = [sys.executable, __file__, "--trial-path", path]
    return float(subprocess.check_output(command, env=environment))


def measure_grf_seconds(path):
    command = ["Rscript", "-", path, *ACTG175_COVARIATES.split()]
    return float(subprocess.check_output(command, input=GRF_PROGRAM, text=True))


def benchmark_actg175(arguments):
    path = arguments.data_directory / "actg175.csv"
    rounds = [
        (measure_skitr_seconds(path), measure_grf_seconds(path))
        for _ in range(arguments.rounds)
    ]
    seconds, grf_seconds = np.median(rounds, axis=0)
    print(
        f"ACTG175: {seconds:.2f} s of CPU, grf {grf_seconds:.2f} s, ratio "
        f"{seconds / grf_seconds:.2f} (target: at most 1; goal: 0.5)"
    )


def benchmark_hillstrom(arguments):
    path = arguments.data_directory / "hillstrom.csv"
    seconds = measure_skitr_seconds(path)
    print(f"Hillstrom: {seconds:.1f} s of CPU", flush=True)
    if arguments.baseline_directory:
        baseline_seconds = measure_skitr_seconds(path, arguments.baseline_directory)
        print(
            f"  0.2.0: {baseline_seconds:.1f} s, {baseline_seconds / seconds:.1f} "
            "times as long (target: at least 4)"
        )


def benchmark_million(arguments):
    run = run_in_subprocess("compare", 1_000_000)
    print(
        f"A million rows: {run['clock']:.1f} s by the clock (target: under 90), "
        f"{run['cpu']:.1f} s of CPU, {run['peak'] / 1e9:.2f} GB, "
        f"regret {run['regret']:.4f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--data-directory", type=Path, default=Path())
    parser.add_argument("--baseline-directory", type=Path)
    parser.add_argument("--rounds", type=int, default=N_ROUNDS, help="for actg175")
    parser.add_argument("--trial-path", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.trial_path:
        print_comparison_seconds(arguments.trial_path)
    else:
        benchmarks = [benchmark_actg175, benchmark_hillstrom, benchmark_million]
        for part, benchmark in zip(PARTS, benchmarks, strict=True):
            if part in (arguments.parts or PARTS):
                benchmark(arguments)
