"""The coarse-to-fine lattice search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skitr.composite.lattice import (
    find_best_point,
    make_coarse_lattice,
    normalize_point,
)


@pytest.mark.parametrize("n_outcomes", [2, 3, 4, 10])
def test_find_best_point_returns_known_optimum(n_outcomes):
    optimum = (
        np.random.default_rng(n_outcomes).multinomial(50, [1 / n_outcomes] * n_outcomes)
        / 50
    )

    def compute_sort_keys(points):
        return [(-np.sum((normalize_point(point) - optimum) ** 2),) for point in points]

    coarse = make_coarse_lattice(n_outcomes)
    assert len(coarse) == {2: 11, 3: 67, 4: 287, 10: 56}[n_outcomes]
    assert_allclose(
        normalize_point(find_best_point(coarse, compute_sort_keys)), optimum
    )
