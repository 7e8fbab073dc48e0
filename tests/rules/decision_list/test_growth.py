"""The local search over lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skitr.rules.decision_list.growth import ListGrower
from skitr.rules.decision_list.search import FINE_SEARCH
from skitr.rules.decision_list.settings import Penalties
from skitr.rules.interpretable.features import RankCodes
from tests.rules.decision_list.support import solve_by_brute_force


def compute_total_regret(clauses, ranks, regrets):
    arms = np.select([c.compute_mask(ranks) for c in clauses], [c.arm for c in clauses])
    return regrets[arms, np.arange(len(arms))].sum()


@given(seed=st.integers(0, 2**31), width_reward=st.sampled_from([0.05, 0.75, 2]))
def test_refine_list_is_optimal_for_two_clauses(seed, width_reward):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 9, (60, 3)).astype(float)
    regrets = rng.integers(0, 1000, (3, 60))
    ranks = RankCodes.from_values(X, np.zeros(3, dtype=bool))
    grower = ListGrower(ranks, regrets, 0.1, FINE_SEARCH, {})
    penalties = Penalties(width_reward, 0)
    clauses = grower.refine_list(grower.grow_list(penalties, 2), penalties, 2)
    zero_costs = np.zeros(3, dtype=int)
    best = min(
        default_regrets.sum()
        + solve_by_brute_force(
            X, [False] * 3, regrets - default_regrets, zero_costs, 6
        )[0]
        for default_regrets in regrets
    )
    assert compute_total_regret(clauses, ranks, regrets) == best


@given(seed=st.integers(0, 2**31), width_reward=st.sampled_from([0.05, 0.3, 2]))
def test_refine_list_never_increases_regret_or_keeps_redundant_clause(
    seed, width_reward
):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 3))
    rewards = np.array([0 * X[:, 0], X[:, 0] - 1, X[:, 1] - X[:, 0] - 1])
    regrets = (1000 * (rewards.max(axis=0) - rewards)).astype(int)
    ranks = RankCodes.from_values(X, np.zeros(3, dtype=bool))
    grower = ListGrower(ranks, regrets, 0.03, FINE_SEARCH, {})
    penalties = Penalties(width_reward, 0)
    greedy = grower.grow_list(penalties, 8)
    clauses = grower.refine_list(greedy, penalties, 8)
    regret = compute_total_regret(clauses, ranks, regrets)
    assert regret <= compute_total_regret(greedy, ranks, regrets)
    for k in range(len(clauses) - 1):
        assert (
            compute_total_regret(clauses[:k] + clauses[k + 1 :], ranks, regrets)
            > regret
        )
