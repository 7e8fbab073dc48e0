"""The allocation of a total budget among a fixed set of subjects."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skitr.data.cost import compute_remaining_budget, parse_cost
from skitr.data.per_arm_inputs import make_row_aligner
from skitr.rules.budget.convex_hull import (
    ConvexHull,
    break_ties,
    find_best_upgrade,
    sort_upgrades,
)
from skitr.utils.dataframes import as_table, is_frame, to_pandas
from skitr.utils.labels import parse_labels
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, IntArray, Labels, Seed
from skitr.utils.validation import parse_numbers


def allocate_budget(
    rewards: Any, cost: Any, *, total: float, random_state: Seed = 0
) -> Labels:
    """Assign one arm per subject, to maximize predicted reward within a total cost.

    The total is never exceeded. The optimality gap to the LP relaxation, in which
    subjects can be split between arms, is less than one subject's gain. This is
    `BudgetedRule.allocate` for existing predictions.

    Parameters
    ----------
    rewards : DataFrame or array-like of shape (n_samples, n_arms)
        Predicted outcomes, or effects with a column of zeros for the control; higher
        is better. A frame's column names are the arms; an array's are 0, 1, ...
    cost : mapping or table
        As in `make_target`. The columns of a plain array follow those of `rewards`.
    total : float
        The maximum total cost.
    random_state : int, RandomState or None, default=0
        Seeds the tie-breaking among subjects with equal gains.

    Returns
    -------
    arms : ndarray of shape (n_samples,)
        The arm of each subject.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import allocate_budget
    >>> uplift = pd.DataFrame({"none": 0, "email": [2, 1, -1], "call": [3, 9, 1]})
    >>> allocate_budget(uplift, {"none": 0, "email": 1, "call": 4}, total=5).tolist()
    ['email', 'call', 'none']
    """
    if np.ndim(rewards) != 2 or np.shape(rewards)[1] < 2:
        raise ValueError(
            f"rewards needs a column for each of two or more arms; got shape "
            f"{np.shape(rewards)}. With uplifts, add a column of zeros for the control."
        )
    frame = to_pandas(as_table(rewards))
    arms: Labels = np.arange(frame.shape[1])
    if is_frame(rewards):
        arms = parse_labels("The header of rewards", frame.columns.to_series())
    columns = [
        parse_numbers(f"The reward of arm {format_values([label])}", column)
        for label, (_, column) in zip(arms, frame.items(), strict=True)
    ]
    costs = parse_cost(cost, arms, len(frame), make_row_aligner("rewards", rewards))
    return arms[solve_knapsack(np.column_stack(columns), costs, total, random_state)]


def solve_knapsack(
    rewards: FloatArray, costs: FloatArray, total: float, seed: Seed
) -> IntArray:
    """Return each row's arm index, by the greedy algorithm, for validated inputs."""
    compute_remaining_budget("total", total, math.fsum(costs.min(axis=1).tolist()))
    rows = np.arange(len(rewards))
    keys = check_random_state(seed).uniform(size=len(rows))
    hull = ConvexHull(rewards, costs)
    allocation = _FeasibleAllocation(costs, hull.arms[:, 0].copy(), float(total))
    order = sort_upgrades(break_ties(hull.ratio, keys))
    for count in allocation.list_prefix_sizes(hull.extra_cost.ravel()[order]):
        vertex = np.bincount(order[:count] // hull.ratio.shape[1], minlength=len(rows))
        if allocation.try_update_allocation(hull.arms[rows, vertex]):
            break

    # The next upgrade on the hull exceeds the slack, but cheaper ones may not.
    while len(rows):
        current, slack = allocation.arm[rows], allocation.slack
        arm, ratio = find_best_upgrade(rewards[rows], costs[rows], current, slack)
        order = sort_upgrades(break_ties(ratio, keys[rows]) * (ratio > hull.min_ratio))
        rows, arm = rows[order], arm[order]
        extra_costs = costs[rows, arm] - costs[rows, current[order]]
        for count in allocation.list_prefix_sizes(extra_costs):
            upgraded = allocation.arm.copy()
            upgraded[rows[:count]] = arm[:count]
            if allocation.try_update_allocation(upgraded):
                break
        else:
            break
    return allocation.arm


class _FeasibleAllocation:
    """Arm indices whose exactly summed cost is always within `total`."""

    def __init__(self, costs: FloatArray, arm: IntArray, total: float) -> None:
        self._costs, self._total = costs, total
        self.arm, self._spend = arm, self._sum_costs(arm)

    @property
    def slack(self) -> float:
        """The unspent budget, rounded up so that an exact fit is tried."""
        return self._total - self._spend + math.ulp(self._total)

    def list_prefix_sizes(self, extra_costs: FloatArray) -> list[int]:
        """Return how many upgrades fit, then smaller counts for rounding error."""
        count = int(np.searchsorted(np.cumsum(extra_costs), self.slack, side="right"))
        return [count + 1 - 2**k for k in range(count.bit_length())]

    def try_update_allocation(self, arm: IntArray) -> bool:
        """Replace the allocation if `arm` is feasible, and return whether it is."""
        spend = self._sum_costs(arm)
        if spend <= self._total:
            self.arm, self._spend = arm, spend
        return spend <= self._total

    def _sum_costs(self, arm: IntArray) -> float:
        return math.fsum(self._costs[np.arange(len(arm)), arm].tolist())
