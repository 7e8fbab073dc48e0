"""The default minimum size of a leaf or clause, and its subject count per arm."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from skitr.rules.interpretable.conditions import Clause
from skitr.rules.interpretable.features import Features
from skitr.utils.types import IntArray

MIN_SUBJECTS_PER_ARM = 10
# Bounds the effect of one rare arm on the leaves of the other arms.
_MIN_ARM_SHARE = 0.1
# A small data set can still be split into this many leaves.
_MIN_LEAF_COUNT = 5


def compute_min_size(arm: IntArray) -> int:
    """Return the size at which a leaf expects `MIN_SUBJECTS_PER_ARM` of every arm."""
    counts = np.bincount(arm)
    counts = counts[counts > 0]
    share = max(counts.min() / len(arm), min(_MIN_ARM_SHARE, 1 / len(counts)))
    size: int = ceil(MIN_SUBJECTS_PER_ARM / share - 1e-9)
    return max(1, min(size, len(arm) // _MIN_LEAF_COUNT))


def add_arm_counts(
    clauses: Sequence[Clause], features: Features, arm: IntArray, n_arms: int
) -> list[Clause]:
    """Count, by the `arm` received, the rows that match each clause first."""
    values, remaining = dict(enumerate(features.values.T)), np.ones(len(arm), bool)
    counted = []
    for clause in clauses:
        covered = remaining & clause.compute_mask(values, len(arm))
        counts = np.bincount(arm[covered], minlength=n_arms)
        counted.append(replace(clause, arm_counts=tuple(counts.tolist())))
        remaining &= ~covered
    return counted
