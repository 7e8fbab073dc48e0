"""Compiled growth and traversal of one tree."""

import numpy as np

from skitr.regressors.reinforcement_trees import splits
from skitr.regressors.reinforcement_trees.embedded_forest import compute_importance
from skitr.regressors.reinforcement_trees.settings import TreeContext
from skitr.regressors.rng import shuffle_prefix
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import BoolArray, FloatArray, IntArray

# Per node: the left child, the split's columns and coefficients, and the threshold.
type NodeArrays = tuple[IntArray, IntArray, FloatArray, FloatArray]

# The smaller child is processed first, so the stack depth is at most log2(n_rows) + 1.
_MAX_STACK_DEPTH = 64


@jit_compile
def grow_tree(
    context: TreeContext, protected: BoolArray, nodes: NodeArrays, gains: FloatArray
) -> int:
    """Fill the zero-initialized `nodes` and `gains`; return the node count."""
    n_operations = 0
    left, columns, coefficients, thresholds = nodes
    n_rows, n_columns = context.values.shape
    order = np.arange(n_rows)
    row_cost = context.settings.n_embedded_trees * (n_columns + 100)
    # Per pending node: its index, start and stop in `order`; and each column's status.
    stack = np.zeros((_MAX_STACK_DEPTH, 3), np.int64)
    status = np.zeros((_MAX_STACK_DEPTH, n_columns), np.int64)
    stack[0, 2] = n_rows
    for j in range(n_columns):
        status[0, j] = splits.PROTECTED if protected[j] else splits.ACTIVE
    top, n_nodes = 0, 1
    while top >= 0:
        node, start, stop = stack[top, 0], stack[top, 1], stack[top, 2]
        rows, split = order[start:stop], (columns[node], coefficients[node])
        n_operations = poll_signals(n_operations + len(rows) * row_cost)
        threshold, gain = _split_node(context, rows, status[top], split, gains)
        if gain < 0:
            top -= 1
            continue
        middle = start
        for k in range(start, stop):
            if splits.project_row(context.values[order[k]], *split) <= threshold:
                order[k], order[middle] = order[middle], order[k]
                middle += 1
        left[node], thresholds[node] = n_nodes, threshold
        for j in range(n_columns):
            status[top + 1, j] = status[top, j]
        i, j = (top + 1, top) if middle - start < stop - middle else (top, top + 1)
        stack[i, 0], stack[i, 1], stack[i, 2] = n_nodes, start, middle
        stack[j, 0], stack[j, 1], stack[j, 2] = n_nodes + 1, middle, stop
        top, n_nodes = top + 1, n_nodes + 2
    return n_nodes


@jit_compile
def _split_node(
    context: TreeContext,
    rows: IntArray,
    status: IntArray,
    split: splits.Split,
    gains: FloatArray,
) -> tuple[float, float]:
    """Write a split and update `status`; return its threshold and gain (-1: leaf)."""
    settings, columns, count, outcome_varies = context.settings, split[0], 0.0, False
    for i in rows:
        count += context.counts[i]
        outcome_varies |= context.outcome[i] != context.outcome[rows[0]]
    if count < settings.min_samples_split or not outcome_varies:
        return 0.0, -1.0
    active, n_active = np.arange(len(status)), 0
    for j in range(len(status)):
        active[n_active] = j
        n_active += status[j] != splits.MUTED
    active = active[:n_active]
    # Shuffle so that ties do not depend on the column order of X.
    shuffle_prefix(context.rng, active, len(active))

    if count >= 2 * settings.min_samples_split and n_active > 1:
        unsorted = compute_importance(context, rows, active)
        order = splits.compute_sort_order(unsorted)
        ranked, importance = np.arange(n_active), np.zeros(n_active)
        for k in range(n_active):
            ranked[k], importance[k] = active[order[-1 - k]], unsorted[order[-1 - k]]
        if importance[0] > 0:
            n_used, used_importance = splits.combine_columns(
                context, rows, ranked, importance, split
            )
            threshold, gain = splits.draw_threshold(context, rows, split)
            if gain >= 0:
                for k in range(n_used):
                    gains[columns[k]] += gain * importance[k] / used_importance
                is_root = len(rows) == len(context.outcome)
                n_protected = max(n_used, is_root * settings.n_protected_at_root)
                splits.update_column_status(
                    status, ranked, importance, n_protected, settings.muting_rate
                )
                return threshold, gain

    threshold, gain = splits.find_fallback_split(context, rows, active, split)
    gains[columns[0]] += max(gain, 0.0)
    return threshold, gain


@jit_compile
def find_leaves(values: FloatArray, nodes: NodeArrays) -> IntArray:
    """Return the leaf index of each row."""
    n_operations = 0
    left, columns, coefficients, thresholds = nodes
    leaves = np.arange(len(values))
    for i in range(len(values)):
        n_operations = poll_signals(n_operations + 100 * columns.shape[1])
        node = 0
        while left[node]:
            value = splits.project_row(values[i], columns[node], coefficients[node])
            node = left[node] + (value > thresholds[node])
        leaves[i] = node
    return leaves
