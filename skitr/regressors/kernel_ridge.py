"""Gaussian kernel ridge regression that tunes a scale for each covariate."""

from typing import Any, Self

import numpy as np

from skitr.preprocessing.encoder import make_array_encoder
from skitr.regressors.kernel_solvers import select_solver
from skitr.regressors.kernel_tuning import tune_kernel
from skitr.regressors.quantization import OutcomeScale, clip_and_quantize
from skitr.regressors.table_regressor import TableRegressor
from skitr.resampling.regressor_shortcuts import (
    LeaveOneOutModels,
    fit_models_by_fold,
    regressor_shortcuts,
)
from skitr.resampling.shortcuts import CLOSED_FORM, N_TUNING_FOLDS, TUNE_PER_FOLD
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import BoolArray, FloatArray, IntArray, Seed, Table

_MAX_TUNING_ROWS = 800
# Above this ratio of rows to unique rows, equal rows are design cells, not duplicates.
_MAX_DUPLICATION = 4
# Below this fraction of the maximum weight, penalty / weight could overflow.
_MIN_RELATIVE_WEIGHT = 1e-100


class TunedKernelRidge(TableRegressor):
    r"""Kernel ridge regression with automatic relevance determination.

    The prediction is :math:`b + \sum_i c_i k(x, x_i)`, with the Gaussian kernel
    :math:`k(x, z) = \exp(-\sum_j \theta_j (x_j - z_j)^2)` on standardized covariates.
    The scales :math:`\theta_j` and the ridge penalty are tuned by leave-one-out error,
    and irrelevant covariates get a scale near zero. X may contain text, categories and
    missing values.

    Tuning uses at most 800 rows. Above 4,000 rows, a Nystrom approximation with up to
    1,000 landmarks makes time and memory linear in the number of rows.

    Parameters
    ----------
    random_state : int, RandomState or None, default=0
        Seeds the choice of rows for tuning and of landmarks. Up to 800 rows the fit
        is deterministic.

    Attributes
    ----------
    scales_ : ndarray of shape (n_encoded_features,)
        The scale of each encoded column.
    encoded_names_ : ndarray of str
        Those columns' names, as `TableEncoder` gives them.
    alpha_ : float
        The ridge penalty, as in scikit-learn's ``KernelRidge``.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import TunedKernelRidge
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-2, 2, size=(200, 8))
    >>> y = np.sin(2 * X[:, 0]) + X[:, 3] ** 2 + rng.normal(scale=0.3, size=200)
    >>> model = TunedKernelRidge().fit(X, y)
    >>> model.encoded_names_[model.scales_ > 0.01].tolist()
    ['x0', 'x3']
    """

    def __init__(self, *, random_state: Seed = 0) -> None:
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Tune the kernel and the penalty, and fit.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        y : array-like of shape (n_samples,)
            The outcome.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the squared errors, in tuning too. Only their ratios matter.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels. Tuning then uses the leave-one-group-out error.

        Returns
        -------
        self : object
            The fitted regressor.
        """
        data = self._validate_fit_data(X, y, sample_weight, groups)
        weights = data.weights_or_ones
        if not (kept := weights > _MIN_RELATIVE_WEIGHT * weights.max()).all():
            data, weights = data.take(kept), weights[kept]

        seed = draw_seed(self.random_state)
        with limit_blas_threads():
            Z = self._tune_hyperparameters(data.X, data.y, weights, data.groups, seed)
            solver = select_solver(Z, self.scales_, self.alpha_, seed)
            solver.fit(Z, self._outcome_scale.compute_z_scores(data.y), weights)
        self.encoded_names_ = self._encoder.get_feature_names_out()
        self._model = solver
        return self

    def _tune_hyperparameters(
        self,
        X: Table,
        y: FloatArray,
        weights: FloatArray,
        groups: IntArray | None,
        seed: int,
    ) -> FloatArray:
        """Fit the encoder, tune the scales and the penalty, and return encoded X."""
        self._encoder = make_array_encoder()
        Z = clip_and_quantize(self._encoder.fit_transform(X))
        rows = np.arange(len(Z))
        if groups is None and (duplicates := _find_duplicate_rows(Z, y)):
            rows, inverse = duplicates
            weights = np.bincount(rows[inverse], weights, len(Z)).astype(np.float64)
            Z = clip_and_quantize(self._encoder.fit(take_rows(X, rows)).transform(X))
        self._outcome_scale = OutcomeScale.from_outcome(y[rows])
        if len(rows) > _MAX_TUNING_ROWS:
            rows = np.random.RandomState(seed).permutation(rows)[:_MAX_TUNING_ROWS]
        self.scales_, self.alpha_ = tune_kernel(
            Z[rows],
            self._outcome_scale.compute_z_scores(y[rows]),
            weights[rows],
            None if groups is None else groups[rows],
        )
        return Z

    def _encode_table(self, X: Table) -> FloatArray:
        return clip_and_quantize(self._encoder.transform(X))

    def _predict(self, X: Table) -> FloatArray:
        with limit_blas_threads():
            z_scores = self._model.predict(self._encode_table(X))
        return self._outcome_scale.restore_units(z_scores)


def _find_duplicate_rows(
    Z: FloatArray, y: FloatArray
) -> tuple[IntArray, IntArray] | None:
    """Return np.unique's indices and inverse if Z has duplicate rows, else None.

    A duplicate, as in a bootstrap sample, predicts its original exactly, so tuning
    would interpolate. If any equal covariates have different outcomes, equal rows are
    distinct subjects instead.
    """
    if len(np.unique(y)) == len(y):
        return None
    as_bytes = np.ascontiguousarray(Z).view(f"V{Z.itemsize * Z.shape[1]}")[:, 0]
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    has_duplicates = len(first) < len(Z) <= _MAX_DUPLICATION * len(first)
    outcomes_match = np.array_equal(y[first][inverse], y)
    return (first, inverse) if has_duplicates and outcomes_match else None


@regressor_shortcuts.register(TunedKernelRidge)
def _fit_leave_one_out(
    model: TunedKernelRidge, X: Table, y: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    """Tune without each row's fold, then leave out the single row in closed form."""
    if len(y) < 2:
        return None
    seed = draw_seed(model.random_state)

    def fit_fold(train: BoolArray, test: IntArray) -> LeaveOneOutModels:
        tuned = TunedKernelRidge()
        X_train, weights = take_rows(X, train), np.ones(train.sum())
        tuned._tune_hyperparameters(X_train, y[train], weights, None, seed)
        encode, scale = tuned._encode_table, tuned._outcome_scale
        Z = encode(X)
        solver = select_solver(Z, tuned.scales_, tuned.alpha_, seed)
        predict = solver.fit_leave_one_out(Z, scale.compute_z_scores(y), test)
        models = LeaveOneOutModels(predict, (CLOSED_FORM,))
        return models.compose_transforms(encode, scale.mean, scale.std)

    return fit_models_by_fold(
        len(y), rows, N_TUNING_FOLDS, TUNE_PER_FOLD, fit_fold, workers
    )
