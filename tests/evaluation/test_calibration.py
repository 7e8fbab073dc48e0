"""Power and coverage in small cells of the calibration study, with fixed seeds."""

import numpy as np
import pytest
from scipy import stats

from examples.benchmarks.calibration_cells import BasisRidge, Cell
from skitr import (
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    compare_rules,
    evaluate_rule,
    make_target,
)
from skitr.data.treatment_data import TreatmentData
from skitr.inference.estimate import Estimate
from skitr.inference.multiple_testing import compute_max_t_p_value
from skitr.inference.skewness import apply_hall_transform

LINEAR_LEARNER = QLearner(BasisRidge())


def test_compare_rules_has_80_percent_power():
    rule = QLearner(BasisRidge("quadratic"))
    options = {"outcome_model": rule, "n_repeats": 2, "verbose": False}
    trials = map(Cell("lines").simulate_trial, range(30))
    results = [compare_rules(X, y, {"rule": rule}, **options) for X, y in trials]
    assert np.mean([result.p_value <= 0.05 for result in results]) >= 0.8


@pytest.mark.parametrize(
    "cell",
    [
        Cell("equal", 200, (1, 9)),
        Cell("equal", 200, (1, 4), "lognormal"),
        Cell("equal", 200, (1, 3), "rare"),
        Cell("equal", 200, (1, 1), groups=10, cluster_randomized=True),
    ],
    ids=lambda cell: cell.name,
)
def test_evaluate_rule_interval_has_nominal_coverage(cell):
    truth, covered = cell.compute_true_value(0), []
    for seed in range(400):
        estimate = evaluate_rule(
            lambda X: np.zeros(len(X), int), *cell.simulate_trial(seed)
        )
        covered.append(estimate.ci_low <= truth <= estimate.ci_high)
    assert np.mean(covered) >= 0.92


def test_jackknife_interval_covers_where_wald_interval_undercovers():
    cell, covered = Cell("equal", 60, (1, 1), "lognormal"), []
    for seed in range(100):
        scorer = JackknifeValueScorer(LINEAR_LEARNER, n_repeats=2).fit(
            *cell.simulate_trial(seed)
        )
        low, high = scorer.confidence_interval()
        truth = cell.compute_true_value(0)
        wald = abs(scorer.value_ - truth) <= 1.96 * scorer.std_error_
        covered.append((low <= truth <= high, wald))
    corrected, wald = np.mean(covered, axis=0)
    assert wald < 0.9 <= corrected


def test_evaluate_rule_interval_is_asymmetric_for_skewed_outcome():
    X, y = Cell("equal", outcome="lognormal").simulate_trial(0)
    estimate = evaluate_rule(FixedRule(0).fit(X, y), X, y)
    assert estimate.ci_high - estimate.value > 1.2 * (estimate.value - estimate.ci_low)


@pytest.mark.parametrize("skewness", [-1, -0.3, -0.01, 0, 0.5])
def test_apply_hall_transform_is_monotone_and_never_increases_statistic(skewness):
    statistics = np.linspace(-20, 20, 401)
    transformed = apply_hall_transform(statistics, skewness)
    assert (np.diff(transformed) > 0).all()
    assert (transformed <= statistics).all()


def test_max_t_p_value_is_unaffected_by_inferior_rule():
    data = TreatmentData.from_target(Cell("equal").simulate_trial(0)[1])
    noise = np.random.default_rng(0).normal(size=(2, 1, 200))
    superior, inferior = (
        noise - noise.mean(axis=2, keepdims=True) + [[[0.13]], [[-0.5]]]
    )
    p_single, p_both = (
        compute_max_t_p_value([Estimate.from_scores(gain, data) for gain in rules], 0)
        for rules in ([superior], [superior, inferior])
    )
    assert 0.01 < p_single < 0.1
    assert p_both == pytest.approx(p_single, abs=0.008)


@pytest.mark.parametrize(
    ("t", "penalized_maximum"), [((1.8, 2.0), 1.8), ((0, 2.5), 1.5)]
)
def test_max_t_p_value_with_penalties_matches_closed_form(t, penalized_maximum):
    data = TreatmentData.from_target(Cell("equal").simulate_trial(0)[1])
    # Orthogonal, symmetric terms give independent statistics without skewness.
    terms = np.tile([[1, -1, 1, -1], [1, 1, -1, -1]], 50)
    scores = terms + np.array(t)[:, None] / np.sqrt(199)
    gains = [Estimate.from_scores(each, data) for each in scores]
    p_value = compute_max_t_p_value(gains, 0, penalties=np.array([0.0, 1.0]))
    expected = 1 - stats.norm.cdf([penalized_maximum, penalized_maximum + 1]).prod()
    assert p_value == pytest.approx(expected, abs=0.006)


def test_evaluate_rule_interval_covers_rare_events_in_cluster_trial():
    groups, covered = np.repeat(np.arange(20), 30), []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        # A mean risk of 2.5%, with a correlation of 0.08 within groups.
        events = rng.random(600) < rng.beta(0.2875, 11.2125, 20)[groups]
        y = make_target(events, groups % 2, propensity="randomized", groups=groups)
        estimate = evaluate_rule(lambda X: np.ones(600, int), np.zeros((600, 1)), y)
        covered.append(estimate.ci_low <= 0.025 <= estimate.ci_high)
    assert np.mean(covered) >= 0.95
