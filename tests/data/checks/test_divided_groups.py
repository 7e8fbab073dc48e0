"""scikit-learn's cross-validation fails where it divides the target's groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RandomizedSearchCV,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    CompositeOutcome,
    CompositeRule,
    GainScorer,
    MultiStageRule,
    QLearner,
    Stage,
    ValueSearchCV,
    make_stage_target,
    make_target,
    value_scorer,
)

N_ROWS = 200
SITES = np.array([f"site {k % 20}" for k in range(N_ROWS)])
RULE = QLearner("linear")
GRID = {"random_state": [0, 1]}


def make_site_trial(seed=0, groups=SITES):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(N_ROWS, 2)), rng.integers(2, size=N_ROWS)
    outcome, cost = rng.normal(size=N_ROWS), {0: 0, 1: 1}
    return X, make_target(outcome, arm, propensity={0: 0.5}, groups=groups, cost=cost)


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(RULE, GRID),
        GridSearchCV(RULE, GRID, scoring=value_scorer),
        GridSearchCV(RULE, GRID, scoring=GainScorer(0.5)),
        GridSearchCV(RULE, GRID, scoring={"value": value_scorer}, refit=False),
        GridSearchCV(make_pipeline(StandardScaler(), RULE), {}),
        GridSearchCV(ValueSearchCV(RULE, {}, n_repeats=1), {}),
        RandomizedSearchCV(RULE, GRID, n_iter=2),
    ],
)
def test_search_raises_if_cv_divides_groups(search):
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        search.fit(*make_site_trial())


def test_cross_val_score_raises_if_only_some_splits_divide_a_group():
    groups = np.arange(N_ROWS) // 10
    groups[160] = groups[159]
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        cross_val_score(RULE, *make_site_trial(groups=groups), cv=5)


def test_cross_val_score_raises_with_stages():
    X, y = make_site_trial()
    frame = pd.DataFrame({"x": X[:, 0], "arm": y["treatment"], "z": y["outcome"]})
    stages = [Stage("arm", covariates=["x"], outcome="z")]
    y = make_stage_target(frame, stages, propensity="randomized", groups=SITES)
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        cross_val_score(MultiStageRule(RULE), frame, y, cv=5)


def test_composite_rule_raises_only_if_cv_divides_groups():
    X, y = make_site_trial()
    outcomes = {"u": y["outcome"], "v": np.roll(y["outcome"], 1)}
    y = make_target(outcomes, y["treatment"], propensity="randomized", groups=SITES)
    rule = CompositeRule(RULE, CompositeOutcome(criterion="standardized"))
    cross_validate(rule, X, y, cv=ArmKFold(2), return_train_score=True)
    with pytest.raises(ValueError, match="cv=ArmKFold"):
        cross_val_score(rule, X, y, cv=2)


@pytest.mark.parametrize("cv", [ArmKFold(3), GroupKFold(3)])
def test_whole_groups_of_filtered_rows_are_scored(cv):
    X, y = make_site_trial()
    kept = X[:, 0] > -1
    result = cross_validate(
        RULE, X[kept], y[kept], groups=SITES[kept], cv=cv, return_train_score=True
    )
    assert np.isfinite([result["train_score"], result["test_score"]]).all()


def test_new_subjects_of_known_groups_are_scored():
    X, y = make_site_trial()
    rule = QLearner("linear").fit(X[:150], y[:150])
    for X_new, y_new in (X[150:], y[150:]), make_site_trial(seed=1):
        columns = y_new["outcome"], y_new["treatment"]
        expected = rule.score(X_new, make_target(*columns, propensity={0: 0.5}))
        assert rule.score(X_new, y_new) == pytest.approx(expected)
