"""Score statistics of effect modification, with their wild bootstrap distribution."""

from typing import Any

import numpy as np
from scipy import sparse

from skitr.data.clusters import get_unit_codes
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import divide_or_zero
from skitr.utils.types import FloatArray

# More units are merged at random into this many, which bounds the cost of a draw.
_MAX_UNITS = 1_000
_N_FITTED_PARAMETERS = 3
# Statistics that differ by less are equal but for rounding.
_RTOL = 1e-5
# In standard deviations of the outcome.
_RELATIVE_RESOLUTION = 1e-4


def compute_arm_contrasts(nuisance: NuisanceEstimates) -> FloatArray:
    """Return AIPW scores of each arm against all arms, or of one of two arms.

    Unlike effects against a reference, they treat the arms symmetrically.
    """
    scores = nuisance.compute_aipw_scores()
    contrasts = scores - (scores @ _compute_arm_shares(nuisance))[:, None]
    return contrasts[:, :1] if scores.shape[1] == 2 else contrasts


def is_negligible(deviations: FloatArray, data: StudyData, axis: int | None) -> Any:
    """Return whether effects differ by no more than a model's numerical error.

    An outcome without noise leaves only that error, which is not independent by row.
    """
    resolution = max(_RELATIVE_RESOLUTION * data.outcome.std(), data.tolerance)
    return deviations.std(axis=axis) <= resolution


def compute_prognosis(nuisance: NuisanceEstimates) -> FloatArray:
    """Return each row's predicted reward, averaged over the arms by their shares.

    The errors of one arm's predictions would be correlated with its effects.
    """
    assert nuisance.outcome_predictions is not None
    return nuisance.outcome_predictions @ _compute_arm_shares(nuisance)


def _compute_arm_shares(nuisance: NuisanceEstimates) -> FloatArray:
    """Return the fraction of the rows in each arm."""
    assert isinstance(nuisance.data, TreatmentData)
    return np.bincount(nuisance.data.arm) / len(nuisance.data)


class SignFlipBootstrap:
    """Tests the covariance of effect scores with any functions of the covariates.

    Each draw flips the sign of every unit's term at random. That needs no model of the
    variance, and keeps the correlations between all statistics.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_contrasts)
        AIPW scores of contrasts between arms.
    weights : ndarray of shape (n_samples,)
        The weights of the covariance.
    data : StudyData
        Supplies the clusters.
    n_draws, seed : int
        The number of draws, and their seed.
    """

    def __init__(
        self,
        scores: FloatArray,
        weights: FloatArray,
        data: StudyData,
        n_draws: int,
        seed: int,
    ) -> None:
        generator = np.random.default_rng(seed)
        n_units, rows = min(data.n_units, _MAX_UNITS), np.arange(len(data))
        merged = generator.permutation(data.n_units) % n_units
        units = merged[get_unit_codes(len(data), data.groups)]
        bits = generator.integers(2, size=(1 + n_draws, n_units), dtype=np.int8)
        self._signs = (2 * bits - 1).astype(np.float32)
        # Centering the scores and the terms shrinks the draws, as in the HC1 variance.
        self._signs *= np.sqrt(n_units / max(n_units - _N_FITTED_PARAMETERS, 1))
        self._signs[0] = 1
        self._weights = weights / weights.sum()
        centered = scores - self._weights @ scores
        centered[:, is_negligible(centered, data, axis=0)] = 0
        centered = divide_or_zero(centered, np.abs(centered).max(axis=0))
        self._variances = np.average(centered**2, axis=0, weights=self._weights**2)
        self._sum_by_unit = sparse.vstack(
            [
                sparse.csr_array((self._weights * column, (units, rows)))
                for column in centered.T
            ]
        )

    def compute_squared_statistics(
        self, terms: FloatArray, *, standardize_draws: bool = False
    ) -> FloatArray:
        """Return z² for each contrast and each column of `terms`.

        The shape is (1 + n_draws, n_contrasts, n_terms), and index 0 is observed.
        `standardize_draws` keeps the variance floor from shrinking the draws, which
        protects against skewed scores at some cost in power.
        """
        terms = terms - self._weights @ terms
        shape = len(self._variances), self._signs.shape[1], terms.shape[1]
        sums = (self._sum_by_unit @ terms).reshape(shape)
        # A subgroup that missed a long tail underestimates its own variance.
        pooled = np.outer(self._variances, self._weights**2 @ np.square(terms))
        robust = np.square(sums).sum(axis=1)
        variances = np.maximum(robust, pooled)
        std_errors = np.sqrt(robust if standardize_draws else variances)
        scaled = divide_or_zero(sums, std_errors[:, None]).astype(np.float32)
        statistics = self._signs @ np.hstack([*scaled])
        statistics[0] *= divide_or_zero(std_errors, np.sqrt(variances)).ravel()
        return np.asarray(statistics**2).reshape(len(self._signs), *variances.shape)


def compute_tail_fractions(draws: FloatArray, statistics: FloatArray) -> FloatArray:
    """Return, for each statistic, the fraction of `draws` at least as large."""
    thresholds = statistics - _RTOL * (1 + np.abs(statistics))
    counts = len(draws) - np.searchsorted(np.sort(draws), thresholds)
    return np.asarray(counts / len(draws))
