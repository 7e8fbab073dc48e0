"""The X-learner, which regresses imputed individual effects on the covariates."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.stratum_balance import balance_strata
from skitr.preprocessing.encoder import make_array_encoder
from skitr.resampling.cross_fitting import OUTCOME_MODEL
from skitr.resampling.shortcuts import register_block_shortcut
from skitr.rules.meta_learners.base import EffectRegression, MetaLearner
from skitr.rules.q_learner import OutcomeModel
from skitr.utils.dataframes import take_rows
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.messages import annotate_errors
from skitr.utils.types import Estimator, FloatArray, Seed, Table, Target

# Enough to solve collinear indicators, and too small to shrink the log odds.
_RIDGE_PENALTY = 1e-6


@register_block_shortcut
class XLearner(MetaLearner):
    """Regress imputed effects on the covariates in each arm (Künzel et al., 2019).

    A row's effect is imputed from its outcome and the other arm's outcome model, so
    no cross-fitting is needed. The two arms' regressions are averaged, each weighted by
    the other's propensity, which suits arms of very unequal size. A propensity that
    varies is extended to new rows by a linear model of its logarithm.

    Parameters
    ----------
    estimator : regressor, str or None, default=None
        The model of the effect: any regressor, which receives X with its names and
        dtypes, or a built-in model as in `QLearner`. None is that of ``QLearner()``.
    outcome_model : QLearner, its estimator, or None, default=None
        The nuisance model of the outcome. A regressor or classifier is fitted per arm.
    baseline_arm : label, default=None
        The arm against which the others are modeled; None means the largest. With over
        two arms, pass the control: other contrasts are differences of two models.
    random_state : int, RandomState or None, default=0
        Seeds a built-in `estimator`, and each part that has no seed.

    Attributes
    ----------
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    baseline_arm_ : label
        The arm against which the others are modeled.
    estimators_ : dict of label to list
        For each other arm, the clones of a supplied `estimator` that were fitted on
        the baseline's rows and on that arm's rows.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import XLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> rule = XLearner(Ridge(), outcome_model=Ridge()).fit(trial.X, trial.y)
    >>> rule.predict_effects(trial.X, reference=0).shape
    (200, 3)
    """

    def __init__(
        self,
        estimator: Estimator | str | None = None,
        *,
        outcome_model: Estimator | str | None = None,
        baseline_arm: Any = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.outcome_model = outcome_model
        self.baseline_arm = baseline_arm
        self.random_state = random_state

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        self._initialize_fit(data)
        self._fit_propensity_model(X, data)
        with annotate_errors(OUTCOME_MODEL.description):
            fitted = self._get_fit_cache(X, y).fit(self._make_outcome_model())
        inner, weights = unwrap_estimator(fitted), balance_strata(data).sample_weight

        def fit_imputed_effects(received: int, other: int, sign: int) -> OutcomeModel:
            rows, target = data.arm == received, data.outcome.copy()
            X_rows = inner.transform(take_rows(X, rows))
            target[rows] -= inner.estimator._predict_arm_outcome(X_rows, other)
            problem = EffectRegression(rows, sign * target, weights)
            return self._fit_regression(X, data, problem)

        for arm in self._other_arms:
            self._models[arm] = [
                fit_imputed_effects(self._baseline, arm, -1),
                fit_imputed_effects(arm, self._baseline, 1),
            ]

    def _fit_propensity_model(self, X: Table, data: TreatmentData) -> None:
        """Model each arm's log propensity; it is constant if that of y is unknown."""
        target = np.log(data.propensity_matrix)
        self._propensity_model, self._log_propensities = None, target[:1].copy()
        if np.isnan(target).any():
            self._log_propensities[:] = np.log(np.bincount(data.arm))
        elif np.ptp(target, axis=0).any():
            model = make_pipeline(make_array_encoder(), Ridge(_RIDGE_PENALTY))
            with annotate_errors(
                "the model of the propensity, which receives every column of X. Put "
                "any preprocessing before XLearner, in a Pipeline"
            ):
                self._propensity_model = model.fit(X, target)

    def _predict_contrasts(self, X: Table) -> FloatArray:
        model = self._propensity_model
        log_propensities = self._log_propensities if model is None else model.predict(X)
        log_odds = log_propensities - log_propensities[:, [self._baseline]]
        contrasts = np.zeros((len(X), len(self.arms_)))
        for arm, models in self._models.items():
            on_baseline, on_arm = (model.predict(X)[:, 0] for model in models)
            propensity = expit(log_odds[:, arm])
            contrasts[:, arm] = on_arm + propensity * (on_baseline - on_arm)
        return contrasts
