import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skitr.regressors.kernel_tuning import LeaveOneOutLoss, sort_groups_by_size
from tests.regressors.kernel_support import make_sine_data, predict_with_bordered_system


@given(seed=st.integers(0, 10_000), grouped=st.booleans())
def test_leave_one_out_loss_and_gradient_match_refits(seed, grouped):
    rng = np.random.default_rng(seed)
    Z, y, _ = make_sine_data(12, 3, seed)
    weights, params = rng.uniform(0.3, 3, 12), rng.uniform(0.1, 1, 4)
    groups = rng.permutation([0, 2, 2, 3, 3, 5, 5, 5, 6, 6, 6, 9] if grouped else 12)

    def compute_refit_loss(params):
        total = 0
        for held_out in groups == np.unique(groups)[:, None]:
            train = Z[~held_out], y[~held_out], weights[~held_out]
            predicted = predict_with_bordered_system(
                *train, params[:3], params[3], Z[held_out]
            )
            total += weights[held_out] @ (y[held_out] - predicted) ** 2
        return total

    loss = LeaveOneOutLoss(
        Z, y, weights, sort_groups_by_size(groups) if grouped else None
    )
    total, d_scales, d_penalty = loss(params[:3], params[3])
    assert total == pytest.approx(compute_refit_loss(params))
    steps = 1e-5 * np.eye(4)
    finite_differences = [
        (compute_refit_loss(params + h) - compute_refit_loss(params - h)) / 2e-5
        for h in steps
    ]
    assert_allclose([*d_scales, d_penalty], finite_differences, rtol=1e-4, atol=1e-5)
