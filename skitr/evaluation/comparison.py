"""Rules ranked with the fixed arms or sequences, on one outcome."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skitr.data.multi_stage_data import MultiStageData
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.candidates import estimate_jackknife_values
from skitr.evaluation.fixed_value import ValueEstimate
from skitr.evaluation.values import CrossFitValues
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.arm_ranking import uses_unsupported_arm
from skitr.inference.contrasts import compute_gain_intervals, compute_residual_skewness
from skitr.inference.estimate import PairedTest, count_higher_scores
from skitr.inference.intervals import compute_value_interval
from skitr.inference.ipw import estimate_hajek_value
from skitr.resampling.leave_one_out import JackknifeResult
from skitr.resampling.shortcuts import FIXED
from skitr.rules.fixed import FixedRule
from skitr.rules.multi_stage.sequences import enumerate_fixed_sequences
from skitr.utils.types import Estimator, IntArray

LEVEL = 0.95
SIGNIFICANCE_LEVEL = 0.05


class Comparator(NamedTuple):
    """A rule that ignores the covariates: one arm, or one sequence, for everyone."""

    label: Any
    recommended: IntArray
    rule: Estimator


@dataclass(frozen=True)
class Comparison:
    """A ranked table, each row's held-out arm indices, and the test's p-value.

    `tied_arms` has the labels of the comparators that may be as good as the best one,
    and `tied_names` the rows that may be as good as the first, which it includes.
    """

    table: pd.DataFrame
    recommended: dict[str, IntArray]
    best_comparator: Comparator
    p_value: float | None
    tied_arms: tuple[Any, ...]
    tied_names: tuple[str, ...]


def is_significant(p_value: float | None) -> bool:
    """Return whether the test ran and rejects."""
    return p_value is not None and p_value <= SIGNIFICANCE_LEVEL


def make_comparators(data: TreatmentData | MultiStageData) -> dict[str, Comparator]:
    """Return every fixed arm, or every fixed sequence, by its name in the table."""
    if isinstance(data, MultiStageData):
        return {
            name: Comparator(each.label, each.recommend_arms(data), each.to_rule())
            for name, each in enumerate_fixed_sequences(data).items()
        }
    return {
        f"always {data.arms[arm]}": Comparator(
            label, np.full(len(data), arm, dtype=np.int8), FixedRule(label)
        )
        for arm, label in enumerate(data.arms.tolist())
    }


def rank_rules(
    data: StudyData,
    names: Sequence[str],
    comparators: Mapping[str, Comparator],
    values: CrossFitValues | None,
    jackknives: dict[str, JackknifeResult],
    secondary_names: Collection[str],
    seed: int,
    reference: str | None = None,
) -> Comparison:
    """Rank the learned rules `names` with the comparators, and test.

    The ranking is by `jackknives` unless that is empty, and otherwise by `values`.
    The rules in `secondary_names` get a smaller share of the test's level. Gains are
    against the row `reference`, by default the best comparator.
    """
    fixed = {name: each.recommended for name, each in comparators.items()}
    if jackknives:
        jackknives = jackknives | {
            name: JackknifeResult(arms, (FIXED,), 0) for name, arms in fixed.items()
        }
        estimates = estimate_jackknife_values(data, jackknives)
        recommended = [each.recommended for each in jackknives.values()]
        scores = data.sign * np.array([estimate.net_value for estimate in estimates])
    else:
        assert values is not None
        recommended = [*(arms[0] for arms in values.recommended), *fixed.values()]
        scores = np.array([estimate.value for estimate in values.estimates])

    personalized = np.arange(len(recommended)) < len(names)
    # The estimate of an unsupported arm is too noisy to rank, so it comes last.
    is_unsupported = np.zeros(len(recommended), dtype=bool)
    is_unsupported[~personalized] = uses_unsupported_arm(data, [*fixed.values()])
    # A rule that only ties with an arm is no reason to personalize.
    n_higher = count_higher_scores(scores, data.tolerance)
    # Nor does an arm exceed its min_benefit by tying.
    min_benefit = np.zeros(len(recommended))
    min_benefit[~personalized] = 0 if data.min_benefit is None else data.min_benefit
    order = np.lexsort([min_benefit, personalized, n_higher, is_unsupported])
    best_fixed = int(order[order >= len(names)][0])

    index = pd.Index([*names, *fixed], name="rule")
    baseline = best_fixed if reference is None else index.get_loc(reference)
    columns: dict[str, Any] = {}
    p_value = None
    if values is not None:
        is_secondary = np.array([name in secondary_names for name in names])
        p_value = values.compute_p_value(is_secondary, seed)
        # The best comparator is selected by its estimate, unlike a named reference.
        possible = range(len(names), len(index)) if reference is None else [baseline]
        columns |= _tabulate_values(values, recommended, seed)
        columns |= _tabulate_gains(values, [*fixed.values()], baseline, possible, seed)
    if jackknives:
        is_learned = [
            is_rule and not (arms == arms[0]).all()
            for is_rule, arms in zip(personalized, recommended, strict=True)
        ]
        columns |= _tabulate_jackknife(estimates, baseline, is_learned)
        columns["jackknife_method"] = [each.method for each in jackknives.values()]

    def compute_p_value(better: int, worse: int) -> float:
        if values is None:
            return _test_jackknife_gain(estimates, better, worse, is_learned).p_value
        gain = values.estimates[better] - values.estimates[worse]
        return gain.compute_t_test().p_value

    tied_arms = _find_ties(order[~personalized[order]].tolist(), compute_p_value)
    tied = _find_ties(order.tolist(), compute_p_value)
    # Whether the comparators are as good as the best rule is the verdict of the test.
    if p_value is not None:
        tied = [k for k in tied if personalized[k] or k == order[0]]
        tied += [] if is_significant(p_value) else tied_arms
    table = pd.DataFrame(columns | {"personalized": personalized}, index=index)
    if data.min_benefit is None:
        table = table.drop(columns=table.filter(like="net_value").columns)
    return Comparison(
        table=table.iloc[order],
        recommended={index[k]: recommended[k] for k in order},
        best_comparator=comparators[index[best_fixed]],
        p_value=p_value,
        tied_arms=tuple(comparators[index[k]].label for k in tied_arms[1:]),
        tied_names=tuple(index[k] for k in order if k in tied),
    )


def _find_ties(
    ranking: list[int], compute_p_value: Callable[[int, int], float]
) -> list[int]:
    """Return the first row of `ranking`, and those that are not significantly worse."""
    best, *others = ranking
    # Bonferroni's bound for selecting the best row; for two rows, a two-sided test.
    threshold = SIGNIFICANCE_LEVEL / max(len(others), 2)
    return [best, *(k for k in others if compute_p_value(best, k) > threshold)]


def compute_jackknife_intervals(
    data: StudyData, recommended: Mapping[str, IntArray]
) -> pd.DataFrame:
    """Return each rule's interval as ``JackknifeValueScorer(n_repeats=0)`` does."""
    nuisance, intervals = NuisanceEstimates(data), {}
    for name, arms in recommended.items():
        estimate = estimate_hajek_value(nuisance, arms)
        intervals[name] = compute_value_interval(
            estimate, nuisance, arms, LEVEL, correct_skewness=False
        )
    return pd.DataFrame(intervals, index=["ci_low", "ci_high"]).T


def _tabulate_values(
    values: CrossFitValues, recommended: list[IntArray], seed: int
) -> dict[str, Any]:
    estimates, sign = values.estimates, values.nuisance.data.sign
    low, high = np.transpose(values.compute_intervals(recommended, LEVEL, seed))
    return {
        "value": [sign * each.value for each in values.gross_estimates],
        "net_value": [sign * each.value for each in estimates],
        "std_error": [each.std_error for each in values.gross_estimates],
        "ci_low": low,
        "ci_high": high,
    }


def _tabulate_gains(
    values: CrossFitValues,
    fixed: list[IntArray],
    reference: int,
    possible: Sequence[int],
    seed: int,
) -> dict[str, Any]:
    estimates = values.estimates
    gains = (estimate - estimates[reference] for estimate in estimates)
    gain, gain_std_error = np.transpose([(g.value, g.std_error) for g in gains])
    recommended = [*values.recommended, *fixed]
    skewness = compute_residual_skewness(values.nuisance, recommended, reference)
    bounds = compute_gain_intervals(
        estimates, reference, possible, skewness, LEVEL, seed
    )
    return {
        "gain": gain,
        "gain_std_error": gain_std_error,
        "gain_ci_low": bounds[:, 0],
        "gain_ci_high": bounds[:, 1],
    }


def _tabulate_jackknife(
    estimates: list[ValueEstimate], reference: int, is_learned: Sequence[bool]
) -> dict[str, Any]:
    tests = [
        _test_jackknife_gain(estimates, k, reference, is_learned)
        for k in range(len(estimates))
    ]
    published = [e.compare(estimates[reference], method="published") for e in estimates]
    return {
        "jackknife_value": [estimate.value for estimate in estimates],
        "jackknife_net_value": [estimate.net_value for estimate in estimates],
        "jackknife_std_error": [estimate.std_error for estimate in estimates],
        "jackknife_gain": [test.difference for test in tests],
        "jackknife_z": [test.statistic for test in tests],
        "jackknife_p_value": [test.p_value for test in tests],
        "jackknife_published_p_value": [test.p_value for test in published],
    }


def _test_jackknife_gain(
    estimates: list[ValueEstimate], first: int, second: int, is_learned: Sequence[bool]
) -> PairedTest:
    """Test two rows as ``JackknifeValueScorer(n_repeats=0).compare`` does."""
    gain = estimates[first]._estimate_gain(estimates[second])
    instability = gain.variance if is_learned[first] or is_learned[second] else 0.0
    return estimates[first]._test_gain(
        estimates[second], gain, "corrected", False, instability
    )
