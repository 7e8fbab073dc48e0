"""Measure the wall-clock time and peak memory of large jobs, each in a new process.

The data are the simulated "lines" scenario as a frame, with 20 covariates and three
arms. Memory is that of the whole process tree, the data included. Each job first runs
on a few rows, so that JIT compilation is not timed.

Usage: python examples/benchmarks/scale.py [job ...] [--rows 100000 1000000]
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from sklearn.linear_model import Ridge

from skitr import (
    DecisionList,
    DRLearner,
    JackknifeValueScorer,
    QLearner,
    ResidualWeightedLearner,
    RLearner,
    StackedRule,
    TunedKernelRidge,
    XLearner,
    compare_rules,
)
from skitr.data.treatment_data import TreatmentData
from skitr.datasets import make_scenario
from skitr.resampling.cross_fitting import cross_fit
from skitr.resampling.folds import make_k_fold
from skitr.utils.parallel import Workers

SIZES = [100_000, 1_000_000]
KERNEL_SIZES = [20_000, 200_000]


def select_best_rule(X, y):
    return compare_rules(X, y, verbose=False).best_rule


def cross_fit_rules(X, y):
    """Cross-fit a decision list with a linear Q-learner, and RWL, on five folds."""
    rules = {
        "list": DecisionList(QLearner("linear"), 4),
        "RWL": ResidualWeightedLearner(),
    }
    cv = make_k_fold(TreatmentData.from_target(y), seed=0)
    cross_fit(rules, X, y, cv=cv, workers=Workers(verbose=False))


# name: (function, row counts, target at the largest row count)
JOBS = {
    "q-learner": (QLearner().fit, SIZES, "60 s"),
    "dr-learner": (DRLearner().fit, SIZES, "any time"),
    "r-learner": (RLearner().fit, SIZES, "any time"),
    "x-learner": (XLearner().fit, SIZES, "any time"),
    "stack": (StackedRule(verbose=False).fit, SIZES, "any time"),
    "list": (DecisionList().fit, SIZES, "60 s"),
    "rwl": (ResidualWeightedLearner().fit, SIZES, "60 s"),
    "ridge-jackknife": (
        JackknifeValueScorer(QLearner(Ridge()), verbose=False).fit,
        SIZES,
        "seconds",
    ),
    "five-folds": (cross_fit_rules, SIZES, "40 s"),
    "compare": (select_best_rule, SIZES, "90 s"),
    "kernel-rwl": (ResidualWeightedLearner("rbf").fit, KERNEL_SIZES, "low rank"),
    "kernel-ridge": (QLearner(TunedKernelRidge()).fit, KERNEL_SIZES, "low rank"),
}


def run_in_process(name, n_rows):
    function, warmup_trial = JOBS[name][0], make_scenario("lines", 100)
    function(warmup_trial.X, warmup_trial.y)
    trial = make_scenario("lines", n_rows, n_noise=17, random_state=11)
    start, cpu_start = time.perf_counter(), time.process_time()
    rule = function(trial.X, trial.y)
    measurements = {
        "clock": time.perf_counter() - start,
        "cpu": time.process_time() - cpu_start,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
    }
    if rule is not None:
        population = make_scenario("lines", 50_000, n_noise=17, random_state=12)
        measurements["regret"] = population.optimal_value - population.true_value(rule)
    print(json.dumps(measurements))


def run_in_subprocess(name, n_rows):
    command = [sys.executable, __file__, name, "--rows", str(n_rows), "--here"]
    peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            with suppress(psutil.Error):
                processes = [child, *child.children(recursive=True)]
                peak_bytes = max(
                    peak_bytes, sum(process.memory_info().rss for process in processes)
                )
            time.sleep(0.25)
        if child.returncode:
            sys.exit(f"{name} failed on {n_rows:,} rows.")
        measurements = json.loads(child.stdout.read())
    return measurements | {"peak": max(peak_bytes, measurements["peak"])}


def benchmark_job(name, sizes):
    _, default_sizes, target = JOBS[name]
    print(f"{name} (target at {default_sizes[-1]:,} rows: {target}, within 4 GB)")
    runs = {}
    for n_rows in sizes or default_sizes:
        runs[n_rows] = run = run_in_subprocess(name, n_rows)
        regret = f", regret {run['regret']:.4f}" if "regret" in run else ""
        print(
            f"  {n_rows:>9,} rows: {run['clock']:.1f} s by the clock, "
            f"{run['cpu']:.1f} s of CPU, {run['peak'] / 1e9:.2f} GB{regret}",
            flush=True,
        )
        if smaller_run := runs.get(n_rows / 10):
            wall_ratio, cpu_ratio = (
                run[key] / smaller_run[key] for key in ("clock", "cpu")
            )
            print(
                f"  grows {wall_ratio:.1f} times, {cpu_ratio:.1f} in CPU "
                "(target: at most 13)"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown jobs {sorted(unknown)}; choose from {list(JOBS)}")
    for job in arguments.jobs or JOBS:
        if arguments.here:
            run_in_process(job, *arguments.rows)
        else:
            benchmark_job(job, arguments.rows)
