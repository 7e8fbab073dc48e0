"""Rules inside scikit-learn's and mlxtend's tools, with string arms and a frame."""

import numpy as np
import pytest
from mlxtend.classifier import StackingClassifier
from mlxtend.regressor import StackingRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import (
    SelectKBest,
    SequentialFeatureSelector,
    f_regression,
)
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    LeaveOneOut,
    ParameterGrid,
    cross_val_predict,
    cross_val_score,
    learning_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skitr import (
    ArmKFold,
    FixedRule,
    JackknifeValueScorer,
    OnOutcome,
    QLearner,
    ValueSearchCV,
    compare_rules,
    value_scorer,
)
from tests.support import (
    make_mixed_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
    predict_in_new_process,
)

PIPELINE = make_pipeline(StandardScaler(), QLearner(Ridge()))
ALPHA = "qlearner__estimator__alpha"
GRID = {ALPHA: [1e6, 1.0]}


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def metadata_routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield


def compute_reference_scores(rule, X, y, cv):
    scores = []
    for train, test in cv.split(X, y):
        arms = clone(rule).fit(X.iloc[train], y[train]).predict(X.iloc[test])
        weights = (arms == y["treatment"][test]) / y["propensity"][test]
        mean = y["outcome"][train].mean()
        scores.append(mean + np.mean(weights * (y["outcome"][test] - mean)))
    return np.array(scores)


@pytest.fixture(scope="module", params=[ArmKFold(3), LeaveOneOut()], ids=repr)
def grid_reference(request):
    """X, y, a splitter, and the mean reference score of each candidate in GRID."""
    (X, y), cv = make_numeric_trial(12, n_arms=2), request.param
    rules = (clone(PIPELINE).set_params(**params) for params in ParameterGrid(GRID))
    return X, y, cv, [compute_reference_scores(rule, X, y, cv).mean() for rule in rules]


@pytest.mark.parametrize("scoring", [None, value_scorer, JackknifeValueScorer()])
def test_grid_search_matches_reference_scores(
    scoring, grid_reference, metadata_routing
):
    X, y, cv, expected = grid_reference
    search = GridSearchCV(PIPELINE, GRID, scoring=scoring, cv=cv).fit(X.to_numpy(), y)
    assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], expected)
    assert search.score(X, y) == value_scorer(search, X, y)


def test_halving_search_selects_lowest_alpha(metadata_routing):
    X, y = make_numeric_trial(240)
    grid = {ALPHA: [1e8, 1e7, 1.0, 1e6]}
    search = HalvingGridSearchCV(
        PIPELINE, grid, factor=2, cv=ArmKFold(3), random_state=0
    )
    assert search.fit(X, y).best_params_ == {ALPHA: 1.0}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_cross_validation_functions_match_reference(metadata_routing):
    X, y = make_numeric_trial(30)
    cv = ArmKFold(3)
    expected = compute_reference_scores(PIPELINE, X, y, cv)
    assert_allclose(cross_val_score(PIPELINE, X, y, cv=cv), expected)
    held_out = cross_val_predict(PIPELINE, X, y, cv=LeaveOneOut())
    assert_array_equal(held_out, predict_by_leave_one_out_refits(PIPELINE, X, y))
    _, _, test_scores = learning_curve(PIPELINE, X, y, train_sizes=[0.6, 1], cv=cv)
    assert np.isfinite(test_scores).all()
    assert_allclose(test_scores[-1], expected)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_column_transformer_pipeline_matches_reference_scores(
    sparse_threshold, metadata_routing
):
    X, y = make_mixed_trial()
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["v0", "v1", "v2"]),
        (OneHotEncoder(), ["site", "stage"]),
        sparse_threshold=sparse_threshold,
    )
    pipeline = make_pipeline(columns, QLearner(Ridge()))
    scores = cross_val_score(pipeline, X, y, cv=ArmKFold(3))
    assert_allclose(scores, compute_reference_scores(pipeline, X, y, ArmKFold(3)))
    assert scores.mean() > 0.5


def test_permutation_importance_ranks_effect_modifier_first(metadata_routing):
    X, y = make_mixed_trial(200, n_arms=2)
    rule = QLearner("linear").fit(X, y)
    importance = permutation_importance(rule, X, y, n_repeats=2, random_state=0)
    assert X.columns[importance.importances_mean.argmax()] == "v0"


def test_sequential_feature_selector_selects_effect_modifiers():
    X, y = make_numeric_trial(240, 4)
    X = X.iloc[:, ::-1]
    selector = SequentialFeatureSelector(
        QLearner("linear"), n_features_to_select=2, cv=ArmKFold(3)
    )
    assert selector.fit(X, y).get_feature_names_out().tolist() == ["v1", "v0"]


def test_mlxtend_stacking_regressor_as_outcome_model_matches_its_member():
    X, y = make_numeric_trial()
    # A linear meta-regressor on one least squares fit is the identity.
    stack = StackingRegressor([LinearRegression()], LinearRegression())
    actual, expected = (
        compare_rules(
            X, y, {"rule": PIPELINE}, outcome_model=QLearner(model), n_repeats=2
        ).table["value"]
        for model in (stack, LinearRegression())
    )
    assert_allclose(actual, expected)


def test_mlxtend_stacking_classifier_predicts_arm_probabilities():
    X, y = make_numeric_trial(binary=True)
    stack = StackingClassifier(
        [LogisticRegression()], LogisticRegression(), use_probas=True
    )
    rows = y["treatment"] == "control"
    expected = clone(stack).fit(X[rows], y["outcome"][rows]).predict_proba(X)[:, 1]
    assert_allclose(QLearner(stack).fit(X, y).predict_outcomes(X)[:, 0], expected)


def test_grid_search_tunes_on_outcome_step(metadata_routing):
    X, y = make_numeric_trial(150, 5)
    pipeline = make_pipeline(OnOutcome(SelectKBest(f_regression)), QLearner(Ridge()))
    search = GridSearchCV(pipeline, {"onoutcome__step__k": [1, 2]}, cv=ArmKFold(3))
    assert search.fit(X, y).best_params_ == {"onoutcome__step__k": 2}


def test_jackknife_of_grid_search_matches_refits():
    X, y = make_numeric_trial(12, n_arms=2)
    search = GridSearchCV(PIPELINE, GRID, cv=ArmKFold(2))
    scorer = JackknifeValueScorer(search, n_repeats=0).fit(X, y)
    assert_array_equal(
        scorer.recommendations_, predict_by_leave_one_out_refits(search, X, y)
    )


def test_fitted_estimators_unpickle_in_new_process(tmp_path):
    X, y = make_numeric_trial()
    rules = [
        FixedRule(),
        QLearner(),
        QLearner("boosting"),
        QLearner(Ridge(), "interactions"),
        make_pipeline(OnOutcome(SelectKBest(f_regression, k=2)), QLearner("linear")),
        JackknifeValueScorer(QLearner(Ridge())),
        ValueSearchCV(PIPELINE, GRID, n_repeats=1),
    ]
    fitted = [rule.fit(X, y) for rule in rules]
    fitted.append(compare_rules(X, y, {"p": PIPELINE}, n_repeats=2).best_rule)
    assert_array_equal(
        predict_in_new_process(fitted, X, tmp_path),
        [rule.predict(X) for rule in fitted],
    )
