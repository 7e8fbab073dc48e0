import numpy as np
import pytest
from scipy import stats

from skitr import TreatmentData, make_target
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.effects import estimate_average_effect, tabulate_estimates

N_ROWS = 60
ARM = np.arange(N_ROWS) % 3
OUTCOME = np.random.default_rng(0).normal(ARM, 1)
PREDICTIONS = np.random.default_rng(1).normal(size=(N_ROWS, 3))
SCORES = PREDICTIONS + 3 * np.eye(3)[ARM] * (OUTCOME[:, None] - PREDICTIONS)


def make_nuisance(**options):
    y = make_target(OUTCOME, ARM, propensity="randomized", **options)
    data = TreatmentData.from_target(y)
    amounts = 0 if data.min_benefit is None else data.min_benefit
    return NuisanceEstimates(data, data.sign * PREDICTIONS - amounts)


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_compute_effect_scores_ignores_direction_and_min_benefit(lower_is_better):
    nuisance = make_nuisance(lower_is_better=lower_is_better, min_benefit={2: 0.7})
    expected = SCORES - SCORES[:, [1]]
    np.testing.assert_allclose(nuisance.compute_effect_scores(1), expected, atol=1e-9)


def test_estimate_average_effect_in_subgroup_matches_mean_of_its_scores():
    mask = np.arange(N_ROWS) < 30
    estimate = estimate_average_effect(make_nuisance(), 2, 0, mask)
    scores = (SCORES[:, 2] - SCORES[:, 0])[mask]
    row = tabulate_estimates([estimate]).iloc[0]
    assert row["estimate"] == pytest.approx(scores.mean())
    assert row["std_error"] == pytest.approx(stats.sem(scores), rel=0.01)
    margin = stats.t.ppf(0.975, 9) * scores.std() / np.sqrt(30 * 0.9)
    assert row["ci_high"] - row["estimate"] == pytest.approx(margin)


def test_estimate_average_effect_applies_sample_weights():
    weights, mask = np.linspace(1, 4, N_ROWS), np.arange(N_ROWS) >= 15
    nuisance = make_nuisance(sample_weight=weights)
    scores = nuisance.compute_effect_scores(0)[:, 1]
    expected = np.average(scores[mask], weights=weights[mask])
    estimate = estimate_average_effect(nuisance, 1, 0, mask)
    assert estimate.value == pytest.approx(expected)


def test_tabulate_estimates_is_unbounded_for_subgroup_without_one_arm():
    estimate = estimate_average_effect(make_nuisance(), 2, 0, ARM < 2)
    row = tabulate_estimates([estimate]).iloc[0]
    assert row[["ci_low", "ci_high", "p_value"]].tolist() == [-np.inf, np.inf, 1]
