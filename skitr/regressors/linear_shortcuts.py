"""Exact leave-one-out for OLS, ridge, kernel ridge, the lasso and the elastic net."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.metrics.pairwise import pairwise_kernels

from skitr.regressors.downdate import (
    add_intercept,
    downdate_group_fit,
    downdate_kernel_fit,
    downdate_linear_fit,
    factorize_kernel,
)
from skitr.resampling.regressor_shortcuts import (
    LeaveOneOutModels,
    has_default_params_except,
    make_basis_models,
    regressor_shortcuts,
)
from skitr.resampling.shortcuts import CLOSED_FORM
from skitr.utils.dataframes import is_frame
from skitr.utils.parallel import Workers
from skitr.utils.types import FloatArray, IntArray, Table

# The value of these kernels for two rows does not depend on the other rows.
_KERNELS = {"chi2", "cosine", "laplacian", "linear", "poly", "polynomial", "rbf"}
# Singular values below this fraction of the largest count as exact collinearity.
_RANK_TOLERANCE = 1e-12
_LASSO_PARAMS = [
    *["alpha", "fit_intercept", "l1_ratio", "max_iter", "precompute"],
    *["random_state", "selection", "tol"],
]
# Leaving out groups keeps several full kernel matrices in memory.
_MAX_KERNEL_ROWS_WITH_GROUPS = 5_000
_MAX_ACTIVE_SET_UPDATES = 30
_MAX_LASSO_COLUMNS = 5_000
# A smaller pivot or KKT margin means that the solution may not be unique.
_DEGENERACY_TOLERANCE = 1e-9


@regressor_shortcuts.register(
    LinearRegression, Ridge, supports_groups=True, supports_weights=True
)
def _fit_leave_one_out_ridge(
    model: Any,
    X: Table,
    y: FloatArray,
    rows: IntArray,
    workers: Workers,
    groups: IntArray | None = None,
    sample_weight: FloatArray | None = None,
) -> LeaveOneOutModels | None:
    supported = ["alpha", "fit_intercept", "n_jobs", "random_state", "solver"]
    penalty = getattr(model, "alpha", 0.0)
    if not (
        getattr(model, "solver", "auto") in ("auto", "cholesky", "svd")
        and has_default_params_except(model, supported)
        and isinstance(penalty, Real)
    ):
        return None
    X = _to_float_array(X)
    offsets = _compute_offsets(X, y, model.fit_intercept, sample_weight)
    x_mean, y_mean, base_leverage = offsets
    # Weighted least squares is least squares on rows that are multiplied by `scale`.
    scale = np.ones(len(y)) if sample_weight is None else np.sqrt(sample_weight)
    centered = X - x_mean
    centered *= scale[:, None]
    left, singular, right = linalg.svd(
        centered, full_matrices=False, overwrite_a=True, check_finite=False
    )
    if penalty == 0:
        nonzero = singular > _RANK_TOLERANCE * singular[0]
        # LinearRegression truncates singular values below tol, so one near that cutoff
        # can change the rank between refits. Ridge(0) is undefined under collinearity.
        near_cutoff = singular[nonzero] < 10 * model.tol * singular[0]
        if near_cutoff.any() or (type(model) is Ridge and not nonzero.all()):
            return None
        left, singular, right = left[:, nonzero], singular[nonzero], right[nonzero]

    shrinkage = singular / (singular**2 + float(penalty))
    coef = shrinkage * (left.T @ (scale * (y - y_mean)))
    subset = rows if groups is None else slice(None)
    features = np.column_stack([scale[subset], left[subset] * singular])
    jacobian = np.column_stack(
        [scale[subset] * base_leverage, left[subset] * shrinkage]
    )
    coef = np.append(y_mean, coef)
    residual = (scale * y)[subset] - features @ coef
    if groups is None:
        leverage = np.einsum("ij,ij->i", features, jacobian)
        weights = downdate_linear_fit(coef, jacobian, leverage, residual)
    else:
        weights = downdate_group_fit(coef, features, jacobian, residual, groups)
        weights = weights[groups[rows]]
    return make_basis_models(
        lambda X_new: add_intercept((_to_float_array(X_new) - x_mean) @ right.T),
        weights,
        CLOSED_FORM,
    )


@regressor_shortcuts.register(KernelRidge, supports_groups=True, supports_weights=True)
def _fit_leave_one_out_kernel_ridge(
    model: Any,
    X: Table,
    y: FloatArray,
    rows: IntArray,
    workers: Workers,
    groups: IntArray | None = None,
    sample_weight: FloatArray | None = None,
) -> LeaveOneOutModels | None:
    supported = ["alpha", "coef0", "degree", "gamma", "kernel"]
    if not (
        has_default_params_except(model, supported)
        and isinstance(model.alpha, Real)
        and isinstance(model.kernel, str)
        and model.kernel in _KERNELS
        and (groups is None or len(X) <= _MAX_KERNEL_ROWS_WITH_GROUPS)
    ):
        return None
    kernel = partial(
        pairwise_kernels,
        metric=model.kernel,
        filter_params=True,
        gamma=model.gamma,
        degree=model.degree,
        coef0=model.coef0,
    )
    X, noise = _to_float_array(X), float(model.alpha)
    scale = np.ones(len(y)) if sample_weight is None else np.sqrt(sample_weight)
    y = scale * y

    def compute_scaled_kernel() -> FloatArray:
        matrix: FloatArray = kernel(X)
        if sample_weight is not None:
            matrix *= scale
            matrix *= scale[:, None]
        return matrix

    try:
        factor = factorize_kernel(compute_scaled_kernel(), noise)
    except linalg.LinAlgError:
        return None
    if groups is None:
        weights = downdate_kernel_fit(factor, noise, y, rows)
    else:
        inverse = linalg.cho_solve(factor, np.eye(len(X)), check_finite=False)
        dual = inverse @ y
        features = compute_scaled_kernel()
        weights = downdate_group_fit(dual, features, inverse, noise * dual, groups)
        weights = weights[groups[rows]]
    weights *= scale
    return make_basis_models(
        lambda X_new: kernel(_to_float_array(X_new), X), weights, CLOSED_FORM
    )


@dataclass(frozen=True)
class _LassoProblem:
    """Minimize b'Gb/2 - c'b + threshold * |b|; G includes the ridge penalty.

    Given the active set and its signs, the solution is that of a linear system. The
    full fit's active set is updated until the KKT conditions hold without the row.
    """

    gram: FloatArray
    correlation: FloatArray
    threshold: float

    def solve_without_row(
        self, x: FloatArray, y: float, signs: FloatArray
    ) -> FloatArray | None:
        """Return the unique solution for G - xx' and c - xy, or None."""
        signs = signs.copy()
        correlation = self.correlation - x * y
        for _ in range(_MAX_ACTIVE_SET_UPDATES):
            active = signs.nonzero()[0]
            gram_rows = self.gram[active] - x[active, None] * x
            rhs = correlation[active] - self.threshold * signs[active]
            solved = _solve_gram(gram_rows[:, active], rhs, self.gram[active, active])
            if solved is None:
                return None
            flipped = solved * signs[active] <= 0
            if flipped.any():
                signs[active[flipped]] = 0
                continue
            gradient = correlation - solved @ gram_rows
            gradient[active] = 0
            entering = np.abs(gradient).argmax()
            if abs(gradient[entering]) < self.threshold * (1 - _DEGENERACY_TOLERANCE):
                solution = np.zeros(len(x))
                solution[active] = solved
                return solution
            signs[entering] = np.sign(gradient[entering])
        return None


def _solve_gram(
    gram: FloatArray, rhs: FloatArray, scale: FloatArray
) -> FloatArray | None:
    """Solve by Cholesky factorization, or return None if gram is near singular."""
    if not len(rhs):
        return rhs
    factor, solution, info = lapack.dposv(gram, rhs)
    singular = info or (factor.diagonal() ** 2 < _DEGENERACY_TOLERANCE * scale).any()
    return None if singular else np.asarray(solution)


@regressor_shortcuts.register(Lasso, ElasticNet)
def _fit_leave_one_out_lasso(
    model: Any, X: Table, y: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    if (
        model.tol > Lasso().tol
        or model.max_iter < Lasso().max_iter
        or not has_default_params_except(model, _LASSO_PARAMS)
        or X.shape[1] > _MAX_LASSO_COLUMNS
        or model.alpha * model.l1_ratio == 0
    ):
        return None
    X = _to_float_array(X)
    signs = np.sign(model.coef_, dtype=np.float64)
    x_mean, y_mean, base_leverage = _compute_offsets(X, y, model.fit_intercept)
    X, y = X - x_mean, y - y_mean
    # scikit-learn averages the loss, here over the n - 1 rows that remain.
    penalty = model.alpha * (len(X) - 1)
    ridge = penalty * (1 - model.l1_ratio) * np.eye(X.shape[1])
    problem = _LassoProblem(X.T @ X + ridge, X.T @ y, penalty * model.l1_ratio)

    # Removing a row also shifts the means, which inflates its term in the sums.
    inflation = 1 / (1 - base_leverage)
    scale = np.sqrt(inflation)
    coef = np.full((len(rows), X.shape[1]), np.nan)
    for k, row in enumerate(rows):
        solution = problem.solve_without_row(scale * X[row], scale * y[row], signs)
        if solution is not None:
            coef[k] = solution
    residual = y[rows] - np.einsum("ij,ij->i", X[rows], coef)
    intercept = y_mean - base_leverage * inflation * residual
    weights = np.column_stack([intercept, coef])
    return make_basis_models(
        lambda X: add_intercept(_to_float_array(X) - x_mean), weights, CLOSED_FORM
    )


def _to_float_array(X: Table) -> FloatArray:
    """Convert a table that a numeric regressor has already validated."""
    return np.asarray(X.to_numpy() if is_frame(X) else X, dtype=np.float64)


def _compute_offsets(
    X: FloatArray,
    outcome: FloatArray,
    fit_intercept: bool,
    weights: FloatArray | None = None,
) -> tuple[FloatArray, float, float]:
    """Return the means of X and outcome and the intercept's leverage, or zeros."""
    if fit_intercept:
        x_mean, y_mean = (np.average(a, axis=0, weights=weights) for a in (X, outcome))
        return x_mean, float(y_mean), 1 / (len(X) if weights is None else weights.sum())
    return np.zeros(X.shape[1]), 0.0, 0.0
