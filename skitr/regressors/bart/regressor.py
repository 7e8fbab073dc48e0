"""The BART estimator and its block jackknife shortcut."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from skitr.preprocessing.encoder import make_array_encoder
from skitr.regressors.table_regressor import TableRegressor
from skitr.resampling.regressor_shortcuts import (
    LeaveOneOutModels,
    fit_models_by_fold,
    make_shared_model,
    regressor_shortcuts,
)
from skitr.resampling.shortcuts import BLOCKS, N_BLOCKS
from skitr.utils.dataframes import MAX_CELLS, check_table, take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_choice, check_count, check_level, validate_number
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, FloatArray, IntArray, Seed, Table
lazy from skitr.regressors.bart.chain import Chain
lazy from skitr.regressors.bart.mixture import compute_mixture_quantile

MAX_TREES = 20_000
MAX_DRAWS = 1_000_000
# A stored tree takes about 14 bytes, and the sampler a byte per tree and row.
MAX_STORED_TREES = 200_000_000
MAX_TREE_ROWS = 2_000_000_000


class BARTRegressor(TableRegressor):
    r"""Bayesian additive regression trees, with posterior intervals.

    The model is :math:`Y = \sum_{t=1}^m g_t(X) + N(0, \sigma^2)`, where a prior
    keeps each tree :math:`g_t` small. It needs no tuning, and accepts dataframes with
    strings, missing values and unscaled columns.

    Parameters
    ----------
    n_estimators : int, default=200
        The number of trees in the sum.
    n_draws : int, default=1000
        The number of posterior draws to keep.
    n_burn_in : int, default=500
        The number of draws to discard first.
    shrinkage : float, default=2.0
        How many prior standard deviations of the mean function span half the
        outcome's range (often called k). Larger values give smoother fits.
    random_state : int, RandomState or None, default=0
        Seeds the sampler.
    verbose : bool or None, default=None
        Whether to show progress. None shows it once a fit has run for two seconds.

    Attributes
    ----------
    noise_std_ : ndarray of shape (n_draws,)
        The draws of :math:`\sigma`, in order. If they trend, raise `n_burn_in`. At
        very low noise, they are the concatenated draws of four chains.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import BARTRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, size=(300, 1))
    >>> y = 2 + 3 * (X[:, 0] > 0) + rng.normal(scale=0.5, size=300)
    >>> model = BARTRegressor(50).fit(X, y)
    >>> model.predict([[-0.5], [0.5]]).round()
    array([2., 5.])
    >>> model.predict_interval([[0.5]], kind="predictive").round()
    array([[4., 6.]])
    """

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        n_draws: int = 1000,
        n_burn_in: int = 500,
        shrinkage: float = 2.0,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.n_draws = n_draws
        self.n_burn_in = n_burn_in
        self.shrinkage = shrinkage
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Draw from the posterior.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        y : array-like of shape (n_samples,)
            The outcome.

        Returns
        -------
        self : object
            The fitted regressor.
        """
        sample = self._validate_fit_data(X, y)
        self._check_parameters(len(sample))
        self._encoder = make_array_encoder()
        Z, seed = self._encoder.fit_transform(sample.X), draw_seed(self.random_state)
        n_trees, shrinkage = int(self.n_estimators), float(self.shrinkage)
        chain = Chain(Z, sample.y, n_trees, shrinkage, seed)
        n_burn_in, n_draws = int(self.n_burn_in), int(self.n_draws)
        posterior = chain.sample_posterior(n_burn_in, n_draws, self.verbose)
        self._draws, self.noise_std_ = posterior.draws, posterior.noise_std
        self._model = posterior.mean
        return self

    def _predict(self, X: Table) -> FloatArray:
        return self._model.evaluate_rows(self._encoder.transform(X))[:, 0]

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "mean"
    ) -> FloatArray:
        """Return an equal-tailed posterior interval for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.
        level : float, default=0.95
            The posterior probability inside the interval.
        kind : {"mean", "predictive"}, default="mean"
            A credible interval for the conditional mean, or a posterior predictive
            interval for a new outcome.

        Returns
        -------
        interval : ndarray of shape (n_samples, 2)
            The lower and upper bounds.
        """
        check_level(level)
        check_choice("kind", kind, ["mean", "predictive"])
        values = self._encode_features(X)
        tail = (1 - float(level)) / 2
        # noise_std_ is 0 for a constant outcome.
        has_noise = kind == "predictive" and self.noise_std_.all()
        bounds = [
            _compute_predictive_bounds(block, self.noise_std_, tail)
            if has_noise
            else np.quantile(block, [tail, 1 - tail], axis=1, overwrite_input=True).T
            for block in self._draws.evaluate_blocks(values)
        ]
        return np.vstack(bounds)

    def predict_draws(self, X: Any) -> FloatArray:
        """Return each posterior draw of each row's expected outcome.

        Each column is one draw of the mean function, so differences and averages of
        rows are posterior draws too, for example of a treatment effect.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.

        Returns
        -------
        draws : ndarray of shape (n_samples, n_draws)
            In the order of `noise_std_`.
        """
        values = self._encode_features(X)
        if len(values) * len(self.noise_std_) > MAX_CELLS:
            raise ValueError(
                f"{len(self.noise_std_):,} draws for {len(values):,} rows of X exceed "
                f"the limit of {MAX_CELLS:,} cells. Pass fewer rows at a time, or use "
                "predict_interval."
            )
        return self._draws.evaluate_rows(values)

    def _encode_features(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        return self._encoder.transform(check_table(self, X, reset=False))

    def _check_parameters(self, n_rows: int) -> None:
        check_count("n_estimators", self.n_estimators, 1)
        check_count("n_draws", self.n_draws, 1)
        check_count("n_burn_in", self.n_burn_in, 0)
        validate_number("shrinkage", self.shrinkage, 0.1, 100)
        n_trees, n_draws = int(self.n_estimators), int(self.n_draws)
        for name, size, limit in [
            ("n_estimators", n_trees, MAX_TREES),
            ("n_draws", n_draws, MAX_DRAWS),
            ("n_estimators * n_draws", n_trees * n_draws, MAX_STORED_TREES),
            ("n_estimators * n_samples", n_trees * n_rows, MAX_TREE_ROWS),
        ]:
            if size > limit:
                raise ValueError(
                    f"{name} must be at most {limit:,} to bound the memory use of "
                    f"BARTRegressor; got {size:,}. Reduce it."
                )


def _compute_predictive_bounds(draws: FloatArray, stds: FloatArray, tail: float) -> Any:
    z = float(ndtri(tail))
    solve = partial(compute_mixture_quantile, stds=stds.copy(), tail=tail, z=z)
    return np.array([(solve(row.copy()), -solve(-row)) for row in draws])


@regressor_shortcuts.register(BARTRegressor)
def _fit_block_jackknife(
    model: BARTRegressor, X: Table, y: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    """Refit without each block, including the cutpoints, scaling and priors."""

    def fit_fold(train: BoolArray, test: IntArray) -> LeaveOneOutModels:
        fitted = clone(model).fit(take_rows(X, train), y[train])
        # Keep only the posterior mean: the draws of N_BLOCKS fits take too much memory.
        encode, evaluate = fitted._encoder.transform, fitted._model.evaluate_rows
        return make_shared_model(lambda X_new: evaluate(encode(X_new)), len(test))

    return fit_models_by_fold(len(y), rows, N_BLOCKS, BLOCKS, fit_fold, workers)
