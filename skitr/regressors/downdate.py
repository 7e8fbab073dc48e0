"""Linear smoothers, and their leave-one-out downdates (Sherman-Morrison formula)."""

import numpy as np
from scipy import linalg

from skitr.utils.types import FloatArray, IntArray

type Cholesky = tuple[FloatArray, bool]

# If 1 - leverage is smaller, the downdate amplifies rounding error and returns NaN.
_LEVERAGE_TOLERANCE = 1e-6


def add_intercept(X: FloatArray) -> FloatArray:
    """Prepend a column of ones."""
    return np.column_stack([np.ones(len(X)), X])


def downdate_linear_fit(
    coef: FloatArray, jacobian: FloatArray, leverage: FloatArray, residual: FloatArray
) -> FloatArray:
    """Return the leave-one-out coefficients, of shape (n_rows, n_coefs).

    Parameters
    ----------
    coef : ndarray of shape (n_coefs,)
        The coefficients of the full fit.
    jacobian : ndarray of shape (n_rows, n_coefs)
        Their derivative in each row's outcome.
    leverage : ndarray of shape (n_rows,)
        The derivative of the row's own fitted value in its outcome.
    residual : ndarray of shape (n_rows,)
        The row's outcome minus its fitted value.
    """
    denominator = np.where(leverage < 1 - _LEVERAGE_TOLERANCE, 1 - leverage, np.nan)
    return np.asarray(coef - jacobian * (residual / denominator)[:, None])


def downdate_group_fit(
    coef: FloatArray,
    features: FloatArray,
    jacobian: FloatArray,
    residual: FloatArray,
    groups: IntArray,
) -> FloatArray:
    """Return the coefficients without each group, (n_groups, n_coefs), by Woodbury.

    The other arrays have an entry per row, and the hat matrix is features @ jacobian.T.
    """
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    result, starts = np.full((len(sizes), len(coef)), np.nan), sizes.cumsum() - sizes
    # Groups of one size are solved in one batch.
    for size in np.unique(sizes[sizes > 0]):
        batch = np.flatnonzero(sizes == size)
        rows = order[starts[batch, None] + np.arange(size)]
        system = np.eye(size) - features[rows] @ jacobian[rows].mT
        is_stable = np.linalg.eigvalsh(system)[:, 0] > _LEVERAGE_TOLERANCE
        rows = rows[is_stable]
        solved = np.linalg.solve(system[is_stable], residual[rows, None])
        result[batch[is_stable]] = coef - (jacobian[rows] * solved).sum(axis=1)
    return result


def factorize_kernel(kernel: FloatArray, noise: float | FloatArray) -> Cholesky:
    """Return the Cholesky factor of kernel + diag(noise), overwriting `kernel`."""
    kernel.flat[:: len(kernel) + 1] += noise
    # The transpose is the same matrix in Fortran order, so LAPACK works in place.
    factor: Cholesky = linalg.cho_factor(
        kernel.T, lower=True, overwrite_a=True, check_finite=False
    )
    return factor


def downdate_kernel_fit(
    factor: Cholesky, noise: float | FloatArray, outcome: FloatArray, rows: IntArray
) -> FloatArray:
    """Return kernel ridge's leave-one-out dual coefficients, (len(rows), n_samples)."""
    diagonal = rows, np.arange(len(rows))
    unit_vectors = np.zeros((len(outcome), len(rows)), order="F")
    unit_vectors[diagonal] = 1
    inverse = linalg.cho_solve(
        factor, unit_vectors, overwrite_b=True, check_finite=False
    )
    dual_coef = linalg.cho_solve(factor, outcome, check_finite=False)
    noise = np.broadcast_to(noise, len(outcome))[rows]
    leverage = 1 - noise * inverse[diagonal]
    return downdate_linear_fit(dual_coef, inverse.T, leverage, noise * dual_coef[rows])
