"""The reference distribution of t statistics: critical values and p-values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from skitr.data.propensity import compute_effective_sample_size
from skitr.data.study_data import StudyData
from skitr.utils.parallel import limit_blas_threads
from skitr.utils.types import FloatArray, IntArray

N_NULL_DRAWS = 9_999


@dataclass(frozen=True)
class ReferenceDistribution:
    """Student's t distribution times `scale`; by default the standard normal."""

    degrees_of_freedom: float = np.inf
    scale: float = 1.0

    @classmethod
    def from_groups(cls, groups: IntArray | None) -> Self:
        """Return the distribution for a mean to which every group contributes."""
        return cls() if groups is None else cls(float(groups.max()))

    @classmethod
    def from_data(cls, data: StudyData, recommended: IntArray | None = None) -> Self:
        """Return the distribution for the value of one rule, or else of any rule.

        Under cluster randomization an arm's value depends only on its own groups, so
        the arm with the fewest groups sets the degrees of freedom. In a study with one
        decision point, only the recommended arms count.
        """
        if data.groups is None:
            return cls()
        points = data.decision_points
        counts = [point.count_units() for point in points]
        if recommended is not None and len(points) == 1:
            counts[0] = counts[0][np.unique(points[0].select_arms(recommended))]
        n_groups = min(
            (int(count) for each in counts for count in each if count),
            default=data.n_units,
        )
        if n_groups == 1:
            return cls(0.0)
        # Replaces the variance's factor G / (G - 1) by that of the smallest arm.
        correction = (1 + 1 / (n_groups - 1)) * (1 - 1 / data.n_units)
        return cls(n_groups - 1.0, float(np.sqrt(correction)))

    @classmethod
    def from_weights(cls, weights: FloatArray) -> Self:
        """Return the distribution for a weighted mean of few independent rows."""
        size = max(compute_effective_sample_size(weights), 2)
        return cls.from_effective_size(size, len(weights))

    @classmethod
    def from_effective_size(cls, size: float, n_units: int) -> Self:
        """Return the distribution for a mean of `size` effective units of `n_units`."""
        scale = np.sqrt(size / (size - 1) * (1 - 1 / n_units))
        return cls(size - 1, float(scale))

    def compute_quantile(self, probability: float) -> float:
        """Return the inverse of the distribution function at `probability`."""
        return float(special.stdtrit(self.degrees_of_freedom, probability)) * self.scale

    def compute_critical_value(self, level: float) -> float:
        """Return the half-width, in standard errors, of a two-sided interval."""
        return self.compute_quantile((1 + level) / 2)

    def compute_p_value(self, statistic: float, *, two_sided: bool = False) -> float:
        """Return the probability of a statistic at least as large."""
        if not self.degrees_of_freedom:
            return 1.0
        tail = -(abs(statistic) if two_sided else statistic) / self.scale
        return (1 + two_sided) * float(special.stdtr(self.degrees_of_freedom, tail))

    def compute_simultaneous_critical_value(
        self, cluster_sums: FloatArray, level: float, seed: int
    ) -> float:
        """Return the critical value at which several intervals hold jointly."""
        draws = self.sample_statistics(cluster_sums, seed)
        return float(np.quantile(np.abs(draws).max(axis=1), level))

    def sample_statistics(self, cluster_sums: FloatArray, seed: int) -> FloatArray:
        """Sample correlated t statistics under the null, a column per estimate.

        `cluster_sums` holds each estimate's `Estimate.cluster_sums` as a row. This has
        the distribution of the Gaussian multiplier bootstrap, at a cost per draw that
        is independent of the number of units.
        """
        generator = np.random.default_rng(seed)
        with limit_blas_threads():
            norms = np.linalg.norm(cluster_sums, axis=1)[:, None]
            directions = divide_or_zero(cluster_sums, norms)
            eigenvalues, basis = np.linalg.eigh(directions @ directions.T)
            root = (basis * np.sqrt(np.clip(eigenvalues, 0, None))) @ basis.T
            draws: FloatArray = generator.normal(size=(N_NULL_DRAWS, len(root))) @ root
        draws[:, ~directions.any(axis=1)] = 0
        if np.isfinite(self.degrees_of_freedom):
            chi_square = generator.chisquare(self.degrees_of_freedom, (N_NULL_DRAWS, 1))
            draws /= np.sqrt(chi_square / self.degrees_of_freedom)
        return draws


def compute_hotelling_radius(rank: int, n_units: int, level: float) -> float:
    """Return the critical value of a Wald region with an estimated covariance."""
    if n_units <= rank:
        return np.inf
    f_quantile = special.fdtri(rank, n_units - rank, level)
    return float(np.sqrt(f_quantile * rank * n_units / (n_units - rank)))


def divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide, with 0 for 0/0, as for the gain of a rule that equals a fixed arm."""
    zeros = np.zeros_like(numerator)
    return np.divide(numerator, denominator, out=zeros, where=denominator > 0)
