"""Simulate the data on which the BART oracles are fitted.

Run this in its directory, then bart_dbarts.R and bart_stochtree.py.
"""

import numpy as np
import pandas as pd

N_TRAIN, N_TEST = 200, 150


def compute_friedman_mean(x):
    sine_term = 10 * np.sin(np.pi * x[0] * x[1])
    return sine_term + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[5]


def compute_steps_mean(x):
    return 4 * (x[0] + x[1]) + 2 * x[5] * np.sign(x[0] - x[1])


def main():
    rng = np.random.default_rng(2024)
    tables = []
    for problem, compute_mean in [
        ("friedman", compute_friedman_mean),
        ("steps", compute_steps_mean),
    ]:
        x = rng.random((6, N_TRAIN + N_TEST)).round(3)
        x[5] = x[5].round()
        table = pd.DataFrame(x.T, columns=[f"x{j}" for j in range(6)])
        table["truth"] = compute_mean(x)
        table["y"] = table["truth"] + rng.normal(size=len(table))
        table["train"] = (table.index < N_TRAIN).astype(int)
        tables.append(table.assign(problem=problem))
    pd.concat(tables).round(3).to_csv("bart_data.csv", index=False)


if __name__ == "__main__":
    main()
