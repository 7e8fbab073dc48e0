"""A Bayesian linear regression that adds and removes terms by rank-one updates.

Each arm's intercept and linear coefficients are integrated out, as is the noise
variance. Only the terms' coefficients have an explicit posterior.
"""

from typing import NamedTuple

import numpy as np

from skitr.nuisance.outcome.adaptive import terms
from skitr.nuisance.outcome.adaptive.terms import ALL_ARMS, ARM, META
from skitr.utils.jit import jit_compile_helper
from skitr.utils.types import FloatArray, IntArray

MAX_TERMS = 80
# Terms are scaled to unit variance; this floor limits the scale of a sparse term.
_MIN_VARIANCE = 0.5


class ChainData(NamedTuple):
    """The data, with a column per sample; arm k has offsets[k]:offsets[k + 1]."""

    Zt: FloatArray
    knots: FloatArray
    offsets: IntArray
    # The linear design: ones, then the covariates or their leading components.
    features: FloatArray
    # Kish's effective sample size, which is the sum of `weights`.
    effective_size: float
    weights: FloatArray
    # The response minus the linear component's fit.
    residuals: FloatArray
    # The `codes` and `shrinkage` of `RandomIntercepts`, and a buffer for each group.
    groups: IntArray
    shrinkage: FloatArray
    group_sums: FloatArray


class RegressionState(NamedTuple):
    """Preallocated slots, one per term. The first free slot holds the candidate."""

    terms: IntArray
    centers: FloatArray
    scales: FloatArray
    values: FloatArray
    # The posterior covariance of all arms' linear coefficients, without terms.
    linear_covariance: FloatArray
    # The coefficients of each term's projection on the linear design.
    projections: FloatArray
    covariance: FloatArray
    mean: FloatArray
    # The candidate's weighted values, inner products and projection on the terms.
    weighted: FloatArray
    linear_products: FloatArray
    term_products: FloatArray
    term_projection: FloatArray


def allocate_regression(n_rows: int, n_linear_coef: int) -> RegressionState:
    """Allocate all slots; the `values` of unused slots take no resident memory."""
    capacity = MAX_TERMS + 1
    return RegressionState(
        terms=np.zeros((capacity, *terms.TERM_SHAPE), dtype=np.intp),
        centers=np.zeros(capacity),
        scales=np.zeros(capacity),
        values=np.zeros((capacity, n_rows)),
        linear_covariance=np.empty((n_linear_coef, n_linear_coef)),
        projections=np.zeros((capacity, n_linear_coef)),
        covariance=np.zeros((capacity, capacity)),
        mean=np.zeros(capacity),
        weighted=np.empty(n_rows),
        linear_products=np.zeros(n_linear_coef),
        term_products=np.zeros(capacity),
        term_projection=np.zeros(capacity),
    )


@jit_compile_helper
def project_candidate(
    data: ChainData, fit: RegressionState, n_terms: int, replaced: int
) -> tuple[float, float]:
    """Return the candidate's sum of squares and its inner product with the response.

    Both are net of the linear component and of all terms but `replaced` (-1 for none).
    """
    _standardize_term(data, fit, n_terms)
    squares, product = _compute_inner_products(data, fit, n_terms)
    products, projection = fit.term_products[:n_terms], fit.term_projection[:n_terms]
    for t in range(n_terms):
        projection[t] = compute_dot(products, fit.covariance[t])
    if replaced >= 0:
        ratio = projection[replaced] / fit.covariance[replaced, replaced]
        product += ratio * fit.mean[replaced]
        add_scaled_array(projection, fit.covariance[replaced], -ratio)
    squares = max(squares - compute_dot(products, projection), 0.0)
    return squares, product - compute_dot(products, fit.mean)


@jit_compile_helper
def get_arm_range(data: ChainData, term: IntArray) -> tuple[int, int]:
    """Return the start and stop of the arms to which `term` applies."""
    arm = term[META, ARM]
    return (0, len(data.offsets) - 1) if arm == ALL_ARMS else (arm, arm + 1)


@jit_compile_helper
def _standardize_term(data: ChainData, fit: RegressionState, slot: int) -> None:
    """Evaluate a term on the rows of its arms only; other entries are left stale."""
    first, last = get_arm_range(data, fit.terms[slot])
    start, stop = data.offsets[first], data.offsets[last]
    values, weighted = fit.values[slot][start:stop], fit.weighted[start:stop]
    terms.evaluate_term(fit.terms[slot], data.Zt, data.knots, start, values, weighted)
    total = squares = 0.0
    for i in range(len(values)):
        total += values[i]
        squares += values[i] * values[i]
    center, weights = total / len(values), data.weights[start:]
    scale = 1 / np.sqrt(max(squares / len(values) - center * center, _MIN_VARIANCE))
    for i in range(len(values)):
        values[i] = (values[i] - center) * scale
        weighted[i] = values[i] * weights[i]
    fit.centers[slot], fit.scales[slot] = center, scale


@jit_compile_helper
def _subtract_random_intercepts(
    data: ChainData, weighted: FloatArray, start: int, stop: int
) -> None:
    """Apply the groups' part of the precision to a term on the rows `start:stop`."""
    _fill_zeros(weighted[:start])
    _fill_zeros(weighted[stop:])
    _fill_zeros(data.group_sums)
    for i in range(start, stop):
        data.group_sums[data.groups[i]] += weighted[i]
    for i in range(len(weighted)):
        group = data.groups[i]
        weighted[i] -= data.weights[i] * data.shrinkage[group] * data.group_sums[group]


@jit_compile_helper
def _compute_inner_products(
    data: ChainData, fit: RegressionState, slot: int
) -> tuple[float, float]:
    """Multiply a term by the response and terms[: slot + 1], net of the linear fit."""
    first, last = get_arm_range(data, fit.terms[slot])
    if len(data.groups):
        start, stop = data.offsets[first], data.offsets[last]
        _subtract_random_intercepts(data, fit.weighted, start, stop)
        # A group can span several arms.
        first, last = 0, len(data.offsets) - 1
    linear_products, term_products = fit.linear_products, fit.term_products
    n_linear, product = len(data.features), 0.0
    _fill_zeros(term_products[: slot + 1])
    for arm in range(first, last):
        start = data.offsets[arm]
        weighted = fit.weighted[start : data.offsets[arm + 1]]
        product += compute_dot(weighted, data.residuals[start:])
        _multiply_rows(
            data.features, start, weighted, linear_products[arm * n_linear :]
        )
        for t in range(slot + 1):
            if fit.terms[t, META, ARM] in (arm, ALL_ARMS):
                term_products[t] += compute_dot(weighted, fit.values[t][start:])

    start, projection = first * n_linear, fit.projections[slot]
    arm_products = linear_products[start : last * n_linear]
    _multiply_rows(fit.linear_covariance, start, arm_products, projection)
    for t in range(slot + 1):
        term_products[t] -= compute_dot(arm_products, fit.projections[t][start:])
    return term_products[slot], product


@jit_compile_helper
def _multiply_rows(
    matrix: FloatArray, start: int, vector: FloatArray, out: FloatArray
) -> None:
    """Write `matrix[:, start : start + len(vector)] @ vector` to the front of `out`."""
    # Four rows share each load of `vector`. The last block repeats the last row.
    last = len(matrix) - 1
    for j0 in range(0, len(matrix), 4):
        j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
        row0, row1 = matrix[j0][start:], matrix[j1][start:]
        row2, row3 = matrix[j2][start:], matrix[j3][start:]
        sum0 = sum1 = sum2 = sum3 = 0.0
        for i in range(len(vector)):
            sum0 += vector[i] * row0[i]
            sum1 += vector[i] * row1[i]
            sum2 += vector[i] * row2[i]
            sum3 += vector[i] * row3[i]
        out[j0], out[j1], out[j2], out[j3] = sum0, sum1, sum2, sum3


@jit_compile_helper
def add_term(fit: RegressionState, slot: int, precision: float, product: float) -> None:
    """Add the candidate of the last `project_candidate` call to the posterior."""
    for t in range(slot + 1):
        fit.covariance[slot, t] = fit.covariance[t, slot] = 0.0
    fit.term_projection[slot], fit.mean[slot] = -1.0, 0.0
    direction = fit.term_projection[: slot + 1]
    _apply_rank_one_update(fit, direction, 1 / precision, -product / precision)


@jit_compile_helper
def drop_term(fit: RegressionState, slot: int, n_terms: int) -> None:
    """Condition on a term's coefficient being 0, which frees its slot."""
    row = fit.term_products[:n_terms]
    _copy_array(fit.covariance[slot], row)
    _apply_rank_one_update(fit, row, -1 / row[slot], -fit.mean[slot] / row[slot])


@jit_compile_helper
def move_term(fit: RegressionState, last: int, slot: int) -> None:
    """Move the last term into a free slot."""
    _copy_array(fit.covariance[last], fit.covariance[slot])
    for t in range(last + 1):
        fit.covariance[t, slot] = fit.covariance[t, last]
    terms.copy_term(fit.terms[last], fit.terms[slot])
    _copy_array(fit.values[last], fit.values[slot])
    _copy_array(fit.projections[last], fit.projections[slot])
    fit.mean[slot] = fit.mean[last]
    fit.centers[slot], fit.scales[slot] = fit.centers[last], fit.scales[last]


@jit_compile_helper
def _apply_rank_one_update(
    fit: RegressionState, direction: FloatArray, scale: float, shift: float
) -> None:
    size = len(direction)
    add_scaled_array(fit.mean[:size], direction, shift)
    for t in range(size):
        add_scaled_array(fit.covariance[t][:size], direction, scale * direction[t])


@jit_compile_helper
def add_scaled_array(out: FloatArray, values: FloatArray, factor: float) -> None:
    """Add `factor * values[: len(out)]` to `out` in place."""
    for i in range(len(out)):
        out[i] += factor * values[i]


@jit_compile_helper
def compute_dot(first: FloatArray, second: FloatArray) -> float:
    """Return `first @ second[: len(first)]`."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit_compile_helper
def _fill_zeros(out: FloatArray) -> None:
    for i in range(len(out)):
        out[i] = 0.0


@jit_compile_helper
def _copy_array(source: FloatArray, target: FloatArray) -> None:
    for i in range(len(target)):
        target[i] = source[i]
