"""The costs of new subjects, computed from X."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.cost import get_costs, get_varying_cost_mask, parse_cost
from skitr.data.per_arm_inputs import make_row_aligner
from skitr.utils.dataframes import to_pandas
from skitr.utils.isolation import isolate_input
from skitr.utils.messages import format_rows, format_values
from skitr.utils.types import FloatArray, Labels, Table, Target

# X may store in single precision what the target stores in double.
_RTOL = 1e-6
_N_SCREENED_ROWS = 8


class CostLookup:
    """A mapping from X to costs that reproduces those of the training target.

    It uses `function`, or else each arm's constant cost or matching column of X.
    """

    def __init__(
        self, function: Callable[[Table], Any] | None, X: Table, y: Target, arms: Labels
    ) -> None:
        costs = get_costs(y, arms)
        self._function, self._arms, self._constants = function, arms, costs[0].tolist()
        self._columns: dict[int, int] = {}
        if function is None:
            for k in np.flatnonzero(get_varying_cost_mask(y, arms)).tolist():
                self._columns[k] = _find_cost_column(to_pandas(X), costs[:, k], arms[k])
        elif callable(function):
            _check_costs_match(self.compute_costs(X), costs, arms)
        else:
            raise TypeError(
                "cost_function must be a function from X to the costs; got "
                f"{type(function).__name__}. Pass values to make_target(..., cost=)."
            )

    def compute_costs(self, X: Table, cost: Any = None) -> FloatArray:
        """Return shape (n_samples, n_arms), from `cost` if given, or else from X."""
        if cost is None and self._function is not None:
            cost = self._function(isolate_input(self._function, X))
        elif cost is None:
            cost = dict(zip(self._arms.tolist(), self._constants, strict=True))
            for k, index in self._columns.items():
                cost[self._arms.item(k)] = to_pandas(X).iloc[:, index]
        return parse_cost(cost, self._arms, len(X), make_row_aligner("X", X))


def _find_cost_column(frame: pd.DataFrame, costs: FloatArray, arm: Any) -> int:
    matches = [
        index
        for index, (_, column) in enumerate(frame.items())
        if _matches_costs(column.iloc[:_N_SCREENED_ROWS], costs[:_N_SCREENED_ROWS])
        and _matches_costs(column, costs)
    ]
    if len(matches) == 1:
        return matches[0]
    label = format_values([arm])
    if matches:
        raise ValueError(
            f"The columns {format_values(frame.columns[matches])} of X all equal the "
            f"cost of arm {label}, so its cost for new subjects is ambiguous. Drop all "
            "but one, or pass cost_function=."
        )
    raise ValueError(
        f"The cost of arm {label} differs by subject, but no column of X equals it, so "
        "it would be unknown for new subjects. Add that column to X, or pass "
        "cost_function=, a function from X to the costs. Put steps that transform X "
        "inside the rule: BudgetedRule(make_pipeline(step, QLearner()), budget=...)."
    )


def _matches_costs(column: pd.Series, costs: FloatArray) -> bool:
    if column.dtype.kind not in "fiubO":
        return False
    try:
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    except TypeError, ValueError:
        return False
    return np.allclose(values, costs, rtol=_RTOL, atol=0)


def _check_costs_match(actual: FloatArray, expected: FloatArray, arms: Labels) -> None:
    mismatch = ~np.isclose(actual, expected, rtol=_RTOL, atol=0)
    if mismatch.any():
        row, k = np.argwhere(mismatch)[0]
        rows = format_rows(mismatch.sum(axis=1) > 0)
        raise ValueError(
            f"cost_function disagrees with the costs in y in {rows}: it returns "
            f"{actual[row, k]:.8g} for arm {format_values([arms[k]])}, and y has "
            f"{expected[row, k]:.8g}. Use make_target(..., cost=cost_function(X))."
        )
