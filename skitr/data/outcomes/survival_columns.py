"""Parsing of the times, event indicators and horizon of a survival outcome."""

import re
import warnings
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from skitr.utils.magnitude import check_magnitude
from skitr.utils.messages import format_rows, format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray
from skitr.utils.validation import (
    NUMBER_KINDS,
    check_no_missing,
    describe_column,
    parse_numbers,
)

_DAY = pd.Timedelta(days=1)
# Their meaning depends on what the column indicates.
_BOOLEAN_LABELS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], False),
}
# Their meaning does not.
_STATUS_LABELS = {
    **dict.fromkeys(["event", "dead", "death", "died", "deceased"], True),
    **dict.fromkeys(["no event", "censored", "censor", "alive", "living"], False),
}
# Not "cens", which is 1 for an event in ACTG175 and GBSG2. CNSR is CDISC's name.
_CENSORING_NAME = re.compile(
    r"(is|was|right)?[_. ]?(censor(ed|ing)?|cnsr|alive|survived)([_. ].*)?"
    r"|(?!(not?|non|un)[_. ]).*[_. ](censor(ed)?|cnsr)",
    re.IGNORECASE,
)


def is_duration(value: Any) -> bool:
    """Return whether `value` is a Python, pandas or NumPy timedelta."""
    return isinstance(value, timedelta | np.timedelta64)


def parse_horizon(horizon: Any) -> float:
    """Return the horizon as a positive float; a timedelta is converted to days."""
    value = pd.Timedelta(horizon) / _DAY if is_duration(horizon) else horizon
    if isinstance(value, bool) or not (
        isinstance(value, Real) and 0 < float(value) < np.inf
    ):
        raise ValueError(
            "horizon must be a positive, finite number in the unit of time, or a "
            f"timedelta if time holds timedeltas; got {horizon!r}."
        )
    return float(value)


def parse_time_column(column: pd.Series, event: pd.Series, horizon: Any) -> FloatArray:
    """Return nonnegative times; timedeltas are converted to days."""
    subject = describe_column("time", column)
    _check_not_swapped(column, event)
    check_no_missing(
        subject,
        column.isna(),
        "A subject without an event has the time of their last follow-up.",
    )
    kind = infer_dtype(column)
    if column.dtype.kind == "M" or kind in ("date", "datetime", "datetime64", "period"):
        raise ValueError(
            f"{subject} must hold durations, but it holds dates. Subtract the date of "
            "treatment, as in SurvivalOutcome(end - start, event, "
            "horizon=datetime.timedelta(days=365))."
        )
    has_durations = column.dtype.kind == "m" or kind in ("timedelta", "timedelta64")
    if has_durations and not is_duration(horizon):
        raise ValueError(
            f"{subject} holds timedeltas, so the unit of horizon={horizon} is "
            f"ambiguous. Pass a timedelta, as in datetime.timedelta(days={horizon})."
        )
    if is_duration(horizon) and not has_durations:
        raise ValueError(
            f"horizon is a timedelta, but {subject} holds no timedeltas, so its unit "
            "is unknown. Pass horizon as a number in the unit of time."
        )
    if has_durations:
        column = pd.to_timedelta(column) / _DAY
    time = check_magnitude(subject, parse_numbers(subject, column))
    if (time < 0).any():
        raise ValueError(
            f"{subject} must be nonnegative, but it is negative in "
            f"{format_rows(time < 0)}: {format_values(time[time < 0])}. Measure it "
            "from treatment, as end - start, and correct or drop any subject whose "
            "value is a code for a missing time."
        )
    return time


def parse_event_column(name: str, column: pd.Series) -> BoolArray:
    """Return where the event occurred; raise if the coding is ambiguous."""
    subject = describe_column(name, column)
    check_no_missing(
        subject,
        column.isna(),
        f"A subject with no known event is censored: set {name} to 0.",
    )
    codes: IntArray
    codes, uniques = pd.factorize(column)
    values = uniques.tolist()
    labels = [str(value).strip().lower() for value in values]
    if set(labels) <= _STATUS_LABELS.keys():
        return np.array([_STATUS_LABELS[label] for label in labels], bool)[codes]
    if not set(labels) <= _BOOLEAN_LABELS.keys():
        raise ValueError(_format_coding_error(name, subject, sorted(values, key=str)))
    flags = np.array([_BOOLEAN_LABELS[label] for label in labels], dtype=bool)
    if _CENSORING_NAME.fullmatch(str(column.name)):
        # Not an error: ~column and 1 - column keep the name, and in ACTG320 "censor"
        # is 1 for an event.
        warnings.warn(
            f"{subject} is read as true for an event, in {flags[codes].sum():,} of "
            f"{len(codes):,} rows, but its name suggests the opposite. If it is true "
            "for censored rows, invert it. If it is correct, pass "
            f"{name}=column.to_numpy() to suppress this warning.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
    return flags[codes]


def _format_coding_error(name: str, subject: str, values: list[Any]) -> str:
    if name == "event" and values == [1, 2]:
        fix = (
            "If 1 is censored and 2 the event, as in R's survival package, pass "
            "event=(status == 2); if 1 is the event, event=(status == 1)."
        )
    elif name == "event" and values == [0, 1, 2]:
        fix = (
            "If 2 is the event and 1 a competing event, pass event=(status == 2), "
            "competing_event=(status == 1), or the reverse; to count both as the "
            "event, event=(status > 0)."
        )
    else:
        fix = f"State the value that denotes the event: {name}=(status == value)."
    return (
        f"{subject} must be boolean or 0/1, but it holds {format_values(values)}, "
        f"which is ambiguous. {fix}"
    )


def _check_not_swapped(time: pd.Series, event: pd.Series) -> None:
    """Raise if `event` looks like a time, and `time` like a status."""
    is_time_like = event.dtype.kind == "m" or infer_dtype(event) in NUMBER_KINDS
    if is_time_like and (n_values := event.nunique()) > 3 >= time.nunique():
        raise ValueError(
            f"time and event appear swapped: {describe_column('time', time)} holds "
            f"only {format_values(time.dropna().unique())}, and "
            f"{describe_column('event', event)} has {n_values:,} distinct values. The "
            "call is SurvivalOutcome(time, event, horizon=...)."
        )
