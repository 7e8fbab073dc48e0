"""scikit-learn's cross-validation fails on unshuffled folds of rows sorted by arm."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_validate

from skitr import (
    ArmKFold,
    FixedRule,
    GainScorer,
    MultiStageRule,
    QLearner,
    Stage,
    make_stage_target,
    make_target,
    value_scorer,
)


def make_sorted_trial(n_rows, n_arms, propensity="randomized"):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(n_rows, 2)), np.arange(n_rows) * n_arms // n_rows
    outcome, cost = rng.normal(size=n_rows), {k: k for k in range(n_arms)}
    return X, make_target(outcome, arm, propensity=propensity, cost=cost)


@pytest.mark.parametrize("n_rows", [60, 140, 900, 6_000])
@pytest.mark.parametrize(
    ("n_arms", "propensity"),
    [(2, "randomized"), (2, {0: 0.5}), (3, "randomized"), (5, "randomized")],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_default_search_raises(n_rows, n_arms, propensity):
    search = GridSearchCV(FixedRule(), {"arm": [0, 1]}, cv=5)
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        search.fit(*make_sorted_trial(n_rows, n_arms, propensity))


@pytest.mark.parametrize("scoring", [None, value_scorer, GainScorer(0.5)])
def test_search_raises_if_target_is_sorted_afterwards(scoring):
    X, y = make_sorted_trial(900, 3)
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        GridSearchCV(QLearner("linear"), {}, scoring=scoring).fit(X[::-1], y[::-1])


def test_search_raises_with_stages():
    X, y = make_sorted_trial(140, 2)
    frame = pd.DataFrame({"x": X[:, 0], "arm": y["treatment"], "z": y["outcome"]})
    stages = [Stage("arm", covariates=["x"], outcome="z")]
    y = make_stage_target(frame, stages, propensity="randomized")
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        GridSearchCV(MultiStageRule(QLearner("linear")), {}).fit(frame, y)


@pytest.mark.parametrize("n_rows", [60, 90])
@pytest.mark.parametrize(
    "cv", [ArmKFold(2), KFold(shuffle=True, random_state=0), LeaveOneOut()]
)
def test_other_splitters_score_sorted_rows(cv, n_rows):
    X, y = make_sorted_trial(90, 3)
    result = cross_validate(
        FixedRule(0), X[:n_rows], y[:n_rows], cv=cv, return_train_score=True
    )
    assert np.isfinite([result["train_score"], result["test_score"]]).all()


def test_direct_score_of_slice_returns_value_or_raises():
    X, y = make_sorted_trial(300, 2)
    rule = FixedRule(1).fit(X, y)
    assert np.isfinite(rule.score(X[120:180], y[120:180]))
    with pytest.raises(ValueError, match="y is restricted"):
        rule.score(X[:60], y[:60])
