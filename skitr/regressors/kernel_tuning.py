"""Tuning of kernel ridge's scales and penalty by leave-one-out error.

With M = K + penalty / weights on the diagonal and an unpenalized intercept, the dual
coefficients are P y, where P = inv(M) - h h' / sum(h) and h = inv(M) 1. The residuals
of a left-out group g are inv(P[g, g]) (P y)[g], and dP = -P dM P.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from skitr.regressors.gaussian_kernel import (
    compute_gaussian_kernel,
    compute_scale_gradient,
)
from skitr.utils.types import FloatArray, IntArray

_MAX_ITER = 25
# The optimizer's parameters are this factor times sqrt(scales), and log(penalty). With
# log(scales), the gradient vanishes for a scale that approaches 0 early.
_ROOT_SCALE_FACTOR = 5.0
_MAX_SCALE = 5.0
_MAX_LOG_PENALTY = 10.0
# Not zero, so that the arms never tie exactly in a joint model.
_MIN_SCALE = 1e-8
# Unregularized, the leave-one-out error overfits at about 100 rows. These costs, in
# log-likelihood units, shrink irrelevant scales to 0 and stabilize the penalty.
_ROOT_SCALE_COST = 16.0
_LOG_PENALTY_COST = 1.5
_SMOOTHING = 1e-4


@dataclass(frozen=True)
class LeaveOneOutLoss:
    """The weighted leave-one-out or leave-one-group-out sum of squared errors."""

    Z: FloatArray
    outcome: FloatArray
    weights: FloatArray
    # Per group size, row indices of shape (n_groups, size).
    groups_by_size: list[IntArray] | None

    def __call__(
        self, scales: FloatArray, penalty: float
    ) -> tuple[float, FloatArray, float]:
        """Return the loss, and its derivatives in the scales and in the penalty."""
        kernel = compute_gaussian_kernel(self.Z, self.Z, scales)
        P = _invert_with_intercept(kernel.copy(), penalty / self.weights)
        coefficients = P @ self.outcome
        errors = self._solve_within_groups(P, coefficients)
        adjoint = self._solve_within_groups(P, 2 * self.weights * errors)

        # The derivative of the loss in each entry of M.
        gradient = self._sum_by_group(P * adjoint) @ self._sum_by_group(P * errors).T
        gradient -= np.outer(P @ adjoint, coefficients)
        d_penalty = float(gradient.diagonal() @ (1 / self.weights))
        gradient *= kernel
        loss = float(self.weights @ np.square(errors))
        return loss, compute_scale_gradient(self.Z, self.Z, gradient), d_penalty

    def _solve_within_groups(self, P: FloatArray, values: FloatArray) -> FloatArray:
        if self.groups_by_size is None:
            return values / P.diagonal()
        solved = np.empty_like(values)
        for rows in self.groups_by_size:
            blocks = P[rows[:, :, None], rows[:, None, :]]
            solved[rows] = np.linalg.solve(blocks, values[rows, None])[:, :, 0]
        return solved

    def _sum_by_group(self, columns: FloatArray) -> FloatArray:
        if self.groups_by_size is None:
            return columns
        return np.hstack([columns[:, rows].sum(axis=2) for rows in self.groups_by_size])


def sort_groups_by_size(groups: IntArray) -> list[IntArray]:
    """Return, per group size, the row indices of shape (n_groups, size)."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def tune_kernel(
    Z: FloatArray, outcome: FloatArray, weights: FloatArray, groups: IntArray | None
) -> tuple[FloatArray, float]:
    """Return the scales and the penalty, the latter on the scale of the weights."""
    n_rows, n_columns = Z.shape
    params = np.append(np.full(n_columns, _ROOT_SCALE_FACTOR / np.sqrt(n_columns)), 0.0)
    n_units = n_rows if groups is None else len(np.unique(groups))
    if n_units > 1 and np.ptp(outcome):
        by_size = None if groups is None else sort_groups_by_size(groups)
        loss = LeaveOneOutLoss(Z, outcome, weights / weights.mean(), by_size)
        max_root = _ROOT_SCALE_FACTOR * np.sqrt(_MAX_SCALE)
        upper = np.array([max_root] * n_columns + [_MAX_LOG_PENALTY])
        params = optimize.minimize(
            _compute_objective,
            params,
            args=(loss,),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(-upper, upper),
            options={"maxiter": _MAX_ITER, "maxfun": 2 * _MAX_ITER, "ftol": 1e-5},
        ).x
    scales, penalty = _decode_params(params)
    return scales, penalty * float(weights.mean())


def _decode_params(params: FloatArray) -> tuple[FloatArray, float]:
    scales = _MIN_SCALE + np.square(params[:-1] / _ROOT_SCALE_FACTOR)
    return scales, float(np.exp(params[-1]))


def _compute_objective(
    params: FloatArray, loss: LeaveOneOutLoss
) -> tuple[float, FloatArray]:
    scales, penalty = _decode_params(params)
    total, d_scales, d_penalty = loss(scales, penalty)
    half_n, roots = len(loss.Z) / 2, np.sqrt(scales + _SMOOTHING)
    value = half_n * np.log(total)
    value += _ROOT_SCALE_COST * roots.sum() + _LOG_PENALTY_COST * params[-1] ** 2
    d_scales = half_n / total * d_scales + _ROOT_SCALE_COST / (2 * roots)
    return float(value), np.append(
        d_scales * 2 * params[:-1] / _ROOT_SCALE_FACTOR**2,
        half_n / total * d_penalty * penalty + 2 * _LOG_PENALTY_COST * params[-1],
    )


def _invert_with_intercept(kernel: FloatArray, noise: FloatArray) -> FloatArray:
    kernel.flat[:: len(kernel) + 1] += noise
    factor, info = lapack.dpotrf(kernel.T, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError("The penalized kernel is not positive definite.")
    inverse_factor = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    P: FloatArray = inverse_factor.T @ inverse_factor
    totals = P.sum(axis=1)
    P -= np.outer(totals, totals / totals.sum())
    return P
