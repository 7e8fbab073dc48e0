"""JackknifeValueScorer against the formulas, on brute-force refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    make_target,
)
from tests.support import (
    compute_reference_hajek_estimate,
    compute_reference_interval_offsets,
    make_crossover_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
    replace_target_outcome,
)

UNEQUAL_PROPENSITY = {"control": np.linspace(0.1, 0.5, 60), "drug": 0.3}
RIDGE = QLearner(Ridge())


@pytest.mark.parametrize(
    "rule",
    [
        RIDGE,
        QLearner(KernelRidge(kernel="rbf"), "joint"),
        make_pipeline(StandardScaler(), RIDGE),
    ],
)
def test_jackknife_matches_reference_formulas_on_refits(rule):
    X, y = make_numeric_trial(propensity=UNEQUAL_PROPENSITY)
    value, influence, std_error = compute_reference_hajek_estimate(
        y, predict_by_leave_one_out_refits(rule, X, y)
    )
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert_allclose([scorer.value_, scorer.std_error_], [value, std_error], atol=1e-9)
    assert_allclose(scorer.influence_, influence, atol=1e-9)
    assert_array_equal(scorer.predict(X), clone(rule).fit(X, y).predict(X))
    assert_allclose(
        scorer.confidence_interval(0.9), stats.norm.interval(0.9, value, std_error)
    )

    arm_value, arm_influence, _ = compute_reference_hajek_estimate(y, "drug")
    z = (value - arm_value) / np.sqrt(
        np.sum((influence - arm_influence) ** 2) / (60 * 59)
    )
    fixed = JackknifeValueScorer(FixedRule("drug")).fit(X, y)
    test = scorer.compare(fixed, method="published")
    assert_allclose(
        [test.difference, test.statistic, test.p_value],
        [value - arm_value, z, stats.norm.sf(z)],
        atol=1e-9,
    )
    two_sided = fixed.compare(scorer, two_sided=True, method="published")
    assert two_sided.p_value == pytest.approx(2 * stats.norm.sf(abs(z)))


def test_jackknife_interval_adds_variance_of_five_fold_values():
    X, y = make_numeric_trial()
    scorer = JackknifeValueScorer(RIDGE, random_state=3).fit(X, y)
    splits = list(ArmKFold(5, n_repeats=5, random_state=3).split(X, y))
    values = [
        compute_reference_hajek_estimate(
            y, cross_val_predict(RIDGE, X, y, cv=splits[k : k + 5])
        )[0]
        for k in range(0, 25, 5)
    ]
    split_variance = np.mean((np.array(values) - scorer.value_) ** 2)
    assert split_variance > 0
    n_concordant = np.sum(scorer.recommendations_ == y["treatment"])
    quantile = stats.t.ppf(0.975, n_concordant - 1) * np.sqrt(
        n_concordant / (n_concordant - 1) * 59 / 60
    )
    std_error = np.sqrt(scorer.std_error_**2 + split_variance)
    expected = scorer.value_ + std_error * compute_reference_interval_offsets(
        quantile, scorer.influence_
    )
    assert_allclose(scorer.confidence_interval(), expected)


def test_jackknife_is_equivariant_to_outcome_scale_and_sign():
    X, y = make_numeric_trial()
    y_rescaled = make_target(
        5e6 - 1000 * y["outcome"],
        y["treatment"],
        propensity="randomized",
        lower_is_better=True,
    )
    original, rescaled, original_arm, rescaled_arm = (
        JackknifeValueScorer(rule).fit(X, target)
        for rule in (RIDGE, FixedRule("drug"))
        for target in (y, y_rescaled)
    )
    assert_array_equal(rescaled.recommendations_, original.recommendations_)
    assert rescaled.value_ == pytest.approx(5e6 - 1000 * original.value_, abs=1e-6)
    assert rescaled.std_error_ == pytest.approx(1000 * original.std_error_)
    low, high = original.confidence_interval()
    assert_allclose(
        rescaled.confidence_interval(), [5e6 - 1000 * high, 5e6 - 1000 * low]
    )
    test, expected = rescaled.compare(rescaled_arm), original.compare(original_arm)
    assert test.difference == pytest.approx(1000 * expected.difference)
    assert test.statistic == pytest.approx(expected.statistic)


def test_jackknife_accepts_tuple_arm_labels():
    X, y = make_crossover_trial((("drug", 1), ("drug", 2)))
    assert JackknifeValueScorer(RIDGE).fit(X, y).value_ == 1


def test_jackknife_does_not_modify_input_with_in_place_scaler():
    X, y = make_numeric_trial()
    array = X.to_numpy(copy=True)
    JackknifeValueScorer(make_pipeline(StandardScaler(copy=False), RIDGE)).fit(array, y)
    assert_array_equal(array, X)


def test_jackknife_compare_returns_zero_statistic_for_identical_rules():
    X, y = make_crossover_trial()
    y = replace_target_outcome(y, X["x"] + 5 * (y["treatment"] == "b"))
    rule, arm = (JackknifeValueScorer(r).fit(X, y) for r in (RIDGE, FixedRule("b")))
    test = rule.compare(arm)
    assert (test.difference, test.statistic, test.p_value) == (0, 0, 0.5)


@pytest.mark.parametrize(
    ("scorer", "error_type", "message"),
    [
        (JackknifeValueScorer(Ridge()), TypeError, r"QLearner\(Ridge\(\)\)"),
        (JackknifeValueScorer(QLearner), TypeError, r"Pass an instance: QLearner\(\)"),
        (JackknifeValueScorer(len), TypeError, "evaluate_rule"),
        (JackknifeValueScorer(n_repeats=-1), ValueError, "n_repeats"),
    ],
)
def test_jackknife_rejects_invalid_parameters(scorer, error_type, message):
    with pytest.raises(error_type, match=message):
        scorer.fit(*make_crossover_trial())


def test_jackknife_rejects_mismatched_targets_and_invalid_level():
    X, y = make_numeric_trial()
    scorer = JackknifeValueScorer(RIDGE, n_repeats=0).fit(X, y)
    with pytest.raises(ValueError, match="different targets"):
        scorer.compare(clone(scorer).fit(X[::-1], y[::-1]))
    with pytest.raises(ValueError, match="between 0 and 1"):
        scorer.confidence_interval(95)


@pytest.mark.parametrize("shortcuts", [True, False])
def test_jackknife_of_unseeded_forest_is_independent_of_n_jobs(shortcuts):
    X, y = make_numeric_trial(24)
    rule = QLearner(RandomForestRegressor(3))
    first, second = (
        JackknifeValueScorer(rule, shortcuts=shortcuts, n_repeats=1, n_jobs=n_jobs).fit(
            X, y
        )
        for n_jobs in (1, 2)
    )
    assert_array_equal(first.recommendations_, second.recommendations_)
    assert first.confidence_interval() == second.confidence_interval()
    assert rule.estimator.random_state is None


@pytest.mark.parametrize("verbose", [True, False])
def test_jackknife_shows_progress_bar_only_if_verbose(verbose, capsys):
    JackknifeValueScorer(FixedRule(), shortcuts=False, verbose=verbose).fit(
        *make_crossover_trial()
    )
    assert ("Jackknife" in capsys.readouterr().err) == verbose
