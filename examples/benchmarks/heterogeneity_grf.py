"""Run grf's test_calibration, or find the amplitudes at which it has 50% power.

It needs an `Rscript` on the PATH that has grf.

Usage: python examples/benchmarks/heterogeneity_grf.py
"""

import hashlib
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from heterogeneity_families import HOLDOUT_FAMILIES, TUNING_FAMILIES

_PILOT_SEEDS = range(1_000_000, 1_000_012)


@cache
def start_grf_process():
    """Start one R process for all requests; it ends with this process."""
    command = ["Rscript", Path(__file__).with_suffix(".R")]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)


def compute_grf_p_value(trial, n_trees=2_000, cache_directory=None):
    """Return the p-value, which is cached by the data's hash."""
    X = pd.get_dummies(trial.X).to_numpy(float)
    table = np.column_stack([trial.y["outcome"], trial.y["treatment"], X])
    key = hashlib.sha256(table.astype(np.float32).tobytes()).hexdigest()[:16]
    with tempfile.TemporaryDirectory() as data_directory:
        path = Path(cache_directory or data_directory, f"{key}-{n_trees}.txt")
        if not path.exists():
            np.savetxt(f"{data_directory}/trial.csv", table, "%.9g", ",")
            process = start_grf_process()
            print(f"{data_directory}/trial.csv {n_trees}", file=process.stdin)
            p_value = float(process.stdout.readline())
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(p_value))
        return float(path.read_text())


def find_amplitude(family):
    """Find the amplitude with a median p-value of 0.05, by Robbins-Monro steps."""
    for index, seed in enumerate(_PILOT_SEEDS):
        p_value = compute_grf_p_value(family.simulate_trial(seed), n_trees=500)
        error = np.clip(np.log(max(p_value, 1e-9) / 0.05), -2, 2)
        amplitude = family.amplitude * np.exp(0.45 * error / (index + 3))
        family = replace(family, amplitude=amplitude)
    return family.amplitude


if __name__ == "__main__":
    for name, family in (TUNING_FAMILIES | HOLDOUT_FAMILIES).items():
        print(f"{name}: {find_amplitude(family):.2f}", flush=True)
