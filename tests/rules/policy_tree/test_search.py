"""The tree search against brute force, on precomputed rewards."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skitr import PolicyTree


def enumerate_splits(X):
    """Return the row mask of one side of every split of every column."""
    sides = []
    for _, column in X.items():
        values, missing = sorted(column.dropna().unique()), column.isna().to_numpy()
        if isinstance(column.dtype, pd.CategoricalDtype):
            sets = [s for k in range(len(values)) for s in combinations(values, k + 1)]
        else:
            sets = [values[: k + 1] for k in range(len(values))]
        for subset in sets:
            side = column.isin(subset).to_numpy()
            sides += [side, side | missing] if missing.any() else [side]
    return np.array(sides, dtype=bool).reshape(-1, len(X))


def solve_by_brute_force(X, rewards, depth, min_size):
    """Return the maximum total reward, and the negated minimum leaf count for it."""
    sides = enumerate_splits(X)

    @cache
    def solve_subtree(key, depth):
        rows = np.frombuffer(key, dtype=bool)
        candidates = [(rewards[rows].sum(axis=0).max(), -1)]
        yes, no = sides & rows, ~sides & rows
        feasible = np.minimum(yes.sum(axis=1), no.sum(axis=1)) >= min_size
        yes, no = yes[feasible], no[feasible]
        if depth == 1 and feasible.any():
            totals = (yes @ rewards).max(axis=1) + (no @ rewards).max(axis=1)
            candidates.append((totals.max(), -2))
        if depth > 1:
            for pair in zip(yes, no, strict=True):
                a, b = (solve_subtree(side.tobytes(), depth - 1) for side in pair)
                candidates.append((a[0] + b[0], a[1] + b[1]))
        return max(candidates)

    return solve_subtree(np.ones(len(X), dtype=bool).tobytes(), depth)


def compute_total_reward(tree, X, rewards):
    return rewards[np.arange(len(X)), tree.predict(X)].sum()


def get_leaves(tree):
    return tree.to_frame().dropna(subset="arm")


def make_mixed_frame(n, rng, missing_rate):
    X = pd.DataFrame(
        {
            "distinct": rng.normal(size=n),
            "tied": rng.integers(0, 5, n),
            "flag": pd.array(rng.random(n) < 0.4, dtype="boolean"),
            "site": pd.Categorical(rng.choice(list("abcde"), n)),
            "stage": pd.Categorical(rng.integers(0, 3, n)),
            "constant": 1.0,
        }
    )
    X = X.mask(rng.random(X.shape) < missing_rate)
    return X[rng.choice(X.columns, rng.integers(1, 5), replace=False)]


@settings(max_examples=250)
@given(st.integers(0, 2**31))
def test_fit_rewards_matches_brute_force_reward_and_leaf_count(seed):
    rng = np.random.default_rng(seed)
    n, n_arms, depth = rng.integers(2, 60), rng.integers(2, 5), rng.choice([1, 2, 2, 2])
    min_size = rng.choice([1, 1, 2, 1 + n // 8, 1 + n // 5, 1 + n // 3])
    X = make_mixed_frame(n, rng, rng.choice([0, 0.1, 0.5]))
    rewards = rng.integers(0, rng.choice([2, 4, 1000]), (n, n_arms))
    # Dividing by 10 adds rounding error to tied totals.
    tree = PolicyTree(max_depth=depth, min_samples_leaf=min_size)
    tree.fit_rewards(X, rewards / 10 + 7)
    actual = compute_total_reward(tree, X, rewards), -len(get_leaves(tree))
    assert actual == solve_by_brute_force(X, rewards, depth, min_size)
    assert get_leaves(tree)["n_subjects"].min() >= min_size


@pytest.mark.parametrize("min_size", [1, 40])
def test_fit_rewards_is_exact_with_hundreds_of_thresholds(min_size):
    rng = np.random.default_rng(min_size)
    X = pd.DataFrame(rng.normal(size=(270, 1))).assign(discrete=rng.integers(0, 9, 270))
    X, rewards = X.rename(columns=str), rng.normal(size=(270, 3))
    tree = PolicyTree(min_samples_leaf=min_size).fit_rewards(X, rewards)
    best = solve_by_brute_force(X, rewards, 2, min_size)[0]
    assert compute_total_reward(tree, X, rewards) == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize(("n_levels", "depth"), [(8, 2), (11, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_fit_rewards_finds_optimal_category_subset(n_levels, depth, seed):
    rng = np.random.default_rng(seed)
    site = pd.Series(pd.Categorical(np.arange(60) % n_levels)).mask(np.arange(60) < 4)
    X = pd.DataFrame({"site": site, "x": rng.integers(0, 4, 60)})
    rewards = rng.integers(0, 100, (60, 4))
    tree = PolicyTree(max_depth=depth).fit_rewards(X, rewards)
    assert (
        compute_total_reward(tree, X, rewards)
        == solve_by_brute_force(X, rewards, depth, 1)[0]
    )


def test_fit_rewards_is_exact_for_high_cardinality_below_root():
    rng = np.random.default_rng(0)
    site, x = rng.integers(0, 40, 2000), rng.integers(0, 2, 2000)
    best = rng.integers(0, 2, (2, 40))[x, site] + x
    X = pd.DataFrame({"site": pd.Categorical(site), "x": x})
    assert_array_equal(PolicyTree().fit_rewards(X, np.eye(3)[best]).predict(X), best)


def test_fit_rewards_lookahead_recovers_xor_interaction():
    X = np.array(np.meshgrid(*[[0, 1]] * 4)).reshape(4, -1).T
    best = np.where(X[:, 3], 2, X[:, 1] ^ X[:, 2])
    tree = PolicyTree(max_depth=6).fit_rewards(X, np.eye(3)[best])
    assert_array_equal(tree.predict(X), best)
    assert "x0" not in tree.describe()


@given(st.integers(0, 2**31))
def test_fit_rewards_is_monotone_in_depth_without_redundant_splits(seed):
    rng = np.random.default_rng(seed)
    X, rewards = make_mixed_frame(80, rng, 0.1), rng.integers(0, 3, (80, 3))
    trees = [PolicyTree(max_depth=d, min_samples_leaf=2) for d in range(5)]
    totals = [
        compute_total_reward(tree.fit_rewards(X, rewards), X, rewards) for tree in trees
    ]
    assert totals == sorted(totals)
    assert not get_leaves(trees[-1]).duplicated(["parent", "arm"]).any()


@pytest.mark.parametrize(("n", "max_errors"), [(20_000, 0), (40_000, 40_000 / 256)])
def test_root_split_is_exact_up_to_row_limit_then_within_one_quantile(n, max_errors):
    X = np.random.default_rng(0).normal(size=(n, 2))
    best = np.where(X[:, 0] > 0.3, X[:, 1] > 1, 2 * (X[:, 1] > -0.6))
    tree = PolicyTree().fit_rewards(X, np.eye(3)[best])
    assert np.count_nonzero(tree.predict(X) != best) <= max_errors


def test_quantile_bins_isolate_missing_and_frequent_values():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 30_000))
    x[:20_000], x[-500:] = 0, np.nan
    X, best = np.column_stack([x, z]), np.where(x >= 0, z > 1, 2 * (z > -1))
    assert_array_equal(PolicyTree().fit_rewards(X, np.eye(3)[best]).predict(X), best)


@pytest.mark.parametrize("scale", [1e-300, 1, 1e298])
def test_fit_rewards_detects_small_gain_beside_large_negative_reward(scale):
    X = np.arange(100)[:, None]
    rewards = np.column_stack([np.zeros(100), 0.01 * (X[:, 0] - 49.5), [-1e9] * 100])
    tree = PolicyTree().fit_rewards(X, scale * rewards)
    assert_array_equal(tree.predict(X), X[:, 0] >= 50)


@pytest.mark.parametrize("rewards", [[[0, 0]] * 2, [[0.3, 0.1], [0, 0.2]]])
def test_fit_rewards_breaks_arm_ties_by_index(rewards):
    assert PolicyTree().fit_rewards([[1], [1]], rewards).predict([[1]]) == [0]
