"""Base classes of the built-in outcome models, and marginal likelihood tuning."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize
from scipy.linalg import blas, lapack

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.sandwich import Sandwich
from skitr.preprocessing.encoder import TableEncoder, make_array_encoder
from skitr.regressors.quantization import OutcomeScale, clip_and_quantize
from skitr.resampling.shortcuts import (
    CLOSED_FORM,
    JackknifeJob,
    LeaveOneOutScores,
    leave_out_blocks,
    tune_per_fold,
)
from skitr.utils.dataframes import take_rows
from skitr.utils.parallel import limit_blas_threads
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table

_ALLOCATOR_HINT_BYTES = 16_000_000


class Encoding(NamedTuple):
    """A fitted encoder and its clipped training matrix; models must not modify Z."""

    encoder: TableEncoder
    Z: FloatArray

    @classmethod
    def from_table(cls, X: Table) -> Self:
        """Fit the encoder to X."""
        encoder = make_array_encoder()
        return cls(encoder, clip_and_quantize(encoder.fit_transform(X)))


class BuiltInModel(ABC):
    """An outcome model of all arms, on encoded X and a standardized outcome."""

    # `TreatmentData.outcome_range`, and its z-scores. Pseudo-outcomes can exceed them.
    outcome_range: FloatArray | None = None
    limits: FloatArray | None = None

    def __init__(self, seed: int) -> None:
        self.seed = seed

    @abstractmethod
    def fit_encoded(self, Z: FloatArray, data: TreatmentData) -> None:
        """Fit to encoded covariates and a standardized outcome."""

    @abstractmethod
    def predict_encoded(self, Z: FloatArray) -> FloatArray:
        """Return the expected standardized outcome, of shape (n_samples, n_arms)."""

    def fit(self, X: Table | Encoding, data: TreatmentData) -> Self:
        """Fit to unencoded covariates, or to their shared `Encoding`."""
        with limit_blas_threads():
            self.fit_encoded(*self._fit_preprocessing(X, data))
        return self

    def predict(self, X: Table) -> FloatArray:
        """Return the expected outcome, of shape (n_samples, n_arms)."""
        with limit_blas_threads():
            z_scores = self.predict_encoded(self._encode_table(X))
        return self._scale.restore_units(z_scores)

    def score_leave_one_out(self, job: JackknifeJob) -> LeaveOneOutScores | None:
        """Approximate leave-one-out by refitting without each of 20 blocks."""
        return leave_out_blocks(job, self._fit_block_predictor)

    def _fit_block_predictor(self, job: JackknifeJob, train: BoolArray) -> Any:
        model = type(self)(self.seed)
        return model.fit(take_rows(job.X, train), job.data.take(train)).predict

    def _fit_preprocessing(
        self, X: Table | Encoding, data: TreatmentData
    ) -> tuple[FloatArray, TreatmentData]:
        self._encoder, Z = X if isinstance(X, Encoding) else Encoding.from_table(X)
        self._scale = OutcomeScale.from_outcome(data.outcome, data.normalized_weights)
        self.outcome_range = bounds = data.outcome_range
        self.limits = None if bounds is None else self._scale.compute_z_scores(bounds)
        return Z, self._standardize_outcome(data)

    def _encode_table(self, X: Table) -> FloatArray:
        return clip_and_quantize(self._encoder._transform_to_array(X))

    def _standardize_outcome(self, data: TreatmentData) -> TreatmentData:
        return replace(data, outcome=self._scale.compute_z_scores(data.outcome))


class BayesianModel(BuiltInModel):
    """A model whose posterior gives intervals; `fit_encoded` must set `sandwich`."""

    sandwich: Sandwich

    @property
    def max_effect(self) -> float:
        """The bound on the absolute effect that `outcome_range` implies."""
        bounds = self.outcome_range
        return np.inf if bounds is None else float(np.ptp(bounds))

    @abstractmethod
    def compute_effect_variance(self, Z: FloatArray, reference: int) -> FloatArray:
        """Return each standardized effect's posterior variance, a column per arm."""

    def compute_effect_margins(
        self, X: Table, reference: int, level: float
    ) -> FloatArray:
        """Return half the width of each effect's interval, in the outcome's units."""
        with limit_blas_threads():
            Z = self._encode_table(X)
            variances = self.compute_effect_variance(Z, reference)
        margins = self.sandwich.compute_margins(variances, reference, level, Z.shape[1])
        return self._scale.std * margins


class GaussianModel(BayesianModel):
    """A model that is a linear smoother once its hyperparameters are fixed."""

    @abstractmethod
    def tune_hyperparameters(self, Z: FloatArray, data: TreatmentData) -> None:
        """Select the hyperparameters by marginal likelihood."""

    @abstractmethod
    def predict_leave_one_out(
        self, Z: FloatArray, data: TreatmentData, rows: IntArray, paired: bool
    ) -> list[FloatArray]:
        """Predict each arm without each of `rows`, at the current hyperparameters.

        Each arm's array is (len(rows), 1) if `paired`, else (len(rows), len(Z)).
        """

    def score_leave_one_out(self, job: JackknifeJob) -> LeaveOneOutScores | None:
        """Tune without a row's fold, then leave out only that row, in closed form."""
        return tune_per_fold(job, self._score_fold)

    def _score_fold(
        self, job: JackknifeJob, train: BoolArray, rows: IntArray
    ) -> LeaveOneOutScores:
        model, X_train = type(self)(self.seed), take_rows(job.X, train)
        model.tune_hyperparameters(
            *model._fit_preprocessing(X_train, job.data.take(train))
        )
        Z, data = model._encode_table(job.X), model._standardize_outcome(job.data)
        by_arm = model.predict_leave_one_out(Z, data, rows, not job.predict_all_rows)
        restored = [model._scale.restore_units(scores) for scores in by_arm]
        return job.stack_scores(restored, CLOSED_FORM)


def compute_gaussian_loss(
    covariance: FloatArray, outcome: FloatArray
) -> tuple[float, FloatArray]:
    """Return the negative log likelihood, and twice its gradient in `covariance`.

    `covariance` is overwritten.
    """
    factor, info = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
    weights = lapack.dpotrs(factor, outcome, lower=True)[0]
    loss = outcome @ weights / 2 + np.log(factor.diagonal()).sum()
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    lower = blas.dsyr(-1, weights, lower=True, a=lower, overwrite_a=True)
    gradient = np.add(lower, lower.T, order="C")
    gradient.flat[:: len(gradient) + 1] /= 2
    return float(loss), gradient


def minimize_in_log_space(
    objective: Any, initial: FloatArray, low: Any, high: Any, max_iter: int
) -> FloatArray:
    """Minimize by L-BFGS-B over the logarithms of positive parameters."""
    # Freeing a block this large raises glibc's mmap threshold, so that iterations reuse
    # memory. Returning it to the system each time costs a quarter of the run time.
    np.empty(_ALLOCATOR_HINT_BYTES, dtype=np.uint8)
    result = optimize.minimize(
        lambda log_params: objective(np.exp(log_params)),
        np.log(initial),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(np.log(low), np.log(high)),
        options={"maxiter": max_iter, "maxfun": 2 * max_iter, "ftol": 1e-6},
    )
    return np.asarray(np.exp(result.x))
