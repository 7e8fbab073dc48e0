import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor

from skitr import JackknifeValueScorer, QLearner, ReinforcementLearningTrees
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut
from tests.regressors.reinforcement_trees.support import draw_normal
from tests.rule_contract import RuleContract, assert_no_leakage
from tests.support import (
    assert_passes_common_checks,
    make_mixed_trial,
    make_numeric_trial,
)


def get_split_columns(tree):
    return set(tree.columns[tree.coefficients * (tree.left > 0)[:, None] != 0])


def test_rlt_passes_estimator_checks():
    assert_passes_common_checks(ReinforcementLearningTrees(5), min_passed=48)


class TestQLearnerRuleContract(RuleContract):
    rule = QLearner(ReinforcementLearningTrees(30, max_combined=2))


def test_rlt_has_lower_mse_than_random_forest_on_sparse_interaction():
    X, noise = draw_normal(1300, 100), draw_normal(300, 1, seed=1)[:, 0]
    mean = 2 * X[:, 17] * X[:, 60]
    trees = ReinforcementLearningTrees(20)
    forest = RandomForestRegressor(40, min_samples_leaf=3, random_state=0)
    rlt_mse, forest_mse = (
        np.mean((m.fit(X[:300], mean[:300] + noise).predict(X[300:]) - mean[300:]) ** 2)
        for m in (trees, forest)
    )
    assert rlt_mse < 0.6 * forest_mse
    assert set(np.argsort(trees.feature_importances_)[-2:]) == {17, 60}


def test_max_combined_reduces_mse_on_oblique_step_with_unscaled_features():
    X = draw_normal(2300, 5) * [1, 1000, 1, 1, 1]
    y = np.sign(X[:, 0] - X[:, 1] / 1000)
    forests = [ReinforcementLearningTrees(20, max_combined=k) for k in (1, 2)]
    single_column_mse, combined_mse = (
        np.mean((forest.fit(X[:300], y[:300]).predict(X[300:]) - y[300:]) ** 2)
        for forest in forests
    )
    assert combined_mse < 0.7 * single_column_mse


def test_fit_excludes_binary_columns_from_linear_combinations():
    X = draw_normal(200, 3)
    X[:, 0] = X[:, 0] > 0
    forest = ReinforcementLearningTrees(10, max_combined=3, muting=0)
    forest.fit(X, X @ [2, 1, 1])
    combined = np.vstack(
        [t.columns[t.coefficients[:, 1] != 0, :2] for t in forest._model]
    )
    assert set(combined.ravel()) == {1, 2}
    assert forest.feature_importances_[0] > 0.1


@pytest.mark.parametrize(
    ("last_name", "options", "expected"),
    [
        ("z", {"muting": 0}, set(range(8))),
        ("z", {}, {0, 1}),
        ("z", {"protected": ["d", -1]}, {0, 1, 3, 7}),
        ("z", {"protected": "z"}, {0, 1, 7}),
        ("arm=drug", {}, {0, 1, 7}),
    ],
)
def test_fit_excludes_muted_columns_from_splits(last_name, options, expected):
    X = pd.DataFrame(draw_normal(300, 8), columns=[*"abcdefg", last_name])
    # The encoder drops the constant column, so indices in X and in the trees differ.
    X.insert(0, "constant", 1)
    y = 3 * X["a"] + 2 * X["b"] + draw_normal(300, 1, seed=1)[:, 0]
    forest = ReinforcementLearningTrees(5, **{"muting": 0.9} | options).fit(X, y)
    assert set().union(*map(get_split_columns, forest._model)) == expected


def test_feature_importances_are_aggregated_by_input_column():
    X, _ = make_mixed_trial(200)
    y = 3 * (X["site"] == "north") + 2 * X["v2"].isna()
    forest = ReinforcementLearningTrees(10).fit(X, y)
    importances = pd.Series(forest.feature_importances_, X.columns)
    assert importances.nlargest(2).index.tolist() == ["site", "v2"]
    assert (importances["constant"], importances.sum()) == (0, pytest.approx(1))
    assert not forest.fit(X, 0 * y).feature_importances_.any()


def test_fit_depends_on_seed_but_not_n_jobs_scale_backend_or_pickling():
    X, y = make_mixed_trial()
    y = y["outcome"]
    forest = ReinforcementLearningTrees(6, max_combined=2)
    expected = clone(forest).fit(X, y).predict(X)
    parallel = clone(forest).set_params(n_jobs=2).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(parallel)).predict(X), expected)
    frame = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    rescaled = forest.fit(frame, 5e6 - 1000 * y).predict(frame)
    assert_allclose((5e6 - rescaled) / 1000, expected, atol=1e-9)
    assert (forest.set_params(random_state=1).fit(X, y).predict(X) != expected).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_estimators": 0}, "n_estimators must be a whole number"),
        ({"max_combined": 1.5}, "max_combined must be a whole number"),
        ({"muting": 1}, r"fraction in \[0, 1\)"),
        ({"muting": "strong"}, "'aggressive', 'moderate'"),
        ({"protected": ["age"]}, "got 'age'. X has no names"),
        ({"protected": [3]}, "indices 0 to 2"),
        ({"protected": [True, False, True]}, "got True"),
    ],
)
def test_fit_rejects_invalid_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        ReinforcementLearningTrees(**options).fit(np.eye(3), [1, 2, 3])


def test_out_of_bag_predictions_match_refit_distribution():
    # min_samples_split is 3 at 21 rows, and 2 in a refit on 20 rows.
    X, rows = draw_normal(21, 2), np.array([0, 5, 9])
    y = X[:, 0] + draw_normal(21, 1, seed=1)[:, 0]
    forest = ReinforcementLearningTrees(1).fit(X, y).set_params(n_estimators=1000)
    out_of_bag = try_regressor_shortcut(forest, X, y, rows).predict(X, False)
    for row, predicted in zip(rows, out_of_bag, strict=True):
        refit = clone(forest).fit(np.delete(X, row, axis=0), np.delete(y, row))
        Z = refit._encode_features(X)
        tree_std = np.std([tree.predict(Z) for tree in refit._model], axis=0)
        z = (predicted - refit.predict(X)) / (tree_std * np.sqrt(2 / 1000))
        assert np.abs(z).max() < 4


def test_out_of_bag_predictions_are_independent_of_held_out_outcome():
    X, y = make_mixed_trial(80)
    rows, predictions = np.array([3, 4]), []
    for outcome in y["outcome"], np.where(np.arange(80) == 3, 1e12, y["outcome"]):
        forest = ReinforcementLearningTrees(8, max_combined=2).fit(X, outcome)
        models = try_regressor_shortcut(forest, X, outcome, rows)
        predictions.append(models.predict(X, False))
    assert_array_equal(predictions[0][0], predictions[1][0])
    assert np.abs(predictions[0][1] - predictions[1][1]).max() > 1


@pytest.mark.parametrize("structure", ["joint", "interactions"])
def test_out_of_bag_shortcut_has_no_leakage_with_arm_indicator_columns(structure):
    rule = QLearner(ReinforcementLearningTrees(10, max_combined=2), structure)
    X, y = make_mixed_trial(60)
    assert_no_leakage(rule, X, y)
    assert JackknifeValueScorer(rule, n_repeats=0).fit(X, y).method_ == "out of bag"


def test_joint_qlearner_protects_arm_columns_for_array_and_dataframe():
    X, y = make_numeric_trial(120, 12)
    rule = QLearner(ReinforcementLearningTrees(3, muting=0.8), "joint")
    expected = rule.fit(X, y).decision_function(X)
    assert_array_equal(
        rule.fit(X.to_numpy(), y).decision_function(X.to_numpy()), expected
    )
