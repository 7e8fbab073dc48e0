"""Scorers by the held-out squared error of predicted outcomes or effects."""

from typing import Any

import numpy as np

from skitr.data.min_benefit import compute_rewards
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.metrics.prediction_scorer import PredictionScorer, ScoringSet
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.resampling.cross_fitting import ModelRole
from skitr.resampling.folds import make_k_fold
from skitr.rules.q_learner import QLearner
from skitr.utils.dataframes import as_table
from skitr.utils.introspection import OutcomePredictor
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray

_MIN_UNITS_PER_ARM = 10
_NUISANCE_MODEL = ModelRole(
    "the nuisance model of effect_scorer, which receives every column of X, without a "
    "Pipeline's steps. Drop the column from X, or use another scorer"
)


def outcome_scorer(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any = None
) -> float:
    """Score a rule by minus the mean squared error of its predicted outcomes.

    Use it as ``scoring=``, for a `QLearner` or a Pipeline that ends in one. Each row is
    compared with the prediction for the arm that it received. A censored or missing
    outcome is replaced by a pseudo-outcome, which adds the same expected error to every
    candidate. The score also rewards fitting the part of the outcome that all arms
    share, which does not change a recommendation; `effect_scorer` does not.

    Parameters
    ----------
    estimator, X, y, sample_weight
        As in `value_scorer`.

    Returns
    -------
    score : float
        In the outcome's units, squared; higher is better.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skitr import ArmKFold, QLearner
    >>> from skitr.datasets import make_scenario
    >>> from skitr.metrics import outcome_scorer
    >>> trial = make_scenario("lines", 200)
    >>> rule, cv = QLearner("linear"), ArmKFold(2)
    >>> cross_val_score(rule, trial.X, trial.y, cv=cv, scoring=outcome_scorer).shape
    (2,)
    """
    return _OutcomeScorer()(estimator, X, y, sample_weight)


def effect_scorer(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any = None
) -> float:
    """Score a rule by minus the doubly robust loss of its predicted effects.

    Use it as ``scoring=``, for any rule with `predict_effects`, or a Pipeline that ends
    in one. The loss is the mean squared difference between the predicted effects and
    their AIPW scores, over rows and pairs of arms. Its expectation is the squared error
    of the CATE (the PEHE) plus a constant that all candidates share.

    The AIPW nuisance model is ``QLearner("linear")``, cross-fitted within the test
    rows. If an arm has under 10 of those rows or groups, it is the training mean.

    Parameters
    ----------
    estimator, X, y, sample_weight
        As in `value_scorer`.

    Returns
    -------
    score : float
        In the outcome's units, squared; higher is better.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skitr import ArmKFold, QLearner
    >>> from skitr.datasets import make_scenario
    >>> from skitr.metrics import effect_scorer
    >>> trial = make_scenario("lines", 200)
    >>> rule, cv = QLearner("linear"), ArmKFold(2)
    >>> cross_val_score(rule, trial.X, trial.y, cv=cv, scoring=effect_scorer).shape
    (2,)
    """
    return _EffectScorer()(estimator, X, y, sample_weight)


class _OutcomeScorer(PredictionScorer):
    _protocol = OutcomePredictor
    _requirement = "outcomes, such as a QLearner"

    def __repr__(self) -> str:
        return "outcome_scorer"

    def _compute_score(self, rule: Estimator, rows: ScoringSet) -> float:
        return -compute_outcome_loss(rows.data, rows.rewards)


class _EffectScorer(PredictionScorer):
    def __repr__(self) -> str:
        return "effect_scorer"

    def _compute_score(self, rule: Estimator, rows: ScoringSet) -> float:
        nuisance = estimate_test_nuisance(rows.X, rows.y, rows.data, rule.outcome_mean_)
        return -compute_effect_loss(nuisance, rows.rewards)


def compute_outcome_loss(data: TreatmentData, rewards: FloatArray) -> float:
    """Return the mean squared error of the received arms' predicted `rewards`."""
    errors = data.reward - rewards[np.arange(len(data)), data.arm]
    return float(np.average(np.square(errors), weights=data.sample_weight))


def compute_effect_loss(nuisance: NuisanceEstimates, rewards: FloatArray) -> float:
    """Return the mean squared error of predicted contrasts against AIPW scores."""
    errors = nuisance.compute_aipw_scores() - rewards
    # This is the mean squared difference over all pairs of arms.
    losses = 2 * errors.var(axis=1, ddof=1)
    return float(np.average(losses, weights=nuisance.data.sample_weight))


def estimate_test_nuisance(
    X: Any, y: Any, data: TreatmentData, training_mean: float
) -> NuisanceEstimates:
    """Return nuisance estimates that are the same for every candidate of a search."""
    if data.decision_points[0].count_units().min() < _MIN_UNITS_PER_ARM:
        shape = len(data), len(data.arms)
        rewards = compute_rewards(
            np.full(shape, training_mean), data.sign, data.min_benefit
        )
        return NuisanceEstimates(data, rewards)
    return cross_fit_nuisance(
        QLearner("linear"),
        as_table(X),
        y,
        data,
        cv=make_k_fold(data, 0),
        workers=Workers(verbose=False),
        role=_NUISANCE_MODEL,
    )[0]


outcome_scorer.get_metadata_routing = _OutcomeScorer().get_metadata_routing  # type: ignore[attr-defined]
effect_scorer.get_metadata_routing = _EffectScorer().get_metadata_routing  # type: ignore[attr-defined]
