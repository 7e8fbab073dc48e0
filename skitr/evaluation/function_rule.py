"""An adapter from a function of X to the rule interface."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skitr.data.recommendations import predict_arm_indices
from skitr.data.treatment_data import TreatmentData
from skitr.resampling.shortcuts import (
    FIXED,
    JackknifeJob,
    LeaveOneOutScores,
    rule_shortcuts,
)
from skitr.rules.base import BaseRule
from skitr.utils.types import FloatArray, Table, Target


class FunctionRule(BaseRule):
    """Recommend the arms that `function(X)` returns; `fit` estimates nothing."""

    supports_sample_weight = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        pass

    def _score_arms(self, X: Table) -> FloatArray:
        arms = predict_arm_indices(self.function, X, self.arms_)
        return np.eye(len(self.arms_))[arms]


def as_rule(rule: Any) -> Any:
    """Wrap a function of X, and return anything else unchanged."""
    return FunctionRule(rule) if callable(rule) and not hasattr(rule, "fit") else rule


@rule_shortcuts.register(FunctionRule, supports_groups=True)
def _score_leave_one_out(rule: FunctionRule, job: JackknifeJob) -> LeaveOneOutScores:
    arms = predict_arm_indices(rule.function, job.X, job.data.arms)[job.rows]
    return LeaveOneOutScores(np.eye(len(job.data.arms))[arms], (FIXED,))
