"""The pseudo-outcome model, for any mechanism of censoring or missingness."""

from typing import Self

import numpy as np
from sklearn.utils import gen_batches

from skitr.data.outcomes.observation import Censoring
from skitr.data.treatment_data import TreatmentData
from skitr.preprocessing.pseudo_outcomes.censoring import CensoringTransformation
from skitr.preprocessing.pseudo_outcomes.hazards import BATCH_SIZE
from skitr.preprocessing.pseudo_outcomes.missingness import MissingnessTransformation
from skitr.preprocessing.pseudo_outcomes.predictors import PredictorEncoder
from skitr.utils.types import FloatArray, Table

_MIN_WEIGHT_LIMIT = 20.0


class PseudoOutcomeModel:
    """Replace a censored or missing outcome Y by a doubly robust pseudo-outcome Y*.

    E[Y* | X, arm] = E[Y | X, arm] if either the model of censoring or missingness, or
    that of the outcome, is correct.

    Inverse probability weights are truncated at the square root of the number of
    training rows, or at 20 if that is larger. They multiply only residuals, so this
    causes no bias where the outcome's model is correct.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fit(self, X: Table, data: TreatmentData) -> Self:
        """Fit the nuisance models; `data.outcome` is NaN where it is unobserved."""
        mechanism = data.mechanism
        assert mechanism is not None
        self._encoder = PredictorEncoder(uses_covariates=mechanism.uses_covariates)
        max_weight = max(_MIN_WEIGHT_LIMIT, len(data) ** 0.5)
        self._transformation = (
            CensoringTransformation(mechanism, self.seed, max_weight)
            if isinstance(mechanism, Censoring)
            else MissingnessTransformation(mechanism, self.seed, max_weight)
        )
        self._transformation.fit(self._encoder.fit_transform(X, data), data)
        return self

    def transform(self, X: Table, data: TreatmentData) -> tuple[FloatArray, FloatArray]:
        """Return Y*, and each observed row's inverse probability weight (else 0).

        The rows may be training rows or new ones. Y* has the user's units and sign.
        """
        predictors, result = self._encoder.transform(X, data), np.empty((2, len(data)))
        for rows in gen_batches(len(data), BATCH_SIZE):
            batch = predictors.take(rows), data.take(rows)
            result[:, rows] = self._transformation.transform(*batch)
        return result[0], np.where(np.isnan(data.outcome), 0.0, result[1])
