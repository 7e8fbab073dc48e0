"""Metropolis-Hastings steps that add, remove or modify one term."""

from typing import NamedTuple

import numpy as np

from skitr.nuisance.outcome.adaptive import proposals, regression
from skitr.nuisance.outcome.adaptive.prior import (
    Prior,
    get_urn_row,
    sum_weights,
    update_prior,
)
from skitr.nuisance.outcome.adaptive.regression import ChainData, RegressionState
from skitr.nuisance.outcome.adaptive.terms import META, TERM_SHAPE, VARIANCE, copy_term
from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile, jit_compile_helper
from skitr.utils.types import FloatArray, IntArray

N_DRAWS = 4 + proposals.N_DRAWS
THINNING = 50
_BIRTH_PROB = _DEATH_PROB = 0.3


class Trace(NamedTuple):
    """The recorded states. Axes of length 2 are the conditional mean and a draw."""

    # The states' terms, concatenated, and the number of terms in each state.
    terms: IntArray
    term_counts: IntArray
    # Of shape (2, n_terms), for the values of `evaluate_term`.
    coef: FloatArray
    # Of shape (2, n_states, n_linear_coef): the terms' projection on the linear design.
    linear_shift: FloatArray
    # Standard normal variates, of shape (n_states, MAX_TERMS).
    normals: FloatArray


def allocate_trace(
    n_states: int, n_linear_coef: int, rng: np.random.Generator
) -> Trace:
    """Return an empty trace."""
    capacity = n_states * regression.MAX_TERMS
    return Trace(
        terms=np.empty((capacity, *TERM_SHAPE), dtype=np.intp),
        term_counts=np.empty(n_states, dtype=np.intp),
        coef=np.empty((2, capacity)),
        linear_shift=np.zeros((2, n_states, n_linear_coef)),
        normals=rng.normal(size=(n_states, regression.MAX_TERMS)),
    )


@jit_compile
def run_steps(
    data: ChainData,
    fit: RegressionState,
    prior: Prior,
    relevance: FloatArray,
    n_terms: int,
    rss: float,
    draws: FloatArray,
    trace: Trace,
) -> tuple[int, float]:
    """Run a step per row of `draws`; return the number of terms and the final `rss`.

    `rss` is the residual sum of squares of the linear component.
    """
    n_operations = 0
    # numba would compile `project_candidate` a second time for a literal -1.
    n_rows, trace_length, no_slot = len(data.weights), 0, int(np.intp(-1))
    weights = np.empty(len(prior.variances))
    lower = np.empty(fit.covariance.shape)
    step_cost = data.features.size + 20 * n_rows + fit.linear_covariance.size
    # The linear component may have changed since the terms were added.
    for slot in range(n_terms):
        n_operations = poll_signals(n_operations + step_cost)
        squares, product = regression.project_candidate(data, fit, slot, no_slot)
        precision = squares + 1 / prior.variances[fit.terms[slot, META, VARIANCE]]
        regression.add_term(fit, slot, precision, product)
        rss -= product * product / precision

    for step in range(len(draws)):
        n_operations = poll_signals(n_operations + step_cost)
        if step % THINNING == THINNING - 1:
            noise_sd, state = np.sqrt(rss / data.effective_size), step // THINNING
            _draw_coef(fit, noise_sd, trace.normals[state][:n_terms], lower)
            _record_state(data, fit, n_terms, trace, state, trace_length)
            trace_length += n_terms
        draw, new = draws[step], fit.terms[n_terms]
        is_birth, is_death = draw[0] < _BIRTH_PROB, draw[0] >= 1 - _DEATH_PROB
        if n_terms == (regression.MAX_TERMS if is_birth else 0):
            continue

        # `rss0` is that of the model with neither the old nor the new term.
        slot, rss0, log_odds = no_slot, rss, 0.0
        if is_birth:
            proposals.sample_term(prior, relevance, new, draw[4:])
            prob = proposals.compute_term_prob(prior, relevance, new)
            odds = 1 / ((n_terms + 1) * prob)
        else:
            slot = int(draw[1] * n_terms)
            old, precision = fit.terms[slot], 1 / fit.covariance[slot, slot]
            squares = max(precision - 1 / prior.variances[old[META, VARIANCE]], 0.0)
            product = fit.mean[slot] * precision
            rss0 += product * fit.mean[slot]
            odds = 1 / update_prior(prior, old, -1.0)
            log_odds -= _compute_log_bayes_factor(
                prior, old, squares, product, rss0, data.effective_size, weights
            )
            if is_death:
                odds *= n_terms * proposals.compute_term_prob(prior, relevance, old)
            else:
                odds *= proposals.perturb_term(prior, relevance, old, new, draw[4:])

        squares = product = 0.0
        if odds and not is_death:
            update_prior(prior, new, 1.0)
            odds *= update_prior(prior, new, -1.0)
        if odds and not is_death:
            squares, product = regression.project_candidate(data, fit, n_terms, slot)
            log_odds += _compute_log_bayes_factor(
                prior, new, squares, product, rss0, data.effective_size, weights
            )
        if not (odds and np.log(draw[2] / odds) < log_odds):
            if not is_birth:
                update_prior(prior, fit.terms[slot], 1.0)
            continue

        rss = rss0
        if not is_birth:
            regression.drop_term(fit, slot, n_terms)
        if not is_death:
            new[META, VARIANCE] = proposals.sample_index(weights, draw[3])
            update_prior(prior, new, 1.0)
            precision = squares + 1 / prior.variances[new[META, VARIANCE]]
            rss -= product * product / precision
            regression.add_term(fit, n_terms, precision, product)
            n_terms += 1
        if not is_birth:
            n_terms -= 1
            regression.move_term(fit, n_terms, slot)
    return n_terms, rss


@jit_compile_helper
def _compute_log_bayes_factor(
    prior: Prior,
    term: IntArray,
    squares: float,
    product: float,
    rss: float,
    effective_size: float,
    out: FloatArray,
) -> float:
    """Return a term's log Bayes factor; `out` gets each variance's posterior weight."""
    urn, variances = prior.variance_weights[get_urn_row(term)], prior.variances
    maximum = 0.0
    for k in range(len(out)):
        explained = product * product / (squares + 1 / variances[k]) / rss
        out[k] = -effective_size / 2 * np.log1p(-min(explained, 1 - 1e-12))
        maximum = max(maximum, out[k])
    for k in range(len(out)):
        out[k] = urn[k] * np.exp(out[k] - maximum) / np.sqrt(1 + variances[k] * squares)
    return float(maximum + np.log(sum_weights(out) / sum_weights(urn)))


@jit_compile_helper
def _draw_coef(
    fit: RegressionState, noise_sd: float, normals: FloatArray, lower: FloatArray
) -> None:
    """Overwrite `normals` with a draw of the coefficients, by a Cholesky factor."""
    for t in range(len(normals)):
        for s in range(t + 1):
            rest = fit.covariance[t, s] - regression.compute_dot(lower[t][:s], lower[s])
            if s == t:
                lower[t, t] = np.sqrt(max(rest, 0.0))
            else:
                lower[t, s] = rest / lower[s, s] if lower[s, s] else 0.0
    for t in range(len(normals) - 1, -1, -1):
        deviation = regression.compute_dot(lower[t][: t + 1], normals)
        normals[t] = fit.mean[t] + noise_sd * deviation


@jit_compile_helper
def _record_state(
    data: ChainData,
    fit: RegressionState,
    n_terms: int,
    trace: Trace,
    state: int,
    start: int,
) -> None:
    trace.term_counts[state] = n_terms
    for t in range(n_terms):
        copy_term(fit.terms[t], trace.terms[start + t])
        first, last = regression.get_arm_range(data, fit.terms[t])
        for k in range(2):
            coef = trace.normals[state, t] if k else fit.mean[t]
            shift = trace.linear_shift[k][state]
            trace.coef[k, start + t] = coef * fit.scales[t]
            regression.add_scaled_array(shift, fit.projections[t], coef)
            for arm in range(first, last):
                shift[arm * len(data.features)] += coef * fit.scales[t] * fit.centers[t]
