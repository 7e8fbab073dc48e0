"""The base class of SuperLearner and SuperLearnerClassifier."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import Bunch, get_tags
from sklearn.utils.validation import check_is_fitted

from skitr.data.columns import ColumnParser
from skitr.data.regression_data import RegressionData, parse_regression_data
from skitr.inference.variance import compute_variance_of_mean
from skitr.regressors.super_learner.bagged_members import fit_bagged_member
from skitr.regressors.super_learner.fold_fits import (
    Failures,
    FoldFits,
    FoldTask,
    check_failures,
    is_dummy_estimator,
    predict_outputs,
)
from skitr.regressors.super_learner.weights import Combiner
from skitr.resampling.splitters import assign_cv_folds
from skitr.resampling.zero_weights import drop_zero_weight_rows
from skitr.utils.class_weights import remove_class_weights
from skitr.utils.components import has_method_after_fit
from skitr.utils.dataframes import check_table
from skitr.utils.fitting import (
    accepts_sample_weight,
    clone_with_seed,
    draw_seed,
)
from skitr.utils.isolation import call_isolated
from skitr.utils.messages import check_choice
from skitr.utils.named_members import BaseEnsemble
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.sklearn_bases import BaseEstimator, MetaEstimatorMixin
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Labels, Seed


class BaseSuperLearner(MetaEstimatorMixin, BaseEnsemble):
    """Cross-validates the members, weights them, and refits them on all rows."""

    _members_parameter, _members_example = "estimators", "[('ridge', Ridge())]"
    _methods: tuple[str, ...]
    folds_: IntArray
    cv_predictions_: FloatArray

    def __init__(
        self,
        estimators: list[tuple[str, Estimator]] | None = None,
        *,
        method: str = "convex",
        cv: Any = 10,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.estimators = estimators
        self.method = method
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _fit_classes(self, y: Any) -> Labels | None:
        return None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Cross-validate the members, learn their weights, and refit them.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates. Members receive them with their names and types.
        y : array-like of shape (n_samples,)
            The outcome.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the members' fits, their risks and their combination. Rows of
            weight 0 are dropped.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels, never split across folds. Passed to members that take them.

        Returns
        -------
        self : object
            The fitted ensemble.
        """
        data = parse_regression_data(self, X, y, sample_weight, groups)
        task = self._make_fold_task(*drop_zero_weight_rows(data, self.cv))
        workers = Workers(self.n_jobs, self.verbose)
        fits = FoldFits(task, set(), {(k,) for k in range(task.n_folds)}, workers)
        oof = fits.predict_out_of_fold(())[:, 0]
        self._refit_and_weight_members(task, oof, fits.failures)
        if len(task.sample) < len(data):
            kept = data.weights_or_ones > 0
            self.folds_ = _restore_rows(self.folds_, kept, -1)
            self.cv_predictions_ = _restore_rows(self.cv_predictions_, kept, np.nan)
        return self

    def _validate_members(self, data: RegressionData) -> dict[str, Estimator]:
        seed = draw_seed(self.random_state)
        check_choice("method", self.method, self._methods)
        if self.estimators is None:
            # Invalid X must raise here, or every member except the mean would fail.
            ColumnParser(data.X).parse_table(data.X)
        members = self._parse_members()
        for name, member in members.items():
            _check_member(name, member, is_classifier(self), data.weights is not None)
        return {
            name: remove_class_weights(
                clone_with_seed(member, seed), keep_costs=is_classifier(self)
            )
            for name, member in members.items()
        }

    def _make_fold_task(self, data: RegressionData, cv: Any) -> FoldTask:
        members = self._validate_members(data)
        seed = draw_seed(self.random_state)
        fold = assign_cv_folds(cv, data, seed, stratify=is_classifier(self))
        classes = self._fit_classes(data.y)
        sample, is_random = replace(data, y=data.y[:, None]), isinstance(cv, Integral)
        return FoldTask(members, sample, fold, classes, has_random_folds=is_random)

    def _refit_and_weight_members(
        self, task: FoldTask, oof: FloatArray, failures: Failures
    ) -> None:
        """Refit and weight the members, given (n_samples, n_members, n_outputs).

        The refit of a bagged member overwrites its column of `oof`.
        """
        data = replace(task.sample, y=task.sample.y[:, 0])
        check_table(self, data.X, reset=True)
        remaining = {n: m for n, m in task.members.items() if n not in failures}
        results = Workers(self.n_jobs, self.verbose).map(
            partial(_try_fit_member, task, data), list(remaining), "Refitting"
        )
        fitted = {}
        for name, (fit, out_of_bag) in zip(remaining, results, strict=True):
            fitted[name] = fit
            if out_of_bag is not None:
                oof[:, list(task.members).index(name)] = out_of_bag
        errors = {n: fit for n, fit in fitted.items() if isinstance(fit, Exception)}
        check_failures(errors, remaining, data.X)
        failures = failures | errors

        usable = np.array([name not in failures for name in task.members])
        combiner, targets = Combiner(self.method), task.get_targets(0)
        oof[:, ~usable] = np.nan
        with limit_blas_threads():
            weights = combiner.solve_weights(oof, targets, data.weights, usable)
            losses = combiner.compute_losses(oof, targets)
            risk, std_error = estimate_risks(losses, data)
        self._combiner, self._classes = combiner, task.classes
        self.folds_, self.weights_, self.cv_risk_ = task.fold, weights, risk
        self.cv_predictions_ = oof if task.n_outputs > 2 else oof[:, :, -1]
        by_name = {n: None if n in failures else fitted[n] for n in task.members}
        self.estimators_ = list(by_name.values())
        self.named_estimators_ = Bunch(**by_name)
        reasons = [repr(failures[n]) if n in failures else "" for n in task.members]
        self.risk_table_ = pd.DataFrame(
            {"risk": risk, "std_error": std_error, "weight": weights},
            index=pd.Index(task.members, name="member"),
        ).assign(failure=reasons)

    def _predict_outputs(self, X: Any) -> FloatArray:
        check_is_fitted(self, "weights_")
        X, used = check_table(self, X, reset=False), np.flatnonzero(self.weights_)
        members = [predict_outputs(self.estimators_[m], X, self._classes) for m in used]
        if all(map(is_dummy_estimator, (self.estimators_[m] for m in used))):
            # Dummy estimators do not validate X, so let one other member do so.
            for member in self.estimators_:
                if member is not None and not is_dummy_estimator(member):
                    call_isolated(member, "predict", X)
                    break
        predictions = np.stack(members, axis=1)
        return self._combiner.combine_predictions(predictions, self.weights_[used])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        members = [member for _, member in self._get_members()]
        member_tags = [get_tags(m) for m in members if isinstance(m, BaseEstimator)]
        tags.input_tags.allow_nan = all(t.input_tags.allow_nan for t in member_tags)
        tags.input_tags.sparse = True
        return tags


def estimate_risks(
    losses: FloatArray, data: RegressionData
) -> tuple[FloatArray, FloatArray]:
    """Return weighted means and standard errors of (n_models, n_samples) losses."""
    weights = data.weights_or_ones
    risk = losses @ weights / weights.sum()
    influence = (losses - risk[:, None]) * weights / weights.mean()
    return risk, np.sqrt(compute_variance_of_mean(influence, data.groups))


def _restore_rows(values: Any, kept: BoolArray, fill_value: float) -> Any:
    restored = np.full((len(kept), *values.shape[1:]), fill_value, dtype=values.dtype)
    restored[kept] = values
    return restored


def _check_member(name: str, member: Any, classifier: bool, weighted: bool) -> None:
    method = "predict_proba" if classifier else "predict"
    if (
        isinstance(member, type)
        or not (hasattr(member, "fit") and has_method_after_fit(member, method))
        or (not classifier and has_method_after_fit(member, "predict_proba"))
    ):
        kind = "classifier with predict_proba" if classifier else "regressor"
        other = "SuperLearner" if classifier else "SuperLearnerClassifier"
        raise TypeError(
            f"The member {name!r} must be an instance of a {kind}; got {member!r}. "
            f"Replace it, or use {other}."
        )
    if weighted and not accepts_sample_weight(member):
        raise ValueError(
            f"The member {name!r} does not take sample_weight, so its estimand would "
            f"differ from the other members'. Drop it with set_params({name}='drop')."
        )


def _try_fit_member(
    task: FoldTask, data: RegressionData, name: str
) -> tuple[Any, FloatArray | None]:
    """Return the fitted member or its error, and any out-of-bag predictions."""
    try:
        if name in task.bagged_names:
            return fit_bagged_member(task.members[name], data, task.classes)
        return data.fit(task.members[name]), None
    except Exception as error:
        return error, None
