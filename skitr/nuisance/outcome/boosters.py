"""LightGBM calls that log nothing and do not depend on the number of threads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import lightgbm

from skitr.utils.types import FloatArray, IntArray
lazy from skitr.regressors.binned_forest.binning import Binning
lazy from skitr.regressors.binned_forest.trees import Forest, predict_forest

_MIN_ROWS_FOR_THREADS = 100_000
_UNUSED_SPLIT = np.array([0, 0, np.inf])
_DEFAULT_PARAMS = {
    "objective": "l2",
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    # Both are required for identical trees on any number of threads.
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class BoosterTrees(NamedTuple):
    """The arrays of a `Forest`, with thresholds in the units of Z instead of bins.

    LightGBM numbers splits and leaves in the same way.
    """

    splits: FloatArray
    values: FloatArray

    def to_forest(self, cutpoints: Sequence[FloatArray]) -> Forest:
        """Replace each threshold by its index in its feature's `cutpoints`."""
        splits = self.splits.copy()
        for feature, points in enumerate(cutpoints):
            is_used = splits[..., 1] == feature
            splits[is_used, 2] = points.searchsorted(splits[is_used, 2])
        # A forest predicts the mean of its trees, and a booster their sum.
        return Forest(splits.astype(np.int32), len(splits) * self.values)


class BoosterTrainer:
    """Trains boosters on row subsets of Z, which it bins only once."""

    def __init__(self, Z: FloatArray, weights: FloatArray | None, seed: int) -> None:
        # 1 where synchronization would dominate, else 0: the OpenMP default.
        n_threads = int(len(Z) < _MIN_ROWS_FOR_THREADS)
        self._params = _DEFAULT_PARAMS | {"seed": seed, "num_threads": n_threads}
        self._weights = weights
        self._dataset = lightgbm.Dataset(
            Z, np.zeros(len(Z)), weight=weights, params=self._params
        )

    def train_booster(
        self,
        params: dict[str, Any],
        n_trees: int,
        stopping_rounds: int,
        target: FloatArray,
        train: IntArray,
        validation: IntArray,
    ) -> BoosterTrees | None:
        """Fit `target` on the sorted rows `train`, and stop early on `validation`.

        Return None if the booster's validation error is not below that of 0.
        """
        train_set, validation_set = (
            self._dataset.subset(rows.tolist()).construct().set_label(target[rows])
            for rows in (train, validation)
        )
        booster = lightgbm.train(
            self._params | params,
            train_set,
            n_trees,
            valid_sets=[validation_set],
            callbacks=[lightgbm.early_stopping(stopping_rounds, verbose=False)],
            keep_training_booster=True,
        )
        weights = None if self._weights is None else self._weights[validation]
        baseline_mse = np.average(np.square(target[validation]), weights=weights)
        # Early stopping selects a gain by chance, so require about one standard error.
        max_mse = baseline_mse * (1 - 4 / len(validation))
        is_better = booster.best_score["valid_0"]["l2"] < max_mse
        return extract_trees(booster) if is_better else None


class BoosterEnsemble:
    """Boosters as `Forest`s on shared one-byte bins, which predict much faster.

    All must come from one binned dataset, so that a feature has under 256 thresholds.
    """

    def __init__(
        self, boosters: Sequence[BoosterTrees | None], n_features: int
    ) -> None:
        present = [booster for booster in boosters if booster is not None]
        splits = np.vstack(
            [np.empty((0, 3)), *(b.splits.reshape(-1, 3) for b in present)]
        )
        _, features, thresholds = splits[np.isfinite(splits[:, 2])].T
        cutpoints = [np.unique(thresholds[features == j]) for j in range(n_features)]
        self._binning = Binning(cutpoints)
        self._forests = [each and each.to_forest(cutpoints) for each in boosters]

    def predict(self, Z: FloatArray) -> FloatArray:
        """Return shape (n_samples, n_boosters), with 0 for a booster that is None."""
        predictions = np.zeros((len(Z), len(self._forests)), order="F")
        if any(self._forests):
            bins = self._binning.compute_bins(Z)
            for index, forest in enumerate(self._forests):
                if forest is not None:
                    predictions[:, index] = predict_forest(forest, bins)
        return predictions


def extract_trees(booster: Any) -> BoosterTrees:
    """Return a LightGBM booster's trees, up to its best iteration."""
    trees = booster.dump_model()["tree_info"]
    max_leaves = max(tree["num_leaves"] for tree in trees)
    splits = np.tile(_UNUSED_SPLIT, (len(trees), max_leaves - 1, 1))
    values = np.zeros((len(trees), max_leaves))

    def store_node(tree: int, node: dict[str, Any]) -> int:
        """Store a subtree, and return the index of its leftmost leaf."""
        if "split_index" not in node:
            leaf: int = node.get("leaf_index", 0)
            values[tree, leaf] = node["leaf_value"]
            return leaf
        leaf = store_node(tree, node["left_child"])
        split = leaf, node["split_feature"], node["threshold"]
        splits[tree, node["split_index"]] = split
        store_node(tree, node["right_child"])
        return leaf

    for index, tree in enumerate(trees):
        store_node(index, tree["tree_structure"])
    return BoosterTrees(splits, values)
