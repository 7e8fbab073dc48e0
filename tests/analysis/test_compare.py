import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from skitr import (
    ArmKFold,
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    candidate_rules,
    compare_rules,
    make_target,
)
from skitr.datasets import make_null, make_scenario
from tests.support import (
    ARMS,
    FailingRegressor,
    make_crossover_trial,
    make_mixed_trial,
    make_numeric_trial,
    replace_target_outcome,
)

RIDGE = QLearner(Ridge())
RULES = {"ridge": RIDGE, "neighbors": QLearner(KNeighborsRegressor(3))}


def run_comparison(X, y, rules=RULES, **options):
    return compare_rules(
        X, y, rules, **{"outcome_model": RIDGE, "n_repeats": 3} | options
    )


def compute_expected_inference(X, y, clustered, n_repeats=3):
    """Compute values, errors, critical values and p by the multiplier bootstrap."""
    n, rows = len(y), np.arange(len(y))
    arm = np.searchsorted(ARMS, y["treatment"])
    mu, d = np.zeros((n, 3)), np.zeros((len(RULES) + 3, n_repeats, n), dtype=int)
    d[-3:] = np.arange(3)[:, None, None]
    for k, (train, test) in enumerate(ArmKFold(n_repeats=n_repeats).split(X, y)):
        for m, rule in enumerate(RULES.values()):
            q = clone(rule).fit(X.iloc[train], y[train]).decision_function(X.iloc[test])
            d[m, k // 5, test] = q.argmax(axis=1)
            mu[test] += q / n_repeats * (rule is RIDGE)
    G = mu + np.eye(3)[arm] * (y["outcome"][:, None] - mu) / y["propensity"][:, None]
    S = G[rows, d]
    B = S.mean(axis=2).var(axis=1, ddof=1)
    unit = y["group"] if clustered else rows
    membership = np.eye(unit.max() + 1)[unit]
    rng = np.random.default_rng(1)
    xi = rng.normal(size=(membership.shape[1], 100_000))
    if clustered:
        degrees_of_freedom = min(len(set(unit[arm == a])) for a in range(3)) - 1
        xi /= np.sqrt(rng.chisquare(degrees_of_freedom, 100_000) / degrees_of_freedom)

    def compute_std_errors_and_draws(terms):
        sums = (terms - terms.mean(axis=2, keepdims=True)) @ membership
        variance = sums.var(axis=2, ddof=1) * membership.shape[1] / n**2
        variance = np.maximum(variance, terms.var(axis=2, ddof=1) / n).mean(axis=1)
        c = sums.mean(axis=1)
        draws = c @ xi / np.sqrt((c**2).sum(axis=1))[:, None]
        return np.sqrt(variance + B[: len(terms)]), draws

    def compute_skewness(terms):
        sums = (terms - terms.mean(axis=2, keepdims=True)).mean(axis=1) @ membership
        return stats.skew(sums, axis=1) / np.sqrt(membership.shape[1])

    e = y["outcome"] - mu[rows, arm]
    is_near_best = mu.max(axis=1) - mu[rows, arm] <= 3 * np.sqrt(np.mean(e**2))
    variance_by_arm, third_moment = (
        np.array([stats.moment(e[is_near_best & (arm == a)], k) for a in range(3)])[arm]
        for k in (2, 3)
    )
    se, Z = compute_std_errors_and_draws(S)
    p_values = []
    for a in range(3):
        C = S[:-3] - G[:, a]
        error, Z_a = compute_std_errors_and_draws(C)
        T = C.mean(axis=(1, 2)) / error
        w = ((d[:-3] == arm).mean(axis=1) - (arm == a)) / y["propensity"]
        pooled = w**3 @ third_moment / (w**2 @ variance_by_arm) ** 1.5
        g = np.minimum(np.minimum(compute_skewness(C), pooled), 0)
        hall = np.minimum(T, T + g * T**2 / 3 + g**2 * T**3 / 27 + g / 6) / 1.03
        Z_a += np.where(np.less(T, min(-2, T.max())), T, 0)[:, None]
        p_values.append(np.mean(Z_a.max(axis=0) >= hall.max()))
    q = np.quantile(abs(Z).max(axis=0), 0.95)
    w, skewness = (d[:, 0] == arm) / y["propensity"], compute_skewness(S)
    common = third_moment.mean() / variance_by_arm.mean() ** 1.5
    if abs(common) > 1 and len(set(np.sign(third_moment))) == 1:
        pooled = common * (w**3).sum(axis=1) / (w**2).sum(axis=1) ** 1.5
        skewness = np.where(abs(pooled) > abs(skewness), pooled.clip(-1, 1), skewness)
    if not clustered:
        k = w.sum(axis=1) ** 2 / (w**2).sum(axis=1)
        q = stats.t.ppf(stats.norm.cdf(q), k - 1) * np.sqrt(k / (k - 1) * (n - 1) / n)
    return (
        S.mean(axis=(1, 2)),
        se,
        q + skewness.clip(0) * (2 * q**2 + 1) / 3,
        max(p_values),
        d,
    )


@pytest.mark.parametrize(
    ("groups", "noise"),
    [
        (None, np.random.default_rng(5).normal(size=60)),
        (np.arange(60) // 5, np.random.default_rng(5).normal(size=60)),
        # The pooled skewness changes the intervals in one, and p_value in the other.
        (None, 3 * np.random.default_rng(5).lognormal(size=60)),
        (None, np.random.default_rng(23).lognormal(size=60)),
    ],
)
def test_compare_rules_table_and_p_value_match_reference_formulas(groups, noise):
    X, y = make_numeric_trial(groups=groups, propensity={"control": 0.3, "drug": 0.4})
    y = replace_target_outcome(y, y["outcome"] + noise)
    value, std_error, critical_value, p_value, d = compute_expected_inference(
        X, y, groups is not None
    )
    margin = critical_value * std_error
    if groups is not None:  # With 12 groups, the ungrouped results are lower bounds.
        _, row_error, row_critical_value, row_p_value, _ = compute_expected_inference(
            X, y, False
        )
        margin = np.maximum(margin, row_critical_value * row_error)
        p_value = max(p_value, row_p_value)
    result = run_comparison(X, y)
    names = [*RULES, "always control", "always drug", "always surgery"]
    table = result.table.loc[names]
    assert_allclose(table["value"], value, atol=1e-9)
    assert_allclose(table["std_error"], std_error, atol=1e-9)
    assert_allclose(table["gain"], value - value[-3:].max(), atol=1e-9)
    assert_allclose(table["ci_high"] - value, margin, rtol=0.03)
    assert 0.01 < p_value < 0.9
    assert result.p_value == pytest.approx(p_value, abs=0.015)
    assert_array_equal(result.recommendations[names].T, ARMS[d[:, 0]])
    assert result.table["value"].is_monotonic_decreasing
    assert result.best_name == names[value.argmax()]
    assert result.best_arm == ARMS[value[-3:].argmax()]


def test_compare_rules_jackknife_adds_columns_and_determines_ranking():
    X, y = make_numeric_trial()
    result, baseline = run_comparison(X, y, method="jackknife"), run_comparison(X, y)
    pd.testing.assert_series_equal(
        result.table["value"].sort_index(), baseline.table["value"].sort_index()
    )
    assert result.p_value == baseline.p_value
    assert result.table["jackknife_value"].is_monotonic_decreasing
    best_arm = JackknifeValueScorer(FixedRule(result.best_arm)).fit(X, y)
    for name, rule in RULES.items():
        scorer, row = (
            JackknifeValueScorer(rule, n_repeats=0).fit(X, y),
            result.table.loc[name],
        )
        assert row["jackknife_value"] == scorer.value_
        assert row["jackknife_std_error"] == scorer.std_error_
        assert row["jackknife_z"] == scorer.compare(best_arm).statistic
        assert row["jackknife_method"] == scorer.method_
        assert_array_equal(result.recommendations[name], scorer.recommendations_)
    assert "jackknife_z" in result.summary()


def test_compare_rules_skips_cross_fitting_with_zero_repeats():
    failing_model = QLearner(FailingRegressor())
    result = run_comparison(
        *make_numeric_trial(),
        method="jackknife",
        n_repeats=0,
        outcome_model=failing_model,
    )
    assert result.p_value is None
    assert "value" not in result.table
    assert "was not tested" in result.summary()


def test_compare_rules_defaults_are_independent_of_n_jobs():
    X, y = make_mixed_trial(120)
    X.index += 100
    serial, parallel = (
        compare_rules(X, y, n_repeats=2, n_jobs=n_jobs) for n_jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(serial.table, parallel.table, check_exact=True)
    pd.testing.assert_frame_equal(serial.recommendations, parallel.recommendations)
    assert serial.p_value == parallel.p_value < 0.05
    assert set(serial.table.index[serial.table["personalized"]]) == set(
        candidate_rules()
    )
    assert serial.recommendations.index.equals(X.index)
    assert serial.summary().startswith("Personalizing beats the best single arm")
    refitted = clone(serial.best_rule).fit(X, y)
    assert_array_equal(serial.best_rule.predict(X), refitted.predict(X))


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_compare_rules_selects_fixed_rule_when_one_arm_dominates(method):
    X, y = make_crossover_trial()
    y = replace_target_outcome(y, np.sin(np.arange(120)) + 5 * (y["treatment"] == "b"))
    result = run_comparison(X, y, method=method)
    assert (result.best_name, result.best_arm, result.p_value) == ("always b", "b", 1)
    assert not result.table.isna().any(axis=None)
    assert (result.table.loc[list(RULES)].filter(regex="gain|_z") == 0).all(axis=None)
    assert set(result.best_rule.predict(X)) == {"b"}
    assert "Everyone gets b" in result.summary()


def test_compare_rules_p_value_is_invariant_to_outcome_scale_and_sign():
    X, y = make_numeric_trial()
    pain = pd.Series(5e6 - 1000 * y["outcome"], name="pain")
    y_rescaled = make_target(
        pain, y["treatment"], propensity="randomized", lower_is_better=True
    )
    baseline, rescaled = run_comparison(X, y), run_comparison(X, y_rescaled)
    assert rescaled.table.index.equals(baseline.table.index)
    assert_allclose(rescaled.table["ci_low"], 5e6 - 1000 * baseline.table["ci_high"])
    assert_allclose(rescaled.table["gain"], 1000 * baseline.table["gain"])
    assert rescaled.p_value == baseline.p_value
    assert "Mean pain (lower is better)" in rescaled.summary()


def test_compare_rules_recommendations_have_no_outcome_leakage():
    X, y = make_numeric_trial(30)
    changed = replace_target_outcome(y, np.where(np.arange(30) == 4, 1e4, y["outcome"]))
    before, after = (
        run_comparison(X, each).recommendations[list(RULES)] for each in (y, changed)
    )
    assert_array_equal(after.iloc[4], before.iloc[4])
    assert not after.equals(before)


def test_compare_rules_controls_type_i_error_under_responder_null():
    linear, p_values = QLearner("linear"), []
    for seed in range(20):
        trial = make_null("responders", 120, random_state=seed)
        options = {"outcome_model": linear, "n_repeats": 2}
        p_values.append(
            run_comparison(
                trial.X.to_numpy(), trial.y, {"r": linear}, **options
            ).p_value
        )
    assert np.sum(np.array(p_values) <= 0.05) <= 2


class FitCountingRidge(Ridge):
    n_fits = 0

    def fit(self, X, y):
        FitCountingRidge.n_fits += 1
        return super().fit(X, y)


def test_compare_rules_fits_identical_estimators_once_per_split():
    FitCountingRidge.n_fits, rule = 0, QLearner(FitCountingRidge(), "interactions")
    run_comparison(
        *make_numeric_trial(), {"one": rule, "two": rule}, outcome_model=rule
    )
    assert FitCountingRidge.n_fits == 3 * 5 + 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rules": [RIDGE]}, ValueError, "must map names"),
        ({"rules": {}}, ValueError, "must map names"),
        (
            {"rules": {"always drug": RIDGE}},
            ValueError,
            "Rename the rules 'always drug'",
        ),
        ({"rules": {"mine": Ridge()}}, TypeError, r"'mine'.*QLearner\(Ridge\(\)\)"),
        ({"rules": {"mine": QLearner(Ridge(-1))}}, ValueError, "the rule 'mine'"),
        ({"method": "bootstrap"}, ValueError, "'crossfit', 'jackknife'"),
        ({"n_repeats": 0}, ValueError, "2 or more"),
        ({"n_repeats": 1, "method": "jackknife"}, ValueError, "2 or more"),
    ],
)
def test_compare_rules_rejects_invalid_parameters(options, error, message):
    with pytest.raises(error, match=message):
        run_comparison(*make_numeric_trial(), **options)


def test_compare_rules_rejects_constant_outcome():
    X, y = make_numeric_trial()
    with pytest.raises(ValueError, match="is 3 for everyone"):
        run_comparison(X, replace_target_outcome(y, 3))


@pytest.mark.parametrize(
    ("n_rows", "n_repeats", "expected_folds", "expected_repeats"),
    [(29, None, 5, 5), (1_000, None, 10, 3), (1_001, None, 5, 2), (100, 4, 5, 4)],
)
def test_compare_rules_chooses_splits_by_sample_size(
    n_rows, n_repeats, expected_folds, expected_repeats
):
    test_sizes = []

    def record_test_size(X):
        test_sizes.append(len(X))
        return np.zeros(len(X), int)

    trial, rules = make_scenario("lines", n_rows), {"constant": record_test_size}
    result = compare_rules(
        trial.X, trial.y, rules, outcome_model=QLearner(Ridge()), n_repeats=n_repeats
    )
    fold_sizes = [size for size in test_sizes if size < n_rows]
    assert len(fold_sizes) == expected_folds * expected_repeats
    assert sum(fold_sizes) == n_rows * expected_repeats
    assert result.record.n_folds == expected_folds
    assert result.record.n_repeats == expected_repeats


def test_compare_rules_p_value_favors_default_q_learner_over_secondary_rule():
    trial = make_scenario("parabolas", 120, random_state=1)
    # With another seed, the same linear rule is not the default library's.
    secondary, own = (
        compare_rules(
            trial.X, trial.y, {"first": rule, "second": QLearner()}, n_repeats=2
        )
        for rule in (QLearner("linear"), QLearner("linear", random_state=1))
    )
    pd.testing.assert_frame_equal(secondary.table, own.table)
    assert secondary.p_value < own.p_value
