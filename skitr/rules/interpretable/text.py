"""Clauses as human-readable text."""

from collections.abc import Sequence
from typing import Any

from skitr.rules.interpretable.columns import CATEGORY_KINDS
from skitr.rules.interpretable.conditions import (
    NULL_OPERATORS,
    Clause,
    Condition,
    get_used_columns,
)
from skitr.rules.interpretable.nodes import make_tree_nodes
from skitr.utils.messages import format_count

_DATE_OPERATORS = {"<": "is before", ">=": "is on or after"}


def format_list(clauses: Sequence[Clause], arms: Sequence[Any]) -> str:
    """Return a line per clause, followed by notes on missing values."""
    total = sum(clause.n_subjects for clause in clauses)
    lines = []
    for index, clause in enumerate(clauses):
        if tests := format_conditions(clause.conditions):
            prefix = f"{'Else if' if index else 'If'} {tests}:"
        else:
            prefix = "Otherwise:" if index else "Everyone gets"
        size = _format_size(clause.n_subjects, total)
        lines.append(f"{prefix} {arms[clause.arm]!r}  {size}")
    return "\n".join(lines + _format_notes(clauses))


def format_tree(clauses: Sequence[Clause], arms: Sequence[Any]) -> str:
    """Return a line per branch, indented by depth, followed by the notes."""
    nodes = make_tree_nodes(clauses)
    if len(nodes) == 1:
        return format_list(clauses, arms)
    lines = []
    for node in nodes[1:]:
        tests = format_conditions(nodes[node.parent].conditions)
        prefix = f"If {tests}:" if node.branch == "yes" else "Otherwise:"
        arm = "" if node.arm is None else f" {arms[node.arm]!r}"
        size = _format_size(node.n_subjects, nodes[0].n_subjects)
        lines.append(f"{'    ' * (node.depth - 1)}{prefix}{arm}  {size}")
    return "\n".join(lines + _format_notes(clauses))


def format_conditions(conditions: Sequence[Condition]) -> str:
    """Format a conjunction."""
    return " and ".join(map(_format_condition, conditions))


def _format_size(n_subjects: int, total: int) -> str:
    return f"[{format_count(n_subjects, 'subject')}, {n_subjects / total:.0%}]"


def _format_notes(clauses: Sequence[Clause]) -> list[str]:
    lines = []
    kinds = {column.kind for column in get_used_columns(clauses)}
    if kinds:
        lines += ["", "A missing value meets a condition only where it says so."]
    if kinds.intersection(CATEGORY_KINDS):
        lines.append(
            "Blank text and categories unseen in training count as missing. Spaces "
            "around a category are ignored."
        )
    if "date" in kinds:
        lines.append("Times with a time zone are compared in UTC.")
    return lines


def format_number(number: float) -> str:
    """Return the shortest string that round-trips to `number`."""
    return repr(number).removesuffix(".0")


def _format_condition(condition: Condition) -> str:
    name = condition.column.name
    # Quote other names, so that they cannot be mistaken for operators.
    name = name if isinstance(name, str) and name.isidentifier() else repr(str(name))
    if condition.operator in NULL_OPERATORS:
        return f"{name} {condition.operator}"
    test = f"{name} {_format_comparison(condition)}"
    return f"({test} or missing)" if condition.or_missing else test


def _format_comparison(condition: Condition) -> str:
    operator, value, kind = condition.operator, condition.value, condition.column.kind
    if kind in CATEGORY_KINDS:
        value = sorted(value, key=float) if kind == "number category" else value
        levels = [repr(level) if kind == "category" else level for level in value]
        if len(levels) == 1:
            return f"{'is' if operator == 'in' else 'is not'} {levels[0]}"
        return f"is {operator} {{{', '.join(levels)}}}"
    if kind == "boolean":
        return f"is {value}"
    if kind == "date":
        return f"{_DATE_OPERATORS[operator]} {value}"
    return f"{operator} {format_number(value)}{' days' * (kind == 'duration')}"
