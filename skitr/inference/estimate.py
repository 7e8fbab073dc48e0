"""Point estimates with their influence functions, variances and tests."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skitr.data.study_data import StudyData
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.variance import (
    compute_cluster_sums,
    compute_variance_of_mean,
    has_few_groups,
)
from skitr.inference.weighted_mean import linearize_mean
from skitr.utils.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Estimate:
    """An asymptotically linear estimate, possibly averaged over repeated splits.

    Attributes
    ----------
    value : float
        The point estimate.
    influence : ndarray of shape (n_repeats, n_samples)
        The influence function, up to an additive constant that all repeats share.
    groups : ndarray of shape (n_samples,) or None
        Cluster codes, for a cluster-robust variance.
    distribution : ReferenceDistribution
        That of the t statistic, with its degrees of freedom.
    tolerance : float
        Differences up to this size are rounding error, and count as 0.
    extra_variance : float
        From `add_split_instability` or `add_row_instability`.
    variance_factor : float
        Multiplies the variance, where the repeats cannot measure a rule's instability.
        A difference has the larger of the two factors.
    """

    value: float
    influence: FloatArray
    groups: IntArray | None
    distribution: ReferenceDistribution
    tolerance: float = 0.0
    extra_variance: float = 0.0
    variance_factor: float = 1.0

    @classmethod
    def from_scores(
        cls,
        scores: FloatArray,
        data: StudyData,
        distribution: ReferenceDistribution | None = None,
    ) -> Self:
        """Estimate the mean of scores of shape (n_samples,) or (n_repeats, n_samples).

        The mean has the sampling weights of `data`. `distribution` defaults to that of
        `data`; pass it to compute it only once.
        """
        tolerance = data.tolerance
        scores = linearize_mean(_round_to_zero(np.atleast_2d(scores), tolerance), data)
        value = float(_drop_identical_repeats(scores).mean(axis=1).mean())
        distribution = distribution or ReferenceDistribution.from_data(data)
        return cls(value, scores, data.groups, distribution, tolerance)

    def __sub__(self, other: Estimate) -> Estimate:
        """Return the paired difference of two estimates from the same rows."""
        first, second = self.influence, other.influence
        if len(first) != len(second):
            # Repeats are not paired, so each is compared with each of the other's.
            first = first[:, None]
        influence = (first - second).reshape(-1, second.shape[-1])
        difference = self.value - other.value
        distributions = self.distribution, other.distribution
        return Estimate(
            difference if abs(difference) > self.tolerance else 0.0,
            _round_to_zero(influence, self.tolerance),
            self.groups,
            min(distributions, key=lambda each: each.degrees_of_freedom),
            self.tolerance,
            variance_factor=max(self.variance_factor, other.variance_factor),
        )

    @cached_property
    def variance(self) -> float:
        """The sampling variance, plus the variance between repeats."""
        influence = _drop_identical_repeats(self.influence)
        # Rows train each other's rules, which the variance over rows misses. The
        # variance between repeats substitutes for that, so it is not averaged away.
        between = influence.mean(axis=1).var(ddof=1) if len(influence) > 1 else 0.0
        within = compute_variance_of_mean(influence, self.groups).mean()
        return float(within + between + self.extra_variance) * self.variance_factor

    @property
    def std_error(self) -> float:
        """The square root of `variance`."""
        return float(np.sqrt(self.variance))

    @property
    def cluster_sums(self) -> FloatArray:
        """The centered influence function, averaged over repeats, summed by unit."""
        mean_influence = _drop_identical_repeats(self.influence).mean(axis=0)
        return compute_cluster_sums(mean_influence, self.groups)

    @property
    def has_few_groups(self) -> bool:
        """Whether inference must be at least as conservative as `drop_groups`'s."""
        return has_few_groups(self.influence, self.groups)

    def drop_groups(self) -> Self:
        """Return the same estimate for independent rows."""
        return replace(self, groups=None, distribution=ReferenceDistribution())

    def add_split_instability(self, split_values: FloatArray) -> Self:
        """Add the mean squared deviation of K-fold values from a jackknife value."""
        deviations = np.square(split_values - self.value)
        return replace(self, extra_variance=deviations.mean() if len(deviations) else 0)

    def add_row_instability(self) -> Self:
        """Add twice the variance that each row's term shows between repeats.

        Where rules rank rows by noise, two rows each affect the other's term, and the
        variance between repeats covers only about half of that.
        """
        if len(self.influence) == 1:
            return self
        deviations = self.influence - self.influence.mean(axis=0)
        total = compute_variance_of_mean(deviations, self.groups).sum()
        return replace(self, extra_variance=2 * total / (len(deviations) - 1))

    def compute_interval(self, level: float) -> tuple[float, float]:
        """Return the symmetric two-sided confidence interval."""
        margin = self.distribution.compute_critical_value(level) * self.std_error
        return self.value - margin, self.value + margin

    def compute_t_test(self, *, two_sided: bool = False) -> PairedTest:
        """Test whether the estimand is above 0, or else differs from 0."""
        value, std_error = self.value, self.std_error
        if abs(value) <= self.tolerance:
            value = statistic = 0.0
        else:
            statistic = value / std_error if std_error else math.copysign(np.inf, value)
        p_value = self.distribution.compute_p_value(statistic, two_sided=two_sided)
        return PairedTest(value, std_error, statistic, p_value)


def count_higher_scores(scores: FloatArray, tolerance: float) -> IntArray:
    """Count, for each score, those that exceed it by more than `tolerance`."""
    counts: IntArray = (scores > scores[:, None] + tolerance).sum(axis=1)
    return counts


def _round_to_zero(values: FloatArray, tolerance: float) -> FloatArray:
    return np.where(np.abs(values) <= tolerance, 0.0, values)


def _drop_identical_repeats(values: FloatArray) -> FloatArray:
    """Keep one repeat if all agree, so that a constant rule equals its arm exactly."""
    return values[:1] if (values[1:] == values[0]).all() else values


@dataclass(frozen=True)
class PairedTest:
    """A paired test of the difference in value of two rules on the same subjects.

    Attributes
    ----------
    difference : float
        By how much the first rule is better, in the outcome's units. It is positive
        for a better rule even where lower outcomes are better.
    std_error : float
        From the difference of the influence functions; cluster-robust with groups.
    statistic : float
        Their ratio, or 0 if the values are equal.
    p_value : float
        One-sided unless ``two_sided=True``. It is corrected for skewness, few
        concordant subjects and unstable rules, so it can exceed the tail probability
        of `statistic`, which ``method="published"`` gives.

    Examples
    --------
    >>> from skitr import FixedRule, JackknifeValueScorer, make_target
    >>> X = [[0], [1], [2], [3]]
    >>> y = make_target([5, 7, 1, 3], list("aabb"), propensity="randomized")
    >>> a, b = (JackknifeValueScorer(FixedRule(arm)).fit(X, y) for arm in "ab")
    >>> a.compare(b).difference
    4.0
    """

    difference: float
    std_error: float
    statistic: float
    p_value: float
