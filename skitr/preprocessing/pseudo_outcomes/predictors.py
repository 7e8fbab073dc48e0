"""The numeric inputs of the censoring, event and missingness models."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from skitr.data.treatment_data import TreatmentData
from skitr.preprocessing.encoder import make_array_encoder
from skitr.utils.labels import find_label_indices
from skitr.utils.types import FloatArray, IntArray, Table


@dataclass(frozen=True)
class Predictors:
    """Encoded covariates, arms and strata; index -1 is unseen in training."""

    covariates: FloatArray
    arm: IntArray
    n_arms: int
    stratum: IntArray
    n_strata: int

    def __len__(self) -> int:
        return len(self.arm)

    def take(self, rows: IntArray | slice) -> Self:
        """Select rows, keeping the indices of arms and strata."""
        return replace(
            self,
            covariates=self.covariates[rows],
            arm=self.arm[rows],
            stratum=self.stratum[rows],
        )


class PredictorEncoder:
    """Encode any rows in terms of the training rows' columns, arms and strata."""

    def __init__(self, *, uses_covariates: bool) -> None:
        self.uses_covariates = uses_covariates

    def fit_transform(self, X: Table, data: TreatmentData) -> Predictors:
        """Learn the encoding from the training rows, and encode them."""
        self._arms = data.arms[np.unique(data.arm)]
        strata = np.empty(0, dtype=np.intp) if data.strata is None else data.strata
        self._strata = pd.Series(strata).value_counts().index  # Largest first.
        self._encoder = None
        if not self.uses_covariates:
            return self.transform(X, data)
        self._encoder = make_array_encoder()
        return self._assemble_predictors(self._encoder.fit_transform(X), data)

    def transform(self, X: Table, data: TreatmentData) -> Predictors:
        """Encode rows, matching their arms and strata by label."""
        if self._encoder is None:
            return self._assemble_predictors(np.zeros((len(data), 1)), data)
        return self._assemble_predictors(self._encoder.transform(X), data)

    def _assemble_predictors(
        self, covariates: FloatArray, data: TreatmentData
    ) -> Predictors:
        arm = find_label_indices(self._arms, data.arms)[data.arm]
        if data.strata is None:
            stratum = np.full(len(data), -1)
        else:
            stratum = self._strata.get_indexer(pd.Index(data.strata))
        return Predictors(covariates, arm, len(self._arms), stratum, len(self._strata))


def sample_rows(n_rows: int, max_rows: int, seed: int) -> IntArray:
    """Return sorted indices of all rows, or of a random sample of `max_rows`."""
    if n_rows <= max_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, max_rows, replace=False))
