"""The result of a comparison on one outcome."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from skitr.analysis.display import ComparisonDisplay
from skitr.analysis.flow_charts import build_flow_charts
from skitr.analysis.record import Record
from skitr.evaluation.comparison import is_significant
from skitr.reporting import text
from skitr.reporting.cautions import list_warnings
from skitr.reporting.views import (
    ComparisonView,
    OutcomeView,
    Outlier,
    OutlierCheck,
    RuleView,
    StudyView,
)
from skitr.utils.types import Estimator


class Conclusion(NamedTuple):
    """A comparison's best arm and p-value, also adjusted for any other outcomes."""

    best_arm: Any
    p_value: float | None
    adjusted_p_value: float | None


@dataclass(frozen=True, repr=False, eq=False)
class RuleComparison(ComparisonDisplay):
    """What `compare_rules` found.

    Attributes
    ----------
    table : DataFrame
        A row per rule and fixed arm, the best first. Values keep the outcome's units
        and sign; gains and Z are positive where a rule is better.

        - ``value``, ``std_error``: the cross-fitted doubly robust (AIPW) value.
        - ``net_value``, ``jackknife_net_value``: if the target has a `min_benefit`, the
          value made worse by its mean over the recommended arms. The ranking, the
          gains and the test are then those of the net values.
        - ``ci_low``, ``ci_high``: simultaneous 95% intervals for ``value``, which
          therefore hold for the best row too.
        - ``gain``, ``gain_std_error``: the advantage over `reference_name`.
        - ``gain_ci_low``, ``gain_ci_high``: simultaneous 95% intervals for ``gain``.
          They describe only these fitted rules, and do not bound the benefit of
          personalizing: a learner that collapses to one arm has a narrow one around 0.
        - ``jackknife_value``, ``jackknife_std_error``, ``jackknife_gain``,
          ``jackknife_z``, ``jackknife_method``: with ``method="jackknife"``. This Z
          is not adjusted for selecting the best rule.
        - ``jackknife_p_value``, ``jackknife_published_p_value``: its one-sided
          p-values, from `JackknifeValueScorer.compare` with ``n_repeats=0``. Only the
          first is corrected for instability and skewness, and neither for selection.
        - ``personalized``: False for the fixed arms.
        - ``spend``: the mean cost of the held-out arms that give ``value``, if the
          target has costs.
    best_name : str
        The first row. It is a fixed arm unless some rule scored better than all arms.
    best_rule : rule
        That rule, fitted on all rows, whatever the test found.
    recommended_rule : rule
        The fitted rule that the verdict supports: `best_rule` if `p_value` is at most
        0.05, otherwise one that gives everyone `best_arm`.
    tied_names : tuple of str
        The first row, and the rows that cannot be told apart from it. They include
        fixed arms if the test does not reject.
    simplest_name : str
        The simplest of those: a fixed arm, else a function, else the list or tree with
        the lowest limit on its leaves, else a linear rule, else the first row.
    simplest_rule : rule
        That rule, fitted on all rows.
    reference_name : str
        The row that the gains are against: that of `reference`, or of `best_arm`.
    detectable_gain : float or None
        Roughly, the true gain over the best arm at which the test has 80% power or
        more, if the effect is linear and half of the subjects do better on another arm.
        None with ``n_repeats=0``.
    failures : dict of str to str
        The error of each rule that raised, by name. These rules are in no other result.
    best_arm : label
        The best arm to give to everyone; with stages, the best sequence as text.
    p_value : float or None
        For the null that some single arm is at least as good as every rule. None
        with ``n_repeats=0``.
    recommendations : DataFrame
        Each subject's held-out arm, a column per row of `table` (and per stage): from
        the jackknife if it ran, otherwise from the first split. None for a
        row of weight 0.
    outcome_name : str
        The outcome's name.
    lower_is_better : bool
        Its direction.
    n_groups : int or None
        The number of groups, if the target has any.
    weights : DataFrame or None
        Diagnostics of the inverse probability weights for each row of `table`,
        averaged over the splits. They include any `sample_weight`. None without it, if
        the propensity is constant by arm, as in an ordinary randomized trial.

        - ``n_followers``: the subjects who received the recommended arm.
        - ``effective_size``: their effective sample size.
        - ``heaviest``: the largest share of their weight that one subject holds.
        - ``represented``, ``represented_std_error``: their total weight per subject
          of the study, which is near 1 if positivity holds.
        - ``sampling_effective_size``: their effective sample size under
          `sample_weight` alone, if it varies.
    population : str or None
        The target population, if `OverlapReport.restrict` chose the subjects.
    min_benefit : dict or None
        By arm, the benefit that it must exceed, if the target has any.
    record : Record
        For `to_html`: the seed, the versions, and covariates by recommended arm.

    Examples
    --------
    >>> from skitr import QLearner, compare_rules
    >>> from skitr.datasets import make_null
    >>> trial = make_null("one_best", 300)
    >>> rule = QLearner("linear")
    >>> result = compare_rules(trial.X, trial.y, {"linear": rule}, outcome_model=rule)
    >>> print(result.summary())
    No evidence that personalizing beats the best single arm...
    """

    table: pd.DataFrame
    best_name: str
    best_rule: Estimator
    best_arm: Any
    p_value: float | None
    recommendations: pd.DataFrame
    outcome_name: str
    lower_is_better: bool
    n_groups: int | None
    weights: pd.DataFrame | None = None
    population: str | None = None
    record: Record | None = None
    recommended_rule: Estimator = None
    failures: dict[str, str] = field(default_factory=dict)
    min_benefit: dict[Any, float] | None = None
    reference_name: str | None = None
    tied_names: tuple[str, ...] = ()
    simplest_name: str | None = None
    simplest_rule: Estimator = None
    detectable_gain: float | None = None
    _jackknife_intervals: pd.DataFrame | None = None
    _n_zero_weight_rows: int = 0
    _arm_shares: dict[Any, float] = field(default_factory=dict)
    _tied_arms: tuple[Any, ...] = ()
    _outlier: Outlier | None = None
    _without_outlier: Conclusion | None = None

    def ranked_by(self, column: str) -> pd.Series:
        """Return "value", "std_error" or "gain" from the method that ranks the rows."""
        return self.table.get(f"jackknife_{column}", self.table.get(column))

    def cautions(self, *rules: str, costs: bool = True) -> list[str]:
        """Warn of a restricted population, imbalance, extreme weights and costs."""
        return list_warnings(self._build_outcome_view(self.p_value), rules, costs=costs)

    def format_margin(self, gain: float) -> str:
        """Format a gain as its magnitude and direction, unless it rounds to 0."""
        return text.format_gain(gain, self._n_decimals)

    def format_number(self, number: float) -> str:
        """Round to the two leading digits of the largest standard error."""
        return text.format_number(number, self._n_decimals)

    @property
    def _n_decimals(self) -> int:
        error = float(self.table.filter(like="std_error").to_numpy().max())
        return text.count_decimals(error) if error > 1e-12 else 3

    def _build_view(self) -> ComparisonView:
        outcomes = [self._build_outcome_view(self.p_value)]
        if (record := self.record) is None:
            return ComparisonView(outcomes, failures=self.failures)
        return ComparisonView(
            outcomes,
            failures=self.failures,
            omits_outcomes=record.one_of_several,
            n_repeats=record.n_repeats,
            n_folds=record.n_folds,
            seed=record.seed,
            versions=record.versions,
        )

    def _build_outcome_view(
        self, p_value: float | None, *, is_adjusted: bool = False
    ) -> OutcomeView:
        """Select every number to show; `is_adjusted` if `p_value` is Holm's."""
        table, arms, record = self.table, self.recommendations, self.record
        # Cross-fitted estimates take precedence, also where the jackknife ranks the
        # rows, because the simultaneous intervals and the test belong to them.
        if self._jackknife_intervals is not None:
            columns = ["value", "gain", *(["net_value"] if self.min_benefit else [])]
            table = table.join(self._jackknife_intervals).assign(
                **{column: self.ranked_by(column) for column in columns}
            )
        name, fixed = table["personalized"].idxmax(), table["personalized"].idxmin()
        table = table.assign(gain_over_best_arm=table["gain"] - table["gain"][fixed])
        if "gain_ci_low" in table:
            # The interval 0 to 0 of a rule that equals the reference looks like proof.
            is_degenerate = table["gain_ci_low"] == table["gain_ci_high"]
            table.loc[is_degenerate, ["gain_ci_low", "gain_ci_high"]] = float("nan")
        is_multi_stage = arms.columns.nlevels > 1
        outlier_check = None
        if self._outlier and (rerun := self._without_outlier):
            p = rerun.adjusted_p_value if is_adjusted else rerun.p_value
            outlier_check = OutlierCheck(
                self._outlier, rerun.best_arm, p, is_significant(p)
            )
        shows_rule = is_significant(p_value) and name == self.best_name
        readable = record.readable if record and shows_rule else None
        return OutcomeView(
            name=self.outcome_name,
            lower_is_better=self.lower_is_better,
            is_multi_stage=is_multi_stage,
            n_subjects=len(arms) - self._n_zero_weight_rows,
            n_groups=self.n_groups,
            population=self.population,
            min_benefit=self.min_benefit,
            table=table,
            decimals=self._n_decimals,
            weights=self.weights,
            p_value=p_value,
            is_significant=is_significant(p_value),
            shows_rule=shows_rule,
            best_arm=self.best_arm,
            best_fixed=fixed,
            reference=self.reference_name or fixed,
            tied_names=self.tied_names,
            simplest_name=self.simplest_name,
            detectable_gain=self.detectable_gain,
            best_personalized=name,
            tied_arms=self._tied_arms,
            outlier_check=outlier_check,
            arm_shares=self._arm_shares,
            is_constant_rule=len(self._arm_shares) == 1
            and self.best_arm in self._arm_shares,
            study=record.study if record else StudyView(),
            is_binary=record.is_binary if record else False,
            degrees_of_freedom=record.degrees_of_freedom if record else float("inf"),
            unbalanced_columns=record.unbalanced if record else (),
            alternative=readable[0] if readable else None,
        )

    def _build_rule_views(self) -> dict[str, dict[str, RuleView]]:
        rules = [(self.best_name, self.best_rule)]
        if self.record and self.record.readable:
            rules.append(self.record.readable)
        views = {name: self._build_rule_view(name, rule) for name, rule in rules}
        return {self.outcome_name: views}

    def _build_rule_view(self, name: str, rule: Estimator) -> RuleView:
        stages = self.record.recipients.get(name, []) if self.record else []
        return RuleView(build_flow_charts(rule), stages)
