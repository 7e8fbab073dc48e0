"""The size and power of `compare`, where the published Z-test rejects too often."""

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    evaluate_gain,
    evaluate_rule,
    make_target,
)
from skitr.inference.skewness import invert_cornish_fisher

X = np.random.default_rng(0).normal(size=(200, 1))
ARM = 1 * (np.arange(200) >= 50)


def evaluate_rule_and_control(outcome, arm=ARM, **options):
    y = make_target(outcome, arm, propensity="randomized", **options)
    rules = lambda X: 1 * (X[:, 0] > 0), lambda X: np.zeros(len(X), int)
    return [evaluate_rule(rule, X, y) for rule in rules]


@pytest.mark.parametrize(
    "sample_outcome",
    [lambda rng: rng.lognormal(size=200), lambda rng: 1.0 * (rng.random(200) < 0.04)],
    ids=["lognormal", "rare"],
)
def test_compare_controls_size_with_skewed_outcome_and_3_to_1(sample_outcome):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        rule, control = evaluate_rule_and_control(sample_outcome(rng))
        tests = rule.compare(control), rule.compare(control, method="published")
        p_values.append([test.p_value for test in tests])
    corrected, published = (np.array(p_values) <= 0.05).mean(axis=0)
    assert corrected <= 0.05 < 0.07 < published


def test_compare_has_power_with_lognormal_outcome():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(100):
        outcome = (1 + ARM * (X[:, 0] > 0)) * rng.lognormal(size=200)
        rule, control = evaluate_rule_and_control(outcome)
        p_values.append(rule.compare(control).p_value)
    assert np.mean(np.array(p_values) <= 0.05) >= 0.55


def test_compare_corrects_only_p_value_for_either_sign_and_order():
    outcome = (1 + ARM) * np.random.default_rng(1).lognormal(size=200)
    rule, control = evaluate_rule_and_control(outcome)
    test, published = rule.compare(control), rule.compare(control, method="published")
    assert (test.statistic, test.std_error) == (
        published.statistic,
        published.std_error,
    )
    assert published.p_value == pytest.approx(stats.norm.sf(test.statistic))
    assert test.p_value > 2 * published.p_value
    reverse = control.compare(rule, two_sided=True)
    assert reverse.p_value == pytest.approx(2 * test.p_value)
    negated = evaluate_rule_and_control(7 - 1e3 * outcome, lower_is_better=True)
    assert negated[0].compare(negated[1]).p_value == pytest.approx(test.p_value)
    with pytest.raises(ValueError, match="method must be 'corrected' or 'published'"):
        rule.compare(control, method="wald")


def test_compare_does_not_reject_with_one_concordant_row():
    outcome = np.append(-3, np.random.default_rng(0).normal(size=199))
    rule, control = evaluate_rule_and_control(outcome, 1 * (np.arange(200) > 0))
    assert rule.compare(control, method="published").p_value < 0.001
    assert rule.compare(control).p_value == 1


@pytest.mark.parametrize("n_repeats", [0, 2])
def test_jackknife_compare_adds_variance_for_unstable_rule(n_repeats):
    rng, arm = np.random.default_rng(0), np.arange(200) % 2
    noise = rng.normal(size=(200, 20))
    outcome = rng.uniform(-1, 1, 200) + 0.4 * arm * noise[:, 0]
    y = make_target(outcome, arm, propensity="randomized")
    learned, control = (
        JackknifeValueScorer(rule, n_repeats=n_repeats).fit(noise, y)
        for rule in (QLearner(Ridge()), FixedRule(0))
    )
    test = learned.compare(control)
    deviations = learned.repeat_values_ - learned.value_
    instability = np.mean(deviations**2) if n_repeats else test.std_error**2
    expected = test.difference / np.sqrt(test.std_error**2 + instability)
    assert 0.85 * expected < stats.norm.isf(test.p_value) <= expected < test.statistic


def test_gain_curve_tests_allow_for_skewness_of_other_arm():
    rng = np.random.default_rng(0)
    # The small control arm has no row in the long tail.
    outcome = np.where(ARM, rng.lognormal(size=200), rng.uniform(0.5, 2, 200))
    y = make_target(outcome, ARM, propensity="randomized", cost={0: 0, 1: 1})
    rule, nobody = (
        evaluate_gain(predict, X, y, outcome_model=QLearner(DummyRegressor()))
        for predict in (lambda X: {0: 0, 1: 1}, lambda X: {0: 0, 1: -1})
    )
    published = rule.compare(nobody, method="published")
    assert published.p_value == pytest.approx(stats.norm.sf(published.statistic))
    assert rule.compare(nobody).p_value > 1.2 * published.p_value
    published = nobody.compare_with_baseline(two_sided=True, method="published")
    assert (
        nobody.compare_with_baseline(two_sided=True).p_value > 1.2 * published.p_value
    )


@pytest.mark.parametrize("skewness", [-2, -0.3, 0])
def test_invert_cornish_fisher_recovers_quantile(skewness):
    critical_value = 1.96 - skewness * (2 * 1.96**2 + 1) / 6
    assert invert_cornish_fisher(critical_value, skewness) == pytest.approx(1.96)
    assert invert_cornish_fisher(1.96, -skewness) == pytest.approx(1.96)
