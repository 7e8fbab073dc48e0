"""Extreme magnitudes give the same rule, or an error before any fitting."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skitr import QLearner, ResidualWeightedLearner, TunedElasticNet, make_target
from tests.support import make_numeric_trial

X, Y = make_numeric_trial()


@pytest.mark.parametrize("scale", [1e300, -1e100, 1e-300])
def test_extreme_magnitudes_raise(scale):
    outcome, arm = Y["outcome"], Y["treatment"]
    with pytest.raises(ValueError, match=r"The outcome must .* in magnitude"):
        make_target(outcome * scale, arm, propensity="randomized")
    cost = dict.fromkeys(np.unique(arm).tolist(), abs(scale))
    with pytest.raises(ValueError, match=r"cost must .* in magnitude"):
        make_target(outcome, arm, propensity="randomized", cost=cost)
    with pytest.raises(ValueError, match=r"y must .* in magnitude"):
        TunedElasticNet().fit(X, outcome * scale)
    with pytest.raises(ValueError, match=r"Column 'v1' of X must .* in magnitude"):
        QLearner().fit(X.assign(v1=X["v1"] * scale), Y)


def test_fit_names_row_of_extreme_cell():
    corrupted = X.assign(v0=X["v0"].mask(X.index == 7, 1e300))
    with pytest.raises(ValueError, match=r"Column 'v0' of X .* got 1e.300, in .*7"):
        ResidualWeightedLearner().fit(corrupted, Y)


@pytest.mark.parametrize("scale", [1e58, 1e-59])
@pytest.mark.parametrize("rule", [QLearner("linear"), ResidualWeightedLearner()])
def test_rule_is_invariant_to_accepted_magnitudes(rule, scale):
    expected = rule.fit(X, Y).predict(X)
    y = make_target(Y["outcome"] * scale, Y["treatment"], propensity="randomized")
    assert_array_equal(rule.fit(X * scale, y).predict(X * scale), expected)
