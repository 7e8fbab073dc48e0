import numpy as np
import pytest
from numpy.testing import assert_allclose

from skitr.regressors.kernel_solvers import ExactSolver, LowRankSolver
from tests.regressors.kernel_support import make_sine_data, predict_with_bordered_system


@pytest.mark.parametrize("low_rank", [False, True])
def test_solver_full_and_leave_one_out_fits_match_bordered_system(low_rank):
    Z, y, _ = make_sine_data(25, 2)
    params, X_test = (np.array([0.8, 0.4]), 0.2), make_sine_data(7, 2, seed=1)[0]
    solver = LowRankSolver(*params, Z) if low_rank else ExactSolver(*params)
    weights = np.linspace(0.2, 4, 25)
    solver.fit(Z, y, weights)
    expected = predict_with_bordered_system(Z, y, weights, *params, X_test)
    assert_allclose(solver.predict(X_test), expected, atol=1e-6)

    rows = np.array([20, 3, 4, 0, 11, 24, 9])
    expected = [
        predict_with_bordered_system(Z[kept], y[kept], np.ones(24), *params, X_test)
        for kept in np.arange(25) != rows[:, None]
    ]
    predict = solver.fit_leave_one_out(Z, y, rows)
    assert_allclose(predict(X_test, False), expected, atol=1e-6)
    assert_allclose(predict(X_test, True)[:, 0], np.diagonal(expected), atol=1e-6)
