"""Measure BART's speed, memory and agreement with reference packages, against targets.

The main fit is the "steps" scenario with 343 subjects, 15 covariates and two arm
dummies: 500 trees, 500 burn-in and 5,000 kept draws. Given the path of an Rscript that
has dbarts, this times dbarts on the same data; otherwise it uses a recorded time.

Usage: python examples/benchmarks/bart.py [path/to/Rscript]
"""

import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time, measure_unit_seconds

from skitr import BARTRegressor, JackknifeValueScorer, QLearner
from skitr.datasets import make_scenario

FULL_SIZE_MODEL = BARTRegressor(500, n_draws=5_000, n_burn_in=500, verbose=False)
DBARTS_RECORDED_UNITS = 12.6
ORACLE_DIRECTORY = Path(__file__).parents[2] / "tests" / "regressors" / "oracles"
# The fastest dbarts configuration: it stores no trees, so it cannot predict new rows.
DBARTS_PROGRAM = """
data <- as.matrix(read.csv(file("stdin")))
fit_bart <- function() dbarts::bart(data[, -1], data[, 1], ntree = 500, nskip = 500,
                                    ndpost = 5000, verbose = FALSE)
invisible(loadNamespace("dbarts"))
cat(median(replicate(3, sum(system.time(fit_bart())[1:2]))))
"""


def make_design_matrix(n_rows):
    trial = make_scenario("steps", n_rows, n_noise=12)
    arm = trial.y["treatment"]
    return trial.X.assign(arm1=1.0 * (arm == 1), arm2=1.0 * (arm == 2)), trial


def time_dbarts(rscript, X, y):
    table = pd.DataFrame(np.column_stack([y, X])).to_csv(index=False)
    command = [rscript, "-e", DBARTS_PROGRAM]
    return float(subprocess.check_output(command, input=table, text=True))


def measure_peak_megabytes(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report_full_size_fit(rscript):
    X, trial = make_design_matrix(343)
    y = trial.y["outcome"]
    BARTRegressor(2, verbose=False).fit(X, y).predict_interval(X, kind="predictive")
    unit = measure_unit_seconds()
    model, seconds = measure_cpu_time(clone(FULL_SIZE_MODEL).fit, X, y)
    baseline = time_dbarts(rscript, X, y) if rscript else DBARTS_RECORDED_UNITS * unit
    print(f"one fit: {seconds:.2f} s = {seconds / unit:.2f} units (target: under 3)")
    print(
        f"dbarts ({'run here' if rscript else 'recorded'}): {baseline:.2f} s, "
        f"{baseline / seconds:.1f} times as long (target: 2 or more)"
    )

    def predict_outcome_interval(rows):
        return model.predict_interval(rows, kind="predictive")

    for name, method in [
        ("posterior mean", model.predict),
        ("interval for the mean", model.predict_interval),
        ("predictive interval", predict_outcome_interval),
    ]:
        print(f"{name}, 343 rows: {measure_cpu_time(method, X, budget=0.5)[1]:.3f} s")

    pickle_mb = len(pickle.dumps(model)) / 1e6
    print(f"memory in MB (target: well under 100); pickle: {pickle_mb:.0f}")
    print(f"  fit: {measure_peak_megabytes(clone(FULL_SIZE_MODEL).fit, X, y):.0f}")
    for method, n_rows in [(model.predict, 50_000), (model.predict_interval, 5_000)]:
        peak = pickle_mb + measure_peak_megabytes(method, make_design_matrix(n_rows)[0])
        print(f"  {method.__name__}, {n_rows:,} rows, model included: {peak:.0f}")

    scorer = JackknifeValueScorer(
        QLearner(FULL_SIZE_MODEL, "joint"), n_repeats=0, verbose=False
    )
    seconds = measure_cpu_time(scorer.fit, trial.X, trial.y)[1]
    print(f"jackknife ({scorer.method_}): {seconds:.1f} s = {seconds / unit:.0f} units")


def report_scaling():
    print("\ndefault settings\n   rows  input  fit (s)  predict (s)")
    for n_rows in [50, 1_000, 10_000, 100_000]:
        X, trial = make_design_matrix(n_rows)
        for name, table in [("frame", X), ("array", X.to_numpy())]:
            fit = BARTRegressor(verbose=False).fit
            model, seconds = measure_cpu_time(
                fit, table, trial.y["outcome"], budget=0.3
            )
            predict = measure_cpu_time(model.predict, table, budget=0.1)[1]
            print(f"{n_rows:7,}  {name}  {seconds:7.3f}  {predict:11.3f}")


def summarize_posterior(X, y, X_new):
    model = BARTRegressor(n_draws=10_000, n_burn_in=1_000, verbose=False).fit(X, y)
    summary = pd.DataFrame({"mean": model.predict(X_new)})
    for kind in ["mean", "predictive"]:
        bounds = model.predict_interval(X_new, 0.9, kind=kind)
        summary[[f"{kind}_low", f"{kind}_high"]] = bounds
    return summary


def report_agreement():
    print("\nheld-out rows and 90% intervals (target: agree with dbarts and stochtree)")
    report, data = {}, pd.read_csv(ORACLE_DIRECTORY / "bart_data.csv")
    for problem, table in data.groupby("problem"):
        X, train = table.filter(regex="^x"), table["train"] == 1
        test = table[~train].reset_index()
        fits = {"skitr": summarize_posterior(X[train], table["y"][train], X[~train])}
        for package in ["dbarts", "stochtree"]:
            stored = pd.read_csv(ORACLE_DIRECTORY / f"bart_{package}.csv")
            fits[package] = stored[stored["problem"] == problem].reset_index()
        for name, fit in fits.items():
            row = report[problem, name] = {}
            for label, reference in [
                ("RMSE", test["truth"]),
                ("RMS from dbarts", fits["dbarts"]["mean"]),
                ("from stochtree", fits["stochtree"]["mean"]),
            ]:
                row[label] = np.sqrt(np.mean((fit["mean"] - reference) ** 2))
            for kind, column in [("mean", "truth"), ("predictive", "y")]:
                low, high = fit[f"{kind}_low"], fit[f"{kind}_high"]
                row[f"{kind} width"] = (high - low).mean()
                row[f"{kind} coverage"] = test[column].between(low, high).mean()
    print(pd.DataFrame(report).T.round(2).to_string())


if __name__ == "__main__":
    with threadpool_limits(1):
        report_full_size_fit(sys.argv[1] if len(sys.argv) > 1 else None)
        report_scaling()
        report_agreement()
