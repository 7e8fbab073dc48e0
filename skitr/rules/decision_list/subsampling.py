"""Lists for large data: searched on a subsample, with clause sizes from all rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import sqrt
from typing import Any

import numpy as np

from skitr.rules.decision_list.builder import ListBuilder
from skitr.rules.decision_list.settings import ListSettings, Penalties
from skitr.rules.interpretable.conditions import Clause
from skitr.rules.interpretable.features import MAX_SEARCH_ROWS, Features
from skitr.utils.labels import factorize_labels
from skitr.utils.types import FloatArray, IntArray

# A clause's share of the subsample must exceed min_share by this many standard errors.
_MARGIN = 4.0


class SubsampleBuilder:
    """A `ListBuilder` on a subsample.

    Predicted rewards are noise-free, so more rows barely improve the thresholds.
    """

    def __init__(
        self,
        features: Features,
        predict: Callable[[Any], FloatArray],
        groups: IntArray | None,
        settings: ListSettings,
        weights: FloatArray | None,
    ) -> None:
        self._weights = weights
        self._features, self._predict, self._settings = features, predict, settings
        generator, n_rows = np.random.default_rng(settings.seed), len(features.values)
        rows = np.sort(generator.choice(n_rows, MAX_SEARCH_ROWS, replace=False))
        share = settings.min_share + _MARGIN * sqrt(settings.min_share / len(rows))
        settings = settings._replace(min_share=min(share, 0.5))
        groups = None if groups is None else factorize_labels(groups[rows])[1]
        subsample = features.take_rows(rows, reencode=True)
        weights = None if weights is None else weights[rows]
        self._builder = ListBuilder(subsample, predict(rows), groups, settings, weights)
        self.tune_penalties = self._builder.tune_penalties

    def build_list(self, penalties: Penalties | None, max_clauses: int) -> list[Clause]:
        """Build on the subsample, or on all rows if a clause violates `min_share`."""
        values = self._features.values
        by_column = dict(enumerate(values.T))
        remaining, clauses = np.ones(len(values), dtype=bool), []
        for clause in self._builder.build_list(penalties, max_clauses):
            covered = remaining & clause.compute_mask(by_column, len(values))
            clauses.append(replace(clause, n_subjects=int(np.count_nonzero(covered))))
            remaining &= ~covered
        if min(c.n_subjects for c in clauses) < self._settings.min_share * len(values):
            return self._full_builder.build_list(penalties, max_clauses)
        return clauses

    @cached_property
    def _full_builder(self) -> ListBuilder:
        rewards = self._predict(slice(None))
        return ListBuilder(self._features, rewards, None, self._settings, self._weights)


def make_builder(
    features: Features,
    predict: Callable[[Any], FloatArray],
    groups: IntArray | None,
    settings: ListSettings,
    weights: FloatArray | None,
) -> ListBuilder | SubsampleBuilder:
    """Select the builder by the row count; `predict(rows)` returns their rewards."""
    if len(features.values) > MAX_SEARCH_ROWS:
        return SubsampleBuilder(features, predict, groups, settings, weights)
    return ListBuilder(features, predict(slice(None)), groups, settings, weights)
