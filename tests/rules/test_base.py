import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge

from skitr import QLearner, make_target
from skitr.rules.arguments import check_is_rule
from tests.support import make_numeric_trial

RIDGE = QLearner(Ridge())


def test_score_applies_sample_weight_and_rejects_unknown_labels():
    X, y = make_numeric_trial()
    rule, first_half = clone(RIDGE).fit(X, y), np.arange(60) < 30
    half = make_target(y["outcome"][:30], y["treatment"][:30], propensity="randomized")
    assert rule.score(X, y, first_half) == pytest.approx(rule.score(X[:30], half))
    with pytest.raises(ValueError, match="sample_weight"):
        rule.score(X, y, np.zeros(60))
    with pytest.raises(ValueError, match="Use the same labels"):
        rule.score(X, make_target(y["outcome"], first_half, propensity="randomized"))


def test_check_is_rule_rejects_class():
    with pytest.raises(TypeError, match=r"rule is a class. Pass an instance: QLearner"):
        check_is_rule(QLearner, "rule")
