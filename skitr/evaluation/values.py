"""Cross-fitted AIPW values of several rules, and inference after selecting one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.estimate import Estimate
from skitr.inference.intervals import compute_corrected_interval
from skitr.inference.multiple_testing import compute_max_t_p_value
from skitr.inference.net_value import subtract_min_benefit
from skitr.inference.skewness import ResidualMoments, compute_skewness_of_sum
from skitr.utils.types import BoolArray, FloatArray, IntArray

# A row's residual counts if its arm is within this many residual SDs of the best.
_MAX_REGRET = 3.0
# Where several arms tie, all folds may select the same one by chance, which hides the
# selection. Without this deflation of the statistic, a 5% test rejects up to 6.3%. It
# is keyed by the number of folds, since more folds have more similar training sets.
_TIED_ARMS_DEFLATION = {5: 1.03, 10: 1.05}
# In standard errors. It leaves about 90% of the level to one rule against two others.
_SECONDARY_RULE_PENALTY = 1.0


@dataclass(frozen=True)
class CrossFitValues:
    """The values of learned and fixed rules on the same rows; higher is better.

    Attributes
    ----------
    learned, fixed : list of Estimate
        Of the rules, and of the fixed arms or sequences that they are compared with.
        They are net of any `min_benefit`.
    recommended : list of ndarray of shape (n_repeats, n_samples, ...)
        Each learned rule's out-of-fold arm indices.
    nuisance : NuisanceEstimates
        With outcome predictions (one stage), their residuals inform the skewness.
    n_folds : int
        The number of folds in each repeat.
    """

    learned: list[Estimate]
    fixed: list[Estimate]
    recommended: list[IntArray]
    nuisance: NuisanceEstimates
    n_folds: int

    @property
    def estimates(self) -> list[Estimate]:
        """The learned rules' values, then the fixed rules'."""
        return self.learned + self.fixed

    @cached_property
    def gross_estimates(self) -> list[Estimate]:
        """The `estimates`, without the subtraction of `min_benefit`."""
        data = self.nuisance.data
        fixed = [np.broadcast_to(arm, len(data)) for arm in range(len(self.fixed))]
        return [
            subtract_min_benefit(estimate, data, arms, -1)
            for estimate, arms in zip(
                self.estimates, self.recommended + fixed, strict=True
            )
        ]

    def compute_intervals(
        self, recommended: Sequence[IntArray], level: float, seed: int
    ) -> list[tuple[float, float]]:
        """Return simultaneous intervals for `gross_estimates`, in the user's sign.

        `recommended` has the arm indices of each, for the small-sample corrections.
        """
        nuisance, sign = self.nuisance, self.nuisance.data.sign
        estimates = self.gross_estimates
        cluster_sums = np.array([estimate.cluster_sums for estimate in estimates])
        distribution = estimates[0].distribution
        critical_value = distribution.compute_simultaneous_critical_value(
            cluster_sums, level, seed
        )
        skewness = sign * self._compute_skewness(cluster_sums)
        intervals = [
            compute_corrected_interval(
                sign * each.value, each.std_error, critical_value, nuisance, arms, skew
            )
            for each, arms, skew in zip(estimates, recommended, skewness, strict=True)
        ]
        if self._ungrouped_values is None:
            return intervals
        ungrouped = self._ungrouped_values.compute_intervals(recommended, level, seed)
        return [
            (min(first[0], second[0]), max(first[1], second[1]))
            for first, second in zip(intervals, ungrouped, strict=True)
        ]

    def compute_p_value(self, is_secondary: BoolArray, seed: int) -> float:
        """Test the null that some fixed rule is at least as good as every learned one.

        This is an intersection-union test, so its p-value is the largest of all.
        The learned rules marked in `is_secondary` get a smaller share of the level.
        """
        n_folds = 5 if self.n_folds <= 5 else 10
        deflation = _TIED_ARMS_DEFLATION[n_folds] if len(self.fixed) > 2 else 1.0
        p_value = max(
            compute_max_t_p_value(
                (estimate - fixed for estimate in self.learned),
                seed,
                max_skewness=self._compute_gain_skewness(arm),
                deflation=deflation,
                penalties=np.where(is_secondary, _SECONDARY_RULE_PENALTY, 0.0),
            )
            for arm, fixed in enumerate(self.fixed)
        )
        if self._ungrouped_values is None:
            return p_value
        return max(p_value, self._ungrouped_values.compute_p_value(is_secondary, seed))

    @cached_property
    def _ungrouped_values(self) -> CrossFitValues | None:
        """The values for independent rows, if there are too few groups to rely on."""
        if not any(estimate.has_few_groups for estimate in self.estimates):
            return None
        return replace(
            self,
            learned=[estimate.drop_groups() for estimate in self.learned],
            fixed=[estimate.drop_groups() for estimate in self.fixed],
            nuisance=self.nuisance.drop_groups(),
        )

    def _compute_skewness(self, cluster_sums: FloatArray) -> FloatArray:
        """Return each value's skewness: its own, or if larger, that pooled over arms.

        One of several arms has often not sampled the long tail that the others show.
        """
        own = np.array([*map(compute_skewness_of_sum, cluster_sums)])
        if self._moments is None or not (common := self._moments.common_skewness):
            return own
        rules = [*(arms[0] for arms in self.recommended), *np.arange(len(self.fixed))]
        weights = map(self.nuisance.compute_ipw_weights, rules)
        factors = np.array([*map(compute_skewness_of_sum, weights)])
        pooled = np.clip(common * factors, -1, 1)
        return np.where(np.abs(pooled) > np.abs(own), pooled, own)

    def _compute_gain_skewness(self, arm: int) -> FloatArray | float:
        """Return the skewness of each rule's gain over `arm`, from the residuals."""
        if self._moments is None:
            return 0.0
        compute_weights = self.nuisance.compute_ipw_weights
        fixed = compute_weights(np.array(arm))
        weights = (
            (compute_weights(arms) - fixed).mean(axis=0) for arms in self.recommended
        )
        return np.array([*map(self._moments.compute_skewness, weights)])

    @cached_property
    def _moments(self) -> ResidualMoments | None:
        data, predictions = self.nuisance.data, self.nuisance.outcome_predictions
        if predictions is None or not isinstance(data, TreatmentData):
            return None
        residuals = self.nuisance.compute_residuals()
        residuals[np.abs(residuals) <= data.tolerance] = 0
        # Rules rarely recommend an arm with high regret, and its residuals are mostly
        # the model's bias.
        regret = predictions.max(axis=1) - predictions[np.arange(len(data)), data.arm]
        mask = regret <= _MAX_REGRET * np.sqrt(np.square(residuals).mean())
        return ResidualMoments(data.arm, residuals, mask)
