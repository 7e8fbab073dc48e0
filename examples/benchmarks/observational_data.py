"""Bias and coverage under confounding, positivity false positives, and run time.

Each replicate is a simulated study of 1,000 subjects. The values of the three arms and
of a fixed guideline are checked against those in a population of two million. Coverage
is for value +- 1.96 standard errors; "as reported" is for all of compare_rules' own
intervals at once.

Usage: python examples/benchmarks/observational_data.py [part [replicates]]
The parts are adequate, intervals, defaults, alarms and time.
"""

import sys

import numpy as np
import pandas as pd
from causaldata import nhefs_complete
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from timing import measure_cpu_time, measure_unit_seconds

from skitr import (
    JackknifeValueScorer,
    QLearner,
    UnavailableArmError,
    check_overlap,
    compare_rules,
    estimate_propensity,
    evaluate_rule,
    make_target,
)
from skitr.datasets import make_observational_study


def apply_guideline(X):
    return np.where(np.asarray(X)[:, 1] > 5, "surgery", "drug")


def make_constant_rule(arm):
    return lambda X: np.full(len(X), arm)


RULES = {"guideline": apply_guideline} | {
    f"always {arm}": make_constant_rule(arm)
    for arm in ("drug", "surgery", "usual care")
}


def encode_features(X):
    return pd.get_dummies(X, drop_first=True).to_numpy(float)


def run_replicate(seed, parametric):
    study = make_observational_study(random_state=seed)
    X = encode_features(study.X) if parametric else study.X
    outcome, arm = study.frame["recovery"], study.frame["arm"]
    logistic = LogisticRegression(solver="newton-cholesky") if parametric else None
    propensity = estimate_propensity(X, arm, estimator=logistic, verbose=False)
    table = compare_rules(
        X,
        make_target(outcome, arm, propensity=propensity),
        {"guideline": apply_guideline},
        outcome_model=QLearner(LinearRegression()) if parametric else None,
        n_repeats=2,
        verbose=False,
    ).table.loc[list(RULES)]
    y_unadjusted = make_target(outcome, arm, propensity="randomized")
    naive = [evaluate_rule(rule, X, y_unadjusted) for rule in RULES.values()]
    return [
        *table[["value", "std_error", "ci_low", "ci_high"]].to_numpy().T,
        [estimate.value for estimate in naive],
        [estimate.std_error for estimate in naive],
    ]


def benchmark_coverage(n_replicates, parametric):
    population = make_observational_study(2_000_000)
    severe = population.X["severity"] > 5
    means = population.arm_means
    truth = np.array(
        [means["surgery"].where(severe, means["drug"]).mean(), *means.mean()]
    )
    runs = [run_replicate(seed, parametric) for seed in range(1, n_replicates + 1)]
    value, std_error, low, high, naive, naive_std_error = np.transpose(runs, (1, 0, 2))
    models = "logistic and linear" if parametric else "default"
    print(f"{n_replicates} replicates, {models} models")
    for title, estimates, std_errors in [
        ("Doubly robust (target: no bias, coverage >= 93%)", value, std_error),
        ("Naive (target: biased, low coverage)", naive, naive_std_error),
    ]:
        columns = {
            "bias": estimates.mean(axis=0) - truth,
            "its error": estimates.std(axis=0, ddof=1) / np.sqrt(n_replicates),
            "spread": estimates.std(axis=0, ddof=1),
            "std_error": std_errors.mean(axis=0),
            "coverage": (np.abs(estimates - truth) <= 1.96 * std_errors).mean(axis=0),
        }
        print(title, pd.DataFrame(columns, list(RULES)).round(3), sep="\n")
    simultaneous_coverage = ((low <= truth) & (truth <= high)).all(axis=1).mean()
    print(f"Doubly robust, as reported: {simultaneous_coverage:.1%}\n", flush=True)


def benchmark_reported_intervals(n_replicates=400):
    """Print the coverage of each evaluator's interval, with logistic propensities."""
    population = make_observational_study(200_000)
    X_new, means = encode_features(population.X), population.arm_means

    def compute_true_value(arms):
        columns = means.columns.get_indexer(arms)
        return means.to_numpy()[np.arange(len(arms)), columns].mean()

    truth = {name: compute_true_value(rule(X_new)) for name, rule in RULES.items()}
    logistic = LogisticRegression(solver="newton-cholesky")
    learner, records = QLearner(LinearRegression()), []
    for seed in range(1, n_replicates + 1):
        study = make_observational_study(random_state=seed)
        X, arm = encode_features(study.X), study.frame["arm"]
        propensity = estimate_propensity(X, arm, estimator=logistic, verbose=False)
        y = make_target(study.frame["recovery"], arm, propensity=propensity)
        record = {}
        for name, rule in RULES.items():
            low, high = evaluate_rule(rule, X, y).confidence_interval()
            record[f"evaluate_rule, {name}"] = low <= truth[name] <= high
        scorer = JackknifeValueScorer(learner, verbose=False).fit(X, y)
        learned = compute_true_value(scorer.predict(X_new[:20_000]))
        low, high = scorer.confidence_interval()
        record["jackknife"] = low <= learned <= high
        rules = {"learned": learner, "guideline": apply_guideline}
        table = compare_rules(
            X, y, rules, outcome_model=learner, n_repeats=2, verbose=False
        ).table
        values = pd.Series(truth | {"learned": learned})[table.index]
        is_covered = values.between(table["ci_low"], table["ci_high"])
        records.append(record | {"compare_rules, all rows": is_covered.all()})
    print(f"Coverage in {n_replicates} replicates (target: at least 0.93)")
    print(pd.DataFrame(records).mean().round(3).to_string(), flush=True)


def benchmark_positivity_check(n_replicates=200):
    """Print the rate of UnavailableArmError, with and without a true violation."""
    designs = {
        f"log-odds {coefficient} x": lambda x, coefficient=coefficient: expit(
            coefficient * x
        )
        for coefficient in (0, 1, 2, 3)
    } | {"never above x = 1.28": lambda x: expit(x / 2) * (x < 1.28)}
    rates = {}
    for name, compute_propensity in designs.items():
        for n in (300, 1_000, 5_000):
            error_count = 0
            for seed in range(1000, 1000 + n_replicates):
                rng = np.random.default_rng(seed)
                X = rng.normal(size=(n, 3))
                arm = rng.random(n) < compute_propensity(X[:, 0])
                try:
                    check_overlap(X, arm, "randomized")
                except UnavailableArmError:
                    error_count += 1
            rates.setdefault(name, {})[n] = error_count / n_replicates
    print("Share of studies refused, by size", pd.DataFrame(rates).T, sep="\n")


def benchmark_speed(max_rows=100_000):
    df = nhefs_complete.load_pandas().data
    names = "sex race age education wt71 smokeintensity smokeyrs exercise active"
    cases = {"nhefs (target: a few seconds)": (df[names.split()], df["qsmk"])}
    for n in (10_000, max_rows):
        study = make_observational_study(n)
        noise = np.random.default_rng(0).normal(size=(n, 15))
        X = study.X.join(pd.DataFrame(noise).add_prefix("noise"))
        cases[f"{n:,} x 20, three arms"] = X, study.frame["arm"]
    unit = measure_unit_seconds()
    for name, (X, arm) in cases.items():
        propensity, fit_seconds = measure_cpu_time(estimate_propensity, X, arm)
        check_seconds = measure_cpu_time(check_overlap, X, arm, propensity, budget=0.1)[
            1
        ]
        print(
            f"{name}: estimate_propensity {fit_seconds:.1f} s "
            f"({fit_seconds / unit:.1f} units), check_overlap {check_seconds:.2f} s"
        )


PARTS = {
    "adequate": lambda n=1000: benchmark_coverage(n, parametric=True),
    "intervals": benchmark_reported_intervals,
    "defaults": lambda n=60: benchmark_coverage(n, parametric=False),
    "alarms": benchmark_positivity_check,
    "time": benchmark_speed,
}

if __name__ == "__main__":
    for part in sys.argv[1:2] or PARTS:
        PARTS[part](*map(int, sys.argv[2:]))
