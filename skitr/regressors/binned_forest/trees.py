"""Compiled growth and evaluation of regression trees on binned covariates.

A tree is a sequence of splits (leaf, feature, threshold). Split k moves the rows of
`leaf` whose bin in `feature` exceeds `threshold` to the new leaf k + 1. Prediction
applies each split to a batch of rows, which needs no branch and compiles to SIMD.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from skitr.regressors.bart.grid import ByteArray
from skitr.regressors.binned_forest.binning import N_BINS
from skitr.regressors.rng import (
    RngState,
    draw_integer,
    shuffle_prefix,
)
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile, jit_compile_helper
from skitr.utils.types import BoolArray, FloatArray, IntArray

# For a standardized outcome. A smaller gain is rounding error.
_MIN_GAIN = 1e-9
_BATCH_SIZE = 2_048


class Forest(NamedTuple):
    """`splits` (n_trees, max_leaves - 1, 3), and `values` (n_trees, max_leaves)."""

    splits: IntArray
    values: FloatArray


class TrainingSet(NamedTuple):
    """`bins` (n_rows, n_features), and each row's weight and weight times outcome."""

    bins: ByteArray
    weights: FloatArray
    targets: FloatArray


class TreeSettings(NamedTuple):
    """`n_candidates` is the number of features per split; `max_leaves` is up to 256."""

    rows_per_tree: int
    n_candidates: int
    max_leaves: int
    min_rows_per_leaf: int


class _Workspace(NamedTuple):
    """Buffers for one tree. A leaf holds ``rows[bounds[leaf, 0] : bounds[leaf, 1]]``.

    `gains` and `candidates` (feature, threshold) describe each leaf's best split.
    `histograms` (target, weight, count) and `occupied` are 0 between split searches.
    """

    rows: IntArray
    bounds: IntArray
    gains: FloatArray
    candidates: IntArray
    features: IntArray
    histograms: FloatArray
    occupied: IntArray


def grow_forest(
    sample: TrainingSet, n_trees: int, settings: TreeSettings, seed: int
) -> tuple[Forest, BoolArray]:
    """Grow trees best-first on subsamples; also return the (n_trees, n_rows) draws."""
    n_features, n_candidates = sample.bins.shape[1], settings.n_candidates
    # Prediction evaluates every split, so omit those that no tree can reach.
    max_leaves = settings.rows_per_tree // settings.min_rows_per_leaf
    max_leaves = min(max(max_leaves, 1), settings.max_leaves)
    workspace = _Workspace(
        rows=np.empty(len(sample.bins) + 1, dtype=np.intp),
        bounds=np.empty((max_leaves, 2), dtype=np.intp),
        gains=np.empty(max_leaves),
        candidates=np.empty((max_leaves, 2), dtype=np.intp),
        features=np.arange(n_features),
        histograms=np.zeros((n_candidates, N_BINS, 3)),
        occupied=np.zeros(n_candidates, dtype=np.int64),
    )
    # No bin exceeds N_BINS, so the splits that a tree does not use move no row.
    splits = np.tile(np.array([0, 0, N_BINS], np.int32), (n_trees, max_leaves - 1, 1))
    forest = Forest(splits, np.zeros((n_trees, max_leaves)))
    seeds = (
        np.random.SeedSequence(seed).generate_state(n_trees, np.uint64).view(np.uint64)
    )
    in_bag = np.empty((n_trees, len(sample.bins)), dtype=bool)
    _grow_trees(sample, settings, seeds, workspace, forest, in_bag)
    return forest, in_bag


def predict_forest(
    forest: Forest, bins: ByteArray, in_bag: BoolArray | None = None
) -> FloatArray:
    """Return the trees' mean for `bins` of shape (n_features, n_rows).

    With `in_bag`, each row's mean is over the trees that did not draw it, or NaN.
    """
    means = np.empty(bins.shape[1])
    for batch, values in _iter_leaf_sums(forest, bins, per_tree=in_bag is not None):
        if in_bag is None:
            means[batch] = values[0] / len(forest.values)
        else:
            out_of_bag = ~in_bag[:, batch]
            counts = np.where(out_of_bag.any(axis=0), out_of_bag.sum(axis=0), np.nan)
            means[batch] = np.einsum("ti,ti->i", values, out_of_bag) / counts
    return means


def predict_per_tree(forest: Forest, bins: ByteArray) -> FloatArray:
    """Return each tree's predictions, of shape (n_trees, n_rows)."""
    batches = _iter_leaf_sums(forest, bins, per_tree=True)
    return np.hstack([values for _, values in batches])


def _iter_leaf_sums(
    forest: Forest, bins: ByteArray, *, per_tree: bool
) -> Iterator[tuple[slice, FloatArray]]:
    for start in range(0, bins.shape[1], _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        block = np.ascontiguousarray(bins[:, batch])
        sums = np.zeros((len(forest.values) if per_tree else 1, block.shape[1]))
        _add_leaf_values(*forest, block, np.empty(block.shape[1], np.uint8), sums)
        yield batch, sums


@jit_compile
def _add_leaf_values(
    splits: IntArray,
    values: FloatArray,
    bins: ByteArray,
    leaves: ByteArray,
    out: FloatArray,
) -> None:
    """Add each tree's predictions to its own row of `out`, or to its only row."""
    for tree in range(len(splits)):
        # The literal compiles to code without a loop over rows, for serving 1 record.
        if len(leaves) == 1:
            _find_leaves(splits, tree, bins, leaves, 1)
        else:
            _find_leaves(splits, tree, bins, leaves, len(leaves))
        row = min(tree, len(out) - 1)
        for i in range(len(leaves)):
            out[row, i] += values[tree, leaves[i]]


@jit_compile_helper
def _find_leaves(
    splits: IntArray, tree: int, bins: ByteArray, leaves: ByteArray, n_rows: int
) -> None:
    for i in range(n_rows):
        leaves[i] = 0
    for k in range(splits.shape[1]):
        leaf, new_leaf = np.uint8(splits[tree, k, 0]), np.uint8(k + 1)
        feature, threshold = splits[tree, k, 1], np.uint8(splits[tree, k, 2])
        for i in range(n_rows):
            is_moved = (leaves[i] == leaf) & (bins[feature, i] > threshold)
            leaves[i] = new_leaf if is_moved else leaves[i]


@jit_compile
def _grow_trees(
    sample: TrainingSet,
    settings: TreeSettings,
    seeds: RngState,
    workspace: _Workspace,
    forest: Forest,
    in_bag: BoolArray,
) -> None:
    rows, bounds, gains, candidates, features, _, occupied = workspace
    n_rows, n_operations = len(sample.bins), 0
    rows_per_tree, max_leaves = settings.rows_per_tree, forest.values.shape[1]
    min_rows = settings.min_rows_per_leaf
    for tree in range(len(forest.splits)):
        n_operations = poll_signals(n_operations + 10 * rows_per_tree * len(occupied))
        # No state carries over, so a tree is independent of its out-of-bag outcomes.
        rng = seeds[tree : tree + 1]
        for j in range(len(features)):
            features[j] = j
        # Sequential sampling without replacement keeps the rows in memory order.
        count = 0
        for row in range(n_rows):
            rows[count] = row
            in_bag[tree, row] = draw_integer(rng, n_rows - row) < rows_per_tree - count
            count += in_bag[tree, row]
        bounds[0, 0], bounds[0, 1] = 0, count
        parent = 0
        for newest in range(max_leaves):
            for leaf in range(parent, newest + 1, max(newest - parent, 1)):
                shuffle_prefix(rng, features, len(occupied))
                forest.values[tree, leaf] = _find_split(
                    sample, workspace, leaf, min_rows
                )
            parent = 0
            for leaf in range(newest + 1):
                parent = leaf if gains[leaf] > gains[parent] else parent
            if newest == max_leaves - 1 or gains[parent] <= _MIN_GAIN:
                break
            forest.splits[tree, newest, 0] = parent
            forest.splits[tree, newest, 1] = candidates[parent, 0]
            forest.splits[tree, newest, 2] = candidates[parent, 1]
            _split_leaf(sample.bins, workspace, parent, newest + 1)


@jit_compile_helper
def _find_split(
    sample: TrainingSet, workspace: _Workspace, leaf: int, min_rows: int
) -> float:
    """Store the leaf's best split on the first `features`; return its mean outcome."""
    rows, bounds, gains, candidates, features, histograms, occupied = workspace
    count, total, weight = bounds[leaf, 1] - bounds[leaf, 0], 0.0, 0.0
    n_candidates = len(occupied) if count >= 2 * min_rows else 0
    # Unsigned indices need no check for negative values.
    for i in range(bounds[leaf, 0], bounds[leaf, 1]):
        row = np.uintp(rows[i])
        row_target, row_weight = sample.targets[row], sample.weights[row]
        total, weight = total + row_target, weight + row_weight
        for k in range(n_candidates):
            code = sample.bins[row, np.uintp(features[k])]
            histograms[k, code, 0] += row_target
            histograms[k, code, 1] += row_weight
            histograms[k, code, 2] += 1
            occupied[k] |= 1 << code
    mean, best_gain = total / weight, 0.0
    for k in range(n_candidates):
        remaining, occupied[k] = occupied[k], 0
        left_total = left_weight = left_count = 0.0
        while remaining:
            code = np.uint8(trailing_zeros(remaining))  # type: ignore[call-arg]
            remaining &= remaining - 1
            left_total += histograms[k, code, 0]
            left_weight += histograms[k, code, 1]
            left_count += histograms[k, code, 2]
            histograms[k, code, 0] = histograms[k, code, 1] = histograms[k, code, 2] = 0
            right_weight = weight - left_weight
            gain = (left_total - mean * left_weight) ** 2 * weight
            gain /= left_weight * right_weight
            if (
                (gain > best_gain + _MIN_GAIN)
                & (min(left_count, count - left_count) >= min_rows)
                # The same limit on a leaf's total weight, which counts effective rows.
                & (min(left_weight, right_weight) >= min_rows - 0.5)
            ):
                # Midway to the next occupied bin.
                threshold = (code + trailing_zeros(remaining) - 1) // 2
                candidates[leaf, 0], candidates[leaf, 1] = features[k], threshold
                best_gain = gain
    gains[leaf] = best_gain
    return mean


@jit_compile_helper
def _split_leaf(
    bins: ByteArray, workspace: _Workspace, leaf: int, new_leaf: int
) -> None:
    """Partition the leaf's rows by its best split, without a branch."""
    rows, bounds = workspace.rows, workspace.bounds
    feature, threshold = workspace.candidates[leaf, 0], workspace.candidates[leaf, 1]
    middle, stop = bounds[leaf, 0], bounds[leaf, 1]
    for i in range(middle, stop):
        row = rows[i]
        rows[i], rows[middle] = rows[middle], row
        middle += bins[row, feature] <= threshold
    bounds[leaf, 1], bounds[new_leaf, 0], bounds[new_leaf, 1] = middle, middle, stop
