"""Weighted product-limit curves by arm received."""

from typing import NamedTuple

import numpy as np

from skitr.data.outcomes.risk_sets import RiskSets
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.utils.types import BoolArray, FloatArray, IntArray


class SurvivalCurve(NamedTuple):
    """A right-continuous step function from time 0 to the end of follow-up."""

    times: FloatArray
    survival: FloatArray
    follow_up: FloatArray  # each subject's time, sorted

    def count_at_risk(self, times: FloatArray) -> IntArray:
        """Count the subjects, unweighted, whose follow-up reaches each of `times`."""
        return len(self.follow_up) - np.searchsorted(self.follow_up, times)


def estimate_survival_curves(
    data: TreatmentData, recommended: IntArray
) -> dict[int, dict[int, SurvivalCurve]]:
    """Estimate one minus the cumulative incidence, by recommended and received arm.

    A combination of arms without a row is omitted. Sampling weights are positive.
    """
    assert data.observation is not None
    curves: dict[int, dict[int, SurvivalCurve]] = {}
    cells = recommended * len(data.arms) + data.arm
    for cell in np.unique(cells).tolist():
        rows = cells == cell
        risk_sets = _tabulate_risk_sets(data, rows)
        group, arm = divmod(cell, len(data.arms))
        curves.setdefault(group, {})[arm] = SurvivalCurve(
            np.append(0.0, risk_sets.times),
            np.append(1.0, 1 - risk_sets.estimate_incidence()),
            np.sort(data.observation["time"][rows]),
        )
    return curves


def estimate_competing_incidence(data: TreatmentData, horizon: float) -> list[float]:
    """Estimate each arm's cumulative incidence of competing events at `horizon`."""
    incidences = []
    for arm in range(len(data.arms)):
        risk_sets = _tabulate_risk_sets(data, data.arm == arm)
        curve = risk_sets.estimate_incidence(competing=True)
        incidences.append(float(curve[risk_sets.times <= horizon].max(initial=0)))
    return incidences


def _tabulate_risk_sets(data: TreatmentData, rows: BoolArray) -> RiskSets:
    """Weight `rows` by their inverse propensities and any sampling weights."""
    assert data.observation is not None
    weights = NuisanceEstimates(data).apply_weights(data.relative_weights)
    return RiskSets.from_records(data.observation[rows], weights[rows])
