"""The posterior mean, and draws from the posterior, as functions of the covariates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skitr.nuisance.outcome.adaptive import terms as layout
from skitr.nuisance.outcome.adaptive.links import Link
from skitr.nuisance.outcome.adaptive.terms import META, accumulate_terms
from skitr.regressors.quantization import clip_extremes
from skitr.utils.types import FloatArray, IntArray

BATCH_SIZE = 2_000
_MAX_DRAWS = 200


class Sweep(NamedTuple):
    """The states that one sweep recorded.

    The first axis of `coef` and `linear_coef` is the conditional mean, then a draw.
    """

    # The states' terms, concatenated, and the number of terms in each state.
    terms: IntArray
    term_counts: IntArray
    coef: FloatArray
    # Of shape (2, n_states, n_arms, n_linear).
    linear_coef: FloatArray
    directions: FloatArray


class Surface(NamedTuple):
    """A linear function per arm, with the intercept first, plus a sum of terms."""

    linear_coef: FloatArray
    terms: IntArray
    coef: FloatArray


@dataclass(frozen=True)
class Posterior:
    """Regression surfaces, on the covariates and their projections on `directions`.

    A surface is the expected outcome, unless there is a `link`.
    """

    mean: Surface
    draws: list[Surface]
    directions: FloatArray
    knots: FloatArray
    link: Link | None

    def predict(self, Z: FloatArray) -> FloatArray:
        """Return the expected outcome, of shape (n_samples, n_arms)."""
        return np.vstack(
            [self._evaluate_surface(self.mean, Zt) for Zt in self._iter_batches(Z)]
        )

    def shift_intercepts(
        self, means: FloatArray, stds: FloatArray, rng: np.random.Generator
    ) -> None:
        """Add an independent normal variable to each arm's intercept, in place."""
        self.mean.linear_coef[:, 0] += means
        shifts = rng.normal(means, stds, (len(self.draws), len(means)))
        for draw, shift in zip(self.draws, shifts, strict=True):
            draw.linear_coef[:, 0] += shift

    def iter_draws(self, Z: FloatArray) -> Iterator[FloatArray]:
        """Yield draws of the expected outcome, each of shape (n_samples, n_arms)."""
        batches = list(self._iter_batches(Z))
        for draw in self.draws:
            yield np.vstack([self._evaluate_surface(draw, Zt) for Zt in batches])

    def _iter_batches(self, Z: FloatArray) -> Iterator[FloatArray]:
        """Yield the covariates and indices, with a column per sample."""
        for start in range(0, len(Z), BATCH_SIZE):
            Zt = Z[start : start + BATCH_SIZE].T
            yield np.ascontiguousarray(
                np.vstack([Zt, clip_extremes(self.directions @ Zt)])
            )

    def _evaluate_surface(self, surface: Surface, Zt: FloatArray) -> FloatArray:
        linear, terms, coef = surface
        sums = accumulate_terms(terms, coef, Zt, self.knots, len(linear))
        values = linear[:, :1] + linear[:, 1:] @ Zt[: linear.shape[1] - 1]
        values += sums[:-1] + sums[-1]
        if self.link is not None:
            values = self.link.compute_mean(values)
        return np.asarray(values.T)


def combine_sweeps(
    sweeps: Sequence[Sweep],
    components: FloatArray | None,
    knots: FloatArray,
    link: Link | None,
) -> Posterior:
    """Average the recorded states, and keep at most `_MAX_DRAWS` of their draws."""
    n_covariates = len(knots) - layout.N_INDICES
    terms, directions = _renumber_indices(sweeps, n_covariates)
    coef = np.concatenate([sweep.coef for sweep in sweeps], axis=1)
    linear = np.concatenate([sweep.linear_coef for sweep in sweeps], axis=1)
    offsets = np.cumsum([0, *np.concatenate([sweep.term_counts for sweep in sweeps])])
    n_states = linear.shape[1]
    thinning = -(-n_states // _MAX_DRAWS)
    linear = np.vstack([linear[0].mean(axis=0, keepdims=True), linear[1, ::thinning]])
    if components is not None:
        linear = np.concatenate([linear[..., :1], linear[..., 1:] @ components], axis=2)
        directions = directions @ components
    draws = [
        Surface(linear_coef, terms[start:stop].copy(), coef[1, start:stop].copy())
        for linear_coef, (start, stop) in zip(
            linear[1:], list(pairwise(offsets))[::thinning], strict=True
        )
    ]
    mean = Surface(linear[0], *_merge_terms(terms, coef[0] / n_states))
    knots = layout.append_index_knots(knots[:n_covariates], len(directions))
    return Posterior(mean, draws, directions, knots, link)


def _renumber_indices(
    sweeps: Sequence[Sweep], n_covariates: int
) -> tuple[IntArray, FloatArray]:
    """Return all terms, and the directions that they use, which differ by sweep."""
    terms = np.concatenate([sweep.terms for sweep in sweeps])
    directions = np.concatenate([sweep.directions for sweep in sweeps])
    factors = terms[:, :META]
    factors[np.arange(META) >= terms[:, META, [layout.N_FACTORS]]] = 0
    covariates = factors[..., layout.COVARIATE : layout.SECONDARY + 1]
    is_index = covariates >= n_covariates
    offsets = np.arange(len(sweeps)) * layout.N_INDICES - n_covariates
    offsets = offsets.repeat([len(sweep.terms) for sweep in sweeps])
    rows = (covariates + offsets[:, None, None])[is_index]
    used, inverse = np.unique(rows, return_inverse=True)
    covariates[is_index] = n_covariates + inverse
    return terms, directions[used]


def _merge_terms(terms: IntArray, coef: FloatArray) -> tuple[IntArray, FloatArray]:
    """Sum the coefficients of terms that differ only in unused fields."""
    factors = terms[:, :META]
    factors[..., layout.ANGLE] *= factors[..., layout.SECONDARY] != layout.NO_SECONDARY
    factors[..., layout.KNOT] *= factors[..., layout.BASIS] > layout.QUADRATIC
    terms[:, META, layout.VARIANCE] = 0
    flat = terms.reshape(-1, np.prod(layout.TERM_SHAPE)).astype(np.int32)
    keys = flat.view(f"V{flat.itemsize * flat.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return terms[first], np.bincount(inverse, coef).astype(float)
