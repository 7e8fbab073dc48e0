"""The loop over folds, and out-of-fold predictions from it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from skitr.data.multi_stage_data import unpack_target
from skitr.data.recommendations import predict_recommendations
from skitr.data.study_data import StudyData
from skitr.resampling.failures import FailureLog
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import Folds, FoldSplit
from skitr.utils.dataframes import take_rows
from skitr.utils.messages import annotate_errors
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, IntArray, Table


@dataclass(frozen=True)
class ModelRole:
    """The key in `cross_fit` of a model that is not a candidate rule.

    Error notes use `description`, as they use the name of a rule.
    """

    description: str


OUTCOME_MODEL = ModelRole("the model of the outcome (see outcome_model=)")


class Fold:
    """One split of a study, and the owner of the `FitCache` for its training set."""

    def __init__(
        self,
        X: Table,
        y: Any,
        data: StudyData,
        split: FoldSplit,
        parent: FitCache | None,
        failures: FailureLog,
    ) -> None:
        self.X, self.y, self.data, self._parent = X, y, data, parent
        self.train, self.test = split
        self.failures = failures

    @cached_property
    def cache(self) -> FitCache:
        """The training set, with the fits on it so far."""
        if self._parent is None:
            return self._make_cache()
        return self._parent.get_or_compute((Fold, self.train), self._make_cache)

    @property
    def X_test(self) -> Table:
        """A new copy of the rows to predict, which a Pipeline step may modify."""
        return take_rows(self.X, self.test)

    def predict_arms(self, rule: Estimator) -> IntArray:
        """Fit a rule, and return the arm indices that it recommends for `test`."""
        fitted = self.cache.fit(rule)
        arms = predict_recommendations(fitted, self.X, self.data, self.test)
        return arms.astype(np.int8)

    def _make_cache(self) -> FitCache:
        rows = np.flatnonzero(self.train)
        return FitCache(take_rows(self.X, rows), self.y.take(rows, axis=0))


@dataclass(frozen=True)
class CrossFitResult:
    """The folds, and each estimator's out-of-fold predictions.

    Predictions have shape (n_repeats, len(folds.rows), ...).
    """

    folds: Folds
    predictions: dict[str | ModelRole, Any]


def cross_fit(
    estimators: Mapping[Any, Estimator | Callable[[Fold], Any]],
    X: Table,
    y: Any,
    *,
    cv: Folds,
    data: StudyData | None = None,
    workers: Workers = Workers(),  # noqa: B008 (frozen)
    title: str = "Cross-fitting",
    cache: FitCache | None = None,
    failures: FailureLog | None = None,
) -> CrossFitResult:
    """Predict each row with estimators that were fitted without its fold.

    Parameters
    ----------
    estimators : mapping from name or Role to rule or callable
        A rule predicts arm indices. A callable takes a `Fold`, and returns an array
        with an entry for each of its `test` rows. All share the fold's cache.
    X, y : table and target
        All rows of the study.
    cv : Folds
        The splits, and the rows to predict.
    data : StudyData, default=None
        `y` unpacked, if the caller has it.
    workers : Workers
        Runs the folds.
    title : str
        Labels the progress bar.
    cache : FitCache, default=None
        A cache for X and y that keeps each fold's cache, for later calls with the same
        splits. Without it, a fold's fits are released when the fold is done.
    failures : FailureLog, default=None
        Records the errors of its candidates, which then have no predictions. Without
        it, every error propagates.
    """
    failures = failures or FailureLog()
    data = unpack_target(y, X) if data is None else data
    y = data.update_target(y)
    predict = partial(_fit_and_predict_fold, estimators, X, y, data, cache, failures)
    outputs = []
    for fold_outputs, fold_failures in map_folds(predict, cv, workers, title):
        failures.merge_log(fold_failures)
        outputs.append(fold_outputs)
    shape = len(cv.assignments), len(cv.rows)
    predictions = {
        key: np.empty(shape + output.shape[1:], output.dtype)
        for key, output in failures.drop_failed(outputs[0]).items()
    }
    # Popping each fold's output keeps the predictions from being stored twice.
    for index in reversed(range(len(outputs))):
        repeat, test = cv.held_out[index][0], np.flatnonzero(cv.get_test_mask(index))
        for key, output in failures.drop_failed(outputs.pop()).items():
            predictions[key][repeat, test] = output
    return CrossFitResult(cv, predictions)


def map_folds[T](
    function: Callable[[FoldSplit], T], cv: Folds, workers: Workers, title: str
) -> list[T]:
    """Apply a function to each split; for outputs that are not one entry per row."""
    indices = range(len(cv.held_out))
    return workers.map(partial(_apply_to_split, function, cv), indices, title)


def annotate_estimator_errors(key: str | ModelRole) -> AbstractContextManager[None]:
    """Add to any error a note that names the rule or model; "" adds none."""
    if isinstance(key, ModelRole):
        return annotate_errors(key.description)
    return annotate_errors(f"the rule {key!r}") if key else nullcontext()


def _apply_to_split[T](function: Callable[[FoldSplit], T], cv: Folds, index: int) -> T:
    return function(cv.get_split(index))


def _fit_and_predict_fold(
    estimators: Mapping[Any, Any],
    X: Table,
    y: Any,
    data: StudyData,
    cache: FitCache | None,
    failures: FailureLog,
    split: FoldSplit,
) -> tuple[dict[Any, Any], FailureLog]:
    fold, outputs = Fold(X, y, data, split, cache, failures.copy()), {}
    for key, estimator in failures.drop_failed(estimators).items():
        with fold.failures.capture_error(key), annotate_estimator_errors(key):
            is_rule = hasattr(estimator, "fit")
            outputs[key] = fold.predict_arms(estimator) if is_rule else estimator(fold)
    return outputs, fold.failures
