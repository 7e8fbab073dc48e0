import numpy as np
import pytest
from numpy.testing import assert_allclose

from skitr.evaluation.gain.path import GainPath


def test_compute_area_scores_matches_numerical_integral():
    rng = np.random.default_rng(0)
    predicted, rewards = rng.normal(size=(2, 40, 3))
    costs = np.tile([0.0, 1, 2], (40, 1))
    for scores in [predicted, predicted.round()]:
        path = GainPath.from_predictions(scores, costs, rewards)
        for max_spend in [0.33, 2.0]:
            spends = (np.arange(500) + 0.5) / 500 * max_spend
            gains = [path.compute_gain_scores(spend).mean() for spend in spends]
            area = path.compute_area_scores(max_spend).mean()
            assert area == pytest.approx(np.mean(gains), abs=1e-4)


def test_gain_path_standard_errors_include_threshold_variance():
    # Without noise in the rewards, ignoring the threshold would err severalfold.
    rng, estimates, std_errors = np.random.default_rng(0), [], []
    for _ in range(400):
        rewards = np.column_stack([np.zeros(300), 5 + rng.normal(size=300)])
        path = GainPath.from_predictions(rewards, np.tile([0.0, 1], (300, 1)), rewards)
        scores = np.array(
            [path.compute_gain_scores(0.3), path.compute_area_scores(0.8)]
        )
        estimates.append(scores.mean(axis=1))
        std_errors.append(scores.std(axis=1) / np.sqrt(300))
    assert_allclose(np.mean(std_errors, axis=0), np.std(estimates, axis=0), rtol=0.1)
