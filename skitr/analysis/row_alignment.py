"""Alignment of a comparison's per-row results with the rows of weight 0."""

from dataclasses import replace

import numpy as np
import pandas as pd

from skitr.analysis.multi_outcome import MultiOutcomeComparison
from skitr.analysis.outliers import Result
from skitr.analysis.result import RuleComparison
from skitr.data.target import get_sample_weight
from skitr.data.zero_weight_rows import expand_rows
from skitr.utils.types import Table, Target


def align_with_all_rows(result: Result, X: Table, y: Target) -> Result:
    """Return `result`, from the rows of positive weight, indexed by all rows of X."""
    weights = get_sample_weight(y)
    if weights is None or weights.all():
        return result
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(X))

    def align_outcome(each: RuleComparison) -> RuleComparison:
        arms, outlier = each.recommendations, each._outlier
        labels = expand_rows(arms.to_numpy(object), weights, None)
        if outlier:
            row = int(np.flatnonzero(weights)[outlier.position])
            outlier = outlier._replace(position=row, label=str(index[row]))
        return replace(
            each,
            recommendations=pd.DataFrame(labels, index, arms.columns, dtype=object),
            _n_zero_weight_rows=len(labels) - len(arms),
            _outlier=outlier,
        )

    if not isinstance(result, MultiOutcomeComparison):
        return align_outcome(result)
    aligned = {name: align_outcome(each) for name, each in result.by_outcome.items()}
    return replace(result, by_outcome=aligned)
