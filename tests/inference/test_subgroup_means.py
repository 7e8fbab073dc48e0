"""Subgroup means and interaction tests against closed forms."""

import numpy as np
import pytest
from scipy import stats

from skitr import TreatmentData, make_target
from skitr.inference import subgroup_means
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.subgroup_means import SubgroupMeans

RNG = np.random.default_rng(0)
ARM = (RNG.random(90) < 0.6).astype(int)
SUBGROUP = np.arange(90) % 3
OUTCOME = RNG.normal(ARM * SUBGROUP / 2, 1 + ARM)


@pytest.fixture
def disable_moderation(monkeypatch):
    monkeypatch.setattr(subgroup_means, "_VARIANCE_DISPERSION", np.inf)


def make_means(outcome, arm, subgroup, predictions=None, **options):
    y = make_target(outcome, arm, propensity="randomized", **options)
    predictions = np.zeros((len(y), 2)) if predictions is None else predictions
    nuisance = NuisanceEstimates(TreatmentData.from_target(y), predictions)
    return SubgroupMeans(nuisance, subgroup)


def select_cell(subgroup, arm):
    return OUTCOME[np.equal(SUBGROUP, subgroup) & np.equal(ARM, arm)]


@pytest.mark.usefixtures("disable_moderation")
@pytest.mark.parametrize("subgroup", range(3))
def test_estimate_effect_equals_welch_test(subgroup):
    estimate = make_means(OUTCOME, ARM, SUBGROUP).estimate_effect(subgroup, 1, 0)
    samples = select_cell(subgroup, 1), select_cell(subgroup, 0)
    expected = stats.ttest_ind(*samples, equal_var=False).confidence_interval()
    np.testing.assert_allclose(estimate.compute_interval(0.95), expected)


@pytest.mark.usefixtures("disable_moderation")
def test_estimate_effect_with_equal_clusters_equals_welch_test_of_cluster_means():
    groups, arm = np.arange(90) // 6, (np.arange(90) >= 36).astype(int)
    outcome = OUTCOME + 3 * np.sin(groups)
    means = make_means(outcome, arm, np.zeros(90, int), groups=groups)
    cluster_means = outcome.reshape(15, 6).mean(axis=1)
    test = stats.ttest_ind(cluster_means[6:], cluster_means[:6], equal_var=False)
    interval = means.estimate_effect(0, 1, 0).compute_interval(0.95)
    np.testing.assert_allclose(interval, test.confidence_interval())


@pytest.mark.usefixtures("disable_moderation")
def test_interaction_of_two_subgroups_equals_satterthwaite_t_test():
    cells = [select_cell(subgroup, arm) for subgroup in (0, 2) for arm in (0, 1)]
    contrast = np.dot([1, -1, -1, 1], [cell.mean() for cell in cells])
    variances = np.array([stats.sem(cell) ** 2 for cell in cells])
    sizes = np.array([len(cell) for cell in cells])
    df = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    expected = 2 * stats.t.sf(abs(contrast) / np.sqrt(variances.sum()), df)
    means = make_means(OUTCOME, ARM, SUBGROUP)
    assert means.test_interaction(np.array([0, 2]), [1, 0]) == pytest.approx(expected)


def test_interaction_in_large_sample_approaches_cochran_q():
    rng = np.random.default_rng(1)
    arm, subgroup = rng.integers(2, size=8000), rng.integers(4, size=8000)
    means = make_means(rng.normal(0.04 * arm * subgroup), arm, subgroup)
    estimates = [means.estimate_effect(k, 1, 0) for k in range(4)]
    values, weights = np.array([(e.value, 1 / e.variance) for e in estimates]).T
    q = weights @ np.square(values - np.average(values, weights=weights))
    p_value = means.test_interaction(np.arange(4), [1, 0])
    assert p_value == pytest.approx(stats.chi2.sf(q, 3), rel=0.02)


def test_interaction_omits_tiny_subgroup():
    subgroup = SUBGROUP.copy()
    subgroup[[*np.flatnonzero(ARM)[:2], *np.flatnonzero(1 - ARM)[:2]]] = 3
    means = make_means(OUTCOME, ARM, subgroup)
    p_values = [means.test_interaction(np.arange(k), [1, 0]) for k in (3, 4)]
    assert p_values[0] == p_values[1]


def test_values_equal_weighted_prediction_plus_weighted_residual():
    rng = np.random.default_rng(2)
    weights, predictions = rng.uniform(1, 4, 90), rng.normal(size=(90, 2))
    means = make_means(OUTCOME, ARM, SUBGROUP, predictions, sample_weight=weights)
    rows, cell = SUBGROUP == 2, (SUBGROUP == 2) & (ARM == 1)
    expected = np.average(predictions[rows, 1], weights=weights[rows])
    expected += np.average((OUTCOME - predictions[:, 1])[cell], weights=weights[cell])
    assert means.values[2, 1] == pytest.approx(expected)


@pytest.mark.usefixtures("disable_moderation")
def test_estimate_effect_without_events_has_the_variance_of_smoothed_rates():
    events = (SUBGROUP > 0) & (np.arange(90) % 10 == 0)
    estimate = make_means(events, ARM, SUBGROUP).estimate_effect(0, 1, 0)
    sizes = np.bincount(ARM[SUBGROUP == 0])
    rates = 1 / (sizes + 2)
    assert estimate.value == 0
    assert estimate.variance == pytest.approx((rates * (1 - rates) / sizes).sum())


def test_estimate_effect_borrows_variance_in_subgroup_without_the_long_tail():
    outcome = np.where(SUBGROUP > 0, np.exp(OUTCOME), 0)
    estimate = make_means(outcome, ARM, SUBGROUP).estimate_effect(0, 1, 0)
    pooled = outcome.var() * (1 / np.bincount(ARM[SUBGROUP == 0])).sum()
    assert pooled / 4 < estimate.variance < pooled
