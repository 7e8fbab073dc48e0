from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_regression
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from skitr import JackknifeValueScorer, QLearner, TableEncoder, TunedElasticNet
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut
from skitr.resampling.shortcuts import N_TUNING_FOLDS
from tests.rule_contract import assert_no_leakage
from tests.support import (
    assert_passes_common_checks,
    make_mixed_trial,
    predict_by_leave_one_out_refits,
)

X, y = make_regression(60, 25, n_informative=4, noise=40, random_state=0)
Z, z = (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_fit_minimizes_cv_error_and_matches_sklearn(l1_ratio):
    model = TunedElasticNet(l1_ratio, cv=KFold(3)).fit(X, y)

    def make_reference(alpha, n_rows):
        if l1_ratio:
            return ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-9)
        return Ridge(alpha * n_rows)

    errors = [
        np.mean((cross_val_predict(make_reference(alpha, 40), Z, z, cv=3) - z) ** 2)
        for alpha in model.alpha_ * np.array([1, 0.1, 0.4, 2.5, 10])
    ]
    assert np.argmin(errors) == 0
    reference = make_reference(model.alpha_, 60).fit(Z, z)
    expected = y.mean() + y.std() * reference.predict(Z)
    assert_allclose(model.predict(X), expected, atol=1e-2)


def test_predict_is_equivariant_to_units():
    expected = TunedElasticNet().fit(X, y).predict(X)
    rescaled = TunedElasticNet().fit(X * 1e5, 1e-3 * y + 7).predict(X * 1e5)
    assert_allclose(rescaled, 1e-3 * expected + 7)


def test_fit_penalty_is_invariant_to_duplicate_rows_within_groups():
    rows = np.repeat(np.arange(60), 4)
    grouped = TunedElasticNet().fit(X[rows], y[rows], groups=rows)
    assert grouped.alpha_ == pytest.approx(TunedElasticNet().fit(X, y).alpha_)
    assert TunedElasticNet().fit(X[rows], y[rows]).alpha_ < grouped.alpha_


def test_tuned_elastic_net_passes_estimator_checks():
    assert_passes_common_checks(TunedElasticNet())


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_jackknife_tunes_per_fold_without_leakage(l1_ratio):
    table, target = make_mixed_trial(40, n_arms=2)
    rule = QLearner(TunedElasticNet(l1_ratio, cv=3), "interactions")
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(table, target)
    assert (scorer.method_, scorer.n_refits_) == ("tune per fold + closed form", 0)
    assert (
        np.mean(
            scorer.recommendations_
            == predict_by_leave_one_out_refits(rule, table, target)
        )
        > 0.8
    )
    assert_no_leakage(rule, table, target, rows=[5])


def test_jackknife_of_pipeline_tunes_on_the_encoder_folds():
    table, target = make_mixed_trial(n=45)
    rule = make_pipeline(TableEncoder(), QLearner(TunedElasticNet(0, cv=2), "joint"))
    select_penalty = TunedElasticNet._select_penalty
    with patch.object(
        TunedElasticNet, "_select_penalty", autospec=True, side_effect=select_penalty
    ) as spy:
        JackknifeValueScorer(rule, n_repeats=0).fit(table, target)
    row_counts = [len(call.args[1]) for call in spy.call_args_list]
    assert sum(count < len(target) for count in row_counts) == N_TUNING_FOLDS


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_shortcut_tuning_is_independent_of_left_out_outcome(l1_ratio):
    # Tuning on the row changes its prediction, but rarely its recommended arm.
    rng, rows = np.random.default_rng(0), np.array([5])
    table, predictions = rng.normal(size=(40, 3)), []
    outcome = table[:, 0] + rng.normal(size=40)
    for value in (0, 50):
        outcome[5] = value
        model = TunedElasticNet(l1_ratio, cv=3)
        models = try_regressor_shortcut(model, table, outcome, rows)
        predictions.append(models.predict(table[rows], True))
    np.testing.assert_allclose(*predictions, atol=1e-5, equal_nan=False)


def test_fit_rejects_out_of_range_l1_ratio():
    with pytest.raises(ValueError, match="from 0 to 1"):
        TunedElasticNet(50).fit(X, y)
