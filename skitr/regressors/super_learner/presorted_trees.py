"""Exact regression trees, grown a level at a time by scanning presorted columns.

The root is node 1, and node k has the children 2k and 2k + 1. A node without a split
has an infinite threshold, so that all leaves are on the last level.
"""

from typing import NamedTuple

import numpy as np

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray, IntArray

# scikit-learn does not split between values within this distance, in float32.
_MIN_VALUE_DIFFERENCE = np.float32(1e-7)


class SortedSample(NamedTuple):
    """`order` holds each column's sorted row indices; both are (n_columns, n_rows)."""

    columns: FloatArray
    order: IntArray
    weights: FloatArray


class Tree(NamedTuple):
    """Each inner node's column index and threshold, and each leaf's value."""

    features: IntArray
    thresholds: FloatArray
    values: FloatArray

    def predict(self, columns: FloatArray) -> FloatArray:
        """Predict the rows of `columns`, which has shape (n_columns, n_rows)."""
        nodes = np.ones(columns.shape[1], dtype=np.intp)
        while nodes[0] < len(self.values):
            nodes = _descend_level(self, columns, nodes)
        return self.values[nodes - len(self.values)]


def sort_columns(columns: FloatArray, weights: FloatArray) -> SortedSample:
    """Sort each column once, for all trees."""
    return SortedSample(columns, columns.argsort(axis=1, kind="stable"), weights)


def grow_tree(
    sample: SortedSample,
    residual: FloatArray,
    feature_order: IntArray,
    depth: int,
    min_rows: int,
) -> Tree:
    """Fit `residual`; of equal gains, the earliest in `feature_order` is selected."""
    n_leaves, targets = 2**depth, sample.weights * residual
    splits = np.zeros(n_leaves, np.intp), np.full(n_leaves, np.inf)
    tree, nodes = Tree(*splits, np.zeros(n_leaves)), np.ones(len(targets), np.intp)
    summands = targets, sample.weights, np.ones(len(targets))
    for level in range(depth):
        totals = np.array([np.bincount(nodes, s, 2 << level) for s in summands])
        _find_splits(sample, targets, nodes, totals, feature_order, min_rows, tree)
        nodes = _descend_level(tree, sample.columns, nodes)
    total, weight = (np.bincount(nodes - n_leaves, s, n_leaves) for s in summands[:2])
    np.divide(total, weight, out=tree.values, where=weight > 0)
    return tree


def _descend_level(tree: Tree, columns: FloatArray, nodes: IntArray) -> IntArray:
    values = columns[tree.features[nodes], np.arange(len(nodes))]
    return np.asarray(2 * nodes + (values > tree.thresholds[nodes]))


@jit_compile
def _find_splits(
    sample: SortedSample,
    targets: FloatArray,
    nodes: IntArray,
    totals: FloatArray,
    feature_order: IntArray,
    min_rows: int,
    tree: Tree,
) -> None:
    """Store each node's best split; `totals` sums its targets, weights and rows."""
    n_nodes, n_operations = totals.shape[1], 0
    best_gains = np.zeros(n_nodes)
    for feature in feature_order:
        n_operations = poll_signals(n_operations + 10 * len(nodes))
        # The same sums over the rows scanned so far, and the last value scanned.
        scanned = np.zeros(4 * n_nodes)
        for row in sample.order[feature]:
            node, value = nodes[row], sample.columns[feature, row]
            k = 4 * node
            total, weight, count = scanned[k], scanned[k + 1], scanned[k + 2]
            previous, right_weight = scanned[k + 3], totals[1, node] - weight
            if (
                value > np.float32(previous) + _MIN_VALUE_DIFFERENCE
                and min(count, totals[2, node] - count) >= min_rows
                and right_weight > 0
            ):
                difference = total * totals[1, node] - totals[0, node] * weight
                gain = difference * difference / (weight * right_weight)
                if gain > best_gains[node]:
                    best_gains[node], tree.features[node] = gain, feature
                    tree.thresholds[node] = (previous + value) / 2
            scanned[k], scanned[k + 2] = total + targets[row], count + 1
            scanned[k + 1], scanned[k + 3] = weight + sample.weights[row], value
