"""The binned forest as a regressor, with its out-of-bag predictions."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from skitr.data.regression_data import RegressionData
from skitr.regressors.table_regressor import TableRegressor
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_count, validate_number
from skitr.utils.types import BoolArray, FloatArray, Seed, Table
lazy from skitr.regressors.binned_forest import trees
lazy from skitr.regressors.binned_forest.binning import Binning

# Leaf indices are uint8.
_MAX_LEAVES = 256


class BinnedForest(TableRegressor):
    """A random forest on 63 bins per column, for numeric X without missing values.

    Each tree is grown best-first on a sample without replacement. The parameters have
    LightGBM's names and meanings. With `oob_score`, `fit` sets `oob_prediction_`, which
    is NaN for a row that every tree drew.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        num_leaves: int = 64,
        min_child_samples: int = 5,
        subsample: float = 0.632,
        feature_fraction_bynode: float = 0.4,
        oob_score: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.num_leaves = num_leaves
        self.min_child_samples = min_child_samples
        self.subsample = subsample
        self.feature_fraction_bynode = feature_fraction_bynode
        self.oob_score = oob_score
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. Only the ratios of `sample_weight` matter."""
        data = self._validate_fit_data(X, y, sample_weight)
        check_count("n_estimators", self.n_estimators, 1)
        check_count("min_child_samples", self.min_child_samples, 1)
        validate_number("num_leaves", self.num_leaves, 2, _MAX_LEAVES)
        validate_number("subsample", self.subsample, 0, 1)
        validate_number("feature_fraction_bynode", self.feature_fraction_bynode, 0, 1)
        if data.weights is not None:
            data = data.take(data.weights > 0)
        Z, self._seed = check_array(data.X), draw_seed(self.random_state)
        rows = np.random.default_rng(self._seed).permutation(len(Z))
        self._binning = Binning.from_sample(Z, rows)
        # Robust statistics, so that an out-of-bag outlier cannot change a tree.
        self._center = float(np.median(data.y))
        deviations = np.abs(data.y[data.y != self._center] - self._center)
        self._scale = float(np.median(deviations)) if len(deviations) else 1.0

        bins = self._binning.compute_bins(Z)
        size = self._compute_sample_size(len(Z))
        forest, in_bag = self._grow_trees(bins, data, self.n_estimators, size)
        if self.oob_score:
            oob_means = trees.predict_forest(forest, bins, in_bag)
            self.oob_prediction_ = self._restore_units(oob_means)
        self._model = forest
        return self

    def _compute_sample_size(self, n_rows: int) -> int:
        return max(int(self.subsample * n_rows), 1)

    def _grow_trees(
        self, bins: Any, data: RegressionData, n_trees: int, rows_per_tree: int
    ) -> tuple[Any, BoolArray]:
        """Return the forest, and its (n_trees, n_samples) mask of in-bag rows."""
        weights = data.weights_or_ones / data.weights_or_ones.mean()
        targets = weights * (data.y - self._center) / self._scale
        sample = trees.TrainingSet(np.ascontiguousarray(bins.T), weights, targets)
        settings = trees.TreeSettings(
            rows_per_tree,
            max(round(self.feature_fraction_bynode * len(bins)), 1),
            int(self.num_leaves),
            int(self.min_child_samples),
        )
        return trees.grow_forest(sample, int(n_trees), settings, self._seed)

    def _compute_bins(self, X: Table) -> Any:
        return self._binning.compute_bins(check_array(X))

    def _restore_units(self, values: FloatArray) -> FloatArray:
        return self._center + self._scale * values

    def _predict(self, X: Table) -> FloatArray:
        bins = self._compute_bins(X)
        return self._restore_units(trees.predict_forest(self._model, bins))

    def _predict_per_tree(self, forest: Any, X: Table) -> FloatArray:
        by_tree = trees.predict_per_tree(forest, self._compute_bins(X))
        return self._restore_units(by_tree.T)
