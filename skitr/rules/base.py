"""The base class of treatment rules."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.divided_groups import flag_divided_groups, get_row_keys
from skitr.data.checks.leakage import parse_training_target
from skitr.data.min_benefit import compute_rewards
from skitr.data.outcomes.observation import list_incomplete_outcomes
from skitr.data.sample_weight import add_sample_weight
from skitr.data.target import get_sample_weight
from skitr.data.training_arms import count_held_out_rows
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.arm_ranking import ArmRanking
from skitr.inference.ipw import compute_centered_ipw_score
from skitr.inference.weighted_mean import compute_score_scale
from skitr.nuisance.pseudo_outcomes import complete_test_set, complete_training_set
from skitr.preprocessing.pseudo_outcomes.targets import TargetCompleter
from skitr.resampling.fit_cache import FitCacheMixin
from skitr.rules.scoring import score_test_set
from skitr.utils.dataframes import check_table
from skitr.utils.isolation import isolate_input
from skitr.utils.labels import find_label_indices
from skitr.utils.messages import format_values
from skitr.utils.metadata_routing import SampleWeightMixin
from skitr.utils.sklearn_bases import BaseEstimator
from skitr.utils.types import Estimator, FloatArray, Labels, Table, Target


class BaseRule(FitCacheMixin, SampleWeightMixin, BaseEstimator, ABC):
    """The base class of single-stage treatment rules.

    A subclass implements `_fit(X, y, data)`, where `data` is a `TreatmentData`, and
    `_score_arms(X)`, which returns shape (n_samples, n_arms) with the best arm's score
    highest. It inherits input validation, `predict` and `score`. If `_fit` applies
    `data.sample_weight`, set the class attribute ``supports_sample_weight = True``;
    otherwise weights are an error.

    Attributes
    ----------
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import BaseRule, make_target
    >>> class BestMedian(BaseRule):
    ...     def _fit(self, X, y, data):
    ...         arms = range(len(data.arms))
    ...         self.medians_ = [np.median(data.reward[data.arm == k]) for k in arms]
    ...     def _score_arms(self, X):
    ...         return np.tile(self.medians_, (len(X), 1))
    >>> y = make_target([1, 2, 5, 6], list("aabb"), propensity="randomized")
    >>> BestMedian().fit([[0], [1], [2], [3]], y).predict([[9]]).tolist()
    ['b']
    """

    # None for a rule that was loaded from JSON, whose scores have no ties.
    _arm_ranking: ArmRanking | None = None
    _outcome_sign = 1.0
    _min_benefit: FloatArray | None = None
    _completer: TargetCompleter | None = None

    @abstractmethod
    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        """Fit on validated input; `data` is `y` unpacked."""

    @abstractmethod
    def _score_arms(self, X: Table) -> FloatArray:
        """Score validated input, in shape (n_samples, n_arms); higher is better."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rule.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Pretreatment covariates.
        y : target of shape (n_samples,)
            From `make_target`.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights, with the same meaning as in `make_target`; giving both is
            an error. Rows of weight 0 are dropped.

        Returns
        -------
        self : object
            The fitted rule.
        """
        # If this fit fails, the estimator must count as unfitted.
        vars(self).pop("outcome_mean_", None)
        X = check_table(self, X, reset=True)
        # Inside y, the weights reach nested rules and their folds.
        self._fit_all_rows(
            X, add_sample_weight(X, y, sample_weight, check_counts=False)
        )
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Score each arm for each subject; higher is better.

        Parameters
        ----------
        X : DataFrame, array-like of shape (n_samples, n_features), or records
            The columns seen in `fit`, in the same order. A dict is one row, and a list
            of dicts several; their keys may be in any order.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_arms)
            Columns in the order of `arms_`.
        """
        X = self._check_prediction_input(X)
        scores, expected = np.asarray(self._score_arms(X)), (len(X), len(self.arms_))
        # With a missing column, predict would silently return the wrong arms.
        if scores.shape != expected:
            raise ValueError(
                f"{type(self).__name__}._score_arms must return shape {expected}, with "
                f"a column for each of {format_values(self.arms_)}; got {scores.shape}."
                " For effects against one arm, give that arm a column of zeros."
            )
        return self._arm_ranking.break_ties(scores) if self._arm_ranking else scores

    def predict(self, X: Any) -> Labels:
        """Recommend an arm for each subject. Ties go to the best training value.

        Parameters
        ----------
        X : DataFrame, array-like of shape (n_samples, n_features), or records
            The columns seen in `fit`, in the same order. A dict is one row, and a list
            of dicts several; their keys may be in any order.

        Returns
        -------
        arms : ndarray of shape (n_samples,)
            Labels from `arms_`.
        """
        best = self.decision_function(X).argmax(axis=1)
        recommended: Labels = self.arms_[best]
        return recommended

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Estimate the rule's value on new data; higher is better.

        This is the centered inverse probability weighted (IPW) estimate
        ``m + mean(w * (outcome - m))``, where `m` is the training mean and `w` is
        1 / propensity for subjects who received the recommended arm and 0 for the
        others. Unlike the Hájek estimator it is defined on any test set, even of one
        row. It is negated where lower outcomes are better. The mean `min_benefit` of
        the recommended arms, if y has one, is subtracted. A censored or missing outcome
        is replaced by a pseudo-outcome from the nuisance models that `fit` estimated.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        y : target of shape (n_samples,)
            From `make_target`.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights for the mean, if y has none. For folds of under 20 rows,
            pass them to `make_target`, whose mean weight then normalizes them. In
            cross-validation, a fold of total weight 0 has the value `m`.

        Returns
        -------
        score : float
            The estimated value.
        """
        check_is_fitted(self)
        mean = self._outcome_sign * self.outcome_mean_
        return score_test_set(self, X, y, sample_weight, self._compute_ipw_score, mean)

    def _check_prediction_input(self, X: Any) -> Table:
        """Check that the rule is fitted, and return X as `_score_arms` receives it."""
        check_is_fitted(self)
        return isolate_input(self, check_table(self, X, reset=False))

    def _fit_all_rows(self, X: Table, y: Target, **options: Any) -> None:
        """Drop the rows of weight 0, complete y, and run `_fit` with `options`."""
        if (weights := get_sample_weight(y)) is not None:
            self._check_sample_weight_support(weights)
            X, y = drop_zero_weight_rows(X, y)
        y = self._complete_training_target(X, y)
        self._fit_single_stage(X, y, y, **options)

    def _fit_single_stage(
        self, X: Table, y: Target, complete_y: Target, **options: Any
    ) -> None:
        """Run `_fit` on y, with `data` unpacked from `complete_y`, which has no NaN."""
        scoring_target = self._get_scoring_target(complete_y)
        data = self._get_fit_cache(X, scoring_target).get_or_compute(
            TreatmentData, partial(parse_training_target, scoring_target, X)
        )
        self._training_keys = get_row_keys(scoring_target)
        self._held_out_counts = count_held_out_rows(scoring_target, data)
        self.arms_, self._outcome_sign = data.arms, data.sign
        self._min_benefit = data.min_benefit
        self._arm_ranking = ArmRanking.from_data(data)
        self._fit(isolate_input(self, X), data.update_target(y), data, **options)
        self.outcome_mean_ = float(np.average(data.outcome, weights=data.sample_weight))

    def _compute_ipw_score(self, X: Any, y: Any) -> float:
        recommended = self.predict(X)
        y = self._complete_test_target(X, y)
        data = TreatmentData.from_target(y, recommended)
        if len(data) > 1 and (find_label_indices(self.arms_, data.arms) < 0).all():
            raise ValueError(
                f"y has the arms {format_values(data.arms)}, but the rule was fitted "
                f"on {format_values(self.arms_)}. Use the same labels; if a splitter "
                "made these rows, pass cv=ArmKFold()."
            )
        indices = data.find_recommended_indices(recommended)
        score = compute_centered_ipw_score(
            NuisanceEstimates(data),
            indices,
            self.outcome_mean_,
            data.get_min_benefit(recommended),
            compute_score_scale(y),
        )
        return flag_divided_groups(score, self, y)

    def _complete_training_target(self, X: Table, y: Any) -> Any:
        """Return y, with any pseudo-outcomes from models that are fitted on it."""
        cache = self._get_fit_cache(X, y)
        self._completer, complete = complete_training_set(cache)
        if cache is self._fit_cache:
            self._fit_cache = complete
        return complete.y

    def _complete_test_target(self, X: Any, y: Any) -> Any:
        """Return y, with any pseudo-outcomes from the training rows' models."""
        if not list_incomplete_outcomes(y):
            return y
        return complete_test_set(check_table(self, X, reset=False), y, self._completer)

    def _compute_rewards(self, outcomes: FloatArray) -> FloatArray:
        """Convert predicted outcomes, a column per arm, to the rewards to maximize."""
        return compute_rewards(outcomes, self._outcome_sign, self._min_benefit)

    def _get_scoring_target(self, y: Any) -> Any:
        """Return the target with the one outcome that this rule is scored on."""
        return y

    def _get_input_estimator(self) -> Estimator | None:
        """Return the user's estimator that receives X unchanged, if there is one."""
        return None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "outcome_mean_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        inner = self._get_input_estimator()
        if hasattr(inner, "__sklearn_tags__") and not isinstance(inner, type):
            accepted = get_tags(inner).input_tags
            tags.input_tags.allow_nan = accepted.allow_nan
            tags.input_tags.string = accepted.string
        return tags
