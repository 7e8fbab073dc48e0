"""The minimum-cost clause: search quantile bins, then refine the thresholds."""

from typing import NamedTuple

import numpy as np

from skitr.rules.decision_list import sweeps
from skitr.rules.decision_list.sweeps import COUNT_BITS, NO_SCORE
from skitr.rules.interpretable.features import RankCodes
from skitr.utils.types import BoolArray, IntArray


class CodedClause(NamedTuple):
    """An arm index, and conditions as pairs of a column and a mask of its codes."""

    arm: int
    conditions: tuple[tuple[int, BoolArray], ...] = ()

    def compute_mask(self, ranks: RankCodes) -> BoolArray:
        """Return the mask of the matching rows."""
        if not self.conditions:
            return np.ones(ranks.codes.shape[1], dtype=bool)
        masks: list[BoolArray] = [s.take(ranks.codes[j]) for j, s in self.conditions]
        return masks[0] & masks[1] if len(masks) == 2 else masks[0]


class SearchResolution(NamedTuple):
    """The number of bins per column, and of binned clauses that are refined."""

    n_bins: int
    n_refined: int


FINE_SEARCH = SearchResolution(n_bins=32, n_refined=3)
COARSE_SEARCH = SearchResolution(n_bins=8, n_refined=1)


class ClauseSearch:
    """Finds the clause whose rows have the lowest total cost under its arm.

    `costs` are integers of shape (n_arms, n_rows). A clause with conditions must match
    and exclude at least `min_size` rows each.
    """

    def __init__(
        self,
        ranks: RankCodes,
        costs: IntArray,
        min_size: int,
        resolution: SearchResolution,
    ) -> None:
        self._ranks, (self._n_bins, self._n_refined) = ranks, resolution
        self._scores = (costs << COUNT_BITS) - 1
        self._sizes = min_size, costs.shape[1] - min_size
        self._totals = costs.sum(axis=1)
        self._lower_bounds = np.minimum(self._scores, 0).sum(axis=1).tolist()

    def find_clause(
        self, column_costs: IntArray, cutoff: int | None = None
    ) -> CodedClause | None:
        """Return the best clause, or None if none costs less than `cutoff`.

        Each condition adds its column's cost. Ties go to fewer conditions, then to
        more rows.
        """
        arm = int(self._totals.argmin())
        best, cost = None, int(self._totals[arm])
        if cutoff is None or cost < cutoff:
            best, cutoff = CodedClause(arm), cost
        # A score is below `bound` iff its cost is below `cutoff`, for any row count.
        bound = (cutoff - 1) << COUNT_BITS
        if self._sizes[0] > self._sizes[1] or not len(column_costs):
            return best
        penalties = column_costs << COUNT_BITS
        min_penalty = int(penalties.min())
        if min(self._lower_bounds) + min_penalty >= bound:
            return best
        codes, n_codes, categorical, _ = self._ranks
        self._bins = np.empty(codes.shape, dtype=np.uint8)
        self._assign_bins(np.arange(len(codes)), 0)
        # Categories that outnumber the bins are rebinned by their cost under each arm.
        self._rebinned = (categorical & (n_codes > self._n_bins + 1)).nonzero()[0]
        for paired in (False, True):
            candidates = self._find_candidates(penalties, min_penalty, bound, paired)
            for arm, j, k, bitmask in candidates:
                score, clause = self._refine_clause(arm, j, k, bitmask)
                score += int(penalties[j] + paired * penalties[k])
                if score < bound:
                    best, bound = clause, score
            # A second condition must lower the cost, not just add rows.
            bound = bound >> COUNT_BITS << COUNT_BITS
        return best

    def _assign_bins(self, columns: IntArray, arm: int) -> None:
        if len(columns):
            ranks, scores = self._ranks[:3], self._scores[arm]
            sweeps.assign_bins(*ranks, scores, self._n_bins, columns, self._bins)

    def _find_candidates(
        self, penalties: IntArray, min_penalty: int, bound: int, paired: bool
    ) -> list[list[int]]:
        """Return the `n_refined` best binned clauses; see `sweep_bins`."""
        min_penalty *= 1 + paired
        # A binned clause may fall below `bound` only after refinement.
        relaxed = bound + min_penalty // 2
        top_k = np.full((self._n_refined, 5), relaxed)
        binned = self._bins, self._n_bins + 1, self._ranks.categorical, penalties
        # The arm with the lowest bound goes first, since it may prune the others.
        for arm in sorted(range(len(self._scores)), key=self._lower_bounds.__getitem__):
            if self._lower_bounds[arm] + min_penalty < min(bound, top_k[0, 0]):
                self._assign_bins(self._rebinned, arm)
                scores = self._scores[arm]
                sweeps.sweep_bins(*binned, scores, arm, *self._sizes, top_k, paired)
        return [entry[1:] for entry in top_k.tolist() if entry[0] < relaxed]

    def _refine_clause(
        self, arm: int, j: int, k: int, bitmask: int
    ) -> tuple[int, CodedClause]:
        """Optimize each condition exactly, given the other, until convergence."""
        if j == k:
            rows = np.ones(self._scores.shape[1], dtype=bool)
            score, selected, _ = self._find_condition(arm, j, rows)
            return score, CodedClause(arm, ((j, selected),))
        self._assign_bins(self._rebinned, arm)
        bin_mask = ((bitmask >> np.arange(self._n_bins + 1)) & 1).astype(bool)
        rows, best = bin_mask.take(self._bins[j]), NO_SCORE
        conditions: dict[int, BoolArray] = {}
        while True:
            score, selected, rows = self._find_condition(arm, k, rows)
            if score > best or (score == best and len(conditions) == 2):
                break
            best, conditions[k] = score, selected
            j, k = k, j
        if len(conditions) < 2:
            return NO_SCORE, CodedClause(arm)
        return best, CodedClause(arm, tuple(sorted(conditions.items())))

    def _find_condition(
        self, arm: int, j: int, rows: BoolArray
    ) -> tuple[int, BoolArray, BoolArray]:
        codes, n_codes, categorical, _ = self._ranks
        column = codes[j], n_codes[j], categorical[j]
        return sweeps.find_condition(*column, self._scores[arm], rows, *self._sizes)
