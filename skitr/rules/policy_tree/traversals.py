"""Sequences of adding and removing a column's codes that visit all of its splits."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from skitr.rules.policy_tree.sweeps import MAX_ENUMERATED
from skitr.utils.types import BoolArray, IntArray


class Traversal(NamedTuple):
    """Codes to add (sign 1) or remove (sign -1) in turn, starting from the empty set.

    The sets after steps ``left[i]`` and ``right[i]`` are the sides of a split.
    """

    steps: IntArray
    signs: IntArray
    left: IntArray
    right: IntArray

    def get_code_mask(self, step: int, n_codes: int) -> BoolArray:
        """Return the set after `step`: the codes toggled an odd number of times."""
        mask: BoolArray = np.bincount(self.steps[: step + 1], minlength=n_codes) % 2 > 0
        return mask


def plan_traversals(sums: IntArray, categorical: bool) -> list[Traversal]:
    """Enumerate a column's splits, given its `sums` from `sum_by_code`."""
    counts = sums[-1]
    codes = np.flatnonzero(counts)
    if len(codes) < 2:
        return []
    if not categorical:
        return [
            _plan_thresholds_with_missing(codes[1:])
            if counts[0]
            else _plan_thresholds(codes)
        ]
    if len(counts) <= MAX_ENUMERATED + 1:
        # The first codes are toggled most often, so they should be the smallest.
        return [_plan_subsets(codes[counts[codes].argsort(kind="stable")])]
    # For two leaves, the best split is a threshold on their arms' mean contrast.
    return [
        _plan_thresholds(codes[((a - b) / counts[codes]).argsort(kind="stable")])
        for a, b in combinations(sums[:-1, codes], 2)
    ]


def _plan_thresholds(codes: IntArray) -> Traversal:
    """Add all codes to visit the prefixes, then remove them to visit the suffixes."""
    splits = np.arange(len(codes) - 1)
    signs = np.repeat(np.array([1, -1]), len(codes))
    return Traversal(np.concatenate([codes, codes]), signs, splits, splits + len(codes))


def _plan_thresholds_with_missing(codes: IntArray) -> Traversal:
    """Visit the thresholds without the missing values, then again with them."""
    steps, signs, lower, upper = _plan_thresholds(codes)
    offset = len(steps) + 1
    return Traversal(
        np.concatenate([steps, [0], steps]),
        np.concatenate([signs, [1], signs]),
        np.concatenate([[len(codes) - 1], lower, lower + offset]),
        np.concatenate([[len(steps)], upper + offset, upper]),
    )


def _plan_subsets(codes: IntArray) -> Traversal:
    """Follow a Gray code, in which consecutive subsets differ by one code."""
    numbers = np.arange(1 << len(codes))
    subsets = numbers ^ (numbers >> 1)
    changes = np.diff(subsets)
    step_of = subsets.argsort() - 1
    halves = numbers[1 : len(numbers) // 2]
    return Traversal(
        codes[np.log2(np.abs(changes)).round().astype(np.intp)],
        np.sign(changes),
        step_of[halves],
        step_of[numbers[-1] - halves],
    )
