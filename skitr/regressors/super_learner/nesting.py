"""Super learners trained on subsets of the folds, from shared member fits."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skitr.regressors.super_learner.fold_fits import (
    FoldFits,
    FoldTask,
    OmittedFolds,
    add_omitted_fold,
)
from skitr.regressors.super_learner.weights import Combiner
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, FloatArray


@dataclass(frozen=True)
class NestedSuperLearner:
    """Super learners whose inner folds are the folds that they do not omit."""

    fits: FoldFits
    usable: BoolArray

    def compute_weights(
        self, omitted: OmittedFolds, combiner: Combiner
    ) -> list[FloatArray]:
        """Return each outcome's member weights, learned without the `omitted` folds."""
        task = self.fits.task
        outcomes = range(task.sample.y.shape[1])
        if len(self.usable) == 1:
            return [np.ones(1) for _ in outcomes]
        train, oof = ~task.get_row_mask(omitted), self.fits.predict_out_of_fold(omitted)
        weights = None if task.sample.weights is None else task.sample.weights[train]
        return [
            combiner.solve_weights(
                oof[:, j], task.get_targets(j)[train], weights, self.usable
            )
            for j in outcomes
        ]

    def predict(self, omitted: OmittedFolds, combiner: Combiner) -> FloatArray:
        """Return predictions of shape (n_omitted_rows, n_outcomes, n_outputs)."""
        members = self.fits.predictions[omitted].swapaxes(0, 1)
        weights = self.compute_weights(omitted, combiner)
        ensembles = map(combiner.combine_predictions, members, weights, strict=True)
        return np.stack(list(ensembles), axis=1)


def fit_nested_folds(
    task: FoldTask, omissions: Iterable[OmittedFolds], workers: Workers
) -> NestedSuperLearner:
    """Fit the members for each entry of `omissions` and for its inner folds."""
    outer, folds = set(omissions), range(task.n_folds if len(task.members) > 1 else 0)
    inner = {add_omitted_fold(key, k) for key in outer for k in folds}
    fits = FoldFits(task, outer, inner, workers)
    usable = np.array([name not in fits.failures for name in task.members])
    return NestedSuperLearner(fits, usable)
