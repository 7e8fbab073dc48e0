"""The elastic net's regularization path, by coordinate descent with warm starts."""

import numpy as np

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile, jit_compile_helper
from skitr.utils.types import FloatArray

_MAX_SWEEPS = 20_000


def solve_elastic_net_path(
    Z: FloatArray, y: FloatArray, alphas: FloatArray, l1_ratio: float, tol: float
) -> FloatArray:
    """Return coefficients of shape (n_columns, n_alphas), without an intercept.

    `alphas` must decrease. Each solution has converged when no coordinate's update
    changes the fitted values by more than ``tol * (y @ y)`` in squared norm.
    """
    is_gram = len(Z) > Z.shape[1]
    columns = Z.T @ Z if is_gram else np.array(Z.T, order="C")
    residual, penalties = y @ Z if is_gram else y.copy(), len(Z) * alphas
    l1, l2 = penalties * l1_ratio, penalties * (1 - l1_ratio)
    return _solve_path(columns, residual, is_gram, l1, l2, tol * float(y @ y)).T


@jit_compile
def _solve_path(
    columns: FloatArray,
    residual: FloatArray,
    is_gram: bool,
    l1: FloatArray,
    l2: FloatArray,
    tol: float,
) -> FloatArray:
    """Alternate a sweep over all columns with sweeps over the active set.

    With `is_gram`, `columns` and `residual` are both multiplied by Z.T, so that a
    coefficient that stays 0 costs no dot product.
    """
    n_columns, n_operations = len(columns), 0
    path = np.zeros((len(l1), n_columns))
    coef, norms = np.zeros(n_columns), np.zeros(n_columns)
    for j in range(n_columns):
        norms[j] = columns[j, j] if is_gram else _compute_dot(columns[j], columns[j])
    for k in range(len(l1)):
        is_full_sweep = True
        for _ in range(_MAX_SWEEPS):
            n_operations = poll_signals(n_operations + columns.size)
            max_change = 0.0
            for j in range(n_columns):
                if norms[j] == 0 or (coef[j] == 0 and not is_full_sweep):
                    continue
                target = residual[j] if is_gram else _compute_dot(columns[j], residual)
                target += norms[j] * coef[j]
                shrunk = target - min(max(target, -l1[k]), l1[k])
                updated = shrunk / (norms[j] + l2[k])
                step = updated - coef[j]
                if step != 0:
                    for i in range(len(residual)):
                        residual[i] -= step * columns[j, i]
                    coef[j] = updated
                    max_change = max(max_change, norms[j] * step * step)
                path[k, j] = updated
            if is_full_sweep and max_change <= tol:
                break
            is_full_sweep = max_change <= tol
    return path


@jit_compile_helper
def _compute_dot(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
