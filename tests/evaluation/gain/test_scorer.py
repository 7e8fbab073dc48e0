import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    BudgetedRule,
    GainScorer,
    QLearner,
    ValueSearchCV,
)
from tests.budget_support import solve_allocation_lp
from tests.evaluation.gain.support import (
    COST,
    LINEAR,
    ZERO_MODEL,
    compute_ipw_scores,
    make_cost_trial,
)
from tests.support import make_numeric_trial, replace_target_outcome


def test_gain_scorer_unwraps_fitted_meta_estimators():
    X, y = make_cost_trial()
    test_data = make_cost_trial(seed=1)
    expected = GainScorer(0.5)(QLearner(LinearRegression()).fit(X, y), *test_data)
    budgeted = BudgetedRule(make_pipeline(StandardScaler(), LINEAR), budget=2)
    for rule in [
        make_pipeline("passthrough", StandardScaler(), budgeted),
        GridSearchCV(LINEAR, {}, cv=ArmKFold(2)),
        ValueSearchCV(LINEAR, {}, n_repeats=1, outcome_model=ZERO_MODEL),
    ]:
        assert GainScorer(0.5)(rule.fit(X, y), *test_data) == pytest.approx(expected)


@pytest.mark.parametrize("routing", [False, True])
def test_gain_scorer_in_grid_search_matches_reference_loop(routing):
    X, y = make_cost_trial()
    cv, costs = ArmKFold(2), np.tile([0.0, 1, 3], (75, 1))
    search = GridSearchCV(
        QLearner(Ridge()),
        {"estimator__alpha": [1e6, 1]},
        cv=cv,
        scoring=GainScorer(0.5),
    )
    with config_context(enable_metadata_routing=routing):
        search.fit(X, y)
    expected = []
    for train, test in cv.split(X, y):
        rule = QLearner(Ridge()).fit(X.iloc[train], y[train])
        predicted, fold = rule.predict_outcomes(X.iloc[test]), y[test]
        weights = compute_ipw_scores(replace_target_outcome(fold, 1))
        rewards = predicted + weights * (fold["outcome"][:, None] - predicted)
        fractions = solve_allocation_lp(predicted, costs, 0.5 * 75)
        expected.append((fractions * rewards).sum() / 75 - rewards[:, 0].mean())
    assert search.best_params_ == {"estimator__alpha": 1}
    assert search.best_score_ == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("area", [False, True])
def test_gain_scorer_is_finite_on_single_rows_above_budget(area):
    X, y = make_cost_trial(18, cost=COST | {"control": np.linspace(0, 0.8, 18)})
    scorer = GainScorer(0.5, area=area)
    scores = cross_val_score(LINEAR, X, y, cv=LeaveOneOut(), scoring=scorer)
    assert np.isfinite(scores).all()
    assert scores.any()


def test_gain_scorer_makes_grid_search_raise_if_target_has_no_costs():
    grid = {"estimator__alpha": [1, 10]}
    search = GridSearchCV(QLearner(Ridge()), grid, scoring=GainScorer(1.0))
    with pytest.raises(ValueError, match="GainScorer needs costs"):
        search.fit(*make_numeric_trial())
