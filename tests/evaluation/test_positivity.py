"""Positivity violations and poor overlap, in evaluators other than `compare_rules`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    UnavailableArmError,
    ValueSearchCV,
    adaptive_interval,
    cross_validate_gain,
    estimate_learning_curve,
    evaluate_rule,
    make_target,
    projection_interval,
)

RULE = QLearner(Ridge())
EVALUATORS = {
    "jackknife": JackknifeValueScorer(RULE).fit,
    "evaluate_rule": lambda X, y: evaluate_rule(clone(RULE).fit(X, y), X, y),
    "search": ValueSearchCV(RULE, {"estimator__alpha": [1, 10]}).fit,
    "adaptive": adaptive_interval,
    "projection": projection_interval,
    "learning_curve": lambda X, y: estimate_learning_curve(RULE, X, y),
}


def make_trial_with_unavailable_arm(n_samples=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"frail": rng.integers(2, size=n_samples)})
    arm = np.where(X["frail"], "drug", rng.choice(["drug", "surgery"], n_samples))
    outcome = rng.normal(size=n_samples) - 3 * X["frail"]
    return X, make_target(outcome, arm, propensity="randomized")


@pytest.mark.parametrize("name", EVALUATORS)
def test_evaluators_reject_unavailable_arm(name):
    X, y = make_trial_with_unavailable_arm()
    with pytest.raises(UnavailableArmError, match=r"'frail'.*'surgery'") as error:
        EVALUATORS[name](X, y)
    np.testing.assert_array_equal(error.value.subjects, X["frail"] == 1)


@pytest.mark.parametrize(("min_propensity", "expected"), [(0.01, True), (0.4, False)])
def test_gain_curve_summary_reports_extreme_weights(min_propensity, expected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1))
    propensity = np.where(X[:, 0] > 0, min_propensity, 0.5)
    arm = np.where(rng.random(1000) < propensity, "drug", "none")
    cost = {"drug": 1, "none": 0}
    y = make_target(
        rng.normal(size=1000), arm, propensity={"drug": propensity}, cost=cost
    )
    curve = cross_validate_gain(RULE, X, y, outcome_model=RULE, n_repeats=2)
    summary = " ".join(curve.summary().split())
    assert ('"always drug" rests on' in summary) == expected


def test_evaluate_rule_marks_all_ineligible_rows_of_a_study_that_it_samples():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 1))
    is_ineligible = X[:, 0] > 1.5
    arm = np.where(is_ineligible, 0, rng.integers(2, size=30_000))
    y = make_target(rng.normal(size=30_000), arm, propensity="randomized")
    with pytest.raises(UnavailableArmError) as raised:
        evaluate_rule(FixedRule(1).fit(X, y), X, y)
    assert raised.value.subjects[is_ineligible].all()
