"""The expected performance of an algorithm, by the size of its training set."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skitr import FixedRule, QLearner, TableEncoder, estimate_learning_curve
from skitr.datasets import make_mixture
from tests.evaluation.generalization.support import (
    LinearClassifier,
    contains_value,
    make_linear_cate_trial,
    make_mixture_arrays,
)
from tests.support import make_mixed_trial


def test_learning_curve_covers_expected_error_of_unstable_algorithm():
    error = make_mixture(delta=0).true_error
    tables = [
        estimate_learning_curve(
            LinearClassifier(),
            *make_mixture_arrays(200, 0, seed),
            train_sizes=[40, 160],
            random_state=seed,
        ).table
        for seed in range(60)
    ]
    for size, rows in pd.concat(tables).groupby("train_size"):
        X, y = make_mixture_arrays(1000 * size, 0, 99)
        samples = zip(np.split(X, 1000), np.split(y, 1000), strict=True)
        truth = np.mean([error(LinearClassifier().fit(*sample)) for sample in samples])
        assert (
            np.mean([contains_value(row, truth) for row in rows.itertuples()]) >= 0.93
        )
        assert 1 < rows["std_error"].mean() / rows["estimate"].std() < 2.2


def test_learning_curve_of_fixed_rule_matches_analytic_value_and_std_error():
    X, y = make_linear_cate_trial(400, 0, 0, group_size=2)
    table = estimate_learning_curve(
        FixedRule(1), X, y, train_sizes=0.5, n_repeats=2
    ).table
    # An AIPW score's variance is that of x plus twice that of the noise.
    assert table.loc[200, "std_error"] == pytest.approx((10 / 3 / 400) ** 0.5, rel=0.12)
    assert table.loc[200, "ci_low"] < 0 < table.loc[200, "ci_high"]


def test_learning_curve_has_no_group_leakage():
    class LeakageCheckingClassifier(ClassifierMixin, BaseEstimator):
        def fit(self, X, y, groups):
            assert len(set(groups)) == len(X) / 3 in (8, 20)
            assert set(y) == {"common", "rare"}
            self.train_groups_ = X[:, 0]
            return self

        def predict(self, X):
            assert not np.isin(X[:, 0], self.train_groups_).any()
            return np.full(len(X), "common")

    group = np.arange(120) // 3
    y = np.where(group < 2, "rare", "common")
    curve = estimate_learning_curve(
        LeakageCheckingClassifier(),
        group[:, None],
        y,
        groups=group,
        train_sizes=[8, 20],
    )
    np.testing.assert_allclose(curve.table["estimate"], 0.05)
    assert "groups" in curve.summary()


def test_curve_rises_for_three_arms_in_a_mixed_frame_with_any_jobs():
    X, y = make_mixed_trial(200)
    rule, options = QLearner(Ridge()), {"train_sizes": [6, 160], "n_repeats": 2}
    rule = make_pipeline(TableEncoder(), rule)
    table = estimate_learning_curve(rule, X, y, **options).table
    assert table["estimate"].diff().iloc[1] > 0.2
    with parallel_config("threading"):
        parallel_table = estimate_learning_curve(rule, X, y, n_jobs=2, **options).table
    pd.testing.assert_frame_equal(table, parallel_table, check_exact=True)
