"""A regressor per outcome for nested cross-validation, with each fit made once."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from skitr.data.regression_data import RegressionData
from skitr.regressors.super_learner.estimators import SuperLearner
from skitr.regressors.super_learner.fold_fits import FoldTask, OmittedFolds
from skitr.regressors.super_learner.nesting import fit_nested_folds
from skitr.regressors.super_learner.weights import Combiner
from skitr.rules.base import BaseRule
from skitr.utils.class_weights import remove_class_weights
from skitr.utils.components import has_method_after_fit
from skitr.utils.fitting import clone_with_seed
from skitr.utils.introspection import get_final_step
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import Estimator, FloatArray, IntArray


def validate_regressor(estimator: Estimator | None, seed: int) -> Estimator:
    """Return a seeded clone of the composite's estimator, or the default."""
    if estimator is None:
        return SuperLearner(random_state=seed)
    if (
        not has_method_after_fit(estimator, "predict")
        or isinstance(get_final_step(estimator), BaseRule)
        or is_classifier(estimator)
    ):
        raise TypeError(
            f"estimator must be a regressor, such as SuperLearner(); got {estimator!r}."
            " To set the rule that minimax evaluates, use q_learner=."
        )
    return remove_class_weights(clone_with_seed(estimator, seed))


class OutcomePredictors:
    """Predictions of all outcomes for the folds that a fit omits.

    Each outcome is scaled by its training standard deviation, for invariance to units.
    A super learner uses the remaining folds as its inner folds.
    """

    def __init__(
        self,
        estimator: Estimator,
        sample: RegressionData,
        fold: IntArray,
        omissions: list[OmittedFolds],
        workers: Workers,
        *,
        has_random_folds: bool,
    ) -> None:
        n_folds_left = fold.max() + 1 - max(map(len, omissions))
        self._shares_folds = type(estimator) is SuperLearner and n_folds_left >= 2
        self._estimator, self._workers = estimator, workers
        self._combiner = Combiner(estimator.method if self._shares_folds else "convex")
        members = {type(get_final_step(estimator)).__name__: estimator}
        if self._shares_folds:
            members = estimator._validate_members(sample)
        self._task = FoldTask(
            members, sample, fold, rescale=True, has_random_folds=has_random_folds
        )
        self._stack = fit_nested_folds(self._task, omissions, workers)
        self._cache: dict[OmittedFolds, FloatArray] = {}

    def predict_omitted(self, omitted: OmittedFolds) -> FloatArray:
        """Return shape (n_omitted_rows, n_outcomes), in the original units."""
        if omitted not in self._cache:
            with limit_blas_threads():
                predictions = self._stack.predict(omitted, self._combiner)
            self._cache[omitted] = predictions[:, :, 0]
        return self._cache[omitted]

    def predict_out_of_fold(self, omitted: OmittedFolds) -> FloatArray:
        """Predict the other rows, each with its own fold omitted as well."""
        return self._task.predict_out_of_fold(self.predict_omitted, omitted)

    def fit_on_all_rows(self, scales: FloatArray) -> list[Estimator]:
        """Return a fitted predictor for each outcome divided by its scale."""
        sample, fits = self._task.sample, self._stack.fits
        if not self._shares_folds:
            scaled = sample.y / scales
            return fit_per_column(self._estimator, sample, scaled, self._workers)
        held_out, fitted = fits.predict_out_of_fold(()), []
        for j, scale in enumerate(scales):
            column = replace(sample, y=sample.y[:, [j]] / scale)
            task, model = replace(self._task, sample=column), clone(self._estimator)
            model._refit_and_weight_members(task, held_out[:, j] / scale, fits.failures)
            fitted.append(model)
        return fitted


class DeferredPredictors(Sequence[Estimator]):
    """The result of `fit_per_column`, computed on first access.

    Until then it holds a copy of the data. It pickles as the list of fitted models, so
    that a saved composite contains no training rows.
    """

    def __init__(
        self,
        estimator: Estimator,
        sample: RegressionData,
        outcomes: FloatArray,
        workers: Workers,
    ) -> None:
        self._count = outcomes.shape[1]
        self._state: Any = partial(
            fit_per_column, estimator, deepcopy(sample), outcomes, workers
        )

    def __len__(self) -> int:
        return int(self._count)

    def __getitem__(self, index: Any) -> Any:
        if callable(fit := self._state):
            self._state = fit()
        return self._state[index]

    def __reduce__(self) -> tuple[type, tuple[list[Estimator]]]:
        return list, (self[:],)


def fit_per_column(
    estimator: Estimator, sample: RegressionData, outcomes: FloatArray, workers: Workers
) -> list[Estimator]:
    """Fit a clone of `estimator` to each column of `outcomes`."""
    samples = [replace(sample, y=np.array(column)) for column in outcomes.T]
    fit = partial(RegressionData.fit, estimator=estimator)
    return workers.map(fit, samples, "Fitting")
