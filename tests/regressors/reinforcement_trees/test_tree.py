import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skitr.regressors.reinforcement_trees.settings import compute_settings
from skitr.regressors.reinforcement_trees.tree import TreeBuilder
from tests.regressors.reinforcement_trees.support import draw_normal


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(1, 200),
    p=st.integers(1, 10),
    digits=st.sampled_from([0, 9]),
)
def test_tree_builder_leaves_have_bootstrap_means_and_minimum_size(seed, n, p, digits):
    Z, y = draw_normal(n, p, seed).round(digits), draw_normal(n, 1, seed + 1)[:, 0]
    settings = compute_settings(n, p, 3, "moderate")
    builder = TreeBuilder(Z, y, None, np.zeros(p, dtype=bool), settings)
    tree, bootstrap_rows = (
        builder(seed),
        np.repeat(np.arange(n), builder.draw_bootstrap_counts(seed)),
    )
    predicted = tree.predict(Z[bootstrap_rows])
    leaves = pd.Series(y[bootstrap_rows]).groupby(predicted)
    assert_allclose(predicted, leaves.transform("mean"), atol=1e-12)
    assert leaves.ngroups == (tree.left == 0).sum()
    assert leaves.size().min() >= max(2, int(np.log(n))) // 2
    sse_reduction = (
        len(bootstrap_rows)
        * predicted.var()
        / (y[np.unique(bootstrap_rows)].var() or 1)
    )
    assert tree.gains.sum() == pytest.approx(sse_reduction, rel=1e-4, abs=1e-9)
