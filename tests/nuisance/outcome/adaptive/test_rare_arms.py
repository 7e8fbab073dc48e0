"""The default model on a rare arm whose covariates differ from the other arms'."""

import numpy as np
import pytest
from scipy.special import expit

from skitr import QLearner, TreatmentData, make_target
from skitr.nuisance.outcome.adaptive import rare_arms
from skitr.nuisance.outcome.adaptive.mixture import Mixture


def simulate_study(slope, confounding=2.0):
    """Arm 0 is rare, and its mean is `slope` times that of arm 1."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 2))
    arm = (rng.random(700) < expit(2.5 + confounding * X[:, 0])).astype(int)
    means = 1.5 * X[:, :1] * [slope, 1]
    outcome = rng.normal(means[np.arange(700), arm])
    return X, make_target(outcome, arm, propensity="randomized"), means


@pytest.mark.parametrize("confounding", [0, 2])
def test_has_poor_overlap_detects_confounding_and_not_unequal_allocation(confounding):
    X, y, _ = simulate_study(1, confounding)
    data = TreatmentData.from_target(y)
    assert rare_arms.find_rare_arms(data).tolist() == [0]
    assert rare_arms.has_poor_overlap(data, 0, X[:, 0]) == bool(confounding)


def test_estimate_separation_prob_is_the_prior_without_variation_in_the_scores():
    data = TreatmentData.from_target(simulate_study(1)[1])
    prob = rare_arms.estimate_separation_prob(data, np.zeros(700))
    assert prob == pytest.approx(0.5)


@pytest.mark.parametrize("slope", [0, 1])
def test_adaptive_model_extrapolates_rare_arm_as_its_own_rows_indicate(slope):
    X, y, means = simulate_study(slope)
    rule = QLearner().fit(X, y)
    posterior = rule._model._posterior
    weights = posterior.weights if isinstance(posterior, Mixture) else [0, 0]
    assert weights == pytest.approx([1 - slope, 0], abs=0.2)
    assert np.abs(rule.predict_outcomes(X) - means).mean() < 0.2
    low, high = rule.predict_effect_interval(X, reference=0)
    effects = means[:, 1] - means[:, 0]
    assert np.mean((low[:, 1] < effects) & (effects < high[:, 1])) > 0.9
