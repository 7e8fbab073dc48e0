"""The counts that describe a study's incomplete outcome, weights and strata."""

import numpy as np
import pandas as pd

from skitr.data.outcomes.observation import CENSORED, COMPETING_EVENT, Censoring
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.survival_curves import estimate_competing_incidence
from skitr.reporting.views import ObservationView, StudyView
from skitr.utils.types import BoolArray, IntArray


def summarize_study(data: StudyData) -> StudyView:
    """Describe whatever distinguishes `data` from a complete, unweighted sample."""
    weights = data.normalized_weights
    return StudyView(
        observation=_summarize_observation(data),
        n_strata=None if data.strata is None else len(np.unique(data.strata)),
        effective_size=None if weights is None else float(weights.sum()),
    )


def _summarize_observation(data: StudyData) -> ObservationView | None:
    if data.observation is None or not isinstance(data, TreatmentData):
        return None
    records = data.observation
    table = pd.DataFrame({"subjects": np.bincount(data.arm)}, index=data.arms.tolist())

    def count_by_arm(rows: BoolArray) -> IntArray:
        return np.bincount(data.arm[rows], minlength=len(data.arms))

    if not isinstance(censoring := data.mechanism, Censoring):
        is_missing = records["status"] == CENSORED
        return ObservationView(table.assign(missing=count_by_arm(is_missing)))
    horizon = censoring.horizon
    table["events"] = count_by_arm(censoring.find_events(records))
    table["censored"] = count_by_arm(censoring.find_censored(records))
    table["at risk at horizon"] = count_by_arm(records["time"] >= horizon)
    if censoring.has_competing_events:
        is_competing = censoring.find_events(records, COMPETING_EVENT)
        table.insert(2, "competing", count_by_arm(is_competing))
        table["competing incidence"] = estimate_competing_incidence(data, horizon)
    return ObservationView(
        table,
        censoring.estimand,
        censoring.format_time(horizon),
        censoring.uses_covariates,
    )
