import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import FixedRule, QLearner, make_target
from skitr.datasets import make_null, make_scenario
from tests.support import ARMS, make_mixed_trial, make_numeric_trial


def solve_least_squares(design, outcome):
    return np.linalg.lstsq(design, outcome, rcond=None)[0]


@pytest.mark.parametrize("as_array", [False, True])
def test_q_learner_structures_match_ordinary_least_squares(as_array):
    X, y = make_numeric_trial()
    X = X.to_numpy() if as_array else X
    design = np.column_stack([np.ones(60), X])
    dummies = y["treatment"][:, None] == ARMS
    per_arm = [
        solve_least_squares(design[rows], y["outcome"][rows]) for rows in dummies.T
    ]
    joint = solve_least_squares(np.column_stack([dummies, X]), y["outcome"])
    expected = {
        "per_arm": design @ np.transpose(per_arm),
        "interactions": design @ np.transpose(per_arm),
        "joint": joint[:3] + design[:, 1:] @ joint[3:, None],
    }
    for structure, outcomes in expected.items():
        rule = QLearner(LinearRegression(), structure).fit(X, y)
        assert_allclose(rule.predict_outcomes(X), outcomes, atol=1e-10)
        assert len(rule.estimators_) == (3 if structure == "per_arm" else 1)


def test_q_learner_passes_lower_is_better_outcome_without_negation():
    X, y = make_numeric_trial()
    counts = np.where(y["treatment"] == "drug", 1, 5)
    y = make_target(
        counts, y["treatment"], propensity="randomized", lower_is_better=True
    )
    rule = QLearner(PoissonRegressor()).fit(X, y)
    assert set(rule.predict(X)) == {"drug"}
    assert_allclose(rule.predict_outcomes(X)[0], [5, 1, 5], rtol=1e-3)
    assert rule.score(X, y) == pytest.approx(-1)


class NaNRegressor(DummyRegressor):
    def predict(self, X):
        return np.full(len(X), np.nan)


@pytest.mark.parametrize(
    ("rule", "error_type", "message"),
    [
        (
            QLearner(structure="per-arm"),
            ValueError,
            "'per_arm', 'joint', 'interactions'",
        ),
        (QLearner("ridge"), ValueError, "'adaptive', 'boosting', 'forest'"),
        (QLearner(Ridge), TypeError, r"Pass an instance: Ridge\(\)"),
        (QLearner(QLearner()), TypeError, "must be a regressor"),
        (QLearner(LogisticRegression()), ValueError, "not binary"),
        (QLearner(Ridge()), ValueError, "'v2', 'site', 'stage'.*TableEncoder"),
        (QLearner(NaNRegressor()), ValueError, "NaNRegressor predicted NaN"),
        (
            QLearner(
                make_pipeline(
                    make_column_transformer(("passthrough", ["v0"])), Ridge()
                ),
                "joint",
            ),
            ValueError,
            "drops the columns.*remainder='passthrough'",
        ),
        (FixedRule("placebo"), ValueError, "'placebo' is not among.*'control'"),
    ],
)
def test_fit_raises_descriptive_error_for_invalid_parameters(rule, error_type, message):
    X, y = make_mixed_trial()
    with pytest.raises(error_type, match=message):
        rule.fit(X, y).predict(X)


def test_q_learner_rejects_dense_kernels_and_fits_default_on_200_000_rows():
    trial = make_scenario("lines", 200_000)
    for estimator in [
        make_pipeline(StandardScaler(), KernelRidge()),
        "gaussian_process",
    ]:
        with pytest.raises(ValueError, match="15,000 rows"):
            QLearner(estimator).fit(trial.X, trial.y)
    rule = QLearner().fit(trial.X, trial.y)
    assert make_scenario("lines", 5_000, random_state=1).regret(rule) < 0.005


@pytest.mark.parametrize("estimator", [None, "linear", "boosting"])
def test_q_learner_recommends_best_arm_under_constant_effect(estimator):
    trial = make_null("one_best", 500, n_noise=5)
    assert (
        np.mean(QLearner(estimator).fit(trial.X, trial.y).predict(trial.X) == 1) > 0.95
    )


def test_fixed_rule_selects_arm_by_inverse_propensity_weighting():
    # Confounding: arm a has the higher mean only because most healthy rows received it.
    healthy = np.repeat([1, 0], 10)
    arm = list("a" * 9 + "b" + "a" + "b" * 9)
    outcome = 10 * healthy + (np.array(arm) == "b")
    y = make_target(outcome, arm, propensity={"a": np.where(healthy, 0.9, 0.1)})
    assert FixedRule().fit(healthy[:, None], y).arm_ == "b"
    assert FixedRule("a").fit(healthy[:, None], y).predict([[0]]) == ["a"]


def test_q_learner_seeds_nested_splitter():
    X, y = make_numeric_trial()
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=KFold(3, shuffle=True))
    first, second = (QLearner(search).fit(X, y).estimators_[0] for _ in range(2))
    assert first.best_score_ == second.best_score_
    assert search.cv.random_state is None
