"""The reference LP solver for allocations, and targets with costs."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from skitr import make_target


def solve_allocation_lp(rewards, costs, total):
    """Return the optimal fractional allocation, of shape (n_samples, n_arms)."""
    n_rows, n_arms = rewards.shape
    row_sums = sparse.kron(sparse.eye(n_rows), np.ones((1, n_arms)))
    result = linprog(
        -rewards.ravel(), costs.reshape(1, -1), [total], row_sums, np.ones(n_rows)
    )
    return result.x.reshape(rewards.shape)


def add_costs(y, cost, **options):
    options = {"propensity": "randomized"} | options
    return make_target(y["outcome"], y["treatment"], cost=cost, **options)
