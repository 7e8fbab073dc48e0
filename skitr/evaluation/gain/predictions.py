"""The predicted rewards by which a rule ranks its upgrades."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skitr.data.per_arm_inputs import make_row_aligner, parse_arm_table
from skitr.rules.budget.rule import BudgetedRule
from skitr.rules.effect_rule import EffectRule
from skitr.rules.q_learner import validate_effect_model
from skitr.utils.introspection import (
    OutcomePredictor,
    predict_rewards,
    unwrap_estimator,
)
from skitr.utils.isolation import isolate_input
from skitr.utils.messages import format_values
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import Estimator, FloatArray, Labels, Table

_FORMAT_HINT = (
    "The function must return predicted outcomes or effects for every arm, as a table "
    "or a mapping such as {'control': 0, 'treated': uplift}."
)


def check_predicts_rewards(rule: Any) -> None:
    """Raise unless the rule, once fitted, predicts each arm's outcome or effect."""
    inner = unwrap_estimator(rule, wrappers="unfitted").estimator
    # A wrapper's estimator=None means QLearner().
    is_default = inner is None and rule is not None
    if not (
        is_default or isinstance(inner, OutcomePredictor | EffectRule | BudgetedRule)
    ):
        raise TypeError(
            "A gain curve needs the predicted effect of each arm. Pass a QLearner, "
            "a meta-learner, a StackedRule or a BudgetedRule, or a Pipeline or search "
            f"around one; got {rule!r}."
        )


def remove_budget(rule: Estimator, seed: int) -> Estimator:
    """Replace a BudgetedRule by its Q-learner, since a curve needs no shadow price."""
    inner = unwrap_estimator(rule, wrappers=None)
    if not isinstance(inner.estimator, BudgetedRule):
        return rule
    q_learner = validate_effect_model(inner.estimator.q_learner, "q_learner", seed)
    return inner._replace(estimator=q_learner).to_estimator()


def validate_fitted_rule(rule: Estimator) -> Estimator:
    """Return the fitted rule inside `rule`, which must predict each arm's outcome."""
    check_predicts_rewards(rule)
    check_is_fitted(rule)
    check_supervised_steps(rule)
    return unwrap_estimator(rule).estimator


def predict_target_arms(rule: Any, X: Table, arms: Labels) -> FloatArray:
    """Return rewards (n_samples, len(arms)), from a fitted rule or a function of X."""
    if callable(rule) and not hasattr(rule, "fit"):
        aligner = make_row_aligner("X", X)
        table = rule(isolate_input(rule, X))
        return parse_arm_table(
            "prediction", _FORMAT_HINT, table, arms, len(X), aligner, _check_finite
        )
    fitted_arms = validate_fitted_rule(rule).arms_
    if fitted_arms.tolist() != arms.tolist():
        raise ValueError(
            f"y has the arms {format_values(arms)}, but the rule was fitted on "
            f"{format_values(fitted_arms)}. A curve needs the same arms in both."
        )
    return predict_rewards(rule, X)


def _check_finite(subject: str, values: FloatArray) -> FloatArray:
    if not np.isfinite(values).all():
        raise ValueError(f"{subject} is {values[0]}, but must be a finite number.")
    return values
