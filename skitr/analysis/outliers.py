"""Sensitivity of a comparison to one row that dominates an outcome's variance."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from skitr.analysis.multi_outcome import MultiOutcomeComparison
from skitr.analysis.result import Conclusion, RuleComparison
from skitr.data.study_data import StudyData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.reporting.views import Outlier
from skitr.resampling.zero_weights import restrict_explicit_splits
from skitr.utils.dataframes import take_rows
from skitr.utils.types import Table, Target

# A row with a share s of the sum of squares moves an estimate by about sqrt(s)
# standard errors. Below this share it can change only a borderline conclusion.
_MIN_VARIANCE_SHARE = 0.2
# In standard deviations of the other rows; in a small study any row has a large share.
_MIN_Z_SCORE = 6.0

type Result = RuleComparison | MultiOutcomeComparison


def find_outlier(X: Table, data: StudyData) -> Outlier | None:
    """Return the row whose outcome, or weighted outcome, is extreme, if any."""
    outcome = data.outcome / np.abs(data.outcome).max()
    centered = outcome - np.average(outcome, weights=data.sample_weight)
    deviations = [apply_sample_weights(centered, data)]
    if data.strata is not None or data.has_varying_propensity():
        deviations.append(NuisanceEstimates(data).apply_weights(deviations[0]))
    for terms in deviations:
        index = int(np.abs(terms).argmax())
        others = np.delete(terms, index)
        min_ratio = _MIN_VARIANCE_SHARE / (1 - _MIN_VARIANCE_SHARE) * len(others)
        squared_deviation = (terms[index] - others.mean()) ** 2
        if squared_deviation > max(min_ratio, _MIN_Z_SCORE**2) * others.var():
            label = X.index[index] if isinstance(X, pd.DataFrame) else index
            records = data.observation
            observed = data.outcome if records is None else records["outcome"]
            return Outlier(index, str(label), float(observed[index]))
    return None


def add_outlier_checks(
    result: Result,
    X: Table,
    y: Target,
    cv: Any,
    run_comparison: Callable[[Table, Target, Any], Result],
) -> Result:
    """Repeat the comparison without each outcome's outlier, and store the conclusions.

    Dropping only the row's score would not do: the row also trains the other folds.
    """

    @cache
    def rerun_without(index: int) -> Result | None:
        rows = np.delete(np.arange(len(y)), index)
        splits = restrict_explicit_splits(cv, 1.0 * (np.arange(len(y)) != index))
        try:
            return run_comparison(take_rows(X, rows), y.take(rows, axis=0), splits)
        except ValueError:
            # No comparison exists without the row, as when it is the only event.
            return None

    def check_outcome(each: RuleComparison) -> RuleComparison:
        if (
            not each._outlier
            or (rerun := rerun_without(each._outlier.position)) is None
        ):
            return each
        adjusted = None
        if isinstance(rerun, MultiOutcomeComparison):
            if (p_values := rerun.p_values) is not None:
                adjusted = float(p_values[each.outcome_name])
            rerun = rerun[each.outcome_name]
        conclusion = Conclusion(rerun.best_arm, rerun.p_value, adjusted)
        return replace(each, _without_outlier=conclusion)

    if isinstance(result, RuleComparison):
        return check_outcome(result)
    checked = {name: check_outcome(each) for name, each in result.by_outcome.items()}
    return replace(result, by_outcome=checked)
