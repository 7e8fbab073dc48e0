import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from skitr.rules.residual_weighted.kernels import (
    GaussianKernel,
    KernelBasis,
    PolynomialKernel,
)


@pytest.mark.parametrize("name", ["poly", "rbf"])
def test_kernel_basis_reproduces_centered_gram_matrix(name):
    Z = np.random.default_rng(0).normal(size=(40, 4))
    kernel, expected = {
        "poly": (PolynomialKernel(3), polynomial_kernel(Z, degree=3, gamma=1 / 4) / 8),
        "rbf": (GaussianKernel(np.full(4, 0.3)), rbf_kernel(Z, gamma=0.3)),
    }[name]
    basis = KernelBasis(kernel, Z, 0)
    features, centering = basis.compute_features(Z), np.eye(40) - 1 / 40
    assert_array_equal(features[:, 0], 1)
    product = features[:, 1:] @ features[:, 1:].T
    assert_allclose(product, centering @ expected @ centering, atol=1e-5)
    coef = np.random.default_rng(1).normal(size=(features.shape[1], 2))
    assert_allclose(basis.compute_margins(Z, coef), features @ coef, atol=1e-8)
