"""The result of a comparison on several outcomes."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from skitr.analysis.display import ComparisonDisplay
from skitr.analysis.result import RuleComparison
from skitr.evaluation.comparison import is_significant
from skitr.inference.multiple_testing import adjust_holm
from skitr.reporting.views import ComparisonView, RuleView
from skitr.utils.types import Estimator


@dataclass(frozen=True, repr=False, eq=False)
class MultiOutcomeComparison(ComparisonDisplay):
    """What `compare_rules` found on several outcomes.

    ``result["pain"]`` is that outcome's `RuleComparison`, with the composite rules
    among its rows.

    Attributes
    ----------
    by_outcome : dict of str to RuleComparison
        The comparison on each outcome.
    composite_rules : dict of str to rule
        The rules learned on all outcomes, fitted on all rows.

    Examples
    --------
    >>> from skitr import CompositeOutcome, CompositeRule, QLearner
    >>> from skitr import compare_rules, make_target
    >>> from skitr.datasets import make_knee_trial
    >>> trial = make_knee_trial(200)
    >>> X, df = trial.X[["weight", "baseline_pain"]], trial.frame
    >>> Y = make_target(
    ...     df[["weight_loss", "pain"]],
    ...     df["arm"],
    ...     propensity="randomized",
    ...     lower_is_better=["pain"],
    ... )
    >>> linear = QLearner("linear")
    >>> both = CompositeRule(linear, CompositeOutcome(criterion="standardized"))
    >>> rules = {"linear": linear, "both": both}
    >>> result = compare_rules(X, Y, rules, outcome_model=linear, n_repeats=2)
    >>> result["weight_loss"].best_arm
    'diet+exercise'
    """

    by_outcome: dict[str, RuleComparison]
    composite_rules: dict[str, Estimator]
    _fixed_rule: Estimator = None

    def __getitem__(self, outcome: str) -> RuleComparison:
        return self.by_outcome[outcome]

    @property
    def table(self) -> pd.DataFrame:
        """All outcomes' tables, indexed by outcome and rule."""
        tables = {name: result.table for name, result in self.by_outcome.items()}
        return pd.concat(tables, names=["outcome"])

    @property
    def recommendations(self) -> pd.DataFrame:
        """The held-out arms, a column per outcome and rule."""
        tables = {name: each.recommendations for name, each in self.by_outcome.items()}
        return pd.concat(tables, axis=1, names=["outcome", "rule"])

    @property
    def best_arm(self) -> dict[str, Any]:
        """The best single arm for each outcome."""
        return {name: result.best_arm for name, result in self.by_outcome.items()}

    @property
    def best_name(self) -> str:
        """The composite rule with the smallest maximum regret, in standard errors.

        If every composite rule failed, it is the single arm with the smallest.
        """
        table = next(iter(self.by_outcome.values())).table
        fixed = sorted(table.index[~table["personalized"]])
        return self._select_min_regret(list(self.composite_rules) or fixed)

    def _select_min_regret(self, names: list[str]) -> str:
        regrets = []
        for result in self.by_outcome.values():
            gain = result.ranked_by("gain")
            error = result.ranked_by("std_error").max() or 1.0
            regrets.append((gain.max() - gain[names]) / error)
        return str(pd.concat(regrets, axis=1).max(axis=1).idxmin())

    @property
    def best_rule(self) -> Estimator:
        """That rule, fitted on all rows, whatever the tests found."""
        return self.composite_rules.get(self.best_name, self._fixed_rule)

    @property
    def recommended_rule(self) -> Estimator:
        """`best_rule` if `p_value` is at most 0.05, otherwise one arm for everyone.

        That arm has the smallest maximum regret over the outcomes, in standard errors.
        """
        return self.best_rule if is_significant(self.p_value) else self._fixed_rule

    @property
    def failures(self) -> dict[str, str]:
        """The error of each rule that raised on any outcome; it is left out of all."""
        return next(iter(self.by_outcome.values())).failures

    @property
    def p_values(self) -> pd.Series | None:
        """Each outcome's p-value, adjusted for their number by Holm's method."""
        raw = pd.Series({name: each.p_value for name, each in self.by_outcome.items()})
        return None if raw.isna().any() else adjust_holm(raw)

    @property
    def p_value(self) -> float | None:
        """The p-value for the null that personalizing helps on no outcome."""
        p_values = self.p_values
        return None if p_values is None else float(p_values.min())

    def _build_view(self) -> ComparisonView:
        p_values, results = self.p_values, list(self.by_outcome.values())
        return replace(
            results[0]._build_view(),
            outcomes=[
                result._build_outcome_view(
                    None if p_values is None else p_values[name], is_adjusted=True
                )
                for name, result in self.by_outcome.items()
            ],
            composites=tuple(self.composite_rules),
            best_composite=self.best_name if self.composite_rules else None,
            omits_outcomes=False,
        )

    def _build_rule_views(self) -> dict[str, dict[str, RuleView]]:
        views: dict[str, dict[str, RuleView]] = {}
        for result in self.by_outcome.values():
            views |= result._build_rule_views()
        # The composite rule's recipients are the same for every outcome.
        first, name = next(iter(self.by_outcome.values())), self.best_name
        if self.composite_rules:
            views[first.outcome_name][name] = first._build_rule_view(
                name, self.best_rule
            )
        return views
