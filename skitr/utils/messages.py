"""Formatting of error messages, and checks of scalar parameters."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from skitr.utils.types import BoolArray

_MAX_SHOWN = 6


def format_values(values: Iterable[Any]) -> str:
    """Join the reprs of the first `_MAX_SHOWN` values."""
    first = list(islice(values, _MAX_SHOWN + 1))
    shown = [repr(v.item() if isinstance(v, np.generic) else v) for v in first]
    return ", ".join(shown[:_MAX_SHOWN] + ["..."] * (len(first) > _MAX_SHOWN))


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_rows(mask: BoolArray) -> str:
    """Format the count and the first indices of the rows that `mask` selects."""
    indices = np.flatnonzero(mask)
    noun = "position" if len(indices) == 1 else "positions"
    return f"{format_count(len(indices), 'row')} ({noun} {format_values(indices)})"


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(
            f"{name} must be one of {format_values(choices)}; got {value!r}."
        )


def check_count(name: str, value: object, minimum: int) -> None:
    """Raise unless `value` is an integer >= `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(
            f"{name} must be a whole number, {minimum} or more; got {value!r}."
        )


def validate_number(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a float; raise unless `low` <= `value` <= `high`."""
    if not (isinstance(value, Real) and low <= float(value) <= high):
        raise ValueError(
            f"{name} must be a number from {low} to {high}; got {value!r}."
        )
    return float(value)


def check_level(level: object) -> None:
    """Raise unless 0 < `level` < 1."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(
            f"level must lie between 0 and 1, as in level=0.95; got {level!r}."
        )


@contextmanager
def annotate_errors(name: str) -> Iterator[None]:
    """Add a note with `name` to any exception that the block raises."""
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened in {name}.")
        raise
