"""The numba kernels that find the best single split of a changing set of rows.

`codes` are those of `RankCodes`. A `table` has shape (n_rows, n_arms + 1): integer
rewards, then a column of ones, so that its sums include the row count.

A split that assigns arm a to some rows and arm b to the others has b's total reward
plus the *gain*, a's reward minus b's, of the former. So each pair of arms is a
one-dimensional problem: find the set of codes with the maximum or minimum gain.
"""

from typing import Any

import numpy as np

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import BoolArray, IntArray

# With up to this many categories, besides missing, every subset is tried.
MAX_ENUMERATED = 8
# A node of the segment tree stores its codes' gain, the maximum and minimum prefix
# gain, and the row count. Node 1 is the root; node 0 stores the missing values.
_GAIN, _HIGH, _LOW, _ROWS = range(4)
_NO_GAIN = -(2**61)


@jit_compile
def sum_by_code(codes: Any, n_codes: int, table: IntArray) -> IntArray:
    """Sum the table's rows by code, to shape (n_arms + 1, n_codes)."""
    sums = np.zeros((table.shape[1], n_codes), np.int64)
    for i in range(len(codes)):
        for field in range(table.shape[1]):
            sums[field, codes[i]] += table[i, field]
    return sums


@jit_compile
def update_best_rewards(
    codes: Any,
    n_codes: IntArray,
    categorical: BoolArray,
    rows: tuple[IntArray, IntArray, IntArray],
    traversal: tuple[IntArray, IntArray, IntArray],
    min_size: int,
    best: IntArray,
) -> None:
    """Maximize `best[step]` in place over the splits of the rows active after a step.

    `rows` is (order, starts, table) and `traversal` is (steps, signs, totals). A step
    adds or removes ``order[starts[code]:starts[code + 1]]``. `table` is sorted by
    `order`, and `totals` has its sums after each step. Each side keeps `min_size` rows.
    """
    n_operations = 0
    order, starts, table = rows
    steps, signs, totals = traversal
    n_arms = table.shape[1] - 1
    cells = np.zeros((len(order), n_arms + 2), np.int64)
    for k in range(len(codes)):
        n_operations = poll_signals(n_operations + table.size)
        offsets = _merge_rows(codes[k], n_codes[k], order, starts, table, cells)
        sweep = cells, offsets, steps, signs, totals
        for a in range(n_arms):
            for b in range(a):
                n_operations = poll_signals(
                    n_operations + 200 * (offsets[-1] + len(steps))
                )
                if categorical[k]:
                    _sweep_categories(sweep, n_codes[k], a, b, min_size, best)
                else:
                    _sweep_numbers(sweep, n_codes[k], a, b, min_size, best)


@jit_compile
def _merge_rows(
    codes: Any,
    n_codes: int,
    order: IntArray,
    starts: IntArray,
    table: IntArray,
    cells: IntArray,
) -> IntArray:
    """Sum the rows of a step that share a code, and return each step's first cell.

    A cell is a row of the table, followed by the code.
    """
    n_operations = 0
    n_fields = table.shape[1]
    offsets = np.zeros(len(starts), np.int64)
    # One more than the latest cell with each code.
    last_cell = np.zeros(n_codes, np.int64)
    n_cells = 0
    for step in range(len(starts) - 1):
        n_cells_read = n_fields * (starts[step + 1] - starts[step])
        n_operations = poll_signals(n_operations + n_cells_read)
        for i in range(starts[step], starts[step + 1]):
            code = codes[order[i]]
            if last_cell[code] <= offsets[step]:
                for field in range(n_fields):
                    cells[n_cells, field] = 0
                cells[n_cells, n_fields] = code
                n_cells += 1
                last_cell[code] = n_cells
            cell = np.uint64(last_cell[code] - 1)
            for field in range(n_fields):
                cells[cell, field] += table[np.uint64(i), field]
        offsets[step + 1] = n_cells
    return offsets


@jit_compile
def _sweep_numbers(
    sweep: Any, n_codes: int, a: int, b: int, min_size: int, best: IntArray
) -> None:
    cells, offsets, steps, signs, totals = sweep
    height = 0
    while 1 << height < n_codes - 1:
        height += 1
    width = 1 << height
    tree = np.zeros((2 * width, 4), np.int64)
    stack = np.zeros((height + 2, 3), np.int64)
    for step in range(len(steps)):
        start, stop = offsets[steps[step]], offsets[steps[step] + 1]
        rebuild = (stop - start) * height > width
        for cell in range(start, stop):
            node = cells[cell, -1] + width - 1 if cells[cell, -1] else 0
            gain = tree[node, _GAIN] + signs[step] * (cells[cell, a] - cells[cell, b])
            tree[node, _GAIN] = gain
            tree[node, _HIGH], tree[node, _LOW] = max(gain, 0), min(gain, 0)
            tree[node, _ROWS] += signs[step] * cells[cell, -2]
            while node > 1 and not rebuild:
                node >>= 1
                _join_children(tree, node)
        if rebuild:
            for node in range(width - 1, 0, -1):
                _join_children(tree, node)

        n_rows, total_a, total_b = totals[-1, step], totals[a, step], totals[b, step]
        high, low = tree[0, _HIGH] + tree[1, _HIGH], tree[0, _LOW] + tree[1, _LOW]
        reward = max(total_b + high, total_a - low)
        # A split with an empty side cannot outperform a leaf, so the size constraint
        # binds only if `min_size` > 1.
        if min_size > 1 and reward > best[step]:
            reward = _NO_GAIN
            for with_missing in range(1 + (tree[0, _ROWS] > 0)):
                stack[0, 1] = with_missing * tree[0, _GAIN]
                stack[0, 2] = with_missing * tree[0, _ROWS]
                high, low = _find_extrema(tree, stack, min_size, n_rows - min_size)
                reward = max(reward, total_b + high, total_a - low)
        best[step] = max(best[step], reward)


@jit_compile
def _join_children(tree: IntArray, node: int) -> None:
    # Unsigned indices skip numba's wraparound check.
    parent, left, right = np.uint64(node), np.uint64(2 * node), np.uint64(2 * node + 1)
    gain = tree[left, _GAIN]
    tree[parent, _GAIN] = gain + tree[right, _GAIN]
    tree[parent, _HIGH] = max(tree[left, _HIGH], gain + tree[right, _HIGH])
    tree[parent, _LOW] = min(tree[left, _LOW], gain + tree[right, _LOW])
    tree[parent, _ROWS] = tree[left, _ROWS] + tree[right, _ROWS]


@jit_compile
def _find_extrema(
    tree: IntArray, stack: IntArray, min_size: int, max_size: int
) -> tuple[int, int]:
    """Return the maximum and minimum gain over the prefixes of feasible size.

    A `stack` entry is (node, preceding gain, preceding rows); the caller sets the
    last two for the root.
    """
    high, low = _NO_GAIN, -_NO_GAIN
    stack[0, 0], size = 1, 1
    while size:
        size -= 1
        node, gain, rows = stack[size, 0], stack[size, 1], stack[size, 2]
        end = rows + tree[node, _ROWS]
        if rows > max_size or end < min_size:
            continue
        if rows >= min_size:
            is_feasible = end <= max_size
            high = max(high, gain + is_feasible * tree[node, _HIGH])
            low = min(low, gain + is_feasible * tree[node, _LOW])
            if is_feasible:
                continue
        if 2 * node < len(tree):
            stack[size, 0], stack[size + 1, 0] = 2 * node, 2 * node + 1
            stack[size + 1, 1] = gain + tree[2 * node, _GAIN]
            stack[size + 1, 2] = rows + tree[2 * node, _ROWS]
            size += 2
    return high, low


@jit_compile
def _sweep_categories(
    sweep: Any, n_codes: int, a: int, b: int, min_size: int, best: IntArray
) -> None:
    cells, offsets, steps, signs, totals = sweep
    gains, rows = np.zeros(n_codes, np.int64), np.zeros(n_codes, np.int64)
    # The categories with positive gain are optimal if their size is feasible.
    gain = size = 0
    for step in range(len(steps)):
        for cell in range(offsets[steps[step]], offsets[steps[step] + 1]):
            code = cells[cell, -1]
            gain -= max(gains[code], 0)
            size -= rows[code] * (gains[code] > 0)
            gains[code] += signs[step] * (cells[cell, a] - cells[cell, b])
            rows[code] += signs[step] * cells[cell, -2]
            gain += max(gains[code], 0)
            size += rows[code] * (gains[code] > 0)
        total_b, max_size = totals[b, step], totals[-1, step] - min_size
        if total_b + gain <= best[step]:
            continue
        if min_size <= size <= max_size:
            best[step] = total_b + gain
        elif n_codes <= MAX_ENUMERATED + 1:
            best[step] = max(
                best[step], total_b + _find_best_gain(gains, rows, min_size, max_size)
            )


@jit_compile
def _find_best_gain(
    gains: IntArray, rows: IntArray, min_size: int, max_size: int
) -> int:
    best, gain, size = _NO_GAIN, 0, 0
    for step in range(1, 1 << len(gains)):
        # Gray code: toggle the lowest set bit of `step`.
        code = 0
        while not step >> code & 1:
            code += 1
        sign = 1 - (step >> code & 2)
        gain += sign * gains[code]
        size += sign * rows[code]
        if min_size <= size <= max_size:
            best = max(best, gain)
    return best
