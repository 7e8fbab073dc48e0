"""Stacking weights, compared with R's SuperLearner and with a grid search."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline

from skitr import SuperLearner, SuperLearnerClassifier
from skitr.regressors.super_learner.normalized_members import make_logistic_regression
from skitr.regressors.super_learner.weights import Combiner

ORACLES = Path(__file__).parents[1] / "oracles"
R_METHODS = {
    "NNLS": "nnls",
    "CC_LS": "convex",
    "CC_nloglik": "log_loss",
    "NNloglik": "nonnegative_log_loss",
}


@pytest.mark.parametrize(
    "case",
    pd.read_csv(ORACLES / "super_learner_results.csv").to_dict("records"),
    ids=lambda case: f"{case['outcome']}-{case['method']}-{case['weighted']}",
)
def test_weights_risks_and_predictions_match_r_super_learner(case):
    data = pd.read_csv(ORACLES / "super_learner_data.csv")
    learner_class, mean, glm = SuperLearner, DummyRegressor(), LinearRegression()
    if case["outcome"] == "class":
        glm = make_logistic_regression(1e-12, tol=1e-10)
        learner_class, mean = SuperLearnerClassifier, DummyClassifier()
    members = [("mean", mean)] + [
        (
            names,
            make_pipeline(make_column_transformer(("passthrough", list(names))), glm),
        )
        for names in ("ab", "cd")
    ]
    model = learner_class([*members, ("all", glm)], method=R_METHODS[case["method"]])
    model.set_params(cv=PredefinedSplit(data["fold"]))
    covariates = data[list("abcd")]
    model.fit(
        covariates, data[case["outcome"]], data["weight"] if case["weighted"] else None
    )

    def get_r_values(prefix):
        return [value for key, value in case.items() if key[:-1] == prefix]

    assert_allclose(model.weights_, get_r_values("weight"), atol=1e-4)
    # R's convex log-loss method reports the deviance, which is twice the total loss.
    factor = 2 * len(data) if case["method"] == "CC_nloglik" else 1
    assert_allclose(factor * model.cv_risk_, get_r_values("risk"), rtol=1e-6)
    fitted = getattr(model, "predict_proba", model.predict)(covariates[:3])
    assert_allclose(fitted.reshape(3, -1)[:, -1], get_r_values("fitted"), atol=1e-4)


@given(
    seed=st.integers(0, 9999), n=st.integers(2, 30), has_outlier_member=st.booleans()
)
def test_convex_weights_are_optimal_over_simplex_grid(seed, n, has_outlier_member):
    rng = np.random.default_rng(seed)
    targets = rng.normal(size=(n, 1))
    predictions = (targets + rng.normal(size=(n, 3)))[:, [0, 1, 2, 2]]
    predictions[:, 0] *= 1e9 if has_outlier_member else 1
    weights = Combiner("convex").solve_weights(
        predictions[:, :, None], targets, None, np.ones(4, bool)
    )
    grid = np.array([(a, b, 20 - a - b, 0) for a in range(21) for b in range(21 - a)])
    risks = ((predictions @ np.vstack([weights, grid / 20]).T - targets) ** 2).mean(
        axis=0
    )
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert risks[0] <= risks[1:].min() + 1e-9
