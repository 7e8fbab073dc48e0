import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitr import (
    allocate_budget,
)
from tests.budget_support import solve_allocation_lp


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(2, 6), st.booleans())
def test_allocate_budget_is_within_one_subject_of_lp_optimum(seed, n, n_arms, has_ties):
    rng = np.random.default_rng(seed)
    rewards, costs = rng.normal(size=(n, n_arms)), rng.exponential(size=(n, n_arms))
    rewards += costs
    if has_ties:
        rewards, costs = rewards.round(), costs.round()
    rows = np.arange(n)
    for fraction in [0, 0.05, 0.3, 0.7, 1]:
        total = math.fsum(costs.min(axis=1)) + fraction * np.ptp(costs, axis=1).sum()
        arm = allocate_budget(rewards, costs, total=total)
        fractions = solve_allocation_lp(rewards, costs, total)
        slack = total - math.fsum(costs[rows, arm])
        assert slack >= 0
        optimality_gap = (fractions * rewards).sum() - rewards[rows, arm].sum()
        assert -1e-7 < optimality_gap <= np.ptp(rewards, axis=1).max()
        if not has_ties:
            # The LP solution, with its one fractional row rounded down.
            rounded = np.where(fractions > 1e-9, costs, np.inf).argmin(axis=1)
            assert rewards[rows, arm].sum() >= rewards[rows, rounded].sum() - 1e-9
        has_gain = rewards > rewards[rows, arm][:, None]
        assert not (has_gain & (costs - costs[rows, arm][:, None] < slack - 1e-9)).any()


@pytest.mark.parametrize(("total", "n_treated"), [(0.3, 2), (0.1 * 3, 3), (70, 700)])
def test_allocate_budget_is_feasible_and_maximal_under_rounding_error(total, n_treated):
    arm = allocate_budget([[0, 1]] * 1000, {0: 0, 1: 0.1}, total=total)
    assert arm.sum() == n_treated
    assert math.fsum(0.1 * arm) <= total


def test_allocate_budget_skips_infeasible_upgrade():
    arm = allocate_budget([[0, 500], [0, 1], [0, 2]], {0: 0, 1: [100, 1, 1]}, total=9)
    assert arm.tolist() == [0, 1, 1]


def test_allocate_budget_breaks_ties_randomly_and_skips_zero_gains():
    arm = allocate_budget([[0, 1]] * 1000, {0: 0, 1: 1}, total=500)
    assert 200 < arm[:500].sum() < 300
    tied_rewards = pd.DataFrame({"expensive": [0.1 + 0.2] * 5, "free": 0.3})
    assert set(
        allocate_budget(tied_rewards, {"expensive": 1, "free": 0}, total=np.inf)
    ) == {"free"}


@pytest.mark.parametrize(
    ("rewards", "total", "message"),
    [
        ([1, 2], 9, "column of zeros"),
        ([[0, np.nan]], 9, "reward of arm 1 is missing"),
        ([[0, 1]], -1, "total must be a number, 0 or more"),
        ([[0, 1]] * 3, 2, "total=2 is below 3"),
    ],
)
def test_allocate_budget_rejects_invalid_arguments(rewards, total, message):
    with pytest.raises(ValueError, match=message):
        allocate_budget(rewards, {0: 1, 1: 2}, total=total)
