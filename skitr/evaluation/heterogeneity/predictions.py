"""Calibration, GATES and RATE of one arm's out-of-fold predicted effects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from skitr.evaluation.heterogeneity.sign_flips import is_negligible
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.effects import estimate_average_effect, tabulate_estimates
from skitr.inference.estimate import Estimate
from skitr.inference.ranking import Ranking, RateTarget
from skitr.utils.types import FloatArray, IntArray

N_GROUPS = 4
_RATE_TARGETS: tuple[RateTarget, ...] = ("autoc", "qini")
_TOC_FRACTIONS = np.arange(1, 21) / 20


@dataclass(frozen=True, eq=False)
class PredictedEffects:
    """The effect of the arm index `arm` against `reference`, as a rule predicts it.

    `predictions` and their `folds` have shape (n_repeats, n_samples). Predictions are
    compared within a fold only, since a fold's mean prediction is negatively
    correlated with its own outcomes. Folds also train on each other, for which the
    statistics that test the ranking have `Estimate.add_row_instability`.
    """

    nuisance: NuisanceEstimates
    arm: int
    reference: int
    predictions: FloatArray
    folds: IntArray

    @property
    def groups(self) -> FloatArray:
        """Membership of each quantile group: (N_GROUPS, n_repeats, n_samples)."""
        edges = np.linspace(1, 0, N_GROUPS + 1)
        return -np.diff([*map(self._ranking.compute_selection, edges)], axis=0)

    def tabulate_calibration(self) -> pd.DataFrame:
        """Return the slope of the scores on the predictions, unless those tie."""
        data, weights = self.nuisance.data, self.nuisance.data.relative_weights
        centered = np.array(
            [*map(self._center_by_fold, self.predictions, self.folds, strict=True)]
        )
        if is_negligible(centered, data, axis=None):
            return pd.DataFrame({"p_value": [1.0]})
        scores = self._scores - np.average(self._scores, weights=weights)
        variance = np.average(np.square(centered).mean(axis=0), weights=weights)
        slope = np.average(centered.mean(axis=0) * scores, weights=weights) / variance
        influence = slope + centered * (scores - slope * centered) / variance
        # The slope has no unit, so the outcome's rounding tolerance does not apply.
        estimate = Estimate.from_scores(influence, replace(data, outcome=weights))
        return tabulate_estimates([estimate.add_row_instability()], two_sided=False)

    def tabulate_gates(self) -> pd.DataFrame:
        """Return the mean effect in each group, from the least predicted benefit."""
        nuisance, estimates, predicted = self.nuisance, [], []
        for shares in self.groups:
            estimates.append(
                estimate_average_effect(nuisance, self.arm, self.reference, shares)
            )
            weights = shares * nuisance.data.relative_weights
            predicted.append(np.average(self.predictions, weights=weights))
        index = pd.RangeIndex(1, N_GROUPS + 1, name="group")
        return tabulate_estimates(estimates, index).assign(predicted=predicted)

    def tabulate_rate(self) -> pd.DataFrame:
        """Return the areas under the TOC curve, with one-sided p-values."""
        estimates = map(self._ranking.estimate_rate, _RATE_TARGETS)
        return tabulate_estimates(
            map(Estimate.add_row_instability, estimates),
            pd.Index(_RATE_TARGETS, name="target"),
            two_sided=False,
        )

    def tabulate_toc(self) -> pd.DataFrame:
        """Return the TOC curve, with pointwise intervals and one-sided p-values."""
        estimates = map(self._ranking.estimate_toc, _TOC_FRACTIONS)
        return tabulate_estimates(
            map(Estimate.add_row_instability, estimates),
            pd.Index(_TOC_FRACTIONS, name="fraction"),
            two_sided=False,
        )

    @cached_property
    def _scores(self) -> FloatArray:
        return self.nuisance.compute_effect_scores(self.reference)[:, self.arm]

    @cached_property
    def _ranking(self) -> Ranking:
        data = self.nuisance.data
        priorities = data.sign * self.predictions
        return Ranking(data.sign * self._scores, priorities, data, self.folds)

    def _center_by_fold(self, values: FloatArray, folds: IntArray) -> FloatArray:
        weights = self.nuisance.data.relative_weights
        means = np.bincount(folds, weights * values) / np.bincount(folds, weights)
        return np.asarray(values - means[folds])
