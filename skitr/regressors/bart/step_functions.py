"""Sums of trees, stored and evaluated as sums of step functions.

A tree equals its leftmost leaf value plus one step per split: a height added to the
rows that reach the split and lie above its cutpoint. Draws share splits, so the table
`splits` stores each once, as (link, rule). `link` is twice the parent's index, plus 1
for a right child, or `_NO_PARENT` for a root. `rule` is ``variable * 128 + cut``.
"""

from typing import Any, NamedTuple

import numpy as np

from skitr.regressors.bart.grid import ByteArray
from skitr.regressors.bart.trees import NO_INDEX, TreeRecord, to_int64
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray, IntArray

_NO_PARENT = -1
_CUT_BITS = 7
_CUT_MASK = 2**_CUT_BITS - 1


class DrawBuffer(NamedTuple):
    """Draws in the layout of `StepFunctions`, with a hash table of the splits."""

    splits: IntArray
    hash_table: IntArray
    split_indices: IntArray
    heights: Any
    offsets: IntArray
    intercepts: FloatArray
    variances: FloatArray


@jit_compile
def store_draw(trees: TreeRecord, buffer: DrawBuffer, draw: int, n_splits: int) -> int:
    """Write the trees to `buffer` at index `draw`; return the updated `n_splits`."""
    splits, table, split_indices, heights, offsets, intercepts, _ = buffer
    n_steps, intercept = offsets[draw], 0
    for t in range(len(trees)):
        tree = trees[t]
        # Preorder traversal, so that a parent is indexed before its children.
        node = to_int64(1)
        while node:
            while tree.is_split[node]:
                if tree.split_index[node] == NO_INDEX:
                    link = _NO_PARENT
                    if node > 1:
                        link = 2 * tree.split_index[node >> 1] + int(node & 1)
                    rule = (tree.variable[node] << _CUT_BITS) + tree.cut[node]
                    slot = _find_slot(splits, table, link, rule)
                    if table[slot] == NO_INDEX:
                        table[slot] = n_splits
                        splits[n_splits, 0], splits[n_splits, 1] = link, rule
                        n_splits += 1
                    tree.split_index[node] = table[slot]
                split_indices[n_steps] = tree.split_index[node]
                right_value = _get_leftmost_value(tree, 2 * node + 1)
                heights[n_steps] = right_value - _get_leftmost_value(tree, node)
                n_steps += 1
                node *= 2
            while node & 1:
                node >>= 1
            node += node > 0
        intercept += _get_leftmost_value(tree, to_int64(1))
    offsets[draw + 1], intercepts[draw] = n_steps, intercept
    return n_splits


@jit_compile
def _get_leftmost_value(tree: TreeRecord, node: int) -> int:
    while tree.is_split[node]:
        node *= 2
    return int(tree.value[node])


@jit_compile
def _find_slot(splits: IntArray, table: IntArray, link: int, rule: int) -> int:
    """Probe linearly for the split or an empty slot; the table size is a power of 2."""
    mask = len(table) - 1
    slot = ((link * 2_654_435_761 + rule) * 2_246_822_519 >> 20) & mask
    while table[slot] != NO_INDEX:
        index = table[slot]
        if splits[index, 0] == link and splits[index, 1] == rule:
            break
        slot = (slot + 1) & mask
    return slot


@jit_compile
def fill_hash_table(splits: IntArray, table: IntArray, n_splits: int) -> None:
    """Insert the first `n_splits` splits into an empty hash table."""
    for index in range(n_splits):
        link, rule = to_int64(splits[index, 0]), to_int64(splits[index, 1])
        table[_find_slot(splits, table, link, rule)] = index


@jit_compile
def accumulate_steps(
    arrays: tuple[Any, ...], bins: ByteArray, sums: FloatArray
) -> None:
    """Add the steps ``offsets[k]:offsets[k + 1]`` to ``sums[k]``, for each k."""
    n_operations = 0
    splits, split_indices, heights, offsets = arrays
    n_rows = bins.shape[1]
    mask = np.empty(n_rows, np.bool_)
    for k in range(len(sums)):
        for step in range(offsets[k], offsets[k + 1]):
            n_operations = poll_signals(n_operations + n_rows)
            link, rule = splits[split_indices[step], 0], splits[split_indices[step], 1]
            variable, cut = rule >> _CUT_BITS, np.uint8(rule & _CUT_MASK)
            for i in range(n_rows):
                mask[i] = bins[variable, i] > cut
            while link != _NO_PARENT:
                is_right = bool(link & 1)
                link, rule = splits[link >> 1, 0], splits[link >> 1, 1]
                variable, cut = rule >> _CUT_BITS, np.uint8(rule & _CUT_MASK)
                for i in range(n_rows):
                    mask[i] &= (bins[variable, i] > cut) == is_right
            height = np.float64(heights[step])
            for i in range(n_rows):
                sums[k, i] += height if mask[i] else 0.0
