"""Nuisance estimates, and the inverse probability weights and scores made from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skitr.data.multi_stage_data import MultiStageData, StageDecisionPoint
from skitr.data.outcomes.observation import Missingness
from skitr.data.policy import Policy, apply_policy, compute_concordance
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.utils.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class NuisanceEstimates:
    """A study's propensities and out-of-fold predictions.

    Every inverse probability weight (IPW) in skitr comes from `apply_weights`, and
    every augmented (AIPW) score from `compute_aipw_scores`. Neither has the sampling
    weights, which enter in `compute_ipw_weights` and `Estimate.from_scores`.

    Attributes
    ----------
    data : StudyData
        The observations, with the declared or cross-fitted propensities.
    outcome_predictions : ndarray of shape (n_samples, n_arms) or None
        Out-of-fold expected rewards of a single-stage study. Weights do not need them.
    """

    data: StudyData
    outcome_predictions: FloatArray | None = None

    def drop_groups(self) -> Self:
        """Return the same estimates for independent rows."""
        return replace(self, data=replace(self.data, groups=None))

    def take(self, rows: IntArray) -> Self:
        """Select rows, with the predictions that were cross-fitted on all of them."""
        return type(self)(self.data.take(rows), self._get_predictions()[0][rows])

    def apply_weights(self, values: Any) -> FloatArray:
        """Weight values, whose last axis is the rows, by the inverse propensity."""
        weighted: FloatArray = values / self.data.propensity
        return weighted

    def compute_ipw_weights(self, recommended: Policy) -> FloatArray:
        """Return the weight of each row that is concordant with a rule, otherwise 0.

        It is the relative sampling weight divided by the propensity. A stochastic
        policy multiplies it by its probability of the arm received.
        """
        weights = self.apply_weights(compute_concordance(self.data, recommended))
        return np.asarray(apply_sample_weights(weights, self.data))

    def compute_residuals(self) -> FloatArray:
        """Return each row's reward minus the prediction for the arm received."""
        predictions, received = self._get_predictions()
        if not isinstance(self.data.mechanism, Missingness):
            return self.data.reward - predictions[received]
        # These predictions replace the simpler regression inside the pseudo-outcome.
        residuals = self.data.restore_observed_outcome().reward - predictions[received]
        return self.data.observation_weight * residuals

    def compute_aipw_scores(self) -> FloatArray:
        """Return a doubly robust reward per row and arm, shape (n_samples, n_arms)."""
        predictions, received = self._get_predictions()
        scores = predictions.copy()
        scores[received] += self.apply_weights(self.compute_residuals())
        return scores

    def compute_rule_scores(self, recommended: Policy) -> FloatArray:
        """Return the AIPW scores of the recommended arms, in the same shape."""
        return apply_policy(self.compute_aipw_scores(), recommended)

    def compute_effect_scores(self, reference: int) -> FloatArray:
        """Return each arm's AIPW score minus that of the arm index `reference`.

        Their conditional mean is the CATE: in the user's units and sign, and not net of
        `min_benefit`. The shape is (n_samples, n_arms).
        """
        scores = self.compute_aipw_scores()
        if (min_benefit := self.data.min_benefit) is not None:
            scores += min_benefit
        return np.asarray(self.data.sign * (scores - scores[:, [reference]]))

    def _get_predictions(self) -> tuple[FloatArray, tuple[IntArray, IntArray]]:
        """Return the outcome predictions, and their index for the arms received."""
        assert self.outcome_predictions is not None
        assert isinstance(self.data, TreatmentData)
        return self.outcome_predictions, (np.arange(len(self.data)), self.data.arm)


def compute_sequential_scores(
    data: MultiStageData,
    score_point: Callable[[StageDecisionPoint, TreatmentData], FloatArray],
) -> FloatArray:
    """Return each row's total reward under a regime, by backward recursion.

    A decision point's outcome is its stage's outcome plus the later stages' score.
    `score_point` turns that into a score for the regime's arm at that point.
    """
    scores = np.zeros(len(data))
    for stage in reversed(range(len(data.design))):
        scores += data.sign * data.stage_outcomes[:, stage]
        for point in data.get_stage_points(stage):
            scores[point.rows] = score_point(point, data.get_point_data(point, scores))
    return scores
