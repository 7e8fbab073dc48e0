"""Single indices: combinations of the features, which terms use as covariates."""

import numpy as np

from skitr.nuisance.outcome.adaptive import directions, terms
from skitr.nuisance.outcome.adaptive.regression import ChainData
from skitr.nuisance.outcome.adaptive.terms import ALL_ARMS, META, N_INDICES
from skitr.regressors.quantization import clip_extremes
from skitr.utils.types import BoolArray, FloatArray, IntArray

# Wide enough to give a step function a slope.
_DIFFERENCE_STEP = 0.15
_MIN_SCALE = 1e-8
_MAX_CORRELATION = 0.95


class Indices:
    """The directions, which determine the last rows of `data.Zt`.

    `occam_factors` is a view of the prior's, and is updated with the directions.
    """

    def __init__(self, data: ChainData, occam_factors: FloatArray) -> None:
        self.directions = np.zeros((N_INDICES, len(data.features) - 1))
        self.occam_factors = occam_factors[-N_INDICES:]
        self._data, self._values = data, data.Zt[-N_INDICES:]
        self._covariate_ids = np.arange(len(data.Zt))[-N_INDICES:]

    def set_direction(
        self, index: int, direction: FloatArray, occam_factor: float
    ) -> None:
        """Scale an index to unit variance and store it, unless it is constant."""
        values = direction @ self._data.features[1:]
        if (scale := values.std()) > _MIN_SCALE:
            self.directions[index] = direction / scale
            self.occam_factors[index] = occam_factor
            self._values[index] = clip_extremes(values / scale)

    def find_users(self, model_terms: IntArray) -> BoolArray:
        """Return an (N_INDICES, n_terms) indicator of the terms that use each index."""
        is_factor = np.arange(META) < model_terms[:, META, [terms.N_FACTORS]]
        ids = model_terms[:, :META, : terms.SECONDARY + 1] * is_factor[..., None]
        matches = ids == self._covariate_ids[:, None, None, None]
        return np.asarray(matches.any(axis=(2, 3)))

    def find_redundant(self) -> BoolArray:
        """Return whether each index nearly equals a single covariate."""
        covariates = self._data.Zt[:-N_INDICES]
        centered = self._values - self._values.mean(axis=1, keepdims=True)
        covariances = np.abs(centered @ covariates.T) / centered.shape[1]
        limits = _MAX_CORRELATION * covariates.std(axis=1) + _MIN_SCALE
        return np.asarray((covariances > limits).any(axis=1))

    def initialize_index(
        self, index: int, residuals: FloatArray, variance: int
    ) -> list[IntArray]:
        """Fit a direction to the weighted residuals, and return terms that use it."""
        is_quadratic, is_contrast = map(bool, divmod(index, 2))
        direction, strengths = directions.estimate_direction(
            self._data.features[1:],
            residuals,
            self._data.offsets,
            is_quadratic,
            is_contrast,
        )
        self.set_direction(index, direction, 1.0)
        if not self.occam_factors[index]:
            return []
        arms = (
            np.argsort(-strengths.round(9), kind="stable")[:2]
            if is_contrast
            else [ALL_ARMS]
        )
        basis = terms.QUADRATIC if is_quadratic else terms.LINEAR
        covariate = self._covariate_ids[index]
        return [terms.make_term(covariate, basis, arm, variance) for arm in arms]

    def compute_slopes(
        self, model_terms: IntArray, coef: FloatArray
    ) -> dict[int, FloatArray]:
        """Return the fit's derivative in each used index, by central differences."""
        data, slopes = self._data, {}
        for index, is_user in enumerate(self.find_users(model_terms)):
            if not is_user.any():
                continue
            original, sums = self._values[index].copy(), []
            for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP):
                self._values[index] = original + step
                sums.append(
                    terms.accumulate_terms(
                        model_terms[is_user],
                        coef[is_user],
                        data.Zt,
                        data.knots,
                        len(data.offsets) - 1,
                    )
                )
            self._values[index] = original
            by_arm = (sums[0] - sums[1]) / (2 * _DIFFERENCE_STEP)
            arm = np.repeat(np.arange(len(by_arm) - 1), np.diff(data.offsets))
            slopes[index] = by_arm[ALL_ARMS] + by_arm[arm, np.arange(len(arm))]
        return slopes

    def sample_directions(
        self, used: list[int], gram: FloatArray, rng: np.random.Generator
    ) -> None:
        """Resample the `used` directions in turn.

        `gram` is the Gram matrix of their Jacobians and the response, net of all other
        columns and divided by the noise variance. It is overwritten.
        """
        size = self.directions.shape[1]
        for k, index in enumerate(used):
            block, current = slice(k * size, (k + 1) * size), self.directions[index]
            direction, occam_factor = directions.sample_direction(
                gram[block, block], gram[block, -1], current, rng
            )
            gram[:, -1] -= gram[:, block] @ (direction - current)
            self.set_direction(index, direction, occam_factor)
