"""Run the 23 rules of the full library on the simulated knee trial, and time it.

Usage: python examples/benchmarks/full_library.py [n_repeats [n_jobs]]

With n_repeats 0, the default here, only the jackknife runs.
"""

import sys
import time

from timing import measure_unit_seconds

from skitr import candidate_rules, compare_rules
from skitr.datasets import make_knee_trial


def main(n_repeats=0, n_jobs=1):
    trial, unit = make_knee_trial(), measure_unit_seconds()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = compare_rules(
        trial.X,
        trial.y,
        candidate_rules("full"),
        method="jackknife",
        n_repeats=n_repeats,
        n_jobs=n_jobs,
    )
    seconds = time.perf_counter() - start
    cpu_seconds = time.process_time() - cpu_start
    print(result.summary(), result.table["jackknife_method"].to_string(), sep="\n\n")
    print(f"\n{seconds:.0f} s by the clock, or {seconds / unit:.0f} units")
    if n_jobs == 1:
        print(f"{cpu_seconds:.0f} CPU seconds, or {cpu_seconds / unit:.0f} units")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
