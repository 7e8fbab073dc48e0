import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from skitr.datasets import make_knee_trial


def test_make_knee_trial_has_documented_shape_and_correlations():
    trial = make_knee_trial()
    assert (trial.X.shape, trial.frame.shape) == ((343, 15), (343, 15 + 1 + 7))
    assert trial.X.isna().any().sum() == 3
    assert_array_equal(trial.y["outcome"], trial.frame["weight_loss"])
    correlation = trial.frame.iloc[:, -7:].corr()
    assert correlation.loc["pain", "disability"] > 0.4
    assert correlation.loc["weight_loss", "knee_force"] < 0


def test_make_knee_trial_arm_means_match_subgroup_sample_means():
    trial = make_knee_trial(30_000)
    subgroup = (trial.X["weight"] > 100) | trial.X["heart_attack"]
    assert 0.28 < subgroup.mean() < 0.38
    assert_array_equal(trial.optimal_arms, np.where(subgroup, "diet", "diet+exercise"))
    observed = trial.frame.groupby([subgroup, "arm"])["weight_loss"].mean().unstack()
    assert_allclose(observed, trial.arm_means.groupby(subgroup).mean(), atol=0.25)
