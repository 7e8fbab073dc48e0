"""Penalized linear regression with a cross-validated penalty."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.linear_model import ElasticNet, Ridge

from skitr.data.clusters import count_units
from skitr.data.regression_data import RegressionData
from skitr.preprocessing.encoder import make_array_encoder
from skitr.regressors.table_regressor import TableRegressor
from skitr.resampling.regressor_shortcuts import (
    FoldFactory,
    LeaveOneOutModels,
    fit_models_by_fold,
    make_shared_model,
    merge_models,
    regressor_shortcuts,
    try_regressor_shortcut,
)
from skitr.resampling.shortcuts import N_TUNING_FOLDS, TUNE_PER_FOLD
from skitr.resampling.splitters import assign_cv_folds
from skitr.resampling.zero_weights import drop_zero_weight_rows
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import validate_number
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Seed, Table
lazy from skitr.regressors.coordinate_descent import solve_elastic_net_path

_N_PENALTIES = 30
_MAX_ITER = 20_000
_TUNING_TOLERANCE, _FINAL_TOLERANCE = 1e-6, 1e-14


class TunedElasticNet(TableRegressor):
    r"""The lasso, ridge or elastic net, with its penalty chosen by cross-validation.

    It accepts mixed types and missing values (see `TableEncoder`), never splits a
    group across folds, and is invariant to the units of X and y. With the encoded
    covariates and the outcome standardized, it minimizes

    .. math::

        \frac{1}{2n} \|y - b_0 - X b\|^2
        + \alpha \left(\rho \|b\|_1 + \frac{1 - \rho}{2} \|b\|^2\right).

    Parameters
    ----------
    l1_ratio : float, default=0.5
        :math:`\rho`: 1 is the lasso and 0 is ridge.
    cv : int, splitter or iterable of splits, default=5
        The folds that select among 30 penalties.
    random_state : int, RandomState or None, default=0
        Seeds the folds.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    coef_ : ndarray of shape (n_encoded_columns,)
        The coefficient of each encoded column, in units of y.
    encoder_ : TableEncoder
        Its ``get_feature_names_out()`` names those columns.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import TunedElasticNet
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 20))
    >>> y = 3 * X[:, 4] + rng.normal(size=200)
    >>> int(TunedElasticNet(l1_ratio=1).fit(X, y).coef_.argmax())
    4
    """

    def __init__(
        self, l1_ratio: float = 0.5, *, cv: Any = 5, random_state: Seed = 0
    ) -> None:
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Choose the penalty, and fit on all rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        y : array-like of shape (n_samples,)
            The outcome.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the squared errors.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels. A cluster is never split across folds.

        Returns
        -------
        self : object
            The fitted model.
        """
        validate_number("l1_ratio", self.l1_ratio, 0, 1)
        data = self._validate_fit_data(X, y, sample_weight, groups)
        data, cv = drop_zero_weight_rows(data, self.cv)
        self.encoder_ = make_array_encoder()
        table = np.column_stack([self.encoder_.fit_transform(data.X), data.y])
        self._means = np.average(table, axis=0, weights=data.weights)
        table -= self._means
        stds = np.sqrt(np.average(table**2, axis=0, weights=data.weights))
        self._stds = np.where(stds > 1e-14 * np.abs(self._means), stds, 1)
        table /= self._stds
        data = replace(data, X=table[:, :-1], y=table[:, -1])
        with limit_blas_threads():
            self.alpha_ = self._select_penalty(data, cv)
            path, _ = self._fit_path(data, np.array([self.alpha_]), _FINAL_TOLERANCE)
        # The standardized data have mean 0, so the intercept is 0.
        self._model = path[:, 0]
        self.coef_ = self._model * self._stds[-1] / self._stds[:-1]
        return self

    def _predict(self, X: Table) -> FloatArray:
        z_scores = self._encode_table(X) @ self._model
        return np.asarray(self._means[-1] + self._stds[-1] * z_scores)

    def _encode_table(self, X: Table) -> FloatArray:
        centered = self.encoder_.transform(X) - self._means[:-1]
        return np.asarray(centered / self._stds[:-1])

    def _select_penalty(self, data: RegressionData, cv: Any) -> float:
        Z, y, _, _ = _center_and_weight(data)
        # At alpha_max, all lasso coefficients are 0 and ridge coefficients near 0.
        alpha_max = max(np.abs(Z.T @ y).max() / len(y), 1e-9) / max(self.l1_ratio, 1e-3)
        eps = 1e-6 if self.l1_ratio == 0 else 3e-3 if len(Z) > 2 * Z.shape[1] else 2e-2
        penalties = alpha_max * np.geomspace(1, eps, _N_PENALTIES)
        if count_units(len(data), data.groups) < 2:
            return float(alpha_max)
        fold = assign_cv_folds(cv, data, draw_seed(self.random_state))
        loss = np.zeros(len(penalties))
        for k in np.unique(fold):
            train, test = data.take(fold != k), data.take(fold == k)
            path, intercepts = self._fit_path(train, penalties, _TUNING_TOLERANCE)
            predicted = intercepts + test.X @ path
            loss += test.weights_or_ones @ np.square(predicted - test.y[:, None])
        return float(penalties[loss.argmin()])

    def _fit_path(
        self, data: RegressionData, alphas: FloatArray, tol: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return coefficients of shape (n_columns, n_alphas), and the intercepts."""
        Z, y, z_mean, y_mean = _center_and_weight(data)
        if self.l1_ratio == 0:
            path = _solve_ridge_path(Z, y, len(Z) * alphas)
        else:
            path = solve_elastic_net_path(Z, y, alphas, float(self.l1_ratio), tol)
        return path, y_mean - z_mean @ path

    def _fit_at_penalty(self, data: RegressionData) -> Estimator:
        """Fit scikit-learn's equivalent model, which has an exact shortcut."""
        if self.l1_ratio == 0:
            return data.fit(Ridge(self.alpha_ * data.weights_or_ones.sum()))
        options = {"l1_ratio": self.l1_ratio, "max_iter": _MAX_ITER}
        return data.fit(ElasticNet(self.alpha_, tol=1e-6, **options))


def _solve_ridge_path(Z: FloatArray, y: FloatArray, penalties: FloatArray) -> Any:
    """Return shape (n_columns, n_penalties), from the smaller Gram matrix."""
    is_dual = Z.shape[1] > len(Z)
    spectrum, vectors = np.linalg.eigh(Z @ Z.T if is_dual else Z.T @ Z)
    rotated = (y if is_dual else y @ Z) @ vectors
    path = vectors @ (rotated / (spectrum.clip(0) + penalties[:, None])).T
    return Z.T @ path if is_dual else path


def _center_and_weight(data: RegressionData) -> tuple[FloatArray, FloatArray, Any, Any]:
    """Reduce weighted least squares with an intercept to the unweighted form without.

    Returns the transformed X and y, and their weighted means.
    """
    X, y, weights = data.X, data.y, data.weights_or_ones
    x_mean, y_mean = (weights @ a / weights.sum() for a in (X, y))
    if data.weights is None:
        return X - x_mean, y - y_mean, x_mean, y_mean
    scale = np.sqrt(weights / weights.mean())
    return scale[:, None] * (X - x_mean), scale * (y - y_mean), x_mean, y_mean


@regressor_shortcuts.register(TunedElasticNet, supports_folds=True)
def _fit_leave_one_out(
    model: TunedElasticNet,
    X: Table,
    y: FloatArray,
    rows: IntArray,
    workers: Workers,
    make_folds: FoldFactory | None,
) -> LeaveOneOutModels | None:
    if len(y) < N_TUNING_FOLDS:
        return None
    fit_fold = partial(_fit_fold_models, model, RegressionData(X, y))
    return fit_models_by_fold(
        len(y), rows, N_TUNING_FOLDS, TUNE_PER_FOLD, fit_fold, workers, make_folds
    )


def _fit_fold_models(
    model: TunedElasticNet, data: RegressionData, train: BoolArray, rows: IntArray
) -> LeaveOneOutModels:
    tuned = data.take(train).fit(model)
    mean, std = tuned._means[-1], tuned._stds[-1]
    Z, y = tuned._encode_table(data.X), (data.y - mean) / std
    fixed_model = tuned._fit_at_penalty(RegressionData(Z, y))
    models = try_regressor_shortcut(fixed_model, Z, y, rows)
    declined = np.ones(len(rows), dtype=bool)
    parts = []
    if models is not None:
        declined = np.isnan(models.predict(take_rows(Z, rows), True)[:, 0])
        parts.append((np.ones(len(rows), dtype=bool), models))
    # Refit with the same tuning, so a prediction is independent of the code path.
    for row in rows[declined]:
        refit = RegressionData(Z, y).take(np.arange(len(y)) != row).fit(fixed_model)
        parts.append((rows == row, make_shared_model(refit.predict, 1)))
    return merge_models(parts).compose_transforms(tuned._encode_table, mean, std)
