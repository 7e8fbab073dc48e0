"""The sampling loop: burn-in, subsampling and the length of the chain."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.adaptive.chain import Chain
from skitr.nuisance.outcome.adaptive.intercepts import estimate_arm_biases
from skitr.nuisance.outcome.adaptive.links import LogitLink
from skitr.nuisance.outcome.adaptive.mixture import Mixture
from skitr.nuisance.outcome.adaptive.noise import NoiseModel
from skitr.nuisance.outcome.adaptive.posterior import Posterior, Sweep, combine_sweeps
from skitr.nuisance.outcome.adaptive.responses import (
    LogisticResponse,
    Response,
    RobustResponse,
)
from skitr.nuisance.outcome.adaptive.sampler import THINNING
from skitr.nuisance.outcome.adaptive.skewed import (
    SkewedLink,
    SkewedResponse,
    make_skewed_links,
)
from skitr.nuisance.outcome.adaptive.terms import ALL_ARMS, ARM, META, N_INDICES
from skitr.utils.types import FloatArray, IntArray

type AnyLink = LogitLink | SkewedLink | None

_N_BURN_IN_SWEEPS, _MIN_RECORDED_SWEEPS, _MAX_RECORDED_SWEEPS = 6, 6, 16
# The burn-in sweeps that start with these moves.
_INITIALIZATION_SWEEPS, _SIMPLIFICATION_SWEEP = (0, 2), 4
_MAX_BURN_IN_ROWS = 20_000
_MIN_STEPS, _MAX_STEPS = 15_000, 60_000
# Steps times rows times columns. It bounds the run time; large data needs few steps.
_MAX_OPERATIONS = 1.7e10
# With fewer arm-specific terms per state, the effects mix quickly and the chain stops.
_MIN_SPECIFIC_TERMS = 1.75
# With fewer rows, steps are cheap and interactions take longer to find.
_MIN_ROWS_TO_STOP_EARLY = 1_000


class PosteriorFit(NamedTuple):
    """A posterior, its residuals, and the relative precision that it gave to each."""

    posterior: Posterior | Mixture
    residuals: FloatArray
    precisions: FloatArray


@dataclass(frozen=True)
class Trainer:
    """Runs Markov chains on one training set, whose arms are below `n_arms`.

    `components` maps Z to the linear features.
    """

    Z: FloatArray
    components: FloatArray | None
    data: TreatmentData
    n_arms: int
    rng: np.random.Generator

    def sample_posterior(self, limits: FloatArray | None) -> PosteriorFit:
        """Select the link functions that suit the outcome, and sample under each.

        A mean within known `limits` is fitted by quasi-binomial regression, since least
        squares overfits rare events.
        """
        outcome, weights = self.data.outcome, self.data.likelihood_weights
        rows = _sample_burn_in_rows(self.data.arm, self.n_arms, self.rng)
        low, high = (np.nan, np.nan) if limits is None else limits.tolist()
        if np.ptp(outcome) and low < outcome.mean() < high:
            logit = LogitLink(low, high - low)
            return self._record_posterior(self._start_chain(rows, logit), logit)
        make_links = partial(
            make_skewed_links, outcome, weights, len(rows) / len(outcome)
        )
        if not (links := make_links()):
            chain = self._start_chain(rows, None)
            if not (links := make_links(chain.response.values - chain.fitted)):
                return self._record_posterior(chain, None)
        fits = [
            self._record_posterior(self._start_chain(rows, link), link, len(links))
            for link in links
        ]
        if len(fits) == 1:
            return fits[0]
        # Equal weights, since these outcomes are too noisy to select a link.
        first, second = fits
        shares, seed = np.full(self.n_arms, 0.5), int(self.rng.integers(2**32))
        return PosteriorFit(
            Mixture(first.posterior, second.posterior, shares, seed),
            (first.residuals + second.residuals) / 2,
            first.precisions,
        )

    def _start_chain(self, rows: IntArray, link: AnyLink) -> Chain:
        chain = self._make_chain(rows, link)
        _run_burn_in(chain, len(rows), self.Z.shape[1])
        return chain

    def _make_chain(
        self, rows: IntArray, link: AnyLink, previous: Chain | None = None
    ) -> Chain:
        Z, components, sample = self.Z, self.components, self.data.take(rows)
        fitted = None
        if previous:
            state = combine_sweeps(
                [previous.run_sweep(1)], components, previous.knots, None
            )
            fitted = state.predict(Z)[rows, sample.arm]
        design = np.zeros((1 + Z.shape[1] + N_INDICES, len(rows)))
        design[0], features = 1, design[:-N_INDICES]
        for feature, covariate in zip(features[1:], Z.T, strict=True):
            feature[:] = covariate[rows]
        if components is not None:
            features = np.vstack([features[0], components @ features[1:]])
        response = _make_response(sample, design[1:-N_INDICES], link, fitted)
        offsets = np.searchsorted(sample.arm, np.arange(self.n_arms + 1))
        return Chain(
            design[1:], features, offsets, response, self.rng, previous, sample.groups
        )

    def _record_posterior(
        self, chain: Chain, link: AnyLink, n_chains: int = 1
    ) -> PosteriorFit:
        """Continue `chain` on all rows, for its share of the sweeps of `n_chains`."""
        n_rows, n_covariates = self.Z.shape
        n_sweeps, n_states = _plan_sweeps(n_rows, n_covariates, chain.n_columns)
        if len(chain.fitted) < n_rows:
            order = np.argsort(self.data.arm, kind="stable")
            chain = self._make_chain(order, link, chain)
            chain.run_sweep(n_states)
        sweeps = _record_sweeps(chain, n_sweeps, n_states, n_chains)
        posterior = combine_sweeps(sweeps, self.components, chain.knots, None)
        residuals, precisions = self._correct_intercepts(posterior, chain)
        scale = 1.0 if link is None else link.scale
        return PosteriorFit(
            replace(posterior, link=link), scale * residuals, precisions
        )

    def _correct_intercepts(
        self, posterior: Posterior, chain: Chain
    ) -> tuple[FloatArray, FloatArray]:
        """Shift `posterior` in place; return residuals and relative precisions."""
        response, arm, limit = chain.response, self.data.arm, chain.response.max_step
        order = np.argsort(arm, kind="stable")
        fitted, inverse = posterior.predict(self.Z)[order, arm[order]], order.argsort()
        weights, precisions = response.sample_weight[inverse], response.weights[inverse]
        shifts = np.zeros(self.n_arms)
        for _ in range(response.n_intercept_steps):
            outputs = response.compute_residuals(fitted + shifts[arm[order]])
            residuals, derivatives = (values[inverse] for values in outputs)
            slopes = np.bincount(arm, weights * derivatives) / np.bincount(arm, weights)
            steps, variances = estimate_arm_biases(self.data, residuals / slopes[arm])
            shifts += steps.clip(-limit, limit)
        # The draws include the intercepts' variance under the chain's own weights.
        variances -= chain.total_noise_variance / np.bincount(arm, precisions)
        stds = np.sqrt(variances.clip(0, limit**2))
        posterior.shift_intercepts(shifts, stds, self.rng)
        return residuals, precisions / weights / np.square(derivatives)


def _make_response(
    data: TreatmentData,
    covariates: FloatArray,
    link: AnyLink,
    fitted: FloatArray | None,
) -> Response:
    outcome, weights = data.outcome, data.likelihood_weights
    if link is None:
        noise = NoiseModel(covariates, data.arm)
        return RobustResponse(outcome, weights, fitted, noise)
    if isinstance(link, LogitLink):
        return LogisticResponse(link.normalize_outcome(outcome), weights, fitted)
    return SkewedResponse(outcome, weights, fitted, link)


def _run_burn_in(chain: Chain, n_rows: int, n_covariates: int) -> None:
    for sweep in range(_N_BURN_IN_SWEEPS):
        chain.update_relevance()
        if sweep in _INITIALIZATION_SWEEPS:
            chain.initialize_indices()
        if sweep == _SIMPLIFICATION_SWEEP:
            chain.simplify_terms()
        chain.run_sweep(1 + _plan_sweeps(n_rows, n_covariates, chain.n_columns)[1] // 2)


def _record_sweeps(
    chain: Chain, n_sweeps: int, n_states: int, n_chains: int
) -> list[Sweep]:
    """Run at most `n_sweeps / n_chains` sweeps; a long run's first ones are burn-in."""
    sweeps, n_specific = [], 0
    can_stop = len(chain.fitted) >= _MIN_ROWS_TO_STOP_EARLY
    for count in range(1, -(-n_sweeps // n_chains) + 1):
        sweeps.append(chain.run_sweep(n_states))
        n_specific += int(np.count_nonzero(sweeps[-1].terms[:, META, ARM] != ALL_ARMS))
        is_homogeneous = n_specific < _MIN_SPECIFIC_TERMS * count * n_states
        if can_stop and is_homogeneous and count * n_chains >= _MIN_RECORDED_SWEEPS:
            break
    return sweeps[len(sweeps) // 8 :]


def _plan_sweeps(n_rows: int, n_covariates: int, n_columns: int) -> tuple[int, int]:
    """Return the most sweeps to record, and the number of states per sweep."""
    # More rows support more terms, and more covariates enlarge the search space.
    n_steps = np.clip(700 * np.sqrt(n_rows * n_covariates), _MIN_STEPS, _MAX_STEPS)
    n_states = min(n_steps, _MAX_OPERATIONS / (n_rows * (n_columns + 10))) / THINNING
    n_sweeps = int(np.clip(n_states / 10, 2, _MAX_RECORDED_SWEEPS))
    # A burn-in sweep has half the length.
    return n_sweeps, max(int(n_states / (n_sweeps + _N_BURN_IN_SWEEPS / 2)), 1)


def _sample_burn_in_rows(
    arm: IntArray, n_arms: int, rng: np.random.Generator
) -> IntArray:
    """Return row indices sorted by arm: all or, above the limit, a subsample."""
    fraction = _MAX_BURN_IN_ROWS / len(arm)
    strata = [np.flatnonzero(arm == k) for k in range(n_arms)]
    if fraction < 1:
        strata = [
            np.sort(rng.choice(s, 1 + int(fraction * len(s)), replace=False))
            for s in strata
        ]
    return np.concatenate(strata)
