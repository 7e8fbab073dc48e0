"""Time the super learner against other stackers, and the nested R² and importance.

All use ten folds and one thread. Pass the path of an Rscript that has the SuperLearner
package to time that too; it runs the mean and least squares, as in the first row.

Usage: python examples/benchmarks/stacking.py [part ...] [--rscript PATH]
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from mlxtend.regressor import StackingCVRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
)
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time, measure_unit_seconds

from skitr import (
    CompositeOutcome,
    SuperLearner,
    cross_validate_composite,
    variable_importance,
)
from skitr.datasets import make_birth_cohort, make_knee_trial

LIBRARIES = {
    "mean, least squares": [DummyRegressor(), LinearRegression()],
    "four linear": [LinearRegression(), Ridge(), Lasso(0.1), ElasticNet(0.1)],
    "scaled linear": [
        make_pipeline(StandardScaler(), m) for m in (Ridge(), Lasso(0.1))
    ],
    "trees, neighbors": [
        RandomForestRegressor(20, max_features=0.3, min_samples_leaf=5),
        DecisionTreeRegressor(max_depth=4),
        KNeighborsRegressor(),
    ],
}
TREE_LIBRARIES = {
    "forest, histogram boosting": [
        RandomForestRegressor(random_state=0),
        HistGradientBoostingRegressor(),
    ],
    "small forest, exact boosting": [
        RandomForestRegressor(max_features=0.3, min_samples_leaf=5, random_state=0),
        GradientBoostingRegressor(random_state=0),
    ],
}
R_PROGRAM = """
suppressMessages(library(SuperLearner))
d <- read.csv(commandArgs(TRUE))
members <- c("SL.mean", "SL.lm")
fit <- function() SuperLearner(d$y, d[names(d) != "y"], SL.library = members)
cat(median(replicate(5, sum(system.time(fit())[1:2]))))
"""


def time_r_super_learner(rscript, X, y):
    with tempfile.TemporaryDirectory() as directory:
        data, program = Path(directory, "data.csv"), Path(directory, "fit.R")
        X.assign(y=y).to_csv(data, index=False)
        program.write_text(R_PROGRAM)
        return float(subprocess.check_output([rscript, program, data]))


def benchmark_stackers(rscript=None):
    print("members               rows  skitr (s) sklearn mlxtend       R (x slower)")
    for name, models in LIBRARIES.items():
        members = [(f"m{k}", model) for k, model in enumerate(models)]
        for n in [343, 2_166] if "trees" in name else [343, 2_166, 50_000]:
            cohort = make_birth_cohort(n)
            X, y = cohort.X, cohort.Y["math"]
            final = LinearRegression(positive=True, fit_intercept=False)
            stacks = [
                SuperLearner(members, verbose=False),
                StackingRegressor(members, final, cv=10),
                StackingCVRegressor(models, final, cv=10, random_state=0),
            ]
            # Interleaved runs distribute any drift in CPU speed over all three.
            rounds = [
                [
                    measure_cpu_time(s.fit, X.to_numpy(), y.to_numpy(), budget=0.2)[1]
                    for s in stacks
                ]
                for _ in range(9)
            ]
            skitr_seconds, *peer_seconds = np.median(rounds, axis=0)
            if rscript and name.startswith("mean"):
                peer_seconds.append(time_r_super_learner(rscript, X, y))
            ratios = "".join(f"{peer / skitr_seconds:8.2f}" for peer in peer_seconds)
            print(f"{name:19} {n:6} {skitr_seconds:10.4f}{ratios}", flush=True)


def benchmark_tree_stackers():
    cohort = make_birth_cohort(5_343)
    X, y = cohort.X.to_numpy(), cohort.Y["math"].to_numpy()
    final = LinearRegression(positive=True, fit_intercept=False)
    for name, models in TREE_LIBRARIES.items():
        members = [(f"m{k}", model) for k, model in enumerate(models)]
        SuperLearner(members, cv=2).fit(X[:30], y[:30])  # loads compiled code
        for stack in SuperLearner(members), StackingRegressor(members, final, cv=10):
            seconds = measure_cpu_time(stack.fit, X[:343], y[:343], budget=0)[1]
            error = np.mean(np.square(stack.predict(X[343:]) - y[343:]))
            label = f"{name}, {type(stack).__name__}"
            print(f"{label}: {seconds:.2f} s, test MSE {error:.4g}", flush=True)


def benchmark_composite():
    trial = make_knee_trial(500, random_state=7)
    Y = trial.frame.drop(columns=[*trial.X.columns, "arm"])
    SuperLearner(cv=2).fit(trial.X, Y["pain"]).predict(trial.X)  # loads compiled code
    for criterion in ["r2", "standardized"]:
        composite = CompositeOutcome(criterion=criterion, verbose=False)
        seconds = measure_cpu_time(composite.fit, trial.X, Y, budget=0)[1]
        weights = composite.standardized_weights_.round(3)
        print(f"{criterion}, {Y.shape[1]} outcomes: {seconds:.2f} s, weights {weights}")


def benchmark_nesting():
    unit, cohort = measure_unit_seconds(), make_birth_cohort()
    for name in ["mean, least squares", "four linear"]:
        members = [(f"m{k}", model) for k, model in enumerate(LIBRARIES[name])]
        composite = CompositeOutcome(SuperLearner(members), verbose=False)
        for function in (cross_validate_composite, variable_importance):
            seconds = measure_cpu_time(function, composite, cohort.X, cohort.Y)[1]
            label = f"{function.__name__}, {name}"
            print(f"{label}: {seconds:.2f} s, {seconds / unit:.2f} units")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--rscript")
    arguments = parser.parse_args()
    parts = {
        "stackers": partial(benchmark_stackers, arguments.rscript),
        "trees": benchmark_tree_stackers,
        "composite": benchmark_composite,
        "nesting": benchmark_nesting,
    }
    with threadpool_limits(1):
        for name in arguments.parts or parts:
            parts[name]()
