"""One tree: its bootstrap sample, node arrays and predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skitr.data.clusters import get_unit_codes
from skitr.regressors.quantization import OutcomeScale
from skitr.regressors.reinforcement_trees.settings import TreeContext, TreeSettings
from skitr.utils.labels import factorize_labels
from skitr.utils.types import BoolArray, FloatArray, IntArray
lazy from skitr.regressors.reinforcement_trees.growth import find_leaves, grow_tree


@dataclass(frozen=True)
class Tree:
    """Arrays indexed by node. Children are `left` and `left + 1`; 0 marks a leaf."""

    left: IntArray
    columns: IntArray
    coefficients: FloatArray
    thresholds: FloatArray
    means: FloatArray
    # The reduction in squared error per column, in units of the outcome's variance.
    gains: FloatArray

    def predict(self, Z: FloatArray) -> FloatArray:
        """Return the mean of each row's leaf."""
        nodes = self.left, self.columns, self.coefficients, self.thresholds
        return self.means[find_leaves(Z, nodes)]


class TreeBuilder:
    """A callable that grows one tree per seed, on encoded covariates."""

    def __init__(
        self,
        Z: FloatArray,
        outcome: FloatArray,
        groups: IntArray | None,
        protected: BoolArray,
        settings: TreeSettings,
    ) -> None:
        self.Z = Z
        self.outcome = outcome
        self.unit_codes = get_unit_codes(len(Z), groups)
        self.protected = protected
        self.settings = settings
        self.ranks = np.empty(Z.shape, dtype=np.float32)
        for j, column in enumerate(Z.T):
            self.ranks[:, j] = factorize_labels(column)[1]
        self.is_binary = np.asarray(self.ranks.max(axis=0) <= 1)

    def draw_bootstrap_counts(self, seed: int) -> IntArray:
        """Return each row's multiplicity in the bootstrap sample for `seed`."""
        n_rows, size = len(self.Z), self.settings.n_bootstrap_samples
        indices = np.random.default_rng(seed).integers(n_rows, size=size)
        return np.bincount(indices, minlength=n_rows)

    def __call__(self, seed: int) -> Tree:
        """Grow a tree that is independent of its out-of-bag outcomes."""
        all_counts = self.draw_bootstrap_counts(seed)
        rows = np.flatnonzero(all_counts)
        counts, outcome = all_counts[rows].astype(np.float64), self.outcome[rows]
        context = TreeContext(
            values=self.Z[rows],
            ranks=self.ranks[rows],
            outcome=_standardize_outcome(outcome),
            counts=counts,
            unit_codes=self.unit_codes[rows].astype(np.int64),
            is_binary=self.is_binary,
            settings=self.settings,
            rng=np.array([seed], dtype=np.uint64),
        )
        shape = 2 * len(rows), self.settings.max_combined
        left, columns = np.zeros(shape[0], np.int64), np.zeros(shape, np.int64)
        nodes = left, columns, np.zeros(shape), np.zeros(shape[0])
        gains = np.zeros(self.Z.shape[1])
        n_nodes = grow_tree(context, self.protected, nodes, gains)

        leaves = find_leaves(context.values, nodes)
        sizes = np.maximum(np.bincount(leaves, counts, n_nodes), 1)
        means = np.bincount(leaves, counts * outcome, n_nodes) / sizes
        trimmed: list[Any] = [array[:n_nodes].copy() for array in nodes]
        left, columns, coefficients, thresholds = trimmed
        return Tree(left, columns, coefficients, thresholds, means, gains)


def _standardize_outcome(outcome: FloatArray) -> FloatArray:
    """Standardize and fix the sign, so that a + b * outcome gives identical splits."""
    standardized = OutcomeScale.from_outcome(outcome).compute_z_scores(outcome)
    first_nonzero = standardized[(standardized != 0).argmax()]
    return -standardized if first_nonzero < 0 else standardized
