"""The tree record, its structure prior, and the operations that moves apply to it.

The root is node 1, and node k has the children 2k (below the cutpoint) and 2k + 1.
Node indices are uint8, which limits the depth to 7. Compiled functions pass records
as raw pointers, which avoids the reference counting of arrays.
"""

from typing import Any

import numpy as np

from skitr.utils.jit import jit_compile

type TreeRecord = Any
# numba compiles one specialization per integer width, and its int() keeps the width.
to_int64: Any = np.int64

N_NODES = 256
MAX_LEAVES = N_NODES // 2
NO_INDEX = -1

_TREE_DTYPE = np.dtype(
    [
        ("n_leaves", np.int64),
        ("leaves", np.uint8, MAX_LEAVES),
        ("is_split", np.uint8, N_NODES),
        ("cut", np.uint8, N_NODES),
        ("variable", np.int32, N_NODES),
        # The number of variables with a cutpoint inside the node.
        ("n_splittable", np.int64, N_NODES),
        # The index in the table of stored splits, or NO_INDEX.
        ("split_index", np.int32, N_NODES),
        ("count", np.int32, N_NODES),
        ("value", np.int64, N_NODES),
        # The sum of the node's partial residuals, given the other trees.
        ("total", np.int64, N_NODES),
    ],
    align=True,
)

_DEPTH = np.floor(np.log2(np.maximum(np.arange(N_NODES), 1)))
_SPLIT_PROBABILITY = np.where(
    np.arange(N_NODES) < MAX_LEAVES, 0.95 / (1 + _DEPTH) ** 2, 0
)


def initialize_trees(n_trees: int, n_rows: int, n_splittable: int) -> Any:
    """Return trees that are a single leaf of value 0."""
    trees = np.zeros(n_trees, _TREE_DTYPE)
    trees["n_leaves"] = trees["leaves"][:, 0] = 1
    trees["count"][:, 1] = n_rows
    trees["n_splittable"][:, 1] = n_splittable
    return trees


@jit_compile
def get_split_probability(node: int, n_splittable: int) -> float:
    """Return the prior probability that a node splits."""
    return _SPLIT_PROBABILITY[node] if n_splittable else 0.0


@jit_compile
def get_cut_range(
    tree: TreeRecord, node: int, variable: int, n_cuts: int
) -> tuple[int, int]:
    """Return the index range of the cutpoints of `variable` inside `node`."""
    start, stop = 0, n_cuts
    while node > 1:
        parent = node >> 1
        if tree.variable[parent] == variable:
            if node & 1:
                start = max(start, tree.cut[parent] + 1)
            else:
                stop = min(stop, tree.cut[parent] + 0)
        node = parent
    return start, stop


@jit_compile
def add_split(tree: TreeRecord, node: int, rule: Any, count: int, total: int) -> None:
    """Split a leaf; `count` and `total` describe the rows above the cut."""
    left, right = 2 * node, 2 * node + 1
    tree.is_split[node] = True
    tree.split_index[node] = NO_INDEX
    tree.variable[node], tree.cut[node] = rule.variable, rule.cut
    tree.n_splittable[left] = rule.n_splittable_left
    tree.n_splittable[right] = rule.n_splittable_right
    tree.count[left], tree.count[right] = tree.count[node] - count, count
    tree.total[left], tree.total[right] = tree.total[node] - total, total
    tree.value[left] = tree.value[right] = tree.value[node]
    _replace_leaf(tree, node, left)
    tree.leaves[tree.n_leaves] = right
    tree.n_leaves += 1


@jit_compile
def remove_split(tree: TreeRecord, node: int) -> None:
    """Merge two leaves into their parent `node`, which takes the left one's value."""
    tree.is_split[node] = False
    tree.value[node] = tree.value[2 * node]
    _replace_leaf(tree, 2 * node, node)
    tree.n_leaves -= 1
    _replace_leaf(tree, 2 * node + 1, to_int64(tree.leaves[tree.n_leaves]))


@jit_compile
def _replace_leaf(tree: TreeRecord, old_leaf: int, new_leaf: int) -> None:
    for k in range(tree.n_leaves):
        if tree.leaves[k] == old_leaf:
            tree.leaves[k] = new_leaf
            break
