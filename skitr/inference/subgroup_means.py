"""Each arm's mean outcome in disjoint subgroups, with small-sample inference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from skitr.data.clusters import get_unit_codes
from skitr.data.outcomes.identification import find_max_horizon
from skitr.data.outcomes.observation import Censoring, Missingness
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution, divide_or_zero
from skitr.inference.estimate import Estimate
from skitr.utils.types import FloatArray, IntArray

# A cell's variance may differ from the pooled one with this relative variance.
_VARIANCE_DISPERSION = 1.0
# A smaller cell would remove most degrees of freedom, and so the power, of a test.
_MIN_TESTED_UNITS = 5


class SubgroupMeans:
    """AIPW means of the cells (subgroup, arm), and their joint covariance.

    A cell's mean is the subgroup's mean prediction for the arm, plus the Hájek mean of
    the cell's residuals. Normalizing the weights in each cell removes the noise of its
    chance share of the subgroup.

    Attributes
    ----------
    values : ndarray of shape (n_subgroups, n_arms)
        In the outcome's units and sign; NaN for a cell without an observed outcome.
    n_units : ndarray of shape (n_subgroups, n_arms)
        Each cell's rows, or groups, with an observed outcome. A variance needs 2.
        At most 1 if the cell's follow-up ends before a censored outcome's horizon.
    """

    def __init__(self, nuisance: NuisanceEstimates, subgroup: IntArray) -> None:
        """`subgroup` has each row's code, from 0."""
        data = nuisance.data
        assert isinstance(data, TreatmentData)
        self._shape = int(subgroup.max()) + 1, len(data.arms)
        self._cell = subgroup * len(data.arms) + data.arm
        self._unit = get_unit_codes(len(data), data.groups)
        self._tolerance = data.tolerance
        self.n_units = self._count_units(data).reshape(self._shape)

        weights, residuals = _get_weighted_residuals(nuisance)
        shares = divide_or_zero(weights, self._sum_by_cell(weights)[self._cell])
        corrections = self._sum_by_cell(shares * residuals)
        residuals = residuals - corrections[self._cell]
        unit_shares = self._sum_by_cell_and_unit(shares)
        predicted, prediction_sums = self._average_predictions(nuisance, subgroup)
        values = predicted + corrections.reshape(self._shape)
        self.values = np.where(self.n_units > 0, values, np.nan)

        terms = shares * residuals * self._compute_leverage_factors(shares, unit_shares)
        residual_sums = self._sum_by_cell_and_unit(terms)
        self._unit_sums = prediction_sums + residual_sums
        inverse_sizes = self._sum_by_cell(np.square(shares))
        variances = residual_sums.power(2).sum(axis=1)
        self._extra_variances = self._tolerance**2 + np.maximum(
            _moderate_variances(variances, inverse_sizes, residuals[shares > 0]),
            _compute_pseudo_count_variances(data, values.ravel(), inverse_sizes),
        )
        self._covariance = (self._unit_sums @ self._unit_sums.T).toarray()
        self._covariance += np.diag(self._extra_variances)
        self._overlaps = _compute_variance_overlaps(unit_shares)

    def estimate_effect(self, subgroup: int, arm: int, reference: int) -> Estimate:
        """Return the mean under the arm index `arm` minus that under `reference`."""
        cells = subgroup * self._shape[1] + np.array([arm, reference])
        first, second = self.values.flat[cells]
        return self._linearize_function(cells, first - second, np.array([1.0, -1.0]))

    def compute_ratio_interval(
        self, subgroup: int, arm: int, reference: int, level: float
    ) -> FloatArray:
        """Return the ratio of two means and its bounds, by the delta method on logs.

        All are NaN unless both means are positive and have a variance.
        """
        cells = subgroup * self._shape[1] + np.array([arm, reference])
        values = self.values.flat[cells]
        if not (values > self._tolerance).all() or self.n_units.flat[cells].min() < 2:
            return np.full(3, np.nan)
        log_ratio = np.log(values[0] / values[1])
        estimate = self._linearize_function(cells, log_ratio, [1, -1] / values)
        with np.errstate(over="ignore"):
            return np.exp([log_ratio, *estimate.compute_interval(level)])

    def test_interaction(self, subgroups: IntArray, arms: Sequence[int]) -> float:
        """Return the p-value for the null that `subgroups` share the `arms`' contrasts.

        It is a Wald test against an F distribution (approximate Hotelling's T²). It is
        NaN unless 2 subgroups have a variance in all those arms.
        """
        sizes = self.n_units[np.ix_(subgroups, arms)].min(axis=1)
        if np.count_nonzero(sizes > 1) < 2:
            return np.nan
        subgroups = subgroups[sizes >= min(_MIN_TESTED_UNITS, np.sort(sizes)[-2])]
        cells = (subgroups[:, None] * self._shape[1] + arms).ravel()
        contrasts: Any = np.kron(
            *(np.diff(np.eye(len(k)), axis=0) for k in (subgroups, arms))
        )
        rank, differences = len(contrasts), contrasts @ self.values.flat[cells]
        wishart_df = self._compute_degrees_of_freedom(contrasts, cells)
        if (residual_df := wishart_df - rank + 1) <= 0:
            return np.nan
        covariance = contrasts @ self._covariance[np.ix_(cells, cells)] @ contrasts.T
        statistic = differences @ np.linalg.lstsq(covariance, differences)[0]
        f_statistic = statistic * residual_df / (wishart_df * rank)
        return float(special.fdtrc(rank, residual_df, max(f_statistic, 0)))

    def _linearize_function(
        self, cells: IntArray, value: float, gradient: FloatArray
    ) -> Estimate:
        """Return a function of the `cells`' means, from its `value` and `gradient`."""
        degrees_of_freedom, extra_variance = 0.0, np.nan
        if self.n_units.flat[cells].min() > 1:
            degrees_of_freedom = self._compute_degrees_of_freedom(gradient[None], cells)
            extra_variance = float(np.square(gradient) @ self._extra_variances[cells])
        sums = gradient @ self._unit_sums[cells]
        return Estimate(
            float(value),
            # A unit takes the role of a row, and its sum has its own Bessel correction.
            sums[None] * np.sqrt(len(sums) * (len(sums) - 1)),
            None,
            ReferenceDistribution(degrees_of_freedom),
            self._tolerance,
            extra_variance,
        )

    def _count_units(self, data: TreatmentData) -> IntArray:
        observed = self._sum_by_cell_and_unit(data.observation_weight)
        counts: IntArray = (observed > 0).sum(axis=1)
        if isinstance(mechanism := data.mechanism, Censoring):
            assert data.observation is not None
            records = data.observation[["time", "status"]]
            for cell in np.flatnonzero(counts):
                # The mean would be the event model's extrapolation.
                if find_max_horizon(records[self._cell == cell]) < mechanism.horizon:
                    counts[cell] = 1
        return counts

    def _sum_by_cell(self, values: FloatArray) -> FloatArray:
        return np.bincount(self._cell, values, self._shape[0] * self._shape[1]) + 0.0

    def _sum_by_cell_and_unit(
        self, values: FloatArray, cell: IntArray | None = None
    ) -> sparse.csr_array:
        """Sum the rows' values; `cell` defaults to the cell of the arm received."""
        shape = self._shape[0] * self._shape[1], self._unit.max() + 1
        indices = self._cell if cell is None else cell, self._unit
        return sparse.csr_array((values, indices), shape=shape)

    def _average_predictions(
        self, nuisance: NuisanceEstimates, subgroup: IntArray
    ) -> tuple[FloatArray, sparse.csr_array]:
        """Return each cell's mean prediction, and its influence summed by unit."""
        data, rewards = nuisance.data, nuisance.outcome_predictions
        assert rewards is not None
        amounts = 0 if data.min_benefit is None else data.min_benefit
        shares = data.relative_weights
        shares = shares / np.bincount(subgroup, shares)[subgroup]
        means, sums = np.empty(self._shape), []
        for arm, outcomes in enumerate(data.sign * (rewards + amounts).T):
            means[:, arm] = np.bincount(subgroup, shares * outcomes)
            terms = shares * (outcomes - means[subgroup, arm])
            sums.append(
                self._sum_by_cell_and_unit(terms, subgroup * self._shape[1] + arm)
            )
        return means, sum(sums[1:], sums[0])

    def _compute_leverage_factors(
        self, shares: FloatArray, unit_shares: sparse.csr_array
    ) -> FloatArray:
        """Return the factor per row that undoes the centering on its cell's mean.

        With equal weights it is Bessel's correction.
        """
        own_share = unit_shares[self._cell, self._unit]
        retained = 1 - 2 * own_share + unit_shares.power(2).sum(axis=1)[self._cell]
        return divide_or_zero(np.ones(len(shares)), np.sqrt(retained.clip(min=0)))

    def _compute_degrees_of_freedom(
        self, contrasts: FloatArray, cells: IntArray
    ) -> float:
        """Match a Wishart distribution to the estimated covariance of the contrasts.

        For one difference of independent means, this is Welch and Satterthwaite's.
        """
        basis = np.linalg.qr((contrasts * np.sqrt(self._covariance[cells, cells])).T)[0]
        projection = basis @ basis.T
        moments = np.square(projection) + np.outer(*[projection.diagonal()] * 2)
        total = (moments * self._overlaps[np.ix_(cells, cells)]).sum()
        return float(len(contrasts) * (len(contrasts) + 1) / total)


def _get_weighted_residuals(
    nuisance: NuisanceEstimates,
) -> tuple[FloatArray, FloatArray]:
    """Return each row's weight in its cell, and its residual in the outcome's sign."""
    data = nuisance.data
    weights = nuisance.apply_weights(data.relative_weights)
    residuals = data.sign * nuisance.compute_residuals()
    if isinstance(data.mechanism, Missingness):
        observation = data.observation_weight
        return weights * observation, divide_or_zero(residuals, observation)
    return weights, residuals


def _moderate_variances(
    variances: FloatArray, inverse_sizes: FloatArray, residuals: FloatArray
) -> FloatArray:
    """Return the amount that raises each cell's variance toward the pooled one.

    A small cell that misses the long tail has both an error and too small a variance.
    The pooled variance gets the weight of an empirical Bayes prior, which grows with
    the kurtosis of all `residuals` and vanishes as the cell grows.
    """
    squares = np.square(residuals)
    pooled = float(squares.mean())
    prior_size = np.var(squares / (pooled or 1)) / _VARIANCE_DISPERSION
    prior_weights = 1 - 1 / (1 + prior_size * inverse_sizes)
    return np.asarray(prior_weights * (pooled * inverse_sizes - variances).clip(min=0))


def _compute_pseudo_count_variances(
    data: TreatmentData, means: FloatArray, inverse_sizes: FloatArray
) -> FloatArray:
    """Return what one more row at each bound adds to the variance of a cell's mean.

    This is Agresti and Caffo's adjustment; it is 0 unless the outcome is binary or
    censored, and so has known bounds.
    """
    observed = data.observed_values
    low, high = float(observed.min()), float(observed.max())
    if isinstance(data.mechanism, Censoring):
        low, high = 0, data.mechanism.max_outcome
    elif not np.isin(observed, [low, high]).all():
        return np.zeros(len(means))
    deviations = means.clip(low, high) - (low + high) / 2
    retained = 1 / (1 + 2 * inverse_sizes)
    return np.asarray(np.square(deviations) * (1 - retained**2) * inverse_sizes)


def _compute_variance_overlaps(unit_shares: sparse.csr_array) -> FloatArray:
    """Return how much each pair of cells' variance estimates share their units.

    The diagonal is 1 / (n - 1) for a cell of n equally weighted units, and at most 1.
    """
    squares = unit_shares.power(2)
    products = (squares @ squares.T).toarray()
    totals = squares.sum(axis=1)
    scales = np.sqrt(np.maximum(totals**2 - products.diagonal(), products.diagonal()))
    return divide_or_zero(products, np.outer(scales, scales))
