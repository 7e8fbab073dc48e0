"""The settings and subject summaries that a report needs beyond the table."""

import platform
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from skitr.analysis.recipients import summarize_recipients
from skitr.analysis.study import summarize_study
from skitr.data.checks.positivity import find_unbalanced_columns
from skitr.data.multi_stage_data import MultiStageData
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.candidates import Candidates
from skitr.evaluation.comparison import Comparison
from skitr.inference.distribution import ReferenceDistribution
from skitr.reporting.views import RecipientSummary, StudyView
from skitr.resampling.folds import N_FOLDS
from skitr.utils.types import Estimator
from skitr.utils.version import __version__

_DEPENDENCIES = ("scikit-learn", "numpy", "scipy", "pandas", "lightgbm", "numba")


@dataclass(frozen=True, eq=False)
class Record:
    """How a comparison was run, and summaries of its subjects.

    Attributes
    ----------
    seed, n_repeats, n_folds : int
        As the comparison used them.
    versions : dict of str to str
        Of skitr, Python and the dependencies.
    is_binary : bool
        Whether the outcome is 0 or 1.
    recipients : dict of str to list of Recipients
        For the best personalized rule and any composite one: an entry per stage.
    readable : tuple of str and rule, or None
        If the test rejects and the best rule is a black box: the best list or tree
        that also ranks above all arms, fitted on all rows.
    one_of_several : bool
        Whether other outcomes were compared in the same call.
    unbalanced : tuple
        The columns that predict the arm, although the propensity is constant.
    degrees_of_freedom : float
        Of the intervals and the test; infinite without groups.
    study : StudyView
        The counts of a censored or missing outcome by arm, the number of strata, and
        the effective sample size under sampling weights, where they apply.
    """

    seed: int
    n_repeats: int
    versions: dict[str, str]
    is_binary: bool
    recipients: dict[str, list[RecipientSummary]]
    readable: tuple[str, Estimator] | None
    one_of_several: bool
    unbalanced: tuple[Any, ...] = ()
    degrees_of_freedom: float = np.inf
    study: StudyView = field(default_factory=StudyView)
    n_folds: int = N_FOLDS


def build_run_metadata(
    candidates: Candidates,
    comparison: Comparison,
    recommendations: pd.DataFrame,
    readable: tuple[str, Estimator] | None,
    n_repeats: int,
    composites: Collection[str],
    *,
    one_of_several: bool,
) -> Record:
    """Summarize the data, which the result does not retain."""
    X, data, table = candidates.X, candidates.data, comparison.table
    recipients = {}
    for name in dict.fromkeys([table["personalized"].idxmax(), *composites]):
        arms = recommendations[name]
        if isinstance(data, MultiStageData):
            stages = zip(data.extract_histories(X), arms, strict=True)
            recipients[name] = [summarize_recipients(h, arms[t]) for h, t in stages]
        else:
            recipients[name] = [summarize_recipients(X, arms, data.normalized_weights)]
    unbalanced = (
        find_unbalanced_columns(X, data) if isinstance(data, TreatmentData) else ()
    )
    return Record(
        seed=candidates.seed,
        n_repeats=n_repeats,
        n_folds=candidates.n_folds,
        versions=dict(_get_versions()),
        is_binary=data.is_binary,
        recipients=recipients,
        readable=readable,
        one_of_several=one_of_several,
        unbalanced=tuple(unbalanced),
        study=summarize_study(data),
        degrees_of_freedom=ReferenceDistribution.from_data(data).degrees_of_freedom,
    )


@cache
def _get_versions() -> dict[str, str]:
    versions = {"skitr": __version__, "Python": platform.python_version()}
    for name in _DEPENDENCIES:
        if distribution := next(iter(metadata.distributions(name=name)), None):
            versions[name] = distribution.version
    return versions
