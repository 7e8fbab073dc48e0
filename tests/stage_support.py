"""Small multi-stage studies with known optimal regimes, and rules for testing."""

from itertools import product
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from skitr import FixedRule, MultiStageRule, QLearner, Stage, make_stage_target

NONRESPONDER_ARMS = {arm: {"responded": False} for arm in "cd"}
STAGES = [
    Stage("first", covariates=["x"], outcome="early"),
    Stage(
        "second",
        covariates=["responded", "z"],
        outcome="late",
        available=NONRESPONDER_ARMS,
    ),
]


def make_delayed_effect_study(repeats=3):
    """Return a balanced, noiseless study in which responders get no second arm.

    Arm a adds 1 to `early`. The optimal second arm, c if z = 0 and otherwise d, adds 2
    to `late`. Arm b adds 4 to `late` if x = 1, given a response or that second arm.
    """
    cells = product([0, 1], "ab", [False, True], [0, 1], "cd", range(repeats))
    X = pd.DataFrame(cells, columns=["x", "first", "responded", "z", "second", "id"])
    is_optimal = ~X["responded"] & ((X["second"] == "d") == (X["z"] == 1))
    has_effect = (X["first"] == "b") & (X["x"] == 1) & (X["responded"] | is_optimal)
    return X.assign(
        second=X["second"].mask(X["responded"]),
        early=1.0 * (X["first"] == "a"),
        late=4.0 * has_effect + 2.0 * is_optimal,
    )


def make_study_target(X, stages=STAGES, **options):
    return make_stage_target(X, stages, **{"propensity": "randomized"} | options)


def apply_optimal_regime(history, stage):
    if stage == 1:
        return np.where(history["x"] == 1, "b", "a")
    return np.where(history["z"] == 1, "d", "c")


def make_tree_rule():
    """Return a fast rule that is exact on noiseless data."""
    return QLearner(_OrdinalEncodingTree())


def make_tree_regime():
    return MultiStageRule([make_tree_rule(), make_tree_rule()])


class _OrdinalEncodingTree(DecisionTreeRegressor):
    def fit(self, X, y):
        return super().fit(_encode_columns(X), y)

    def predict(self, X):
        return super().predict(_encode_columns(X))


def _encode_columns(X):
    columns = [c.cat.codes if c.dtype == "category" else c for _, c in X.items()]
    return np.column_stack(columns).astype(float)


class RecordingRule(FixedRule):
    """Records the input of every fit."""

    fit_inputs: ClassVar[list] = []

    def fit(self, X, y):
        self.fit_inputs.append((X, y))
        return super().fit(X, y)
