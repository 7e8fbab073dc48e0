"""The linear component: many small coefficients, shared or arm-specific.

The shared coefficients have one prior variance, as have those of each arm. They are
drawn from a grid by Gibbs sampling, the arms' from a Pólya urn, so they tend to agree.
All variances are relative to the noise variance.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from skitr.utils.types import FloatArray

# Each arm's intercept is unpenalized, so no term gains by fitting it; none is shared.
_INTERCEPT_VARIANCE, _SHARED_INTERCEPT_VARIANCE = 1e4, 1e-8
# Variances times n_rows. The first is the spike, which disables the coefficients.
_GRID = np.array([1e-3, *2.0 ** np.arange(-2, 20)])
_SHARED_SPIKE_PROB, _SPECIFIC_SPIKE_PROB = 0.3, 0.6
_CONCENTRATION, _MAX_UPDATED_ARMS = 2.0, 3
# As a fraction of the outcome's variance.
_MIN_NOISE_VARIANCE = 1e-5


class ArmGram(NamedTuple):
    """An arm's Gram matrix, and its `RandomIntercepts.sum_by_group`."""

    gram: FloatArray
    group_sums: FloatArray


class LinearComponent:
    """The coefficients' prior variances: a row per arm, then the shared row."""

    def __init__(
        self,
        n_rows: float,
        n_linear: int,
        n_arms: int,
        max_variance: float,
        rng: np.random.Generator,
    ) -> None:
        self._n_rows, self._rng = n_rows, rng
        self._grid = _GRID[(_GRID / n_rows <= max_variance) | (_GRID < 1)] / n_rows
        self._indices = np.arange((n_arms + 1) * n_linear).reshape(-1, n_linear)
        self._variances = np.full(self._indices.shape, 0.1 / n_linear)
        self._variances[-1] = 1 / n_linear
        self._variances[:-1, 0] = _INTERCEPT_VARIANCE
        self._variances[-1, 0] = _SHARED_INTERCEPT_VARIANCE
        slab = (1 + self._grid[1:] * (n_linear - 1)) ** -0.5
        self._shared_prior, self._specific_prior = (
            np.array([spike, *(1 - spike) * slab / slab.sum()])
            for spike in (_SHARED_SPIKE_PROB, _SPECIFIC_SPIKE_PROB)
        )

    def set_rss_offset(self, squares: float) -> None:
        """Set the irreducible part of the residual sum of squares."""
        self.rss_offset = max(squares, _MIN_NOISE_VARIANCE * self._n_rows)

    def merge_grams(self, grams: list[ArmGram], mask: FloatArray) -> FloatArray:
        """Return the Gram matrix of the full design, with the response last.

        `grams` has each arm's Gram matrix of linear features, terms, other columns and
        the response. `mask` tells which of the terms apply to each arm.
        """
        size, n_linear = self._indices.size, self._indices.shape[1]
        merged = np.zeros((size - n_linear + len(grams[0].gram),) * 2)
        merged_sums = np.zeros((len(merged), grams[0].group_sums.shape[1]))
        shared = slice(size - n_linear, None)
        for arm, (gram, group_sums) in enumerate(grams):
            keep = np.ones(len(gram))
            keep[n_linear : n_linear + mask.shape[1]] = mask[arm]
            gram = gram * keep * keep[:, None]
            specific = slice(arm * n_linear, (arm + 1) * n_linear)
            merged[shared, shared] += gram
            merged[specific, specific] = gram[:n_linear, :n_linear]
            merged[specific, shared] = gram[:n_linear]
            merged[shared, specific] = gram[:, :n_linear]
            merged_sums[shared] += group_sums * keep[:, None]
            merged_sums[specific] = group_sums[:n_linear]
        return merged - merged_sums @ merged_sums.T if merged_sums.size else merged

    def sample_variances(
        self, gram: FloatArray, term_variances: FloatArray
    ) -> FloatArray:
        """Resample the variances given the terms; return the posterior covariance.

        It covers the leading columns of `gram`: the linear design and the terms.
        """
        variances = np.concatenate([self._variances.ravel(), term_variances])
        size, n_arms = len(variances), len(self._indices) - 1
        covariance = _compute_covariance(gram[:size, :size], variances)
        # A random subset of the arms, since each update is quadratic in `size`.
        arms = self._rng.permutation(n_arms)[:_MAX_UPDATED_ARMS]
        self._log_occam_factor = sum(
            self._sample_variance(row, covariance, gram[:size, -1], gram[-1, -1])
            for row in (*arms, n_arms)
        )
        return covariance

    def estimate_log_evidence(
        self, gram: FloatArray, term_variances: FloatArray
    ) -> float:
        """Resample the variances, and estimate the likelihood marginal to them."""
        self._variances[:, 1:] = self._variances[:, 1:].clip(
            0.1 / self._variances.shape[1]
        )
        for _ in range(2):
            self.sample_variances(gram, term_variances)
        variances = np.concatenate([self._variances.ravel(), term_variances])
        root = _compute_covariance_root(gram[:-1, :-1], variances)
        rss = (
            max(gram[-1, -1] - np.square(root @ gram[:-1, -1]).sum(), 0)
            + self.rss_offset
        )
        log_determinant = np.log(root.diagonal() / np.sqrt(variances)).sum()
        return float(
            log_determinant - self._n_rows / 2 * np.log(rss) + self._log_occam_factor
        )

    def compute_posterior(self, gram: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the posterior of shared plus specific coefficients, without terms.

        That is its mean (n_arms, n_linear), and a matrix R with covariance R.T @ R.
        """
        size = self._indices.size
        root = _compute_covariance_root(gram[:size, :size], self._variances.ravel())
        by_row = root.reshape(size, *self._indices.shape)
        by_arm = (by_row[:, :-1] + by_row[:, -1:]).reshape(size, -1)
        mean = (root @ gram[:size, -1]) @ by_arm
        return mean.reshape(-1, self._indices.shape[1]), by_arm

    def _sample_variance(
        self, row: int, covariance: FloatArray, products: FloatArray, total: float
    ) -> float:
        """Resample the variance of one row, and update `covariance` in place.

        Return the log of the new variance's prior over its posterior probability.
        """
        block = slice(self._indices[row, 1], self._indices[row, -1] + 1)
        mean, current = covariance @ products, self._variances[row, 1]
        # In this eigenbasis the coefficients are independent at any prior variance.
        spectrum, basis = np.linalg.eigh(covariance[block, block])
        scores = np.square(mean[block] @ basis / spectrum)
        squares = np.maximum(1 / spectrum - 1 / current, 0)
        reduced_rss = total - mean @ products + scores @ spectrum
        explained = (scores / (squares + 1 / self._grid[:, None])).sum(axis=1)
        rss = np.maximum(reduced_rss - explained, 0) + self.rss_offset
        prior = self._shared_prior
        if row < len(self._indices) - 1:
            matches = self._variances[:-1, 1, None] == self._grid
            prior = (
                _CONCENTRATION * self._specific_prior
                + matches.sum(axis=0)
                - matches[row]
            )
        logits = np.log(prior) - np.log1p(np.outer(self._grid, squares)).sum(axis=1) / 2
        logits -= self._n_rows / 2 * np.log(rss)
        index = np.argmax(logits + self._rng.gumbel(size=len(logits)))
        self._variances[row, 1:] = variance = self._grid[index]
        loadings = covariance[:, block] @ basis / spectrum
        covariance += loadings * (1 / (squares + 1 / variance) - spectrum) @ loadings.T
        return float(
            np.log(prior[index] / prior.sum())
            + np.logaddexp.reduce(logits)
            - logits[index]
        )


def _compute_covariance(gram: FloatArray, variances: FloatArray) -> FloatArray:
    root = _compute_covariance_root(gram, variances)
    return root.T @ root


def _compute_covariance_root(gram: FloatArray, variances: FloatArray) -> FloatArray:
    """Return R, where R.T @ R is the posterior covariance at these prior variances."""
    precision = gram + np.diag(1 / variances)
    lower = linalg.cholesky(precision, lower=True, check_finite=False)
    return np.asarray(linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0])
