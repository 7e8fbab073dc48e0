"""Fits of linear members on any union of folds, from per-fold QR factors.

Least squares depends on the data only through its triangular QR factor. Each fold is
factorized once, and a training set is represented by its folds' stacked factors.
"""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge, enet_path
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skitr.data.regression_data import RegressionData
from skitr.resampling.regressor_shortcuts import has_default_params_except
from skitr.utils.dataframes import to_finite_array
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray

# With more columns than this and under 30 rows per column, factorizing saves no time.
_MAX_WIDE_COLUMNS = 100
_SUPPORTED_PARAMS = {
    DummyRegressor: [],
    LinearRegression: ["n_jobs"],
    Ridge: ["alpha", "random_state"],
    Lasso: ["alpha", "max_iter", "random_state", "tol"],
    ElasticNet: ["alpha", "l1_ratio", "max_iter", "random_state", "tol"],
}

# A supported linear model, and whether a default StandardScaler precedes it.
type LinearMember = tuple[Estimator, bool]


def match_linear_member(member: Estimator) -> LinearMember | None:
    """Return a LinearMember if the exact type and the parameters are supported."""
    has_scaler = (
        type(member) is Pipeline
        and len(member) == 2
        and type(member[0]) is StandardScaler
        and has_default_params_except(member[0], [])
    )
    model = member[1] if has_scaler else member
    supported = _SUPPORTED_PARAMS.get(type(model))
    if supported is None or not has_default_params_except(model, supported):
        return None
    alpha, ratio = getattr(model, "alpha", 1), getattr(model, "l1_ratio", 1)
    valid = isinstance(alpha, Real) and float(alpha) > 0 and isinstance(ratio, Real)
    return (model, has_scaler) if valid and 0 < ratio <= 1 else None


class FoldQRFactors:
    """The triangular factor of [1, X, outcomes] within each fold."""

    def __init__(self, X: FloatArray, data: RegressionData, fold: IntArray) -> None:
        self._X = X - X[0]
        table = np.column_stack([np.ones(len(X)), self._X, data.y])
        if data.weights is not None:
            table *= np.sqrt(data.weights)[:, None]
        self._factors: list[Any] = [
            np.linalg.qr(table[fold == k], mode="r") for k in range(fold.max() + 1)
        ]
        blocks = (X[fold == k] for k in range(fold.max() + 1))
        self._bounds = np.array([(b.min(axis=0), b.max(axis=0)) for b in blocks])

    def predict(
        self,
        members: list[LinearMember],
        omitted: tuple[int, ...],
        rows: BoolArray,
        scales: FloatArray,
    ) -> list[FloatArray] | None:
        """Fit each member to outcomes / scales without `omitted`; predict `rows`.

        Return None if a column is constant up to rounding error, since the members'
        own tolerances then determine their predictions.
        """
        kept = [factor for k, factor in enumerate(self._factors) if k not in omitted]
        stacked = np.vstack([*kept, np.zeros((1, kept[0].shape[1]))])
        factor: Any = np.linalg.qr(stacked, mode="r")
        # The first row holds the weighted means; the others are the centered data.
        total_weight, means = factor[0, 0] ** 2, factor[0, 1:] / factor[0, 0]
        p = self._X.shape[1]
        X, Y = factor[1:, 1 : p + 1], factor[1:, p + 1 :] / scales
        std = np.linalg.norm(X, axis=0) / np.sqrt(total_weight)
        bounds = np.delete(self._bounds, list(omitted), axis=0)
        low, high = bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)
        constant = low == high
        # StandardScaler's threshold for std / mean is total_weight * eps.
        tolerance = max(1e-9, 10 * total_weight * np.finfo(float).eps)
        magnitude = np.maximum(np.abs(high), np.abs(means[:p]))
        if (~constant & (std <= tolerance * magnitude)).any():
            return None
        X, std = np.where(constant, 0, X), np.where(constant, 1, std)

        X_test = self._X[rows] - means[:p]
        svds: dict[bool, Any] = {}
        predictions = []
        for model, has_scaler in members:
            divisor = std if has_scaler else np.ones(p)
            if type(model) is DummyRegressor:
                coef = np.zeros((p, Y.shape[1]))
            elif isinstance(model, ElasticNet):
                coef = _solve_elastic_net(model, X / divisor, Y, total_weight)
            else:
                if has_scaler not in svds:
                    svds[has_scaler] = linalg.svd(
                        X / divisor, full_matrices=False, check_finite=False
                    )
                coef = _solve_ridge(model, svds[has_scaler], Y)
            predictions.append(means[p:] + X_test @ (coef / divisor[:, None] * scales))
        return predictions


def factorize_folds(data: RegressionData, fold: IntArray) -> FoldQRFactors | None:
    """Return the folds' factors, or None if X is too wide or not finite numeric."""
    n_rows, n_columns = data.X.shape
    if n_columns > _MAX_WIDE_COLUMNS and n_rows < 30 * n_columns:
        return None
    X = to_finite_array(data.X)
    return None if X is None else FoldQRFactors(X, data, fold)


def _solve_ridge(model: Estimator, svd: Any, Y: FloatArray) -> FloatArray:
    left, singular, right = svd
    if type(model) is Ridge:
        shrinkage = singular / (singular**2 + model.alpha)
    else:
        kept = singular > model.tol * singular[0]
        shrinkage = np.divide(1, singular, out=np.zeros_like(singular), where=kept)
    return np.asarray(right.T @ (shrinkage[:, None] * (left.T @ Y)))


def _solve_elastic_net(
    model: Estimator, X: FloatArray, Y: FloatArray, total_weight: float
) -> FloatArray:
    # The solver averages the loss over the rows that it is given.
    alphas = np.array([model.alpha * total_weight / len(X)])
    options = {"l1_ratio": model.l1_ratio, "max_iter": model.max_iter, "tol": model.tol}
    solve = partial(enet_path, np.asfortranarray(X), alphas=alphas, precompute=False)
    return np.hstack([solve(y.copy(), check_input=False, **options)[1] for y in Y.T])
