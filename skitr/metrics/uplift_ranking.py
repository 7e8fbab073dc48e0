"""The effect of treating the top of a ranking, as per-row scores."""

from dataclasses import replace
from typing import Literal

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.ranking import PriorityPath
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.utils.types import FloatArray

type Metric = Literal["qini", "auuc"]


class UpliftRanking:
    """Rows in decreasing order of their best arm's score minus the reference's.

    Each `compute_*_scores` method returns shape (n_samples,): the estimate, which is
    the weighted mean, plus its influence function. Higher is better.

    Parameters
    ----------
    data : TreatmentData
        With pseudo-outcomes, if the outcome is censored or missing.
    scores : ndarray of shape (n_samples, n_arms)
        The priority of each arm.
    reference : int
        The index of the arm that untreated rows get.
    """

    def __init__(self, data: TreatmentData, scores: FloatArray, reference: int) -> None:
        self.data, self.reference = data, reference
        self._nuisance = nuisance = _predict_arm_means(data)
        self._residuals = nuisance.compute_residuals()
        # Arms are the first axis, over which NumPy reduces much faster.
        rewards, scores = nuisance.compute_aipw_scores().T, scores.T
        treated = np.delete(np.arange(len(data.arms)), reference)
        effects, arm_scores = rewards[treated] - rewards[reference], scores[treated]
        best = arm_scores.max(axis=0)
        shares = np.zeros(scores.shape)
        shares[treated] = arm_scores == best
        shares /= shares.sum(axis=0)

        self.random_effect_scores = effects.mean(axis=0)
        self._path = PriorityPath(
            (shares[treated] * effects).sum(axis=0),
            best - scores[reference],
            data.sample_weight,
        )
        concordance = shares[data.arm, np.arange(len(data))], data.arm == reference
        self._ipw_weights = [nuisance.apply_weights(each) for each in concordance]

    def compute_area_scores(self, metric: Metric) -> FloatArray:
        """Return the scores of the AUUC; for "qini", minus that of random scores."""
        area = self._path.compute_area_scores(1.0)
        if metric == "qini":
            area -= self.random_effect_scores / 2
        # Each arm's weights have expectation 1, so they are control variates. Without
        # them the variance would count an imbalance of the arms that designs prevent.
        deviations = area - np.average(area, weights=self.data.sample_weight)
        totals = np.bincount(self.data.arm, apply_sample_weights(deviations, self.data))
        return area - self._nuisance.apply_weights(totals[self.data.arm] / len(area))

    def compute_uplift_scores(self, fraction: float) -> FloatArray:
        """Return the scores of the mean effect in the top `fraction` of rows.

        The IPW weights are normalized within those rows (the Hájek estimator), so with
        two arms and a constant propensity the estimate is their difference in means.
        """
        selected = self._path.count_selected(fraction)
        treated, control = (
            _compute_weighted_mean(self._residuals, weights * selected, self.data)
            * (1 - weights)
            for weights in self._ipw_weights
        )
        gains = self._path.compute_gain_scores(fraction)
        return np.asarray((gains + selected * (treated - control)) / fraction)

    def compute_top_weights(self, fraction: float) -> list[FloatArray]:
        """Return the IPW weights of the top `fraction`'s treated and control rows."""
        selected = apply_sample_weights(self._path.count_selected(fraction), self.data)
        return [weights * selected for weights in self._ipw_weights]

    def compute_mean(self, scores: FloatArray) -> float:
        """Return the estimate in `scores`, with rounding error counted as 0."""
        mean = float(np.average(scores, weights=self.data.sample_weight))
        return mean if abs(mean) > self.data.tolerance else 0.0


def _predict_arm_means(data: TreatmentData) -> NuisanceEstimates:
    """Predict each arm's Hájek mean, or the overall mean for an arm without rows."""
    # Constant predictions must not replace the regression inside a pseudo-outcome.
    nuisance = NuisanceEstimates(replace(data, observation=None))
    center = np.average(data.reward, weights=data.sample_weight)
    deviations = data.reward - center
    weights = (nuisance.apply_weights(data.arm == k) for k in range(len(data.arms)))
    means = [center + _compute_weighted_mean(deviations, w, data) for w in weights]
    predictions = np.broadcast_to(means, (len(data), len(means)))
    return replace(nuisance, outcome_predictions=predictions)


def _compute_weighted_mean(
    residuals: FloatArray, weights: FloatArray, data: TreatmentData
) -> float:
    """Return the mean under `weights` times the sampling weights; 0 if all are 0."""
    weights = apply_sample_weights(weights, data)
    return float((weights * residuals).sum() / (weights.sum() or 1))
