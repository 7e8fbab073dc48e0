"""Seeding of steps that have no random_state of their own."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import ExtraTreeRegressor

from skitr import OnOutcome, QLearner, compare_rules
from skitr.utils.fitting import clone_with_seed
from tests.support import make_numeric_trial

X, y = make_numeric_trial(90)
X = X.round()
RIDGE = QLearner(Ridge())


def test_compare_rules_with_target_encoder_is_reproducible():
    rules = {"encoded": make_pipeline(OnOutcome(TargetEncoder()), RIDGE)}
    first, second = (
        compare_rules(X, y, rules, outcome_model=RIDGE, n_repeats=2).table
        for _ in range(2)
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_on_outcome_seeds_target_encoder():
    first, second = (OnOutcome(TargetEncoder()).fit_transform(X, y) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("estimator", "get_output"),
    [
        (make_pipeline(TargetEncoder(), Ridge()), lambda fitted: fitted.predict(X)),
        (SelectKBest(mutual_info_regression, k=1), lambda fitted: fitted.scores_),
        (
            GridSearchCV(
                make_pipeline(Ridge()), {"ridge": [ExtraTreeRegressor()]}, cv=2
            ),
            lambda fitted: fitted.predict(X + 0.4),
        ),
    ],
    ids=["target_encoder", "score_func", "param_grid"],
)
def test_clone_with_seed_output_is_determined_by_seed(estimator, get_output):
    first, second, other = (
        get_output(clone_with_seed(estimator, seed).fit(X, y["outcome"]))
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, second)
    assert (first != other).any()
