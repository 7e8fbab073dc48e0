"""The clause search against brute force."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skitr.rules.decision_list.search import FINE_SEARCH, ClauseSearch
from skitr.rules.interpretable.features import RankCodes
from tests.rules.decision_list.support import solve_by_brute_force


def run_search(X, categorical, costs, column_costs, min_size):
    ranks = RankCodes.from_values(X, np.array(categorical))
    column_costs = column_costs[ranks.indices]
    clause = ClauseSearch(ranks, costs, min_size, FINE_SEARCH).find_clause(column_costs)
    rows = clause.compute_mask(ranks)
    penalty = sum(column_costs[j] for j, _ in clause.conditions)
    return costs[clause.arm] @ rows + penalty, len(clause.conditions), -rows.sum()


@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**31),
    categorical=st.lists(st.booleans(), min_size=1, max_size=4),
    n_arms=st.integers(1, 4),
    max_cost=st.sampled_from([1, 3, 1000]),
    missing_rate=st.sampled_from([0, 0.2]),
    min_size=st.sampled_from([1, 5, 20]),
    penalty=st.sampled_from([0, 1, 4]),
)
def test_find_clause_matches_brute_force_including_ties(
    seed, categorical, n_arms, max_cost, missing_rate, min_size, penalty
):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 120)
    n_values = [
        rng.integers(1, 8 if c else FINE_SEARCH.n_bins + 1) for c in categorical
    ]
    X = rng.integers(0, n_values, (n, len(categorical))).astype(float)
    X[rng.random(X.shape) < missing_rate] = np.nan
    costs = rng.integers(-max_cost, max_cost + 1, (n_arms, n))
    column_costs = penalty * rng.integers(1, 4, len(categorical))
    problem = X, categorical, costs, column_costs, min_size
    assert run_search(*problem) == solve_by_brute_force(*problem)


@pytest.mark.parametrize("seed", range(5))
def test_find_clause_is_exact_for_high_cardinality_paired_with_numeric_column(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, [11, 20], (200, 2)).astype(float)
    problem = X, [True, False], rng.integers(-9, 10, (2, 200)), np.array([1, 1]), 1
    assert run_search(*problem) == solve_by_brute_force(*problem)


@pytest.mark.parametrize("signs", list(product([1, -1], repeat=2)))
def test_find_clause_refines_thresholds_within_bins_for_all_signs(signs):
    X = np.random.default_rng(0).normal(size=(3000, 4))
    inside = (signs[0] * X[:, 1] > 0.123) & (signs[1] * X[:, 3] > -0.456)
    costs = np.where(inside, -1, 1)[None]
    actual = run_search(X, [False] * 4, costs, np.zeros(4, dtype=int), 1)
    assert actual == (-inside.sum(), 2, -inside.sum())


def test_find_clause_separates_more_categories_than_bins():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 150, 4000), rng.normal(size=4000)])
    inside = (X[:, 0] % 3 == 0) & (X[:, 1] > 0.2)
    costs = np.array([np.ones(4000, dtype=int), np.where(inside, -1, 1)])
    actual = run_search(X, [True, False], costs, np.zeros(2, dtype=int), 1)
    assert actual == (-inside.sum(), 2, -inside.sum())
