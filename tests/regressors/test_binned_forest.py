import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from skitr import SuperLearner
from skitr.regressors.binned_forest import trees
from skitr.regressors.binned_forest.regressor import BinnedForest
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut

X, y = make_friedman1(600, 6, noise=1, random_state=0)


@pytest.mark.parametrize(("n_rows", "max_weight"), [(40, 1), (3_000, 1), (3_000, 3)])
def test_grow_forest_matches_scikit_learn_tree_on_one_feature(n_rows, max_weight):
    rng = np.random.default_rng(0)
    bins = rng.integers(trees.N_BINS, size=(n_rows, 1), dtype=np.uint8)
    outcome, weights = rng.normal(size=n_rows), rng.uniform(1, max_weight, n_rows)
    sample = trees.TrainingSet(bins, weights, weights * outcome)
    forest, _ = trees.grow_forest(sample, 2, trees.TreeSettings(n_rows, 1, 64, 3), 0)
    tree = DecisionTreeRegressor(min_samples_leaf=3).fit(bins, outcome, weights)
    predicted = trees.predict_forest(forest, bins.T)
    assert_allclose(predicted, tree.predict(bins), atol=1e-12)


def test_grow_forest_predicts_leaf_means_within_the_size_limits():
    rng = np.random.default_rng(0)
    bins = rng.integers(trees.N_BINS, size=(2_000, 4), dtype=np.uint8)
    outcome = rng.normal(size=len(bins))
    sample = trees.TrainingSet(bins, np.ones(len(bins)), outcome)
    forest, _ = trees.grow_forest(sample, 1, trees.TreeSettings(2_000, 2, 64, 3), 0)
    predicted = trees.predict_forest(forest, bins.T)
    means, leaf, sizes = np.unique(predicted, return_inverse=True, return_counts=True)
    assert len(means) == 64
    assert sizes.min() >= 3
    assert_allclose(means, np.bincount(leaf, outcome) / sizes)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_one_unsampled_tree_matches_scikit_learn(is_weighted):
    table = X.round(1)
    weights = np.random.default_rng(0).uniform(1, 1.1, len(y)) if is_weighted else None
    options = {"subsample": 1, "feature_fraction_bynode": 1, "min_child_samples": 4}
    forest = BinnedForest(1, num_leaves=12, **options).fit(table, y, weights)
    tree = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=4)
    assert_allclose(forest.predict(table), tree.fit(table, y, weights).predict(table))


def test_out_of_bag_and_test_errors_match_scikit_learn():
    forests = [
        BinnedForest(60, feature_fraction_bynode=0.5, oob_score=True, random_state=0),
        RandomForestRegressor(
            60, max_features=0.5, min_samples_leaf=5, oob_score=True, random_state=0
        ),
    ]
    errors = []
    for forest in forests:
        predicted = forest.fit(X[:300], y[:300]).predict(X[300:])
        residuals = np.append(forest.oob_prediction_, predicted) - y
        errors.append(np.square(residuals).reshape(2, -1).mean(axis=1))
    assert_allclose(*errors, rtol=0.1)


@pytest.mark.parametrize("outlier", [0.0, 1e9])
def test_held_out_predictions_are_independent_of_own_outcome(outlier):
    table, rows, results = X[:60], np.array([3, 4]), []
    for outcome in y[:60], np.where(np.arange(60) == 3, outlier, y[:60]):
        ensemble = SuperLearner([("forest", BinnedForest())]).fit(table, outcome)
        models = try_regressor_shortcut(ensemble.estimators_[0], table, outcome, rows)
        left_out = models.predict(table[rows], True)[:, 0]
        results.append([ensemble.cv_predictions_[rows, 0], left_out])
    original, changed = np.array(results)
    assert_allclose(changed[:, 0], original[:, 0])
    assert (np.abs(changed[:, 1] - original[:, 1]) > 1e-3).all()


def test_leave_one_out_shortcut_approximates_refits():
    table, outcome, rows = X[:40], y[:40], np.arange(10)
    forest = BinnedForest(2000, min_child_samples=3, random_state=0)
    models = try_regressor_shortcut(forest.fit(table, outcome), table, outcome, rows)
    predicted = models.predict(table[rows], True)[:, 0]
    refits = [
        forest.fit(np.delete(table, i, 0), np.delete(outcome, i)).predict(table[[i]])[0]
        for i in rows
    ]
    assert_allclose(predicted, refits, atol=0.1 * outcome.std())


@pytest.mark.parametrize(
    "params", [{"n_estimators": 0}, {"num_leaves": 257}, {"subsample": 1.5}]
)
def test_fit_rejects_invalid_parameters(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
        BinnedForest(**params).fit(X, y)
