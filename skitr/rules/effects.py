"""Effect predictions through Pipelines, searches and rules that contain a Q-learner."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from sklearn.utils.validation import check_is_fitted

from skitr.data.treatment_data import TreatmentData
from skitr.resampling.cross_fitting import Fold, cross_fit
from skitr.resampling.folds import Folds
from skitr.utils.introspection import (
    EffectIntervalPredictor,
    EffectPredictor,
    UnwrappedEstimator,
    find_predictor,
    unwrap_estimator,
)
from skitr.utils.isolation import call_isolated
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Table, Target


def predict_effects(estimator: Estimator, X: Any, *, reference: Any) -> FloatArray:
    """Predict each subject's conditional average treatment effect (CATE).

    Parameters
    ----------
    estimator : fitted rule, or a Pipeline or search that ends in one
        A `QLearner`, a meta-learner or a `StackedRule`; or a `DecisionList` or
        `BudgetedRule`, which contain one.
    X : DataFrame, array-like of shape (n_samples, n_features), or records
        The columns seen in `fit`, in the same order. A dict is one row, and a list
        of dicts several; their keys may be in any order.
    reference : label
        The arm that the others are compared with.

    Returns
    -------
    effects : ndarray of shape (n_samples, n_arms)
        The expected outcome under each of the rule's `arms_` minus that under
        `reference`, in the outcome's units and sign.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skitr import QLearner, TableEncoder, predict_effects
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> rule = make_pipeline(TableEncoder(), QLearner("linear")).fit(trial.X, trial.y)
    >>> effects = predict_effects(rule, trial.X, reference=0)
    >>> effects.shape, bool(effects[:, 0].any())
    ((200, 3), False)
    """
    effects: FloatArray = _call_predictor(
        estimator, EffectPredictor, "predict_effects", X, reference=reference
    )
    return effects


def predict_effect_interval(
    estimator: Estimator, X: Any, *, reference: Any, level: float = 0.95
) -> tuple[FloatArray, FloatArray]:
    """Predict a pointwise credible interval for each subject's CATE.

    Parameters
    ----------
    estimator : fitted rule, or a Pipeline or search that ends in one
        As in `predict_effects`, with a Bayesian outcome model such as the default.
    X : DataFrame, array-like of shape (n_samples, n_features), or records
        The columns seen in `fit`, in the same order. A dict is one row, and a list
        of dicts several; their keys may be in any order.
    reference : label
        The arm that the others are compared with.
    level : float, default=0.95
        The probability of each interval.

    Returns
    -------
    low, high : ndarray of shape (n_samples, n_arms)
        The bounds of `predict_effects`, which are 0 for `reference`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skitr import QLearner, TableEncoder, predict_effect_interval
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> rule = make_pipeline(TableEncoder(), QLearner("linear")).fit(trial.X, trial.y)
    >>> low, high = predict_effect_interval(rule, trial.X, reference=0)
    >>> bool((low[:, 1:] < high[:, 1:]).all())
    True
    """
    bounds: tuple[FloatArray, FloatArray] = _call_predictor(
        estimator,
        EffectIntervalPredictor,
        "predict_effect_interval",
        X,
        reference=reference,
        level=level,
    )
    return bounds


def cross_fit_effects(
    rule: Estimator,
    X: Table,
    y: Target,
    data: TreatmentData,
    *,
    reference: Any,
    cv: Folds,
    workers: Workers = Workers(),  # noqa: B008 (frozen)
) -> FloatArray:
    """Predict out-of-fold effects, of shape (n_repeats, n_samples, n_arms)."""
    estimators = {"": partial(predict_fold_effects, rule, reference)}
    result = cross_fit(estimators, X, y, cv=cv, data=data, workers=workers)
    effects: FloatArray = result.predictions[""]
    return effects


def predict_fold_effects(rule: Estimator, reference: Any, fold: Fold) -> FloatArray:
    """Fit a rule through the fold's cache, and predict the effects of its test rows."""
    return predict_effects(fold.cache.fit(rule), fold.X_test, reference=reference)


class DelegatedEffectsMixin(ABC):
    """Predicts the effects of an inner estimator."""

    @abstractmethod
    def _get_effect_estimator(self) -> Estimator | None:
        """Return the fitted inner estimator, or None for a rule loaded without it."""

    def predict_effects(self, X: Any, *, reference: Any) -> FloatArray:
        """Predict the CATE by the inner Q-learner; see `skitr.predict_effects`."""
        return predict_effects(self._require_estimator(), X, reference=reference)

    def predict_effect_interval(
        self, X: Any, *, reference: Any, level: float = 0.95
    ) -> tuple[FloatArray, FloatArray]:
        """Predict intervals for the CATE; see `skitr.predict_effect_interval`."""
        estimator = self._require_estimator()
        return predict_effect_interval(estimator, X, reference=reference, level=level)

    def _require_estimator(self) -> Estimator:
        check_is_fitted(self)
        if (estimator := self._get_effect_estimator()) is None:
            raise ValueError(
                f"This {type(self).__name__} was loaded from JSON, which omits its "
                "Q-learner. Predict effects with the rule that was fitted."
            )
        return estimator


def find_effect_predictor(
    estimator: Estimator,
    protocol: type = EffectPredictor,
    method: str = "predict_effects",
) -> UnwrappedEstimator:
    """Return the fitted rule inside `estimator` that has `method`, or raise."""
    if hasattr(estimator, "fit") and not isinstance(estimator, type):
        check_is_fitted(estimator)
    inner = find_predictor(estimator, protocol)
    if inner is None:
        name = type(unwrap_estimator(estimator).estimator).__name__
        raise TypeError(
            f"{name} does not model the effects on one outcome, so it has no {method}. "
            "Use a QLearner, DecisionList or BudgetedRule, or for effects without "
            "intervals a meta-learner; a search needs refit=True."
        )
    return inner


def _call_predictor(
    estimator: Estimator, protocol: type, method: str, X: Any, **options: Any
) -> Any:
    inner = find_effect_predictor(estimator, protocol, method)
    return call_isolated(inner.estimator, method, inner.transform(X), **options)
