"""Clauses as a binary decision tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skitr.rules.interpretable.conditions import Clause, Condition
from skitr.rules.interpretable.serialization import check_document
from skitr.utils.types import IntArray

MAX_DEPTH = 20


class Node(NamedTuple):
    """An internal node that tests all `conditions`, or a leaf with an `arm`.

    `parent` is a node index and `branch` is "yes" or "no"; the root has -1 and None.
    """

    parent: int
    branch: str | None
    depth: int
    conditions: tuple[Condition, ...]
    arm: int | None
    n_subjects: int


def make_list_nodes(clauses: Sequence[Clause]) -> list[Node]:
    """Make an internal node for each clause but the last."""
    nodes: list[Node] = []
    parent, branch = -1, None
    size = sum(clause.n_subjects for clause in clauses)
    for depth, clause in enumerate(clauses[:-1]):
        nodes.append(Node(parent, branch, depth, clause.conditions, None, size))
        parent, branch = len(nodes) - 1, "no"
        nodes.append(Node(parent, "yes", depth + 1, (), clause.arm, clause.n_subjects))
        size -= clause.n_subjects
    return [*nodes, Node(parent, branch, len(clauses) - 1, (), clauses[-1].arm, size)]


def make_tree_nodes(clauses: Sequence[Clause]) -> list[Node]:
    """Make an internal node for each condition.

    A tree has a clause per leaf, "yes" branch first, with the conditions that are true
    on its path. The false ones are implied by the earlier clauses not matching.
    """
    nodes: list[Node] = []

    def add_subtree(
        leaves: Sequence[Clause], n_true: int, parent: int, branch: str | None
    ) -> None:
        depth = nodes[parent].depth + 1 if nodes else 0
        test = leaves[0].conditions[n_true : n_true + 1] if leaves else ()
        is_valid = depth <= MAX_DEPTH and (bool(test) or len(leaves) == 1)
        check_document(is_valid, "its clauses do not form a tree")
        index, size = len(nodes), sum(leaf.n_subjects for leaf in leaves)
        arm = None if test else leaves[0].arm
        nodes.append(Node(parent, branch, depth, test, arm, size))
        if test:
            is_yes = [leaf.conditions[n_true : n_true + 1] == test for leaf in leaves]
            n_yes = [*is_yes, False].index(False)
            add_subtree(leaves[:n_yes], n_true + 1, index, "yes")
            add_subtree(leaves[n_yes:], n_true, index, "no")

    add_subtree(clauses, 0, -1, None)
    return nodes


def sum_arm_counts(nodes: Sequence[Node], clauses: Sequence[Clause]) -> IntArray:
    """Sum `arm_counts` over the clauses below each node; a row per node."""
    counts = np.zeros((len(nodes), len(clauses[0].arm_counts)), dtype=np.int64)
    counts[[node.arm is not None for node in nodes]] = [c.arm_counts for c in clauses]
    for index in range(len(nodes) - 1, 0, -1):
        counts[nodes[index].parent] += counts[index]
    return counts
