"""A treatment rule's value as a mean loss."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.linear_model import BayesianRidge

from skitr.data.recommendations import predict_arm_indices
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.intervals import compute_corrected_interval
from skitr.inference.skewness import compute_skewness_of_sum
from skitr.inference.variance import compute_cluster_sums
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.resampling.cross_fitting import Fold
from skitr.resampling.folds import make_k_fold
from skitr.utils.fitting import fit_on_rows
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Table, Target


@dataclass(frozen=True, eq=False)
class TreatmentProblem(DecisionProblem):
    """A problem whose losses are negated AIPW scores."""

    measure = "value"
    model_noun = "rule"

    y: Target
    data: TreatmentData
    outcome_model: Estimator | None
    seed: int
    workers: Workers

    @property
    def loss_sign(self) -> float:
        """1 if lower outcomes are better, otherwise -1."""
        return -self.data.sign

    @cached_property
    def distribution(self) -> ReferenceDistribution:
        """The standard normal, or with groups Student's t."""
        return ReferenceDistribution.from_data(self.data)

    @cached_property
    def _aipw_scores(self) -> FloatArray:
        model = self.outcome_model
        if model is None:
            model = partial(_predict_rewards, self.encoding[1], self.data)
        cv = make_k_fold(self.data, self.seed)
        nuisance, _ = cross_fit_nuisance(
            model, self.X, self.y, self.data, cv=cv, workers=self.workers
        )
        return nuisance.compute_aipw_scores()

    def compute_losses(self, decisions: IntArray) -> FloatArray:
        """Return the negated AIPW scores."""
        return -self._aipw_scores[np.arange(len(self)), decisions]

    def predict_decisions(self, rule: Any, X: Table) -> IntArray:
        """Return the recommended arm indices."""
        return predict_arm_indices(rule, X, self.labels)

    def fit_clone(self, estimator: Estimator, rows: IntArray) -> Estimator:
        """Fit a clone; y contains the groups."""
        return fit_on_rows(estimator, self.X, self.y, rows)

    def compute_limit(self, side: int, level: float, mean: Any, variance: Any) -> Any:
        """Return the Wald limit."""
        critical_value = self.distribution.compute_critical_value(level)
        return mean + critical_value * np.sqrt(variance)

    def convert_interval(
        self, low: float, high: float, decisions: IntArray, level: float
    ) -> tuple[float, float]:
        """Also correct for few concordant samples, skewness and rare events."""
        critical_value = self.distribution.compute_critical_value(level)
        center = self.loss_sign * float((low + high) / 2)
        std_error = float((high - low) / (2 * critical_value))
        sums = compute_cluster_sums(self.compute_losses(decisions), self.groups)
        skewness = self.loss_sign * compute_skewness_of_sum(sums)
        nuisance = NuisanceEstimates(self.data)
        return compute_corrected_interval(
            center, std_error, critical_value, nuisance, decisions, skewness
        )


def _predict_rewards(Z: FloatArray, data: TreatmentData, fold: Fold) -> FloatArray:
    """Predict each arm's reward by Bayesian ridge, which needs no inner splits."""
    train, test = fold.train, ~fold.train
    n_arms, reward = len(data.arms), data.reward[train]

    def build_design(rows: BoolArray, arm: IntArray) -> FloatArray:
        dummies = np.eye(n_arms)[arm] - 1 / n_arms
        interactions = dummies[:, :, None] * Z[rows, None, :]
        return np.hstack([Z[rows], dummies, interactions.reshape(len(arm), -1)])

    center, scale = reward.mean(), reward.std() or 1.0
    design = build_design(train, data.arm[train])
    model = BayesianRidge().fit(design, (reward - center) / scale)
    designs = (build_design(test, np.full(test.sum(), arm)) for arm in range(n_arms))
    predictions = np.column_stack([each @ model.coef_ for each in designs])
    return np.asarray(center + scale * (predictions + model.intercept_))
