import numpy as np
import pytest

from skitr import TreatmentData
from skitr.data.outcomes.risk_sets import RiskSets
from skitr.datasets import make_survival_trial


@pytest.mark.parametrize("estimand", ["rmst", "survival_probability"])
@pytest.mark.parametrize("competing_events", [False, True])
def test_make_survival_trial_arm_means_match_uncensored_outcomes(
    estimand, competing_events
):
    trial = make_survival_trial(
        40_000, estimand=estimand, competing_events=competing_events, censoring_rate=0
    )
    frame = trial.frame
    expected = np.where(frame["arm"] == "drug", *trial.arm_means.to_numpy().T[::-1])
    residuals = frame.assign(residual=trial.y["outcome"] - expected).groupby(
        ["arm", "stage", frame["biomarker"] > -0.4]
    )["residual"]
    assert (residuals.mean().abs() < 3.5 * residuals.sem()).all()


@pytest.mark.parametrize("informative", [False, True])
def test_make_survival_trial_biases_kaplan_meier_only_if_informative(informative):
    trial = make_survival_trial(
        40_000,
        estimand="survival_probability",
        censoring_rate=0.5,
        informative_censoring=informative,
    )
    data = TreatmentData.from_target(trial.y)
    assert np.isnan(data.outcome).mean() == pytest.approx(0.5, abs=0.01)
    risk_sets = RiskSets.from_records(data.observation[data.arm == 1])
    estimate = 1 - risk_sets.estimate_incidence()[risk_sets.times <= 730][-1]
    assert (abs(estimate - trial.arm_means["drug"].mean()) > 0.02) == informative


def test_make_survival_trial_has_one_optimal_arm_without_heterogeneity():
    trial = make_survival_trial(heterogeneous=False, competing_events=True)
    assert set(trial.optimal_arms) == {"drug"}
    assert set(make_survival_trial().optimal_arms) == {"control", "drug"}
