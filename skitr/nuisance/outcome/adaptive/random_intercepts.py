"""A random intercept per group, integrated out of the chain's weighted least squares.

Without it, a covariate that is constant within groups would fit their intercepts. The
noise precision is diag(weights), less `shrinkage[g]` times the outer product of the
weights of each group g.
"""

import numpy as np
from scipy import sparse

from skitr.utils.types import FloatArray, IntArray

# More groups are too many to overfit, and the Gram matrices' sums would be large.
_MAX_GROUPS = 20_000
# The bound on the intercepts' variance, relative to that within groups.
_MAX_VARIANCE_RATIO = 100.0
_EPSILON = 1e-12


class RandomIntercepts:
    """The intercepts' effect on the precision; `codes` is empty if there are none."""

    def __init__(self, groups: IntArray | None) -> None:
        n_groups = 0 if groups is None else int(groups.max()) + 1
        if groups is None or not 1 < n_groups < min(len(groups), _MAX_GROUPS):
            groups, n_groups = np.empty(0, dtype=np.intp), 0
        self.codes, self.shrinkage = groups.astype(np.intp), np.zeros(n_groups)
        self.variance = self.min_noise_variance = 0.0

    def __bool__(self) -> bool:
        return bool(len(self.codes))

    def update_variance(self, residuals: FloatArray, weights: FloatArray) -> None:
        """Estimate it by weighted analysis of variance, and update `shrinkage`."""
        if not self:
            return
        sizes = np.bincount(self.codes, weights)
        between = (np.bincount(self.codes, weights * residuals) ** 2 / sizes).sum()
        between_dof = (np.bincount(self.codes, np.square(weights)) / sizes).sum()
        within = weights @ np.square(residuals) - between
        noise = float(within / max(sizes.sum() - between_dof, _EPSILON))
        self.variance = max(float((between - between_dof * noise) / sizes.sum()), 0.0)
        self.min_noise_variance = self.variance / _MAX_VARIANCE_RATIO
        ratio = self.variance / max(noise, self.min_noise_variance, _EPSILON)
        self.shrinkage[:] = ratio / (1 + ratio * sizes)

    def apply_precision(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the product of the noise precision matrix and `values`."""
        if not self:
            return weights * values
        intercepts = self.shrinkage * np.bincount(self.codes, weights * values)
        return np.asarray(weights * (values - intercepts[self.codes]))

    def sum_by_group(
        self, design: FloatArray, weights: FloatArray, rows: slice
    ) -> FloatArray:
        """Return S, where S @ S.T is what the intercepts remove from a Gram matrix.

        `design` has a column for each of `rows`, and S has one per group.
        """
        if not self:
            return np.empty((len(design), 0))
        codes = self.codes[rows]
        entries = weights[rows] * np.sqrt(self.shrinkage[codes])
        shape = len(self.shrinkage), len(codes)
        matrix = sparse.csc_array((entries, codes, np.arange(len(codes) + 1)), shape)
        return np.asarray(matrix @ design.T).T
