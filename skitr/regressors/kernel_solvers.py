"""Kernel ridge solvers, exact and low-rank, with an unpenalized intercept."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from sklearn.utils import gen_batches

from skitr.regressors.downdate import (
    Cholesky,
    add_intercept,
    downdate_linear_fit,
    factorize_kernel,
)
from skitr.regressors.gaussian_kernel import compute_gaussian_kernel
from skitr.resampling.regressor_shortcuts import apply_model_weights
from skitr.utils.types import FloatArray, IntArray

_MAX_EXACT_ROWS = 4_000
_MAX_LANDMARKS = 1_000
_N_CANDIDATES = 2_500
# Landmarks are added until no candidate's residual variance exceeds this.
_PIVOT_TOLERANCE = 1e-8
_BATCH_SIZE = 1_000

# The signature of LeaveOneOutModels.predict, for encoded rows.
type LeaveOneOutPredictor = Callable[[FloatArray, bool], FloatArray]


class KernelSolver(ABC):
    """Fits an intercept plus Gaussian basis functions centered at training rows."""

    centers: FloatArray
    # The intercept, followed by the dual coefficient of each center.
    coef: FloatArray

    def __init__(self, scales: FloatArray, penalty: float) -> None:
        self.scales = scales
        self.penalty = penalty

    @abstractmethod
    def fit(self, Z: FloatArray, y: FloatArray, weights: FloatArray) -> object:
        """Minimize the weighted squared error plus the penalty."""

    @abstractmethod
    def fit_leave_one_out(
        self, Z: FloatArray, y: FloatArray, rows: IntArray
    ) -> LeaveOneOutPredictor:
        """Fit with equal weights, and downdate the fit for each of `rows`."""

    def predict(self, Z: FloatArray) -> FloatArray:
        """Return the fitted function at each row."""
        batches = gen_batches(len(Z), _BATCH_SIZE)
        terms = [self._compute_kernel(Z[rows]) @ self.coef[1:] for rows in batches]
        return np.asarray(self.coef[0] + np.concatenate(terms))

    def _compute_kernel(self, Z: FloatArray) -> FloatArray:
        return compute_gaussian_kernel(Z, self.centers, self.scales)


class ExactSolver(KernelSolver):
    """Uses every training row as a center."""

    def fit(self, Z: FloatArray, y: FloatArray, weights: FloatArray) -> Cholesky:
        """Fit, and return the Cholesky factor, which is too large to keep."""
        self.centers = Z
        factor = factorize_kernel(self._compute_kernel(Z), self.penalty / weights)
        self.coef = _solve_with_intercept(factor, y[:, None])[0]
        return factor

    def fit_leave_one_out(
        self, Z: FloatArray, y: FloatArray, rows: IntArray
    ) -> LeaveOneOutPredictor:
        """Fit with equal weights, and downdate the fit for each of `rows`."""
        factor = self.fit(Z, y, np.ones(len(Z)))
        jacobian = _solve_with_intercept(factor, np.arange(len(Z))[:, None] == rows)
        leverage = 1 - self.penalty * jacobian[np.arange(len(rows)), 1 + rows]
        residual = self.penalty * self.coef[1 + rows]
        loo_coef = downdate_linear_fit(self.coef, jacobian, leverage, residual)
        return lambda Z_new, paired: apply_model_weights(
            loo_coef, add_intercept(self._compute_kernel(Z_new)), paired
        )


def _solve_with_intercept(factor: Cholesky, Y: FloatArray) -> FloatArray:
    """Return coefficients of shape (n_outputs, 1 + n_rows) for the columns of Y."""
    solved = linalg.cho_solve(factor, add_intercept(Y), check_finite=False)
    totals = solved.sum(axis=0)
    intercepts = totals[1:] / totals[0]
    dual_coef = solved[:, 1:].T - np.outer(intercepts, solved[:, 0])
    return np.column_stack([intercepts, dual_coef])


class LowRankSolver(KernelSolver):
    """Uses only landmarks as centers (the Nystrom method), and fits all rows."""

    def __init__(
        self, scales: FloatArray, penalty: float, candidates: FloatArray
    ) -> None:
        super().__init__(scales, penalty)
        # Pivoted Cholesky greedily selects the row of largest residual variance.
        kernel = compute_gaussian_kernel(candidates, candidates, scales)
        factor, pivots, rank, _ = lapack.dpstrf(
            kernel.T, tol=_PIVOT_TOLERANCE, lower=True, overwrite_a=True
        )
        rank = min(rank, _MAX_LANDMARKS)
        self.centers = candidates[pivots[:rank] - 1]
        self._factor = np.asfortranarray(factor[:rank, :rank])

    def fit(self, Z: FloatArray, y: FloatArray, weights: FloatArray) -> Cholesky:
        """Fit ridge regression on the features; return its Cholesky factor."""
        gram = np.diag([0.0] + [self.penalty] * len(self.centers))
        moments = np.zeros(len(gram))
        for rows in gen_batches(len(Z), _BATCH_SIZE):
            root_weights = np.sqrt(weights[rows])
            features = self._compute_features(Z[rows]) * root_weights[:, None]
            gram += features.T @ features
            moments += (root_weights * y[rows]) @ features
        factor = factorize_kernel(gram, 0.0)
        self._beta = linalg.cho_solve(factor, moments, check_finite=False)
        dual_coef = linalg.solve_triangular(
            self._factor, self._beta[1:], trans="T", lower=True
        )
        self.coef = np.append(self._beta[0], dual_coef)
        return factor

    def fit_leave_one_out(
        self, Z: FloatArray, y: FloatArray, rows: IntArray
    ) -> LeaveOneOutPredictor:
        """Fit with equal weights, and downdate the fit for each of `rows`."""
        factor = self.fit(Z, y, np.ones(len(Z)))
        Z_rows, y_rows = Z[rows], y[rows]

        # The coefficients of all leave-one-out models could take gigabytes.
        def predict_batch(batch: slice, Z_new: FloatArray, paired: bool) -> FloatArray:
            features = self._compute_features(Z_rows[batch])
            jacobian = linalg.cho_solve(factor, features.T, check_finite=False).T
            leverage = np.einsum("ij,ij->i", features, jacobian)
            residual = y_rows[batch] - features @ self._beta
            loo_coef = downdate_linear_fit(self._beta, jacobian, leverage, residual)
            basis = self._compute_features(Z_new[batch] if paired else Z_new)
            return apply_model_weights(loo_coef, basis, paired)

        batches = list(gen_batches(len(rows), _BATCH_SIZE))
        return lambda Z_new, paired: np.vstack(
            [predict_batch(batch, Z_new, paired) for batch in batches]
        )

    def _compute_features(self, Z: FloatArray) -> FloatArray:
        """Return an intercept and whitened features, whose penalty is the L2 norm."""
        whitened = linalg.solve_triangular(
            self._factor, self._compute_kernel(Z).T, lower=True, check_finite=False
        )
        return add_intercept(whitened.T)


def select_solver(
    Z: FloatArray, scales: FloatArray, penalty: float, seed: int
) -> KernelSolver:
    """Return the exact solver, or the low-rank one above _MAX_EXACT_ROWS rows."""
    if len(Z) <= _MAX_EXACT_ROWS:
        return ExactSolver(scales, penalty)
    indices = np.random.RandomState(seed).permutation(len(Z))[:_N_CANDIDATES]
    return LowRankSolver(scales, penalty, Z[indices])
