"""Rules and nuisance models are fitted without the rows that they are scored on."""

from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.dummy import DummyRegressor

from skitr import QLearner, compare_rules, cross_validate_gain, evaluate_gain
from tests.evaluation.gain.support import LINEAR, make_cost_trial
from tests.stage_support import (
    make_delayed_effect_study,
    make_study_target,
    make_tree_regime,
)


class LeakageDetector(DummyRegressor):
    """Raises if it predicts a training unit; the first column identifies units."""

    def fit(self, X, y):
        self.training_units_ = np.asarray(X)[:, 0]
        return super().fit(X, y)

    def predict(self, X):
        assert not np.isin(np.asarray(X)[:, 0], self.training_units_).any()
        return super().predict(X)


DETECTOR = QLearner(LeakageDetector())
ENTRY_POINTS = {
    "gain_rule": lambda X, y: cross_validate_gain(DETECTOR, X, y, n_repeats=2),
    "gain_outcome_model": lambda X, y: cross_validate_gain(
        LINEAR, X, y, outcome_model=DETECTOR, n_repeats=2
    ),
    "evaluate_gain_outcome_model": lambda X, y: evaluate_gain(
        lambda X: {"control": 0, "drug": X["v0"], "surgery": X["v1"]},
        X,
        y,
        outcome_model=DETECTOR,
    ),
}


@pytest.mark.parametrize("group_size", [1, 3])
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_gain_curve_has_no_leakage(name, group_size):
    units = np.arange(90) // group_size
    X, y = make_cost_trial(90, groups=units if group_size > 1 else None)
    X.insert(0, "unit", units)
    ENTRY_POINTS[name](X, y)


class RecordingQLearner(QLearner):
    """Records the training rows of every first-stage fit."""

    training_rows: ClassVar[list] = []

    def fit(self, X, y):
        if "z" not in X:
            self.training_rows.append(tuple(X.index))
        return super().fit(X, y)


def test_stage_outcome_model_omits_each_row_once_per_repeat():
    X = make_delayed_effect_study(2)
    RecordingQLearner.training_rows.clear()
    compare_rules(
        X,
        make_study_target(X),
        {"learned": make_tree_regime()},
        outcome_model=RecordingQLearner(DummyRegressor()),
        n_repeats=2,
    )
    omitted = [~X.index.isin(rows) for rows in set(RecordingQLearner.training_rows)]
    assert_array_equal(np.sum(omitted, axis=0), 2)
