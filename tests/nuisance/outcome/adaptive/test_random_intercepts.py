"""The variance of the groups' intercepts, and its effect on the default model."""

import numpy as np
import pytest

from skitr import QLearner, make_target
from skitr.nuisance.outcome.adaptive import random_intercepts
from skitr.nuisance.outcome.adaptive.random_intercepts import RandomIntercepts


@pytest.mark.parametrize("variance", [0, 0.5, 4])
def test_update_variance_recovers_simulated_variance(variance):
    rng, groups = np.random.default_rng(0), np.arange(20_000) // 5
    residuals = rng.normal(rng.normal(0, np.sqrt(variance), 4_000)[groups])
    intercepts = RandomIntercepts(groups)
    intercepts.update_variance(residuals, np.ones(20_000))
    expected = variance / (1 + 5 * variance)
    assert intercepts.shrinkage == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("groups", [None, np.arange(9), np.zeros(9, dtype=int)])
def test_random_intercepts_are_absent_without_several_groups_of_several_rows(groups):
    assert not RandomIntercepts(groups)


@pytest.mark.parametrize("noise_sd", [0, 1])
def test_adaptive_model_does_not_fit_group_intercepts_with_group_covariates(noise_sd):
    rng, groups = np.random.default_rng(0), np.arange(600) // 20
    X, outcome = rng.normal(size=(30, 4))[groups], rng.normal(size=30)[groups]
    y = make_target(
        rng.normal(outcome, noise_sd),
        groups % 2,
        propensity="randomized",
        groups=groups,
    )
    predicted = QLearner().fit(X, y).predict_outcomes(rng.normal(size=(200, 4)))
    assert predicted.std(axis=0).max() < 0.3


def test_design_effect_counts_groups_too_many_for_random_intercepts(monkeypatch):
    monkeypatch.setattr(random_intercepts, "_MAX_GROUPS", 10)
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    X, outcome = rng.normal(size=(200, 1)), rng.normal(size=40)[groups]
    y = make_target(outcome, groups % 2, propensity="randomized", groups=groups)
    sandwich = QLearner().fit(X, y)._model.sandwich
    assert sandwich.design_effects[0, 1] == pytest.approx(5, rel=0.2)
