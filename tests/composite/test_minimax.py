"""Minimax weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge

from skitr import (
    CompositeOutcome,
    cross_validate_composite,
)
from tests.composite.trial_support import (
    ARM,
    MINIMAX,
    RIDGE,
    RULE,
    TABLE,
    X,
    Y,
    make_tradeoff_trial,
    make_trial_target,
)
from tests.support import (
    compute_reference_hajek_estimate,
    predict_by_leave_one_out_refits,
    predict_in_new_process,
)


@pytest.mark.parametrize("percentiles", ["lattice", "observed"])
def test_minimax_search_results_equal_leave_one_out_refit_values(percentiles):
    table, outcomes, arm = make_tradeoff_trial(60)
    outcomes["safety"] *= -10
    y = make_trial_target(outcomes, arm, lower_is_better="safety")
    composite = clone(MINIMAX).set_params(percentiles=percentiles).fit(table, y)
    results = composite.search_results_
    is_selected = np.isclose(results["weight"], composite.standardized_weights_).all(
        axis=1
    )
    minimum = results["percentile"].min(axis=1)
    assert minimum[is_selected].iloc[0] == minimum.max()

    arms = predict_by_leave_one_out_refits(
        RIDGE, table, make_trial_target(composite.combine(y), arm)
    )
    values = [
        compute_reference_hajek_estimate(make_trial_target(outcomes[name], arm), arms)[
            0
        ]
        for name in outcomes
    ]
    assert_allclose(results["value"][is_selected].iloc[0], values, atol=1e-7)
    if percentiles == "observed":
        expected = [
            stats.percentileofscore(sign * outcomes[name], sign * value) / 100
            for name, value, sign in zip(outcomes, values, [1, -1], strict=True)
        ]
        assert_allclose(
            results["percentile"][is_selected].iloc[0], expected, atol=1 / 60
        )


def test_minimax_refit_does_not_change_results_of_linear_learner():
    combined, refitted = (
        clone(MINIMAX).set_params(refit=refit).fit(X, Y) for refit in (False, True)
    )
    pd.testing.assert_frame_equal(combined.search_results_, refitted.search_results_)


def test_minimax_raw_lattice_applies_to_unscaled_weights():
    composite = (
        clone(MINIMAX)
        .set_params(lattice="raw")
        .fit(X, make_trial_target(TABLE * [10, 1], ARM))
    )
    assert_allclose(50 * composite.weights_, np.round(50 * composite.weights_))
    assert 0 < composite.weights_[0] < 0.25


def test_minimax_gives_zero_weight_to_noise_outcome():
    noisy = make_trial_target(
        TABLE.assign(noise=np.random.default_rng(1).normal(50, 1, 300)), ARM
    )
    rule = clone(RULE).fit(X, noisy)
    assert rule.weights_[2] == 0
    assert_array_equal(rule.predict(X), clone(RULE).fit(X, Y).predict(X))


def test_minimax_balances_weights_between_unequal_outcome_clusters():
    noise = np.random.default_rng(2).normal(size=(300, 10))
    outcomes = pd.DataFrame(np.repeat(TABLE, [8, 2], axis=1) + noise / 2)
    weights = (
        clone(MINIMAX).fit(X, make_trial_target(outcomes, ARM)).standardized_weights_
    )
    assert 0.35 < weights[8:].sum() < 0.65


class SiteLeakageDetector(Ridge):
    def fit(self, table, outcome):
        self.sites_ = set(table["site"])
        return super().fit(table, outcome)

    def predict(self, table):
        assert not self.sites_ & set(table["site"])
        return super().predict(table)


@pytest.mark.parametrize("criterion", ["minimax", "r2"])
def test_cross_validate_composite_has_no_group_leakage(criterion):
    table, outcomes, arm = make_tradeoff_trial(48)
    table["site"] = np.arange(48) // 8
    composite = CompositeOutcome(SiteLeakageDetector(), criterion=criterion)
    y = make_trial_target(outcomes, arm, groups=table["site"])
    assert len(cross_validate_composite(composite, table, y).fold_weights) == 6


def test_minimax_predictions_match_across_n_jobs_and_pickling(tmp_path):
    composite, rule = clone(MINIMAX).fit(X, Y), clone(RULE).fit(X, Y)
    assert_allclose(
        composite.predict(X), Ridge().fit(X, composite.combine(Y)).predict(X)
    )
    assert_array_equal(
        clone(MINIMAX).set_params(n_jobs=2).fit(X, Y).weights_, rule.weights_
    )
    loaded = predict_in_new_process([composite, rule], X, tmp_path)
    assert_array_equal(loaded[0], composite.predict(X))
    assert_array_equal(loaded[1], rule.predict(X))
