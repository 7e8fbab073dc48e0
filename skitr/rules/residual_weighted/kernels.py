"""Kernels as explicit feature maps, so that one linear solver fits all of them."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from sklearn.utils import gen_batches

from skitr.regressors.gaussian_kernel import compute_gaussian_kernel
from skitr.regressors.quantization import clip_extremes
from skitr.utils.dataframes import MAX_CELLS
from skitr.utils.types import FloatArray

# A kernel is exact up to this many rows, and a Nystrom approximation above it.
N_LANDMARKS = 500
ROWS_PER_BATCH = 2_000
# Limits the rank for large samples.
_MAX_FEATURE_CELLS = 50_000_000
_MIN_RANK = 100
MAX_ROWS = MAX_CELLS // (2 * _MIN_RANK)
_MIN_RELATIVE_EIGENVALUE = 1e-6
# Bounds the leverage of a training row in the linear basis.
_MAX_LINEAR_Z_SCORE = 10.0

type Basis = LinearBasis | KernelBasis


@dataclass(frozen=True)
class PolynomialKernel:
    """k(x, z) = ((1 + x'z / p) / 2) ** degree, so that k(x, x) is about 1."""

    degree: int

    def __call__(self, A: FloatArray, B: FloatArray) -> FloatArray:
        """Return the kernel matrix, of shape (len(A), len(B))."""
        base: FloatArray = (1 + A @ B.T / A.shape[1]) / 2
        power = base.copy()
        # np.power is 50 times slower on negative numbers.
        for _ in range(self.degree - 1):
            power *= base
        return power


@dataclass(frozen=True)
class GaussianKernel:
    """k(x, z) = exp(-sum(scales * (x - z)**2))"""

    scales: FloatArray

    def __call__(self, A: FloatArray, B: FloatArray) -> FloatArray:
        """Return the kernel matrix, of shape (len(A), len(B))."""
        return compute_gaussian_kernel(A, B, self.scales)


def compute_default_gamma(Z: FloatArray) -> float:
    """Return the scale at which the Gaussian kernel's mean exponent is -1."""
    return 1 / (2 * float(Z.var(axis=0).sum()) or 1.0)


class LinearBasis:
    """An intercept column, then the encoded covariates."""

    def compute_features(self, Z: FloatArray) -> FloatArray:
        """Return shape (n_samples, n_features)."""
        features = np.ones((len(Z), 1 + Z.shape[1]))
        np.clip(Z, -_MAX_LINEAR_Z_SCORE, _MAX_LINEAR_Z_SCORE, out=features[:, 1:])
        return features

    def compute_margins(self, Z: FloatArray, coef: FloatArray) -> FloatArray:
        """Return ``compute_features(Z) @ coef``, but without clipping Z."""
        return np.asarray(coef[0] + Z @ coef[1:])


class KernelBasis:
    """An intercept column, then the centered kernel's Nystrom eigenfunctions.

    They are sorted by decreasing eigenvalue. The squared norm of their coefficients is
    the kernel penalty, and they are nearly uncorrelated, so the solver converges fast.
    """

    def __init__(
        self,
        kernel: PolynomialKernel | GaussianKernel,
        Z: FloatArray,
        seed: int,
        n_landmarks: int = N_LANDMARKS,
        max_rank: int = N_LANDMARKS,
    ) -> None:
        self.kernel = kernel
        rows = np.random.RandomState(seed).permutation(len(Z))[:n_landmarks]
        self.landmarks = clip_extremes(Z[rows])
        gram = kernel(self.landmarks, self.landmarks)
        means = gram.mean(axis=0)
        centered = gram - means - means[:, None] + means.mean()
        spectrum, vectors = linalg.eigh(centered, driver="evd")
        # The absolute bound excludes rounding error where the kernel is constant.
        threshold = max(_MIN_RELATIVE_EIGENVALUE * spectrum[-1], 1e-9)
        rank = min(max(_MAX_FEATURE_CELLS // len(Z), _MIN_RANK), max_rank)
        kept = np.flatnonzero(spectrum > threshold)[::-1][:rank]
        self.loadings = np.zeros((len(rows), 1 + len(kept)))
        self.loadings[:, 1:] = vectors[:, kept] / np.sqrt(spectrum[kept])
        self._offset = -means @ self.loadings
        self._offset[0] = 1

    def compute_features(self, Z: FloatArray) -> FloatArray:
        """Return shape (n_samples, n_features)."""
        return self._project_rows(Z, self.loadings, self._offset)

    def compute_margins(self, Z: FloatArray, coef: FloatArray) -> FloatArray:
        """Return ``compute_features(Z) @ coef``, without forming the features."""
        return self._project_rows(Z, self.loadings @ coef, self._offset @ coef)

    def _project_rows(
        self, Z: FloatArray, loadings: FloatArray, offset: FloatArray
    ) -> FloatArray:
        projected = np.empty((len(Z), len(offset)))
        for rows in gen_batches(len(Z), ROWS_PER_BATCH):
            gram = self.kernel(clip_extremes(Z[rows]), self.landmarks)
            projected[rows] = gram @ loadings + offset
        return projected
