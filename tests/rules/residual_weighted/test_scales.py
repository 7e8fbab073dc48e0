import numpy as np
from numpy.testing import assert_allclose

from skitr.data.treatment_data import TreatmentData
from skitr.rules.residual_weighted.scales import compute_objective
from tests.support import make_numeric_trial


def test_compute_objective_gradient_matches_finite_differences():
    X, y = make_numeric_trial(n=150)
    args = (
        X.to_numpy(),
        TreatmentData.from_target(y),
        np.zeros((150, 3)),
        (0.05, 0.1),
        0,
    )
    scales = np.array([0.5, 0.3, 0.4])
    numeric = [
        compute_objective(*args, scales + step)[0]
        - compute_objective(*args, scales - step)[0]
        for step in 1e-3 * np.eye(3)
    ]
    gradient = compute_objective(*args, scales)[1]
    assert_allclose(gradient, np.divide(numeric, 2e-3), atol=2e-3)
