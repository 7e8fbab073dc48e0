"""The nuisance models of the outcome, from which residuals are computed.

Each predicts rewards of shape (n_samples, n_arms) from a subset of the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import gen_batches

from skitr.data.treatment_data import TreatmentData
from skitr.regressors.quantization import clip_extremes
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import JackknifeJob
from skitr.rules.residual_weighted import kernels
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import fit_on_rows
from skitr.utils.isolation import call_isolated
from skitr.utils.types import Estimator, FloatArray, IntArray, Table, Target

MAX_COLUMNS = 2_000
# Relative to the largest eigenvalue. The first shrinks the coefficients to about 0.
_PENALTIES = np.logspace(3, -6, 19)[:, None]
_N_LANDMARKS = 150
_N_KERNEL_FEATURES = 60
# The norm of a row's linear features; that of its kernel features is below 1.
_LINEAR_NORM = 0.35
_CELLS_PER_BATCH = 20_000_000

type OutcomeModel = RidgeOutcomeModel | QLearnerOutcomeModel


@dataclass(frozen=True)
class RidgeOutcomeModel:
    """The default: ridge regression with shared and arm-specific coefficients."""

    design: FloatArray
    data: TreatmentData

    def select_rows(self, rows: IntArray) -> RidgeOutcomeModel:
        """Return the model of a subset of the rows."""
        return RidgeOutcomeModel(self.design[rows], self.data.take(rows))

    def predict_rewards(self, train: IntArray) -> FloatArray:
        """Fit on `train`, and predict all rows."""
        data = self.data.take(train)
        arm, n_arms, weights = data.arm, len(data.arms), data.normalized_weights
        arm_rows = [train[arm == k] for k in range(n_arms)]
        blocks = [self.design[rows, 1:] for rows in arm_rows]
        targets = [self.data.reward[rows] for rows in arm_rows]
        centers, means = np.empty((n_arms, blocks[0].shape[1])), np.empty(n_arms)
        sizes = np.bincount(arm, weights, n_arms).tolist()
        for k in range(n_arms):
            arm_weights = None if weights is None else weights[arm == k]
            centers[k] = np.average(blocks[k], axis=0, weights=arm_weights)
            means[k] = np.average(targets[k], weights=arm_weights)
            blocks[k] -= centers[k]
            targets[k] -= means[k]
            if arm_weights is not None:
                blocks[k] *= np.sqrt(arm_weights)[:, None]
                targets[k] *= np.sqrt(arm_weights)
        shared = _fit_ridge(
            np.vstack(blocks), np.concatenate(targets), sum(sizes) - n_arms
        )
        coefs = shared + [
            _fit_ridge(block, target - block @ shared, size - 1)
            for block, target, size in zip(blocks, targets, sizes, strict=True)
        ]
        intercepts = means - (coefs * centers).sum(axis=1)
        return self.design @ np.vstack([intercepts, coefs.T])

    def iter_leave_one_out(
        self, job: JackknifeJob, rows: IntArray
    ) -> Iterator[FloatArray]:
        """Yield `predict_rewards` with each of `rows` left out."""
        for row in rows:
            yield self.predict_rewards(np.delete(np.arange(len(self.data)), row))


@dataclass(frozen=True)
class QLearnerOutcomeModel:
    """A Q-learner around the user's estimator, which receives X unencoded."""

    learner: Estimator
    X: Table
    y: Target

    def select_rows(self, rows: IntArray) -> QLearnerOutcomeModel:
        """Return the model of a subset of the rows."""
        return QLearnerOutcomeModel(self.learner, take_rows(self.X, rows), self.y[rows])

    def predict_rewards(self, train: IntArray) -> FloatArray:
        """Fit on `train`, and predict all rows."""
        fitted = fit_on_rows(self.learner, self.X, self.y, train)
        return np.asarray(call_isolated(fitted, "decision_function", self.X))

    def iter_leave_one_out(
        self, job: JackknifeJob, rows: IntArray
    ) -> Iterator[FloatArray]:
        """Yield `predict_rewards` with each of `rows` left out, by shortcut if any."""
        n_rows = len(self.y)
        batch_size = max(_CELLS_PER_BATCH // (n_rows * len(job.data.arms)), 1)
        for batch in gen_batches(len(rows), batch_size):
            inner = job.make_inner_job(self.X, rows[batch])
            result = try_shortcut(self.learner, replace(inner, predict_all_rows=True))
            for k, row in enumerate(inner.rows):
                if result is None or np.isnan(result.scores[k]).any():
                    yield self.predict_rewards(np.delete(np.arange(n_rows), row))
                else:
                    yield result.scores[k]


def make_ridge_design(Z: FloatArray, seed: int, *, nonlinear: bool) -> FloatArray:
    """Return an intercept column, kernel features if `nonlinear`, and Z."""
    if min(Z.shape) > MAX_COLUMNS:
        raise ValueError(
            f"X encodes to {Z.shape[1]:,} columns. Above {MAX_COLUMNS:,} rows, the "
            f"default outcome model accepts {MAX_COLUMNS:,}. Select columns first, or "
            "supply a model, as in ResidualWeightedLearner(estimator=Ridge())."
        )
    if not nonlinear:
        return kernels.LinearBasis().compute_features(clip_extremes(Z))
    gamma = kernels.compute_default_gamma(Z)
    kernel = kernels.GaussianKernel(np.full(Z.shape[1], gamma / 2))
    basis = kernels.KernelBasis(kernel, Z, seed, _N_LANDMARKS, _N_KERNEL_FEATURES)
    linear = _LINEAR_NORM * np.sqrt(2 * gamma) * clip_extremes(Z)
    return np.hstack([basis.compute_features(Z), linear])


def _fit_ridge(
    A: FloatArray, target: FloatArray, degrees_of_freedom: float
) -> FloatArray:
    """Fit centered data, with the penalty that maximizes the marginal likelihood."""
    is_dual = A.shape[1] > len(A)
    spectrum, vectors = np.linalg.eigh(A @ A.T if is_dual else A.T @ A)
    total = target @ target
    if not (total > 0 and spectrum[-1] > 1e-12):
        return np.zeros(A.shape[1])
    penalties = _PENALTIES * spectrum[-1]
    rotated = (target if is_dual else target @ A) @ vectors
    solutions = rotated / (spectrum + penalties)
    unexplained = total - solutions @ (rotated * spectrum if is_dual else rotated)
    loss = degrees_of_freedom * np.log(np.maximum(unexplained / total, 1e-12))
    loss += np.log1p(spectrum / penalties).sum(axis=1)
    coef: FloatArray = vectors @ solutions[loss.argmin()]
    return coef @ A if is_dual else coef
