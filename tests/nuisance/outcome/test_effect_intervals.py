"""QLearner's effects, and the intervals of the Bayesian outcome models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from skitr import QLearner, make_target


def simulate_trial(n=150, seed=0):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n, 2)), np.arange(n) % 3
    effects = np.column_stack([X[:, 0] + 1, np.zeros(n), -X[:, 1]])
    outcome = X[:, 0] + effects[np.arange(n), arm] + rng.normal(size=n)
    return X, np.array(["a", "b", "c"])[arm], outcome, effects


def compute_mean_width(X, outcome, arm, model="linear", **options):
    y = make_target(outcome, arm, propensity="randomized", **options)
    low, high = QLearner(model).fit(X, y).predict_effect_interval(X, reference="b")
    return (high - low).mean()


@pytest.mark.parametrize("model", [None, "boosting", "linear", "gaussian_process"])
def test_predict_effect_interval_covers_effects_in_outcome_units_and_sign(model):
    X, arm, outcome, effects = simulate_trial()
    y = make_target(
        50 + 100 * outcome, arm, propensity="randomized", lower_is_better=True
    )
    rule = QLearner(model).fit(X, y)
    low, high = rule.predict_effect_interval(X, reference="b")
    assert_allclose((low + high) / 2, rule.predict_effects(X, reference="b"), atol=1e-9)
    assert not np.any([low[:, 1], high[:, 1]])
    assert np.mean((low <= 100 * effects) & (100 * effects <= high)) > 0.9
    assert (high - low)[:, [0, 2]].mean() < 200
    narrow = rule.predict_effect_interval(X, reference="b", level=0.5)
    assert_allclose(narrow[1] - narrow[0], (high - low) * 0.677 / 1.984, rtol=0.01)


@pytest.mark.parametrize("name", ["linear", "gaussian_process"])
def test_compute_effect_variance_matches_dense_posterior(name):
    X, arm, outcome, _ = simulate_trial(30)
    y = make_target(outcome, arm, propensity="randomized")
    model = QLearner(name).fit(X, y)._model
    Z = model._encode_table(X)
    if name == "linear":
        design = np.column_stack([np.ones(30), Z / np.sqrt(2)])
        shared, specific = (
            design * v @ design.T for v in (model._shared, model._specific)
        )
    else:
        shared, specific = (
            k.compute_kernel(Z, Z) for k in (model.shared, model.specific)
        )
    # The joint prior of every row under every arm, in blocks by arm.
    prior = np.kron(np.ones((3, 3)), shared) + np.kron(np.eye(3), specific)
    observed = 30 * (np.arange(30) % 3) + np.arange(30)
    covariance = prior[np.ix_(observed, observed)] + model._noise * np.eye(30)
    posterior = prior - prior[:, observed] @ np.linalg.solve(
        covariance, prior[observed]
    )
    contrasts = np.kron(np.eye(3) - [0, 1, 0], np.eye(30))
    expected = (contrasts @ posterior @ contrasts.T).diagonal().reshape(3, 30).T
    assert_allclose(model.compute_effect_variance(Z, 1), expected, atol=1e-9)


def test_predict_effect_interval_ignores_rows_duplicated_within_groups():
    X, arm, outcome, _ = simulate_trial()
    rows = np.arange(150).repeat(4)
    width = compute_mean_width(X[rows], outcome[rows], arm[rows], groups=rows)
    assert width == pytest.approx(compute_mean_width(X, outcome, arm), rel=0.1)


@pytest.mark.parametrize("model", [None, "linear"])
def test_predict_effect_interval_widens_with_unequal_weights(model):
    X, arm, outcome, _ = simulate_trial(300)
    # A quarter of the rows hold nearly all the weight.
    weights = np.repeat([1_000.0, 1], [75, 225])
    weighted = compute_mean_width(X, outcome, arm, model, sample_weight=weights)
    assert 1.5 < weighted / compute_mean_width(X, outcome, arm, model) < 3


def test_predict_effect_interval_of_binary_outcome_is_within_risk_differences():
    X, arm, outcome, _ = simulate_trial(24)
    rule = QLearner().fit(X, make_target(outcome > 0.5, arm, propensity="randomized"))
    low, high = rule.predict_effect_interval(X, reference="b", level=0.9999)
    assert (low.min(), high.max()) == (-1, 1)


def test_predict_effect_interval_rejects_invalid_arguments_and_supplied_model():
    X, arm, outcome, _ = simulate_trial(30)
    y = make_target(outcome, arm, propensity="randomized")
    rule, supplied = QLearner("linear").fit(X, y), QLearner(Ridge()).fit(X, y)
    with pytest.raises(ValueError, match=r"reference must be one of .* got 1"):
        rule.predict_effect_interval(X, reference=1)
    with pytest.raises(ValueError, match="level"):
        rule.predict_effect_interval(X, reference="a", level=95)
    with pytest.raises(TypeError, match=r"with a posterior.* got Ridge\(\)"):
        supplied.predict_effect_interval(X, reference="a")
    outcomes = supplied.predict_outcomes(X)
    assert_allclose(
        supplied.predict_effects(X, reference="c"), outcomes - outcomes[:, 2:]
    )
