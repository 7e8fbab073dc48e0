from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import softmax

from skitr import TreatmentData, make_target
from skitr.nuisance.outcome.adaptive.intercepts import estimate_arm_biases


def test_estimate_arm_biases_removes_confounding_only_with_varying_propensity():
    rng = np.random.default_rng(0)
    confounder = rng.uniform(-1, 1, 9_000)
    propensity = softmax(np.outer(confounder, [-1.5, 0, 1.5]), axis=1)
    arm = rng.multinomial(1, propensity).argmax(axis=1)
    residuals = confounder + 0.5 * (arm == 1)
    y = make_target(residuals, arm, propensity=pd.DataFrame(propensity))
    data = TreatmentData.from_target(y)
    biases = estimate_arm_biases(data, residuals)[0]
    assert_allclose(biases - biases[0], [0, 0.5, 0], atol=0.04)

    biases, variances = estimate_arm_biases(
        replace(data, propensity=np.full(9_000, 1 / 3)), residuals
    )
    by_arm = pd.Series(residuals).groupby(arm)
    assert_allclose(biases, by_arm.mean())
    assert_allclose(variances, by_arm.var(ddof=0) / by_arm.size())
