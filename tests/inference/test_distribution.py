import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skitr import TreatmentData, make_target
from skitr.inference.distribution import ReferenceDistribution


def make_cluster_randomized_data(group_arms):
    groups = np.repeat(np.arange(len(group_arms)), 3)
    arm = np.array(group_arms)[groups]
    y = make_target(groups, arm, propensity="randomized", groups=groups)
    return TreatmentData.from_target(y)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (ReferenceDistribution(), stats.norm()),
        (ReferenceDistribution(4, 1.5), stats.t(4, scale=1.5)),
        (ReferenceDistribution.from_groups(None), stats.norm()),
        (ReferenceDistribution.from_groups(np.arange(12) // 2), stats.t(5)),
    ],
)
def test_quantiles_and_p_values_match_scipy(distribution, expected):
    assert distribution.compute_quantile(0.1) == pytest.approx(expected.ppf(0.1))
    assert distribution.compute_critical_value(0.9) == pytest.approx(expected.ppf(0.95))
    assert distribution.compute_p_value(-1.2) == pytest.approx(expected.sf(-1.2))
    p_value = distribution.compute_p_value(-1.2, two_sided=True)
    assert p_value == pytest.approx(2 * expected.sf(1.2))


@pytest.mark.parametrize(("arms", "n_groups"), [(None, 3), ([1], 7), ([0, 1], 3)])
def test_from_data_uses_recommended_arm_with_fewest_groups(arms, n_groups):
    data = make_cluster_randomized_data([0] * 3 + [1] * 7)
    recommended = None if arms is None else np.resize(arms, len(data))
    distribution = ReferenceDistribution.from_data(data, recommended)
    assert distribution.degrees_of_freedom == n_groups - 1
    assert distribution.scale**2 == pytest.approx(n_groups / (n_groups - 1) * 9 / 10)


def test_compute_p_value_is_one_if_an_arm_has_one_group():
    data = make_cluster_randomized_data([0, 1, 1])
    assert ReferenceDistribution.from_data(data).compute_p_value(50.0) == 1


@pytest.mark.parametrize(
    ("distribution", "cluster_sums", "expected"),
    [
        (ReferenceDistribution(), np.eye(4), stats.norm.ppf((1 + 0.95**0.25) / 2)),
        (ReferenceDistribution(), np.ones((4, 4)), stats.norm.ppf(0.975)),
        (ReferenceDistribution(6), np.ones((4, 4)), stats.t.ppf(0.975, 6)),
    ],
    ids=["independent_sidak", "identical_normal", "identical_t"],
)
def test_simultaneous_critical_value_matches_closed_form(
    distribution, cluster_sums, expected
):
    actual = distribution.compute_simultaneous_critical_value(cluster_sums, 0.95, 0)
    assert actual == pytest.approx(expected, rel=0.03)


def test_sample_statistics_has_correlation_of_cluster_sums():
    cluster_sums = np.array([[1.0, 0], [30, 40], [0, 0]])
    draws = ReferenceDistribution().sample_statistics(cluster_sums, 0)
    assert_allclose(np.cov(draws[:, :2].T), [[1, 0.6], [0.6, 1]], atol=0.04)
    assert not draws[:, 2].any()
