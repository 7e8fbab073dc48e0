import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skitr.datasets import NULLS, make_null, make_scenario


@pytest.mark.parametrize(
    ("name", "optimum", "arm_values", "proportions"),
    [
        ("circles", 11 * np.pi / 96, [0, -103 / 45, -5 / 3], [0.411, 0.393, 0.196]),
        ("steps", 5 / 8, [0, 1 / 4, -5 / 8], [0.375, 0.625, 0]),
        ("lines", 7 / 12, [0, -5 / 3, -1], [0.281, 0.438, 0.281]),
        ("parabolas", 0.4764, [0, -28 / 15, -4 / 3], [0.333, 0.431, 0.236]),
    ],
)
def test_make_scenario_matches_analytic_values(name, optimum, arm_values, proportions):
    trial = make_scenario(name, 400_000)
    assert trial.optimal_value == pytest.approx(optimum, abs=0.01)
    assert_allclose(trial.arm_means.mean(), arm_values, atol=0.03)
    assert_allclose(
        np.bincount(trial.optimal_arms, minlength=3) / 4e5, proportions, atol=0.004
    )
    expected = trial.arm_means.to_numpy()[np.arange(400_000), trial.y["treatment"]]
    noise = trial.y["outcome"] - expected
    assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.01)


@pytest.mark.parametrize(
    ("name", "arm_values"),
    list(
        zip(
            NULLS,
            [[0, 0, 0], [0, 0.5, 0], [-1.5, 0, 0], [0, 1, 0], [-1, 0, -1]],
            strict=True,
        )
    ),
)
def test_make_null_has_zero_regret_for_arm_1(name, arm_values):
    trial = make_null(name, 50_000)
    assert trial.regret(lambda X: np.ones(len(X))) == 0
    assert_allclose(trial.arm_means.mean(), arm_values, atol=0.03)


def test_make_scenario_n_noise_preserves_other_columns():
    baseline, with_noise = (
        make_scenario("lines", 50, n_noise=k, random_state=4) for k in (0, 9)
    )
    assert with_noise.X.shape == (50, 12)
    pd.testing.assert_frame_equal(
        with_noise.frame[baseline.frame.columns], baseline.frame
    )


def test_make_scenario_error_lists_valid_names():
    with pytest.raises(ValueError, match="'circles', 'steps', 'lines', 'parabolas'"):
        make_scenario(1)
