"""Uplift metrics as scikit-learn scorers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.metrics.prediction_scorer import PredictionScorer, ScoringSet
from skitr.metrics.uplift_ranking import Metric, UpliftRanking
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.messages import check_choice
from skitr.utils.types import Estimator


def make_uplift_scorer(
    metric: str | Callable[..., float], *, reference: Any
) -> PredictionScorer:
    """Make a scorer, for ``scoring=``, that ranks test rows by their predicted benefit.

    The benefit is the predicted effect, negated where lower outcomes are better, minus
    any `min_benefit`. A censored or missing outcome is replaced by a pseudo-outcome
    from the rule's training models.

    Parameters
    ----------
    metric : {"qini", "auuc"} or callable
        `qini_score`, `auuc_score`, or a function like them, such as
        ``functools.partial(uplift_at_k, k=0.1)``. It is called as ``metric(y, scores,
        reference=reference)``, with scores of shape (n_samples, n_arms).
    reference : label
        The arm that untreated subjects get.

    Returns
    -------
    scorer : callable
        For any rule with `predict_effects`, or a Pipeline that ends in one. A ranking
        needs many rows per fold, so do not use it with leave-one-out splits.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skitr import ArmKFold, QLearner
    >>> from skitr.datasets import make_scenario
    >>> from skitr.metrics import make_uplift_scorer
    >>> trial = make_scenario("lines", 200)
    >>> rule, scorer = QLearner("linear"), make_uplift_scorer("qini", reference=0)
    >>> scores = cross_val_score(rule, trial.X, trial.y, cv=ArmKFold(2), scoring=scorer)
    >>> bool(scores.mean() > 0)
    True
    """
    if not callable(metric):
        check_choice("metric, unless callable,", metric, ["qini", "auuc"])
    return UpliftScorer(metric, reference)


@dataclass(frozen=True)
class UpliftScorer(PredictionScorer):
    """The result of `make_uplift_scorer`."""

    metric: str | Callable[..., float]
    reference: Any

    def _check_arguments(self, estimator: Estimator, y: Any) -> None:
        super()._check_arguments(estimator, y)
        parse_reference_arm(unwrap_estimator(estimator).estimator.arms_, self.reference)
        if len(y) < 2:
            raise ValueError(
                f"{self!r} requires at least 2 test rows to rank; got {len(y)}. Pass "
                "cv=ArmKFold(), or use effect_scorer."
            )

    def _compute_score(self, rule: Estimator, rows: ScoringSet) -> float:
        index = parse_reference_arm(rows.data.arms, self.reference)
        benefits = rows.rewards - rows.rewards[:, [index]]
        if callable(self.metric):
            return float(
                self.metric(rows.complete_y, benefits, reference=self.reference)
            )
        ranking = UpliftRanking(rows.data, benefits, index)
        return ranking.compute_mean(
            ranking.compute_area_scores(cast(Metric, self.metric))
        )
