"""Validation and introspection of an argument that must be a rule."""

from typing import Any

from sklearn.base import is_classifier, is_regressor

from skitr.utils.introspection import get_final_step, unwrap_estimator
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import Estimator


def get_scoring_target(rule: Estimator, y: Any) -> Any:
    """Return the scoring target of a rule, or of a Pipeline or search around it."""
    inner = unwrap_estimator(rule, wrappers="unfitted").estimator
    is_rule = hasattr(inner, "_get_scoring_target") and not isinstance(inner, type)
    return inner._get_scoring_target(y) if is_rule else y


def check_is_rule(rule: Any, role: str) -> None:
    """Raise TypeError unless `rule` is a rule; `role` names it in the message."""
    if isinstance(rule, type):
        raise TypeError(f"{role} is a class. Pass an instance: {rule.__name__}().")
    if not all(hasattr(rule, name) for name in ("fit", "predict", "get_params")):
        raise TypeError(
            f"{role} must be a rule, such as QLearner(), or a Pipeline that ends in "
            f"one; got {rule!r}. For a plain function of X, use evaluate_rule."
        )
    if hasattr(rule, "__sklearn_tags__") and (
        is_regressor(rule) or is_classifier(rule)
    ):
        name = type(get_final_step(rule)).__name__
        raise TypeError(
            f"{role} predicts outcomes, not arms. Make it a rule: QLearner({name}())."
        )
    check_supervised_steps(rule)
