import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skitr import TreatmentData, make_target
from skitr.inference.aipw import NuisanceEstimates

PREDICTIONS = np.array([[1.0, 2.0], [3.0, 5.0], [0.0, -1.0]])


def make_data(**options):
    y = make_target([4, 1, 2], list("aba"), propensity={"a": 0.25}, **options)
    return TreatmentData.from_target(y)


def test_compute_ipw_weights_is_inverse_propensity_on_concordant_rows():
    weights = NuisanceEstimates(make_data()).compute_ipw_weights(np.array([0, 1, 1]))
    assert_allclose(weights, [4, 4 / 3, 0])


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_compute_aipw_scores_matches_formula(lower_is_better):
    sign = -1 if lower_is_better else 1
    predictions = sign * PREDICTIONS
    nuisance = NuisanceEstimates(
        make_data(lower_is_better=lower_is_better), predictions
    )
    expected = [[1 + (4 - 1) / 0.25, 2], [3, 5 + (1 - 5) / 0.75], [2 / 0.25, -1]]
    assert_allclose(nuisance.compute_aipw_scores(), sign * np.array(expected))
    assert_array_equal(predictions, sign * PREDICTIONS)


def test_compute_rule_scores_selects_recommended_arm_in_each_repeat():
    nuisance = NuisanceEstimates(make_data(), PREDICTIONS)
    scores = nuisance.compute_rule_scores(np.array([[0, 0, 0], [1, 0, 1]]))
    assert_allclose(scores, [[13, 3, 8], [2, 3, -1]])


@pytest.mark.parametrize("correct_model", ["propensity", "outcome"])
def test_compute_aipw_scores_is_unbiased_if_either_model_is_correct(correct_model):
    potential_outcomes = np.array([[2.0, 7.0], [-1.0, 4.0], [3.0, 0.0]])
    propensity = np.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]])
    assumed, predictions = propensity, PREDICTIONS
    if correct_model == "outcome":
        assumed, predictions = propensity[::-1], potential_outcomes
    # Stack all 8 treatment assignments, for an exact expectation.
    arm = np.array([*itertools.product([0, 1], repeat=3)])
    rows = np.arange(3)
    y = make_target(
        potential_outcomes[rows, arm].ravel(),
        arm.ravel(),
        propensity={0: np.tile(assumed[:, 0], 8)},
    )
    data = TreatmentData.from_target(y)
    scores = NuisanceEstimates(data, np.tile(predictions, (8, 1))).compute_aipw_scores()
    probability = propensity[rows, arm].prod(axis=1)
    mean = np.average(scores.reshape(8, 3, 2), axis=0, weights=probability)
    assert_allclose(mean, potential_outcomes, atol=1e-12)
