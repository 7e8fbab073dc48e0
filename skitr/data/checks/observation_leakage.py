"""Checks that X holds neither the time nor the status of an incomplete outcome."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from skitr.data.outcomes.observation import CENSORED, COMPETING_EVENT, EVENT, Censoring
from skitr.utils.dataframes import format_drop_hint, is_frame, take_rows, to_pandas
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table, Target

_MIN_ROWS = 32
# If fewer rows differ from the others, a covariate can match them by chance.
_MIN_MINORITY_ROWS = 5
# A small site may hold all missing outcomes, at least in a fold.
_MIN_MISSING_ROWS = 20
_MAX_STATUS_CODES = 5
_MIN_RANK_CORRELATION = 0.9
_N_PREFILTER_ROWS = 16


def check_observation_not_in_X(X: Table, records: Target, name: str) -> None:
    """Raise if a column of X recodes the time or the status in `records`."""
    if len(records) < _MIN_ROWS:
        return
    status = records["status"]
    if not isinstance(records["mechanism"][0], Censoring):
        if np.count_nonzero(status == CENSORED) < _MIN_MISSING_ROWS:
            return
        for column in _find_status_columns(X, status == CENSORED):
            raise ValueError(
                f"Column {column!r} of X determines whether {name!r} is missing. If it "
                f"was recorded after baseline, {_format_fix(X, column)}. Otherwise "
                "positivity fails: drop the subjects whose outcome is never observed."
            )
        return
    searches = {
        "is the time": _find_time_columns(X, records["time"]),
        "determines the event": _find_status_columns(X, status == EVENT),
        "determines the competing event": _find_status_columns(
            X, status == COMPETING_EVENT
        ),
    }
    if (status == COMPETING_EVENT).any():
        searches["determines the censoring"] = _find_status_columns(
            X, status == CENSORED
        )
    if leaks := {c: role for role, columns in searches.items() for c in columns}:
        causes = ", and ".join(f"{c!r} {role}" for c, role in leaks.items())
        raise ValueError(
            f"X contains the outcome {name!r} (target leakage): column {causes}. "
            f"Keep only baseline covariates: {_format_fix(X, *leaks)}."
        )


def _format_fix(X: Table, *columns: Any) -> str:
    if is_frame(X):
        return f"use {format_drop_hint(X, *columns)}"
    return f"use np.delete(X, {list(columns)}, axis=1)"


def _find_time_columns(X: Table, time: FloatArray) -> Iterator[Any]:
    """Yield the columns that are monotonic in `time`: in any unit, also rounded."""
    times, firsts, counts = np.unique(time, return_index=True, return_counts=True)
    if len(time) - counts.max() < _MIN_MINORITY_ROWS:
        return
    rows = firsts[np.linspace(0, len(times) - 1, _N_PREFILTER_ROWS).astype(np.intp)]
    for index, sample in enumerate(_take_columns(X, rows)):
        if sample.dtype.kind not in "fium" or not _is_monotonic(sample):
            continue
        name, column = _get_column(X, index)
        values, _ = pd.factorize(column, sort=True)
        is_known = values >= 0
        values, known_time = values[is_known], time[is_known]
        sign = 1 if sample[-1] > sample[0] else -1
        if (
            _is_monotonic(values[np.lexsort([sign * values, known_time])])
            and abs(spearmanr(values, known_time).statistic) >= _MIN_RANK_CORRELATION
        ):
            yield name


def _find_status_columns(X: Table, indicator: BoolArray) -> Iterator[Any]:
    """Yield the columns whose few values, or missingness, determine `indicator`."""
    classes = np.flatnonzero(indicator), np.flatnonzero(~indicator)
    if min(map(len, classes)) < _MIN_MINORITY_ROWS:
        return
    rows = np.concatenate([each[:_N_PREFILTER_ROWS] for each in classes])
    for index, sample in enumerate(_take_columns(X, rows)):
        if _determines_indicator(sample, indicator[rows]):
            name, column = _get_column(X, index)
            if _determines_indicator(column, indicator):
                yield name


def _determines_indicator(column: Any, indicator: BoolArray) -> bool:
    try:
        codes = pd.factorize(column)[0] + 1
    except TypeError:
        # Unhashable values such as lists, which a Pipeline step may accept.
        return False
    if codes.max() > _MAX_STATUS_CODES:
        # A date of death, for example, is missing for the survivors.
        codes = codes > 0
    return set(codes[indicator].tolist()).isdisjoint(codes[~indicator].tolist())


def _is_monotonic(values: Any) -> bool:
    """Return whether the values never decrease or never increase, and do change."""
    before, after = values[:-1], values[1:]
    is_sorted = (after >= before).all() or (after <= before).all()
    return bool(is_sorted and values[0] != values[-1])


def _take_columns(X: Table, rows: IntArray) -> list[Any]:
    sample = take_rows(X, rows)
    if not is_frame(sample):
        return list(sample.T)
    return [column.to_numpy() for _, column in to_pandas(sample).items()]


def _get_column(X: Table, index: int) -> tuple[Any, pd.Series]:
    column = to_pandas(X).iloc[:, index]
    return column.name if is_frame(X) else index, column
