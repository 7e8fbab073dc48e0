"""Clauses as an SQL CASE expression."""

import math
import re
from collections.abc import Sequence
from typing import Any

from skitr.rules.interpretable.columns import CATEGORY_KINDS, Column
from skitr.rules.interpretable.conditions import (
    NULL_OPERATORS,
    Clause,
    Condition,
    get_used_columns,
)
from skitr.rules.interpretable.dialects import DIALECTS
from skitr.rules.interpretable.text import format_number
from skitr.utils.messages import format_values

# The string form of a timestamp or timedelta, which differs between engines.
_TEMPORAL_LEVEL = re.compile(r"(\d{4}-\d\d-\d\d|-?\d+ days?,?) \+?\d+:\d\d:\d\d.*")


def format_sql(
    clauses: Sequence[Clause], arms: Sequence[Any], names: Sequence[Any], dialect: str
) -> str:
    """Return an expression that evaluates to the arm; `names` are X's columns."""
    columns, lines = get_used_columns(clauses), ["CASE"]
    _check_arm_types([arms[clause.arm] for clause in clauses], dialect)
    for column in columns:
        _check_column(column, names, dialect)
        if dialect == "sqlite":
            lines += _format_sqlite_type_check(column)
    for clause in clauses[:-1]:
        test = " AND ".join(_format_condition(c, dialect) for c in clause.conditions)
        lines.append(f"  WHEN {test} THEN {_to_literal(arms[clause.arm], dialect)}")
    # CASE requires a WHEN, even for a constant rule.
    prefix = "ELSE" if len(clauses) > 1 else "WHEN 1 = 1 THEN"
    default = _to_literal(arms[clauses[-1].arm], dialect)
    return "\n".join([*lines, f"  {prefix} {default}", "END"])


def _check_arm_types(arms: Sequence[Any], dialect: str) -> None:
    is_numeric = {isinstance(arm, int | float) for arm in arms}
    if len(is_numeric) > 1 and dialect in ("duckdb", "postgresql"):
        raise ValueError(
            f"dialect={dialect!r} requires arms of one type; got "
            f"{format_values(dict.fromkeys(arms))}. Convert them to strings and refit."
        )


def _check_column(column: Column, names: Sequence[Any], dialect: str) -> None:
    if column.kind in ("date", "duration") and DIALECTS[dialect].date is None:
        raise ValueError(
            f"dialect={dialect!r} cannot express the {column.kind} column "
            f"{column.name!r}. Pass 'sqlite', 'duckdb' or 'postgresql'."
        )
    # bytes.lower, like SQLite and DuckDB, changes only ASCII letters.
    key = str(column.name).encode().lower()
    matches = [name for name in names if str(name).encode().lower() == key]
    if len(matches) > 1 and dialect != "postgresql":
        raise ValueError(
            f"Column names are case-insensitive in dialect={dialect!r}; got "
            f"{format_values(matches)}. Rename one and refit."
        )


def _format_sqlite_type_check(column: Column) -> list[str]:
    """Return a branch that fails the query on a value whose unit is unknown."""
    name = _quote_name(column, "sqlite")
    if column.kind == "duration":
        # pandas writes a timedelta as an integer, in the unit of its dtype.
        test, expected = f"TYPEOF({name}) NOT IN ('real', 'null')", "days of type REAL"
    elif column.kind == "date":
        parsed = _format_operand(column, "sqlite")
        test = f"{name} NOT LIKE '____-__-__%' OR {name} NOT NULL AND {parsed} IS NULL"
        expected = "ISO 8601 text"
    elif _has_temporal_levels(column):
        test, expected = f"TYPEOF({name}) NOT IN ('text', 'null')", "text"
    else:
        return []
    # SQLite has no RAISE outside triggers, but its error quotes an invalid JSON path.
    message = _to_literal(f"Column {column.name} must hold {expected}", "sqlite")
    return [f"  WHEN {test} THEN JSON_EXTRACT('{{}}', {message})"]


def _has_temporal_levels(column: Column) -> bool:
    return any(map(_TEMPORAL_LEVEL.fullmatch, column.levels))


def _format_operand(column: Column, dialect: str) -> str:
    """Return the column's value as `predict` parses it; NULL if it is missing."""
    name, kind = _quote_name(column, dialect), column.kind
    if kind == "category":
        # Without the cast, which enums need, a timestamp column is a type error.
        is_cast = dialect != "sqlite" and not _has_temporal_levels(column)
        return DIALECTS[dialect].trim.format(
            f"CAST({name} AS TEXT)" if is_cast else name
        )
    if kind == "number category" and dialect == "sqlite":
        # pandas writes a Categorical as TEXT, in which 2.0 differs from 2.
        return f"CAST({name} AS NUMERIC)"
    if kind == "number category" and any(abs(float(x)) >= 2**53 for x in column.levels):
        # A double cannot represent every 64-bit code.
        return name
    template: str = getattr(DIALECTS[dialect], kind.removesuffix(" category"))
    return template.format(name)


def _format_condition(condition: Condition, dialect: str) -> str:
    operator, value, column = condition.operator, condition.value, condition.column
    operand = nullable = _format_operand(column, dialect)
    if operator in NULL_OPERATORS:
        return f"{operand} IS {'' if condition.or_missing else 'NOT '}NULL"
    if column.kind in CATEGORY_KINDS:
        levels = [_to_literal(_parse_level(x, column.kind), dialect) for x in value]
        nullable, literal = _quote_name(column, dialect), f"({', '.join(levels)})"
    elif column.kind == "date":
        operand, literal = _format_date_operands(condition, dialect)
    else:
        literal = _to_literal(value, dialect)
    test = f"{operand} {'=' if operator == 'is' else operator.upper()} {literal}"
    return f"({test} OR {nullable} IS NULL)" if condition.or_missing else test


def _format_date_operands(condition: Condition, dialect: str) -> tuple[str, str]:
    column, template = condition.column, DIALECTS[dialect].date_literal or ""
    operand = _format_operand(column, dialect)
    seconds, _, fraction = condition.value.partition(".")
    if dialect == "sqlite" and fraction:
        stored = f"CAST('0' || SUBSTR({_quote_name(column, dialect)}, 20) AS REAL)"
        return f"({operand}, {stored})", f"('{seconds}', 0.{fraction})"
    return operand, template.format(_to_literal(condition.value, dialect))


def _is_integer(level: str) -> bool:
    return level.lstrip("-").isdecimal()


def _parse_level(level: str, kind: str) -> Any:
    if kind == "boolean category":
        return level == "True"
    if kind == "number category":
        return int(level) if _is_integer(level) else float(level)
    return level


def _to_literal(value: Any, dialect: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        text = format_number(float(value))
        if math.isinf(value) and dialect == "sqlite":
            return text.replace("inf", "9e999")
        return text if _is_integer(text) else DIALECTS[dialect].double.format(text)
    text = _quote_text(str(value), "'")
    if dialect == "postgresql" and "\\" in text:
        # An escape string is independent of standard_conforming_strings.
        return "E" + text.replace("\\", "\\\\")
    return text


def _quote_name(column: Column, dialect: str) -> str:
    return _quote_text(str(column.name), DIALECTS[dialect].quote)


def _quote_text(text: str, quote: str) -> str:
    if "\0" in text:
        raise ValueError(
            f"SQL cannot contain a null character; got {text!r}. Rename it and refit."
        )
    return quote + text.replace(quote, 2 * quote) + quote
