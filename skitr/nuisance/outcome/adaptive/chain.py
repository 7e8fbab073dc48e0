"""The Markov chain. A sweep updates the linear component, directions, then terms."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from skitr.nuisance.outcome.adaptive import regression, sampler, terms
from skitr.nuisance.outcome.adaptive.indices import Indices
from skitr.nuisance.outcome.adaptive.linear_component import ArmGram, LinearComponent
from skitr.nuisance.outcome.adaptive.posterior import Sweep
from skitr.nuisance.outcome.adaptive.prior import make_prior, update_prior
from skitr.nuisance.outcome.adaptive.random_intercepts import RandomIntercepts
from skitr.nuisance.outcome.adaptive.responses import Response
from skitr.nuisance.outcome.adaptive.simplification import simplify_term_mask
from skitr.nuisance.outcome.adaptive.terms import (
    ALL_ARMS,
    ARM,
    META,
    N_INDICES,
    VARIANCE,
)
from skitr.utils.types import FloatArray, IntArray

_BATCH_SIZE = 4_000
# A prior variance times n_rows. The updates' rounding error grows with its square.
_MAX_SCALED_VARIANCE = 1e6
_INITIAL_TERM_VARIANCE = 0.3
_MAX_LEVERAGE = 0.99
# The proposal weight of each index, relative to that of all covariates.
_INDEX_RELEVANCE = 0.02


class Chain:
    """The sampler's state, on samples sorted by arm; `previous` is a warm start.

    Zt is (n_covariates + N_INDICES, n_rows), and the chain overwrites its last rows
    with the indices. `features` is (n_linear, n_rows), with ones first.
    """

    def __init__(
        self,
        Zt: FloatArray,
        features: FloatArray,
        offsets: IntArray,
        response: Response,
        rng: np.random.Generator,
        previous: Chain | None = None,
        groups: IntArray | None = None,
    ) -> None:
        (n_linear, n_rows), n_arms = features.shape, len(offsets) - 1
        self.response, self._rng = response, rng
        self._arm_slices = [slice(*bounds) for bounds in pairwise(offsets)]
        size = float(response.sample_weight.sum())
        max_variance = min(response.max_variance, _MAX_SCALED_VARIANCE / size)
        self._linear = LinearComponent(size, n_linear, n_arms, max_variance, rng)
        self._prior = make_prior(size, len(Zt) - N_INDICES, n_arms, max_variance)
        self.knots: FloatArray = (
            previous.knots
            if previous
            else terms.append_index_knots(
                terms.compute_knots(Zt[:-N_INDICES]), N_INDICES
            )
        )
        self._random_intercepts = intercepts = RandomIntercepts(groups)
        self._data = regression.ChainData(
            Zt,
            self.knots,
            offsets,
            features,
            size,
            weights=np.empty(n_rows),
            residuals=np.empty(n_rows),
            groups=intercepts.codes,
            shrinkage=intercepts.shrinkage,
            group_sums=np.empty(len(intercepts.shrinkage)),
        )
        self._fit = regression.allocate_regression(n_rows, n_arms * n_linear)
        self._indices: Indices = Indices(self._data, self._prior.occam_factors)
        self._relevance: FloatArray = np.empty(len(Zt))
        self._n_terms = 0
        mean = np.average(response.values, weights=response.sample_weight)
        self.fitted: FloatArray = np.full(n_rows, mean)
        self._fitted_by_terms = self.fitted
        if previous:
            self._relevance, indices = previous._relevance, previous._indices
            for k, direction in enumerate(indices.directions):
                self._indices.set_direction(k, direction, indices.occam_factors[k])
            self._replace_terms(previous._terms)

    @property
    def n_columns(self) -> int:
        """The number of linear features and terms, which determines a step's cost."""
        return len(self._data.features) + self._n_terms

    @property
    def total_noise_variance(self) -> float:
        """The variance of a row of weight 1, including its group's intercept."""
        return self.noise_variance + self._random_intercepts.variance

    @property
    def _terms(self) -> IntArray:
        return self._fit.terms[: self._n_terms]

    def run_sweep(self, n_states: int) -> Sweep:
        """Resample the linear variances and the directions, then record states."""
        self._load_weights()
        coef = (self._fit.mean * self._fit.scales)[: self._n_terms]
        slopes = self._indices.compute_slopes(self._terms, coef)
        grams = self._compute_grams(self._n_terms, slopes.values())
        gram = self._linear.merge_grams(grams, self._make_term_mask())
        covariance = self._linear.sample_variances(gram, self._get_term_variances())
        if slopes:
            size = len(covariance)
            cross = gram[:size, size:]
            net = gram[size:, size:] - cross.T @ covariance @ cross
            rss = max(net[-1, -1], 0) + self._linear.rss_offset
            net *= self._data.effective_size / rss
            self._indices.sample_directions(list(slopes), net, self._rng)
        return self._sample_terms(n_states, gram)

    def update_relevance(self) -> None:
        """Rank covariates for proposals by linear or quadratic fit to the residuals."""
        residuals = self.response.weights * (self.response.values - self.fitted)
        scores, covariates = [], self._data.Zt[:-N_INDICES]
        for values in (covariates, np.square(covariates)):
            centered = values - values.mean(axis=1, keepdims=True)
            arms = [(centered[:, rows], residuals[rows]) for rows in self._arm_slices]
            scores.append(
                sum((z @ r) ** 2 / (1 + np.einsum("ij,ij->i", z, z)) for z, r in arms)
            )
        # Round, so that floating-point error does not order tied covariates.
        order = np.argsort(-np.max(scores, axis=0).round(9), kind="stable")
        self._relevance[order] = 1 / (4 + np.arange(len(order)))
        self._relevance[-N_INDICES:] = _INDEX_RELEVANCE * self._relevance[order].sum()
        self._relevance /= self._relevance.sum()

    def initialize_indices(self) -> None:
        """Fit each unused direction to the residuals, and add terms that use it.

        The chain would almost never draw a useful direction from the prior. It removes
        the terms again unless they outweigh their direction's Occam factor.
        """
        values, weights = self.response.values, self.response.weights
        distances = np.abs(np.log(self._prior.variances / _INITIAL_TERM_VARIANCE))
        model_terms, variance = list(self._terms), int(distances.argmin())
        is_used = self._indices.find_users(self._terms).any(axis=1)
        for index in np.flatnonzero(~is_used).tolist():
            # A linear index competes with the linear component, so it is not removed.
            is_linear = index < N_INDICES // 2
            residuals = values - (self._fitted_by_terms if is_linear else self.fitted)
            residuals = weights * (residuals - np.average(residuals, weights=weights))
            model_terms += self._indices.initialize_index(index, residuals, variance)
        self._replace_terms(model_terms[: regression.MAX_TERMS])

    def simplify_terms(self) -> None:
        """Remove indices, or the sharing of terms, if that raises the evidence."""
        mask = simplify_term_mask(
            self._make_term_mask(),
            self._indices.find_users(self._terms),
            self._get_term_variances(),
            self._compute_grams(self._n_terms),
            self._linear,
            self._indices,
            int(np.diff(self._data.offsets).argmax()),
        )
        model_terms = self._terms.copy()
        model_terms[:, META, ARM] = np.where(mask.all(axis=0), ALL_ARMS, mask.argmax(0))
        self._replace_terms(model_terms[mask.any(axis=0)])

    def _replace_terms(self, model_terms: Iterable[IntArray]) -> None:
        for term in self._terms:
            update_prior(self._prior, term, -1.0)
        self._n_terms = 0
        for term in model_terms:
            self._fit.terms[self._n_terms] = term
            update_prior(self._prior, term, 1.0)
            self._n_terms += 1
        self._load_weights()
        # The terms have no values until `run_steps` adds them.
        no_terms = np.empty((len(self._arm_slices), 0))
        self._sample_terms(
            0, self._linear.merge_grams(self._compute_grams(0), no_terms)
        )

    def _load_weights(self) -> None:
        data, response = self._data, self.response
        data.weights[:] = response.weights
        residuals = response.values - self.fitted
        self._random_intercepts.update_variance(residuals, data.weights)
        # Otherwise a fit that isolates rare events would shrink the noise, and diverge.
        rss = self._compute_inner_product(residuals, residuals)
        min_variance = max(
            response.min_noise_variance, self._random_intercepts.min_noise_variance
        )
        self._linear.set_rss_offset(data.effective_size * min_variance - rss)

    def _compute_inner_product(self, first: FloatArray, second: FloatArray) -> float:
        """Multiply two vectors under the noise precision."""
        weights = self._data.weights
        return float(self._random_intercepts.apply_precision(first, weights) @ second)

    def _sample_terms(self, n_states: int, gram: FloatArray) -> Sweep:
        """Run the Metropolis-Hastings steps, then update the fit and the weights."""
        data, fit, values = self._data, self._fit, self.response.values
        coef, root = self._linear.compute_posterior(gram)
        fit.linear_covariance[:] = root.T @ root
        data.residuals[:] = values - self._predict_by_arm(coef, data.features)
        rss = (
            self._compute_inner_product(values, data.residuals)
            + self._linear.rss_offset
        )

        trace = sampler.allocate_trace(n_states, coef.size, self._rng)
        draws = self._rng.random((n_states * sampler.THINNING, sampler.N_DRAWS))
        self._n_terms, rss = sampler.run_steps(
            data, fit, self._prior, self._relevance, self._n_terms, rss, draws, trace
        )
        self.noise_variance = max(rss, 0) / data.effective_size

        mean, columns = fit.mean[: self._n_terms], fit.values[: self._n_terms]
        shift = (mean @ fit.projections[: self._n_terms]).reshape(coef.shape)
        self._fitted_by_terms = self._predict_by_arm(
            mean * self._make_term_mask(), columns
        )
        self.fitted = self._predict_by_arm(coef - shift, data.features)
        self.fitted += self._fitted_by_terms
        self.response.update_weights(self.fitted, self._compute_leverage)

        linear = coef.ravel() - trace.linear_shift
        normals = self._rng.normal(size=(n_states, len(root)))
        linear[1] += np.sqrt(self.noise_variance) * normals @ root
        length = trace.term_counts.sum()
        return Sweep(
            trace.terms[:length].copy(),
            trace.term_counts,
            trace.coef[:, :length].copy(),
            linear.reshape(2, n_states, *coef.shape),
            self._indices.directions.copy(),
        )

    def _compute_leverage(self) -> FloatArray:
        """Return each row's leverage on the terms, net of the linear component."""
        data, fit, size = self._data, self._fit, self._n_terms
        shape = size, len(self._arm_slices), len(data.features)
        projections, mask = (
            fit.projections[:size].reshape(shape),
            self._make_term_mask(),
        )
        leverage = np.empty(len(self.fitted))
        for arm, rows in enumerate(self._arm_slices):
            for batch in _iter_batches(rows):
                net = mask[arm, :, None] * fit.values[:size, batch]
                net -= projections[:, arm] @ data.features[:, batch]
                leverage[batch] = np.einsum(
                    "ij,ij->j", fit.covariance[:size, :size] @ net, net
                )
        return np.minimum(leverage * data.weights, _MAX_LEVERAGE)

    def _compute_grams(
        self, n_terms: int, slopes: Iterable[FloatArray] = ()
    ) -> list[ArmGram]:
        """Return each arm's Gram matrix of features, terms, Jacobians and response."""
        data, grams = self._data, []
        for rows in self._arm_slices:
            gram = group_sums = np.zeros(())
            for batch in _iter_batches(rows):
                features = data.features[:, batch]
                jacobians = [slope[batch] * features[1:] for slope in slopes]
                blocks = features, self._fit.values[:n_terms, batch], *jacobians
                design = np.vstack([*blocks, self.response.values[batch]])
                group_sums = group_sums + self._random_intercepts.sum_by_group(
                    design, data.weights, batch
                )
                design *= np.sqrt(data.weights[batch])
                gram = gram + design @ design.T
            grams.append(ArmGram(gram, group_sums))
        return grams

    def _get_term_variances(self) -> FloatArray:
        return self._prior.variances[self._terms[:, META, VARIANCE]]

    def _make_term_mask(self) -> FloatArray:
        """Return an (n_arms, n_terms) indicator of the terms that apply to each arm."""
        arm = self._terms[:, META, ARM]
        mask = (arm == ALL_ARMS) | (arm == np.arange(len(self._arm_slices))[:, None])
        return np.asarray(mask, dtype=float)

    def _predict_by_arm(self, coef: FloatArray, values: FloatArray) -> FloatArray:
        """Apply each arm's row of `coef` to its columns of `values`."""
        pairs = zip(coef, self._arm_slices, strict=True)
        return np.concatenate([arm_coef @ values[:, rows] for arm_coef, rows in pairs])


def _iter_batches(rows: slice) -> Iterator[slice]:
    for start in range(rows.start, rows.stop, _BATCH_SIZE):
        yield slice(start, min(start + _BATCH_SIZE, rows.stop))
