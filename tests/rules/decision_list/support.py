"""Shared parameters, a call recorder and a brute-force clause search."""

from itertools import combinations, product

import numpy as np
from sklearn.linear_model import LinearRegression

from skitr import (
    QLearner,
)


def enumerate_conditions(column, categorical):
    """Return the row mask of every condition on a column."""
    missing, values = np.isnan(column), np.unique(column[~np.isnan(column)])
    if categorical:
        subsets = product([False, True], repeat=len(values))
        sets = [np.isin(column, values[list(subset)]) for subset in subsets]
    else:
        sets = [
            s
            for threshold in [-np.inf, *values]
            for s in (column <= threshold, column > threshold)
        ]
    return np.array(sets + [rows | missing for rows in sets], dtype=int)


def solve_by_brute_force(X, categorical, costs, column_costs, min_size):
    """Return the minimum (penalized cost, condition count, -row count) of a clause."""
    n = len(X)
    sets = [enumerate_conditions(*pair) for pair in zip(X.T, categorical, strict=True)]
    best = (costs.sum(axis=1).min(), 0, -n)
    columns = range(X.shape[1])
    for used in [*combinations(columns, 1), *combinations(columns, 2)]:
        first = sets[used[0]]
        second = sets[used[1]] if len(used) == 2 else np.ones((1, n), dtype=int)
        sizes = first @ second.T
        feasible = (min_size <= sizes) & (sizes <= n - min_size)
        for cost in costs if feasible.any() else []:
            totals = ((first * cost) @ second.T)[feasible] + column_costs[
                list(used)
            ].sum()
            max_size = sizes[feasible][totals == totals.min()].max()
            best = min(best, (totals.min(), len(used), -max_size))
    return best


LINEAR = QLearner(LinearRegression())


UNTUNED = {"width_reward": 0.3, "condition_cost": 0.003}


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def record_call(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, record_call)
    return calls
