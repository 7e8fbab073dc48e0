"""The base class of scorers of a rule's predicted outcomes or effects."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.divided_groups import flag_divided_groups
from skitr.data.checks.rejected_score import RejectedScore, is_in_cross_validation
from skitr.data.outcomes.observation import list_incomplete_outcomes
from skitr.data.treatment_data import TreatmentData
from skitr.inference.weighted_mean import compute_score_scale
from skitr.metrics.value import make_weight_request
from skitr.rules.scoring import score_test_set
from skitr.utils.introspection import (
    EffectPredictor,
    find_predictor,
    predict_rewards,
    unwrap_estimator,
)
from skitr.utils.labels import find_label_indices
from skitr.utils.messages import format_values
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import Estimator, FloatArray, Target


class ScoringSet(NamedTuple):
    """Test rows of positive weight, with a rule's predictions for them.

    `complete_y` has any pseudo-outcomes, from the rule's training models. `data` is
    that target unpacked, with all of the rule's arms even if these rows lack some.
    `rewards` has shape (n_samples, n_arms).
    """

    X: Any
    y: Target
    complete_y: Target
    data: TreatmentData
    rewards: FloatArray


class PredictionScorer(ABC):
    """A scikit-learn scorer for the rules that implement `_protocol`."""

    _protocol: ClassVar[type] = EffectPredictor
    _requirement: ClassVar[str] = "effects, such as a QLearner or DRLearner"

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_weight`, for scikit-learn's routers."""
        return make_weight_request(type(self).__name__)

    def __call__(
        self, estimator: Estimator, X: Any, y: Any, sample_weight: Any = None
    ) -> float:
        """Return the score of a fitted rule on new rows; higher is better."""
        check_is_fitted(estimator)
        check_supervised_steps(estimator)
        rule = unwrap_estimator(estimator).estimator
        try:
            self._check_arguments(estimator, y)
        except (TypeError, ValueError) as error:
            if not is_in_cross_validation():
                raise
            return RejectedScore.from_message(str(error))

        def compute_score(X: Any, y: Any) -> float:
            score = self._compute_score(rule, _make_scoring_set(estimator, X, y))
            return flag_divided_groups(compute_score_scale(y) * score, rule, y)

        return score_test_set(rule, X, y, sample_weight, compute_score, 0.0)

    def _check_arguments(self, estimator: Estimator, y: Any) -> None:
        """Raise for arguments on which every fold would fail."""
        if find_predictor(estimator, self._protocol) is None:
            name = type(unwrap_estimator(estimator).estimator).__name__
            raise TypeError(
                f"{self!r} requires a rule that predicts {self._requirement}; got "
                f"{name}. Use scoring=None, which scores by value."
            )

    @abstractmethod
    def _compute_score(self, rule: Estimator, rows: ScoringSet) -> float:
        """Score the predictions of the innermost estimator, `rule`."""


def _make_scoring_set(estimator: Estimator, X: Any, y: Any) -> ScoringSet:
    inner = unwrap_estimator(estimator)
    rule, rewards, complete_y = inner.estimator, predict_rewards(estimator, X), y
    if list_incomplete_outcomes(y):
        complete_y = rule._complete_test_target(inner.transform(X), y)
    data, arms = TreatmentData.from_target(complete_y, rewards), rule.arms_
    indices = find_label_indices(arms, data.arms)
    if (indices < 0).any():
        raise ValueError(
            f"y has the arms {format_values(data.arms)}, but the rule was fitted "
            f"on {format_values(arms)}. Use the same labels; if these rows are a "
            "test fold, pass cv=ArmKFold()."
        )
    # Raises if one of the rule's arms was dropped from y.
    data.find_recommended_indices(arms)
    data = replace(data, arms=arms, arm=indices[data.arm])
    return ScoringSet(X, y, complete_y, data, rewards)
