"""The sampler's loops over rows, written to compile to SIMD instructions.

`leaf_ids[t, i]` is the leaf of tree t that contains row i, and `bins[j, i]` counts
the cutpoints of variable j below row i. Residuals are integers because the compiler
may reorder only exact sums. The casts keep numba from widening each lane to 64 bits.
"""

import numpy as np

from skitr.regressors.bart.grid import ByteArray
from skitr.utils.jit import jit_compile
from skitr.utils.types import IntArray


@jit_compile
def sum_leaf(residual: IntArray, leaf_ids: ByteArray, t: int, leaf: int) -> int:
    """Sum the residuals in a leaf."""
    total = 0
    for i in range(len(residual)):
        total += residual[i] * (leaf_ids[t, i] == np.uint8(leaf))
    return total


@jit_compile
def sum_above_cut(
    residual: IntArray,
    leaf_ids: ByteArray,
    t: int,
    leaf: int,
    bins: ByteArray,
    variable: int,
    cut: int,
) -> tuple[int, int]:
    """Count a leaf's rows that lie above a cut, and sum their residuals."""
    count, total = np.int32(0), 0
    for i in range(len(residual)):
        above = (leaf_ids[t, i] == np.uint8(leaf)) & (bins[variable, i] > np.uint8(cut))
        count = np.int32(count + above)
        total += residual[i] * above
    return int(count), total


@jit_compile
def shift_leaf(
    residual: IntArray, leaf_ids: ByteArray, t: int, leaf: int, shift: int
) -> None:
    """Add `shift` to the residuals in a leaf."""
    for i in range(len(residual)):
        residual[i] += shift * (leaf_ids[t, i] == np.uint8(leaf))


@jit_compile
def move_to_children(
    leaf_ids: ByteArray, t: int, node: int, bins: ByteArray, variable: int, cut: int
) -> None:
    """Move a leaf's rows to its two new children."""
    for i in range(leaf_ids.shape[1]):
        child = np.uint8(2 * node + (bins[variable, i] > np.uint8(cut)))
        leaf_ids[t, i] = child if leaf_ids[t, i] == np.uint8(node) else leaf_ids[t, i]


@jit_compile
def move_to_parent(leaf_ids: ByteArray, t: int, node: int) -> None:
    """Move the rows of two sibling leaves to their parent `node`."""
    for i in range(leaf_ids.shape[1]):
        parent = np.uint8(leaf_ids[t, i] >> 1)
        leaf_ids[t, i] = parent if parent == np.uint8(node) else leaf_ids[t, i]
