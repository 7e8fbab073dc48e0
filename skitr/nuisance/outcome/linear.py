"""Bayesian ridge regression with shared and arm-specific coefficients.

Intercepts and coefficients each have a shared and an arm-specific prior variance, tuned
with the noise by marginal likelihood. The model is invariant to rotations of an arm's
rows, so each arm is first compressed to about as many rows as columns. Rows are
scaled by the square roots of their weights.
"""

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
from skitr.regressors.downdate import (
    Cholesky,
    add_intercept,
    downdate_linear_fit,
    factorize_kernel,
)
from skitr.resampling.regressor_shortcuts import apply_model_weights
from skitr.utils.types import FloatArray, IntArray

_MAX_COMPRESSED_ROWS = 5_000
_MAX_ITER = 30
_BATCH_SIZE = 2_000


class LinearModel(GaussianModel):
    """Shared and arm-specific linear effects, with empirical Bayes shrinkage."""

    def fit_encoded(self, Z: FloatArray, data: TreatmentData) -> None:
        """Tune and fit on the compressed rows."""
        compressed = self._compress_rows(Z, data)
        self._optimize_variances(*compressed, data.likelihood_weights.sum())
        self._solve_coef(*compressed)
        self._compressed = compressed
        fitted = self.predict_encoded(Z)[np.arange(len(Z)), data.arm]
        self.sandwich = Sandwich.from_residuals(data, data.outcome - fitted)

    def tune_hyperparameters(self, Z: FloatArray, data: TreatmentData) -> None:
        """Select the variances."""
        n_rows = data.likelihood_weights.sum()
        self._optimize_variances(*self._compress_rows(Z, data), n_rows)

    def predict_encoded(self, Z: FloatArray) -> FloatArray:
        """Return the posterior mean, of shape (n_samples, n_arms)."""
        batches = gen_batches(len(Z), _BATCH_SIZE)
        return np.vstack([_make_design(Z[rows]) @ self._coef for rows in batches])

    def compute_effect_variance(self, Z: FloatArray, reference: int) -> FloatArray:
        """Return each effect's prior variance, minus the part that the data explain."""
        factor, covariances = self._factorize_kernel(*self._compressed[:2])
        variances = np.empty((len(Z), len(covariances)))
        for arm, covariance in enumerate(covariances):
            contrast = covariance - covariances[reference]
            whitened = linalg.solve_triangular(factor[0], contrast, lower=True)
            for rows in gen_batches(len(Z), _BATCH_SIZE):
                design = _make_design(Z[rows])
                prior = 2 * (arm != reference) * np.square(design) @ self._specific
                variances[rows, arm] = prior - np.square(design @ whitened.T).sum(
                    axis=1
                )
        return variances

    def predict_leave_one_out(
        self, Z: FloatArray, data: TreatmentData, rows: IntArray, paired: bool
    ) -> list[FloatArray]:
        """Return each arm's posterior mean without each of `rows`."""
        factor, covariances = self._solve_coef(*self._compress_rows(Z, data))
        whitened = [linalg.solve_triangular(factor, c, lower=True) for c in covariances]
        scale = np.sqrt(data.likelihood_weights[rows])
        design, arm = scale[:, None] * _make_design(Z[rows]), data.arm[rows]
        explained = np.empty((len(rows), len(factor)))
        for k, cov in enumerate(whitened):
            explained[arm == k] = design[arm == k] @ cov.T
        # d(coef) / d(outcome) is their posterior covariance over the noise variance.
        prior = self._compute_cross_covariance(design, arm, len(covariances))
        influences = (np.array(prior) - explained @ np.array(whitened)) / self._noise
        observed = arm, np.arange(len(rows))
        leverage = np.einsum("ij,ij->i", influences[observed], design)
        residual = scale * data.outcome[rows] - (design @ self._coef).T[observed]
        points = _make_design(Z[rows] if paired else Z)
        downdated = (
            downdate_linear_fit(coef, influence, leverage, residual)
            for coef, influence in zip(self._coef.T, influences, strict=True)
        )
        return [apply_model_weights(coef, points, paired) for coef in downdated]

    def _compute_cross_covariance(
        self, design: FloatArray, arm: IntArray, n_arms: int
    ) -> list[FloatArray]:
        """Return the prior covariance of each row with each arm's coefficients."""
        masks = (arm == k for k in range(n_arms))
        return [design * (self._shared + np.outer(m, self._specific)) for m in masks]

    def _compress_rows(
        self, Z: FloatArray, data: TreatmentData
    ) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return a design, arm and outcome with fewer rows and the same likelihood."""
        # The intercept and the outcome are columns too.
        width = Z.shape[1] + 2
        sizes = np.minimum(np.bincount(data.arm), width)
        if sizes.sum() > _MAX_COMPRESSED_ROWS:
            raise ValueError(
                f"X encodes to {Z.shape[1]:,} columns. Above {_MAX_COMPRESSED_ROWS:,} "
                f"rows, columns times arms must not exceed {_MAX_COMPRESSED_ROWS:,}. "
                "Select columns first, or supply an estimator, as in QLearner(Ridge())."
            )
        blocks: list[FloatArray] = []
        scale = np.sqrt(data.likelihood_weights)[:, None]
        for arm in range(len(sizes)):
            arm_rows = np.flatnonzero(data.arm == arm)
            batches = (
                np.column_stack([_make_design(Z[rows]), data.outcome[rows]])
                * scale[rows]
                for rows in np.array_split(arm_rows, 1 + len(arm_rows) // _BATCH_SIZE)
            )
            if len(arm_rows) <= width:
                blocks += batches
            else:
                spectrum, basis = linalg.eigh(sum(batch.T @ batch for batch in batches))
                blocks.append((basis * np.sqrt(np.clip(spectrum, 0, None))).T)
        stacked = np.vstack(blocks)
        return stacked[:, :-1], np.repeat(np.arange(len(sizes)), sizes), stacked[:, -1]

    def _optimize_variances(
        self, design: FloatArray, arm: IntArray, outcome: FloatArray, n_rows: float
    ) -> None:
        ones, columns = design[:, :1], design[:, 1:]
        kernels = np.stack([ones @ ones.T, columns @ columns.T])
        same_arm = arm[:, None] == arm
        # The rows that the rotation set to zero still enter the noise likelihood.
        # With weights, n_rows is the effective sample size, so this can be negative.
        n_zero_rows = n_rows - len(outcome)

        def compute_objective(variances: FloatArray) -> tuple[float, FloatArray]:
            """Return the loss, and its gradient in log(variances)."""
            shared, specific = np.tensordot(variances[:-1].reshape(2, 2), kernels, 1)
            covariance = shared + specific * same_arm
            covariance.flat[:: len(outcome) + 1] += variances[-1]
            loss, outer_gradient = compute_gaussian_loss(covariance, outcome)
            stacked = np.stack([outer_gradient, outer_gradient * same_arm])
            partials = np.tensordot(stacked, kernels, ((1, 2), (1, 2)))
            gradient = variances * np.append(partials, outer_gradient.trace()) / 2
            gradient[-1] += n_zero_rows / 2
            return loss + n_zero_rows * float(np.log(variances[-1])) / 2, gradient

        # Shared intercept and coefficients, arm-specific ones, and noise.
        initial = np.array([0.2, 0.2, 0.03, 0.03, 0.5])
        low = np.array([1e-8, 1e-8, 1e-8, 1e-8, 1e-4])
        tuned = minimize_in_log_space(compute_objective, initial, low, 100, _MAX_ITER)
        widths = [1, columns.shape[1]]
        self._shared, self._specific = tuned[:-1].reshape(2, 2).repeat(widths, 1)
        self._noise = float(tuned[-1])

    def _solve_coef(
        self, design: FloatArray, arm: IntArray, outcome: FloatArray
    ) -> tuple[FloatArray, list[FloatArray]]:
        """Fit; return the kernel's Cholesky factor and the prior cross-covariances."""
        factor, covariances = self._factorize_kernel(design, arm)
        weights = linalg.cho_solve(factor, outcome, check_finite=False)
        self._coef = np.column_stack([weights @ cov for cov in covariances])
        return factor[0], covariances

    def _factorize_kernel(
        self, design: FloatArray, arm: IntArray
    ) -> tuple[Cholesky, list[FloatArray]]:
        covariances = self._compute_cross_covariance(design, arm, arm[-1] + 1)
        kernel = np.vstack([design[arm == k] @ c.T for k, c in enumerate(covariances)])
        return factorize_kernel(kernel, self._noise), covariances


def _make_design(Z: FloatArray) -> FloatArray:
    """Return ones, then the covariates scaled to a row norm of about 1."""
    return add_intercept(Z / np.sqrt(Z.shape[1]))
