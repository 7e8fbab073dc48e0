"""The base class of rules that consist of exportable clauses."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skitr.rules.base import BaseRule
from skitr.rules.interpretable.columns import SubsetParser
from skitr.rules.interpretable.conditions import Clause, get_used_columns, score_arms
from skitr.rules.interpretable.dialects import DIALECTS
from skitr.rules.interpretable.nodes import make_list_nodes, sum_arm_counts
from skitr.rules.interpretable.serialization import (
    SavedRule,
    deserialize_rule,
    serialize_rule,
)
from skitr.rules.interpretable.sql import format_sql
from skitr.rules.interpretable.text import format_conditions, format_list
from skitr.utils.messages import check_choice
from skitr.utils.types import Estimator, FloatArray, Table


class InterpretableRule(BaseRule):
    """A rule that recommends the arm of the first matching clause.

    A subclass's `_fit` must call `_set_clauses`. Predictions, text, SQL and JSON all
    derive from those clauses, so they are consistent.
    """

    q_learner: Estimator | None
    feature_names_in_: Any
    _frame_columns: list[Any] | None
    _make_nodes = staticmethod(make_list_nodes)
    _format_text = staticmethod(format_list)

    def describe(self) -> str:
        """Format the rule as text, with the original column names and units.

        Returns
        -------
        text : str
            Exactly the rule that `predict` applies, with the number of training
            subjects assigned by each clause.
        """
        check_is_fitted(self)
        return self._format_text(self.clauses_, _to_builtins(self.arms_))

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the nodes of the rule's flow chart.

        Returns
        -------
        nodes : DataFrame
            A row per node, in preorder.

            - ``parent``, ``branch``: the parent node, and its branch to this node,
              "yes" or "no". The root has -1 and None.
            - ``depth``: the number of ancestors.
            - ``condition``: the test as `describe` prints it; None for a leaf.
            - ``arm``: a leaf's arm; None for an internal node.
            - ``n_subjects``, ``share``: the training subjects who reach the node.
            - ``n_received_<arm>``: how many of them received each arm. Absent if the
              rule has no such counts, as after `PolicyTree.fit_rewards`.
        """
        check_is_fitted(self)
        nodes, arms = self._make_nodes(self.clauses_), _to_builtins(self.arms_)
        sizes = np.array([node.n_subjects for node in nodes])
        # The object dtype preserves None and the labels' types.
        to_objects = partial(pd.Series, dtype=object)
        conditions = [format_conditions(n.conditions) or None for n in nodes]
        columns = {
            "parent": [n.parent for n in nodes],
            "branch": to_objects([n.branch for n in nodes]),
            "depth": [n.depth for n in nodes],
            "condition": to_objects(conditions),
            "arm": to_objects([None if n.arm is None else arms[n.arm] for n in nodes]),
            "n_subjects": sizes,
            "share": sizes / sizes[0],
        }
        counts = sum_arm_counts(nodes, self.clauses_)
        for arm, column in zip(arms, counts.T, strict=False):
            columns[f"n_received_{arm}"] = column
        return pd.DataFrame(columns).rename_axis("node")

    def to_sql(self, dialect: str = "sqlite") -> str:
        """Export the rule as an SQL ``CASE`` expression whose value is the arm.

        It equals `predict`, also for NaN, padded text and time zones. In SQLite, dates
        must be ISO 8601 text and durations REAL numbers of days, or the query fails.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql", "standard"}, default="sqlite"
            The engine that runs the query. ``"standard"`` is the syntax that those
            three share, and raises for a date or duration column.

        Returns
        -------
        sql : str
            For use as in ``f"SELECT {rule.to_sql()} AS arm FROM subjects"``.
        """
        check_is_fitted(self)
        check_choice("dialect", dialect, DIALECTS)
        arms, names = _to_builtins(self.arms_), self._frame_columns or []
        return format_sql(self.clauses_, arms, names, dialect)

    def to_json(self) -> str:
        """Serialize the rule to JSON that this and all later releases can load.

        Returns
        -------
        text : str
            For `from_json`. It contains the clauses, but no data, models or parameters.
        """
        check_is_fitted(self)
        arms, clauses = _to_builtins(self.arms_), self.clauses_
        names = self._frame_columns and _to_builtins(self._frame_columns)
        saved = SavedRule(arms, self.n_features_in_, names, self.outcome_mean_, clauses)
        return serialize_rule(saved, get_used_columns(clauses), self._get_format_name())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Load a rule that `to_json` saved.

        Parameters
        ----------
        text : str or bytes
            The JSON document, not a file path.

        Returns
        -------
        rule : object
            Ready to predict, score, describe and export. Its constructor arguments
            are the defaults.
        """
        saved, rule = deserialize_rule(text, cls._get_format_name()), cls()
        is_homogeneous = len(set(map(type, saved.arms))) == 1
        rule.arms_ = np.array(saved.arms, dtype=None if is_homogeneous else object)
        rule.n_features_in_, rule._frame_columns = saved.n_columns, saved.names
        if saved.names and all(isinstance(name, str) for name in saved.names):
            rule.feature_names_in_ = np.array(saved.names, dtype=object)
        # Raises if the clauses are invalid for this class.
        rule._make_nodes(saved.clauses)
        rule._set_clauses(saved.clauses)
        rule.outcome_mean_ = saved.outcome_mean
        return rule

    @classmethod
    def _get_format_name(cls) -> str:
        """Return the skitr class name, so that subclasses share its JSON format."""
        return next(c for c in cls.mro() if c.__module__.startswith("skitr.")).__name__

    def _set_clauses(self, clauses: Sequence[Clause]) -> None:
        self.clauses_ = tuple(clauses)
        self._parser = SubsetParser(get_used_columns(clauses))

    def _score_arms(self, X: Table) -> FloatArray:
        values = self._parser.parse_values(X)
        return score_arms(self.clauses_, values, len(X), len(self.arms_))

    def _get_input_estimator(self) -> Estimator | None:
        return self.q_learner


def _to_builtins(labels: Any) -> list[Any]:
    return [x.item() if isinstance(x, np.generic) else x for x in labels]
