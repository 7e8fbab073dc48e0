"""Recursive construction of a tree from features and a reward matrix."""

from dataclasses import replace

import numpy as np

from skitr.rules.interpretable.columns import CATEGORY_KINDS, Column
from skitr.rules.interpretable.conditions import Clause, Condition
from skitr.rules.interpretable.features import Features, RankCodes
from skitr.rules.policy_tree import search
from skitr.utils.types import BoolArray, FloatArray, IntArray


def grow_tree(
    features: Features, rewards: FloatArray, max_depth: int, min_size: int
) -> list[Clause]:
    """Return a clause per leaf, in the form that `make_tree_nodes` expects."""
    table = search.quantize_rewards(rewards)
    totals = table.sum(axis=0)

    def grow_subtree(rows: IntArray, ranks: RankCodes, depth: int) -> list[Clause]:
        """Apply the root split of the optimal tree of depth ``min(depth, 2)``."""
        subtable = table.take(rows, axis=0)
        leaf = [Clause((), search.find_best_arm(subtable, totals), len(rows))]
        if not depth:
            return leaf
        ranks = search.compact_codes(ranks)
        split = search.find_split(ranks, subtable, min_size, look_ahead=depth > 1)
        if split is None:
            return leaf
        column = features.columns[ranks.indices[split.column]]
        values = features.values[rows, column.index]
        condition = _make_condition(column, values, split.side)
        mask = condition.compute_mask(values)
        yes, no = (
            grow_subtree(rows[side], ranks.take_rows(side), depth - 1)
            for side in (np.flatnonzero(mask), np.flatnonzero(~mask))
        )
        if len({clause.arm for clause in yes + no}) == 1:
            return leaf
        return [replace(c, conditions=(condition, *c.conditions)) for c in yes] + no

    return grow_subtree(np.arange(len(table)), features.ranks, max_depth)


def _make_condition(column: Column, values: FloatArray, side: BoolArray) -> Condition:
    """Orient a split so that missing and unseen values take the "no" branch."""
    missing = np.isnan(values)
    if missing.any():
        flip = bool(side[missing].any())
    elif column.kind in CATEGORY_KINDS:
        flip = bool(side.mean() > 0.5)
    else:
        flip = column.kind == "boolean"
    return Condition.from_split(column, values, ~side if flip else side)
