"""The doubly robust transformation of an outcome that is missing at random."""

from typing import Self

import numpy as np

from skitr.data.outcomes.observation import Missingness
from skitr.data.treatment_data import TreatmentData
from skitr.preprocessing.pseudo_outcomes.glm import PenalizedGLM
from skitr.preprocessing.pseudo_outcomes.hazards import FollowUp, fit_hazard
from skitr.preprocessing.pseudo_outcomes.predictors import Predictors
from skitr.utils.types import FloatArray


class MissingnessTransformation:
    """Y* = m + R (Y - m) / r. Missingness is a hazard with a single step."""

    def __init__(self, mechanism: Missingness, seed: int, max_weight: float) -> None:
        self.mechanism = mechanism
        self.seed = seed
        self.max_weight = max_weight

    def fit(self, predictors: Predictors, data: TreatmentData) -> Self:
        """Fit r and m; `data.outcome` is NaN where it is missing."""
        outcome, weight = data.outcome, data.likelihood_weights
        is_missing = np.isnan(outcome)
        observed = np.flatnonzero(~is_missing)
        if not len(observed):
            raise ValueError(
                f"The outcome is missing in all {len(outcome)} training rows, so it "
                "cannot be modeled. Use more rows, or more folds."
            )
        follow_up = FollowUp(1, np.where(is_missing, 0, 1), is_missing, weight)
        self._missingness = fit_hazard(
            self.mechanism.missingness_model, predictors, follow_up, self.seed
        )
        values = outcome[observed]
        self._center, self._scale = values.mean(), values.std() or 1.0
        self._range = values.min(), values.max()
        self._regression = PenalizedGLM(self.seed, is_logistic=False).fit(
            predictors.take(observed),
            (values[:, None] - self._center) / self._scale,
            weight[observed, None],
        )
        return self

    def transform(
        self, predictors: Predictors, data: TreatmentData
    ) -> tuple[FloatArray, FloatArray]:
        """Return Y* and 1 / r per row."""
        outcome, predicted = data.outcome, self._predict_outcome(predictors)
        odds = self._missingness.predict_odds(predictors)[:, 0]
        odds = np.minimum(odds, self.max_weight - 1)
        corrected = outcome + odds * (outcome - predicted)
        return np.where(np.isnan(outcome), predicted, corrected), 1 + odds

    def _predict_outcome(self, predictors: Predictors) -> FloatArray:
        z_scores = self._regression.predict(predictors)[:, 0]
        return np.asarray(np.clip(self._center + self._scale * z_scores, *self._range))
