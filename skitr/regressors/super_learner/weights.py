"""Stacking weights that minimize the risk of combined out-of-fold predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from skitr.utils.types import BoolArray, FloatArray

LEAST_SQUARES_METHODS = ("convex", "nnls", "discrete")
LOG_LOSS_METHODS = ("log_loss", "nonnegative_log_loss")
# Bounds the log loss of a member that predicts probability 0 for the true class.
_MIN_PROBABILITY = 0.001


@dataclass(frozen=True)
class Combiner:
    """A method of stacking.

    Predictions have shape (n_samples, n_members, n_outputs), and targets (n_samples,
    n_outputs). A regressor has one output, and a classifier one probability per class.
    """

    method: str
    # Whether to select the best member under the method's loss instead.
    discrete: bool = False

    def combine_predictions(
        self, predictions: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return the ensemble's predictions; members of weight 0 may be NaN."""
        used = weights > 0
        if self.method in LOG_LOSS_METHODS:
            log_proba = _compute_clipped_log(predictions[:, used])
            logits = np.tensordot(log_proba, weights[used], (1, 0))
            return np.asarray(special.softmax(logits, axis=1))
        return np.tensordot(predictions[:, used], weights[used], (1, 0))

    def compute_losses(
        self, predictions: FloatArray, targets: FloatArray
    ) -> FloatArray:
        """Return the pointwise losses, of shape (n_members, n_samples)."""
        if self.method in LOG_LOSS_METHODS:
            log_proba = _compute_clipped_log(predictions)
            return np.asarray(-np.einsum("imc,ic->mi", log_proba, targets))
        squared: FloatArray = np.square(predictions - targets[:, None]).sum(axis=2).T
        # Halving makes this the Brier score of one class when there are two.
        return squared if targets.shape[1] == 1 else squared / 2

    def solve_weights(
        self,
        predictions: FloatArray,
        targets: FloatArray,
        sample_weight: FloatArray | None,
        usable: BoolArray,
    ) -> FloatArray:
        """Return weights that sum to 1, and are 0 for members that are not usable."""
        predictions = predictions[:, usable]
        row_weights = np.ones(len(targets)) if sample_weight is None else sample_weight
        row_weights = row_weights / row_weights.sum()
        if self.method == "discrete" or self.discrete:
            best = (self.compute_losses(predictions, targets) @ row_weights).argmin()
            solution = np.eye(predictions.shape[1])[best]
        else:
            is_log_loss = self.method in LOG_LOSS_METHODS
            solve = _solve_log_loss if is_log_loss else _solve_least_squares
            solution = solve(predictions, targets, row_weights, self.method)
        weights = np.zeros(len(usable))
        weights[usable] = solution / solution.sum()
        return weights


def _compute_clipped_log(probabilities: FloatArray) -> FloatArray:
    return np.log(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


def _solve_least_squares(
    predictions: FloatArray, targets: FloatArray, row_weights: FloatArray, method: str
) -> Any:
    if targets.shape[1] == 2:
        predictions, targets = predictions[:, :, 1:], targets[:, 1:]
    root_weights = np.sqrt(row_weights)[:, None]
    weighted = root_weights[:, None] * predictions
    columns = weighted.transpose(0, 2, 1).reshape(targets.size, -1)
    target = (root_weights * targets).ravel()
    if method == "nnls":
        scale = np.abs(columns).max() or 1.0
        solution = optimize.nnls(columns / scale, target / scale)[0]
        # An all-zero solution cannot be normalized; fall back to the convex problem.
        if solution.any():
            return solution
    # With E the errors, the minimizer of |Eu|^2 + (sum(u) - 1)^2 over u >= 0 is the
    # optimum on the simplex up to a factor, even if E is singular.
    errors = columns - target[:, None]
    norms = np.linalg.norm(errors, axis=0)
    if not norms.all():
        return np.eye(len(norms))[norms.argmin()]
    # Unit-norm columns prevent precision loss when one member has very large errors.
    system = np.vstack([errors / norms, norms.min() / norms])
    return optimize.nnls(system, np.append(np.zeros(len(errors)), 1))[0] / norms


def _solve_log_loss(
    predictions: FloatArray, targets: FloatArray, row_weights: FloatArray, method: str
) -> Any:
    log_proba = _compute_clipped_log(predictions)

    def compute_objective(weights: FloatArray) -> tuple[float, FloatArray]:
        fitted = special.log_softmax(np.tensordot(log_proba, weights, (1, 0)), axis=1)
        gradient = row_weights[:, None] * (np.exp(fitted) - targets)
        loss = -row_weights @ (targets * fitted).sum(axis=1)
        return loss, np.einsum("imc,ic->m", log_proba, gradient)

    n_members = log_proba.shape[1]
    simplex = optimize.LinearConstraint(np.ones(n_members), 1, 1)
    solution = optimize.minimize(
        compute_objective,
        np.full(n_members, 1 / n_members),
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, np.inf),
        constraints=[simplex] if method == "log_loss" else [],
        options={"ftol": 1e-15, "maxiter": 500},
    ).x
    solution[solution < 1e-10] = 0
    if solution.any():
        return solution
    return _solve_log_loss(predictions, targets, row_weights, "log_loss")
