"""Time evaluate_heterogeneity on ACTG175 and Hillstrom, and print its summaries.

ACTG175 is from the R package speff2trial, and Hillstrom from Kevin Hillstrom's
MineThatData e-mail challenge (2008). Times are CPU seconds with the default settings.

Usage: python examples/benchmarks/heterogeneity_trials.py --data-directory D [name ...]
"""

import argparse
import time
from pathlib import Path

from comparison_speed import load_trial

from skitr import evaluate_heterogeneity
from skitr.datasets import make_scenario

# Each analysis has a file, a reference arm, and any arm to leave out.
ANALYSES = {
    "actg175": ("actg175.csv", 0, None),
    "hillstrom": ("hillstrom.csv", "No E-Mail", None),
    "womens": ("hillstrom.csv", "No E-Mail", "Mens E-Mail"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("analyses", nargs="*", choices=ANALYSES)
    parser.add_argument("--data-directory", type=Path, required=True)
    options = parser.parse_args()
    warmup = make_scenario("lines", 60)
    evaluate_heterogeneity(warmup.X, warmup.y, reference=0, n_repeats=2, verbose=False)
    for name in options.analyses or ANALYSES:
        file_name, reference, omitted_arm = ANALYSES[name]
        X, y = load_trial(options.data_directory / file_name)
        rows = y["treatment"] != omitted_arm
        start = time.process_time()
        result = evaluate_heterogeneity(
            X[rows], y[rows], reference=reference, verbose=False
        )
        seconds = time.process_time() - start
        print(f"{name}: {seconds:.1f} s\n\n{result}\n", flush=True)


if __name__ == "__main__":
    main()
