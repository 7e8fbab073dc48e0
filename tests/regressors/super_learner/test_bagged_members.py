import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

from skitr import SuperLearner, SuperLearnerClassifier, TableEncoder
from skitr.data.regression_data import RegressionData
from skitr.regressors.super_learner.fold_fits import FoldTask
from skitr.regressors.super_learner.nesting import fit_nested_folds
from skitr.utils.parallel import Workers
from tests.regressors.super_learner.support import WEIGHTS, X, y

FOREST = RandomForestRegressor(20, max_depth=3, random_state=0)


def compute_out_of_bag_means(table, outcome):
    forest = clone(FOREST).set_params(n_estimators=50).fit(table, outcome)
    by_tree = np.array([tree.predict(table) for tree in forest.estimators_])
    for predictions, in_bag in zip(by_tree, forest.estimators_samples_, strict=True):
        predictions[in_bag] = np.nan
    return np.nanmean(by_tree, axis=0)


def test_fit_uses_out_of_bag_predictions_and_keeps_the_ordinary_forest():
    ensemble = SuperLearner([("ridge", Ridge()), ("forest", FOREST)]).fit(X, y)
    assert_allclose(ensemble.cv_predictions_[:, 1], compute_out_of_bag_means(X, y))
    fitted = ensemble.named_estimators_["forest"]
    assert fitted.get_params() == FOREST.get_params()
    assert_array_equal(fitted.predict(X), clone(FOREST).fit(X, y).predict(X))


def test_classifier_out_of_bag_probability_is_independent_of_own_label():
    forest = make_pipeline(TableEncoder(), RandomForestClassifier(20))
    labels = np.digitize(y, [12, 16])
    changed = np.where(np.arange(80) == 5, (labels + 1) % 3, labels)
    first, second = (
        SuperLearnerClassifier([("forest", forest)]).fit(X, each).cv_predictions_[:, 0]
        for each in (labels, changed)
    )
    assert_array_equal(first[5], second[5])
    assert (first != second).any()
    assert np.mean(first.argmax(axis=1) == labels) > 0.45


@pytest.mark.parametrize(
    ("cv", "groups", "weights"),
    [(KFold(2), None, None), (2, np.arange(80) // 4, None), (2, None, WEIGHTS)],
    ids=["splitter", "groups", "weights"],
)
def test_fit_refits_forest_per_fold_where_out_of_bag_is_invalid(cv, groups, weights):
    ensemble = SuperLearner([("forest", FOREST)], cv=cv).fit(X, y, weights, groups)
    params = None if weights is None else {"sample_weight": weights}
    folds = PredefinedSplit(ensemble.folds_)
    expected = cross_val_predict(FOREST, X, y, cv=folds, params=params)
    assert_allclose(ensemble.cv_predictions_[:, 0], expected)


def test_nested_inner_predictions_are_out_of_bag_without_the_outer_fold():
    fold, outcomes = np.arange(80) % 3, np.column_stack([y, X[:, 0] - y])
    members = {"ridge": Ridge(), "forest": FOREST}
    task = FoldTask(members, RegressionData(X, outcomes), fold, has_random_folds=True)
    fits = fit_nested_folds(task, [(0,), (2,)], Workers()).fits
    for k, j in [(0, 0), (2, 1)]:
        train = fold != k
        expected = compute_out_of_bag_means(X[train], outcomes[train, j])
        assert_allclose(fits.predict_out_of_fold((k,))[:, j, 1, 0], expected)
        forest = clone(FOREST).fit(X[train], outcomes[train, j])
        assert_allclose(fits.predictions[k,][:, j, 1, 0], forest.predict(X[~train]))
