import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skitr import TreatmentData
from skitr.inference.estimate import Estimate, count_higher_scores
from tests.support import make_numeric_trial

N_ROWS = 36
SCORES = np.random.default_rng(0).normal(0.3, size=(5, N_ROWS))


def make_estimate(scores, groups=None):
    _, y = make_numeric_trial(N_ROWS, n_arms=2, groups=groups)
    return Estimate.from_scores(scores, TreatmentData.from_target(y))


def compute_repeated_variance(scores):
    return np.mean(stats.sem(scores, axis=1) ** 2) + scores.mean(axis=1).var(ddof=1)


def test_from_scores_matches_sample_mean_and_normal_interval():
    estimate = make_estimate(SCORES[0])
    mean, std_error = SCORES[0].mean(), stats.sem(SCORES[0])
    assert_allclose([estimate.value, estimate.std_error], [mean, std_error])
    expected = stats.norm.interval(0.9, mean, std_error)
    assert_allclose(estimate.compute_interval(0.9), expected)


def test_variance_adds_variance_between_repeats():
    estimate = make_estimate(SCORES)
    assert estimate.value == pytest.approx(SCORES.mean())
    assert estimate.variance == pytest.approx(compute_repeated_variance(SCORES))


def test_identical_repeats_equal_single_repeat_exactly():
    single, repeated = make_estimate(SCORES[0]), make_estimate(SCORES[[0, 0, 0]])
    assert (repeated.value, repeated.variance) == (single.value, single.variance)


def test_cluster_robust_t_test_matches_t_test_of_cluster_means():
    estimate = make_estimate(SCORES[0], groups=np.arange(N_ROWS) // 9)
    means = SCORES[0].reshape(4, 9).mean(axis=1)
    assert_allclose(estimate.cluster_sums, 9 * (means - means.mean()))
    test = estimate.compute_t_test(two_sided=True)
    expected = stats.ttest_1samp(means, 0)
    assert_allclose([test.statistic, test.p_value], expected)
    assert_allclose(estimate.compute_interval(0.95), expected.confidence_interval())


def test_variance_rejects_single_cluster():
    estimate = make_estimate(SCORES[0])
    single = Estimate(0.0, SCORES[:1], np.zeros(N_ROWS, int), estimate.distribution)
    with pytest.raises(ValueError, match="at least 2 independent"):
        single.compute_interval(0.95)


def test_difference_matches_paired_t_statistic():
    test = (make_estimate(SCORES[0]) - make_estimate(SCORES[1])).compute_t_test()
    statistic = stats.ttest_rel(SCORES[0], SCORES[1]).statistic
    assert test.difference == pytest.approx(np.mean(SCORES[0] - SCORES[1]))
    assert_allclose(
        [test.statistic, test.p_value], [statistic, stats.norm.sf(statistic)]
    )


def test_difference_pairs_repeats_of_equal_count():
    difference = make_estimate(SCORES[:2]) - make_estimate(SCORES[2:4])
    expected = compute_repeated_variance(SCORES[:2] - SCORES[2:4])
    assert difference.variance == pytest.approx(expected)


@pytest.mark.parametrize("n_repeats", [1, 2, 4])
def test_difference_crosses_repeats_of_unequal_count(n_repeats):
    first, second = SCORES[:n_repeats], SCORES[n_repeats:]
    pairs = np.array([a - b for a, b in itertools.product(first, second)])
    difference = make_estimate(first) - make_estimate(second)
    assert difference.value == pytest.approx(pairs.mean())
    assert difference.variance == pytest.approx(compute_repeated_variance(pairs))


def test_difference_within_tolerance_is_exactly_zero():
    difference = make_estimate(SCORES[0] + 1e-14) - make_estimate(SCORES[0])
    test = difference.compute_t_test()
    assert (test.difference, test.std_error, test.statistic) == (0, 0, 0)
    assert test.p_value == 0.5


@pytest.mark.parametrize(("value", "p_value"), [(1.0, 0), (-1.0, 1)])
def test_compute_t_test_has_infinite_statistic_at_zero_variance(value, p_value):
    test = make_estimate(np.full(N_ROWS, value)).compute_t_test()
    assert (test.statistic, test.p_value) == (value * np.inf, p_value)


def test_add_split_instability_adds_mean_squared_deviation():
    estimate = make_estimate(SCORES[0])
    variance = estimate.variance
    corrected = estimate.add_split_instability(estimate.value + np.array([1, -3]))
    assert corrected.variance == pytest.approx(variance + 5)
    assert estimate.add_split_instability(np.empty(0)).variance == variance


def test_add_row_instability_adds_twice_row_variance_between_repeats():
    estimate = make_estimate(SCORES)
    # The residual mean square of a two-way analysis of variance, repeats by rows.
    residuals = SCORES - SCORES.mean(axis=0) - SCORES.mean(axis=1)[:, None]
    mean_square = np.sum((residuals + SCORES.mean()) ** 2) / (4 * (N_ROWS - 1))
    expected = estimate.variance + 2 * mean_square / N_ROWS
    assert estimate.add_row_instability().variance == pytest.approx(expected)
    single = make_estimate(SCORES[0])
    assert single.add_row_instability().variance == single.variance


def test_count_higher_scores_treats_differences_within_tolerance_as_ties():
    counts = count_higher_scores(np.array([1, 3, 3 + 1e-12, 2]), 1e-9)
    assert counts.tolist() == [3, 0, 0, 2]
