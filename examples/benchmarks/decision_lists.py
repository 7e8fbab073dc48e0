"""Benchmark the regret and speed of decision lists.

listdtr 1.1 is in no package registry, so its times were recorded separately, on a
machine where the unit of `timing.py` took 0.52 s. Times are compared in such units.

Usage: python examples/benchmarks/decision_lists.py [part ...]
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge
from threadpoolctl import threadpool_limits
from timing import measure_cpu_time, measure_unit_seconds

from skitr import DecisionList, QLearner
from skitr.data.treatment_data import TreatmentData
from skitr.datasets import SCENARIOS, make_scenario
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import leave_one_out
from skitr.rules.decision_list.builder import ListBuilder
from skitr.rules.decision_list.growth import quantize_regrets
from skitr.rules.decision_list.search import FINE_SEARCH, ClauseSearch
from skitr.rules.decision_list.settings import DEFAULT_MIN_SHARE, ListSettings
from skitr.rules.interpretable.features import Features
from skitr.utils.parallel import Workers

RECORDED_UNIT_SECONDS = 0.52
LISTDTR_TUNED_SECONDS = {2: 0.77, 3: 1.15, 5: 1.55, 10: 1.73}
LISTDTR_CLAUSE_SECONDS = 26.8
N_DATA_SETS = 10


def benchmark_regret():
    for n, n_noise, target, peer in [(400, 0, 0.14, 0.168), (343, 12, 0.16, 0.204)]:
        means = {}
        for name in SCENARIOS:
            population = make_scenario(name, 50_000, n_noise=n_noise, random_state=999)
            trials = [
                make_scenario(name, n, n_noise=n_noise, random_state=seed)
                for seed in range(N_DATA_SETS)
            ]
            rules = [DecisionList().fit(trial.X, trial.y) for trial in trials]
            means[name] = np.mean([population.regret(rule) for rule in rules])
        print(
            f"Regret, n = {n}, p = {3 + n_noise}: {np.mean([*means.values()]):.3f} "
            f"(target {target}, listdtr {peer});",
            ", ".join(f"{name} {mean:.3f}" for name, mean in means.items()),
        )


def build_tuned_list(X, rewards, length):
    settings = ListSettings(DEFAULT_MIN_SHARE, None, None, seed=0)
    builder = ListBuilder(Features.from_table(X), rewards, None, settings)
    return builder.build_list(builder.tune_penalties(length), length)


def compute_clause_costs(rewards):
    regrets = quantize_regrets(rewards)
    return regrets - round(0.3 * regrets.mean(axis=1).min())


def find_first_clause(X, rewards):
    """Parse and rank the columns, search their bins and refine the thresholds."""
    ranks = Features.from_table(X).ranks
    search = ClauseSearch(ranks, compute_clause_costs(rewards), 1, FINE_SEARCH)
    return search.find_clause(np.zeros(X.shape[1], dtype=np.int64)), ranks


def benchmark_speed():
    scale = measure_unit_seconds() / RECORDED_UNIT_SECONDS
    trial = make_scenario("steps", 343, n_noise=12)
    rewards = QLearner().fit(trial.X, trial.y).decision_function(trial.X)
    for length, peer in LISTDTR_TUNED_SECONDS.items():
        seconds = measure_cpu_time(
            build_tuned_list, trial.X, rewards, length, budget=1
        )[1]
        print(
            f"Tuned list of {length} given Q: {1000 * seconds:.1f} ms, "
            f"{peer * scale / seconds:.0f} times faster than listdtr (target 20)"
        )
    large = make_scenario("steps", 100_000, n_noise=12)
    rewards = QLearner().fit(trial.X, trial.y).decision_function(large.X)
    seconds = measure_cpu_time(find_first_clause, large.X, rewards)[1]
    print(
        f"One clause, n = 100,000: {1000 * seconds:.0f} ms, "
        f"{LISTDTR_CLAUSE_SECONDS * scale / seconds:.0f} times faster (target 200)"
    )


def compute_exact_cost(X, costs):
    """Evaluate every pair of thresholds, by cumulative sums over the grid of ranks."""
    ranks, best = X.argsort(axis=0).argsort(axis=0), 0
    for j, k in zip(*np.triu_indices(X.shape[1], 1), strict=True):
        grid = np.zeros((len(costs), len(X), len(X)))
        grid[:, ranks[:, j], ranks[:, k]] = costs
        for axes in [(), 1, 2, (1, 2)]:
            best = min(best, np.flip(grid, axes).cumsum(1).cumsum(2).min())
    return best


def benchmark_optimality_gap():
    gaps = []
    for name in SCENARIOS:
        for seed in range(N_DATA_SETS):
            trial = make_scenario(name, 343, n_noise=2, random_state=seed)
            rewards = QLearner().fit(trial.X, trial.y).decision_function(trial.X)
            clause, ranks = find_first_clause(trial.X, rewards)
            costs = compute_clause_costs(rewards)
            actual = costs[clause.arm] @ clause.compute_mask(ranks)
            gaps.append(1 - actual / compute_exact_cost(trial.X.to_numpy(), costs))
    print(
        f"Gap to brute force with 343 distinct values and {FINE_SEARCH.n_bins} bins: "
        f"none in {np.mean(np.equal(gaps, 0)):.0%} of {len(gaps)} searches, mean "
        f"{np.mean(gaps):.2%}, worst {max(gaps):.2%} of the best clause's gain"
    )


def benchmark_jackknife():
    trial = make_scenario("steps", 343, n_noise=12)
    forest = RandomForestRegressor(
        100, max_features=1 / 3, min_samples_leaf=3, random_state=0
    )
    models = [QLearner(), QLearner(KernelRidge(kernel="rbf")), QLearner(forest)]
    rules = [DecisionList(q, size) for q in models for size in (2, 3, 5, 10)]
    rules.append(DecisionList(QLearner(Lasso(0.1))))
    cache, data = FitCache(trial.X, trial.y), TreatmentData.from_target(trial.y)
    options = {"seed": 0, "workers": Workers(verbose=False)}
    start = time.process_time()
    # A list of one clause searches nothing, but does all the shared Q-model work.
    for q_learner in dict.fromkeys(rule.q_learner for rule in rules):
        leave_one_out({"": DecisionList(q_learner, 1)}, cache, data, **options)
    middle = time.process_time()
    for rule in rules:
        leave_one_out({"": rule}, cache, data, **options)
    end = time.process_time()
    unit = measure_unit_seconds()
    print(
        f"Jackknife of {len(rules)} lists: {(end - middle) / unit:.0f} units of list "
        f"work (target 60), after {(middle - start) / unit:.0f} for the Q-models"
    )


def benchmark_large_data():
    trial = make_scenario("parabolas", 1_000_000, n_noise=17)
    noise = np.random.default_rng(0).normal(0, 0.3, trial.arm_means.shape)
    linear = QLearner(Ridge()).fit(trial.X, trial.y).decision_function(trial.X)
    coefficients = np.random.default_rng(0).normal(size=(20, 3))
    tables = {
        "ridge": linear,
        "noisy truth": trial.arm_means.to_numpy() + noise,
        "all 20 columns matter": trial.X.to_numpy() @ coefficients,
    }
    for name, rewards in tables.items():
        clauses, seconds = measure_cpu_time(build_tuned_list, trial.X, rewards, 10)
        print(
            f"n = 1,000,000, p = 20, Q = {name}: {seconds:.1f} s beyond the Q-learner "
            f"(target 20), {len(clauses)} clauses"
        )


def benchmark_predict_latency():
    trial = make_scenario("steps", 343, n_noise=12)
    mixed = trial.X.assign(
        x1=np.ceil(trial.X["x1"]).map({-1: "a", 0: "b", 1: "c", 2: "d"}),
        x2=trial.X["x2"].mask(trial.X["x3"] > 1.5),
    )
    for name, X in [
        ("array", trial.X.to_numpy()),
        ("frame", trial.X),
        ("mixed", mixed),
    ]:
        seconds = measure_cpu_time(
            DecisionList().fit(X, trial.y).predict, X[:1], budget=0.3
        )[1]
        print(f"Predicting one row, {name}: {1000 * seconds:.2f} ms (target 1)")


def benchmark_compilation():
    program = (
        "import time, skitr, skitr.datasets as d; t = d.make_scenario('steps');"
        "start = time.process_time();"
        "skitr.DecisionList(skitr.QLearner('linear')).fit(t.X, t.y);"
        "print(f'First fit, with compiling: {time.process_time() - start:.1f} s')"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)


PARTS = {
    "regret": benchmark_regret,
    "speed": benchmark_speed,
    "gap": benchmark_optimality_gap,
    "jackknife": benchmark_jackknife,
    "large": benchmark_large_data,
    "predict": benchmark_predict_latency,
    "compiling": benchmark_compilation,
}

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    warm_up = make_scenario("steps", 100)
    DecisionList(QLearner("linear")).fit(warm_up.X, warm_up.y)
    with threadpool_limits(1):
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
