"""The rule that gives everyone the same arm."""

from typing import Any

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.arm_ranking import ArmRanking
from skitr.resampling.shortcuts import (
    CLOSED_FORM,
    JackknifeJob,
    LeaveOneOutScores,
    mask_near_ties,
    rule_shortcuts,
)
from skitr.rules.base import BaseRule
from skitr.utils.labels import find_label_indices
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, Labels, Table, Target


class FixedRule(BaseRule):
    """Recommend one arm for all subjects: the baseline for an individualized rule.

    Parameters
    ----------
    arm : label, default=None
        The arm to recommend. None selects the arm with the best Hájek estimate: the
        mean outcome with inverse probability weights (IPW). An arm with few subjects
        must be significantly better than the others.

    Attributes
    ----------
    arm_ : label
        The recommended arm.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered.

    Examples
    --------
    >>> from skitr import FixedRule, make_target
    >>> y = make_target([1, 2, 5, 6], ["a", "a", "b", "b"], propensity="randomized")
    >>> FixedRule().fit([[0], [1], [2], [3]], y).predict([[9]]).tolist()
    ['b']
    """

    supports_sample_weight = True

    def __init__(self, arm: Any = None) -> None:
        self.arm = arm

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        if self.arm is None:
            ranking = ArmRanking.from_data(data)
            values = ranking.demote_unsupported_arms(ranking.values)
            self._scores = ranking.break_ties(values)
        else:
            self._scores = self._score_named_arm(data.arms)
        self.arm_ = data.arms.tolist()[self._scores.argmax()]

    def _score_arms(self, X: Table) -> FloatArray:
        return np.tile(self._scores, (len(X), 1))

    def _score_named_arm(self, arms: Labels) -> FloatArray:
        index = -1 if np.ndim(self.arm) else find_label_indices(arms, [self.arm])[0]
        if index < 0:
            raise ValueError(
                f"arm={self.arm!r} is not among the arms in y: {format_values(arms)}."
            )
        return np.asarray(np.arange(len(arms)) == index, dtype=np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


@rule_shortcuts.register(FixedRule, supports_groups=True)
def _score_leave_one_out(rule: FixedRule, job: JackknifeJob) -> LeaveOneOutScores:
    if rule.arm is None:
        ranking = ArmRanking.from_data(job.data, job.rows)
        scores = mask_near_ties(
            ranking.demote_unsupported_arms(ranking.values), job.data
        )
    else:
        scores = np.tile(rule._score_named_arm(job.data.arms), (len(job.rows), 1))
    return LeaveOneOutScores(scores, (CLOSED_FORM,))
