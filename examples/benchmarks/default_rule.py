"""Measure the regret and fitting time of QLearner() on the four scenarios.

Regret is the optimal value minus the rule's, on 10,000 new subjects, averaged
over the four scenarios.

Usage: python examples/benchmarks/default_rule.py
"""

import numpy as np
from timing import measure_cpu_time

from skitr import QLearner
from skitr.datasets import SCENARIOS, make_scenario

# (n_samples, n_features, replicates per scenario)
SIZES = [(400, 3, 50), (343, 15, 50), (2_000, 15, 3), (20_000, 15, 3)]
FIRST_SEED = 1_000


def main():
    print("subjects  covariates  regret  std error  fit (CPU s)")
    for n, p, n_replicates in SIZES:
        regrets, seconds = np.empty((2, len(SCENARIOS), n_replicates))
        for k, name in enumerate(SCENARIOS):
            population = make_scenario(name, 10_000, n_noise=p - 3)
            for j in range(n_replicates):
                trial = make_scenario(
                    name, n, n_noise=p - 3, random_state=FIRST_SEED + j
                )
                rule, seconds[k, j] = measure_cpu_time(
                    QLearner().fit, trial.X, trial.y, budget=0
                )
                regrets[k, j] = population.regret(rule)
        std_error = regrets.mean(axis=0).std(ddof=1) / np.sqrt(n_replicates)
        fit_seconds = np.median(seconds)
        print(
            f"{n:8,} {p:11} {regrets.mean():7.3f} {std_error:10.3f} {fit_seconds:12.2f}"
        )


if __name__ == "__main__":
    main()
