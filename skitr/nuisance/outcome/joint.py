"""One clone of the user's estimator over all arms, with the arm as columns."""

import re
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.compose import ColumnTransformer

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.supplied import FittedEstimator
from skitr.regressors.reinforcement_trees.forest import ReinforcementLearningTrees
from skitr.resampling.shortcuts import JackknifeJob, LeaveOneOutScores
from skitr.utils.dataframes import check_dense_size, is_frame, to_pandas
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Labels, Table

_TEXT_DTYPES = ("string", "categorical")
_OTHER_ARM = "(other arm)"
# Boosting libraries reject these characters in a column name.
_INVALID_NAME_CHARACTERS = re.compile(r'[][{}":,<\s]')


class JointModel:
    """An S-learner on X, a dummy per arm but the first, and optional interactions."""

    def __init__(self, estimator: Estimator, *, interactions: bool) -> None:
        self.estimator = estimator
        self.interactions = interactions

    def fit(self, X: Table, data: TreatmentData) -> Self:
        """Fit the clone on all rows, each with the arm that it received."""
        self._arms = data.arms
        # Detect text columns now: at prediction, all their values may be missing.
        columns = to_pandas(X).items() if self.interactions else []
        self._is_text = [infer_dtype(c) in _TEXT_DTYPES for _, c in columns]
        design = self._make_design(X, data.arm)
        self.fits = [FittedEstimator(self.estimator, design, data)]
        _check_arm_columns_retained(self.fits[0].estimator, X.shape[1])
        return self

    def predict(self, X: Table) -> FloatArray:
        """Return the expected outcome, of shape (n_samples, n_arms)."""
        designs = self._iter_arm_designs(X)
        return np.column_stack([self.fits[0].predict(design) for design in designs])

    def score_leave_one_out(self, job: JackknifeJob) -> LeaveOneOutScores | None:
        """Downdate the predictions of every arm, since all depend on each row."""
        design = self._make_design(job.X, job.data.arm)
        make_folds = job.make_folds if job.can_tune_per_fold else None
        models = self.fits[0].try_shortcut(
            design, job.data, job.rows, job.workers, make_folds
        )
        if models is None:
            return None
        designs = self._iter_arm_designs(job.X_query)
        by_arm = [models.predict(d, not job.predict_all_rows) for d in designs]
        return job.stack_scores(by_arm, *models.methods)

    def _iter_arm_designs(self, X: Table) -> Iterator[Table]:
        for k in range(len(self._arms)):
            yield self._make_design(X, np.full(len(X), k))

    def _make_design(self, X: Table, arm: IntArray) -> Table:
        n_others = len(self._arms) - 1
        n_added = n_others * (1 + self.interactions * X.shape[1])
        check_dense_size(len(X), X.shape[1] + n_added)
        dummies = arm[:, None] == np.arange(1, len(self._arms))
        # RLT identifies the arm columns by name, to protect them from muting.
        as_frame = is_frame(X) or isinstance(self.estimator, ReinforcementLearningTrees)
        if as_frame or X.dtype.kind not in "fiub":
            frame = to_pandas(X)
            design = _append_arm_columns(frame, dummies, self._arms, self._is_text)
            return design if as_frame else design.to_numpy()
        blocks = [X, dummies]
        if self.interactions:
            blocks += [np.where(in_arm[:, None], X, 0) for in_arm in dummies.T]
        return np.hstack(blocks)


def _append_arm_columns(
    X: pd.DataFrame, dummies: BoolArray, arms: Labels, is_text: list[bool]
) -> pd.DataFrame:
    """Append the dummies, and the interactions unless `is_text` is empty."""
    labels = [_INVALID_NAME_CHARACTERS.sub("_", str(label)) for label in arms[1:]]
    if len(set(labels)) < len(labels):
        labels = [f"{k}_{label}" for k, label in enumerate(labels, 1)]
    in_arm = {f"arm={label}": dummies[:, k] for k, label in enumerate(labels)}
    added: dict[str, Any] = {name: rows.astype(float) for name, rows in in_arm.items()}
    for arm_name, rows in in_arm.items():
        for name, is_text_column in zip(X, is_text, strict=False):
            added[f"{name}*{arm_name}"] = _mask_column(X[name], rows, is_text_column)
    if conflicts := [name for name in added if name in X]:
        raise ValueError(
            f"X already has the columns {format_values(conflicts)}, which QLearner "
            "reserves for the arms. Rename them, or drop them if they encode the arm."
        )
    # scikit-learn rejects a mix of numbers and strings as column names.
    return pd.concat([X.rename(columns=str), pd.DataFrame(added, X.index)], axis=1)


def _mask_column(column: pd.Series, mask: BoolArray, is_text: bool) -> Any:
    """Multiply a column by a dummy; in text, a separate category represents 0."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        renamed = column.cat.rename_categories(str).cat.add_categories(_OTHER_ARM)
        return renamed.where(mask, _OTHER_ARM).array
    if is_text:
        values = column if infer_dtype(column) == "string" else column.astype(object)
        return values.where(mask, _OTHER_ARM).array
    if column.dtype == object:
        column = column.infer_objects()
    if pd.api.types.is_numeric_dtype(column):
        return np.where(mask, column.to_numpy(dtype=float, na_value=np.nan), 0.0)
    return column.where(mask, 0 if column.dtype == object else None).array


def _check_arm_columns_retained(fitted: Estimator, n_covariates: int) -> None:
    """Reject a ColumnTransformer that drops the arm, which would tie all arms."""
    first = fitted
    while (inner := unwrap_estimator(first)).estimator is not first:
        first = [*inner.transformers, inner.estimator][0]
    if not isinstance(first, ColumnTransformer):
        return
    names = np.array(getattr(first, "feature_names_in_", ()))
    added = {*names[n_covariates:], *range(n_covariates, first.n_features_in_)}
    for _, step, columns in first.transformers_:
        is_dropped = isinstance(step, str) and step == "drop"
        if is_dropped and isinstance(columns, list) and added.intersection(columns):
            raise ValueError(
                "The estimator's ColumnTransformer drops the columns that QLearner "
                "appends for the arms. Set remainder='passthrough', or apply it "
                "first: make_pipeline(transformer, QLearner(...))."
            )
