"""evaluate_rule against closed-form estimates and intervals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from skitr import (
    FixedRule,
    NoFollowersError,
    QLearner,
    compare_rules,
    evaluate_rule,
    make_target,
)
from tests.support import (
    compute_reference_interval_offsets,
    make_crossover_trial,
    make_numeric_trial,
    replace_target_outcome,
)

RIDGE = QLearner(Ridge())


@given(seed=st.integers(0, 999), n=st.integers(9, 50))
def test_evaluate_rule_returns_arm_mean_and_standard_error_for_fixed_arm(seed, n):
    X, y = make_numeric_trial(n, seed=seed)
    outcome = y["outcome"][y["treatment"] == "drug"]
    estimate = evaluate_rule(FixedRule("drug").fit(X, y), X, y)
    assert estimate.value == pytest.approx(outcome.mean())
    assert estimate.std_error**2 == pytest.approx(
        n / (n - 1) * outcome.var() / len(outcome)
    )
    assert estimate.n_followers == len(outcome)


def test_evaluate_rule_is_invariant_to_duplicate_rows_within_groups():
    X, y = make_numeric_trial(12)
    rows = np.repeat(np.arange(12), 5)
    copies = make_target(
        y["outcome"][rows], y["treatment"][rows], propensity="randomized", groups=rows
    )
    rule = FixedRule("drug").fit(X, y)
    single = evaluate_rule(rule, X, y)
    grouped = evaluate_rule(rule, X.iloc[rows], copies)
    assert grouped.std_error == pytest.approx(single.std_error)
    # Whole groups were randomized, so this is the t interval of the arm's 4 groups.
    means = y["outcome"][y["treatment"] == "drug"]
    quantile = stats.t.ppf(0.975, 3) * stats.sem(means) / single.std_error
    expected = means.mean() + single.std_error * compute_reference_interval_offsets(
        quantile, means
    )
    assert_allclose([grouped.ci_low, grouped.ci_high], expected)
    assert_allclose([single.ci_low, single.ci_high], expected)


@pytest.mark.parametrize("n_events", [0, 1])
def test_interval_contains_wilson_interval_for_rare_events(n_events):
    X, y = make_crossover_trial()
    in_a = y["treatment"] == "a"
    y = replace_target_outcome(
        y, np.where(in_a, in_a.cumsum() <= n_events, X["x"] == 3)
    )
    wilson = stats.binomtest(n_events, 60).proportion_ci(method="wilson")
    estimate = evaluate_rule(FixedRule("a").fit(X, y), X, y)
    assert estimate.ci_high == pytest.approx(wilson.high)
    assert estimate.ci_low <= wilson.low + 1e-12
    table = compare_rules(X, y, {"ridge": RIDGE}, outcome_model=RIDGE).table
    assert table.loc["always a", "ci_high"] > wilson.high


def test_evaluate_rule_interval_is_unbounded_with_one_concordant_sample():
    y = make_target([1.5, 2, 3], list("abb"), propensity="randomized")
    estimate = evaluate_rule(lambda X: list("aaa"), np.zeros((3, 1)), y)
    assert (estimate.ci_low, estimate.value, estimate.ci_high) == (-np.inf, 1.5, np.inf)


def test_evaluate_rule_accepts_callable():
    X, y = make_crossover_trial()
    best = evaluate_rule(lambda X: X["x"].ge(6).map({False: "a", True: "b"}), X, y)
    fixed = evaluate_rule(lambda X: ["a"] * len(X), X, y, level=0.5)
    assert (best.value, best.std_error, fixed.value) == (1, 0, 0.5)
    assert fixed.confidence_interval(0.5) == (fixed.ci_low, fixed.ci_high)
    assert best.compare(fixed).difference == 0.5


def test_evaluate_rule_raises_without_concordant_samples():
    X, y = make_crossover_trial()
    with pytest.raises(NoFollowersError, match="None of the 120 subjects"):
        evaluate_rule(lambda X: np.where(y["treatment"] == "a", "b", "a"), X, y)


@pytest.mark.parametrize(
    ("rule", "error_type", "message"),
    [
        (lambda X: np.zeros(len(X), dtype=int), ValueError, "recommends 0.*'a', 'b'"),
        (lambda X: [None] * len(X), ValueError, "recommends None"),
        (lambda X: "a", ValueError, "one arm for each of the 120"),
        ("a", TypeError, "FixedRule"),
        (RIDGE, NotFittedError, "not fitted"),
    ],
)
def test_evaluate_rule_rejects_invalid_rule(rule, error_type, message):
    with pytest.raises(error_type, match=message):
        evaluate_rule(rule, *make_crossover_trial())
