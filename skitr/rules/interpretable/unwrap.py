"""Access to the interpretable rule inside a fitted meta-estimator."""

from skitr.rules.interpretable.rule import InterpretableRule
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.types import Estimator


def unwrap_rule(rule: Estimator) -> Estimator:
    """Return the rule inside fitted searches and composite rules.

    A rule after a transformer is returned in a Pipeline, since its conditions refer
    to the transformed columns.
    """
    return unwrap_estimator(rule, attributes=("rule_",)).to_estimator()


def get_description_notes(rule: InterpretableRule) -> list[str]:
    """Return the notes that `describe` prints below the clauses."""
    return rule.describe().partition("\n\n")[2].splitlines()
