"""A user's regressor or classifier, wrapped as a model of the mean outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.stratum_balance import resample_by_weight
from skitr.resampling.regressor_shortcuts import (
    FoldFactory,
    LeaveOneOutModels,
    try_regressor_shortcut,
)
from skitr.utils.components import has_method_after_fit
from skitr.utils.dataframes import take_rows, to_pandas
from skitr.utils.fitting import (
    accepts_sample_weight,
    check_accepts_sample_weight,
    fit_with_metadata,
)
from skitr.utils.introspection import get_final_step
from skitr.utils.isolation import call_isolated
from skitr.utils.messages import format_values
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, IntArray, Table

MAX_KERNEL_ROWS = 15_000
_KERNEL_TYPES = {"GaussianProcessClassifier", "GaussianProcessRegressor", "KernelRidge"}


def check_outcome_estimator(
    estimator: Any, data: TreatmentData, *, per_arm: bool
) -> None:
    """Raise if `estimator` cannot model the outcome of `data`."""
    if isinstance(estimator, type):
        raise TypeError(
            f"estimator is a class. Pass an instance: {estimator.__name__}()."
        )
    if hasattr(get_final_step(estimator), "_score_arms") or not (
        hasattr(estimator, "fit") and has_method_after_fit(estimator, "predict")
    ):
        raise TypeError(
            "estimator must be a regressor, such as Ridge(), or a classifier for a "
            f"binary outcome; got {estimator!r}."
        )
    if data.sample_weight is not None:
        check_accepts_sample_weight(estimator)
    final_type = type(get_final_step(estimator))
    name = final_type.__name__
    if is_classifier(estimator):
        values = np.unique(data.outcome)
        if len(values) > 2 and data.observation is not None:
            raise ValueError(
                f"{name} is a classifier, but rules learn {data.outcome_name!r} from "
                "pseudo-outcomes that correct for unobserved values. Those are "
                "continuous, even for a probability. Use a regressor, such as Ridge(), "
                "or the default, QLearner()."
            )
        if len(values) > 2:
            raise ValueError(
                f"{name} is a classifier, but the outcome is not binary: it "
                f"has the values {format_values(values)}. Use a regressor."
            )
        if not has_method_after_fit(estimator, "predict_proba"):
            raise TypeError(
                f"{name} has no predict_proba, so it cannot compare arms. "
                "Wrap it in CalibratedClassifierCV, or use LogisticRegression."
            )
    n_rows = int(np.bincount(data.arm).max()) if per_arm else len(data)
    is_kernel_model = any(base.__name__ in _KERNEL_TYPES for base in final_type.mro())
    if is_kernel_model and n_rows > MAX_KERNEL_ROWS:
        raise ValueError(
            f"{name} on {n_rows:,} rows needs {8e-9 * n_rows**2:,.0f} GB for "
            f"its kernel; the limit is {MAX_KERNEL_ROWS:,} rows in one fit. Use "
            "make_pipeline(Nystroem(), Ridge()), or QLearner() without an estimator."
        )


class FittedEstimator:
    """A fitted clone of the user's estimator that predicts the mean outcome."""

    def __init__(self, estimator: Estimator, X: Table, data: TreatmentData) -> None:
        # These weights only balance strata; the user's own were refused earlier.
        is_weighted = data.sample_weight is not None
        self._is_resampled = is_weighted and not accepts_sample_weight(estimator)
        if self._is_resampled:
            rows = resample_by_weight(data)
            X, data = take_rows(X, rows), replace(data.take(rows), sample_weight=None)
        labels, self._offset, self._scale = _encode_outcome(estimator, data.outcome)
        # Most classifiers reject a target with a single class.
        self.estimator = clone(estimator) if self._scale else DummyClassifier()
        with _annotate_encoding_errors(X):
            fit_with_metadata(
                self.estimator, X, labels, data.groups, sample_weight=data.sample_weight
            )

    def predict(self, X: Table) -> FloatArray:
        """Return the expected outcome of each row."""
        with _annotate_encoding_errors(X):
            if is_classifier(self.estimator):
                raw = call_isolated(self.estimator, "predict_proba", X)[:, -1]
            else:
                raw = call_isolated(self.estimator, "predict", X)
        predicted = np.asarray(raw, dtype=np.float64).reshape(len(X))
        if not np.isfinite(predicted).all():
            raise ValueError(
                f"{type(get_final_step(self.estimator)).__name__} predicted NaN or "
                "infinity, so the arms cannot be compared. Check its parameters, and "
                "the scale of X and of the outcome."
            )
        return self._offset + self._scale * predicted

    def try_shortcut(
        self,
        X: Table,
        data: TreatmentData,
        rows: IntArray,
        workers: Workers,
        make_folds: FoldFactory | None = None,
    ) -> LeaveOneOutModels | None:
        """Apply the estimator's leave-one-out shortcut, if any, to the training X."""
        if self._is_resampled:
            return None
        labels = _encode_outcome(self.estimator, data.outcome)[0]
        models = try_regressor_shortcut(
            self.estimator,
            X,
            labels,
            rows,
            workers,
            data.groups,
            data.sample_weight,
            make_folds,
        )
        offset, scale = self._offset, self._scale
        return models and models.compose_transforms(lambda X: X, offset, scale)


def _encode_outcome(
    estimator: Estimator, outcome: FloatArray
) -> tuple[Any, float, float]:
    """Return the target to fit, and the offset and scale that invert the encoding."""
    if not is_classifier(estimator):
        return outcome, 0.0, 1.0
    low, high = float(outcome.min()), float(outcome.max())
    return (outcome > low).astype(np.intp), low, high - low


@contextmanager
def _annotate_encoding_errors(X: Table) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        frame = to_pandas(X)
        numeric = frame.select_dtypes(["number", "bool"]).dropna(axis=1)
        if unencoded := [name for name in frame if name not in numeric]:
            error.add_note(
                f"The columns {format_values(unencoded)} of X contain text or missing "
                "values, and estimator receives them unencoded. If it requires numeric "
                "input, use make_pipeline(TableEncoder(), QLearner(estimator))."
            )
        raise
