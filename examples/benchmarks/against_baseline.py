"""Time slow jobs in this version and in the source tree of an earlier one, in CPU time.

- jackknife: the full library's jackknife on the knee trial. The target ratio is 0.5.
- composite: the default CompositeOutcome on 7 outcomes and 500 rows. The target is 0.2.

Each version runs in its own process, and both start together, so that they meet a
similar load. A small fit first loads the compiled code, and the time of any compilation
that remains is subtracted.

Usage: python examples/benchmarks/against_baseline.py [job ...]
           [--baseline-directory PATH]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from numba.core import event

import skitr
from skitr.datasets import make_knee_trial


class CompilationTimer(event.Listener):
    """Sums the CPU time of numba's outermost compilations."""

    seconds, depth = 0.0, 0

    def on_start(self, _):
        """Start timing, unless this compilation is nested."""
        self.seconds -= 0 if self.depth else time.process_time()
        self.depth += 1

    def on_end(self, _):
        """Stop timing, unless this compilation is nested."""
        self.depth -= 1
        self.seconds += 0 if self.depth else time.process_time()


def run_jackknife():
    trial, rules = make_knee_trial(), skitr.candidate_rules("full")
    options = {"method": "jackknife", "n_repeats": 0, "n_jobs": 1, "verbose": False}
    result = skitr.compare_rules(trial.X, trial.y, rules, **options)
    values = result.table.loc[list(rules), "jackknife_value"]
    return f"mean value {values.mean():.2f}, ridge {values['ridge']:.2f}"


def run_composite():
    train, test = make_knee_trial(500, random_state=7), make_knee_trial(random_state=8)
    names = train.frame.columns.drop([*train.X.columns, "arm"])
    composite = skitr.CompositeOutcome(verbose=False).fit(train.X, train.frame[names])
    return f"held-out R2 {composite.score(test.X, test.frame[names]):.4f}"


JOBS = {"jackknife": run_jackknife, "composite": run_composite}


def print_job_seconds(name):
    trial = make_knee_trial(60)
    skitr.SuperLearner(cv=2).fit(trial.X, trial.y["outcome"]).predict(trial.X)
    with event.install_listener("numba:compile", CompilationTimer()) as compilation:
        start = time.process_time()
        accuracy = JOBS[name]()
        seconds = time.process_time() - start - compilation.seconds
    print(f"{seconds:.1f} s, {accuracy} (and {compilation.seconds:.1f} s to compile)")


def compare_versions(name, baseline_directory):
    directories = [Path(skitr.__file__).parents[1], baseline_directory]
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, name],
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(directory)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for directory in directories
    ]
    current, baseline = (process.communicate()[0].strip() for process in processes)
    print(f"{name}\n  current:  {current}\n  baseline: {baseline}")
    ratio = float(current.split()[0]) / float(baseline.split()[0])
    print(f"  ratio: {ratio:.3f}, or {1 / ratio:.1f} times faster", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=JOBS)
    parser.add_argument("--baseline-directory", type=Path)
    arguments = parser.parse_args()
    for job_name in arguments.jobs or JOBS:
        if arguments.baseline_directory:
            compare_versions(job_name, arguments.baseline_directory)
        else:
            print_job_seconds(job_name)
