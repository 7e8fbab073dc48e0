"""Tuning and building a list from features and predicted rewards."""

from functools import cached_property

import numpy as np

from skitr.rules.decision_list.growth import GreedyPaths, ListGrower, quantize_regrets
from skitr.rules.decision_list.search import FINE_SEARCH, CodedClause
from skitr.rules.decision_list.settings import ListSettings, Penalties
from skitr.rules.decision_list.tuning import Tuner
from skitr.rules.interpretable.conditions import Clause, Condition
from skitr.rules.interpretable.features import Features
from skitr.utils.labels import factorize_labels
from skitr.utils.types import FloatArray, IntArray

MAX_TUNING_ROWS = 5_000


class ListBuilder:
    """Builds lists of any length from `rewards` of shape (n_rows, n_arms)."""

    def __init__(
        self,
        features: Features,
        rewards: FloatArray,
        groups: IntArray | None,
        settings: ListSettings,
        weights: FloatArray | None = None,
        paths: GreedyPaths | None = None,
    ) -> None:
        self._features, self._groups, self._settings = features, groups, settings
        self._regrets, self._weights = quantize_regrets(rewards, weights), weights
        self._best_arms = rewards.argmax(axis=1)
        self._paths = {} if paths is None else paths

    def tune_penalties(self, max_clauses: int) -> Penalties | None:
        """Return the penalties, or None if no list outperforms the best arm."""
        penalties = self._settings.fixed_penalties
        return penalties or self._tuner.select_penalties(max_clauses)

    def build_list(self, penalties: Penalties | None, max_clauses: int) -> list[Clause]:
        """Grow, refine and decode a list; without penalties, assign the best arm."""
        if penalties is None:
            clauses = [CodedClause(int(self._regrets.sum(axis=1).argmin()))]
        else:
            ranks, share = self._features.ranks, self._settings.min_share
            grower = ListGrower(
                ranks, self._regrets, share, FINE_SEARCH, self._paths, self._weights
            )
            clauses = grower.grow_list(penalties, max_clauses)
            clauses = grower.refine_list(clauses, penalties, max_clauses)
        return _decode_clauses(self._break_ties(clauses), self._features)

    def _break_ties(self, clauses: list[CodedClause]) -> list[CodedClause]:
        """Of arms with equal regret in a clause, select the Q-learner's most common."""
        remaining, result = np.ones(len(self._best_arms), dtype=bool), []
        for clause in clauses:
            covered = remaining & clause.compute_mask(self._features.ranks)
            remaining &= ~covered
            totals = self._regrets @ covered
            counts = np.bincount(self._best_arms[covered], minlength=len(totals))
            arm = np.where(totals == totals[clause.arm], counts, -1).argmax()
            result.append(clause._replace(arm=int(arm)))
        return result

    @cached_property
    def _tuner(self) -> Tuner:
        features, regrets, groups = self._features, self._regrets, self._groups
        weights = self._weights
        if regrets.shape[1] > MAX_TUNING_ROWS:
            generator = np.random.default_rng(self._settings.seed)
            rows = generator.choice(regrets.shape[1], MAX_TUNING_ROWS, replace=False)
            features = features.take_rows(rows, reencode=True)
            regrets = regrets[:, rows]
            weights = None if weights is None else weights[rows]
            groups = None if groups is None else factorize_labels(groups[rows])[1]
        return Tuner(features.ranks, regrets, groups, self._settings, weights)


def _decode_clauses(coded: list[CodedClause], features: Features) -> list[Clause]:
    """Give each condition the shortest threshold that preserves its clause's rows."""
    ranks, clauses = features.ranks, []
    remaining = np.ones(len(features.values), dtype=bool)
    for arm, coded_conditions in coded:
        masks = [selected.take(ranks.codes[j]) for j, selected in coded_conditions]
        conditions = []
        for k, (j, _) in enumerate(coded_conditions):
            # Only rows that satisfy the other condition constrain this threshold.
            rows = remaining & masks[1 - k] if len(masks) == 2 else remaining
            mask = masks[k][rows]
            if mask.all():
                masks[k][:] = True
                continue
            column = features.columns[ranks.indices[j]]
            values = features.values[:, column.index]
            conditions.append(Condition.from_split(column, values[rows], mask))
            masks[k] = conditions[-1].compute_mask(values)
        covered = remaining & masks[0] & masks[-1] if masks else remaining
        clauses.append(Clause(tuple(conditions), arm, int(np.count_nonzero(covered))))
        remaining = remaining & ~covered
    return clauses
