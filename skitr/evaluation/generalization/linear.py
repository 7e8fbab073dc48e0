"""The least-squares linear rule, and the uncertainty of its decisions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.utils.messages import format_count, format_values
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Labels

_MAX_COLUMNS = 2_000


@dataclass(frozen=True, eq=False)
class LinearDecision:
    """A linear rule: ``labels[1]`` where its score is positive, else ``labels[0]``.

    The score is ``intercept + coefficients @ x``. It estimates the benefit of the
    second label over the first: the CATE, oriented so that higher is better, or the
    difference of the class probabilities.

    Attributes
    ----------
    labels : ndarray of shape (2,)
        The sorted classes or arms.
    intercept : float
        The constant term of the score.
    coefficients : Series
        In the units of the columns of X. ``site=north`` and ``age (missing)`` are
        indicators, and a missing number is 0. Constant columns have no entry.

    Examples
    --------
    >>> from skitr import adaptive_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(4000, delta=0.25)
    >>> rule = adaptive_interval(data.X, data.y).rule
    >>> rule.coefficients.round(1).to_dict()
    {'x': 0.2}
    >>> rule.predict(data.X).shape
    (4000,)
    """

    labels: Labels
    intercept: float
    coefficients: pd.Series
    _encoder: Estimator = field(repr=False)
    _weights: FloatArray = field(repr=False)

    @property
    def classes_(self) -> Labels:
        """`labels`, under scikit-learn's name."""
        return self.labels

    def advantage(self, X: Any) -> FloatArray:
        """Return each row's score; X must have the training columns."""
        return _compute_scores(self._encoder.transform(X), self._weights)

    def predict(self, X: Any) -> Labels:
        """Return each row's class or arm; X must have the training columns."""
        labels: Labels = self.labels[(self.advantage(X) > 0).astype(np.intp)]
        return labels


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A linear rule in whitened coordinates: its coefficients have unit covariance.

    Attributes
    ----------
    decisions : ndarray of shape (n_samples,)
        Those of `rule` on the training rows.
    losses : ndarray of shape (2, n_samples)
        Each row's loss under each decision.
    points : ndarray of shape (n_points, rank)
        The distinct design rows, which `point_indices` maps each row to. Their norms
        are standard errors.
    center : ndarray of shape (rank,)
        The coefficients.
    degrees_of_freedom : float
        The number of units minus the leverage of their means. A column uses 1 if it
        is constant within groups, and less otherwise.
    """

    rule: LinearDecision
    decisions: IntArray
    losses: FloatArray
    points: FloatArray
    point_indices: IntArray
    center: FloatArray
    degrees_of_freedom: float

    def get_near_boundary_mask(self, radius: float) -> BoolArray:
        """Mask the points within `radius` standard errors of the decision boundary."""
        std_errors = np.linalg.norm(self.points, axis=1)
        return np.asarray(np.abs(self.points @ self.center) <= radius * std_errors)

    def decompose_losses(
        self, losses: FloatArray, is_near: BoolArray, unit_codes: IntArray
    ) -> tuple[FloatArray, Any]:
        """Write each unit's term of the mean loss as ``offsets + weights @ signs``.

        `signs` is -1 or 1 for the decision at each near point; other rows keep their
        fitted decision. `weights` is sparse, of shape (n_units, n_near).
        """
        losses, near_rows = losses / len(unit_codes), is_near[self.point_indices]
        fitted = np.where(self.decisions, losses[1], losses[0])
        row_offsets = np.where(near_rows, losses.mean(axis=0), fitted)
        offsets = np.bincount(unit_codes, row_offsets).astype(np.float64)
        values = (losses[1] - losses[0])[near_rows] / 2
        columns = (np.cumsum(is_near) - 1)[self.point_indices[near_rows]]
        shape = len(offsets), np.count_nonzero(is_near)
        weights = sparse.csr_array((values, (unit_codes[near_rows], columns)), shape)
        return offsets, weights


def fit_linear_rule(problem: DecisionProblem) -> LinearFit:
    """Regress the loss of decision 0 minus that of decision 1 on the encoded X."""
    labels, unit_codes = problem.labels, problem.unit_codes
    if len(labels) > 2:
        noun = "classes" if problem.measure == "error" else "arms"
        raise ValueError(
            f"A linear {problem.model_noun} requires two {noun}, but y has "
            f"{len(labels)}: {format_values(labels)}. Keep the rows of two {noun} or "
            "merge them into two; or use fixed_interval on held-out rows or "
            "estimate_learning_curve, which accept any number."
        )
    encoder, Z = problem.encoding
    n_rows, n_columns = Z.shape
    if n_columns > min(_MAX_COLUMNS, n_rows - 2):
        raise ValueError(
            f"X encodes to {format_count(n_columns, 'column')} for "
            f"{format_count(n_rows, 'row')}, but a least-squares rule needs 2 rows "
            f"more than columns, and at most {_MAX_COLUMNS:,} columns. Select columns "
            "without using y, or pass a penalized estimator to estimate_learning_curve."
        )
    losses = problem.compute_losses(np.repeat([[0], [1]], n_rows, axis=1))
    contrast = losses[0] - losses[1]
    basis, to_basis = compute_orthonormal_basis(np.column_stack([np.ones(n_rows), Z]))
    coordinates = contrast @ basis
    weights = to_basis @ coordinates
    # Rounding error must not break ties, or decisions would depend on the units of y.
    weights[np.abs(weights) < 1e-13 * np.abs(contrast).max()] = 0

    offset, unscaled = encoder.unscale(weights[1:, None])
    intercept = float(weights[0] + offset[0])
    names = encoder.get_feature_names_out()
    coefficients = pd.Series(unscaled[:, 0], names)[Z.any(axis=0)]
    cholesky = _factor_covariance(basis, contrast, unit_codes)
    _, first, inverse = np.unique(Z, axis=0, return_index=True, return_inverse=True)
    squares = sum(np.square(np.bincount(unit_codes, column)) for column in basis.T)
    return LinearFit(
        LinearDecision(labels, intercept, coefficients, encoder, weights),
        (_compute_scores(Z, weights) > 0).astype(np.intp),
        losses,
        basis[first] @ cholesky,
        inverse.ravel(),
        linalg.solve_triangular(cholesky, coordinates, lower=True),
        float(np.sum(1 - squares / np.bincount(unit_codes))),
    )


def compute_orthonormal_basis(design: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return an orthonormal basis of the columns, and the map from them to it."""
    basis, spectrum, axes = linalg.svd(design, full_matrices=False)
    is_kept = spectrum > 1e-11 * spectrum[0]
    return basis[:, is_kept], axes[is_kept].T / spectrum[is_kept]


def _compute_scores(Z: FloatArray, weights: FloatArray) -> FloatArray:
    """Apply the weights, setting scores within rounding error of 0 to 0."""
    scores = weights[0] + Z @ weights[1:]
    return np.where(np.abs(scores) <= 1e-12 * np.abs(weights).max(), 0, scores)


def _factor_covariance(basis: FloatArray, y: FloatArray, unit_codes: IntArray) -> Any:
    """Return the Cholesky factor of the cluster-robust sandwich covariance."""
    residuals = y - basis @ (y @ basis)
    sums = np.column_stack([np.bincount(unit_codes, z * residuals) for z in basis.T])
    variance = residuals @ residuals / (len(basis) - basis.shape[1])
    variance = max(variance, 1e-10 * np.square(y).mean()) or 1.0
    # A squared residual is biased down by leverage * variance. Without this term, the
    # decision for a singleton category would have variance 0.
    bias = variance * np.square(basis).sum(axis=1, keepdims=True)
    return linalg.cholesky(sums.T @ sums + basis.T @ (bias * basis), lower=True)
