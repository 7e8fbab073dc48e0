"""A step that modifies X in place gives the results of a copying step."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skitr import (
    BudgetedRule,
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    JackknifeValueScorer,
    MultiStageRule,
    OnOutcome,
    PolicyTree,
    QLearner,
    SuperLearner,
    ValueSearchCV,
    compare_rules,
    cross_validate_gain,
    evaluate_gain,
    evaluate_rule,
    make_target,
    value_scorer,
)
from skitr.datasets import make_smart
from tests.evaluation.gain.support import make_cost_trial

RIDGE = QLearner(Ridge())


def shift_in_place(X):
    if isinstance(X, pl.DataFrame):
        return X.replace_column(0, X[:, 0] + 3)
    getattr(X, "iloc", X)[:, 0] += 3
    return X


def shift_copy(X):
    return shift_in_place(X.clone() if isinstance(X, pl.DataFrame) else X.copy())


def make_rule(step):
    return make_pipeline(step, QLearner(Ridge()))


def fit_rule_on_copy(step, X, y):
    return make_rule(step).fit(X.clone() if hasattr(X, "clone") else X.copy(), y)


def compute_arm_scores(rule, X, y):
    return rule.fit(X, y).decision_function(X)


def compute_composite_rule_scores(step, X, y):
    outcomes = np.column_stack([y["outcome"], np.roll(y["outcome"], 1)])
    y = make_target(pd.DataFrame(outcomes), y["treatment"], propensity="randomized")
    composite = CompositeOutcome(Ridge(), criterion="standardized")
    return compute_arm_scores(CompositeRule(make_rule(step), composite), X, y)


def predict_outcome(regressor, X, y):
    return regressor.fit(X, y["outcome"]).predict(X)


ENTRY_POINTS = {
    "q_learner": lambda step, X, y: compute_arm_scores(
        QLearner(make_pipeline(step, Ridge())), X, y
    ),
    "budgeted_rule": lambda step, X, y: compute_arm_scores(
        BudgetedRule(budget=0.5, q_learner=make_rule(step)), X, y
    ),
    "decision_list": lambda step, X, y: compute_arm_scores(
        DecisionList(make_rule(step), 2), X, y
    ),
    "policy_tree": lambda step, X, y: compute_arm_scores(
        PolicyTree(max_depth=1, q_learner=make_rule(step)), X, y
    ),
    "search": lambda step, X, y: compute_arm_scores(
        ValueSearchCV(make_rule(step), {}, n_repeats=1), X, y
    ),
    "on_outcome": lambda step, X, y: compute_arm_scores(
        make_rule(OnOutcome(step)), X, y
    ),
    "composite_rule": compute_composite_rule_scores,
    "composite_outcome": lambda step, X, y: predict_outcome(
        CompositeOutcome(make_pipeline(step, Ridge())), X, y
    ),
    "super_learner": lambda step, X, y: predict_outcome(
        SuperLearner([("ridge", make_pipeline(step, Ridge()))], cv=2), X, y
    ),
    "jackknife": lambda step, X, y: (
        JackknifeValueScorer(make_rule(step), n_repeats=0)
        .fit(X[:18], y[:18])
        .score(X, y)
    ),
    "evaluate_rule": lambda step, X, y: (
        evaluate_rule(fit_rule_on_copy(step, X, y), X, y).value
    ),
    "value_scorer": lambda step, X, y: value_scorer(fit_rule_on_copy(step, X, y), X, y),
    "evaluate_gain": lambda step, X, y: evaluate_gain(
        fit_rule_on_copy(step, X, y), X, y, outcome_model=RIDGE
    ).table["gain"],
    "cross_validate_gain": lambda step, X, y: cross_validate_gain(
        RIDGE, X, y, outcome_model=make_rule(step), n_repeats=2
    ).table["gain"],
}
CONVERTERS = {
    "pandas": pd.DataFrame.copy,
    "polars": pl.from_pandas,
    "array": lambda X: X.to_numpy(copy=True),
}


@pytest.mark.parametrize(
    ("entry_point", "library"),
    [
        *((name, "pandas") for name in ENTRY_POINTS),
        *(("budgeted_rule", library) for library in ("polars", "array")),
        *(("evaluate_rule", library) for library in ("polars", "array")),
    ],
)
def test_in_place_step_matches_copying_step_and_preserves_input(entry_point, library):
    frame, y = make_cost_trial(60)
    results = []
    for function in (shift_in_place, shift_copy):
        X = CONVERTERS[library](frame)
        results.append(ENTRY_POINTS[entry_point](FunctionTransformer(function), X, y))
        assert_array_equal(X, frame)
    assert_allclose(*results)


def test_in_place_step_in_stage_rule_matches_copying_step():
    study = make_smart(n_samples=160, random_state=0)
    X, linear = study.X.copy(), QLearner("linear")
    rules = {
        name: MultiStageRule(make_pipeline(FunctionTransformer(function), linear))
        for name, function in [("in place", shift_in_place), ("copy", shift_copy)]
    }
    in_place, copied = (
        rule.fit(X, study.y).decision_function(X, stage=1) for rule in rules.values()
    )
    assert_allclose(in_place, copied)
    pd.testing.assert_frame_equal(X, study.X)


def test_step_cannot_write_to_frame_buffer():
    def overwrite_buffer(X):
        X["v0"].array[:] = 0
        return X

    frame, y = make_cost_trial(60)
    X = frame.copy()
    evaluate_rule(fit_rule_on_copy(FunctionTransformer(overwrite_buffer), X, y), X, y)
    assert_array_equal(X, frame)


def test_function_rule_cannot_modify_input():
    def recommend_arms(X):
        return np.where(shift_in_place(X)["v0"] > 3, "drug", "control")

    frame, y = make_cost_trial(60)
    X = frame.copy()
    evaluate_rule(recommend_arms, X, y)
    compare_rules(X, y, {"function": recommend_arms}, outcome_model=RIDGE, n_repeats=2)
    assert_array_equal(X, frame)
