import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import FixedRule, QLearner, ValueSearchCV, compare_rules
from skitr.datasets import make_scenario
from tests.rule_contract import assert_no_leakage
from tests.support import (
    ARMS,
    compute_reference_hajek_estimate,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
)

RIDGE = QLearner(Ridge())
GRID = {"estimator__alpha": [1e6, 1.0]}
CANDIDATES = {f"{a}": QLearner(Ridge(a)) for a in GRID["estimator__alpha"]}


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_value_search_crossfit_scores_match_compare_rules(lower_is_better):
    X, y = make_numeric_trial(lower_is_better=lower_is_better)
    search = ValueSearchCV(RIDGE, GRID).fit(X, y)
    results = pd.DataFrame(search.cv_results_)
    options = {"outcome_model": QLearner("linear"), "n_repeats": search.n_repeats}
    table = compare_rules(X, y, CANDIDATES, **options).table
    columns = ["value", "std_error"]
    assert_allclose(results[columns], table.loc[list(CANDIDATES), columns])
    assert_allclose(
        results["mean_test_score"], (-1) ** lower_is_better * results["value"]
    )
    assert results["rank_test_score"].tolist() == [2, 1]
    assert results["param_estimator__alpha"].tolist() == [1e6, 1]
    assert (search.best_index_, search.best_params_) == (1, {"estimator__alpha": 1})
    assert_array_equal(search.predict(X), clone(RIDGE).fit(X, y).predict(X))


def test_value_search_jackknife_scores_match_reference_formulas():
    X, y = make_numeric_trial(30)
    results = ValueSearchCV(RIDGE, GRID, method="jackknife").fit(X, y).cv_results_
    arms = [predict_by_leave_one_out_refits(r, X, y) for r in CANDIDATES.values()]
    expected = [compute_reference_hajek_estimate(y, each)[::2] for each in arms]
    assert_allclose(np.transpose([results["value"], results["std_error"]]), expected)


def test_value_search_tunes_pipeline_steps_without_fitting_grid_values():
    trial = make_scenario("lines", 200)
    models = [Ridge(), KernelRidge(kernel="poly", degree=2)]
    pipeline = make_pipeline(StandardScaler(), RIDGE)
    search = ValueSearchCV(pipeline, {"qlearner__estimator": models}, n_repeats=2)
    assert search.fit(trial.X, trial.y).best_index_ == 1
    assert not any(hasattr(model, "n_features_in_") for model in models)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"param_grid": {"alpha": [1]}}, ValueError, "Invalid parameter 'alpha'"),
        ({"param_grid": []}, ValueError, "param_grid is empty"),
        ({"method": "loo"}, ValueError, "'crossfit', 'jackknife'"),
        ({"n_repeats": 0}, ValueError, "n_repeats"),
        ({"outcome_model": Ridge()}, TypeError, "must be a QLearner"),
    ],
)
def test_value_search_rejects_invalid_parameters(options, error_type, message):
    with pytest.raises(error_type, match=message):
        ValueSearchCV(RIDGE, GRID).set_params(**options).fit(*make_numeric_trial())


def test_value_search_selection_has_no_outcome_leakage():
    # An extreme outcome would decide the selected arm if its row were in the search.
    search = ValueSearchCV(FixedRule(), {"arm": ARMS.tolist()}, method="jackknife")
    assert_no_leakage(search, *make_numeric_trial(30))
