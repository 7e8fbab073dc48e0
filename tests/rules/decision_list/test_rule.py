import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    DecisionList,
    FixedRule,
    QLearner,
    TableEncoder,
    make_target,
)
from skitr.datasets import make_scenario
from skitr.rules.decision_list import builder, tuning
from tests.rule_contract import RuleContract
from tests.rules.decision_list.support import LINEAR, UNTUNED, record_calls
from tests.support import (
    FailingRegressor,
    make_mixed_trial,
    make_numeric_trial,
)


class TestDecisionList(RuleContract):
    rule = DecisionList()


def test_fit_recovers_true_list_with_five_arms():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 6, (6000, 5)), columns=list("abcde"))
    regions = [(X.a > 3) & (X.b > 2), (X.a <= 1) & (X.c > 2), X.b <= 0, X.c <= 1]
    best, arm = np.select(regions, [1, 2, 3, 4], 0), rng.integers(0, 5, 6000)
    y = make_target(arm == best, arm, propensity="randomized")
    rule = DecisionList(QLearner(DecisionTreeRegressor())).fit(X, y)
    assert_array_equal(rule.predict(X), best)
    used = {c.column.name for clause in rule.clauses_ for c in clause.conditions}
    assert used == {"a", "b", "c"}


def test_regret_is_low_with_noise_columns():
    trial = make_scenario("lines", 343, n_noise=12, random_state=50)
    population = make_scenario("lines", 20_000, n_noise=12, random_state=51)
    assert population.regret(DecisionList().fit(trial.X, trial.y)) < 0.14


@pytest.mark.parametrize("max_clauses", [1, 2, 4, 30])
@pytest.mark.parametrize("min_share", [0, 0.1, 0.3, 0.5])
def test_fit_respects_max_clauses_and_min_share(max_clauses, min_share):
    X, y = make_numeric_trial(151)
    rule = DecisionList(LINEAR, max_clauses, min_share=min_share, **UNTUNED).fit(X, y)
    sizes = [clause.n_subjects for clause in rule.clauses_]
    assert (len(sizes) > 1) == (max_clauses > 1 and min_share < 0.5)
    assert len(sizes) <= max_clauses
    assert min(sizes) >= max(1, min_share * 151)
    assert sum(sizes) == 151


def test_higher_condition_cost_shortens_list():
    X, y = make_numeric_trial(200)
    rules = [DecisionList(LINEAR, condition_cost=c).fit(X, y) for c in (0, 0.02, 1)]
    lengths = [len(rule.clauses_) for rule in rules]
    assert lengths[0] > lengths[1] > lengths[2] == 1
    assert rules[1].condition_cost_ == 0.02


@pytest.mark.parametrize("constant_X", [False, True])
def test_fit_returns_constant_rule_for_dominant_arm(constant_X):
    X, y = make_numeric_trial()
    y["outcome"] += 100 * (y["treatment"] == "drug")
    rule = DecisionList(LINEAR).fit(X * (not constant_X), y)
    assert rule.describe() == "Everyone gets 'drug'  [60 subjects, 100%]"
    assert rule.width_reward_ is None


def test_clauses_use_untransformed_columns_with_pipeline_q_learner():
    X, y = make_mixed_trial(150)
    rule = DecisionList(make_pipeline(TableEncoder(), QLearner(Ridge()))).fit(X, y)
    assert np.mean(rule.predict(X) == rule.q_learner_.predict(X)) > 0.7
    conditions = [c for clause in rule.clauses_ for c in clause.conditions]
    assert max(abs(c.value) for c in conditions if c.column.name == "v0") > 100


@pytest.mark.parametrize("max_rows", [5000, 50])
def test_tuning_folds_never_split_a_group(monkeypatch, max_rows):
    monkeypatch.setattr(builder, "MAX_TUNING_ROWS", max_rows)
    growers = record_calls(monkeypatch, tuning, "ListGrower")
    site = np.arange(90) // 9
    X, y = make_numeric_trial(90, groups=site)
    DecisionList(LINEAR).fit(X.assign(site=site), y)
    counts = [np.bincount(call[0].codes[-1], minlength=11) for call in growers]
    assert len(counts) == 5
    group_sizes = np.max(counts, axis=0)
    assert group_sizes.sum() == min(90, max_rows)
    assert all(((count == 0) | (count == group_sizes)).all() for count in counts)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"max_clauses": 0}, ValueError, "max_clauses must be a whole number"),
        ({"min_share": 5}, ValueError, "min_share must be a number from 0 to 0.5"),
        ({"width_reward": -1}, ValueError, "width_reward must be"),
        ({"condition_cost": np.nan}, ValueError, "condition_cost must be"),
        ({"q_learner": Ridge()}, TypeError, r"QLearner\(Ridge\(\)\)"),
        ({"q_learner": FixedRule()}, TypeError, "must be a QLearner"),
    ],
)
def test_fit_validates_parameters_before_fitting_q_learner(settings, error, message):
    rule = DecisionList(QLearner(FailingRegressor())).set_params(**settings)
    with pytest.raises(error, match=message):
        rule.fit(*make_numeric_trial())


def test_fit_rejects_too_many_columns_before_fitting_q_learner():
    with pytest.raises(ValueError, match="1,000 columns"):
        DecisionList(QLearner(FailingRegressor())).fit(*make_numeric_trial(12, 1001))


def test_deserialized_rule_predicts_without_importing_numba():
    program = (
        "import sys, skitr;"
        "rule = skitr.DecisionList.from_json(sys.stdin.read());"
        "rule.predict([[0, 0, 0]]); sys.exit('numba' in sys.modules)"
    )
    X, y = make_numeric_trial()
    saved = DecisionList(LINEAR).fit(X.to_numpy(), y).to_json()
    subprocess.run([sys.executable, "-c", program], input=saved, text=True, check=True)
