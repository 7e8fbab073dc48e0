"""JSON serialization. Every release must load all earlier format versions."""

import json
import math
import re
import sys
from types import NoneType
from typing import Any, NamedTuple

from skitr.rules.interpretable.columns import CATEGORY_KINDS, KINDS, Column
from skitr.rules.interpretable.conditions import NULL_OPERATORS, Clause, Condition
from skitr.rules.interpretable.thresholds import to_epoch_days
from skitr.utils.messages import format_values

VERSION = 1
_DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,6})?)?")
_LEVELS = {
    "category": re.compile(r"\S(.*\S)?", re.DOTALL),
    "number category": re.compile(r"-?(inf|[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?)"),
    "boolean category": re.compile("True|False"),
}


class SavedRule(NamedTuple):
    """A rule's fitted state; `names` are X's column names, or None for an array."""

    arms: list[Any]
    n_columns: int
    names: list[Any] | None
    outcome_mean: float
    clauses: tuple[Clause, ...]


def serialize_rule(rule: SavedRule, columns: list[Column], class_name: str) -> str:
    """Serialize a rule, whose clauses refer to `columns`, in format `VERSION`."""
    for label in [*rule.arms, *(rule.names or [])]:
        if not _has_type(label):
            raise ValueError(
                "to_json requires arms and column names to be strings, finite numbers "
                f"or booleans; got {label!r}. Rename it and refit, or use pickle."
            )
    document = {
        "format": f"skitr.{class_name}",
        "version": VERSION,
        "arms": rule.arms,
        "n_columns": rule.n_columns,
        "column_names": rule.names,
        "outcome_mean": rule.outcome_mean,
        "columns": [
            {"position": c.index, "name": c.name, "kind": c.kind, "levels": c.levels}
            for c in columns
        ],
        "clauses": [
            {
                "conditions": [
                    vars(c) | {"column": c.column.name} for c in clause.conditions
                ],
                "arm": rule.arms[clause.arm],
                "n_subjects": clause.n_subjects,
            }
            | ({"arm_counts": clause.arm_counts} if clause.arm_counts else {})
            for clause in rule.clauses
        ],
    }
    return json.dumps(document, indent=2, allow_nan=False)


def deserialize_rule(text: Any, class_name: str) -> SavedRule:
    """Parse and validate the output of `serialize_rule`."""
    if not isinstance(text, str | bytes):
        raise TypeError(
            f"text must be the str or bytes from to_json; got {type(text).__name__}. "
            "For a file, pass Path(name).read_text()."
        )
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"text is not valid JSON ({error}). Pass the complete output of to_json; "
            "for a file, Path(name).read_text()."
        ) from None
    expected = f"skitr.{class_name}"
    if not isinstance(document, dict) or document.get("format") != expected:
        raise ValueError(
            f"text is not a saved {class_name}: its 'format' is not {expected!r}."
        )
    if (version := _get_field(document, "version", int)) > VERSION:
        raise ValueError(
            f"text has format version {version}, but this release supports versions up "
            f"to {VERSION}. Upgrade skitr."
        )
    check_document(version >= 1, f"'version' must be positive, not {version}")
    return _parse_version_1(document)


def _parse_version_1(document: dict[str, Any]) -> SavedRule:
    arms = _get_labels(document, "arms")
    check_document(len(arms) > 1, "'arms' must have at least 2 items")
    n_columns, names = _get_field(document, "n_columns", int), None
    check_document(n_columns > 0, "'n_columns' must be positive")
    if _get_field(document, "column_names", list, NoneType) is not None:
        names = _get_labels(document, "column_names")
        check_document(len(names) == n_columns, "len(column_names) != n_columns")
    columns = {}
    for entry in _get_field(document, "columns", list):
        column = _parse_column(entry, n_columns, names)
        check_document(column.name not in columns, f"{column.name!r} is duplicated")
        columns[column.name] = column
    entries = _get_field(document, "clauses", list)
    clauses = tuple(_parse_clause(entry, columns, arms) for entry in entries)
    check_document(
        [k for k, c in enumerate(clauses) if not c.conditions] == [len(clauses) - 1],
        "the last clause, and no other, must have no conditions",
    )
    check_document(any(c.n_subjects for c in clauses), "every 'n_subjects' is 0")
    check_document(
        len({len(c.arm_counts) for c in clauses}) == 1,
        "either every clause or none must have 'arm_counts'",
    )
    mean = float(_get_field(document, "outcome_mean", int, float))
    return SavedRule(arms, n_columns, names, mean, clauses)


def _parse_column(entry: Any, n_columns: int, names: list[Any] | None) -> Column:
    index, name = _get_field(entry, "position", int), _get_field(entry, "name")
    check_document(
        0 <= index < n_columns and name == (names[index] if names else f"x{index}"),
        f"column {name!r} is not at position {index}",
    )
    kind, levels = _get_field(entry, "kind", str), _get_labels(entry, "levels", str)
    check_document(kind in KINDS, f"the kind {kind!r} is not one of {', '.join(KINDS)}")
    check_document(
        all(kind in _LEVELS and _LEVELS[kind].fullmatch(level) for level in levels),
        f"the {kind} column {name!r} cannot have the levels {format_values(levels)}",
    )
    return Column(index, name, kind, tuple(levels))


def _parse_clause(entry: Any, columns: dict[Any, Column], arms: list[Any]) -> Clause:
    arm, size = _get_field(entry, "arm"), _get_field(entry, "n_subjects", int)
    check_document(arm in arms, f"the arm {arm!r} is not among {format_values(arms)}")
    check_document(size >= 0, "'n_subjects' is negative")
    items = _get_field(entry, "conditions", list)
    conditions = tuple(_parse_condition(item, columns) for item in items)
    counts = _parse_arm_counts(entry, len(arms), size)
    return Clause(conditions, arms.index(arm), size, counts)


def _parse_arm_counts(entry: Any, n_arms: int, n_subjects: int) -> tuple[int, ...]:
    """Parse the optional 'arm_counts'; without the key, the counts are unknown."""
    if "arm_counts" not in entry:
        return ()
    counts = _get_field(entry, "arm_counts", list)
    is_valid = all(_has_type(count, int) and 0 <= count < 2**53 for count in counts)
    check_document(
        is_valid and len(counts) == n_arms and sum(counts) == n_subjects,
        f"'arm_counts' must be {n_arms} counts that sum to {n_subjects}",
    )
    return tuple(counts)


def _parse_condition(entry: Any, columns: dict[Any, Column]) -> Condition:
    name, operator = _get_field(entry, "column"), _get_field(entry, "operator", str)
    check_document(name in columns, f"{name!r} is not among its 'columns'")
    column, or_missing = columns[name], _get_field(entry, "or_missing", bool)
    operators: tuple[str, ...]
    value: Any
    if column.kind in CATEGORY_KINDS:
        operators, value = ("in", "not in"), tuple(_get_labels(entry, "value", str))
        check_document(
            bool(value) and set(value) <= set(column.levels),
            f"[{format_values(value)}] must be 1 or more levels of {name!r}",
        )
    elif operator in NULL_OPERATORS:
        operators, value = NULL_OPERATORS, _get_field(entry, "value", NoneType)
    elif column.kind == "boolean":
        operators, value = ("is",), _get_field(entry, "value", bool)
    elif column.kind == "date":
        operators, value = ("<", ">="), _get_field(entry, "value", str)
        check_document(_is_date(value), f"{value!r} is not a date like '2020-01-31'")
    else:
        operators, value = ("<=", ">"), float(_get_field(entry, "value", int, float))
    check_document(operator in operators, f"{operator!r} does not apply to {name!r}")
    if operator in ("in", "not in", *NULL_OPERATORS):
        check_document(
            or_missing == (operator in ("not in", "is missing")),
            f"'or_missing' contradicts the operator {operator!r}",
        )
    return Condition(column, operator, value, or_missing)


def _is_date(text: str) -> bool:
    try:
        return bool(_DATE.fullmatch(text)) and math.isfinite(to_epoch_days(text))
    except ValueError:
        return False


def _has_type(value: Any, *types: type) -> bool:
    """Test a JSON value; `types` defaults to those of arm labels and column names."""
    types = types or (str, int, float, bool)
    if isinstance(value, bool):
        return bool in types
    # Also rejects NaN, and integers that overflow a float.
    in_range = not isinstance(value, int | float) or abs(value) <= sys.float_info.max
    return isinstance(value, types) and in_range


def _get_field(entry: Any, key: str, *types: type) -> Any:
    check_document(isinstance(entry, dict) and key in entry, f"{key!r} is missing")
    value = entry[key]
    check_document(_has_type(value, *types), f"{key!r} cannot be {value!r:.60}")
    return value


def _get_labels(entry: Any, key: str, *types: type) -> list[Any]:
    items: list[Any] = _get_field(entry, key, list)
    is_valid = all(_has_type(x, *types) for x in items) and len({*items}) == len(items)
    check_document(is_valid, f"{key!r} must list unique labels, not {items!r:.60}")
    return items


def check_document(is_valid: bool, reason: str) -> None:
    """Raise with `reason` unless a constraint of the JSON format is satisfied."""
    if not is_valid:
        raise ValueError(f"Invalid saved rule: {reason}. Save it again with to_json.")
