"""The BART Markov chain: priors, batched sweeps and storage of posterior draws."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from skitr.regressors.bart.grid import ByteArray, CutpointGrid
from skitr.regressors.bart.posterior import Posterior, StepFunctions
from skitr.regressors.bart.sampler import ChainState, NoiseParameters, run_sweep
from skitr.regressors.bart.step_functions import DrawBuffer, fill_hash_table, store_draw
from skitr.regressors.bart.trees import MAX_LEAVES, NO_INDEX, initialize_trees
from skitr.utils.jit import jit_compile
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import FloatArray, IntArray

# Residuals and leaf values are fixed-point integers; this is the outcome's range.
_INTEGER_RANGE = 2**24
_NOISE_PRIOR_DF = 3
# The prior probability that sigma is below its least-squares estimate.
_NOISE_PRIOR_QUANTILE = 0.9
# An outcome that least squares fits exactly would make the noise prior improper.
_MIN_NOISE_STD = 1e-4 * _INTEGER_RANGE
# About 50 ms. Progress updates and KeyboardInterrupt are handled between batches.
_ROW_VISITS_PER_BATCH = 200_000_000
_TREE_OVERHEAD_ROWS = 500
# With sigma below this fraction of the outcome's std, one chain mixes too slowly to
# estimate the posterior variance, so the draws are divided among several chains.
_LOW_NOISE_RATIO = 0.1
_LOW_NOISE_CHAIN_COUNT = 4


class Chain:
    """The MCMC state, for numeric covariates without missing values."""

    def __init__(
        self, X: FloatArray, y: FloatArray, n_trees: int, shrinkage: float, seed: int
    ) -> None:
        self._grid = CutpointGrid(X)
        bins = self._grid.compute_bins(X)
        n_cuts = np.array([len(cuts) for cuts in self._grid.cuts])

        low, high = float(y.min()), float(y.max())
        self._scale = high / _INTEGER_RANGE - low / _INTEGER_RANGE
        self._center = high / 2 + low / 2
        scaled = np.rint((y - self._center) / (self._scale or 1))
        self._make_state = partial(_make_initial_state, n_trees, scaled, bins, n_cuts)
        self._state = self._make_state()
        self._low_noise_variance = _LOW_NOISE_RATIO**2 * float(scaled.var())

        self._leaf_variance = (_INTEGER_RANGE / 2 / shrinkage) ** 2 / n_trees
        self._variance = max(_estimate_noise_std(X, scaled), _MIN_NOISE_STD) ** 2
        self._initial_variance = self._variance
        quantile = float(chdtri(_NOISE_PRIOR_DF, _NOISE_PRIOR_QUANTILE))
        self._prior_rss = self._variance * quantile
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._n_splits = 0

    def sample_posterior(
        self, n_burn_in: int, n_draws: int, verbose: bool | None
    ) -> Posterior:
        """Return `n_draws` post-burn-in draws, from several chains at low noise."""
        buffer = DrawBuffer(
            splits=np.zeros((0, 2), np.int32),
            hash_table=np.zeros(0, np.int32),
            split_indices=np.zeros(0, np.int32),
            heights=np.zeros(0, np.float32),
            offsets=np.zeros(n_draws + 1, np.int64),
            intercepts=np.zeros(n_draws),
            variances=np.zeros(n_draws),
        )
        n_trees, n_padded_rows = self._state.leaf_ids.shape
        visits_per_sweep = n_trees * (n_padded_rows + _TREE_OVERHEAD_ROWS)
        batch_size = max(_ROW_VISITS_PER_BATCH // visits_per_sweep, 1)
        burn_in = _split_range(-n_burn_in, 0, batch_size)
        chains = _split_range(0, n_draws, -(-n_draws // _LOW_NOISE_CHAIN_COUNT))
        batches = [b for c in chains for b in _split_range(c.start, c.stop, batch_size)]
        restart_draws: set[int] = set()

        def run_batch(draws: range) -> None:
            if draws.start in restart_draws:
                self._state, self._variance = self._make_state(), self._initial_variance
                for batch in burn_in:
                    self._run_batch(buffer, batch)
            self._run_batch(buffer, draws)
            if draws.stop == 0 and self._variance < self._low_noise_variance:
                restart_draws.update(chain.start for chain in chains[1:])

        # Each batch continues from the previous state, so n_jobs must be 1.
        Workers(1, verbose).map(run_batch, burn_in + batches, "BART")
        return self._build_posterior(buffer)

    def _run_batch(self, buffer: DrawBuffer, draws: range) -> None:
        draw, priors = draws.start, (self._leaf_variance, self._prior_rss)
        sample = partial(_fill_draw_buffer, self._state, buffer, priors, self._rng)
        while draw < draws.stop:
            self._reserve_capacity(buffer, max(draw, 0))
            draw, self._variance, self._n_splits = sample(
                draw, draws.stop, self._variance, self._n_splits
            )

    def _reserve_capacity(self, buffer: DrawBuffer, draw: int) -> None:
        """Grow `buffer` to fit `draw` at the maximum tree size."""
        max_steps = len(self._state.trees) * MAX_LEAVES
        required = int(buffer.offsets[draw]) + max_steps
        if required > len(buffer.heights):
            _resize_steps(buffer, required + required // 4)
        required = self._n_splits + max_steps
        if required > len(buffer.splits):
            capacity = 1 << required.bit_length()
            buffer.splits.resize((capacity, 2), refcheck=False)
            buffer.hash_table.resize(2 * capacity, refcheck=False)
            buffer.hash_table.fill(NO_INDEX)
            fill_hash_table(buffer.splits, buffer.hash_table, self._n_splits)

    def _build_posterior(self, buffer: DrawBuffer) -> Posterior:
        """Trim `buffer`, and average the draws per split for the posterior mean."""
        splits, _, split_indices, heights, offsets, intercepts, variances = buffer
        _resize_steps(buffer, int(offsets[-1]))
        splits.resize((self._n_splits, 2), refcheck=False)
        center, scale = self._center, self._scale
        make_functions = partial(StepFunctions, self._grid, splits, scale=scale)
        rescaled = center + scale * intercepts
        draws = make_functions(split_indices, heights, offsets, rescaled)
        totals = np.zeros(len(splits))
        _sum_by_index(split_indices, heights, totals)
        heights = (totals / len(intercepts)).astype(np.float32)
        intercept = center + scale * intercepts.mean(keepdims=True)
        mean = make_functions(None, heights, np.array([0, len(splits)]), intercept)
        return Posterior(mean, draws, scale * np.sqrt(variances))


def _make_initial_state(
    n_trees: int, outcome: FloatArray, bins: ByteArray, n_cuts: IntArray
) -> ChainState:
    """Return the state in which every tree is a single leaf with value 0."""
    n_rows = len(outcome)
    trees = initialize_trees(n_trees, n_rows, int(np.count_nonzero(n_cuts)))
    # The padding rows of `bins` stay in node 0, which belongs to no tree.
    leaf_ids = np.zeros((n_trees, bins.shape[1]), np.uint8)
    leaf_ids[:, :n_rows] = 1
    residual = np.zeros(bins.shape[1], np.int32)
    residual[:n_rows] = outcome
    return ChainState(trees, leaf_ids, residual, bins, n_cuts)


def _split_range(start: int, stop: int, size: int) -> list[range]:
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]


def _estimate_noise_std(values: FloatArray, outcome: FloatArray) -> float:
    """Return the OLS residual std, or the outcome's std if n_features >= n_rows - 1."""
    centered = outcome - outcome.mean()
    degrees_of_freedom = len(outcome) - 1
    if values.shape[1] < degrees_of_freedom:
        design = values - values.mean(axis=0)
        with limit_blas_threads():
            coefficients, _, rank, _ = np.linalg.lstsq(design, centered, rcond=1e-10)
            centered -= design @ coefficients
        degrees_of_freedom -= int(rank)
    return float(np.sqrt(np.square(centered).sum() / max(degrees_of_freedom, 1)))


def _resize_steps(buffer: DrawBuffer, size: int) -> None:
    # In place, because a copy would double the peak memory.
    buffer.split_indices.resize(size, refcheck=False)
    buffer.heights.resize(size, refcheck=False)


@jit_compile
def _sum_by_index(indices: IntArray, heights: Any, totals: FloatArray) -> None:
    # np.bincount would first copy both arrays to 64 bits.
    for step in range(len(indices)):
        totals[indices[step]] += heights[step]


@jit_compile
def _fill_draw_buffer(
    state: ChainState,
    buffer: DrawBuffer,
    priors: tuple[float, float],
    generator: np.random.Generator,
    draw: int,
    stop: int,
    variance: float,
    n_splits: int,
) -> tuple[int, float, int]:
    """Sample from `draw` until `stop` or a full `buffer`; draws < 0 are burn-in."""
    (leaf_variance, prior_rss), offsets = priors, buffer.offsets
    max_splits = len(buffer.splits) - len(state.trees) * MAX_LEAVES
    max_steps = len(buffer.heights) - len(state.trees) * MAX_LEAVES
    degrees_of_freedom = _NOISE_PRIOR_DF + state.trees[0].count[1]
    while draw < stop and n_splits <= max_splits and offsets[max(draw, 0)] <= max_steps:
        noise = NoiseParameters(variance, variance / leaf_variance)
        rss = run_sweep(state, noise, generator)
        variance = (prior_rss + rss) / generator.chisquare(degrees_of_freedom)
        if draw >= 0:
            n_splits = store_draw(state.trees, buffer, draw, n_splits)
            buffer.variances[draw] = variance
        draw += 1
    return draw, variance, n_splits
