from skitr import DRLearner, RLearner, XLearner
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.rules.meta_learners.support import LeastSquares


class TestDRLearner(RuleContract):
    rule = DRLearner(LeastSquares(), outcome_model=LeastSquares(), cv=2)
    accepts_mixed_frames = False

    def test_jackknife_has_no_outcome_leakage(self):
        assert_no_leakage(self.rule, *self.make_trial(n=16, n_arms=2), rows=(0,))


class TestRLearner(TestDRLearner):
    rule = RLearner(LeastSquares(), outcome_model=LeastSquares(), cv=2)


class TestXLearner(TestDRLearner):
    rule = XLearner(LeastSquares(), outcome_model=LeastSquares())
