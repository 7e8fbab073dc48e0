"""An ordering of unfitted rules by how much they learn from the data."""

import math
from enum import IntEnum, auto
from typing import NamedTuple

from sklearn.preprocessing import StandardScaler

from skitr.composite.rule import CompositeRule
from skitr.evaluation.function_rule import FunctionRule
from skitr.preprocessing.encoder import TableEncoder
from skitr.regressors.elastic_net import TunedElasticNet
from skitr.rules.decision_list.rule import DecisionList
from skitr.rules.fixed import FixedRule
from skitr.rules.multi_stage.rule import MultiStageRule
from skitr.rules.policy_tree.rule import PolicyTree
from skitr.rules.q_learner import QLearner
from skitr.rules.residual_weighted.learner import ResidualWeightedLearner
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.types import Estimator


class RuleKind(IntEnum):
    """The kinds of rule, the simplest first."""

    FIXED = auto()
    FUNCTION = auto()
    LIST_OR_TREE = auto()
    LINEAR = auto()
    OTHER = auto()


class Complexity(NamedTuple):
    """A sort key; only lists and trees have a finite `max_leaves`."""

    kind: RuleKind
    max_leaves: float = math.inf


def get_complexity(rule: Estimator) -> Complexity:
    """Return the sort key of an unfitted rule; with stages, the largest of any."""
    match rule := _strip_encoders(rule):
        case MultiStageRule(rules=list(rules) | tuple(rules)):
            return max(map(get_complexity, rules))
        case MultiStageRule(rules=inner) | CompositeRule(rule=inner):
            return get_complexity(inner)
        case FixedRule():
            return Complexity(RuleKind.FIXED)
        case FunctionRule():
            return Complexity(RuleKind.FUNCTION)
        case DecisionList():
            return Complexity(RuleKind.LIST_OR_TREE, rule.max_clauses + 1)
        case PolicyTree():
            return Complexity(RuleKind.LIST_OR_TREE, 2**rule.max_depth)
        case QLearner() if _is_linear_model(_strip_encoders(rule.estimator)):
            return Complexity(RuleKind.LINEAR)
        case ResidualWeightedLearner(kernel="linear"):
            return Complexity(RuleKind.LINEAR)
    return Complexity(RuleKind.OTHER)


def _strip_encoders(estimator: Estimator) -> Estimator:
    """Return a Pipeline's last step, unless another step may construct features."""
    inner, steps = unwrap_estimator(estimator, wrappers=None)
    is_encoding = all(isinstance(s, TableEncoder | StandardScaler) for s in steps)
    return inner if is_encoding else estimator


def _is_linear_model(model: Estimator | str | None) -> bool:
    if isinstance(model, str):
        return model == "linear"
    is_sklearn_linear = type(model).__module__.startswith("sklearn.linear_model")
    return is_sklearn_linear or isinstance(model, TunedElasticNet)
