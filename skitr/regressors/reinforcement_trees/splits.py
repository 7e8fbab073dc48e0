"""Split selection at one node, and the column status that its descendants inherit.

Rows whose linear combination exceeds the threshold go to the right child.
"""

import numpy as np

from skitr.regressors.reinforcement_trees.settings import TreeContext
from skitr.regressors.rng import draw_integer
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray, IntArray

# Column indices and coefficients, both of shape (max_combined,) and zero-padded.
type Split = tuple[IntArray, FloatArray]

MUTED, ACTIVE, PROTECTED = 0, 1, 2
# The importance needed to enter a linear combination, relative to the maximum.
_MIN_RELATIVE_IMPORTANCE = 0.25


@jit_compile
def project_row(row: FloatArray, columns: IntArray, coefficients: FloatArray) -> float:
    """Return the linear combination that a split compares with its threshold."""
    total = 0.0
    for k in range(len(columns)):
        total += coefficients[k] * row[columns[k]]
    return total


@jit_compile
def compute_sort_order(keys: FloatArray) -> IntArray:
    """Return the indices that sort `keys`, as a stable argsort does.

    This merge sort compiles several times faster than numba's argsort.
    """
    n_operations = 0
    n, run_length = len(keys), 1
    order, merged = np.arange(n), np.arange(n)
    while run_length < n:
        n_operations = poll_signals(n_operations + 20 * n)
        for start in range(0, n, 2 * run_length):
            middle, stop = min(start + run_length, n), min(start + 2 * run_length, n)
            a, b = start, middle
            for k in range(start, stop):
                if b == stop or (a < middle and keys[order[a]] <= keys[order[b]]):
                    merged[k], a = order[a], a + 1
                else:
                    merged[k], b = order[b], b + 1
        order, merged, run_length = merged, order, 2 * run_length
    return order


@jit_compile
def combine_columns(
    context: TreeContext,
    rows: IntArray,
    ranked: IntArray,
    importance: FloatArray,
    split: Split,
) -> tuple[int, float]:
    """Write a split on the top columns; return their count and total importance.

    `ranked` and `importance` are in descending order of importance.
    """
    n_operations = 0
    (columns, coefficients), is_binary = split, context.is_binary
    n_used, used_importance = 0, 0.0
    for k in range(min(len(columns), len(ranked))):
        n_operations = poll_signals(n_operations + 20 * len(rows))
        j = ranked[k]
        is_unimportant = importance[k] < _MIN_RELATIVE_IMPORTANCE * importance[0]
        if is_unimportant or (k > 0 and (is_binary[j] or is_binary[ranked[0]])):
            break
        count = total = squares = products = outcome_total = 0.0
        for i in rows:
            x = context.values[i, j] - context.values[rows[0], j]
            count += context.counts[i]
            total += context.counts[i] * x
            squares += context.counts[i] * x * x
            products += context.counts[i] * x * context.outcome[i]
            outcome_total += context.counts[i] * context.outcome[i]
        variance = (squares - total * total / count) / count
        sign = 1.0 if products * count >= total * outcome_total else -1.0
        columns[k], coefficients[k] = j, sign * np.sqrt(importance[k] / variance)
        n_used += 1
        used_importance += importance[k]
    return n_used, used_importance


@jit_compile
def draw_threshold(
    context: TreeContext, rows: IntArray, split: Split
) -> tuple[float, float]:
    """Return a random threshold between distinct values, and its gain.

    The gain is the reduction in squared error, or -1 if no threshold leaves
    ``min_samples_split // 2`` samples in each child.
    """
    keys, count, total = np.zeros(len(rows)), 0.0, 0.0
    for k, i in enumerate(rows):
        keys[k] = project_row(context.values[i], *split)
        count += context.counts[i]
        total += context.counts[i] * context.outcome[i]
    order = compute_sort_order(keys)
    threshold, gain, n_valid, left_count, left_sum = 0.0, -1.0, 0, 0.0, 0.0
    for k in range(len(rows) - 1):
        i, low, high = rows[order[k]], keys[order[k]], keys[order[k + 1]]
        left_count += context.counts[i]
        left_sum += context.counts[i] * (context.outcome[i] - total / count)
        min_child_count = min(left_count, count - left_count)
        if low < high and min_child_count >= context.settings.min_samples_split // 2:
            n_valid += 1
            # Reservoir sampling: every valid threshold is equally likely.
            if draw_integer(context.rng, n_valid) == 0:
                # Avoid the exact midpoint, where an out-of-bag row may lie.
                middle = low + 0.500001 * (high - low)
                threshold = middle if middle < high else low
                gain = left_sum * left_sum * count / (left_count * (count - left_count))
    return threshold, gain


@jit_compile
def find_fallback_split(
    context: TreeContext, rows: IntArray, shuffled_columns: IntArray, split: Split
) -> tuple[float, float]:
    """Write the best of `n_fallback_columns` random splits, each on one column."""
    columns, coefficients = split
    for k in range(len(coefficients)):
        coefficients[k] = k == 0
    best_column, best_threshold, best_gain, n_evaluated = 0, 0.0, -1.0, 0
    n_operations = 0
    for j in shuffled_columns:
        n_operations = poll_signals(n_operations + 100 * len(rows))
        columns[0] = j
        threshold, gain = draw_threshold(context, rows, split)
        if gain > best_gain:
            best_column, best_threshold, best_gain = j, threshold, gain
        n_evaluated += gain >= 0
        if n_evaluated == context.settings.n_fallback_columns:
            break
    columns[0] = best_column
    return best_threshold, best_gain


@jit_compile
def update_column_status(
    status: IntArray,
    ranked: IntArray,
    importance: FloatArray,
    n_protected: int,
    muting_rate: float,
) -> None:
    """Protect the top columns of positive importance; mute unprotected bottom ones."""
    n_kept = len(ranked) - int(muting_rate * len(ranked))
    for k, j in enumerate(ranked):
        if k < n_protected and importance[k] > 0:
            status[j] = PROTECTED
        elif k >= n_kept and status[j] == ACTIVE:
            status[j] = MUTED
