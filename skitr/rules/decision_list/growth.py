"""Greedy construction of a list from regrets, and its refinement by local search."""

from math import ceil
from typing import NamedTuple

import numpy as np

from skitr.rules.decision_list.search import ClauseSearch, CodedClause, SearchResolution
from skitr.rules.decision_list.settings import Penalties
from skitr.rules.decision_list.sweeps import find_first_match, sum_by_clause
from skitr.rules.interpretable.features import RankCodes
from skitr.utils.types import BoolArray, FloatArray, IntArray

# The extra penalty on a column's first use, in conditions; it excludes noise columns.
NEW_COLUMN_PENALTY = 6
_MAX_PASSES = 4
# Sums of costs must fit in the bits of a score above `COUNT_BITS`.
_MAX_TOTAL_REGRET = 2**32
_MAX_MEAN_REGRET = 2**18

# A cache of greedy clauses, which are a prefix of any longer list's.
type GreedyPaths = dict[Penalties, list[CodedClause]]


class ListSolution(NamedTuple):
    """A feasible list, with each clause's row mask and each row's first match."""

    clauses: list[CodedClause]
    masks: list[BoolArray]
    first_match: IntArray
    objective: int


def quantize_regrets(
    rewards: FloatArray, weights: FloatArray | None = None
) -> IntArray:
    """Convert rewards to scale-free, weighted integer regrets, (n_arms, n_rows)."""
    regrets = rewards.max(axis=1) - rewards.T
    regrets[regrets <= 1e-13 * np.abs(rewards).max()] = 0
    if weights is not None:
        regrets *= weights
    if regrets.any():
        total = min(_MAX_TOTAL_REGRET, _MAX_MEAN_REGRET * len(rewards))
        regrets = np.rint(regrets / regrets.max(axis=0).sum() * total)
    return np.ascontiguousarray(regrets, dtype=np.int64)


def assign_arms(clauses: list[CodedClause], masks: list[BoolArray]) -> IntArray:
    """Return the arm of each row's first matching clause."""
    return np.array([c.arm for c in clauses]).take(find_first_match(np.array(masks)))


def _get_columns(clauses: list[CodedClause]) -> list[int]:
    return [j for clause in clauses for j, _ in clause.conditions]


class ListGrower:
    """Minimizes the total regret plus an integer `penalty` per condition.

    `regrets` already include `weights`, which only scale each row's width reward.
    """

    def __init__(
        self,
        ranks: RankCodes,
        regrets: IntArray,
        min_share: float,
        resolution: SearchResolution,
        paths: GreedyPaths,
        weights: FloatArray | None = None,
    ) -> None:
        self._ranks, self._regrets, self._resolution = ranks, regrets, resolution
        self._paths, self._n_rows = paths, regrets.shape[1]
        self._min_size = max(1, ceil(min_share * self._n_rows - 1e-9))
        self._baseline = int(regrets.sum(axis=1).min())
        self._weights = 1.0 if weights is None else weights / weights.mean()

    def grow_list(self, penalties: Penalties, max_clauses: int) -> list[CodedClause]:
        """Append the best clause for the uncovered rows until none remain."""
        mean_reward = penalties.width_reward * self._baseline / self._n_rows
        reward = np.rint(mean_reward * self._weights).astype(np.int64)
        penalty = round(penalties.condition_cost * self._baseline)
        costs, path = self._regrets - reward, self._paths.setdefault(penalties, [])
        remaining = np.ones(self._n_rows, dtype=bool)
        for index in range(max_clauses - 1):
            if index == len(path):
                column_costs = self._get_column_costs(path, penalty)
                clause = self._make_search(remaining, costs).find_clause(column_costs)
                assert clause is not None
                path.append(clause)
            if not path[index].conditions:
                return path[: index + 1]
            remaining &= ~path[index].compute_mask(self._ranks)
        default = CodedClause(int((self._regrets @ remaining).argmin()))
        return [*path[: max_clauses - 1], default]

    def refine_list(
        self, clauses: list[CodedClause], penalties: Penalties, max_clauses: int
    ) -> list[CodedClause]:
        """Replace, insert and drop clauses while the penalized regret decreases."""
        penalty = round(penalties.condition_cost * self._baseline)
        masks = [clause.compute_mask(self._ranks) for clause in clauses]
        best = self._prune_list(self._make_solution(clauses, masks, penalty), penalty)
        # Moves tried since the length changed or the objective fell by over `penalty`.
        tried: set[tuple[int, int]] = set()
        for _ in range(_MAX_PASSES):
            index = 0
            while index < len(best.clauses):
                for n_removed in (1, 0):
                    length, objective = len(best.clauses), best.objective
                    is_feasible = index + n_removed < length < max_clauses + n_removed
                    if not is_feasible or (index, n_removed) in tried:
                        continue
                    best = self._try_move(best, index, n_removed, penalty)
                    if objective - best.objective > penalty:
                        tried.clear()
                    if len(best.clauses) == length:
                        tried.add((index, n_removed))
                    else:
                        tried.clear()
                index += 1
        return best.clauses

    def _try_move(
        self, current: ListSolution, index: int, n_removed: int, penalty: int
    ) -> ListSolution:
        """Replace `n_removed` clauses at `index` with the best one, if it improves."""
        tail = current.clauses[index + n_removed :]
        tails = [tail]
        if len(tail) == 1:
            # The last clause may be optimal only with a different default arm.
            arms = range(len(self._regrets))
            tails += [[CodedClause(arm)] for arm in arms if arm != tail[0].arm]
        proposals = [self._insert_clause(current, index, t, penalty) for t in tails]
        best = min(current, *proposals, key=lambda solution: solution.objective)
        return current if best is current else self._prune_list(best, penalty)

    def _insert_clause(
        self, current: ListSolution, index: int, tail: list[CodedClause], penalty: int
    ) -> ListSolution:
        """Search for the best clause between the first `index` clauses and `tail`."""
        clauses, masks, first_match, _ = current
        head, tail_start = clauses[:index], len(clauses) - len(tail)
        rows, remaining = np.arange(self._n_rows), first_match >= index
        # A row that the clause does not match gets its arm from `tail`.
        fallback = assign_arms(tail, masks[tail_start:])
        costs = self._regrets - self._regrets[fallback, rows]
        column_costs = self._get_column_costs(head + tail, penalty)
        arms = np.array([clause.arm for clause in clauses]).take(first_match)
        removed = _get_columns(clauses[index:tail_start])
        cost = int(costs[arms, rows] @ remaining + column_costs[removed].sum())
        search = self._make_search(remaining, costs)
        new = search.find_clause(column_costs, min(cost, 0))
        if new is None:
            return current
        masks = [*masks[:index], new.compute_mask(self._ranks), *masks[tail_start:]]
        return self._make_solution([*head, new, *tail], masks, penalty)

    def _prune_list(self, current: ListSolution, penalty: int) -> ListSolution:
        """Drop each clause whose removal does not increase the objective."""
        for index in reversed(range(len(current.clauses) - 1)):
            clauses, masks = current.clauses.copy(), current.masks.copy()
            del clauses[index], masks[index]
            shorter = self._make_solution(clauses, masks, penalty)
            if shorter.objective <= current.objective:
                return self._prune_list(shorter, penalty)
        return current

    def _make_solution(
        self, clauses: list[CodedClause], masks: list[BoolArray], penalty: int
    ) -> ListSolution:
        """Drop clauses below the minimum size, and give the others their best arm."""
        length = 1 + [not clause.conditions for clause in clauses].index(True)
        clauses, masks = clauses[:length], masks[:length]
        while True:
            first_match, sizes, totals = sum_by_clause(np.array(masks), self._regrets)
            if sizes.min() >= self._min_size:
                break
            # An undersized default clause absorbs the clause before it.
            index = min(int((sizes < self._min_size).argmax()), len(clauses) - 2)
            del clauses[index], masks[index]
        arms = totals.argmin(axis=1).tolist()
        clauses = [CodedClause(arms[k], c.conditions) for k, c in enumerate(clauses)]
        columns = _get_columns(clauses)
        cost = penalty * (len(columns) + NEW_COLUMN_PENALTY * len(set(columns)))
        objective = int(totals.min(axis=1).sum()) + cost
        return ListSolution(clauses, masks, first_match, objective)

    def _get_column_costs(self, others: list[CodedClause], penalty: int) -> IntArray:
        """Return the penalty for a condition on each column, given other clauses."""
        used, columns = set(_get_columns(others)), range(len(self._ranks.codes))
        new_cost = penalty * (1 + NEW_COLUMN_PENALTY)
        return np.array([penalty if j in used else new_cost for j in columns], np.int64)

    def _make_search(self, mask: BoolArray, costs: IntArray) -> ClauseSearch:
        rows = mask.nonzero()[0]
        ranks, costs = self._ranks.take_rows(rows), costs.take(rows, axis=1)
        return ClauseSearch(ranks, costs, self._min_size, self._resolution)
