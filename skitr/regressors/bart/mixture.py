"""Quantiles of the posterior predictive distribution, a Gaussian mixture."""

import math

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-3


@jit_compile
def compute_mixture_quantile(
    means: FloatArray, stds: FloatArray, tail: float, z: float
) -> float:
    """Return the `tail` quantile of an equally weighted mixture of normals.

    `z` is the `tail` quantile of N(0, 1). Uses Newton's method, with a bisection
    fallback in the bracket given by the component quantiles.
    """
    n_operations = 0
    low, high, quantile, min_std = math.inf, -math.inf, 0.0, stds.min()
    for k in range(len(means)):
        component_quantile = means[k] + z * stds[k]
        low, high = min(low, component_quantile), max(high, component_quantile)
        quantile += component_quantile / len(means)
    for _ in range(_MAX_ITERATIONS):
        n_operations = poll_signals(n_operations + 20 * len(means))
        cdf_error, density = -tail * len(means), 0.0
        for k in range(len(means)):
            standardized = (means[k] - quantile) / (stds[k] * math.sqrt(2))
            cdf_error += math.erfc(standardized) / 2
            density += math.exp(-standardized * standardized) / stds[k]
        low, high = (low, quantile) if cdf_error > 0 else (quantile, high)
        step = cdf_error * math.sqrt(2 * math.pi) / density
        if abs(step) <= _TOLERANCE * min_std:
            return quantile - step
        quantile = quantile - step if low < quantile - step < high else (low + high) / 2
    return quantile
