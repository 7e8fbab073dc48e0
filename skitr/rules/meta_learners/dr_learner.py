"""The doubly robust learner."""

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.resampling.shortcuts import register_block_shortcut
from skitr.rules.meta_learners.base import CrossFittedLearner, EffectRegression


@register_block_shortcut
class DRLearner(CrossFittedLearner):
    """Regress AIPW scores of the effect on the covariates (Kennedy, 2023).

    The CATE is consistent if either the propensities in `y` or `outcome_model` are
    right. Small propensities make the scores noisy; `RLearner` suits them better.

    Parameters
    ----------
    estimator : regressor, str or None, default=None
        The model of the effect: any regressor, which receives X with its names and
        dtypes, or a built-in model as in `QLearner`. None is that of ``QLearner()``.
    outcome_model : QLearner, its estimator, or None, default=None
        The nuisance model of the outcome. A regressor or classifier is fitted per arm.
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
    >>> from skitr import DRLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> rule = DRLearner(Ridge(), outcome_model=Ridge()).fit(trial.X, trial.y)
    >>> rule.predict_effects(trial.X, reference=0).shape
    (200, 3)
    """

    def _make_regression(
        self, data: TreatmentData, nuisance: NuisanceEstimates, arm: int
    ) -> EffectRegression:
        target = nuisance.compute_effect_scores(self._baseline)[:, arm].copy()
        return EffectRegression(np.ones(len(data), bool), target, data.sample_weight)
