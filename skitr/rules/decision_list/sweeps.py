"""The numba kernels of the clause search.

A code is 0 for missing, else a rank or bin index. A condition is a set of codes.

A row's *score* is its integer cost times 2**COUNT_BITS, minus 1. A sum of scores thus
packs the total cost and the row count, and at equal cost more rows score lower.
Integers also make ties exact.
"""

from typing import Any

import numpy as np

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import BoolArray, IntArray

COUNT_BITS = 26
# With up to this many categories, missing included, every subset is tried.
MAX_ENUMERATED = 8
NO_SCORE = 2**62


@jit_compile
def _count_rows(score: int) -> int:
    return -score & ((1 << COUNT_BITS) - 1)


@jit_compile
def _sum_by_code(codes: Any, scores: IntArray, n_codes: int) -> IntArray:
    sums = np.zeros(n_codes, np.int64)
    for i in range(len(codes)):
        sums[codes[i]] += scores[i]
    return sums


@jit_compile
def _sort_codes(sums: IntArray, categorical: bool) -> IntArray:
    """Sort the non-missing codes: numbers by rank, categories by mean cost."""
    order = np.empty(len(sums), np.int64)
    size = 0
    for code in range(1, len(sums)):
        if not categorical or sums[code]:
            order[size] = code
            size += 1
    # Shellsort, since numba takes seconds to compile argsort.
    gap = size if categorical else 0
    while gap > 1:
        gap = (gap + 1) // 3
        for start in range(gap, size):
            code, i = order[start], start
            mean = sums[code] / _count_rows(sums[code])
            while i >= gap:
                previous = order[i - gap]
                if sums[previous] / _count_rows(sums[previous]) <= mean:
                    break
                order[i] = previous
                i -= gap
            order[i] = code
    return order[:size]


@jit_compile
def _list_toggles(sums: IntArray, categorical: bool) -> IntArray:
    """Return the sequence of codes to toggle that visits every condition."""
    order = _sort_codes(sums, categorical)
    size, has_missing = len(order), int(sums[0] != 0)
    enumerated = categorical and size + has_missing <= MAX_ENUMERATED
    period = (1 << size) - 1 if enumerated else 2 * size
    steps = np.zeros(period + has_missing * (period + 1), np.int64)
    for step in range(period):
        if enumerated:
            # Gray code: toggle the lowest set bit of `step + 1`.
            index = 0
            while not (step + 1) >> index & 1:
                index += 1
        else:
            # Toggling all on visits the prefixes; toggling off, the suffixes.
            index = step if step < size else step - size
        steps[step] = order[index]
        if has_missing:
            steps[period + 1 + step] = order[index]
    return steps


@jit_compile
def _find_subset(
    sums: IntArray, categorical: bool, min_size: int, max_size: int
) -> tuple[int, BoolArray]:
    """Return the lowest score of a condition of feasible size, and its code mask."""
    steps = _list_toggles(sums, categorical)
    selected = np.zeros(len(sums), np.bool_)
    score, best, n_steps = 0, NO_SCORE, 0
    for step in range(len(steps)):
        code = steps[step]
        score += -sums[code] if selected[code] else sums[code]
        selected[code] = not selected[code]
        if score < best and min_size <= _count_rows(score) <= max_size:
            best, n_steps = score, step + 1
    for step in range(n_steps, len(steps)):
        selected[steps[step]] = not selected[steps[step]]
    return best, selected


@jit_compile
def find_condition(
    codes: Any,
    n_codes: int,
    categorical: bool,
    scores: IntArray,
    rows: BoolArray,
    min_size: int,
    max_size: int,
) -> tuple[int, BoolArray, BoolArray]:
    """Return the score, code mask and row mask of the best condition within `rows`."""
    sums = np.zeros(n_codes, np.int64)
    for i in range(len(codes)):
        sums[codes[i]] += scores[i] * rows[i]
    score, selected = _find_subset(sums, categorical, min_size, max_size)
    mask = np.zeros(len(codes), np.bool_)
    for i in range(len(codes)):
        mask[i] = selected[codes[i]]
    return score, selected, mask


@jit_compile
def assign_bins(
    codes: Any,
    n_codes: IntArray,
    categorical: BoolArray,
    scores: IntArray,
    n_bins: int,
    columns: IntArray,
    bins: Any,
) -> None:
    """Fill `bins`: one per value for up to `n_bins` values, else quantile bins."""
    n_operations = 0
    for j in columns:
        n_operations = poll_signals(n_operations + 4 * len(scores))
        sums = _sum_by_code(codes[j], scores, n_codes[j])
        n_values = 0
        for code in range(1, len(sums)):
            n_values += sums[code] != 0
        n_rows = len(scores) - _count_rows(sums[0])
        bin_of = np.zeros(len(sums), np.uint8)
        current, n_below = 1, 0
        for code in _sort_codes(sums, categorical[j]):
            size = _count_rows(sums[code])
            n_below += size
            bin_of[code] = current
            is_full = n_values <= n_bins or n_below * n_bins >= current * n_rows
            if is_full and size:
                current += 1
        for i in range(len(scores)):
            bins[j, i] = bin_of[codes[j, i]]


@jit_compile
def _insert_top_k(top_k: IntArray, entry: tuple[int, int, int, int, int]) -> None:
    """Insert a candidate into `top_k`, which is sorted by score."""
    for rank in range(len(top_k) - 1, -1, -1):
        if entry[0] >= top_k[rank, 0]:
            break
        for field, value in enumerate(entry):
            if rank + 1 < len(top_k):
                top_k[rank + 1, field] = top_k[rank, field]
            top_k[rank, field] = value


@jit_compile
def sweep_bins(
    bins: Any,
    n_codes: int,
    categorical: BoolArray,
    penalties: IntArray,
    scores: IntArray,
    arm: int,
    min_size: int,
    max_size: int,
    top_k: IntArray,
    paired: bool,
) -> None:
    """Insert one arm's best binned clauses, on two columns if `paired`, into `top_k`.

    An entry is (score, arm, column, other column, bitmask of the first's bins). Its
    score includes the `penalties` of its columns.
    """
    n_operations = 0
    n_columns, n_rows = bins.shape
    gains = np.zeros(n_rows, np.int64)
    total_gain = 0
    for i in range(n_rows):
        gains[i] = min(scores[i], 0)
        total_gain += gains[i]
    joint = np.zeros((n_codes, n_codes), np.int64)
    sums = np.zeros(n_codes, np.int64)
    for j in range(n_columns):
        n_operations = poll_signals(n_operations + n_rows)
        outer = bins[j]
        marginal = _sum_by_code(outer, scores, n_codes)
        if not paired:
            score = _find_subset(marginal, categorical[j], min_size, max_size)[0]
            _insert_top_k(top_k, (score + penalties[j], arm, j, j, 0))
            continue
        steps = _list_toggles(marginal, categorical[j])
        bin_gains = _sum_by_code(outer, gains, n_codes)
        for k in range(j + 1, n_columns):
            n_operations = poll_signals(n_operations + n_rows + len(steps) * n_codes)
            penalty = penalties[j] + penalties[k]
            best, best_bitmask = top_k[-1, 0] - penalty, 0
            if total_gain >= best:
                continue
            inner, unordered = bins[k], categorical[k]
            joint.fill(0)
            sums.fill(0)
            for i in range(n_rows):
                joint[outer[i], inner[i]] += scores[i]
            # No clause with this first condition scores below `gain`, the sum of its
            # negative scores, or below `bound`, the last exact bound updated per step.
            bitmask = gain = bound = 0
            for step in range(len(steps)):
                code = np.uint64(steps[step])
                bitmask ^= 1 << steps[step]
                if bitmask >> steps[step] & 1:
                    gain += bin_gains[code]
                    bound += bin_gains[code]
                    for b in range(n_codes):
                        sums[b] += joint[code, b]
                else:
                    gain -= bin_gains[code]
                    bound -= marginal[code] - bin_gains[code]
                    for b in range(n_codes):
                        sums[b] -= joint[code, b]
                bound = max(bound, gain)
                if bound >= best:
                    continue
                bound = _compute_bound(sums, unordered)
                if bound >= best:
                    continue
                score = _find_subset(sums, unordered, min_size, max_size)[0]
                if score < best:
                    best, best_bitmask = score, bitmask
            _insert_top_k(top_k, (best + penalty, arm, j, k, best_bitmask))


@jit_compile
def _compute_bound(sums: IntArray, categorical: bool) -> int:
    """Return the lowest score of a condition of any size."""
    total = lowest = highest = 0
    if categorical:
        for code in range(len(sums)):
            lowest += min(sums[code], 0)
        return lowest
    for code in range(1, len(sums)):
        total += sums[code]
        lowest, highest = min(lowest, total), max(highest, total)
    return int(min(lowest, total - highest) + min(sums[0], 0))


@jit_compile
def find_first_match(masks: BoolArray) -> IntArray:
    """Return each row's first matching clause; the last mask must be all True."""
    first = np.zeros(masks.shape[1], np.int32)
    unmatched = np.ones(masks.shape[1], np.uint8)
    for clause in range(len(masks)):
        for i in range(len(first)):
            # Counting the non-matching clauses is branchless, and 10 times as fast.
            unmatched[i] &= not masks[clause, i]
            first[i] += unmatched[i]
    return first


@jit_compile
def sum_by_clause(
    masks: BoolArray, regrets: IntArray
) -> tuple[IntArray, IntArray, IntArray]:
    """Return each row's first match, and each clause's size and regret by arm."""
    first = find_first_match(masks)
    sizes = np.zeros(len(masks), np.int64)
    totals = np.zeros((len(masks), len(regrets)), np.int64)
    for i in range(len(first)):
        clause = first[i]
        sizes[clause] += 1
        for arm in range(len(regrets)):
            totals[clause, arm] += regrets[arm, i]
    return first, sizes, totals
