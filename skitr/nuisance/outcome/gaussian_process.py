"""One Gaussian process over all arms.

The kernel has a shared prognostic component and an arm-specific one. Each is the sum of
a constant, a linear kernel and an RBF kernel with automatic relevance determination.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils import gen_batches

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.built_in import (
    GaussianModel,
    compute_gaussian_loss,
    minimize_in_log_space,
)
from skitr.nuisance.outcome.sandwich import Sandwich
from skitr.nuisance.outcome.supplied import MAX_KERNEL_ROWS
from skitr.regressors.downdate import Cholesky, downdate_kernel_fit, factorize_kernel
from skitr.regressors.gaussian_kernel import (
    compute_gaussian_kernel,
    compute_scale_gradient,
)
from skitr.resampling.folds import assign_stratified_folds
from skitr.resampling.regressor_shortcuts import apply_model_weights
from skitr.utils.types import FloatArray, IntArray

# Tuning treats random blocks of this many rows as independent, so its cost is linear.
_BLOCK_SIZE = 500
_MAX_ITER = 40
_BATCH_SIZE = 1_000
# The L1 penalty on relevances, in log likelihood: it removes irrelevant covariates.
_RELEVANCE_PENALTY = 3.0


@dataclass(frozen=True)
class Kernel:
    """One component of the covariance, with params (c, l, s, *relevances).

    k(x, z) = c + l * x'z / p + s * exp(-sum(relevances * (x - z)**2))
    """

    params: FloatArray

    def compute_kernel(self, A: FloatArray, B: FloatArray) -> FloatArray:
        """Return the covariance of each row of A with each row of B."""
        return self.add_linear_kernel(self.compute_rbf(A, B), A, B)

    def compute_diagonal(self, Z: FloatArray) -> FloatArray:
        """Return the variance at each row of Z."""
        constant, linear, rbf = self.params[:3]
        return np.asarray(constant + linear * np.square(Z).mean(axis=1) + rbf)

    def compute_rbf(self, A: FloatArray, B: FloatArray) -> FloatArray:
        """Return only the RBF term."""
        return compute_gaussian_kernel(A, B, self.params[3:], self.params[2])

    def add_linear_kernel(
        self, rbf: FloatArray, A: FloatArray, B: FloatArray
    ) -> FloatArray:
        """Return the full kernel, given its RBF term."""
        constant, linear = self.params[:2]
        kernel: FloatArray = (linear / A.shape[1] * A) @ B.T
        kernel += rbf
        kernel += constant
        return kernel

    def compute_gradient(
        self, Z: FloatArray, rbf: FloatArray, outer_gradient: FloatArray
    ) -> FloatArray:
        """Return the gradient of the loss in log(params). `rbf` is overwritten."""
        constant, linear = self.params[:2]
        weighted = np.multiply(outer_gradient, rbf, out=rbf)
        variances = [
            constant * outer_gradient.sum(),
            linear / Z.shape[1] * np.vdot(Z, outer_gradient @ Z),
            weighted.sum(),
        ]
        relevances = self.params[3:] * compute_scale_gradient(Z, Z, weighted)
        return np.divide([*variances, *relevances], 2)


class GaussianProcessModel(GaussianModel):
    """A shared and an arm-specific Gaussian process, tuned by marginal likelihood."""

    def tune_hyperparameters(self, Z: FloatArray, data: TreatmentData) -> None:
        """Select the variances and relevances."""
        if len(Z) > MAX_KERNEL_ROWS:
            raise ValueError(
                f"The Gaussian process is limited to {MAX_KERNEL_ROWS:,} rows; X has "
                f"{len(Z):,}. QLearner() without an estimator has no row limit."
            )
        n_blocks, p = -(-len(Z) // _BLOCK_SIZE), Z.shape[1]
        rng = np.random.RandomState(self.seed)
        block = assign_stratified_folds(data.arm, n_blocks, rng)
        by_arm = np.argsort(data.arm, kind="stable")
        blocks = [by_arm[block[by_arm] == k] for k in range(n_blocks)]
        columns = Z, data.arm, data.outcome, data.likelihood_weights
        datasets = [tuple(column[rows] for column in columns) for rows in blocks]

        initial = np.array([0.1, 0.1, 0.5, *[0.3 / p] * p] * 2 + [0.3])
        low = np.array([1e-6] * (2 * p + 6) + [1e-4])
        high = np.array([10, 10, 100, *[20] * p] * 2 + [10])
        objective = partial(_compute_objective, datasets)
        params = minimize_in_log_space(objective, initial, low, high, _MAX_ITER)
        self.shared, self.specific, self._noise = _unpack_params(params)

    def fit_encoded(self, Z: FloatArray, data: TreatmentData) -> None:
        """Tune the hyperparameters, then solve for the dual coefficients."""
        self.tune_hyperparameters(Z, data)
        self._store_rows(Z, data)
        factor = self._factorize_kernel()
        self._dual_coef = linalg.cho_solve(factor, data.outcome, check_finite=False)
        self.sandwich = Sandwich.from_residuals(data, self._row_noise * self._dual_coef)

    def predict_encoded(self, Z: FloatArray) -> FloatArray:
        """Return the posterior mean, of shape (n_samples, n_arms)."""
        predicted = np.empty((len(Z), len(self._arm_rows)))
        for batch in gen_batches(len(Z), _BATCH_SIZE):
            shared = self.shared.compute_kernel(Z[batch], self._Z) @ self._dual_coef
            for arm, rows in enumerate(self._arm_rows):
                kernel = self.specific.compute_kernel(Z[batch], self._Z[rows])
                predicted[batch, arm] = shared + kernel @ self._dual_coef[rows]
        return predicted

    def compute_effect_variance(self, Z: FloatArray, reference: int) -> FloatArray:
        """Return each effect's prior variance, minus the part that the data explain."""
        # Recomputed, since storing it would make the model quadratic in the rows.
        lower, n_arms = self._factorize_kernel()[0], len(self._arm_rows)
        variances = np.zeros((len(Z), n_arms))
        for batch in gen_batches(len(Z), _BATCH_SIZE):
            kernel = self.specific.compute_kernel(self._Z, Z[batch])
            prior = 2 * self.specific.compute_diagonal(Z[batch])
            for arm in np.delete(np.arange(n_arms), reference):
                signs = np.zeros((len(kernel), 1))
                signs[self._arm_rows[arm]], signs[self._arm_rows[reference]] = 1, -1
                whitened = linalg.solve_triangular(lower, signs * kernel, lower=True)
                variances[batch, arm] = prior - np.square(whitened).sum(axis=0)
        return variances

    def predict_leave_one_out(
        self, Z: FloatArray, data: TreatmentData, rows: IntArray, paired: bool
    ) -> list[FloatArray]:
        """Return each arm's posterior mean without each of `rows`."""
        self._store_rows(Z, data)
        factor = self._factorize_kernel()
        weights = downdate_kernel_fit(factor, self._row_noise, data.outcome, rows)
        points = Z[rows] if paired else Z
        apply_weights = partial(apply_model_weights, paired=paired)
        shared = apply_weights(weights, self.shared.compute_kernel(points, Z))
        compute_specific = partial(self.specific.compute_kernel, points)
        return [
            shared + apply_weights(weights[:, idx], compute_specific(Z[idx]))
            for idx in self._arm_rows
        ]

    def _store_rows(self, Z: FloatArray, data: TreatmentData) -> None:
        self._Z = Z
        self._arm_rows = [np.flatnonzero(data.arm == k) for k in range(len(data.arms))]
        self._row_noise = self._noise / data.likelihood_weights

    def _factorize_kernel(self) -> Cholesky:
        Z = self._Z
        kernel = self.shared.compute_kernel(Z, Z)
        for rows in self._arm_rows:
            kernel[np.ix_(rows, rows)] += self.specific.compute_kernel(Z[rows], Z[rows])
        return factorize_kernel(kernel, self._row_noise)


def _unpack_params(params: FloatArray) -> tuple[Kernel, Kernel, float]:
    shared, specific = np.split(params[:-1], 2)
    return Kernel(shared), Kernel(specific), float(params[-1])


def _compute_objective(
    blocks: list[tuple[Any, ...]], params: FloatArray
) -> tuple[float, FloatArray]:
    """Return the penalized loss, and its gradient in log(params)."""
    half = len(params) // 2
    # A penalty that is linear in a parameter equals its derivative in log space.
    gradient = _RELEVANCE_PENALTY * params
    gradient[:3] = gradient[half : half + 3] = gradient[-1] = 0
    loss = float(gradient.sum())
    for block in blocks:
        block_loss, block_gradient = _compute_block_loss(params, *block)
        loss += block_loss
        gradient += block_gradient
    return loss, gradient


def _compute_block_loss(
    params: FloatArray,
    Z: FloatArray,
    arm: IntArray,
    outcome: FloatArray,
    weights: FloatArray,
) -> tuple[float, FloatArray]:
    """Return the loss and gradient of one block, whose rows are sorted by arm."""
    shared, specific, noise = _unpack_params(params)
    offsets = [0, *(np.flatnonzero(np.diff(arm)) + 1), len(arm)]
    arm_slices = [slice(start, stop) for start, stop in pairwise(offsets)]
    shared_rbf = shared.compute_rbf(Z, Z)
    specific_rbfs = [specific.compute_rbf(Z[rows], Z[rows]) for rows in arm_slices]
    covariance = shared.add_linear_kernel(shared_rbf, Z, Z)
    for rows, rbf in zip(arm_slices, specific_rbfs, strict=True):
        covariance[rows, rows] += specific.add_linear_kernel(rbf, Z[rows], Z[rows])
    covariance.flat[:: len(Z) + 1] += noise / weights

    loss, outer_gradient = compute_gaussian_loss(covariance, outcome)
    specific_gradients = [
        specific.compute_gradient(Z[rows], rbf, outer_gradient[rows, rows])
        for rows, rbf in zip(arm_slices, specific_rbfs, strict=True)
    ]
    shared_gradient = shared.compute_gradient(Z, shared_rbf, outer_gradient)
    specific_gradient = np.sum(specific_gradients, axis=0)
    # A row's likelihood to the power w is that of the variance noise / w, times
    # noise ** ((1 - w) / 2).
    excess_weight = float(weights.sum()) - len(Z)
    loss += excess_weight * float(np.log(noise)) / 2
    trace = (outer_gradient.diagonal() / weights).sum()
    noise_gradient = (noise * trace + excess_weight) / 2
    return loss, np.concatenate([shared_gradient, specific_gradient, [noise_gradient]])
