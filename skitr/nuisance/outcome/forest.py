"""A random forest per arm, with bounded training cost."""

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.built_in import BuiltInModel
from skitr.utils.types import FloatArray
lazy from skitr.regressors.binned_forest import trees
lazy from skitr.regressors.binned_forest.binning import Binning

_N_TREES, _MAX_LEAVES, _MIN_ROWS_PER_LEAF = 100, 64, 3
# The expected fraction of distinct rows in a bootstrap sample.
_BAGGING_FRACTION = 0.632
_MAX_ROWS_PER_TREE, _MAX_ROWS_PER_ARM = 10_000, 50_000


class ForestModel(BuiltInModel):
    """Trees on subsamples of an arm's rows, with half the covariates per split."""

    def fit_encoded(self, Z: FloatArray, data: TreatmentData) -> None:
        """Fit a forest to each arm's outcome, on bins that the arms share."""
        rng, weights = np.random.default_rng(self.seed), data.likelihood_weights
        rows = rng.permutation(len(Z))
        self._binning = Binning.from_sample(Z, rows)
        self._forests = []
        for arm in range(len(data.arms)):
            arm_rows = np.sort(rows[data.arm[rows] == arm][:_MAX_ROWS_PER_ARM])
            sample = trees.TrainingSet(
                np.ascontiguousarray(self._binning.compute_bins(Z[arm_rows]).T),
                weights[arm_rows],
                weights[arm_rows] * data.outcome[arm_rows],
            )
            size = min(int(_BAGGING_FRACTION * len(arm_rows)), _MAX_ROWS_PER_TREE)
            if size < 2 * _MIN_ROWS_PER_LEAF:
                # Too few rows to split: every tree is the arm's mean.
                size = len(arm_rows)
                sample.bins[:] = 0
            settings = trees.TreeSettings(
                size, (Z.shape[1] + 1) // 2, _MAX_LEAVES, _MIN_ROWS_PER_LEAF
            )
            forest, _ = trees.grow_forest(sample, _N_TREES, settings, self.seed)
            self._forests.append(forest)

    def predict_encoded(self, Z: FloatArray) -> FloatArray:
        """Return each forest's prediction, of shape (n_samples, n_arms)."""
        bins = self._binning.compute_bins(Z)
        by_arm = [trees.predict_forest(forest, bins) for forest in self._forests]
        return np.column_stack(by_arm)
