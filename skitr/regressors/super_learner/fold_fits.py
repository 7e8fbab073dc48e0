"""Member fits on subsets of the folds, shared by all levels of nested cross-validation.

All levels use one partition, so a fit is keyed by the folds that it omits. Three levels
of 10 folds then need 175 fits of each member instead of over 1,000. A bagged
member needs 55, since its out-of-bag predictions replace the innermost level.
"""

import warnings
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import FitFailedWarning

from skitr.data.regression_data import RegressionData
from skitr.regressors.super_learner.bagged_members import (
    fit_bagged_member,
    is_bagged_member,
)
from skitr.regressors.super_learner.boosted_members import substitute_booster
from skitr.regressors.super_learner.linear_members import (
    factorize_folds,
    match_linear_member,
)
from skitr.regressors.super_learner.member_steps import (
    PreprocessedSplit,
    split_preprocessing,
)
from skitr.resampling.cross_fitting import map_folds
from skitr.resampling.folds import Folds, FoldSplit
from skitr.utils.dataframes import MAX_CELLS, take_rows, to_finite_array
from skitr.utils.introspection import get_final_step
from skitr.utils.isolation import call_isolated
from skitr.utils.labels import find_label_indices
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Labels, Table

type OmittedFolds = tuple[int, ...]
type Failures = dict[str, Exception]

_ENCODER_ADVICE = " If they need numeric X, put TableEncoder() in front of each."


def add_omitted_fold(omitted: OmittedFolds, fold: int) -> OmittedFolds:
    """Return the key of the fit that also omits `fold`."""
    return tuple(sorted({*omitted, fold}))


def predict_outputs(fitted: Estimator, X: Table, classes: Labels | None) -> FloatArray:
    """Return a regressor's predictions as one column, or a probability per class."""
    if classes is not None:
        outputs = np.zeros((len(X), len(classes)))
        class_indices = find_label_indices(classes, fitted.classes_)
        outputs[:, class_indices] = call_isolated(fitted, "predict_proba", X)
    else:
        predictions = call_isolated(fitted, "predict", X)
        outputs = np.asarray(predictions, dtype=np.float64).reshape(len(X), 1)
    if count := np.count_nonzero(~np.isfinite(outputs)):
        name = type(get_final_step(fitted)).__name__
        raise ValueError(f"{name} predicted NaN or infinity for {count:,} values.")
    return outputs


def is_dummy_estimator(member: Estimator) -> bool:
    """Return whether `member` is a baseline that ignores X, such as the mean."""
    return type(member) in (DummyClassifier, DummyRegressor)


def check_failures(failures: Failures, members: dict[str, Estimator], X: Table) -> None:
    """Warn for each failed member, or raise if no usable member remains."""
    if not failures:
        return
    reasons = [f"{name!r} failed: {error!r}" for name, error in failures.items()]
    remaining = [member for name, member in members.items() if name not in failures]
    # Dummy estimators succeed on invalid X, so they alone must not form the ensemble.
    if all(map(is_dummy_estimator, remaining)):
        needs_encoding = to_finite_array(X) is None
        if needs_encoding or not remaining:
            first = next(iter(failures.values()))
            error_type = TypeError if isinstance(first, TypeError) else ValueError
            advice = _ENCODER_ADVICE if needs_encoding else ""
            subject = "All members that use X" if remaining else "All members"
            message = f"{subject} failed.{advice} {'; '.join(reasons)}"
            raise error_type(message) from first
    for reason in reasons:
        warnings.warn(f"The member {reason}. It gets weight 0.", FitFailedWarning, 3)


@dataclass(frozen=True)
class FoldTask:
    """The members, data and folds to fit. `sample.y` is (n_samples, n_outcomes).

    With `rescale`, each fit divides the outcomes by their training standard deviations.
    `has_random_folds` is false for a user's splits, whose rows may be dependent.
    """

    members: dict[str, Estimator]
    sample: RegressionData
    fold: IntArray
    classes: Labels | None = None
    rescale: bool = False
    has_random_folds: bool = False

    @property
    def n_folds(self) -> int:
        """The number of folds in the partition."""
        return int(self.fold.max()) + 1

    @property
    def n_outputs(self) -> int:
        """The number of values that a member predicts for a row."""
        return 1 if self.classes is None else len(self.classes)

    @cached_property
    def bagged_names(self) -> set[str]:
        """The members whose out-of-bag predictions replace inner folds."""
        members = self.members.items() if self.has_random_folds else ()
        return {name for name, each in members if is_bagged_member(each, self.sample)}

    def get_row_mask(self, omitted: OmittedFolds) -> BoolArray:
        """Return the mask of the rows in the `omitted` folds."""
        is_omitted = np.zeros(self.n_folds, dtype=bool)
        is_omitted[list(omitted)] = True
        return is_omitted[self.fold]

    def predict_out_of_fold(
        self, predict: Callable[[OmittedFolds], FloatArray], omitted: OmittedFolds
    ) -> FloatArray:
        """Return inner out-of-fold predictions for the rows outside `omitted`."""
        blocks = []
        for k in sorted(set(range(self.n_folds)) - set(omitted)):
            inner = add_omitted_fold(omitted, k)
            blocks.append(predict(inner)[self.fold[self.get_row_mask(inner)] == k])
        by_fold = np.concatenate(blocks)
        order = np.argsort(self.fold[~self.get_row_mask(omitted)], kind="stable")
        by_row = np.empty_like(by_fold)
        by_row[order] = by_fold
        return by_row

    def compute_scales(self, train: BoolArray) -> FloatArray:
        """Return the divisor of each outcome for a fit on the `train` rows."""
        if not self.rescale:
            return np.ones(self.sample.y.shape[1])
        std = self.sample.y[train].std(axis=0)
        return np.where(std > 0, std, 1)

    def get_targets(self, outcome: int) -> FloatArray:
        """Return one outcome in the shape of a member's predictions."""
        column = self.sample.y[:, [outcome]]
        targets = column if self.classes is None else column == self.classes
        return np.asarray(targets, float)


class FoldFits:
    """Each member's predictions for the folds omitted from its fit.

    The `inner` omissions serve only `predict_out_of_fold`. Bagged members are not
    fitted for them: each fold's rows get out-of-bag predictions from the `outer` fit
    that omits the other folds, or NaN if there is none.
    """

    def __init__(
        self,
        task: FoldTask,
        outer: Set[OmittedFolds],
        inner: Set[OmittedFolds],
        workers: Workers,
    ) -> None:
        self.task = task
        self.failures: Failures = {}
        omissions = sorted(outer | inner)
        sizes = np.bincount(task.fold)
        n_rows = [int(sizes[list(omitted)].sum()) for omitted in omissions]
        shape = task.sample.y.shape[1], len(task.members), task.n_outputs
        if sum(n_rows) * int(np.prod(shape)) > MAX_CELLS or len(omissions) > 1_000_000:
            raise ValueError(
                f"Nesting {task.n_folds:,} folds would store more than the limit of "
                f"{MAX_CELLS:,} predictions. Use fewer folds, as in cv=5."
            )
        # Each is (n_omitted_rows, n_outcomes, n_members, n_outputs); NaN on failure.
        self.predictions = {
            omitted: np.full((count, *shape), np.nan)
            for omitted, count in zip(omissions, n_rows, strict=True)
        }
        if others := self._fit_linear_members():
            self._fit_other_members(others, inner - outer, workers)
        check_failures(self.failures, task.members, task.sample.X)

    def predict_out_of_fold(self, omitted: OmittedFolds) -> FloatArray:
        """Return inner out-of-fold predictions for the rows outside `omitted`."""
        return self.task.predict_out_of_fold(self.predictions.__getitem__, omitted)

    def _fit_linear_members(self) -> dict[str, int]:
        """Fit the linear members from QR factors; return the other members' indices."""
        task = self.task
        indices = {name: k for k, name in enumerate(task.members)}
        linear = {
            name: match
            for name, member in task.members.items()
            if (match := match_linear_member(member)) is not None
        }
        if not linear:
            return indices
        with limit_blas_threads():
            if (factors := factorize_folds(task.sample, task.fold)) is None:
                return indices
            for omitted, stored in self.predictions.items():
                rows = task.get_row_mask(omitted)
                predictions = factors.predict(
                    list(linear.values()), omitted, rows, task.compute_scales(~rows)
                )
                if predictions is None:
                    return indices
                for name, predicted in zip(linear, predictions, strict=True):
                    stored[:, :, indices[name], 0] = predicted
        return {name: k for name, k in indices.items() if name not in linear}

    def _fit_other_members(
        self, indices: dict[str, int], inner: Set[OmittedFolds], workers: Workers
    ) -> None:
        task = replace(self.task, members={n: self.task.members[n] for n in indices})
        columns, omissions = list(indices.values()), list(self.predictions)
        held_out = [(0, omitted) for omitted in omissions]
        cv = Folds(task.fold[None], np.arange(len(task.fold)), held_out)
        fit = partial(_fit_members, task, inner)
        results = map_folds(fit, cv, workers, "Fitting members")
        for omitted, (predictions, _, failures) in zip(omissions, results, strict=True):
            self.predictions[omitted][:, :, columns] = predictions
            self.failures = failures | self.failures
        for omitted, (_, by_name, _) in zip(omissions, results, strict=True):
            train_fold = task.fold[~task.get_row_mask(omitted)]
            for k, (name, outputs) in product(range(task.n_folds), by_name.items()):
                if (key := add_omitted_fold(omitted, k)) in inner:
                    rows = task.fold[task.get_row_mask(key)] == k
                    stored = self.predictions[key][:, :, indices[name]]
                    stored[rows] = outputs[train_fold == k]


def _fit_members(
    task: FoldTask, inner: Set[OmittedFolds], split: FoldSplit
) -> tuple[FloatArray, dict[str, FloatArray], Failures]:
    """Return predictions for the omitted rows, out-of-bag predictions and failures."""
    omitted = tuple(np.unique(task.fold[split.test]).tolist())
    sample, scales = task.sample.take(split.train), task.compute_scales(split.train)
    preprocessed = PreprocessedSplit(sample, take_rows(task.sample.X, split.test))
    shape = len(split.test), len(scales), len(task.members), task.n_outputs
    predictions = np.full(shape, np.nan)
    out_of_bag: dict[str, FloatArray] = {}
    failures: Failures = {}
    has_inner = any(add_omitted_fold(omitted, k) in inner for k in range(task.n_folds))
    for m, (name, member) in enumerate(task.members.items()):
        if name in task.bagged_names:
            if omitted in inner:
                continue
            if has_inner:
                out_of_bag[name] = np.full((len(sample), *shape[1::2]), np.nan)
        try:
            steps, model = split_preprocessing(member)
            train, X_test = preprocessed.apply_steps(steps)
            if task.has_random_folds:
                model = substitute_booster(model, train.X, X_test)
            for j, scale in enumerate(scales):
                y = train.y[:, j] / scale if task.rescale else train.y[:, j]
                if name in out_of_bag:
                    fitted, outputs = fit_bagged_member(
                        model, replace(train, y=y), task.classes
                    )
                    out_of_bag[name][:, j] = scale * outputs
                elif task.classes is not None and (y == y[0]).all():
                    predictions[:, j, m] = task.classes == y[0]
                    continue
                else:
                    fitted = replace(train, y=y).fit(model)
                outputs = predict_outputs(fitted, X_test, task.classes)
                predictions[:, j, m] = scale * outputs
        except Exception as error:
            failures[name] = error
    return predictions, out_of_bag, failures
