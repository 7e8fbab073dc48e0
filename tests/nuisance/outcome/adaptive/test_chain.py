"""The chain's updates and stationary distribution, against brute-force references."""

from collections import Counter
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skitr.nuisance.outcome.adaptive import sampler, terms
from skitr.nuisance.outcome.adaptive.chain import Chain
from skitr.nuisance.outcome.adaptive.noise import NoiseModel
from skitr.nuisance.outcome.adaptive.posterior import combine_sweeps
from skitr.nuisance.outcome.adaptive.responses import LogisticResponse, RobustResponse
from skitr.nuisance.outcome.adaptive.terms import ARM, META, N_FACTORS, VARIANCE


def make_chain(
    n, p, n_arms, seed, binary=False, signal=1.0, weight_spread=0.0, groups=None
):
    rng = np.random.default_rng(seed)
    Zt, arm = rng.normal(size=(p, n)), np.sort(np.arange(n) % n_arms)
    outcome = signal * (Zt[0] ** 2 + 2 * (arm == 1) * (Zt[-1] > 0)) + rng.normal(size=n)
    outcome += 0 if groups is None else 3 * np.cos(groups)
    weights = np.exp(weight_spread * np.cos(np.arange(n)))
    response = (
        LogisticResponse(outcome > 1, weights, None)
        if binary
        else RobustResponse(outcome, weights, None, NoiseModel(Zt, arm))
    )
    offsets = np.searchsorted(arm, np.arange(n_arms + 1))
    covariates = np.vstack([Zt, np.zeros((terms.N_INDICES, n))])
    features = np.vstack([np.ones(n), Zt])
    chain = Chain(covariates, features, offsets, response, rng, groups=groups)
    chain.update_relevance()
    return chain, arm, response


def compute_term_column(chain, term, arm):
    """Return a term's values, standardized within its arms and 0 outside them."""
    values = np.empty(len(arm))
    terms.evaluate_term(term, chain._data.Zt, chain.knots, 0, values, values.copy())
    applies = (term[META, ARM] == arm) | (term[META, ARM] == terms.ALL_ARMS)
    values -= values[applies].mean()
    return applies * values / np.sqrt(max(values[applies].var(), 0.5))


def compute_prior_covariance(chain, arm, model_terms):
    """Return the dense prior covariance matrix of the rows' means."""
    features, variances = chain._data.features.T, chain._linear._variances
    covariance = (features * variances[-1]) @ features.T
    covariance += (features * variances[arm]) @ features.T * (arm[:, None] == arm)
    for term in model_terms:
        column = compute_term_column(chain, term, arm)
        variance = chain._prior.variances[term[META, VARIANCE]]
        covariance += variance * np.outer(column, column)
    return covariance


def iter_states(chain, outcome, n_states):
    """Yield the terms every 20 steps, with the linear component fixed."""
    rng, n_terms = np.random.default_rng(1), chain._n_terms
    rss = outcome @ chain._data.residuals + chain._linear.rss_offset
    trace = sampler.allocate_trace(0, 1, rng)
    state = chain._data, chain._fit, chain._prior, chain._relevance
    for _ in range(n_states):
        draws = rng.random((20, sampler.N_DRAWS))
        n_terms = sampler.run_steps(*state, n_terms, rss, draws, trace)[0]
        yield chain._fit.terms[:n_terms]


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(1, 4), st.booleans())
def test_run_sweep_fitted_values_match_dense_regression(seed, n_arms, p, binary):
    chain, arm, response = make_chain(
        60, p, n_arms, seed, binary, weight_spread=seed % 2
    )
    chain.initialize_indices()
    chain.run_sweep(3)
    if seed % 3 == 0:
        chain.simplify_terms()
    outcome, weights = response.values, response.weights
    chain.run_sweep(10)
    signal = compute_prior_covariance(chain, arm, chain._fit.terms[: chain._n_terms])
    expected = signal @ np.linalg.solve(signal + np.diag(1 / weights), outcome)
    assert_allclose(chain.fitted, expected, atol=1e-6)


@pytest.mark.parametrize("groups", [np.arange(60) // 5, np.arange(60) % 7])
def test_run_sweep_with_groups_matches_dense_mixed_model(groups):
    chain, arm, response = make_chain(60, 2, 3, 0, weight_spread=1, groups=groups)
    chain.initialize_indices()
    chain.run_sweep(3)
    outcome, weights = response.values, response.weights
    chain.run_sweep(10)
    shrinkage = chain._random_intercepts.shrinkage
    variances = 1 / (1 / shrinkage - np.bincount(groups, weights))
    assert_allclose(variances, variances[0])
    assert variances[0] > 0.5
    noise = np.diag(1 / weights) + variances[0] * (groups[:, None] == groups)
    signal = compute_prior_covariance(chain, arm, chain._terms)
    expected = signal @ np.linalg.solve(signal + noise, outcome)
    assert_allclose(chain.fitted, expected, atol=1e-6)


def test_combine_sweeps_mean_and_draws_match_dense_regression(monkeypatch):
    chain, arm, response = make_chain(80, 3, 3, seed=0)
    chain.initialize_indices()
    chain.run_sweep(1)
    # Every step is a rejected death move, so all recorded states are the same.
    step, rng = [0.99, 0, 1e300] + [0.5] * (sampler.N_DRAWS - 3), chain._rng
    rejecting = SimpleNamespace(
        random=lambda shape: np.tile(step, (shape[0], 1)), normal=rng.normal
    )
    monkeypatch.setattr(chain, "_rng", rejecting)
    chain.initialize_indices()
    weights = response.weights
    chain._load_weights()
    gram = chain._linear.merge_grams(
        chain._compute_grams(chain._n_terms), chain._make_term_mask()
    )
    posterior = combine_sweeps(
        [chain._sample_terms(200, gram)], None, chain.knots, None
    )
    assert len(posterior.directions) > 1

    Z, observed = chain._data.features[1:].T, (np.arange(80), arm)
    assert_allclose(posterior.predict(Z)[observed], chain.fitted, atol=1e-9)
    signal = compute_prior_covariance(chain, arm, chain._terms)
    explained = signal @ np.linalg.solve(signal + np.diag(1 / weights), signal)
    expected = chain.noise_variance * (signal - explained).diagonal()
    draws = [replace(posterior, mean=d).predict(Z)[observed] for d in posterior.draws]
    ratios = np.mean((draws - chain.fitted) ** 2, axis=0) / expected
    assert_allclose(ratios, 1, atol=0.4)
    assert ratios.mean() == pytest.approx(1, abs=0.1)


def test_run_steps_single_term_frequencies_match_exact_posterior():
    chain, arm, response = make_chain(12, 1, 2, seed=3, signal=0.4)
    response.weights[:] = 1
    outcome, prior = response.values, chain._prior
    bases, variance_probs = (
        urn / urn.sum(axis=1, keepdims=True)
        for urn in (prior.bases, prior.variance_weights)
    )
    chain.run_sweep(1)
    # Covariate 1 is an index, with the urn weight 0.05 and the Occam factor 0.6.
    chain._indices.set_direction(0, np.array([-1.0]), 0.6)
    covariate_odds = np.array([1.5, 0.05 * 0.6]) / (1.5 + 0.05 * terms.N_INDICES)

    def compute_marginal_likelihood(*model_terms):
        covariance = compute_prior_covariance(chain, arm, model_terms) + np.eye(12)
        rss = outcome @ np.linalg.solve(covariance, outcome)
        return np.linalg.det(covariance) ** -0.5 * rss**-6

    expected = Counter()
    choices = 2, terms.N_BASES, terms.N_KNOTS, len(prior.variances)
    for term_arm, covariate, basis, knot, variance in product(
        [-1, 0, 1], *map(range, choices)
    ):
        term = terms.make_term(covariate, basis, term_arm, variance)
        term[0, terms.KNOT], specific = knot, int(term_arm >= 0)
        # Term count, 1 factor, no secondary covariate, then basis, knot and variance.
        odds = 0.9 * [1, 0.5 / 2][specific] * 2 / 3.3 * 0.85 * bases[specific, basis]
        odds *= variance_probs[specific, variance] / terms.N_KNOTS
        odds *= covariate_odds[covariate] * compute_marginal_likelihood(term)
        expected["arm", term_arm] += odds
        expected["basis", basis] += odds
        expected["covariate", covariate] += odds
    expected["none"] = compute_marginal_likelihood()

    counts = Counter()
    for state in iter_states(chain, outcome, 40_000):
        if not len(state):
            counts["none"] += 1
        elif len(state) == state[0, META, N_FACTORS] == 1:
            if state[0, 0, terms.SECONDARY] != terms.NO_SECONDARY:
                continue
            counts["arm", state[0, META, ARM]] += 1
            counts["basis", state[0, 0, terms.BASIS]] += 1
            counts["covariate", state[0, 0, terms.COVARIATE]] += 1
    scale = counts.total() / expected.total()
    for key, weight in expected.items():
        assert counts[key] == pytest.approx(
            scale * weight, abs=5 * np.sqrt(scale * weight)
        )


def test_run_steps_samples_factors_from_prior_under_flat_likelihood():
    chain, _, response = make_chain(8, 2, 2, seed=0)
    outcome = response.values
    chain._prior.variances[:] = 1e-12
    chain._prior.n_terms[:] = 0.05
    chain.run_sweep(1)
    counts = Counter()
    for state in iter_states(chain, outcome, 40_000):
        if len(state) == 1:
            size = state[0, META, N_FACTORS]
            counts[size, np.count_nonzero(state[0, :size, terms.SECONDARY] >= 0)] += 1
    # Each covariate has the urn weight 0.75 of 1.7, and the indices are unavailable.
    # The k-th factor reuses a covariate or not; a secondary one must be the other.
    first, second, third = np.cumprod([(1.5 + k) / (1.7 + k) for k in range(3)])
    odds = {
        (1, 0): 2 * 0.85 * first,
        (2, 0): 0.85**2 * second,
        (3, 0): 0.3 * 0.85**3 * third,
        (1, 1): 2 * 0.15 * first * 0.75 / 2.7,
    }
    scale = sum(counts[key] for key in odds) / sum(odds.values())
    for key, weight in odds.items():
        assert counts[key] == pytest.approx(
            scale * weight, abs=8 * np.sqrt(scale * weight)
        )


def test_estimate_log_evidence_matches_enumeration_of_linear_variances():
    chain, arm, response = make_chain(30, 2, 2, seed=1)
    linear, outcome = chain._linear, response.values
    response.weights[:] = 1
    chain._load_weights()
    gram = linear.merge_grams(chain._compute_grams(0), np.empty((2, 0)))
    estimates = [linear.estimate_log_evidence(gram, np.empty(0)) for _ in range(30)]
    log_joints = []
    for first, second, shared in product(range(12), repeat=3):
        linear._variances[:, 1:] = linear._grid[[first, second, shared], None]
        covariance = compute_prior_covariance(chain, arm, []) + np.eye(30)
        rss = outcome @ np.linalg.solve(covariance, outcome)
        urn_prob = (2 * linear._specific_prior[second] + (first == second)) / 3
        prob = linear._specific_prior[first] * urn_prob * linear._shared_prior[shared]
        log_determinant = np.linalg.slogdet(covariance)[1]
        log_joints.append(np.log(prob) - log_determinant / 2 - 15 * np.log(rss))
    assert np.mean(estimates) == pytest.approx(np.logaddexp.reduce(log_joints), abs=0.6)
