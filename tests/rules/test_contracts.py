import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from skitr import FixedRule, JackknifeValueScorer, QLearner, ValueSearchCV
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.support import ARMS, make_numeric_trial


class TestFixedRule(RuleContract):
    rule = FixedRule()
    is_individualized = False


class TestDefaultQLearner(RuleContract):
    rule = QLearner()


class TestLinearQLearner(RuleContract):
    rule = QLearner("linear")


class TestBoostedQLearner(RuleContract):
    rule = QLearner("boosting")


class TestJackknifeValueScorer(RuleContract):
    rule = JackknifeValueScorer(QLearner("linear"), n_repeats=0)

    def test_jackknife_has_no_outcome_leakage(self):
        pytest.skip("nested jackknives are not a use case")


class TestValueSearchCV(RuleContract):
    rule = ValueSearchCV(
        QLearner("linear"), {"estimator": [DummyRegressor(), "linear"]}, n_repeats=1
    )

    def test_jackknife_has_no_outcome_leakage(self):
        # Each candidate recommends another arm, so an extreme outcome that reached the
        # selection would change its own row's arm.
        search = ValueSearchCV(FixedRule(), {"arm": ARMS.tolist()}, n_repeats=1)
        assert_no_leakage(search, *make_numeric_trial(30), rows=(0,))


class TestInteractionsQLearner(RuleContract):
    rule = QLearner(LinearRegression(), "interactions")
    accepts_mixed_frames = False


class TestPerArmQLearner(RuleContract):
    rule = QLearner(LinearRegression())
    accepts_mixed_frames = False


class TestForestQLearner(RuleContract):
    rule = QLearner("forest")


class TestGaussianProcessQLearner(RuleContract):
    rule = QLearner("gaussian_process")
