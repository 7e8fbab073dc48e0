"""Permutation importance within a node, from an embedded extra-trees forest.

Each tree is discarded after its held-out rows are scored. Columns are float32 ranks in
row-major order, so that SIMD instructions evaluate thresholds in many columns at once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skitr.regressors.reinforcement_trees.settings import TreeContext
from skitr.regressors.rng import draw_integer, shuffle_prefix
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray, IntArray

# The ranks, outcome and bootstrap counts of the rows in a node.
type NodeData = tuple[NDArray[np.float32], FloatArray, FloatArray]

_HOLDOUT_FRACTION = 0.2
# Additional rows barely change the ranking of the columns.
_MAX_ROWS = 2_000
# Rows of the rank matrix are padded to a multiple of this length.
_SIMD_WIDTH = 8
# A node contains ``train[start:stop]``. Its children are `left` and `left + 1`.
_NODE_DTYPE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "column", "left")]
    + [("threshold", np.float64), ("mean", np.float64)]
)


@jit_compile
def compute_importance(
    context: TreeContext, rows: IntArray, active: IntArray
) -> FloatArray:
    """Return the relative rise in held-out error from permuting each active column."""
    n_operations = 0
    settings, rng = context.settings, context.rng
    n_rows, n_active = min(len(rows), _MAX_ROWS), len(active)
    if n_rows < len(rows):
        shuffle_prefix(rng, rows, n_rows)
    width = -(-n_active // _SIMD_WIDTH) * _SIMD_WIDTH
    ranks = np.zeros((n_rows, width), np.float32)
    # Per column: maximum rank, threshold, and the count and sum left of the threshold.
    workspace = np.zeros((4, width), np.float32)
    outcome, counts = np.zeros(n_rows), np.zeros(n_rows)
    unit_indices, n_units = _factorize_units(context.unit_codes, rows[:n_rows])
    for i in range(n_rows):
        n_operations = poll_signals(n_operations + 4 * n_active)
        # Shift the outcome so that float32 preserves small differences.
        outcome[i] = context.outcome[rows[i]] - context.outcome[rows[0]]
        counts[i] = context.counts[rows[i]]
        for j in range(n_active):
            ranks[i, j] = context.ranks[rows[i], active[j]]
            workspace[0, j] = max(workspace[0, j], ranks[i, j])

    error_increase, error = np.zeros(n_active), 0.0
    n_held_out = max(1, int(_HOLDOUT_FRACTION * n_units + 0.5))
    unit_order, order = np.arange(n_units), np.arange(n_rows)
    data, nodes = (ranks, outcome, counts), np.zeros(2 * n_rows, _NODE_DTYPE)
    last_holdout_tree = np.zeros(n_units, np.int64)
    for tree in range(1, 1 + settings.n_embedded_trees * (n_units > 1)):
        n_operations = poll_signals(n_operations + 4 * ranks.size)
        shuffle_prefix(rng, unit_order, n_held_out)
        for k in range(n_held_out):
            last_holdout_tree[unit_order[k]] = tree
        n_train, holdout_start = 0, n_rows
        for i in range(n_rows):
            if last_holdout_tree[unit_indices[i]] == tree:
                holdout_start -= 1
                order[holdout_start] = i
            else:
                order[n_train] = i
                n_train += 1
        train, held_out = order[:n_train], order[n_train:]
        _grow_extra_tree(context, data, train, n_active, workspace, nodes)
        error += _score_permutations(context, data, held_out, nodes, error_increase)
    for j in range(n_active):
        # The lower bound avoids division by zero when the predictions are exact.
        error_increase[j] /= max(error, 1e-30)
    return error_increase


@jit_compile
def _factorize_units(unit_codes: IntArray, rows: IntArray) -> tuple[IntArray, int]:
    """Map the unit codes of `rows` to 0, 1, ..., with a linear-probing hash table."""
    size = 2 * len(rows) + 1
    table, indices, n_units = np.zeros((size, 2), np.int64), np.arange(len(rows)), 0
    for i in range(len(rows)):
        key = unit_codes[rows[i]] + 1
        slot = key % size
        while table[slot, 0] != 0 and table[slot, 0] != key:
            slot = (slot + 1) % size
        if table[slot, 0] == 0:
            table[slot, 0], table[slot, 1] = key, n_units
            n_units += 1
        indices[i] = table[slot, 1]
    return indices, n_units


@jit_compile
def _grow_extra_tree(
    context: TreeContext,
    data: NodeData,
    train: IntArray,
    n_active: int,
    workspace: NDArray[np.float32],
    nodes: Any,
) -> None:
    """Grow one tree into `nodes`; a leaf has `left` 0."""
    n_operations = 0
    (ranks, outcome, counts), rng = data, context.rng
    max_ranks, thresholds = workspace[0], workspace[1]
    left_counts, left_sums = workspace[2], workspace[3]
    nodes[0].start, nodes[0].stop = 0, len(train)
    index, n_nodes = 0, 1
    while index < n_nodes:
        node, index = nodes[index], index + 1
        start, stop, count, total = node.start, node.stop, 0.0, 0.0
        n_operations = poll_signals(n_operations + (stop - start) * n_active)
        for k in range(start, stop):
            count += counts[train[k]]
            total += counts[train[k]] * outcome[train[k]]
        mean = total / count
        node.mean, node.left = mean, 0
        if count < context.settings.embedded_min_samples_split or stop - start < 2:
            continue

        for j in range(n_active):
            rank = ranks[train[start + draw_integer(rng, stop - start)], j]
            # The maximum rank splits nothing, and is most draws of a mostly-1 dummy.
            thresholds[j] = min(rank, max_ranks[j] - np.float32(1))
            left_counts[j] = left_sums[j] = 0
        for k in range(start, stop):
            i = train[k]
            weight = np.float32(counts[i])
            deviation = np.float32(counts[i] * (outcome[i] - mean))
            for j in range(ranks.shape[1]):
                goes_left = np.float32(ranks[i, j] <= thresholds[j])
                left_counts[j] += goes_left * weight
                left_sums[j] += goes_left * deviation
        best_column, best_gain = -1, -1.0
        for j in range(n_active):
            count_product = left_counts[j] * (count - left_counts[j])
            gain = left_sums[j] ** 2 / count_product if count_product > 0 else -1.0
            if gain > best_gain:
                best_column, best_gain = j, gain
        if best_column < 0:
            continue

        middle = start
        for k in range(start, stop):
            i = train[k]
            train[k], train[middle] = train[middle], i
            middle += ranks[i, best_column] <= thresholds[best_column]
        node.column, node.threshold = best_column, thresholds[best_column]
        nodes[n_nodes].start, nodes[n_nodes].stop = start, middle
        nodes[n_nodes + 1].start, nodes[n_nodes + 1].stop = middle, stop
        node.left, n_nodes = n_nodes, n_nodes + 2


@jit_compile
def _score_permutations(
    context: TreeContext,
    data: NodeData,
    held_out: IntArray,
    nodes: Any,
    error_increase: FloatArray,
) -> float:
    """Return the held-out error; add each column's effect on it to `error_increase`.

    Only the columns on a row's decision path can change its prediction.
    """
    (ranks, outcome, counts), rng, error = data, context.rng, 0.0
    last_permuted_row = np.zeros(len(error_increase), np.int64)
    for i in held_out:
        leaf = node = nodes[0]
        while leaf.left:
            leaf = nodes[leaf.left + (ranks[i, leaf.column] > leaf.threshold)]
        baseline_error = counts[i] * (outcome[i] - leaf.mean) ** 2
        error += baseline_error
        while node.left:
            if last_permuted_row[node.column] != i + 1:
                last_permuted_row[node.column] = i + 1
                donor, leaf = draw_integer(rng, len(ranks)), node
                while leaf.left:
                    row = donor if leaf.column == node.column else i
                    leaf = nodes[leaf.left + (ranks[row, leaf.column] > leaf.threshold)]
                permuted_error = counts[i] * (outcome[i] - leaf.mean) ** 2
                error_increase[node.column] += permuted_error - baseline_error
            node = nodes[node.left + (ranks[i, node.column] > node.threshold)]
    return error
