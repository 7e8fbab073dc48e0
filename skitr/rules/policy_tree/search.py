"""The root split of the optimal tree of depth 1 or 2."""

from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from skitr.rules.interpretable.features import RankCodes
from skitr.rules.policy_tree.sweeps import sum_by_code, update_best_rewards
from skitr.rules.policy_tree.traversals import plan_traversals
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, FloatArray, IntArray

MAX_EXACT_ROWS = 20_000
N_QUANTILES = 256
# Absolute rewards are scaled to sum to this, so that no sum of gains overflows.
_TOTAL_REWARD = 2**58


class Split(NamedTuple):
    """The row mask of one side of a split, and the best tree's reward under it."""

    reward: int
    column: int
    side: BoolArray


def quantize_rewards(rewards: FloatArray) -> IntArray:
    """Return the `table` of `sweeps`, with each row's maximum reward shifted to 0.

    Integers keep sums exact, however often a row is added and removed.
    """
    table = np.zeros((len(rewards), rewards.shape[1] + 1), dtype=np.int64)
    table[:, -1] = 1
    if rewards.any():
        rewards = rewards / np.abs(rewards).max()
        scale = _TOTAL_REWARD / np.abs(rewards).max(axis=1).sum()
        table[:, :-1] = np.rint((rewards - rewards.max(axis=1, keepdims=True)) * scale)
    return table


def find_best_arm(table: IntArray, training_totals: IntArray) -> int:
    """Return the arm with the highest total reward; `training_totals` breaks ties."""
    totals = table[:, :-1].sum(axis=0)
    tied = np.flatnonzero(totals >= totals.max() - _get_tolerance(table))
    tolerance = _get_tolerance(table) + training_totals[-1]
    is_best = training_totals[tied] >= training_totals[tied].max() - tolerance
    return int(tied[is_best.argmax()])


def _get_tolerance(table: IntArray) -> int:
    """Bound the floating-point and quantization error of a total reward."""
    return round(1e-14 * _TOTAL_REWARD) + len(table)


def find_split(
    ranks: RankCodes, table: IntArray, min_size: int, *, look_ahead: bool
) -> Split | None:
    """Return the best split, or None if no tree outperforms a leaf.

    With `look_ahead`, either side may be split once more.
    """
    # The cost per split exceeds the tolerance, so ties go to the smaller tree.
    cost = 4 * _get_tolerance(table)
    leaf = int(table[:, :-1].sum(axis=0).max())
    if len(table) < 2 * min_size or leaf + cost >= 0:
        return None
    if look_ahead and len(table) > MAX_EXACT_ROWS:
        ranks = _bin_by_quantile(ranks)
    search = partial(_split_column, ranks, table, min_size, cost, look_ahead)
    columns = range(len(ranks.codes))
    run = partial(Workers().map, title="Policy tree") if look_ahead else map
    best = None
    for split in chain.from_iterable(run(search, columns)):
        if split.reward > (best.reward if best else leaf) + cost // 2:
            best = split
    return best


def compact_codes(ranks: RankCodes) -> RankCodes:
    """Renumber the codes that occur, since a search visits every code."""
    return _recode_ranks(ranks, [np.arange(n) for n in ranks.n_codes])


def _bin_by_quantile(ranks: RankCodes) -> RankCodes:
    bins = []
    for codes, categorical in zip(ranks.codes, ranks.categorical, strict=True):
        rows = np.bincount(codes)[1:]
        bin_of = np.arange(len(rows) + 1)
        if len(rows) > N_QUANTILES and not categorical:
            # Mid-ranks give a frequent value, such as 0, a bin of its own.
            bin_of[1:] = 1 + (rows.cumsum() - rows / 2) * N_QUANTILES / rows.sum()
        bins.append(bin_of)
    return _recode_ranks(ranks, bins)


def _recode_ranks(ranks: RankCodes, bins: list[IntArray]) -> RankCodes:
    """Replace each code by the rank of its bin among those in use; 0 stays 0."""
    codes = np.empty_like(ranks.codes)
    for new, old, bin_of in zip(codes, ranks.codes, bins, strict=True):
        binned = bin_of.take(old)
        used = np.bincount(binned) > 0
        used[0] = False
        new[:] = used.cumsum().take(binned)
    n_codes = codes.max(axis=1).astype(np.int64) + 1
    return ranks._replace(codes=codes, n_codes=n_codes)


def _split_column(
    ranks: RankCodes,
    table: IntArray,
    min_size: int,
    cost: int,
    look_ahead: bool,
    column: int,
) -> list[Split]:
    """Return the best split on each of a column's traversals."""
    codes, n_codes = ranks.codes[column], int(ranks.n_codes[column])
    sums = sum_by_code(codes, n_codes, table)
    splits = []
    for plan in plan_traversals(sums, ranks.categorical[column]):
        totals = (sums.take(plan.steps, axis=1) * plan.signs).cumsum(axis=1)
        sizes = np.minimum(totals[-1, plan.left], totals[-1, plan.right])
        left, right = plan.left[sizes >= min_size], plan.right[sizes >= min_size]
        if not len(left):
            continue
        best = totals[:-1].max(axis=0)
        if look_ahead:
            # NumPy sorts 16 bits or fewer in linear time.
            order = codes.astype(np.min_scalar_type(n_codes)).argsort(kind="stable")
            rows = order, np.append(0, sums[-1].cumsum()), table.take(order, axis=0)
            sweep = plan.steps, plan.signs, totals
            best += cost
            update_best_rewards(*ranks[:3], rows, sweep, min_size, best)
            best -= cost
        rewards = best[left] + best[right] - cost
        first = int((rewards >= rewards.max() - cost // 2).argmax())
        side = plan.get_code_mask(left[first], n_codes).take(codes)
        splits.append(Split(int(rewards[first]), column, side))
    return splits
