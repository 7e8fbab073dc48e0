"""Cross-validation of the penalties, with the regrets held fixed."""

from functools import cache

import numpy as np

from skitr.resampling.folds import N_FOLDS, Folds, assign_group_folds
from skitr.rules.decision_list.growth import ListGrower, assign_arms
from skitr.rules.decision_list.search import COARSE_SEARCH
from skitr.rules.decision_list.settings import ListSettings, Penalties
from skitr.rules.interpretable.features import RankCodes
from skitr.utils.types import FloatArray, IntArray

# Simplest lists first, since ties go to the first.
WIDTH_REWARDS = (2.0, 0.75, 0.3, 0.12, 0.05)
CONDITION_COSTS = (0.01, 0.003, 0.001)
INITIAL_PENALTIES = Penalties(0.3, 0.003)


class Tuner:
    """Scores penalties by the out-of-fold regret of greedy lists of any length."""

    def __init__(
        self,
        ranks: RankCodes,
        regrets: IntArray,
        groups: IntArray | None,
        settings: ListSettings,
        weights: FloatArray | None,
    ) -> None:
        self._settings, self._baseline = settings, int(regrets.sum(axis=1).min())
        # The Q-learner is not refitted, so the folds need no stratification by arm.
        strata = np.zeros(regrets.shape[1], dtype=np.intp)
        folds = assign_group_folds(strata, groups, N_FOLDS, settings.seed)
        cv, self._splits = Folds.from_assignments(folds), []
        for index in range(len(cv.held_out)) if np.ptp(folds) else ():
            train, test = cv.get_split(index)
            rows = np.flatnonzero(train)
            training_set = ranks.take_rows(rows), regrets.take(rows, axis=1)
            grower = ListGrower(
                *training_set,
                settings.min_share,
                COARSE_SEARCH,
                {},
                None if weights is None else weights[rows],
            )
            self._splits.append((grower, ranks.take_rows(test), regrets[:, test]))

    def select_penalties(self, max_clauses: int) -> Penalties | None:
        """Tune each unset penalty in turn; None if no list outperforms one arm."""
        reward, cost = self._settings.width_reward, self._settings.condition_cost
        best = Penalties(
            INITIAL_PENALTIES.width_reward if reward is None else reward,
            INITIAL_PENALTIES.condition_cost if cost is None else cost,
        )
        if not self._splits:
            return best
        get_regret = cache(lambda p: self._compute_regret(p, max_clauses))
        if reward is None:
            best = min((Penalties(w, best[1]) for w in WIDTH_REWARDS), key=get_regret)
        if cost is None:
            best = min((Penalties(best[0], c) for c in CONDITION_COSTS), key=get_regret)
        # Local search is slow, so it runs only if the greedy lists fail.
        if get_regret(best) < self._baseline:
            return best
        regret = self._compute_regret(best, max_clauses, refine=True)
        return best if regret < self._baseline else None

    def _compute_regret(
        self, penalties: Penalties, max_clauses: int, *, refine: bool = False
    ) -> int:
        total = 0
        for grower, ranks, regrets in self._splits:
            clauses = grower.grow_list(penalties, max_clauses)
            if refine:
                clauses = grower.refine_list(clauses, penalties, max_clauses)
            arms = assign_arms(clauses, [c.compute_mask(ranks) for c in clauses])
            total += int(regrets[arms, np.arange(len(arms))].sum())
        return total
