"""Linear and nonlinear functions of the covariates, as candidate GLM terms."""

from dataclasses import dataclass, fields, replace
from itertools import combinations_with_replacement, pairwise
from typing import Self

import numpy as np

from skitr.utils.types import FloatArray, IntArray

# Standardized covariates are clipped, so that an outlier cannot get extreme odds.
_MAX_Z = 4.0
_MAX_NONLINEAR_COLUMNS = 20
_MAX_PRODUCT_COLUMNS = 10
# Clipping ranges that give 2 hinges and 3 smoothed steps.
_RANGES = ((0.0, _MAX_Z), (1.0, _MAX_Z), (-1.0, -0.5), (-0.25, 0.25), (0.5, 1.0))
# A threshold effect needs a step close to it, so the leading columns get a finer grid.
_MAX_FINE_STEP_COLUMNS = 3
_FINE_RANGES = tuple(pairwise(np.linspace(-1.5, 1.5, 16)))


@dataclass(frozen=True)
class Basis:
    """Functions ``clip(x[column], low, high) * x[partner]``; partner -1 is 1.

    Each is standardized, and a nonlinear one is orthogonal to ``x[column]``.
    """

    column: IntArray
    partner: IntArray
    low: FloatArray
    high: FloatArray
    linear_coef: FloatArray
    center: FloatArray
    factor: FloatArray

    def take(self, indices: IntArray) -> Self:
        """Select functions."""
        return replace(
            self, **{f.name: getattr(self, f.name)[indices] for f in fields(self)}
        )

    def evaluate_functions(self, covariates: FloatArray) -> FloatArray:
        """Return the values, of shape (n_samples, n_functions)."""
        linear, values = _compute_raw_values(
            covariates, self.column, self.partner, self.low, self.high
        )
        return (values - self.linear_coef * linear - self.center) * self.factor


def fit_basis(covariates: FloatArray, ranking: IntArray) -> tuple[Basis, FloatArray]:
    """Return a basis and its values. Function j is linear in column j.

    Nonlinear functions follow, of the columns that come first in `ranking`.
    """
    terms = [(j, -1, -_MAX_Z, _MAX_Z) for j in range(covariates.shape[1])]
    terms += [(j, -1, *r) for j in ranking[:_MAX_NONLINEAR_COLUMNS] for r in _RANGES]
    terms += [
        (j, -1, *r) for j in ranking[:_MAX_FINE_STEP_COLUMNS] for r in _FINE_RANGES
    ]
    pairs = combinations_with_replacement(ranking[:_MAX_PRODUCT_COLUMNS], 2)
    terms += [(j, k, -_MAX_Z, _MAX_Z) for j, k in pairs]
    column, partner, low, high = map(np.array, zip(*terms, strict=True))

    linear, values = _compute_raw_values(covariates, column, partner, low, high)
    linear_mean, mean = linear.mean(axis=0), values.mean(axis=0)
    linear -= linear_mean
    values -= mean
    linear_coef = _average_products(linear, values) / (
        _average_products(linear, linear) + 1e-12
    )
    linear_coef[: covariates.shape[1]] = 0
    values -= linear_coef * linear
    # A function of a binary column is linear, so nothing of it remains.
    std = np.sqrt(_average_products(values, values))
    factor = np.divide(1, std, out=np.zeros_like(std), where=std > 0.02)
    # Scaling would inflate the values of rare categories and rare combinations.
    is_unscaled = (partner >= 0) | (np.arange(len(terms)) < covariates.shape[1])
    factor[is_unscaled] = np.minimum(factor[is_unscaled], 1)
    values *= factor
    center = mean - linear_coef * linear_mean
    return Basis(column, partner, low, high, linear_coef, center, factor), values


def _compute_raw_values(
    covariates: FloatArray,
    column: IntArray,
    partner: IntArray,
    low: FloatArray,
    high: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    # Columns are gathered below, so store each one contiguously.
    clipped = covariates.clip(-_MAX_Z, _MAX_Z, order="F")
    linear = clipped[:, column]
    values = np.maximum(linear, low)
    np.minimum(values, high, out=values)
    is_product = partner >= 0
    values[:, is_product] *= clipped[:, partner[is_product]]
    return linear, values


def _average_products(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->j", left, right) / len(left))
