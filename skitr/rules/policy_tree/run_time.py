"""A forecast of the search time, from the shape of the data alone."""

import warnings

import numpy as np

from skitr.rules.interpretable.features import RankCodes
from skitr.rules.policy_tree.search import MAX_EXACT_ROWS, N_QUANTILES
from skitr.rules.policy_tree.sweeps import MAX_ENUMERATED

MIN_FORECAST_SECONDS = 60
MAX_SECONDS = 3_600
# A constant, so that the same inputs are refused on every machine.
_SECONDS_PER_OPERATION = 5.5e-9


def check_search_time(ranks: RankCodes, n_arms: int, max_depth: int) -> None:
    """Warn of a search longer than `MIN_FORECAST_SECONDS`; raise past `MAX_SECONDS`."""
    seconds = estimate_search_seconds(ranks, n_arms, max_depth)
    if seconds <= MIN_FORECAST_SECONDS:
        return
    n_columns, n_rows = ranks.codes.shape
    forecast = (
        f"A policy tree with max_depth={max_depth} on {n_rows:,} rows, {n_columns:,} "
        f"columns and {n_arms} arms will take about {seconds / 60:,.0f} minutes on one "
        "core"
    )
    hint = (
        "The time is quadratic in the columns and in the arms. Select fewer columns, "
        "round them to fewer distinct values, or use max_depth=1 or DecisionList."
    )
    if seconds > MAX_SECONDS:
        raise ValueError(f"{forecast}, past the limit of {MAX_SECONDS // 60}. {hint}")
    warnings.warn(f"{forecast}. {hint}", stacklevel=2)


def estimate_search_seconds(ranks: RankCodes, n_arms: int, max_depth: int) -> float:
    """Sum the cost of the two-level searches in a balanced tree."""
    n_rows = ranks.codes.shape[1]
    n_operations = sum(
        2**depth * _count_operations(ranks, n_rows >> depth, n_arms)
        for depth in range(max_depth - 1)
        if n_rows >> depth > 1
    )
    return _SECONDS_PER_OPERATION * n_operations


def _count_operations(ranks: RankCodes, n_rows: int, n_arms: int) -> float:
    """Count the segment tree updates and row visits of one two-level search."""
    categorical, n_pairs = ranks.categorical, n_arms * (n_arms - 1) / 2
    sizes = np.clip(ranks.n_codes - 1.0, 2, n_rows)
    if n_rows > MAX_EXACT_ROWS:
        sizes = np.where(categorical, sizes, np.minimum(sizes, N_QUANTILES))
    # Per root column: its traversals, and how often each toggles a code.
    enumerated = categorical & (sizes <= MAX_ENUMERATED)
    n_traversals = np.where(categorical & ~enumerated, n_pairs, 1)
    n_toggles = np.where(enumerated, 2 ** np.minimum(sizes, MAX_ENUMERATED) / sizes, 2)
    # Per pair of a root column and a second column.
    grid = np.outer(sizes, sizes)
    heights = np.where(categorical, 1, np.log2(sizes))
    n_updates = np.minimum(np.minimum(grid, n_rows) * heights, grid)
    costs = n_pairs * n_toggles[:, None] * n_updates + n_rows * (n_arms + 1) / 2
    return float(n_traversals @ costs.sum(axis=1))
