"""CompositeOutcome: learns the weights, and predicts the composite from X."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skitr.composite.minimax import MinimaxSearch, MinimaxSettings
from skitr.composite.outcomes import (
    Outcomes,
    Weighting,
    check_fully_observed,
    parse_training_data,
)
from skitr.composite.predictors import (
    DeferredPredictors,
    OutcomePredictors,
    fit_per_column,
    validate_regressor,
)
from skitr.composite.r2_weights import compute_r2_weights
from skitr.data.regression_data import RegressionData
from skitr.data.sample_weight import add_sample_weight
from skitr.data.target import get_sample_weight, is_target
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.regressors.super_learner.estimators import SuperLearner
from skitr.resampling.splitters import assign_cv_folds
from skitr.resampling.zero_weights import restrict_explicit_splits
from skitr.rules.q_learner import QLearner, validate_q_learner
from skitr.utils.dataframes import check_table
from skitr.utils.fitting import check_accepts_sample_weight, draw_seed
from skitr.utils.isolation import call_isolated
from skitr.utils.messages import check_choice, check_count
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.sklearn_bases import BaseEstimator, TransformerMixin
from skitr.utils.types import Estimator, FloatArray, IntArray, Labels, Seed

_MAX_ROWS_FOR_GAUSSIAN_PROCESS = 1_500


class CompositeOutcome(TransformerMixin, BaseEstimator):
    r"""Combine several outcomes into one score, with weights learned from the data.

    The composite is :math:`\sum_j \omega_j Y_j`, with non-negative weights that sum
    to 1, on outcomes signed so that higher is better. `combine` computes it from
    observed outcomes; `predict` and `transform` predict it from X alone.

    To fit a regressor to the composite, pass it as `estimator`. A Pipeline cannot
    change y, so a step after this one is still fitted to the separate outcomes.

    Parameters
    ----------
    estimator : regressor, default=None
        Predicts an outcome, measured in its standard deviations, from X. None means
        ``SuperLearner()``. Under "r2" a `SuperLearner` uses the folds of `cv`.
    criterion : {"r2", "standardized", "minimax"}, default="r2"
        - "r2": the weights whose composite has the highest cross-validated R².
        - "standardized": equal weights on the standardized outcomes.
        - "minimax": the weights whose treatment rule maximizes the lowest value
          percentile over the outcomes. `Y` must be a target.
    cv : int, splitter or iterable of splits, default=10
        The folds for "r2". For "minimax", the number of folds where the jackknife
        of `q_learner` has no shortcut.
    q_learner : QLearner, or a Pipeline that ends in one, default=None
        For "minimax": the rule that evaluates the weights. None means
        ``QLearner(estimator)``; if that is None too, the Gaussian process up to 1,500
        rows and then skitr's default model.
    percentiles : {"lattice", "observed"}, default="lattice"
        For "minimax": what a rule's value on an outcome is ranked against. "lattice"
        is its values as weight moves from that outcome to the one whose rule is worst
        for it; values within a standard error of the best tie, and an outcome with no
        significant treatment effect gets weight 0. "observed" is the outcome's own
        distribution, under which a skewed outcome can always be the worst.
    lattice : {"standardized", "raw"}, default="standardized"
        For "minimax": whether the weights searched apply to standardized outcomes.
        With "raw" the result depends on their units.
    refit : bool, default=False
        For "minimax": whether to refit `q_learner` for each of the hundreds of
        weights tried, instead of combining one model per outcome.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any estimator that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Attributes
    ----------
    weights_ : ndarray of shape (n_outcomes,)
        For the unscaled outcomes.
    standardized_weights_ : ndarray of shape (n_outcomes,)
        For the standardized outcomes, and so comparable between outcomes.
    outcome_names_ : ndarray of str
        The outcomes, in the order of the weights.
    estimators_ : list of regressors
        One per outcome; under "minimax", one for the composite. If `estimator` is
        None and the weights do not depend on them, they are fitted on first use.
    search_results_ : DataFrame
        Under "minimax": each standardized ``weight`` tried, with each outcome's
        held-out ``value`` and ``percentile``. The selected row's are optimistic.
        With `min_benefit`, ``net_value`` replaces ``value``.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from skitr import CompositeOutcome
    >>> from skitr.datasets import make_six_outcomes
    >>> cohort = make_six_outcomes(5000)
    >>> composite = CompositeOutcome(LinearRegression()).fit(cohort.X, cohort.Y)
    >>> composite.weights_.round(1)
    array([0. , 0. , 0. , 0.3, 0.3, 0.3])
    """

    estimators_: Sequence[Estimator]
    _weighting: Weighting

    def __init__(
        self,
        estimator: Estimator | None = None,
        *,
        criterion: str = "r2",
        cv: Any = 10,
        q_learner: Estimator | None = None,
        percentiles: str = "lattice",
        lattice: str = "standardized",
        refit: bool = False,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.criterion = criterion
        self.cv = cv
        self.q_learner = q_learner
        self.percentiles = percentiles
        self.lattice = lattice
        self.refit = refit
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, Y: Any = None, groups: Any = None) -> Self:
        """Learn the weights, and a predictor of the composite.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        Y : table of shape (n_samples, n_outcomes), or a target
            A table must be complete, and higher must be better. A target's sampling
            weights apply to every criterion and to the predictor, and its censored or
            missing outcomes are replaced by pseudo-outcomes.
        groups : array-like of shape (n_samples,), default=None
            Clusters, each kept within one fold. A target contains its own.

        Returns
        -------
        self : object
            The fitted composite.
        """
        if Y is None:
            raise ValueError(
                "CompositeOutcome requires y to be passed, but the target y is None. "
                "It learns from X and Y, so it cannot be the transformer of a "
                "TransformedTargetRegressor. To fit a regressor to the composite, use "
                "CompositeOutcome(regressor), alone or as the last step of a Pipeline."
            )
        sample, predictors = self._fit_weights(X, Y, groups)
        weighting = self._weighting
        estimator = validate_regressor(self.estimator, self._seed)
        self._coef = weighting.raw_weights * weighting.signs * weighting.scale
        if predictors is not None:
            self.estimators_ = predictors.fit_on_all_rows(weighting.scale)
            return self
        outcomes = sample.y / weighting.scale
        if self.criterion == "minimax":
            composite = weighting.combine_values(sample.y)[:, None]
            self._coef = np.array([composite.std() or 1.0])
            outcomes = composite / self._coef
        workers = Workers(self.n_jobs, self.verbose)
        if self.estimator is not None:
            self.estimators_ = fit_per_column(estimator, sample, outcomes, workers)
            return self
        # The weights do not need the default models, but invalid X must raise in fit.
        estimator._validate_members(sample)
        self.estimators_ = DeferredPredictors(estimator, sample, outcomes, workers)
        return self

    def combine(self, Y: Any) -> FloatArray:
        """Return the composite of observed outcomes; higher is better.

        Parameters
        ----------
        Y : table of shape (n_samples, n_outcomes), or a target
            The outcomes seen in `fit`, in their original units and signs.

        Returns
        -------
        composite : ndarray of shape (n_samples,)
            Their weighted sum, with lower-is-better outcomes negated. It is NaN where
            an outcome is censored or missing.
        """
        check_is_fitted(self, "weights_")
        return self._weighting.combine_outcomes(Y)

    def predict(self, X: Any) -> FloatArray:
        """Predict the composite from the covariates.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.

        Returns
        -------
        composite : ndarray of shape (n_samples,)
            On the scale of `combine`.
        """
        check_is_fitted(self, "estimators_")
        X = check_table(self, X, reset=False)
        used = np.flatnonzero(self._coef).tolist()
        predictions = [
            np.ravel(call_isolated(self.estimators_[j], "predict", X)) for j in used
        ]
        return np.asarray(self._coef[used] @ np.array(predictions))

    def transform(self, X: Any) -> FloatArray:
        """Return `predict` as one column, for use in a Pipeline."""
        return self.predict(X)[:, None]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predicted composite, given new outcomes y."""
        check_fully_observed(y)
        if is_target(y):
            y = add_sample_weight(X, y, sample_weight, is_test_set=True)
            X, y = drop_zero_weight_rows(X, y)
            sample_weight = get_sample_weight(y)
        predicted = self.predict(X)
        return float(r2_score(self.combine(y), predicted, sample_weight=sample_weight))

    def get_feature_names_out(self, input_features: Any = None) -> Labels:
        """Name the one column that `transform` returns."""
        check_is_fitted(self, "estimators_")
        return np.array(["composite"], dtype=object)

    def set_params(self, **params: Any) -> Self:
        """Set parameters; also those of the default `estimator`."""
        if self.estimator is None and any(k.startswith("estimator__") for k in params):
            self.estimator = SuperLearner()
        return super().set_params(**params)

    def _fit_weights(
        self, X: Any, Y: Any, groups: Any = None
    ) -> tuple[RegressionData, OutcomePredictors | None]:
        """Fit the weights, but not `estimators_`."""
        for stale in ("estimators_", "search_results_"):
            vars(self).pop(stale, None)
        sample, outcomes = self._validate_inputs(X, Y, groups)
        predictors = held_out = None
        if self.criterion == "r2" and len(outcomes.names) > 1:
            fold = self._assign_folds(self.cv, Y, sample, outcomes)
            omissions = [(k,) for k in np.unique(fold)]
            predictors = self._fit_predictors(sample, self.cv, fold, omissions)
            held_out = predictors.predict_out_of_fold(())
        self._weighting = self._learn_weights(sample, outcomes, held_out)
        self.weights_ = self._weighting.raw_weights
        self.standardized_weights_ = self._weighting.standardized
        self.outcome_names_ = np.array(outcomes.names, dtype=object)
        return sample, predictors

    def _validate_inputs(
        self, X: Any, Y: Any, groups: Any
    ) -> tuple[RegressionData, Outcomes]:
        check_choice("criterion", self.criterion, ["r2", "standardized", "minimax"])
        check_choice("percentiles", self.percentiles, ["lattice", "observed"])
        check_choice("lattice", self.lattice, ["standardized", "raw"])
        self._seed = draw_seed(self.random_state)
        estimator = validate_regressor(self.estimator, self._seed)
        X = check_table(self, X, reset=True)
        sample, outcomes = parse_training_data(X, Y, groups)
        if sample.weights is not None:
            check_accepts_sample_weight(estimator)
        if self.criterion == "r2":
            outcomes.check_full_rank()
        is_target_only = outcomes.target is not None and groups is None
        if self.criterion == "minimax" and not is_target_only:
            raise ValueError(
                "criterion='minimax' compares treatment rules, so Y must come from "
                "make_target(outcomes, treatment, ...), with any groups inside it."
            )
        return sample, outcomes

    def _assign_folds(
        self, cv: Any, Y: Any, sample: RegressionData, outcomes: Outcomes
    ) -> IntArray:
        """Return the folds of `sample`; indices in `cv` refer to the rows of Y."""
        cv = restrict_explicit_splits(cv, get_sample_weight(Y))
        return assign_cv_folds(cv, sample, self._seed, y=outcomes.target)

    def _fit_predictors(
        self, sample: RegressionData, cv: Any, fold: IntArray, omissions: Any
    ) -> OutcomePredictors:
        estimator = validate_regressor(self.estimator, self._seed)
        workers = Workers(self.n_jobs, self.verbose)
        return OutcomePredictors(
            estimator,
            sample,
            fold,
            omissions,
            workers,
            has_random_folds=isinstance(cv, Integral),
        )

    def _learn_weights(
        self, sample: RegressionData, outcomes: Outcomes, held_out: FloatArray | None
    ) -> Weighting:
        """Weight the outcomes; "r2" needs their out-of-fold predictions `held_out`."""
        equal, y = Weighting.from_outcomes(outcomes), outcomes.target
        weights = equal.standardized
        with limit_blas_threads():
            if held_out is not None:
                outcomes.check_full_rank()
                observed, fitted = map(equal.standardize_values, (sample.y, held_out))
                weights = compute_r2_weights(observed, fitted, sample.weights)
            elif self.criterion == "minimax" and y is not None and len(weights) > 1:
                search = MinimaxSearch(self._make_settings(len(y)), sample.X, y, equal)
                weights, self.search_results_ = search.find_weights()
        return equal.replace_weights(weights)

    def _make_settings(self, n_rows: int) -> MinimaxSettings:
        estimator = self.estimator
        if estimator is None and n_rows <= _MAX_ROWS_FOR_GAUSSIAN_PROCESS:
            # Each outcome and fold needs a fit, and this model takes half the time.
            estimator = "gaussian_process"
        rule = QLearner(estimator) if self.q_learner is None else self.q_learner
        q_learner = validate_q_learner(rule, "q_learner", self._seed)
        n_folds = getattr(self.cv, "n_splits", self.cv)
        check_count("Under minimax, cv or its n_splits", n_folds, 2)
        return MinimaxSettings(
            q_learner,
            self.percentiles,
            self.lattice,
            self.refit,
            n_folds,
            self._seed,
            Workers(self.n_jobs, self.verbose),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags
