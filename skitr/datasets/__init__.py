"""Simulated datasets with known ground truth."""

from skitr.datasets.campaign import make_campaign
from skitr.datasets.cohorts import SimulatedCohort, make_birth_cohort, make_six_outcomes
from skitr.datasets.knee import make_knee_trial
from skitr.datasets.mixture import SimulatedMixture, make_mixture
from skitr.datasets.observational import make_observational_study
from skitr.datasets.scenarios import NULLS, SCENARIOS, make_null, make_scenario
from skitr.datasets.simulated_trial import SimulatedTrial
from skitr.datasets.smart import SimulatedSMART, make_smart
from skitr.datasets.survival import make_survival_trial

__all__ = [
    "NULLS",
    "SCENARIOS",
    "SimulatedCohort",
    "SimulatedMixture",
    "SimulatedSMART",
    "SimulatedTrial",
    "make_birth_cohort",
    "make_campaign",
    "make_knee_trial",
    "make_mixture",
    "make_null",
    "make_observational_study",
    "make_scenario",
    "make_six_outcomes",
    "make_smart",
    "make_survival_trial",
]
