"""Budgets and gain curves on simulated data: optimality, speed, spend and coverage.

Arguments select parts (default: all): optimum speed spend interfaces coverage nulls
"""

import math
import sys
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy import sparse
from scipy.optimize import linprog
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from timing import measure_cpu_time

from skitr import (
    ArmKFold,
    BudgetedRule,
    GainScorer,
    JackknifeValueScorer,
    QLearner,
    TableEncoder,
    allocate_budget,
    cross_validate_gain,
    evaluate_gain,
    make_target,
)
from skitr.datasets import make_campaign
from skitr.evaluation.gain.path import GainPath

measure_single_call = partial(measure_cpu_time, budget=0)
LEAST_SQUARES = QLearner(LinearRegression())
# Rows of a curve's table: 2.5%, 10%, 25% and 60% of the maximum arm cost.
CHECKED_BUDGET_INDICES = [1, 4, 10, 24]


def benchmark_optimality():
    rng, optimality_gaps, overspend_count = np.random.default_rng(1), [], 0
    for _ in range(300):
        n, n_arms = rng.integers(5, 80), rng.integers(2, 11)
        costs = rng.exponential(size=(n, n_arms))
        rewards = costs + rng.normal(size=costs.shape)
        total = rng.uniform(costs.min(axis=1).sum(), costs.mean(axis=1).sum())
        one_arm_constraint = sparse.kron(sparse.eye(n), np.ones((1, n_arms)))
        lp_solution = linprog(
            -rewards.ravel(), [costs.ravel()], [total], one_arm_constraint, np.ones(n)
        )
        allocation = np.arange(n), allocate_budget(rewards, costs, total=total)
        max_reward_range = np.ptp(rewards, axis=1).max()
        optimality_gaps.append(
            (-lp_solution.fun - rewards[allocation].sum()) / max_reward_range
        )
        overspend_count += math.fsum(costs[allocation]) > total
    print(f"Maximum LP gap: {max(optimality_gaps):.2f} subjects (target 1)")
    print(f"Overspent in {overspend_count} of 300 problems (target 0)")


def benchmark_speed():
    rng, n = np.random.default_rng(1), 1_000_000
    for n_arms in (3, 10):
        costs = np.arange(n_arms) * rng.uniform(0.5, 1.5, (n, 1))
        for name, rewards in {
            "random rewards": np.sqrt(costs) + rng.normal(size=costs.shape),
            "every arm efficient": np.sqrt(costs) * rng.uniform(size=(n, 1)),
        }.items():
            allocate = partial(allocate_budget, rewards, costs, total=n / 2)
            _, seconds = measure_single_call(allocate)
            print(f"{n:,} rows, {n_arms} arms, {name}: {seconds:.2f} s (target 5)")


def benchmark_spend():
    forest = RandomForestRegressor(20, min_samples_leaf=3, max_features=0.3)
    models = {
        "linear": QLearner("linear"),
        "LightGBM": QLearner(LGBMRegressor(verbose=-1)),
        "forest": make_pipeline(TableEncoder(), QLearner(forest)),
    }
    test_data = make_campaign(20_000, random_state=99)
    print("Spend of predict on new customers / budget (target: at most about 1)")
    for name, model in models.items():
        spend_ratios = {budget: [] for budget in (0.1, 0.9)}
        for budget, ratios in spend_ratios.items():
            for seed in range(3):
                train_data = make_campaign(10_000, random_state=seed)
                rule = BudgetedRule(model, budget=budget).fit(
                    train_data.X, train_data.y
                )
                ratios.append(
                    round(float(rule.cost_of(test_data.X).mean()) / budget, 2)
                )
        print(f"  {name}: {spend_ratios}")


def benchmark_interfaces():
    q_learner = QLearner("linear")
    rule = BudgetedRule(q_learner, budget=0.3)
    grid = {"budget": [0.2, 0.4]}
    for n in (2_000, 200_000):
        data = make_campaign(n)
        X, y = data.X, data.y
        jobs = {
            "QLearner.fit": partial(q_learner.fit, X, y),
            "fit": partial(rule.fit, X, y),
            "predict": partial(rule.predict, X),
            "predict one row": partial(rule.predict, X[:1]),
            "allocate": partial(rule.allocate, X),
            "GainScorer": partial(GainScorer(0.3), rule, X, y),
            "evaluate_gain": partial(evaluate_gain, rule, X, y),
            "cross_validate_gain": partial(cross_validate_gain, rule, X, y),
        }
        if n < 10_000:
            search = GridSearchCV(rule, grid, cv=ArmKFold(3))
            jobs |= {
                "search": partial(search.fit, X, y),
                "jackknife": partial(JackknifeValueScorer(rule, n_repeats=0).fit, X, y),
            }
        times = ", ".join(
            f"{name} {measure_single_call(job)[1]:.3f}" for name, job in jobs.items()
        )
        print(f"Seconds at n = {n:,}: {times}")


def simulate_campaign(n, seed):
    data = make_campaign(n, random_state=seed)
    X = data.X.select_dtypes(["number", "bool"]).drop(columns="age").to_numpy(float)
    return X, data.y, data.arm_means.to_numpy()


def simulate_linear_trial(n, seed, noise=1.0, heterogeneity=1.0, group_size=1):
    """Simulate three arms with linear CATEs, cluster-randomized if group_size > 1."""
    rng = np.random.default_rng(seed)
    group = np.arange(n) // group_size
    X = rng.normal(size=(n, 4))
    if group_size > 1:
        X = (X + rng.normal(size=(n, 4))[group]) / np.sqrt(2)
    effects = np.column_stack(
        [np.zeros(n), 1 + heterogeneity * X[:, 0], 2 + heterogeneity * X[:, 1]]
    )
    means, arm = X[:, 2:3] + effects, rng.permutation(group[-1] + 1)[group] % 3
    errors = (rng.normal(size=n) + rng.normal(size=n)[group]) / np.sqrt(2)
    y = make_target(
        means[np.arange(n), arm] + noise * errors,
        arm,
        propensity="randomized",
        cost={0: 0, 1: 1, 2: 3},
        groups=group if group_size > 1 else None,
    )
    return X, y, means


def compute_true_curve(rule, population, budgets):
    X, y, means = population
    costs = pd.DataFrame(y["cost"]).to_numpy()
    path = GainPath.from_predictions(rule.decision_function(X), costs, means)
    gains = np.array([path.compute_gain_scores(budget).mean() for budget in budgets])
    return gains, path.compute_area_scores(budgets[-1]).mean()


def compute_coverage(curve, gains, area):
    table = curve.table
    pointwise = (table["ci_low"] <= gains) & (gains <= table["ci_high"])
    band = ((table["band_low"] <= gains) & (gains <= table["band_high"])).all()
    area_covered = curve.area_ci_low <= area <= curve.area_ci_high
    return [*pointwise.iloc[CHECKED_BUDGET_INDICES], band, area_covered]


def benchmark_coverage():
    print("Coverage at four budgets, of the band, and of the area (target 0.93)")
    settings = {
        "campaign, n = 3,000": (simulate_campaign, 3000, 1.8),
        "low noise, n = 600": (partial(simulate_linear_trial, noise=0.1), 600, 3),
        "60 groups of 15": (partial(simulate_linear_trial, group_size=15), 900, 3),
    }
    for name, (simulate_data, n, max_budget) in settings.items():
        budgets = np.linspace(0, max_budget, 41)
        options = {"max_budget": max_budget, "outcome_model": LEAST_SQUARES}
        rule = QLearner(LinearRegression()).fit(*simulate_data(n, 10_001)[:2])
        truth = compute_true_curve(rule, simulate_data(600_000, 10_002), budgets)
        covered = [
            compute_coverage(
                evaluate_gain(rule, *simulate_data(n, seed)[:2], **options), *truth
            )
            for seed in range(400)
        ]
        print(f"  fitted, {name}, 400 runs: {np.mean(covered, axis=0).round(3)}")

        population, covered = simulate_data(30_000, 10_003), []
        for seed in range(1000, 1000 + 150):
            X, y, _ = simulate_data(n, seed)
            curve = cross_validate_gain(LEAST_SQUARES, X, y, **options)
            truth = compute_true_curve(rule.fit(X, y), population, budgets)
            covered.append(compute_coverage(curve, *truth))
        print(f"  cross-fitted, {name}, 150 runs: {np.mean(covered, axis=0).round(3)}")


def benchmark_type_i_error():
    p_values = []
    for seed in range(1000, 1400):
        X, y, _ = simulate_linear_trial(600, seed, heterogeneity=0)
        first, second = (
            cross_validate_gain(LEAST_SQUARES, part, y, outcome_model=LEAST_SQUARES)
            for part in (X[:, [0, 2]], X[:, [1, 2]])
        )
        tests = first.compare_with_baseline(), first.compare(second, two_sided=True)
        p_values.append([test.p_value for test in tests])
    baseline, paired = (np.array(p_values) <= 0.05).mean(axis=0)
    print("Type I error rate in 400 runs with a constant CATE (target 0.05):")
    print(f"  against the baseline {baseline:.3f}, between two rules {paired:.3f}")


PARTS = {
    "optimum": benchmark_optimality,
    "speed": benchmark_speed,
    "spend": benchmark_spend,
    "interfaces": benchmark_interfaces,
    "coverage": benchmark_coverage,
    "nulls": benchmark_type_i_error,
}

if __name__ == "__main__":
    for name, run_part in PARTS.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            run_part()
