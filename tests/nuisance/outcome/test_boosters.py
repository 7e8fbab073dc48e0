import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skitr.nuisance.outcome.boosters import BoosterEnsemble, extract_trees
from skitr.regressors.quantization import clip_and_quantize


@pytest.mark.parametrize("min_data_in_leaf", [5, 300, 900])
def test_booster_ensemble_predicts_as_lightgbm_does(min_data_in_leaf):
    rng = np.random.default_rng(0)
    Z = clip_and_quantize(3 * rng.normal(size=(4_000, 4)))
    # Values one quantization step apart, and exact zeros.
    Z[:, 2], Z[:, 3] = 4.5 + rng.integers(4, size=4_000) * 2.0**-20, Z[:, 3].round()
    outcome = np.sin(Z[:, 0]) * Z[:, 1] + 2.0**20 * (Z[:, 2] - 4.5) + np.sign(Z[:, 3])
    params = {"min_data_in_leaf": min_data_in_leaf, "verbosity": -1, "num_threads": 1}
    first, second = (
        lightgbm.train(params, lightgbm.Dataset(Z[:1_000], target[:1_000]), 15)
        for target in (outcome, Z[:, 1] ** 2)
    )
    ensemble = BoosterEnsemble([extract_trees(first), None, extract_trees(second)], 4)
    expected = [first.predict(Z), np.zeros(len(Z)), second.predict(Z)]
    assert_allclose(ensemble.predict(Z).T, expected, atol=1e-12)
