"""Time the jackknife's shortcuts against a naive loop of refits.

The data are the "steps" scenario with 343 subjects and 15 covariates. The naive loop
uses only scikit-learn: for each subject it fits a regressor per arm on the other
subjects. The forest's loop takes several minutes.

Usage: python examples/benchmarks/jackknife_shortcuts.py [model ...]
"""

import sys

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time

from skitr import JackknifeValueScorer, QLearner
from skitr.datasets import make_scenario

MODELS = {
    "ridge": Ridge(),
    "kernel_ridge": KernelRidge(kernel="rbf"),
    "lasso": Lasso(0.1),
    "forest": RandomForestRegressor(
        500, max_features=1 / 3, min_samples_leaf=3, random_state=0
    ),
}


def predict_leave_one_out(model, X, outcome, arm):
    indexer = getattr(X, "iloc", X)
    recommended = []
    for row in range(len(X)):
        train_mask = np.arange(len(X)) != row
        fits = [
            clone(model).fit(indexer[rows], outcome[rows])
            for rows in (train_mask & (arm == a) for a in range(3))
        ]
        recommended.append(np.argmax([fit.predict(indexer[[row]])[0] for fit in fits]))
    return np.array(recommended)


def main(names):
    trial = make_scenario("steps", 343, n_noise=12)
    y = trial.y
    print("model        input  loop (s)  skitr (s)  ratio  same arm")
    for name in names:
        model = MODELS[name]
        scorer = JackknifeValueScorer(QLearner(model), n_repeats=0, verbose=False)
        inputs = {"array": trial.X.to_numpy(), "frame": trial.X}
        # A frame hardly changes the forest's times, and its loop is slow.
        for input_type in ["array"] if name == "forest" else inputs:
            X = inputs[input_type]
            expected, loop_seconds = measure_cpu_time(
                predict_leave_one_out, model, X, y["outcome"], y["treatment"]
            )
            _, shortcut_seconds = measure_cpu_time(scorer.fit, X, y)
            agreement = np.mean(scorer.recommendations_ == expected)
            print(
                f"{name:12} {input_type} {loop_seconds:9.2f} {shortcut_seconds:10.4f} "
                f"{loop_seconds / shortcut_seconds:6.0f} {agreement:9.1%}",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:] or MODELS)
