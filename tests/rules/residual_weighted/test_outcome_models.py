import numpy as np
from numpy.testing import assert_allclose

from skitr.data.treatment_data import TreatmentData
from skitr.rules.residual_weighted.outcome_models import (
    RidgeOutcomeModel,
    make_ridge_design,
)
from tests.support import make_numeric_trial, replace_target_outcome


def test_ridge_outcome_model_recovers_arm_means_from_training_rows():
    X, y = make_numeric_trial(n=6_000)
    design, train = (
        make_ridge_design(X.to_numpy(), 0, nonlinear=False),
        np.arange(5_000),
    )
    corrupted = replace_target_outcome(
        y, np.where(np.arange(6_000) < 5_000, y["outcome"], 1e6)
    )
    predictions = RidgeOutcomeModel(
        design, TreatmentData.from_target(corrupted)
    ).predict_rewards(train)
    expected = np.column_stack([X["v0"], 2.5 * X["v0"], X["v0"] - 1.5 * X["v1"]])
    assert np.abs(predictions - expected).mean() < 0.06


def test_ridge_outcome_model_dual_solution_matches_primal():
    X, y = make_numeric_trial(n=60)
    design, data = (
        make_ridge_design(X.to_numpy(), 0, nonlinear=False),
        TreatmentData.from_target(y),
    )
    narrow, wide = (
        RidgeOutcomeModel(each, data).predict_rewards(np.arange(60))
        for each in (design, np.pad(design, [(0, 0), (0, 100)]))
    )
    assert_allclose(wide, narrow, atol=1e-7)
