"""The R-learner, which regresses outcome residuals on treatment residuals."""

from typing import Self

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.outcome.per_arm import PerArmModel
from skitr.nuisance.outcome.supplied import FittedEstimator
from skitr.resampling.shortcuts import register_block_shortcut
from skitr.rules.meta_learners.base import (
    CrossFittedLearner,
    EffectRegression,
    is_regression_model,
)
from skitr.rules.q_learner import OutcomeModel, QLearner
from skitr.utils.types import Estimator, FloatArray, Table


@register_block_shortcut
class RLearner(CrossFittedLearner):
    r"""Minimize the residual-on-residual loss of Nie and Wager (2021).

    On the rows of each arm and the baseline, `estimator` minimizes the sum of
    :math:`(Y - m(X) - (A - e(X))\, \tau(X))^2`, where `m` is the expected outcome and
    `e` the propensity. Rows with little overlap get little weight. An estimator that
    takes no ``sample_weight`` gets a weighted resample.

    Parameters
    ----------
    estimator : regressor, str or None, default=None
        The model of the effect: any regressor, which receives X with its names and
        dtypes, or a built-in model as in `QLearner`. None is that of ``QLearner()``.
    outcome_model : QLearner, its estimator, or None, default=None
        The nuisance model `m`. A regressor or classifier is fitted to both arms pooled,
        or per arm if there are more. A Q-learner's predictions are averaged by
        propensity, and its fits are shared with the other rules of a comparison.
    cv : int, splitter, iterable of splits or None, default=None
        The folds that cross-fit `outcome_model`. An integer balances arms and strata,
        and keeps groups whole. None means 5, or 2 past 20,000 rows.
    baseline_arm : label, default=None
        The arm against which the others are modeled; None means the largest. With over
        two arms, pass the control: other contrasts are differences of two models.
    random_state : int, RandomState or None, default=0
        Seeds any folds, a built-in `estimator`, and each part that has no seed.

    Attributes
    ----------
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    baseline_arm_ : label
        The arm against which the others are modeled.
    estimators_ : dict of label to list
        For each other arm, the one fitted clone of a supplied `estimator`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import RLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> rule = RLearner(Ridge(), outcome_model=Ridge()).fit(trial.X, trial.y)
    >>> rule.predict_effects(trial.X, reference=0).shape
    (200, 3)
    """

    def _make_outcome_model(self) -> Estimator:
        rule = super()._make_outcome_model()
        is_supplied = not isinstance(self.outcome_model, str | None)
        # With more arms, a pooled mean would add the other arms' effects as noise.
        is_pooled = is_supplied and len(self.arms_) == 2
        if is_pooled and is_regression_model(self.outcome_model):
            return _PooledLearner(rule.estimator)
        return rule

    def _make_regression(
        self, data: TreatmentData, nuisance: NuisanceEstimates, arm: int
    ) -> EffectRegression:
        pair = [self._baseline, arm]
        propensities = data.propensity_matrix[:, pair]
        weights = np.ones(len(data))
        if np.isnan(propensities).any():
            # Only that of the arm received is known; IPW makes the two arms equal.
            weights = nuisance.apply_weights(weights / len(data.arms))
            propensities[:] = 1
        if data.sample_weight is not None:
            weights *= data.sample_weight
        residual_arm = (data.arm == arm) - propensities[:, 1] / propensities.sum(axis=1)
        assert nuisance.outcome_predictions is not None
        # This is (Y - m) / (A - e), with m the mean of the two predictions under e.
        target = np.diff(nuisance.outcome_predictions[:, pair])[:, 0]
        target += nuisance.compute_residuals() / residual_arm
        if data.min_benefit is not None:
            target += np.diff(data.min_benefit[pair])
        weights *= np.square(residual_arm)
        return EffectRegression(np.isin(data.arm, pair), data.sign * target, weights)


class _PooledLearner(QLearner):
    """Predicts the outcome from X alone, and so the same for every arm."""

    def _make_model(self, data: TreatmentData) -> OutcomeModel:
        model = super()._make_model(data)
        assert isinstance(model, PerArmModel)
        return _PooledModel(model.estimator)


class _PooledModel(PerArmModel):
    def fit(self, X: Table, data: TreatmentData) -> Self:
        self.fits = [FittedEstimator(self.estimator, X, data)]
        self._n_arms = len(data.arms)
        return self

    def predict(self, X: Table) -> FloatArray:
        return super().predict(X).repeat(self._n_arms, axis=1)
