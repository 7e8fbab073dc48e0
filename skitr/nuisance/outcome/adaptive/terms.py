"""Basis terms: products of up to three factors, shared or specific to one arm.

A term is an integer array with a row per factor and a last row, META, of metadata.
A factor is a basis function of a covariate, or of its rotation with a secondary one.
"""

import numpy as np
from scipy import special

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile, jit_compile_helper
from skitr.utils.types import FloatArray, IntArray

MAX_FACTORS = META = 3
COVARIATE, SECONDARY, ANGLE, BASIS, KNOT = range(5)
# The columns of the META row. VARIANCE is an index into `Prior.variances`.
ARM, VARIANCE, N_FACTORS = range(3)
TERM_SHAPE = (MAX_FACTORS + 1, 5)
ALL_ARMS = NO_SECONDARY = -1
# The last covariates are single indices, whose directions the chain samples.
N_INDICES = 4

LINEAR, QUADRATIC, STEP, HINGE, SIGMOID, RADIAL, EXPONENTIAL = range(7)
N_BASES = 7
# Each quantile has two knot indices: the odd one reflects the basis function.
N_QUANTILES = 31
N_KNOTS = 2 * N_QUANTILES
N_ANGLES = 6
_ANGLES = np.array([1, 2, 3, 5, 6, 7]) * np.pi / 8
_COSINES, _SINES = np.cos(_ANGLES), np.sin(_ANGLES)
_PROBABILITIES = np.arange(1, N_QUANTILES + 1) / (N_QUANTILES + 1)
_NORMAL_KNOTS = special.ndtri(_PROBABILITIES)


def make_term(covariate: int, basis: int, arm: int, variance: int) -> IntArray:
    """Return a term of one factor, at the first knot."""
    term = np.zeros(TERM_SHAPE, dtype=np.intp)
    term[0, [COVARIATE, SECONDARY, BASIS]] = covariate, NO_SECONDARY, basis
    term[META, [ARM, VARIANCE, N_FACTORS]] = arm, variance, 1
    return term


def compute_knots(Zt: FloatArray) -> FloatArray:
    """Return, per row of Zt, the midpoints of distinct values nearest its quantiles."""
    knots = np.zeros((len(Zt), N_QUANTILES))
    for row, values in zip(knots, np.sort(Zt, axis=1), strict=True):
        run_starts = 1 + np.flatnonzero(np.diff(values))
        if len(run_starts):
            edges = (run_starts[:-1] + run_starts[1:]) / 2
            nearest = run_starts[np.searchsorted(edges, _PROBABILITIES * len(values))]
            row[:] = (values[nearest - 1] + values[nearest]) / 2
    return knots


def append_index_knots(knots: FloatArray, n_indices: int) -> FloatArray:
    """Append normal quantiles as the knots of each index, whose direction varies."""
    return np.vstack([knots, np.tile(_NORMAL_KNOTS, (n_indices, 1))])


@jit_compile_helper
def evaluate_term(
    term: IntArray,
    Zt: FloatArray,
    knots: FloatArray,
    start: int,
    out: FloatArray,
    buffer: FloatArray,
) -> None:
    """Write the term's values at the columns of Zt from `start` on to `out`."""
    for i in range(len(out)):
        out[i] = 1.0
    for k in range(term[META, N_FACTORS]):
        covariate, index = term[k, COVARIATE], term[k, KNOT]
        z, knot = Zt[covariate][start:], knots[covariate, index // 2]
        if term[k, SECONDARY] != NO_SECONDARY:
            cos, sin = _COSINES[term[k, ANGLE]], _SINES[term[k, ANGLE]]
            secondary = Zt[term[k, SECONDARY]][start:]
            for i in range(len(out)):
                buffer[i] = cos * z[i] + sin * secondary[i]
            z, knot = buffer, _NORMAL_KNOTS[index // 2]
        if term[k, BASIS] == EXPONENTIAL:
            knot = 0.2 + index // 2 / N_QUANTILES
        _multiply_by_basis(out, z, term[k, BASIS], knot, 1.0 - 2 * (index % 2))


@jit_compile_helper
def _multiply_by_basis(
    out: FloatArray, z: FloatArray, basis: int, knot: float, sign: float
) -> None:
    """Each basis function has a standard deviation near 1 for a central knot."""
    for i in range(len(out)):
        distance = sign * (z[i] - knot)
        if basis == LINEAR:
            out[i] *= z[i]
        elif basis == QUADRATIC:
            out[i] *= z[i] * z[i]
        elif basis == STEP:
            out[i] *= 2.0 * (distance > 0)
        elif basis == HINGE:
            out[i] *= 2.0 * max(distance, 0.0)
        elif basis == SIGMOID:
            out[i] *= 1.0 + distance / np.sqrt(4 / 9 + distance * distance)
        elif basis == RADIAL:
            denominator = 1.0 + 0.5 * distance * distance
            out[i] *= 3.0 / (denominator * denominator)
        elif basis == EXPONENTIAL:
            # exp(sign * knot * z) as a power, which vectorizes; `knot` is the rate.
            out[i] *= (1.0 + sign * knot / 16 * z[i]) ** 16


@jit_compile
def accumulate_terms(
    terms: IntArray, coef: FloatArray, Zt: FloatArray, knots: FloatArray, n_arms: int
) -> FloatArray:
    """Sum the terms times `coef`, with a row per arm and a last one for ALL_ARMS."""
    # numba would compile `evaluate_term` a second time for a literal 0.
    n_operations, start = 0, int(np.intp(0))
    values, buffer = np.empty(Zt.shape[1]), np.empty(Zt.shape[1])
    sums = np.zeros((n_arms + 1, Zt.shape[1]))
    for t in range(len(terms)):
        n_operations = poll_signals(n_operations + 4 * len(values))
        evaluate_term(terms[t], Zt, knots, start, values, buffer)
        arm_sum, coefficient = sums[terms[t, META, ARM]], coef[t]
        for i in range(len(values)):
            arm_sum[i] += coefficient * values[i]
    return sums


@jit_compile_helper
def copy_term(source: IntArray, target: IntArray) -> None:
    """Copy in a loop, which compiles much faster than a slice assignment."""
    for k in range(TERM_SHAPE[0]):
        for field in range(TERM_SHAPE[1]):
            target[k, field] = source[k, field]
