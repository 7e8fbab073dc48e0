"""Parsing of arguments that hold a scalar or a column for each arm."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from skitr.utils.dataframes import is_frame
from skitr.utils.labels import find_label_index
from skitr.utils.messages import format_rows, format_values
from skitr.utils.types import BoolArray, FloatArray, Labels, Table, Target
from skitr.utils.validation import RowAligner, parse_numbers

type ArmEntries = list[tuple[Any, Any]]
# Takes a description for error messages and the values, and returns the values.
type Validator = Callable[[str, FloatArray], FloatArray]


def get_arm_entries(value: Any, arms: Labels) -> ArmEntries | None:
    """Return (arm, number or column) pairs, or None for any other form."""
    if isinstance(value, Mapping | pd.DataFrame):
        return list(value.items())
    if is_frame(value):
        frame = nw.from_native(value, eager_only=True)
        return [(column.name, column.to_native()) for column in frame.iter_columns()]
    if isinstance(value, pd.Series) and len(value) == len(arms):
        return list(value.items())
    if np.ndim(value) == 2 and np.shape(value)[1] == len(arms):
        return list(zip(arms, np.asarray(value).T, strict=True))
    return None


def find_arm_index(arms: Labels, name: Any) -> int:
    """Return the index of the arm that a key or column name denotes, or -1."""
    labels = arms.tolist()
    if (index := find_label_index(labels, name)) >= 0:
        return index
    # Column names from a file or polars are strings, even for numeric arms.
    if (index := find_label_index(list(map(str, labels)), str(name))) >= 0:
        return index
    try:
        return find_label_index(labels, float(name))
    except TypeError, ValueError:
        return -1


def parse_reference_arm(arms: Labels, reference: Any, name: str = "reference") -> int:
    """Return the index of the arm that effects are measured against."""
    if (index := find_label_index(arms.tolist(), reference)) < 0:
        raise ValueError(
            f"{name} must be one of the arms {format_values(arms)}; got {reference!r}."
        )
    return index


def make_format_error(usage: str, value: Any, arms: Labels) -> ValueError:
    """Return the error for an argument in none of the accepted forms."""
    actual = f"shape {np.shape(value)}" if np.ndim(value) else repr(value)
    return ValueError(f"{usage} Got {actual}, and the arms are {format_values(arms)}.")


def parse_arm_entries(
    name: str,
    entries: ArmEntries,
    arms: Labels,
    aligner: RowAligner,
    validate: Validator,
) -> dict[int, FloatArray]:
    """Return the validated scalar or column of each entry, by arm index."""
    columns: dict[int, FloatArray] = {}
    for label, entry in entries:
        index = find_arm_index(arms, label)
        if index < 0 or index in columns:
            raise ValueError(
                f"{name} names {format_values([label])}, which is not an arm or is "
                f"repeated. Name each arm once: {format_values(arms)}."
            )
        subject = f"The {name} of arm {format_values([label])}"
        if isinstance(entry, Real):
            numbers = np.array([float(entry)])
        else:
            column = aligner.parse_column(f"{name}[{format_values([label])}]", entry)
            numbers = parse_numbers(subject, column)
        columns[index] = validate(subject, numbers)
    return columns


def parse_arm_table(
    name: str,
    usage: str,
    value: Any,
    arms: Labels,
    n_rows: int,
    aligner: RowAligner,
    validate: Validator,
) -> FloatArray:
    """Return an array of shape (n_rows, n_arms); `usage` lists the accepted forms."""
    if (entries := get_arm_entries(value, arms)) is None:
        raise make_format_error(usage, value, arms)
    columns = parse_arm_entries(name, entries, arms, aligner, validate)
    indices = range(len(arms))
    if missing := [k for k in indices if k not in columns]:
        raise ValueError(
            f"{name} lacks the arms {format_values(arms[missing])}. {usage}"
        )
    return np.column_stack([np.broadcast_to(columns[k], n_rows) for k in indices])


def make_row_aligner(role: str, table: Table) -> RowAligner:
    """Return a RowAligner that checks columns against the rows of `table`."""
    aligner = RowAligner()
    aligner.check_indexes(**{role: table})
    aligner.parse_column(role, range(len(table)))
    return aligner


def format_location(invalid: BoolArray) -> str:
    """Format the invalid rows; a mask of length 1 applies to all rows."""
    return f" in {format_rows(invalid)}" if len(invalid) > 1 else " in all rows"


def to_arm_records(matrix: Any, arms: Labels) -> Target:
    """Convert a column per arm to a field per arm, since a fold may lack an arm."""
    dtype = [(str(label), matrix.dtype) for label in arms.tolist()]
    # A broadcast matrix is converted as its one distinct row.
    return np.ascontiguousarray(matrix if matrix.strides[0] else matrix[:1]).view(
        dtype
    )[:, 0]
