"""Timing utilities for the benchmarks."""

import time

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from skitr.datasets import make_scenario


def measure_cpu_time(function, *arguments, budget=2.0):
    """Repeat a call for `budget` CPU seconds; return its result and median CPU time."""
    seconds = []
    while not seconds or sum(seconds) < budget:
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
    return result, float(np.median(seconds))


def measure_unit_seconds():
    """Time the forest fit that serves as the unit for comparing across machines."""
    trial = make_scenario("steps", 343, n_noise=12)
    design = np.column_stack([trial.X, trial.y["treatment"][:, None] == [1, 2]])
    forest = RandomForestRegressor(500, max_features=1 / 3, min_samples_leaf=3)
    return measure_cpu_time(forest.fit, design, trial.y["outcome"])[1]
