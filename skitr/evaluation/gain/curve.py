"""The gain curve, with its table, hypothesis tests and summary."""

from functools import cached_property

import numpy as np
import pandas as pd

from skitr.data.cost import compute_remaining_budget, get_costs
from skitr.data.population import get_population
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.gain.path import GainPath
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate, PairedTest
from skitr.inference.fold_paths import FoldPaths
from skitr.inference.paired_test import compute_paired_test
from skitr.inference.weight_diagnostics import tabulate_weights
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.reporting.cautions import describe_few_groups, describe_weights
from skitr.reporting.findings import format_net_clause
from skitr.reporting.text import SummaryHTMLMixin, format_p_value, wrap_text
from skitr.utils.types import FloatArray, IntArray, Target

N_BUDGETS = 41
_SUMMARY_ROWS = [2, 4, 8, 12, 20, 30, 40]

type _Paths = FoldPaths[GainPath]


class GainCurve(SummaryHTMLMixin):
    """A rule's gain against its budget, from `cross_validate_gain` or `evaluate_gain`.

    The gain is the improvement in the mean outcome, over all subjects, relative to each
    subject's cheapest arm. It is in the outcome's units, positive for an improvement
    even where lower outcomes are better, and costs are not subtracted from it. It is
    net of the target's `min_benefit`, if any.

    Attributes
    ----------
    table : DataFrame
        Indexed by 41 evenly spaced budgets per subject, from the cheapest arms' cost
        to `max_budget`.

        - ``spend``: below the budget once no upgrade has a predicted gain.
        - ``gain``, ``std_error``: the AIPW estimate.
        - ``ci_low``, ``ci_high``: the pointwise confidence interval.
        - ``band_low``, ``band_high``: the simultaneous confidence band.
        - ``baseline``, ``baseline_std_error``: the gain from assigning arms at
          random, in the optimal proportions within the budget.
    area, area_std_error : float
        The area under the curve divided by its width: the mean gain over budgets.
    area_ci_low, area_ci_high : float
        Its confidence interval.
    baseline_area : float
        The area of the baseline. The Qini coefficient, ``area - baseline_area``, is
        the `difference` of `compare_with_baseline`.
    max_budget : float
        The upper limit of the table and the area.
    level : float
        The confidence level.
    population : str or None
        The target population, if `OverlapReport.restrict` selected the subjects.
    outcome_name : str
        The outcome's name.

    Examples
    --------
    >>> from skitr import evaluate_gain
    >>> from skitr.datasets import make_campaign
    >>> new = make_campaign()
    >>> curve = evaluate_gain(lambda X: new.arm_means, new.X, new.y)
    >>> curve.compare_with_baseline(budget=0.5).p_value < 0.05
    True
    >>> print(curve.summary())
    Targeting beats spending the same budget at random (p < 0.001)...
    """

    def __init__(
        self,
        y: Target,
        data: TreatmentData,
        nuisance: NuisanceEstimates,
        folds: IntArray,
        predicted: FloatArray,
        max_budget: float,
        level: float,
        seed: int,
    ) -> None:
        self._data, self.max_budget, self.level = data, max_budget, level
        self.outcome_name, self.population = data.outcome_name, get_population(y)
        self._costs = costs = get_costs(y, data.arms)
        self._nuisance, self._ranking = nuisance, (folds, predicted)
        scores = nuisance.compute_aipw_scores()
        weights = data.sample_weight
        self._paths = self._make_paths(scores)
        mixture = GainPath.from_best_mixture(costs, scores, weights=weights)
        self._baseline = FoldPaths.from_path(mixture, len(data))
        self._min_spend = float(np.average(costs.min(axis=1), weights=weights))
        self._distribution = ReferenceDistribution.from_data(data)
        area = self._estimate_gain(self._paths, None)
        self.area, self.area_std_error = area.value, area.std_error
        self.area_ci_low, self.area_ci_high = area.compute_interval(level)
        self.baseline_area = self._estimate_gain(self._baseline, None).value
        self.table = self._make_table(seed)

    def at(self, budget: float) -> pd.Series:
        """Estimate the gain at one budget, which need not be in the table.

        Parameters
        ----------
        budget : float
            The mean cost per subject.

        Returns
        -------
        row : Series
            The columns of `table`, without the band.
        """
        return pd.Series(self._compute_row(budget)[0], name=budget)

    def compare(
        self,
        other: GainCurve,
        budget: float | None = None,
        *,
        two_sided: bool = False,
        method: str = "corrected",
    ) -> PairedTest:
        """Test whether this rule gains more than another on the same subjects.

        The test is for two rules, and a budget, that were prespecified.

        Parameters
        ----------
        other : GainCurve
            From the same `y`.
        budget : float, default=None
            The budget at which to compare. None compares the areas.
        two_sided : bool, default=False
            Whether to test for a difference in either direction.
        method : {"corrected", "published"}, default="corrected"
            "corrected" adjusts `p_value` for the skewness of the outcome.
            "published" gives the tail probability of `statistic`, which can be too
            small. The other fields are the same for both.

        Returns
        -------
        test : PairedTest
            With `difference`, `std_error`, `statistic` and `p_value`.
        """
        if not isinstance(other, GainCurve):
            raise TypeError(
                "other must come from cross_validate_gain or evaluate_gain; got "
                f"{type(other).__name__}."
            )
        has_same_costs = np.array_equal(self._costs, other._costs)
        if not (has_same_costs and self._data.equals(other._data)):
            raise ValueError(
                "The two curves come from different targets, so they cannot be "
                "paired. Evaluate both with the same y, in the same row order."
            )
        if budget is None and self.max_budget != other.max_budget:
            raise ValueError(
                f"The areas end at different budgets, {self.max_budget:g} and "
                f"{other.max_budget:g}. Give both one max_budget, or pass budget=."
            )
        paths = other._paths, other._weight_paths
        return self._test_difference(*paths, budget, method, two_sided)

    def compare_with_baseline(
        self,
        budget: float | None = None,
        *,
        two_sided: bool = False,
        method: str = "corrected",
    ) -> PairedTest:
        """Test whether the rule gains more than random assignment at equal budget.

        Parameters
        ----------
        budget : float, default=None
            The budget at which to compare. None compares the areas.
        two_sided : bool, default=False
            Whether to test for a difference in either direction.
        method : {"corrected", "published"}, default="corrected"
            "corrected" adjusts `p_value` for the skewness of the outcome.
            "published" gives the tail probability of `statistic`, which can be too
            small. The other fields are the same for both.

        Returns
        -------
        test : PairedTest
            With `difference`, `std_error`, `statistic` and `p_value`.
        """
        paths = self._baseline, self._baseline_weight_paths
        return self._test_difference(*paths, budget, method, two_sided)

    def summary(self) -> str:
        """Describe the test against the baseline, and show part of the table."""
        data, test = self._data, self.compare_with_baseline()
        claim = "beats spending the same budget at random"
        claim += f" ({format_p_value(test.p_value)})."
        subject = "Targeting" if test.p_value <= 0.05 else "No evidence that targeting"
        name = data.outcome_name + format_net_clause(data.min_benefit)
        verb = "raises" if data.sign * self.area >= 0 else "lowers"
        areas = (
            f"On average over budgets from {self._min_spend:.3g} to "
            f"{self.max_budget:.3g} per subject, the rule {verb} the mean "
            f"{name} by {abs(self.area):.3g} (standard error "
            f"{self.area_std_error:.2g}), against giving everyone their cheapest arm. "
            f"That is {abs(test.difference):.3g} (standard error {test.std_error:.2g}) "
            f"{'better' if test.difference >= 0 else 'worse'} than the best random mix "
            "of arms."
        )
        max_spend = self.table["spend"].iloc[-1]
        if max_spend < 0.99 * self.max_budget:
            areas += f" Given the largest budget, it spends only {max_spend:.3g}."
        groups = "" if data.groups is None else f" in {data.n_units:,} groups"
        caption = (
            f"Gain in {name} per subject (positive is better; costs are "
            f"not subtracted), held out, from {len(data):,} subjects{groups}:"
        )
        columns = ["spend", "gain", "ci_low", "ci_high", "baseline"]
        rows = self.table.iloc[_SUMMARY_ROWS][columns].reset_index()
        footnote = (
            f"Each {100 * self.level:g}% interval is for a budget chosen in advance. "
            "To choose one from the curve, use band_low and band_high in the table."
        )
        few_groups = describe_few_groups(self._distribution.degrees_of_freedom)
        cautions = [self.population, few_groups, self._describe_arm_weights()]
        texts = [f"{subject} {claim}", areas, *cautions, caption]
        paragraphs = [wrap_text(text) for text in texts if text]
        table = rows.to_string(index=False, float_format="{:z#.3g}".format)
        return "\n\n".join([*paragraphs, table, wrap_text(footnote)])

    def __repr__(self) -> str:
        return self.summary()

    def _make_paths(self, scores: FloatArray) -> _Paths:
        """Rank each fold by its predictions, and evaluate it by `scores`."""
        folds, predicted = self._ranking
        return FoldPaths.from_folds(
            folds,
            self._data.sample_weight,
            lambda repeat, rows, weights: GainPath.from_predictions(
                predicted[repeat, rows], self._costs[rows], scores[rows], weights
            ),
        )

    def _estimate_gain(self, paths: _Paths, budget: float | None) -> Estimate:
        """Estimate the gain at `budget`, or for None its mean over all budgets."""
        scores = self._compute_scores(paths, budget)
        return Estimate.from_scores(scores, self._data, self._distribution)

    def _compute_scores(self, paths: _Paths, budget: float | None) -> FloatArray:
        if budget is None:
            spend = self.max_budget - self._min_spend
            return paths.map_paths(lambda path: path.compute_area_scores(spend))
        spend = compute_remaining_budget("budget", budget, self._min_spend)
        return paths.map_paths(lambda path: path.compute_gain_scores(spend))

    @cached_property
    def _weight_paths(self) -> _Paths:
        """Paths whose scores are the coefficients of the rows' rewards in the gain."""
        return self._make_paths(self._compute_arm_weights())

    @cached_property
    def _baseline_weight_paths(self) -> _Paths:
        weights = self._compute_arm_weights()
        scores = self._nuisance.compute_aipw_scores()
        mixture = GainPath.from_best_mixture(
            self._costs, weights, scores, self._data.sample_weight
        )
        return FoldPaths.from_path(mixture, len(weights))

    def _describe_arm_weights(self) -> str:
        """Return the caution about the arms' weights, or "" if none applies."""
        recommended = {
            f"always {label}": np.full((1, len(self._data)), index)
            for index, label in enumerate(self._data.arms)
        }
        weights = tabulate_weights(self._data, recommended)
        return "" if weights is None else describe_weights(weights)

    def _compute_arm_weights(self) -> FloatArray:
        """Return each row's IPW weight per arm, of shape (n_samples, n_arms)."""
        arms = np.arange(len(self._data.arms))[:, None]
        return self._nuisance.apply_weights(self._data.is_concordant(arms)).T

    def _test_difference(
        self,
        other: _Paths,
        other_weights: _Paths,
        budget: float | None,
        method: str,
        two_sided: bool,
    ) -> PairedTest:
        gain = self._estimate_gain(self._paths, budget)
        difference = gain - self._estimate_gain(other, budget)
        first, second = (
            self._compute_scores(paths, budget).mean(axis=0)
            for paths in (self._weight_paths, other_weights)
        )
        return compute_paired_test(
            difference.add_row_instability(),
            self._nuisance,
            apply_sample_weights(first - second, self._data),
            method=method,
            two_sided=two_sided,
        )

    def _compute_row(self, budget: float) -> tuple[dict[str, float], FloatArray]:
        """Return a row of the table, and each unit's influence on its gain."""
        gain = self._estimate_gain(self._paths, budget)
        baseline = self._estimate_gain(self._baseline, budget)
        low, high = gain.compute_interval(self.level)
        slack = max(budget - self._min_spend, 0)
        spends = self._paths.map_paths(lambda path: min(slack, path.max_spend))
        row = {
            "spend": self._min_spend
            + float(apply_sample_weights(spends, self._data).mean()),
            "gain": gain.value,
            "std_error": gain.std_error,
            "ci_low": low,
            "ci_high": high,
            "baseline": baseline.value,
            "baseline_std_error": baseline.std_error,
        }
        return row, gain.cluster_sums

    def _make_table(self, seed: int) -> pd.DataFrame:
        budgets = np.linspace(self._min_spend, self.max_budget, N_BUDGETS)
        rows, influence = [], np.empty((N_BUDGETS, self._data.n_units))
        for k, budget in enumerate(budgets):
            row, influence[k] = self._compute_row(budget)
            rows.append(row)
        table = pd.DataFrame(rows, index=pd.Index(budgets, name="budget"))
        gain, std_error = table["gain"], table["std_error"]
        critical_value = self._distribution.compute_simultaneous_critical_value(
            influence, self.level, seed
        )
        margin = np.maximum(critical_value * std_error, table["ci_high"] - gain)
        table.insert(5, "band_low", gain - margin)
        table.insert(6, "band_high", gain + margin)
        return table
