"""Multi-stage rules on the simulated SMART: gain, coverage, test size and time.

The arguments select parts (default: all): gain, coverage, size, time.
"""

import sys
import time

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import GridSearchCV
from timing import measure_cpu_time, measure_unit_seconds

from skitr import (
    ArmKFold,
    DecisionList,
    JackknifeValueScorer,
    MultiStageRule,
    QLearner,
    ResidualWeightedLearner,
    compare_rules,
    evaluate_rule,
    make_stage_target,
    make_target,
)
from skitr.datasets import make_smart

N_SAMPLES = 1000
N_REPLICATES = 200
POPULATION_SEED = 10_000


class LeastSquares(RegressorMixin, BaseEstimator):
    """Ordinary least squares, fast enough for hundreds of replicates."""

    def fit(self, X, y):
        """Solve for the coefficients."""
        self.coef_ = np.linalg.lstsq(self._build_design_matrix(X), y)[0]
        return self

    def predict(self, X):
        """Return the expected outcomes."""
        return self._build_design_matrix(X) @ self.coef_

    def _build_design_matrix(self, X):
        # Non-float columns are constant among subjects with the same available arms.
        return np.column_stack([np.ones(len(X)), X.select_dtypes(float).to_numpy()])


def fit_myopic_regime(trial, regime):
    """Optimize stage 1 for the stage-1 outcome only; use `regime` at stage 2."""
    X = trial.X
    y = make_target(X["early_gain"], X["first_arm"], propensity="randomized")
    first_stage_rule = QLearner().fit(X[trial.stages[0].covariates], y)
    return lambda history, stage: (
        first_stage_rule.predict(history)
        if stage == 1
        else regime.predict(history, stage)
    )


def benchmark_gain():
    print(f"Share of the possible gain over the best fixed sequence, n = {N_SAMPLES:,}")
    settings = [
        ("QLearner()", QLearner(), 0, 20),
        ("QLearner(), 12 useless covariates", QLearner(), 12, 8),
        ("DecisionList()", DecisionList(), 0, 8),
        ("ResidualWeightedLearner()", ResidualWeightedLearner(), 0, 8),
    ]
    for name, rule, n_noise, n_trials in settings:
        population = make_smart(20_000, n_noise=n_noise, random_state=POPULATION_SEED)
        trials = [
            make_smart(N_SAMPLES, n_noise=n_noise, random_state=k)
            for k in range(n_trials)
        ]
        regimes = [MultiStageRule(rule).fit(trial.X, trial.y) for trial in trials]
        print_gain(name, map(population.share_of_gain, regimes), "at least 90%")
        if name == "QLearner()":
            rules = map(fit_myopic_regime, trials, regimes, strict=True)
            print_gain("myopic", map(population.share_of_gain, rules), "visibly less")


def print_gain(name, gain_fractions, target):
    gain_fractions = list(gain_fractions)
    print(
        f"  {name}: mean {np.mean(gain_fractions):.1%}, "
        f"least {min(gain_fractions):.1%} "
        f"({len(gain_fractions)} trials; target: {target})"
    )


def benchmark_coverage(seeds=range(500)):
    population = make_smart(50_000, random_state=POPULATION_SEED)
    model = QLearner(LeastSquares())
    regime, covered = MultiStageRule(model), {}
    options = {"outcome_model": model, "n_repeats": 2, "verbose": False}
    for seed in seeds:
        trial = make_smart(N_SAMPLES, random_state=seed)
        table = compare_rules(trial.X, trial.y, {"rule": regime}, **options).table
        row, fitted = table.loc["rule"], regime.fit(trial.X, trial.y)
        wald_interval = row["value"] + row["std_error"] * np.array([-1.96, 1.96])
        intervals = {
            "doubly robust, compare_rules": (row["ci_low"], row["ci_high"]),
            "doubly robust, 1.96 standard errors": wald_interval,
        }
        # The jackknife is slower, so the weighted values get fewer trials.
        if seed < N_REPLICATES:
            test_trial = make_smart(N_SAMPLES, random_state=seed + N_REPLICATES)
            estimate = evaluate_rule(fitted, test_trial.X, test_trial.y)
            intervals["weighted, new data"] = estimate.confidence_interval()
            scorer = JackknifeValueScorer(regime, n_repeats=0, verbose=False)
            scorer.fit(trial.X, trial.y)
            intervals["weighted, jackknife, n_repeats=0"] = scorer.confidence_interval()
        truth = population.true_value(fitted)
        for name, (low, high) in intervals.items():
            covered.setdefault(name, []).append((low <= truth <= high, high - low))
    print("Coverage of the fitted regime's true value (target: at least 93%)")
    for name, results in covered.items():
        coverage_rate, width = np.mean(results, axis=0)
        print(
            f"  {name}: {coverage_rate:.1%}, width {width:.2f} ({len(results)} trials)"
        )


def benchmark_type_i_error():
    model, p_values = QLearner(LeastSquares()), []
    for seed in range(N_REPLICATES // 2):
        trial, rng = make_smart(300, random_state=seed), np.random.default_rng(seed)
        X = trial.X.assign(
            early_gain=rng.normal(size=300), late_gain=rng.normal(trial.X["severity"])
        )
        y = make_stage_target(X, trial.stages, propensity="randomized")
        rules = {"rule": MultiStageRule(model)}
        options = {"outcome_model": model, "n_repeats": 2, "verbose": False}
        p_values.append(compare_rules(X, y, rules, **options).p_value)
    rate = np.mean(np.array(p_values) <= 0.05)
    print(f"Rejections when no arm matters, n = 300, {len(p_values)} trials:")
    print(f"  {rate:.1%} (target: at most 5%)")


def benchmark_interfaces():
    unit, small, large = (
        measure_unit_seconds(),
        make_smart(N_SAMPLES),
        make_smart(200_000),
    )
    linear = MultiStageRule([QLearner("linear"), QLearner("linear")])
    fitted = MultiStageRule(QLearner("linear")).fit(small.X, small.y)
    search = GridSearchCV(linear, {"stage2__random_state": [0, 1]}, cv=ArmKFold())
    jobs = {
        "default fit, n = 1,000": lambda: MultiStageRule().fit(small.X, small.y),
        "linear fit, n = 1,000": lambda: linear.fit(small.X, small.y),
        "linear GridSearchCV of 2": lambda: search.fit(small.X, small.y),
        "linear jackknife": lambda: JackknifeValueScorer(linear, verbose=False).fit(
            small.X, small.y
        ),
        "default compare_rules, n_repeats=2": lambda: compare_rules(
            small.X, small.y, n_repeats=2, verbose=False
        ),
        "predict stage 2, one row": lambda: fitted.predict(small.X[:1], stage=2),
        "target, n = 200,000": lambda: make_stage_target(
            large.X, large.stages, propensity="randomized"
        ),
        "linear fit, n = 200,000": lambda: linear.fit(large.X, large.y),
        "predict stage 2, n = 200,000": lambda: fitted.predict(large.X, stage=2),
        "evaluate_rule, n = 200,000": lambda: evaluate_rule(fitted, large.X, large.y),
    }
    for name, job in jobs.items():
        seconds = measure_cpu_time(job, budget=0.2)[1]
        print(f"  {name}: {seconds:.3f} s, {seconds / unit:.2f} units")


PARTS = {
    "gain": benchmark_gain,
    "coverage": benchmark_coverage,
    "size": benchmark_type_i_error,
    "time": benchmark_interfaces,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        start = time.process_time()
        PARTS[part]()
        print(f"({time.process_time() - start:.0f} CPU seconds)", flush=True)
