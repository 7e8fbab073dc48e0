"""Three estimands for the error of a linear classifier, which can differ.

They are the error of the classifier fitted to this sample, that of the best one (least
squares with unlimited data), and the average over samples. The data are simulated,
after Kosorok, Freeman, Leete and Jiang (2021), and each fit's error is exact.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifier

from skitr import adaptive_interval, estimate_learning_curve, projection_interval
from skitr.datasets import make_mixture

N_REPLICATES = 2000


def summarize_errors(n, delta):
    """Summarize the true error of least squares in N_REPLICATES samples of size n."""
    data = make_mixture(N_REPLICATES * n, delta=delta)
    x, y = data.X["x"].to_numpy().reshape(-1, n), data.y.reshape(-1, n)
    slope = ((x - x.mean(axis=1, keepdims=True)) * y).mean(axis=1) / x.var(axis=1)
    errors = data.linear_error(y.mean(axis=1) - slope * x.mean(axis=1), slope)
    low, high = np.quantile(errors, [0.1, 0.9])
    return {
        "n": n,
        "delta": delta,
        "best": data.best_error,
        "average": errors.mean(),
        "fitted: 10%": low,
        "90%": high,
        "SD": errors.std(),
    }


for title, compute_delta in {
    "delta = 0.25: the three errors meet as n grows.": lambda n: 0.25,
    "delta = 0: the fitted classifier's error never settles. The best line is zero,\n"
    "so all rows tie: its error is 1/2, or 0 if a tie is not counted as a mistake.": (
        lambda n: 0
    ),
    "delta = 1 / sqrt(n): the best rule is well defined, yet the fitted errors stay\n"
    "far from it, and their average nears it only as delta vanishes.": lambda n: (
        n**-0.5
    ),
}.items():
    table = pd.DataFrame(
        [summarize_errors(n, compute_delta(n)) for n in (100, 400, 1600)]
    )
    print(title, table.round(3).to_string(index=False), sep="\n", end="\n\n")

data = make_mixture(400, delta=400**-0.5)
interval = adaptive_interval(data.X, data.y)
print("From one sample of 400 rows, each has its own interval.\n")
print(interval.summary(), f"\nTruth: {data.true_error(interval.rule):.3f}\n")
print(projection_interval(data.X, data.y).summary())
print(f"Truth: {data.best_error:.3f}\n")
curve = estimate_learning_curve(RidgeClassifier(), data.X, data.y, train_sizes=[100])
print(curve.summary(), f"\nTruth: {summarize_errors(100, data.delta)['average']:.3f}")
