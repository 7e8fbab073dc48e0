"""The compiled rotational sweep of a hyperplane about its pivots."""

import numpy as np

from skitr.utils.jit import jit_compile
from skitr.utils.types import BoolArray, FloatArray, IntArray


@jit_compile
def sweep_hyperplanes(
    order: IntArray, signs: FloatArray, is_feasible: BoolArray, weights: FloatArray
) -> FloatArray:
    """Return the maximum absolute signed sum of each column of `weights`.

    In rotation `i`, point ``order[i, j]`` starts with ``signs[i, j]`` and is the j-th
    to change sign; the resulting sum counts if ``is_feasible[i, j]``. A sign of 0
    marks a pivot, which adds its absolute weight.
    """
    n_columns = weights.shape[1]
    maxima = np.zeros(n_columns)
    total, pivot_total = np.zeros(n_columns), np.zeros(n_columns)
    for i in range(len(order)):
        for k in range(n_columns):
            total[k] = pivot_total[k] = 0.0
        for j in range(order.shape[1]):
            row, sign = weights[order[i, j]], signs[i, j]
            if sign:
                for k in range(n_columns):
                    total[k] += sign * row[k]
            else:
                for k in range(n_columns):
                    pivot_total[k] += abs(row[k])
        for j in range(order.shape[1]):
            row, step = weights[order[i, j]], 2 * signs[i, j]
            if is_feasible[i, j]:
                for k in range(n_columns):
                    total[k] -= step * row[k]
                    value = abs(total[k]) + pivot_total[k]
                    maxima[k] = value if value > maxima[k] else maxima[k]
            else:
                for k in range(n_columns):
                    total[k] -= step * row[k]
    return maxima
