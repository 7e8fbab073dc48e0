import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import enet_path

from skitr.regressors.coordinate_descent import solve_elastic_net_path


@pytest.mark.parametrize("shape", [(60, 8), (15, 40)])
@pytest.mark.parametrize("l1_ratio", [0.3, 1.0])
def test_solve_elastic_net_path_matches_scikit_learn(shape, l1_ratio):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    Z[:, 2], Z[:, 3] = 0, Z[:, 0] - 3 * Z[:, 1]
    y, alphas = Z[:, 0] - Z[:, 4] + rng.normal(size=shape[0]), np.geomspace(5, 0.02, 8)
    options = {"alphas": alphas, "l1_ratio": l1_ratio, "max_iter": 100_000}
    expected = enet_path(Z, y, tol=1e-12, **options)[1]
    path = solve_elastic_net_path(Z, y, alphas, l1_ratio, 1e-20)
    assert_allclose(path, expected, atol=1e-6)
