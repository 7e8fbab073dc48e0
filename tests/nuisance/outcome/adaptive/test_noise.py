import numpy as np
from numpy.testing import assert_allclose

from skitr.nuisance.outcome.adaptive.noise import NoiseModel


def test_estimate_scales_recovers_log_linear_noise_and_keeps_constant_noise():
    rng = np.random.default_rng(0)
    Zt, arm, fitted = (
        rng.uniform(-1, 1, (5, 4_000)),
        np.arange(4_000) % 2,
        rng.random(4_000),
    )
    model, deviations = NoiseModel(Zt, arm), np.abs(rng.normal(size=4_000))
    assert_allclose(model.estimate_scales(deviations, fitted), 1)
    expected = np.exp(0.3 * Zt[2] + 0.4 * (arm - 0.5))
    assert_allclose(
        model.estimate_scales(expected * deviations, fitted), expected, rtol=0.1
    )
