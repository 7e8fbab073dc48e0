from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge

from skitr import JackknifeValueScorer, QLearner
from tests.support import make_numeric_trial


def test_jackknife_of_kernel_ridge_with_kernel_object_matches_refits():
    X, y = make_numeric_trial(16, n_arms=2)
    rule = QLearner(KernelRidge(kernel=Matern()))
    expected = JackknifeValueScorer(rule, shortcuts=False).fit(X, y).value_
    assert JackknifeValueScorer(rule).fit(X, y).value_ == expected
