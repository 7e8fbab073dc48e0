import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skitr.regressors.reinforcement_trees.splits import compute_sort_order


@given(st.lists(st.integers(-5, 5), max_size=40))
def test_compute_sort_order_matches_stable_argsort(keys):
    keys = np.array(keys, dtype=float)
    assert_array_equal(compute_sort_order(keys), np.argsort(keys, kind="stable"))
