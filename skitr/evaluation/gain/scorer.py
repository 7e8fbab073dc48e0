"""The gain within a budget, as a score for searches."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skitr.data.cost import (
    compute_remaining_budget,
    get_costs,
    get_varying_cost_mask,
    has_costs,
    validate_budget,
)
from skitr.evaluation.gain.path import GainPath
from skitr.evaluation.gain.predictions import check_predicts_rewards
from skitr.inference.aipw import NuisanceEstimates
from skitr.metrics.prediction_scorer import PredictionScorer, ScoringSet
from skitr.utils.types import Estimator


@dataclass(frozen=True)
class GainScorer(PredictionScorer):
    """Score a rule by its gain within a budget, for use as ``scoring=``.

    The budget is allocated among the test rows by the rule's predictions, so that all
    candidates spend equally. The gain over each row's cheapest arm is estimated by
    AIPW, with those predictions as the outcome model. It is finite on any fold, even
    one that has a single row or lacks an arm.

    Search over a `QLearner`, and wrap the best in a `BudgetedRule`: that avoids five
    fits per candidate for the shadow price.

    Parameters
    ----------
    budget : float
        The mean cost per subject. A `BudgetedRule`'s own budget is not used.
    area : bool, default=False
        Whether to score by the mean gain over all budgets up to this one.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skitr import ArmKFold, GainScorer, QLearner
    >>> from skitr.datasets import make_campaign
    >>> past = make_campaign(6000)
    >>> gains = cross_val_score(
    ...     QLearner("linear"), past.X, past.y, cv=ArmKFold(3), scoring=GainScorer(0.5)
    ... )
    >>> bool(gains.mean() > 0)
    True
    """

    budget: float
    area: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        # A search would turn a later error into NaN scores.
        if validate_budget("budget", self.budget) == float("inf") and self.area:
            raise ValueError("area=True requires a finite budget; got inf.")

    def _check_arguments(self, estimator: Estimator, y: Any) -> None:
        check_predicts_rewards(estimator)
        if not has_costs(y):
            raise ValueError(
                "GainScorer needs costs, but y has none. Pass cost= to make_target."
            )

    def _compute_score(self, rule: Estimator, rows: ScoringSet) -> float:
        y, data, arms, predicted = rows.y, rows.data, rows.data.arms, rows.rewards
        costs, weights = get_costs(y, arms), data.sample_weight
        min_spend = float(np.average(costs.min(axis=1), weights=weights))
        if get_varying_cost_mask(y, arms)[costs.argmin(axis=1)].any():
            # A fold's costs may exceed the budget by chance; it then gets no upgrade.
            min_spend = min(min_spend, self.budget)
        spend = compute_remaining_budget("budget", self.budget, min_spend)
        scores = NuisanceEstimates(data, predicted).compute_aipw_scores()
        path = GainPath.from_predictions(predicted, costs, scores, weights)
        compute = path.compute_area_scores if self.area else path.compute_gain_scores
        return float(np.average(compute(spend), weights=weights))
