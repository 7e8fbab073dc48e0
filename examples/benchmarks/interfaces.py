"""Time each public estimator and function through the interfaces that users call.

Times are CPU seconds. The data are the simulated knee trial, as a mixed frame and as
an encoded array. A search has two settings and three folds, and a jackknife no
repeats. Entries above their row limit are reported as skipped; --all runs them too.
Multi-stage rules need other data, and stages.py times them. Entries that take a
treatment target also run with simulated censoring, missing outcomes and sampling
weights; those that reject such a target print their error. A job that exceeds
--timeout is interrupted, and is not run on more rows.

Usage: python examples/benchmarks/interfaces.py [name ...] [--rows 50 500] [--all]
           [--targets complete censored missing weighted] [--inputs frame array]
           [--timeout SECONDS]
"""

import argparse
import compileall
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from timing import measure_cpu_time

import skitr
from skitr import datasets
from skitr.metrics import qini_score
from skitr.utils.parallel import Workers

SIZES = [50, 500, 5_000, 100_000]
TARGET_TYPES = ["complete", "censored", "missing", "weighted"]
INPUT_TYPES = ["frame", "array"]
REFERENCE = "diet"
LINEAR = skitr.QLearner("linear")
RIDGE = make_pipeline(skitr.TableEncoder(), Ridge())
STACK = skitr.SuperLearner([("ridge", RIDGE), ("net", skitr.TunedElasticNet())], cv=3)
COMPOSITE = skitr.CompositeOutcome(RIDGE, cv=3)
SCREENED = make_pipeline(
    skitr.TableEncoder(), skitr.OnOutcome(SelectKBest(f_regression, k=5)), LINEAR
)

# name: (estimator, target attribute, max rows to fit, max rows to search or jackknife)
ESTIMATORS = {
    "FixedRule": (skitr.FixedRule(), "y", 100_000, 100_000),
    "QLearner": (skitr.QLearner(), "y", 100_000, 500),
    "QLearner-linear": (LINEAR, "y", 100_000, 100_000),
    "QLearner-ridge": (skitr.QLearner(RIDGE), "y", 100_000, 500),
    "DecisionList": (skitr.DecisionList(), "y", 100_000, 500),
    "ResidualWeightedLearner": (skitr.ResidualWeightedLearner(), "y", 100_000, 5_000),
    "ResidualWeightedLearner-rbf": (
        skitr.ResidualWeightedLearner("rbf"),
        "y",
        5_000,
        50,
    ),
    "QLearner-forest": (skitr.QLearner("forest"), "y", 100_000, 500),
    "DRLearner": (skitr.DRLearner(), "y", 100_000, 0),
    "RLearner": (skitr.RLearner(), "y", 100_000, 0),
    "XLearner": (skitr.XLearner(), "y", 100_000, 50),
    "StackedRule": (skitr.StackedRule(), "y", 100_000, 0),
    "PolicyTree": (skitr.PolicyTree(), "y", 100_000, 50),
    "BudgetedRule": (
        skitr.BudgetedRule(LINEAR, budget=0.5),
        "y_with_costs",
        100_000,
        500,
    ),
    "OnOutcome": (SCREENED, "y", 100_000, 50),
    "JackknifeValueScorer": (skitr.JackknifeValueScorer(LINEAR), "y", 100_000, 0),
    "ValueSearchCV": (
        skitr.ValueSearchCV(LINEAR, {"random_state": [0, 1]}, outcome_model=LINEAR),
        "y",
        5_000,
        0,
    ),
    "CompositeRule": (skitr.CompositeRule(), "multi_outcome", 50, 0),
    "CompositeOutcome": (skitr.CompositeOutcome(), "multi_outcome", 500, 0),
    "TunedElasticNet": (skitr.TunedElasticNet(), "outcome", 100_000, 5_000),
    "TunedKernelRidge": (skitr.TunedKernelRidge(), "outcome", 100_000, 500),
    "BARTRegressor": (skitr.BARTRegressor(), "outcome", 100_000, 5_000),
    "ReinforcementLearningTrees": (
        skitr.ReinforcementLearningTrees(),
        "outcome",
        500,
        50,
    ),
    "SuperLearner": (skitr.SuperLearner(), "outcome", 500, 50),
    "SuperLearnerClassifier": (skitr.SuperLearnerClassifier(), "event", 500, 50),
    "TableEncoder": (skitr.TableEncoder(), "outcome", 100_000, 0),
}

# name: (function of (X, data), max rows)
FUNCTIONS = {
    "make_target": (lambda X, data: data.make_target(), 100_000),
    "ArmKFold": (lambda X, data: list(skitr.ArmKFold().split(X, data.y)), 100_000),
    "evaluate_rule": (
        lambda X, data: skitr.evaluate_rule(data.get_rule(X), X, data.y),
        100_000,
    ),
    "value_scorer": (
        lambda X, data: skitr.value_scorer(data.get_rule(X), X, data.y),
        100_000,
    ),
    "candidate_rules": (lambda X, data: skitr.candidate_rules("full"), 50),
    "compare_rules": (lambda X, data: skitr.compare_rules(X, data.y, n_repeats=2), 500),
    "compare_rules-linear": (
        lambda X, data: skitr.compare_rules(
            X, data.y, {"a": LINEAR}, outcome_model=LINEAR
        ),
        100_000,
    ),
    "cross_validate_super_learner": (
        lambda X, data: skitr.cross_validate_super_learner(
            STACK, X, data.outcome, cv=4
        ),
        5_000,
    ),
    "cross_validate_composite": (
        lambda X, data: skitr.cross_validate_composite(
            COMPOSITE, X, data.multi_outcome, cv=4
        ),
        100_000,
    ),
    "estimate_propensity": (
        lambda X, data: skitr.estimate_propensity(X, data.arm),
        5_000,
    ),
    "check_overlap": (
        lambda X, data: skitr.check_overlap(X, data.arm, "randomized"),
        100_000,
    ),
    "cross_validate_gain": (
        lambda X, data: skitr.cross_validate_gain(
            LINEAR, X, data.y_with_costs, outcome_model=LINEAR
        ),
        100_000,
    ),
    "fixed_interval": (
        lambda X, data: skitr.fixed_interval(data.get_rule(X), X, data.y),
        100_000,
    ),
    "adaptive_interval": (
        lambda X, data: skitr.adaptive_interval(X, data.event),
        5_000,
    ),
    "projection_interval": (
        lambda X, data: skitr.projection_interval(X, data.event),
        100_000,
    ),
    "estimate_learning_curve": (
        lambda X, data: skitr.estimate_learning_curve(
            LINEAR, X, data.y, outcome_model=LINEAR
        ),
        5_000,
    ),
    "variable_importance": (
        lambda X, data: skitr.variable_importance(
            COMPOSITE, X, data.multi_outcome, cv=4
        ),
        5_000,
    ),
    "cross_val_effects": (
        lambda X, data: skitr.cross_val_effects(LINEAR, X, data.y, reference=REFERENCE),
        100_000,
    ),
    "evaluate_heterogeneity": (
        lambda X, data: skitr.evaluate_heterogeneity(X, data.y, reference=REFERENCE),
        500,
    ),
    "estimate_subgroup_effects": (
        lambda X, data: skitr.estimate_subgroup_effects(
            X, data.y, data.tables["frame"]["sex"], reference=REFERENCE
        ),
        5_000,
    ),
    "evaluate_stability": (
        lambda X, data: skitr.evaluate_stability(LINEAR, X, data.y),
        5_000,
    ),
    "qini_score": (
        lambda X, data: qini_score(
            data.y, data.get_rule(X).decision_function(X), reference=REFERENCE, X=X
        ),
        100_000,
    ),
}
# These take no treatment target, so they run only once for each size.
UNTARGETED_FUNCTIONS = {
    "adaptive_interval",
    "candidate_rules",
    "check_overlap",
    "cross_validate_super_learner",
    "estimate_propensity",
    "projection_interval",
}
SIMULATORS = {
    "make_knee_trial": datasets.make_knee_trial,
    "make_scenario": partial(datasets.make_scenario, "lines"),
    "make_null": partial(datasets.make_null, "one_best"),
    "make_birth_cohort": datasets.make_birth_cohort,
    "make_six_outcomes": datasets.make_six_outcomes,
    "make_campaign": datasets.make_campaign,
    "make_mixture": datasets.make_mixture,
    "make_observational_study": datasets.make_observational_study,
    "make_smart": datasets.make_smart,
}


def simulate_target_inputs(outcome, target_type):
    """Return the outcome and the options of make_target; up to 20% is unobserved."""
    rng = np.random.default_rng(0)
    if target_type == "censored":
        event_time = np.exp((outcome - outcome.mean()) / outcome.std() / 2)
        censoring_time = rng.exponential(4, len(outcome))
        follow_up = np.minimum(event_time, censoring_time)
        is_event = event_time <= censoring_time
        return skitr.SurvivalOutcome(follow_up, is_event, horizon=1.0), {}
    if target_type == "missing":
        return outcome.mask(rng.random(len(outcome)) < 0.2), {"missing": "at_random"}
    if target_type == "weighted":
        return outcome, {"sample_weight": rng.lognormal(0, 0.5, len(outcome))}
    return outcome, {}


@cache
def load_data(n_rows, target_type="complete"):
    trial = datasets.make_knee_trial(n_rows, random_state=7)
    outcome, arm = trial.frame["weight_loss"], trial.frame["arm"]
    observed, options = simulate_target_inputs(outcome, target_type)
    make_target = partial(skitr.make_target, propensity="randomized", **options)
    y = make_target(observed, arm)
    outcomes = dict(trial.frame.drop(columns=[*trial.X.columns, "arm"]).items())
    costs = dict(zip(sorted(set(arm)), range(3), strict=True))
    tables = {"frame": trial.X, "array": skitr.TableEncoder().fit_transform(trial.X)}
    rules = {id(X): clone(LINEAR).fit(X, y) for X in tables.values()}
    return SimpleNamespace(
        tables=tables,
        y=y,
        outcome=outcome,
        event=outcome > outcome.median(),
        arm=arm,
        multi_outcome=make_target(outcomes | {"weight_loss": observed}, arm),
        y_with_costs=make_target(observed, arm, cost=costs),
        make_target=partial(make_target, observed, arm),
        get_rule=lambda X: rules[id(X)],
    )


def measure_seconds(function, *arguments):
    return measure_cpu_time(function, *arguments, budget=0.05)[1]


class JobTimeout(BaseException):
    """Unlike an Exception, it is not recorded as a candidate's failure."""


def check_deadline(deadline, *_):
    if time.process_time() > deadline:
        raise JobTimeout


class JobTimer:
    """Times one entry's jobs at growing sizes, for one target type and input type."""

    def __init__(self, timeout):
        self.timeout, self.timed_out_jobs = timeout, set()

    def time_job(self, job, function, *arguments):
        """Return the job's name and CPU seconds as text."""
        if job in self.timed_out_jobs:
            return f"{job} not run"
        deadline = time.process_time() + self.timeout
        signal.signal(signal.SIGALRM, partial(check_deadline, deadline))
        try:
            # A CPU timer would round process_time to scheduler ticks.
            signal.setitimer(signal.ITIMER_REAL, self.timeout, 0.5)
            return f"{job} {measure_seconds(function, *arguments):.2g}"
        except JobTimeout:
            self.timed_out_jobs.add(job)
            return f"{job} over {self.timeout:g}"
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


@cache
def get_timer(name, target_type, input_type, timeout):
    return JobTimer(timeout)


def time_estimator(estimator, target, with_resampling, timer, X, data):
    y, is_rule = getattr(data, target), target in ("y", "y_with_costs")
    fitted = clone(estimator)
    cells = [timer.time_job("fit", fitted.fit, X, y)]
    if "fit" in timer.timed_out_jobs:
        return cells[0]
    predict = fitted.predict if hasattr(fitted, "predict") else fitted.transform
    cells.append(timer.time_job("predict", predict, X))
    cells.append(timer.time_job("one row", predict, X[:1].copy()))
    if with_resampling:
        cv = skitr.ArmKFold(3) if is_rule else 3
        pipeline = Pipeline([("model", estimator)])
        search = GridSearchCV(pipeline, {"model": [estimator] * 2}, cv=cv)
        cells.append(timer.time_job("search", search.fit, X, y))
    if with_resampling and is_rule:
        scorer = skitr.JackknifeValueScorer(estimator, n_repeats=0)
        cells.append(timer.time_job("jackknife", scorer.fit, X, y))
    return ", ".join(cells) + "; loops skipped" * (not with_resampling)


def time_function(function, timer, X, data):
    return timer.time_job("call", function, X, data)


def benchmark_entry(name, n_rows, options):
    """Yield the lines for one name at one size; none if it is skipped."""
    if name in SIMULATORS:
        yield f"{measure_seconds(SIMULATORS[name], n_rows):.2g}"
        return
    if name in FUNCTIONS:
        function, max_rows = FUNCTIONS[name]
        takes_target = name not in UNTARGETED_FUNCTIONS
        time_entry = partial(time_function, function)
    else:
        estimator, target, max_rows, max_resampling_rows = ESTIMATORS[name]
        takes_target = target not in ("outcome", "event")
        is_small = options.all or n_rows <= max_resampling_rows
        with_resampling = is_small and hasattr(estimator, "score")
        time_entry = partial(time_estimator, estimator, target, with_resampling)
    if n_rows > max_rows and not options.all:
        return
    for target_type, input_type in product(options.targets, options.inputs):
        if takes_target or target_type == "complete":
            data = load_data(n_rows, target_type)
            timer = get_timer(name, target_type, input_type, options.timeout)
            try:
                result = time_entry(timer, data.tables[input_type], data)
            except ValueError as error:
                result = f"raised ValueError: {str(error).strip()[:100]!r}"
            yield f"{target_type}, {input_type}: {result}"


def load_compiled_code():
    """Load the compiled code and LightGBM, so that no timing includes them."""
    X, y = load_data(50).tables["array"], load_data(50).y
    skitr.DecisionList(skitr.QLearner("boosting")).fit(X, y)
    skitr.ResidualWeightedLearner().fit(X, y)
    skitr.PolicyTree(LINEAR).fit(X, y)
    skitr.SuperLearner(cv=2).fit(X, y["outcome"]).predict(X)
    for target_type in TARGET_TYPES:
        load_data(50, target_type)
    for model in skitr.BARTRegressor(5), skitr.ReinforcementLearningTrees(2):
        model.fit(X, y["outcome"]).predict(X)


def time_single_row_prediction():
    data = load_data(500)
    for input_type, X in data.tables.items():
        rule = skitr.DecisionList(LINEAR).fit(X, data.y)
        row = X.head(1) if input_type == "frame" else X[:1].tolist()
        milliseconds = 1e3 * measure_seconds(rule.predict, row)
        print(
            f"One row by a list, {input_type}: {milliseconds:.2f} ms (target: under 1)"
        )


def run_python(*arguments, **environment):
    """Return a new process's CPU seconds and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *arguments]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), output


def time_import():
    programs = ["import skitr", "import sklearn.linear_model, pandas"]
    with tempfile.TemporaryDirectory() as install_directory:
        # An installed package has bytecode, which a checkout may lack.
        shutil.copytree(Path(skitr.__file__).parent, Path(install_directory, "skitr"))
        compileall.compile_dir(install_directory, quiet=1)
        run_program = partial(run_python, "-P", "-c", PYTHONPATH=install_directory)
        runs = [[run_program(program)[0] for program in programs] for _ in range(5)]
    skitr_seconds, baseline_seconds = map(median, zip(*runs, strict=True))
    print(
        f"import skitr: {skitr_seconds:.2f} s, "
        f"{skitr_seconds / baseline_seconds:.2f} times (target: at most 1.3)"
    )


COMPILE_TIMER_SCRIPT = """
import runpy, sys, time
from numba.core import event

class CompileTimer(event.Listener):
    depth = seconds = 0
    def on_start(self, _):
        self.seconds -= time.process_time() * (self.depth == 0)
        self.depth += 1
    def on_end(self, _):
        self.depth -= 1
        self.seconds += time.process_time() * (self.depth == 0)

with event.install_listener("numba:compile", CompileTimer()) as listener:
    runpy.run_path(sys.argv[1])
print(listener.seconds)
"""


def time_quickstart():
    script = Path(__file__).parent.parent / "quickstart.py"
    with tempfile.TemporaryDirectory() as cache_directory:
        for label, target in [("First", "under 20"), ("Second", "0")]:
            total, output = run_python(
                "-c", COMPILE_TIMER_SCRIPT, script, NUMBA_CACHE_DIR=cache_directory
            )
            print(
                f"{label} run of the quickstart: {total:.1f} s, of which "
                f"{float(output.split()[-1]):.1f} compiling (target: {target})"
            )


CHECKS = {
    "one-row": time_single_row_prediction,
    "import": time_import,
    "quickstart": time_quickstart,
}
NAMES = [*ESTIMATORS, *FUNCTIONS, *SIMULATORS, *CHECKS]


def main(names, options):
    if set(names) - set(CHECKS):
        load_compiled_code()
    for name in names:
        if name in CHECKS:
            CHECKS[name]()
            continue
        for n_rows in options.rows:
            for line in list(benchmark_entry(name, n_rows, options)) or ["skipped"]:
                print(f"{name}, {n_rows:,} rows, {line}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rows", nargs="+", type=int, default=SIZES)
    for flag, choices in [("--targets", TARGET_TYPES), ("--inputs", INPUT_TYPES)]:
        parser.add_argument(flag, nargs="+", choices=choices, default=choices)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--timeout", type=float, default=0, help="default: none")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown names {sorted(unknown)}; choose from {NAMES}")
    with Workers(verbose=False).propagate_config():
        main(arguments.names or NAMES, arguments)
