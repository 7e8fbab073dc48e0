"""Learned subgroups: the leaves of a list or tree that was fitted on other rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skitr.evaluation.effect_study import EffectStudy
from skitr.evaluation.subgroups.partitions import Partition
from skitr.resampling.folds import assign_folds
from skitr.rules.arguments import check_is_rule
from skitr.rules.interpretable.conditions import ColumnValues, Condition, match_clauses
from skitr.rules.interpretable.nodes import Node
from skitr.rules.interpretable.rule import InterpretableRule
from skitr.rules.interpretable.text import format_conditions
from skitr.rules.policy_tree.rule import PolicyTree
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import clone_with_seed, fit_on_rows
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.messages import annotate_errors
from skitr.utils.types import Estimator, IntArray

_OPPOSITE_OPERATORS = [
    ("<=", ">"),
    ("<", ">="),
    ("in", "not in"),
    ("is missing", "is not missing"),
]
_NEGATIONS = {a: b for pair in _OPPOSITE_OPERATORS for a, b in [pair, pair[::-1]]}


class LearnedLeaves(NamedTuple):
    """The estimation rows, their leaves, each leaf's arm by its label, and the rule."""

    rows: IntArray
    partition: Partition
    arms: dict[str, Any]
    rule: InterpretableRule


def check_has_leaves(rule: Estimator) -> None:
    """Raise unless `rule` is, or ends in, an unfitted list or tree."""
    check_is_rule(rule, "subgroups")
    inner = unwrap_estimator(rule, wrappers="unfitted").estimator
    if not isinstance(inner, InterpretableRule):
        raise TypeError(
            "subgroups must be a rule with leaves, a DecisionList or PolicyTree; got "
            f"{type(inner).__name__}. For groups by predicted effect, use "
            "evaluate_heterogeneity."
        )
    if hasattr(unwrap_estimator(rule).estimator, "clauses_"):
        raise ValueError(
            "subgroups must be unfitted, since effects in leaves that were learned on "
            "the same rows are exaggerated. Pass sklearn.base.clone(rule); if it was "
            "fitted on other subjects, pass rule.predict(X) as labels."
        )


def learn_leaves(rule: Estimator, study: EffectStudy, seed: int) -> LearnedLeaves:
    """Fit `rule` on half of the units, and assign the other half to its leaves."""
    is_learning = assign_folds(study.data, 2, seed) == 0
    rows = np.flatnonzero(~is_learning)
    # The observed y: cross-fitted pseudo-outcomes depend on the estimation rows.
    X, y = study.X, study.data.update_target(study.y)
    with annotate_errors(f"the fit of subgroups on {is_learning.sum():,} of the rows"):
        fitted = fit_on_rows(clone_with_seed(rule, seed), X, y, is_learning)
    inner = unwrap_estimator(fitted)
    rule, clauses = inner.estimator, inner.estimator.clauses_
    values = rule._parser.parse_values(inner.transform(take_rows(X, rows)))
    if len(clauses) == 1:
        labels = ["everyone"]
    elif isinstance(rule, PolicyTree):
        labels = _label_tree_leaves(rule._make_nodes(clauses), values)
    else:
        first, *others = (format_conditions(c.conditions) for c in clauses[:-1])
        labels = [f"if {first}", *(f"else if {text}" for text in others), "otherwise"]
    codes = match_clauses(clauses, values, len(rows))
    arms = rule.arms_[[clause.arm for clause in clauses]].tolist()
    partition = Partition.from_codes("leaf", labels, codes)
    return LearnedLeaves(rows, partition, dict(zip(labels, arms, strict=True)), rule)


def _label_tree_leaves(nodes: Sequence[Node], values: ColumnValues) -> list[str]:
    """Format the conditions on each leaf's path, with the "no" branches negated."""
    paths: list[list[Condition]] = [[]]
    for node in nodes[1:]:
        (condition,) = nodes[node.parent].conditions
        if node.branch == "no":
            condition = _negate_condition(condition, values)
        paths.append([*paths[node.parent], condition])
    pairs = zip(nodes, paths, strict=True)
    return [format_conditions(path) for node, path in pairs if node.arm is not None]


def _negate_condition(condition: Condition, values: ColumnValues) -> Condition:
    """Return the complement, which mentions missing values only if there are any."""
    has_missing = bool(np.isnan(values[condition.column.index]).any())
    condition = replace(condition, or_missing=has_missing and not condition.or_missing)
    if condition.operator == "is":
        return replace(condition, value=not condition.value)
    return replace(condition, operator=_NEGATIONS[condition.operator])
