"""Principal components: common factors as covariates, and a linear design that fits."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skitr.utils.types import FloatArray

_MAX_FACTORS = 5
# A factor's variance exceeds the largest of independent covariates by this ratio.
_MIN_VARIANCE_RATIO = 2.0
# Linear features times (n_arms + 1). A step's cost is quadratic in it.
_MAX_LINEAR_COEF = 800
_FACTOR_SCALE = 1.5
_MAX_ROWS = 20_000


def compute_factor_axes(Z: FloatArray, seed: int) -> FloatArray:
    """Return the axes of the dominant principal components, scaled to unit variance."""
    variances, axes = _compute_principal_axes(Z, min(_MAX_FACTORS, *Z.shape), seed)
    # The upper edge of the Marchenko-Pastur distribution.
    edge = (1 + np.sqrt(Z.shape[1] / min(len(Z), _MAX_ROWS))) ** 2
    is_factor = variances > _MIN_VARIANCE_RATIO * edge
    return np.asarray(axes[is_factor] / np.sqrt(variances[is_factor, None]))


def compute_components(
    Z: FloatArray, n_factors: int, n_arms: int, seed: int
) -> FloatArray | None:
    """Return the map from Z to the linear features, or None for the identity.

    The last `n_factors` columns are scaled up, so that together they get more prior
    variance than all the others.
    """
    n_covariates = Z.shape[1] - n_factors
    rank = min(max(len(Z) // 3, 20), _MAX_LINEAR_COEF // (n_arms + 1))
    if Z.shape[1] > rank:
        return _compute_principal_axes(Z, rank, seed)[1]
    if not n_factors:
        return None
    scale = np.sqrt(n_covariates / n_factors) * _FACTOR_SCALE
    return np.diag(np.repeat([1.0, scale], [n_covariates, n_factors]))


def _compute_principal_axes(
    Z: FloatArray, rank: int, seed: int
) -> tuple[FloatArray, FloatArray]:
    subsample = Z[:: 1 + len(Z) // _MAX_ROWS]
    _, singular_values, axes = randomized_svd(subsample, rank, random_state=seed)
    return np.square(singular_values) / len(subsample), axes
