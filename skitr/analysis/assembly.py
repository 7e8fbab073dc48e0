"""Ranking and refitting of evaluated rules, and construction of the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from skitr.analysis.complexity import get_complexity
from skitr.analysis.flow_charts import is_interpretable
from skitr.analysis.libraries import find_secondary_rules
from skitr.analysis.multi_outcome import MultiOutcomeComparison
from skitr.analysis.outliers import find_outlier
from skitr.analysis.record import build_run_metadata
from skitr.analysis.result import RuleComparison
from skitr.data.cost import get_costs, has_costs
from skitr.data.multi_stage_data import MultiStageData
from skitr.data.population import get_population
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.candidates import Candidates
from skitr.evaluation.comparison import (
    SIGNIFICANCE_LEVEL,
    Comparator,
    Comparison,
    compute_jackknife_intervals,
    is_significant,
    rank_rules,
)
from skitr.evaluation.values import CrossFitValues
from skitr.inference.contrasts import estimate_detectable_gain
from skitr.inference.weight_diagnostics import tabulate_weights
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.resampling.leave_one_out import JackknifeResult
from skitr.utils.types import Estimator, IntArray, Labels, Table


@dataclass(frozen=True)
class OutcomeEvaluation:
    """Held-out results on one outcome; `names` are the learned rules of `values`."""

    candidates: Candidates
    comparators: Mapping[str, Comparator]
    names: list[str]
    values: CrossFitValues | None
    jackknives: dict[str, JackknifeResult]
    reference: str | None

    def rank_rules(self) -> Comparison:
        """Rank and test as if the rules that have failed were never candidates."""
        candidates, values = self.candidates, self.values
        jackknives = candidates.failures.drop_failed(self.jackknives)
        names = list(jackknives)
        if values is not None:
            mask = [name not in candidates.failures for name in self.names]
            names = list(compress(self.names, mask))
            values = replace(
                values,
                learned=list(compress(values.learned, mask)),
                recommended=list(compress(values.recommended, mask)),
            )
        return rank_rules(
            candidates.data,
            names,
            self.comparators,
            values,
            jackknives,
            find_secondary_rules(candidates.rules),
            candidates.seed,
            self.reference,
        )

    def fit_comparator(self, name: str) -> Estimator:
        """Return the fixed arm or sequence `name` as a fitted rule."""
        return self.candidates.fit_rule(self.comparators[name].rule)

    def estimate_detectable_gain(
        self, best_fixed: str, n_outcomes: int
    ) -> float | None:
        """Return the gain that the test has the power to detect, if it ran."""
        if self.values is None:
            return None
        X, data = self.candidates.X, self.candidates.data
        if isinstance(data, MultiStageData):
            X = data.extract_histories(X)[-1]
        n_contrasts = sum(len(point.arms) - 1 for point in data.decision_points)
        fixed = dict(zip(self.comparators, self.values.fixed, strict=True))
        return estimate_detectable_gain(
            fixed.pop(best_fixed),
            list(fixed.values()),
            n_coefficients=X.shape[-1] * n_contrasts,
            significance_level=SIGNIFICANCE_LEVEL / n_outcomes,
            variance_factor=self.values.learned[0].variance_factor,
        )


def build_result(
    evaluations: Sequence[OutcomeEvaluation],
    composites: Mapping[str, Estimator],
    n_repeats: int,
) -> RuleComparison | MultiOutcomeComparison:
    """Rank each outcome's rules and refit the best; `composites` are already fitted."""
    failures, results = evaluations[0].candidates.failures, {}
    composites = failures.drop_failed(composites)
    n_outcomes = len(evaluations)
    for evaluation in evaluations:
        result = _build_outcome_result(evaluation, composites, n_repeats, n_outcomes)
        if result is None:
            # Without the rule whose refit failed, every outcome's test changes.
            return build_result(evaluations, composites, n_repeats)
        if n_outcomes == 1:
            return result
        results[result.outcome_name] = result
    multi, first = MultiOutcomeComparison(results, composites), evaluations[0]
    fixed_rule = first.fit_comparator(
        multi._select_min_regret(sorted(first.comparators))
    )
    return replace(multi, _fixed_rule=fixed_rule)


def _build_outcome_result(
    evaluation: OutcomeEvaluation,
    composites: Mapping[str, Estimator],
    n_repeats: int,
    n_outcomes: int,
) -> RuleComparison | None:
    """Return None if a refit fails, which invalidates the ranking."""
    candidates, comparison = evaluation.candidates, evaluation.rank_rules()
    X, y, data = candidates.X, candidates.y, candidates.data
    table, recommended = comparison.table, comparison.recommended
    n_failures = len(candidates.failures.messages)

    @cache
    def fit_row(name: str) -> Estimator | None:
        if name in evaluation.comparators:
            return evaluation.fit_comparator(name)
        return (
            composites[name] if name in composites else candidates.refit_candidate(name)
        )

    best, best_fixed = table.index[0], table["personalized"].idxmin()
    simplest = _select_simplest(
        comparison.tied_names, {**candidates.rules, **composites}
    )
    best_rule, simplest_rule = fit_row(best), fit_row(simplest)
    recommended_rule, readable = best_rule, None
    if is_significant(comparison.p_value):
        if best_rule is not None and not is_interpretable(best_rule):
            readable = _fit_interpretable_rule(candidates, table)
    elif best != best_fixed:
        recommended_rule = fit_row(best_fixed)
    if len(candidates.failures.messages) > n_failures:
        return None

    by_split = _collect_split_recommendations(evaluation, comparison)
    if isinstance(data, TreatmentData) and has_costs(y):
        costs, rows = get_costs(y, data.arms), np.arange(len(data))
        table["spend"] = [
            apply_sample_weights(costs[rows, arms], data).mean()
            for arms in by_split.values()
        ]
    recommendations = _tabulate_recommendations(recommended, X, data)
    intervals = None if n_repeats else compute_jackknife_intervals(data, recommended)
    return RuleComparison(
        table=table,
        best_name=best,
        best_rule=best_rule,
        best_arm=comparison.best_comparator.label,
        p_value=comparison.p_value,
        recommendations=recommendations,
        outcome_name=data.outcome_name,
        lower_is_better=data.sign < 0,
        n_groups=None if data.groups is None else data.n_units,
        weights=tabulate_weights(data, by_split),
        population=get_population(y),
        record=build_run_metadata(
            candidates,
            comparison,
            recommendations,
            readable,
            n_repeats,
            composites,
            one_of_several=n_outcomes > 1,
        ),
        recommended_rule=recommended_rule,
        failures=dict(candidates.failures.messages),
        min_benefit=_get_min_benefit_by_arm(data),
        reference_name=evaluation.reference or best_fixed,
        tied_names=comparison.tied_names,
        simplest_name=simplest,
        simplest_rule=simplest_rule,
        detectable_gain=evaluation.estimate_detectable_gain(best_fixed, n_outcomes),
        _jackknife_intervals=intervals,
        _arm_shares=_compute_arm_shares(data, by_split[table["personalized"].idxmax()]),
        _tied_arms=comparison.tied_arms,
        _outlier=find_outlier(X, data),
    )


def _select_simplest(names: Sequence[str], rules: Mapping[str, Estimator]) -> str:
    """Return the first fixed arm in `names`, or else the first least complex rule."""
    fixed = [name for name in names if name not in rules]
    return fixed[0] if fixed else min(names, key=lambda k: get_complexity(rules[k]))


def _get_min_benefit_by_arm(data: StudyData) -> dict[Any, float] | None:
    if data.min_benefit is None:
        return None
    labels = data.decision_points[0].arms.tolist()
    return dict(zip(labels, data.min_benefit.tolist(), strict=True))


def _fit_interpretable_rule(
    candidates: Candidates, table: pd.DataFrame
) -> tuple[str, Estimator] | None:
    """Fit the best list or tree that ranks above all fixed arms."""
    for name in table.index[table["personalized"].cummin()]:
        if is_interpretable(candidates.rules.get(name)):
            return name, candidates.refit_candidate(name)
    return None


def _collect_split_recommendations(
    evaluation: OutcomeEvaluation, comparison: Comparison
) -> dict[str, IntArray]:
    """Return the arms that give each rule's value: (n_repeats, n_samples, ...)."""
    by_split = {}
    if evaluation.values is not None:
        pairs = zip(evaluation.names, evaluation.values.recommended, strict=True)
        by_split = dict(pairs)
    return {
        name: by_split.get(name, arms[None])
        for name, arms in comparison.recommended.items()
    }


def _compute_arm_shares(data: StudyData, arms: IntArray) -> dict[Any, float]:
    """Return the share of each arm in `arms`, of shape (n_repeats, n_samples, ...)."""
    get_labels: Callable[[IntArray], Labels] = data.get_labels
    if isinstance(data, MultiStageData):
        # Later arms were recommended for the observed histories, not the regime's own.
        arms, get_labels = arms[..., 0], data.design[0].get_labels
    weights = pd.Series(apply_sample_weights(np.ones(arms.shape), data).ravel())
    totals = weights.groupby(arms.ravel(), sort=False).sum()
    shares = totals.sort_values(ascending=False, kind="stable") / totals.sum()
    labels = get_labels(shares.index.to_numpy()).tolist()
    pairs = zip(labels, shares, strict=True)
    return {label: share for label, share in pairs if label is not None}


def _tabulate_recommendations(
    recommended: Mapping[str, IntArray], X: Table, data: StudyData
) -> pd.DataFrame:
    """Return the arms' labels, a column per rule, or with stages per rule and stage."""
    index = X.index if isinstance(X, pd.DataFrame) else None
    if not isinstance(data, MultiStageData):
        labels = {name: data.get_labels(arms) for name, arms in recommended.items()}
        return pd.DataFrame(labels, index=index)
    columns = {
        (name, decision.number): decision.get_labels(column)
        for name, arms in recommended.items()
        for decision, column in zip(data.design, arms.T, strict=True)
    }
    return pd.DataFrame(columns, index=index).rename_axis(columns=["rule", "stage"])
