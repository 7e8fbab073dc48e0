import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    BudgetedRule,
    DecisionList,
    GainScorer,
    QLearner,
    cross_validate_gain,
    evaluate_gain,
    make_target,
)
from tests.budget_support import add_costs, solve_allocation_lp
from tests.evaluation.gain.support import (
    COST,
    LINEAR,
    ZERO_MODEL,
    compute_ipw_scores,
    compute_true_effects,
    make_cost_trial,
)
from tests.support import FailingRegressor, replace_target_outcome


def test_evaluate_gain_and_baseline_match_lp_solutions():
    costs = np.random.default_rng(0).uniform([0, 0.5, 1], [0.4, 1.5, 4], (90, 3))
    X, y = make_cost_trial(90, cost=costs)
    y["outcome"] += 2.0 * (y["treatment"] != "control")
    curve = evaluate_gain(compute_true_effects, X, y, outcome_model=ZERO_MODEL)
    rewards = compute_ipw_scores(y)
    rewards -= rewards[:, :1]
    for budget, row in curve.table.iloc[::5].iterrows():
        fractions = solve_allocation_lp(
            pd.DataFrame(compute_true_effects(X)).to_numpy(), costs, 90 * budget
        )
        assert row["gain"] == pytest.approx((fractions * rewards).sum() / 90, abs=1e-6)
        assert row["spend"] == pytest.approx((fractions * costs).sum() / 90)
        means = rewards.mean(axis=0)[None]
        mixture = solve_allocation_lp(means, costs.mean(axis=0)[None], budget)
        assert row["baseline"] == pytest.approx((mixture * means).sum(), abs=1e-6)


def test_evaluate_gain_standard_error_is_cluster_robust():
    X, y = make_cost_trial(300)
    rows = np.repeat(np.arange(300), 4)
    duplicated = add_costs(y[rows], COST, groups=rows)
    ungrouped = evaluate_gain(compute_true_effects, X, y, outcome_model=ZERO_MODEL)
    X = X.iloc[rows].reset_index(drop=True)
    grouped = evaluate_gain(
        compute_true_effects, X, duplicated, outcome_model=ZERO_MODEL
    )
    assert grouped.area_std_error == pytest.approx(ungrouped.area_std_error)
    assert_allclose(grouped.table["std_error"], ungrouped.table["std_error"], rtol=0.05)
    assert "1,200 subjects in 300 groups" in grouped.summary().replace("\n", " ")


def test_evaluate_gain_is_linear_for_tied_predictions():
    X, y = make_cost_trial()
    y = y[np.argsort(y["outcome"])]
    constant_effects = {"control": 0, "drug": 1, "surgery": 0}
    curve = evaluate_gain(
        lambda X: constant_effects, X, y, outcome_model=ZERO_MODEL, max_budget=1
    )
    effect = compute_ipw_scores(y).mean(axis=0) @ [-1, 1, 0]
    assert_allclose(curve.table["gain"], effect * curve.table.index)


def test_evaluate_gain_spend_is_zero_without_predicted_gain():
    curve = evaluate_gain(
        lambda X: dict.fromkeys(COST, 1), *make_cost_trial(), outcome_model=ZERO_MODEL
    )
    assert not curve.table[["spend", "gain", "band_low", "band_high"]].any(axis=None)
    assert curve.area_ci_low == curve.area_ci_high == 0
    assert curve.summary().startswith("No evidence")


def test_cross_validate_gain_covers_true_gain_and_null():
    X, y = make_cost_trial(3000)
    curve = cross_validate_gain(LINEAR, X, y, n_repeats=2)
    # Unconstrained optimum: 1.5 E[max(0, u, v)] for independent standard normals.
    best = 1.5 * (1 / np.sqrt(2 * np.pi) + 1 / (2 * np.sqrt(np.pi)))
    assert curve.at(3)["ci_low"] < best < curve.at(3)["ci_high"]
    assert (curve.table["band_low"] < curve.table["ci_low"]).iloc[1:].all()
    assert curve.summary().startswith("Targeting beats")

    noise = replace_target_outcome(y, np.random.default_rng(1).normal(size=3000))[:600]
    interpolator = QLearner(DecisionTreeRegressor())
    curve = cross_validate_gain(interpolator, X[:600], noise, n_repeats=2)
    assert abs(curve.area) < 2.5 * curve.area_std_error
    assert curve.summary().startswith("No evidence")


def test_cross_validate_gain_is_invariant_to_units_n_jobs_and_wrappers():
    X, y = make_cost_trial()
    X, options = X.to_numpy(), {"n_repeats": 2, "outcome_model": LINEAR}
    curve = pickle.loads(pickle.dumps(cross_validate_gain(LINEAR, X, y, **options)))
    negated = add_costs(
        replace_target_outcome(y, 9 - 1000 * y["outcome"]), COST, lower_is_better=True
    )
    other = cross_validate_gain(LINEAR, X, negated, **options)
    assert_allclose(other.table.iloc[:, 1:] / 1000, curve.table.iloc[:, 1:], atol=1e-6)
    assert "lowers the mean" in other.summary().replace("\n", " ")

    wrapped = make_pipeline(StandardScaler(), BudgetedRule(LINEAR, budget=0.1))
    with parallel_config("threading"):
        other = cross_validate_gain(wrapped, X, y, n_jobs=2, **options)
    assert_allclose(other.table, curve.table, atol=1e-9)
    test = curve.compare(other, two_sided=True)
    assert (test.difference, test.statistic, test.p_value) == (0, 0, 1)


@pytest.mark.parametrize(
    ("cost", "options", "error", "message"),
    [
        (None, {}, ValueError, "needs costs"),
        (dict.fromkeys(COST, 1), {}, ValueError, "All arms cost the same"),
        (COST, {"max_budget": -1}, ValueError, "0 or more"),
        (COST, {"max_budget": 0}, ValueError, "above the 0"),
        (COST, {"max_budget": np.inf}, ValueError, "finite"),
        (COST | {"control": 1}, {"max_budget": 0.5}, ValueError, "below 1"),
        (COST, {"n_repeats": 1}, ValueError, "2 or more"),
        (COST, {"level": 95}, ValueError, "between 0 and 1"),
        (COST, {"rule": DecisionList()}, TypeError, "predicted effect of each arm"),
        (COST, {"rule": Ridge()}, TypeError, "Make it a rule"),
    ],
)
def test_cross_validate_gain_rejects_invalid_arguments(cost, options, error, message):
    X, y = make_cost_trial(cost=cost)
    with pytest.raises(error, match=message):
        cross_validate_gain(
            **{"rule": QLearner(FailingRegressor()), "X": X, "y": y} | options
        )


def test_evaluate_gain_and_scorer_reject_invalid_rules_and_budgets():
    X, y = make_cost_trial()
    with pytest.raises(ValueError, match="every arm"):
        evaluate_gain(lambda X: X["v0"], X, y)
    with pytest.raises(ValueError, match="lacks the arms 'control'"):
        evaluate_gain(lambda X: {"drug": 1, "surgery": 2}, X, y)
    with pytest.raises(ValueError, match="not fitted"):
        evaluate_gain(QLearner(), X, y)
    other = make_target(y["outcome"], np.arange(150) % 3, propensity="randomized")
    rule = QLearner(LinearRegression()).fit(X, other)
    for evaluate in (evaluate_gain, GainScorer(1)):
        with pytest.raises(ValueError, match="was fitted on 0, 1, 2"):
            evaluate(rule, X, y)
    with pytest.raises(ValueError, match="0 or more"):
        GainScorer(-1)
