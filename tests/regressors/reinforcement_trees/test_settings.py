import numpy as np
import pytest

from skitr.regressors.reinforcement_trees.settings import compute_settings


def test_muting_rate_yields_target_column_count_and_is_continuous():
    def compute_rate(n, name="aggressive"):
        return compute_settings(n, 100, 1, name).muting_rate

    assert 100 * (1 - compute_rate(400)) ** 3 == pytest.approx(np.log(100))
    assert 100 * (1 - compute_rate(400, "moderate")) ** 4 == pytest.approx(10)
    assert compute_rate(50) == 0
    assert np.abs(np.diff([compute_rate(n) for n in range(1, 200)])).max() < 0.03
