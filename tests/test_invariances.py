"""Transformations of the input that must not change any rule or evaluator."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skitr import (
    BudgetedRule,
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    TableEncoder,
    ValueSearchCV,
    compare_rules,
    cross_validate_gain,
    evaluate_rule,
    make_target,
)

LINEAR = QLearner("linear")
RULES = {
    "default": QLearner(),
    "linear": LINEAR,
    "forest": QLearner("forest"),
    "gaussian process": QLearner("gaussian_process"),
    "ridge": make_pipeline(TableEncoder(), QLearner(Ridge())),
    "fixed": FixedRule(),
    "list": DecisionList(LINEAR, 3),
    "tree": PolicyTree(LINEAR),
    "RWL": ResidualWeightedLearner(),
    "budget": BudgetedRule(LINEAR, budget=0.6),
    "composite": CompositeRule(LINEAR, CompositeOutcome(criterion="standardized")),
    "search": ValueSearchCV(DecisionList(LINEAR), {"max_clauses": [1, 3]}, n_repeats=1),
}
LABELS = np.array(["a", "b", "c"])
# Arguments of `make_study`. Each keeps the arms' sorted order.
VARIANTS = {
    "integer labels": {"labels": np.array([-3, 10, 200])},
    "units": {"scale": 1024.0, "shift": 4096.0},
    "direction": {"scale": -1.0},
    "polars": {"convert": pl.from_pandas},
    "pyarrow": {"convert": pa.Table.from_pandas},
    "dropped arm": {"drop_from_target": True},
}


def make_study(
    labels=LABELS, scale=1.0, shift=0.0, convert=pd.DataFrame, drop_from_target=False
):
    """Simulate four arms, and drop the last before or after building the target."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"u": rng.normal(size=200), "v": rng.normal(size=200)})
    X["site"] = rng.choice(["north", "south", "east"], 200)
    arm = rng.permutation(200) % 4
    outcome = 2 * X["u"].to_numpy() * (arm - 1) + rng.normal(size=200)
    rows = np.full(200, True) if drop_from_target else arm < 3
    labels = np.append(labels, "z") if drop_from_target else labels
    y = make_target(
        scale * outcome[rows] + shift,
        labels[arm[rows]],
        propensity="randomized",
        lower_is_better=scale < 0,
        cost={label: cost for cost, label in enumerate(labels.tolist())},
    )
    return convert(X[arm < 3].reset_index(drop=True)), y[arm[rows] < 3]


def predict_arm_indices(rule, labels=LABELS, **options):
    X, y = make_study(labels, **options)
    return pd.Index(labels).get_indexer(clone(rule).fit(X, y).predict(X))


@cache
def predict_reference_indices(name):
    return predict_arm_indices(RULES[name])


def evaluate_fixed_rule(X, y):
    estimate = evaluate_rule(clone(LINEAR).fit(X, y), X, y)
    return [estimate.value], [estimate.std_error, estimate.ci_high - estimate.ci_low]


def evaluate_jackknife(X, y):
    scorer = JackknifeValueScorer(RULES["ridge"], n_repeats=0).fit(X, y)
    return [scorer.value_], [scorer.std_error_]


def evaluate_comparison(X, y):
    result = compare_rules(X, y, {"linear": LINEAR}, outcome_model=LINEAR, n_repeats=2)
    return result.table["value"], result.table[["gain", "std_error"]].to_numpy().ravel()


def evaluate_gain_curve(X, y):
    curve = cross_validate_gain(LINEAR, X, y, n_repeats=2)
    return [], [curve.area, curve.area_std_error]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", RULES)
def test_recommendations_are_invariant(name, variant):
    indices = predict_arm_indices(RULES[name], **VARIANTS[variant])
    assert_array_equal(indices, predict_reference_indices(name))


@pytest.mark.parametrize("name", RULES)
def test_recommendations_are_invariant_to_the_order_of_arm_labels(name):
    indices = predict_arm_indices(RULES[name], labels=np.array(["z", "a", "m"]))
    agreement = np.mean(indices == predict_reference_indices(name))
    # These two draw random numbers arm by arm, so a new order acts as a new seed.
    assert agreement >= (0.85 if name in ("default", "forest") else 1)


@cache
def evaluate_reference_study(evaluate):
    return evaluate(*make_study())


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "evaluate",
    [evaluate_fixed_rule, evaluate_jackknife, evaluate_comparison, evaluate_gain_curve],
)
def test_estimates_are_equivariant(evaluate, variant):
    options = VARIANTS[variant]
    scale, shift = options.get("scale", 1.0), options.get("shift", 0.0)
    expected_values, expected_spreads = evaluate_reference_study(evaluate)
    values, spreads = evaluate(*make_study(**options))
    assert_allclose(values, scale * np.array(expected_values) + shift, rtol=1e-5)
    assert_allclose(spreads, abs(scale) * np.array(expected_spreads), rtol=1e-5)
