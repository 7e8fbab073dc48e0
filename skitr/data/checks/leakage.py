"""Checks that X contains neither the outcome nor the treatment."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.observation_leakage import check_observation_not_in_X
from skitr.data.checks.row_order import check_row_order
from skitr.data.treatment_data import TreatmentData
from skitr.utils.dataframes import (
    format_drop_hint,
    is_frame,
    take_rows,
    to_pandas,
    to_series,
)
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, IntArray, Table

# With fewer rows a covariate can match the arms by chance.
MIN_ROWS_FOR_LEAKAGE_CHECK = 32


def parse_training_target(y: Any, X: Table) -> TreatmentData:
    """Unpack a training target, and check X for leakage."""
    check_row_order(X, y)
    data = TreatmentData.from_target(y, X)
    if len(data.arms) < 2:
        raise ValueError(
            f"All training rows (n_samples={len(data)}) received arm "
            f"{format_values(data.arms)}, but a rule needs two arms or more. If a "
            "splitter made these rows, pass cv=ArmKFold()."
        )
    check_outcome_not_in_X(X, data.outcome)
    if data.observation is not None:
        check_observation_not_in_X(X, data.observation, data.outcome_name)
    if len(data) >= MIN_ROWS_FOR_LEAKAGE_CHECK:
        _check_outcome_source_not_in_X(X, data)
        _check_treatment_not_in_X(X, data)
    return data


def check_outcome_not_in_X(X: Table, outcome: FloatArray) -> None:
    """Raise if a column of the frame X equals the outcome where it is observed."""
    if not is_frame(X):
        return
    observed = np.flatnonzero(~np.isnan(outcome))
    outcome = outcome[observed]
    if len(outcome) < MIN_ROWS_FOR_LEAKAGE_CHECK or not np.ptp(outcome):
        return
    # Prefilter the columns on two rows.
    rows = np.array([outcome.argmin(), outcome.argmax()])
    matches = (_take_values(X, observed[rows]) == outcome[rows, None]).all(axis=0)
    for index in np.flatnonzero(matches):
        column = to_pandas(X).iloc[observed, index]
        if column.notna().all() and column.eq(outcome).all():
            raise ValueError(
                f"Column {column.name!r} of X is the outcome (target leakage). Keep "
                "only baseline covariates, as in "
                f"{format_drop_hint(X, column.name)}."
            )


def _check_outcome_source_not_in_X(X: Table, data: TreatmentData) -> None:
    """Raise if the outcome is a recoding of the column of X with the same name."""
    if not is_frame(X) or data.outcome_name not in X.columns:
        return
    column = to_series(X[data.outcome_name])
    is_numeric = column.dtype.kind in "fiub"
    keys = column if is_numeric else column.astype(str)
    by_value = pd.Series(data.outcome).groupby(keys.to_numpy())
    recoded = by_value.min().dropna()
    if recoded.nunique() < 2 or not recoded.equals(by_value.max().dropna()):
        return
    # The name is not sufficient: polars names the difference a - b "a".
    is_monotonic = recoded.is_monotonic_increasing or recoded.is_monotonic_decreasing
    if is_monotonic or not is_numeric:
        raise ValueError(
            f"The outcome was computed from column {data.outcome_name!r} of X (target "
            "leakage). Keep only baseline covariates, as in "
            f"{format_drop_hint(X, data.outcome_name)}."
        )


def _take_values(X: Table, rows: IntArray) -> Any:
    sample = take_rows(X, rows)
    array = to_pandas(sample).to_numpy() if is_frame(X) else sample
    return np.where(pd.isna(array), np.nan, array) if array.dtype == object else array


def _check_treatment_not_in_X(X: Table, data: TreatmentData) -> None:
    # Prefilter the columns on the first rows of each arm.
    arm_rows = [np.flatnonzero(data.arm == k)[:8] for k in range(len(data.arms))]
    values, sizes = _take_values(X, np.concatenate(arm_rows)), list(map(len, arm_rows))
    firsts = values[np.cumsum([0, *sizes[:-1]])]
    constant = (values == np.repeat(firsts, sizes, axis=0)).all(axis=0)
    for index in np.flatnonzero(constant & (firsts != firsts[0]).any(axis=0)):
        column = to_pandas(X).iloc[:, index]
        codes = pd.factorize(column)[0]
        code_of_arm = codes[[rows[0] for rows in arm_rows]]
        if np.array_equal(codes, code_of_arm[data.arm]):
            raise ValueError(
                f"Column {column.name!r} of X is fixed by the treatment received, "
                "which is unknown when a rule is applied. Keep the treatment only in "
                f"y: drop that column, as in {format_drop_hint(X, column.name)}."
            )
