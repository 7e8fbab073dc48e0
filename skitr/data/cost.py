"""Parsing of costs and budgets, and the target's cost fields."""

from numbers import Real
from typing import Any

import numpy as np

from skitr.data.per_arm_inputs import format_location, parse_arm_table, to_arm_records
from skitr.utils.magnitude import check_magnitude
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, FloatArray, Labels, Target
from skitr.utils.validation import RowAligner

_USAGE = (
    "cost takes a mapping from each arm to a cost or a column of costs, such as "
    "{'none': 0, 'coupon': df['coupon_cost']}, or a table with a column per arm. A "
    "rule needs each subject's cost under every arm, with 0 for one that is free."
)
# Relative tolerance for comparing a budget with a mean of costs.
_RTOL = 1e-12


def parse_cost(cost: Any, arms: Labels, n_rows: int, aligner: RowAligner) -> FloatArray:
    """Return costs of shape (n_rows, n_arms); `aligner` must know the row count."""
    costs = parse_arm_table("cost", _USAGE, cost, arms, n_rows, aligner, _check_range)
    return check_magnitude("cost", costs)


def make_cost_fields(costs: FloatArray, arms: Labels) -> dict[str, Any]:
    """Return the target's fields for costs of shape (n_samples, n_arms)."""
    # Computed on all rows, since a fold's costs may be equal by chance.
    varies = np.ptp(costs, axis=0, keepdims=True) > 0
    return {
        "cost": to_arm_records(costs, arms),
        "cost_varies": to_arm_records(varies, arms),
    }


def has_costs(y: Target) -> bool:
    """Return whether `make_target` received costs."""
    return "cost" in (y.dtype.names or ())


def get_costs(y: Target, arms: Labels) -> FloatArray:
    """Return each row's cost under each of these arms."""
    return np.column_stack([y["cost"][name] for name in _get_cost_fields(y, arms)])


def get_varying_cost_mask(y: Target, arms: Labels) -> BoolArray:
    """Return, for each of these arms, whether its cost differs between subjects."""
    return np.array(
        [y["cost_varies"][name].any() for name in _get_cost_fields(y, arms)]
    )


def validate_budget(name: str, budget: object) -> float:
    """Return a budget as a float; infinity means no limit."""
    if isinstance(budget, Real) and not isinstance(budget, bool) and float(budget) >= 0:
        return float(budget)
    raise ValueError(
        f"{name} must be a number, 0 or more, in the unit of cost; got {budget!r}."
    )


def compute_remaining_budget(name: str, budget: object, min_cost: float) -> float:
    """Return the budget minus `min_cost`, the cost of the cheapest assignment."""
    amount = validate_budget(name, budget)
    if amount < min_cost * (1 - _RTOL):
        raise ValueError(
            f"{name}={amount:.12g} is below {min_cost:.12g}, the cost of each "
            "subject's cheapest arm. Increase it, or count only costs beyond that arm."
        )
    return max(amount - min_cost, 0.0)


def _get_cost_fields(y: Target, arms: Labels) -> list[str]:
    if not has_costs(y):
        raise ValueError(
            "A budget needs costs, but y has none. Build it with make_target(..., "
            f"cost={{arm: cost, ...}}), naming each of the arms {format_values(arms)}."
        )
    names, known = [str(label) for label in arms.tolist()], y.dtype["cost"].names or ()
    if not set(names) <= set(known):
        raise ValueError(
            f"y has costs for the arms {format_values(known)}, but they are needed for "
            f"{format_values(names)}. Use the same arm labels in all targets."
        )
    return names


def _check_range(subject: str, costs: FloatArray) -> FloatArray:
    invalid = ~(np.isfinite(costs) & (costs >= 0))
    if invalid.any():
        raise ValueError(
            f"{subject} is {costs[invalid][0]:.4g}{format_location(invalid)}, but "
            "must be a finite number, 0 or more. Correct it; if an arm saves money, "
            "add the saving to every arm's cost and to the budget."
        )
    return costs
