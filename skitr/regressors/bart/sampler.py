"""One sweep of Bayesian backfitting: a Metropolis-Hastings move per tree."""

import math
from typing import NamedTuple

import numpy as np

from skitr.regressors.bart import kernels
from skitr.regressors.bart.grid import ByteArray
from skitr.regressors.bart.trees import (
    TreeRecord,
    add_split,
    get_cut_range,
    get_split_probability,
    remove_split,
    to_int64,
)
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import IntArray

# Proposal probabilities of the GROW and PRUNE moves; the remainder is CHANGE.
_GROW_PROBABILITY = _PRUNE_PROBABILITY = 1 / 3


class ChainState(NamedTuple):
    """The arrays that a sweep updates in place, and the binned covariates."""

    trees: TreeRecord
    leaf_ids: ByteArray
    residual: IntArray
    bins: ByteArray
    n_cuts: IntArray


class SplitRule(NamedTuple):
    """A proposed split, and the number of splittable variables in each child."""

    variable: int
    cut: int
    n_splittable_left: int
    n_splittable_right: int


class NoiseParameters(NamedTuple):
    """The noise variance, and its ratio to the prior variance of a leaf value."""

    variance: float
    prior_count: float


@jit_compile
def run_sweep(
    state: ChainState, noise: NoiseParameters, generator: np.random.Generator
) -> float:
    """Update every tree given the others, and return the residual sum of squares.

    Two identities each save a pass over the rows: the last leaf's residual sum is the
    total minus the other leaves' sums, and the first leaf's shift is applied to all
    rows as `offset`.
    """
    n_operations = 0
    trees, leaf_ids, residual, bins, n_cuts = state
    n_rows = trees[0].count[1]
    offset = residual_sum = 0
    for i in range(n_rows):
        residual_sum += residual[i]

    for t in range(len(trees)):
        n_operations = poll_signals(n_operations + n_rows)
        tree = trees[t]
        remaining_sum = residual_sum
        for k in range(tree.n_leaves):
            leaf, total = to_int64(tree.leaves[k]), remaining_sum
            if k < tree.n_leaves - 1:
                total = kernels.sum_leaf(residual, leaf_ids, t, leaf)
                total += offset * tree.count[leaf]
            remaining_sum -= total
            tree.total[leaf] = total + tree.count[leaf] * tree.value[leaf]

        # A move replaces `n_before` leaves (1 or 2) under `node` with `n_after`.
        leaf = to_int64(tree.leaves[int(generator.random() * tree.n_leaves)])
        node, n_before, n_after = _choose_move(tree, leaf, generator.random())
        log_ratio, count, total = 0.0, to_int64(0), to_int64(0)
        rule = SplitRule(0, 0, 0, 0)
        if n_before == 2:
            log_ratio -= _compute_current_log_ratio(tree, node, noise)
        if n_after == 2:
            start = stop = variable = 0
            while start >= stop:
                variable = int(generator.random() * len(n_cuts))
                start, stop = get_cut_range(tree, node, variable, n_cuts[variable])
            cut = start + int(generator.random() * (stop - start))
            n_left = tree.n_splittable[node] - (cut == start)
            n_right = tree.n_splittable[node] - (cut == stop - 1)
            rule = SplitRule(variable, cut, n_left, n_right)
            for leaf in range(node * n_before, (node + 1) * n_before):
                n_above, sum_above = kernels.sum_above_cut(
                    residual, leaf_ids, t, leaf, bins, variable, cut
                )
                count += n_above
                total += sum_above + n_above * (offset + tree.value[leaf])
            n_leaves = tree.n_leaves - n_before + 1
            log_ratio += _compute_log_ratio(
                tree, node, rule, count, total, n_leaves, noise
            )

        if n_before and log_ratio > -generator.standard_exponential():
            if n_before == 2:
                difference = tree.value[2 * node + 1] - tree.value[2 * node]
                kernels.shift_leaf(residual, leaf_ids, t, 2 * node + 1, difference)
                residual_sum += difference * tree.count[2 * node + 1]
                kernels.move_to_parent(leaf_ids, t, node)
                remove_split(tree, node)
            if n_after == 2:
                kernels.move_to_children(
                    leaf_ids, t, node, bins, rule.variable, rule.cut
                )
                add_split(tree, node, rule, count, total)

        common_shift = 0
        for k in range(tree.n_leaves):
            leaf = to_int64(tree.leaves[k])
            shift = _draw_leaf_value(tree, leaf, noise, generator.standard_normal())
            residual_sum += shift * tree.count[leaf]
            if k == 0:
                common_shift = shift
            else:
                kernels.shift_leaf(residual, leaf_ids, t, leaf, shift - common_shift)
        offset += common_shift

    rss = 0.0
    for i in range(n_rows):
        residual[i] += offset
        rss += float(residual[i]) ** 2
    return rss


@jit_compile
def _choose_move(tree: TreeRecord, leaf: int, uniform: float) -> tuple[int, int, int]:
    """Choose GROW at `leaf`, or PRUNE or CHANGE at its parent.

    Returns the node and its leaf counts before and after, both 0 if there is no move.
    """
    if leaf == 1 or uniform < _GROW_PROBABILITY:
        if get_split_probability(leaf, tree.n_splittable[leaf]) > 0:
            return leaf, 1, 2
    elif not tree.is_split[leaf ^ 1]:
        parent = leaf >> 1
        tree.total[parent] = tree.total[leaf] + tree.total[leaf ^ 1]
        return parent, 2, 1 if uniform < _GROW_PROBABILITY + _PRUNE_PROBABILITY else 2
    return leaf, 0, 0


@jit_compile
def _compute_log_ratio(
    tree: TreeRecord,
    node: int,
    rule: SplitRule,
    count: int,
    total: int,
    n_leaves: int,
    noise: NoiseParameters,
) -> float:
    """Return the log Metropolis-Hastings ratio for GROW in a tree of `n_leaves`.

    The ratio for PRUNE is its negative, and for CHANGE the difference of two. The rule
    is proposed from its prior, so its probability cancels.
    """
    if count == 0 or count == tree.count[node]:
        return -math.inf
    probability = get_split_probability(node, tree.n_splittable[node])
    prior_ratio = probability / (1 - probability)
    prior_ratio *= 1 - get_split_probability(2 * node, rule.n_splittable_left)
    prior_ratio *= 1 - get_split_probability(2 * node + 1, rule.n_splittable_right)
    # Selecting either child proposes the reverse move.
    p_reverse = 2 * _PRUNE_PROBABILITY / (n_leaves + 1)
    p_forward = 1.0 if node == 1 else _GROW_PROBABILITY / n_leaves

    parent_count = noise.prior_count + tree.count[node]
    left_count, right_count = parent_count - count, noise.prior_count + count
    determinant_ratio = noise.prior_count * parent_count / (left_count * right_count)
    gain: float = (
        float(tree.total[node] - total) ** 2 / left_count
        + float(total) ** 2 / right_count
        - float(tree.total[node]) ** 2 / parent_count
    )
    ratio = prior_ratio * math.sqrt(determinant_ratio) * p_reverse / p_forward
    return math.log(ratio) + gain / (2 * noise.variance)


@jit_compile
def _compute_current_log_ratio(
    tree: TreeRecord, node: int, noise: NoiseParameters
) -> float:
    right = 2 * node + 1
    rule = SplitRule(0, 0, tree.n_splittable[2 * node], tree.n_splittable[right])
    count, total = to_int64(tree.count[right]), tree.total[right]
    return _compute_log_ratio(tree, node, rule, count, total, tree.n_leaves - 1, noise)


@jit_compile
def _draw_leaf_value(
    tree: TreeRecord, leaf: int, noise: NoiseParameters, normal: float
) -> int:
    """Draw a leaf's value, and return the change in its rows' residuals."""
    weight = 1 / (noise.prior_count + tree.count[leaf])
    draw = tree.total[leaf] * weight + normal * math.sqrt(noise.variance * weight)
    previous_value: int = tree.value[leaf]
    tree.value[leaf] = math.floor(draw + 0.5)
    return previous_value - int(tree.value[leaf])
