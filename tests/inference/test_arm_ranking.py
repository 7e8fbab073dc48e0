"""Unsupported arms and exact ties, through the rules and evaluators."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, Ridge

from skitr import (
    BaseRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    MultiStageRule,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    Stage,
    TreatmentData,
    compare_rules,
    make_stage_target,
    make_target,
)
from skitr.inference.arm_ranking import ArmRanking

LASSO = QLearner(Lasso(alpha=10), "interactions")


class TiedRule(BaseRule):
    def _fit(self, X, y, data):
        pass

    def _score_arms(self, X):
        return np.zeros((len(X), len(self.arms_)), dtype=int)


def make_trial(sizes, means, seed=0, sign=1):
    """The noise is centered in the last arm, whose mean is therefore exact."""
    rng, arm = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    X = pd.DataFrame(rng.normal(size=(len(arm), 2)), columns=["u", "v"])
    noise = rng.normal(size=len(arm))
    noise[-sizes[-1] :] -= noise[-sizes[-1] :].mean()
    outcome = sign * (np.take(means, arm) + noise)
    return X, make_target(
        outcome, arm, propensity="randomized", lower_is_better=sign < 0
    )


@pytest.mark.parametrize("size", [1, 3, 10])
def test_inferior_small_arm_is_rarely_supported(size):
    rng, arm = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 200, size])
    n_supported = 0
    for _ in range(100):
        outcome = np.take([0, 0.3, 0], arm) + rng.normal(size=len(arm))
        data = TreatmentData.from_target(
            make_target(outcome, arm, propensity="randomized")
        )
        n_supported += not ArmRanking.from_data(data).is_unsupported[2]
    assert n_supported <= 2


@pytest.mark.parametrize("sizes", [(3, 3, 3), (90, 30, 12), (900, 900, 20)])
def test_arms_of_ordinary_size_are_supported(sizes):
    data = TreatmentData.from_target(make_trial(sizes, [0, 0, -1])[1])
    assert not ArmRanking.from_data(data).is_unsupported.any()


@pytest.mark.parametrize(
    "rule",
    [
        FixedRule(),
        QLearner(),
        QLearner("linear"),
        QLearner("forest"),
        QLearner(Ridge()),
        ResidualWeightedLearner(),
        DecisionList(QLearner("linear")),
        PolicyTree(QLearner("linear")),
    ],
    ids=repr,
)
def test_rule_recommends_small_arm_only_if_significantly_best(rule):
    X, y = make_trial((60, 60, 3), [0, 0.3, 1], sign=-1)
    assert 2 not in rule.fit(X, y).predict(X)
    X, y = make_trial((60, 60, 3), [0, 0.3, 6], sign=-1)
    assert (rule.fit(X, y).predict(X) == 2).mean() > 0.5


def test_predict_outcomes_does_not_demote_unsupported_arm():
    X, y = make_trial((60, 60, 3), [0, 0.3, 1])
    outcomes = QLearner(Ridge(1e9)).fit(X, y).predict_outcomes(X)
    assert_allclose(outcomes[:, 2], 1, atol=1e-6)


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_compare_rules_ranks_unsupported_arm_last(method):
    X, y = make_trial((60, 60, 3), [0, 0.6, 1.2])
    model = QLearner(Ridge())
    result = compare_rules(
        X, y, {"ridge": model}, method=method, outcome_model=model, n_repeats=2
    )
    assert (result.best_arm, result.table.index[-1]) == (1, "always 2")


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
@pytest.mark.parametrize("sign", [1, -1])
def test_summary_explains_better_estimate_of_unsupported_arm(sign, method):
    model = QLearner(Ridge(1e9))
    for mean, is_expected in [(1.2, True), (0.2, False)]:
        X, y = make_trial((60, 60, 3), [0, 0.6, mean], sign=sign)
        result = compare_rules(
            X, y, {"ridge": model}, method=method, outcome_model=model, n_repeats=2
        )
        summary = " ".join(result.summary().split())
        assert ('"always 2" rests on too few subjects' in summary) == is_expected


def test_leave_one_out_ranking_equals_ranking_of_other_rows():
    data = TreatmentData.from_target(make_trial((32, 20, 4), [0, 0, 1.2])[1])
    rows = np.arange(len(data))
    ranking = ArmRanking.from_data(data, rows)
    assert 0 < ranking.is_unsupported[:, 2].mean() < 1
    for row in rows:
        expected = ArmRanking.from_data(data.take(rows != row))
        assert_allclose(ranking.values[row], expected.values)
        assert_array_equal(ranking.is_unsupported[row], expected.is_unsupported)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rule", [LASSO, TiedRule(), DecisionList(LASSO)], ids=repr)
def test_ties_go_to_best_training_value(rule, sign):
    X, y = make_trial((40, 40, 40), [0, 1.6, 0.8], sign=sign)
    assert_array_equal(rule.fit(X, y).predict(X), 1)
    assert_array_equal(rule.decision_function(X).argmax(axis=1), 1)


def test_exports_break_ties_as_predict_does():
    X, y = make_trial((40, 40), [0, 0.8])
    rule = DecisionList(LASSO).fit(X, y)
    assert_array_equal(DecisionList.from_json(rule.to_json()).predict(X), 1)
    connection = sqlite3.connect(":memory:")
    assert connection.execute(f"SELECT {rule.to_sql()}").fetchall() == [(1,)]
    connection.close()


def test_policy_tree_breaks_tie_in_leaf_by_total_reward():
    X, rewards = [[0], [1]], [[0, 1, 1], [5, 0, 4]]
    assert PolicyTree().fit_rewards(X, rewards).predict(X).tolist() == [2, 0]


@pytest.mark.parametrize("rule", [LASSO, DecisionList(LASSO), FixedRule()], ids=repr)
def test_jackknife_breaks_ties_without_own_outcome(rule):
    arm, outcome = np.arange(16) % 2, np.zeros(16)
    # Arm 1 has the best value only because of row 1.
    outcome[:2] = 1, 3
    X = np.random.default_rng(0).normal(size=(16, 2))
    y = make_target(outcome, arm, propensity="randomized")
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert_array_equal(scorer.recommendations_, np.arange(16) != 1)


def test_stages_avoid_unsupported_arm():
    rng, second = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 60, 6])
    noise = np.where(second == 2, 0, rng.normal(size=126))
    frame = pd.DataFrame(
        {"u": rng.normal(size=126), "first": np.arange(126) % 2, "second": second}
    ).assign(score=np.take([0, 0.3, 0.9], second) + noise)
    stages = [Stage("first", covariates=["u"]), Stage("second", outcome="score")]
    y = make_stage_target(frame, stages, propensity="randomized")
    rule = MultiStageRule(QLearner(Ridge()))
    assert 2 not in rule.fit(frame, y).predict(frame, stage=2)
    result = compare_rules(frame, y, {"ridge": rule}, n_repeats=2)
    assert not result.best_arm.endswith("2")
    assert all(name.endswith("2") for name in result.table.index[-2:])


@pytest.mark.parametrize("n_rows", [100, 190])
def test_minority_arm_of_90_to_10_allocation_is_recommended_to_subgroup(n_rows):
    rng, arm = np.random.default_rng(0), (np.arange(n_rows) % 10 == 0).astype(int)
    X = rng.normal(size=(n_rows, 2))
    X[arm == 1, 0] = np.linspace(-2, 2, arm.sum())
    outcome = 3 * arm * X[:, 0] + rng.normal(size=n_rows)
    y = make_target(outcome, arm, propensity="randomized")
    assert (QLearner("linear").fit(X, y).predict(X) == (X[:, 0] > 0)).mean() > 0.85


@pytest.mark.parametrize("rule", [QLearner(Ridge()), FixedRule()], ids=repr)
def test_jackknife_tests_arm_support_without_own_group(rule):
    rng, groups = np.random.default_rng(0), np.arange(168) // 2
    arm = np.where(groups < 4, 2, np.arange(168) % 2)
    X, outcome = rng.normal(size=(168, 2)), rng.normal(size=168)
    # Arm 2 is supported only because of group 0, even without either of its rows.
    outcome[:8] = 2.5, 2.5, *[1.2] * 6
    y = make_target(outcome, arm, propensity="randomized", groups=groups)
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(X, y)
    assert scorer.method_ == "closed form"
    for group in range(6):
        test = groups == group
        expected = rule.fit(X[~test], y[~test]).predict(X[test])
        assert_array_equal(scorer.recommendations_[test], expected)
    assert 2 not in scorer.recommendations_[:2]
    assert 2 in scorer.recommendations_[8:]


def test_ties_go_to_best_weighted_training_value():
    X, arm = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
    outcome = np.where(arm == 0, 0, np.where(np.arange(40) < 20, 1, -2))
    y = make_target(outcome, arm, propensity="randomized")
    weights = np.where(np.arange(40) < 20, 1, 0.1)
    assert_array_equal(LASSO.fit(X, y).predict(X), 0)
    assert_array_equal(LASSO.fit(X, y, sample_weight=weights).predict(X), 1)


def test_outcomes_of_zero_weight_do_not_affect_arm_support():
    X, y = make_trial((60, 60, 3), [0, 0.3, 6])
    data, weights = TreatmentData.from_target(y), np.arange(123) > 0
    outcome = np.where(weights, data.outcome, -1e9)
    y = make_target(outcome, data.arm, propensity="randomized")
    rule = QLearner(Ridge()).fit(X, y, sample_weight=weights.astype(float))
    assert_array_equal(rule.predict(X), 2)
