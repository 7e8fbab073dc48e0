"""Result classes, and the description of their estimand."""

from dataclasses import dataclass
from typing import Any

from skitr.data.cost import has_costs
from skitr.data.population import get_population
from skitr.data.study_data import StudyData
from skitr.data.target import get_outcome_names, get_outcome_signs, is_target
from skitr.evaluation.generalization.linear import LinearDecision
from skitr.reporting.text import SummaryHTMLMixin, wrap_text


@dataclass(frozen=True)
class Performance(SummaryHTMLMixin):
    """A classifier's error or a rule's value, with an interval.

    Attributes
    ----------
    measure : {"error", "value"}
        The misclassification rate, or the mean outcome in its own units and sign.
    estimate : float
        The point estimate.
    ci_low, ci_high : float
        Its confidence interval at `level`.
    level : float
        The confidence level.
    quantity : str
        A description of the estimand.

    Examples
    --------
    >>> from skitr import fixed_interval
    >>> result = fixed_interval(lambda X: ["a"] * 4, [[0], [1], [2], [3]], list("aaab"))
    >>> result.measure, result.estimate
    ('error', 0.25)
    """

    measure: str
    estimate: float
    ci_low: float
    ci_high: float
    level: float
    quantity: str

    def summary(self) -> str:
        """Describe the estimand, the estimate and its interval."""
        # Enough digits to distinguish the limits, whatever the outcome's origin.
        low, high = self.ci_low, self.ci_high
        digits = next((d for d in range(2, 16) if f"{low:.{d}g}" != f"{high:.{d}g}"), 2)
        spec = f".{digits + 2}g"
        return wrap_text(
            f"{self.quantity}\nEstimate {self.estimate:{spec}}, "
            f"{100 * self.level:g}% interval {low:{spec}} to {high:{spec}}."
        )


@dataclass(frozen=True)
class LinearPerformance(Performance):
    """A `Performance` together with the linear rule fitted to the data.

    Its `estimate` is that rule's performance on its training rows, and so optimistic.
    The interval accounts for that bias.

    Attributes
    ----------
    rule : LinearDecision
        The fitted rule, with `predict` and `coefficients`.
    n_near : int
        The number of rows near the decision boundary, whose decision is uncertain. They
        make the interval wider than a fixed rule's.

    Examples
    --------
    >>> from skitr import adaptive_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(100, delta=0)
    >>> adaptive_interval(data.X, data.y).n_near
    100
    """

    rule: LinearDecision
    n_near: int

    def summary(self) -> str:
        """Describe the estimand, the estimate and its interval."""
        noun = "classifier" if self.measure == "error" else "rule"
        return wrap_text(
            f"{super().summary()}\nThe estimate is the fitted {noun}'s on its own "
            "training rows, so it tends to be too good; the interval allows for that. "
            f"The decision is in doubt for {self.n_near:,} of those rows."
        )


def describe_estimand(sentence: str, y: Any, data: StudyData | None = None) -> str:
    """Append the outcome, its direction and the population, if y is a target.

    If y has several outcomes, `data` holds the one that was scored.
    """
    if not is_target(y):
        return sentence
    name = get_outcome_names(y)[0] if data is None else data.outcome_name
    sign = get_outcome_signs(y)[0] if data is None else data.sign
    outcome = "outcome" if name == "outcome" else f"of {name!r}"
    direction = "higher" if sign > 0 else "lower"
    notes = [
        f"A value is the mean {outcome} under a rule, and {direction} is better.",
        "Costs are not subtracted from it." if has_costs(y) else None,
        get_population(y),
    ]
    return " ".join([sentence, *filter(None, notes)])
