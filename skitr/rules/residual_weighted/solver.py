"""The smoothed ramp loss, minimized by the difference-of-convex algorithm.

The ramp is hinge(u) - hinge(u + 1), where hinge(u) is 0 above 1, (1 - u)**2 down to
0, and linear below. Each step replaces the second term by its tangent. That gives a
convex upper bound, so decreasing the bound decreases the objective.
"""

from typing import NamedTuple

import numpy as np

from skitr.utils.interrupts import poll_signals
from skitr.utils.jit import jit_compile
from skitr.utils.types import FloatArray

_MEMORY_SIZE = 8
_MAX_STEPS = 300
_MAX_ITERATIONS = 500
_MAX_BACKTRACKS = 30
# Steps after the first are solved inexactly, since the tangent changes after each.
_STEP_RTOL = 0.1


class RampLossProblem(NamedTuple):
    """Minimize weight @ ramp(coef @ design) + ridge @ coef**2 / 2 + lasso @ |coef|.

    `design` has shape (n_features, n_samples), and is multiplied by the labels.
    `preconditioner` approximates the inverse of the Hessian's diagonal.
    """

    design: FloatArray
    weight: FloatArray
    ridge: FloatArray
    lasso: FloatArray
    preconditioner: FloatArray


def make_lbfgs_memory(n_features: int) -> FloatArray:
    """Allocate the curvature pairs: recent steps and their gradient differences."""
    return np.zeros((2, _MEMORY_SIZE, n_features))


@jit_compile
def minimize_ramp_loss(
    problem: RampLossProblem, coef: FloatArray, memory: FloatArray, tolerance: float
) -> FloatArray:
    """Update `coef` to a local minimum, and return the objective after each step.

    The bounds differ only in a linear term, so they share one L-BFGS `memory`.
    """
    n_operations = 0
    margins = np.dot(coef, problem.design)
    tangent, history = np.empty(len(margins)), np.empty(_MAX_STEPS + 1)
    last_coef, last_margins = coef.copy(), margins.copy()
    history[0] = _evaluate_ramp(problem, coef, margins, tangent)
    n_accepted = step = 0
    while step < _MAX_STEPS and minimize_bound(
        problem, tangent, coef, margins, memory, tolerance, _STEP_RTOL
    ):
        step += 1
        n_operations = poll_signals(n_operations + 10 * problem.design.size)
        history[step] = _evaluate_ramp(problem, coef, margins, tangent)
        # Convergence is slow without momentum; restart it if the objective increases.
        n_accepted += 1
        momentum = n_accepted / (n_accepted + 1)
        new_coef = _apply_momentum(coef, last_coef, momentum)
        new_margins = _apply_momentum(margins, last_margins, momentum)
        value = _evaluate_ramp(problem, new_coef, new_margins, tangent)
        if value < history[step]:
            history[step], margins = value, new_margins
            _copy_array(coef, new_coef)
        else:
            n_accepted = 0
            _evaluate_ramp(problem, coef, margins, tangent)
    return history[: step + 1]


@jit_compile
def minimize_bound(
    problem: RampLossProblem,
    tangent: FloatArray,
    coef: FloatArray,
    margins: FloatArray,
    memory: FloatArray,
    atol: float,
    rtol: float,
) -> int:
    """Minimize the hinge objective plus tangent @ margins, by orthant-wise L-BFGS.

    Updates `coef` and `margins`, and returns the iteration count. Stops when the
    squared gradient norm is below `atol`, or `rtol` times its initial value.
    """
    n_operations = 0
    loss_gradient, new_coef = np.empty(len(margins)), np.empty(len(coef))
    value = _evaluate_bound(problem, tangent, coef, margins, loss_gradient)
    gradient = _compute_gradient(problem, coef, loss_gradient)
    descent = np.empty(len(coef))
    for iteration in range(_MAX_ITERATIONS):
        squared_norm = _compute_steepest_descent(problem, coef, gradient, descent)
        if iteration == 0:
            atol = max(atol, rtol * squared_norm)
        if squared_norm <= atol:
            return iteration
        direction = _apply_inverse_hessian(memory, problem.preconditioner, descent)
        for k in range(_MAX_BACKTRACKS):
            n_operations = poll_signals(n_operations + problem.design.size)
            decrease = _project_step(
                problem, coef, direction, descent, 0.5**k, new_coef
            )
            new_margins = np.dot(new_coef, problem.design)
            new_value = _evaluate_bound(
                problem, tangent, new_coef, new_margins, loss_gradient
            )
            if new_value < value - 1e-4 * max(decrease, 0.0):
                break
        else:
            return iteration
        new_gradient = _compute_gradient(problem, new_coef, loss_gradient)
        _update_memory(memory, coef, new_coef, gradient, new_gradient)
        _copy_array(coef, new_coef)
        _copy_array(margins, new_margins)
        value, gradient = new_value, new_gradient
    return _MAX_ITERATIONS


@jit_compile
def _evaluate_ramp(
    problem: RampLossProblem, coef: FloatArray, margins: FloatArray, tangent: FloatArray
) -> float:
    """Return the objective, and write the concave term's gradient to `tangent`."""
    weight, losses = problem.weight, np.empty(len(margins))
    for i in range(len(margins)):
        u = min(max(margins[i], -1.0), 1.0)
        losses[i] = 1 - u * (2 - abs(u))
        tangent[i] = 2 * weight[i] * max(-u, 0.0)
    return _sum_objective(problem, coef, losses)


@jit_compile
def _evaluate_bound(
    problem: RampLossProblem,
    tangent: FloatArray,
    coef: FloatArray,
    margins: FloatArray,
    loss_gradient: FloatArray,
) -> float:
    """Return the convex bound; write its gradient in `margins` to `loss_gradient`."""
    weight, losses = problem.weight, np.empty(len(margins))
    for i in range(len(margins)):
        slack = 1 - margins[i]
        clipped = min(max(slack, 0.0), 1.0)
        losses[i] = clipped * (2 * slack - clipped)
        loss_gradient[i] = tangent[i] - 2 * weight[i] * clipped
    return _sum_objective(problem, coef, losses) + float(np.dot(tangent, margins))


@jit_compile
def _sum_objective(
    problem: RampLossProblem, coef: FloatArray, losses: FloatArray
) -> float:
    total: float = np.dot(problem.weight, losses)
    for j in range(len(coef)):
        magnitude = abs(coef[j])
        total += magnitude * (problem.ridge[j] * magnitude / 2 + problem.lasso[j])
    return total


@jit_compile
def _compute_gradient(
    problem: RampLossProblem, coef: FloatArray, loss_gradient: FloatArray
) -> FloatArray:
    gradient: FloatArray = np.dot(problem.design, loss_gradient)
    for j in range(len(coef)):
        gradient[j] += problem.ridge[j] * coef[j]
    return gradient


@jit_compile
def _compute_steepest_descent(
    problem: RampLossProblem, coef: FloatArray, gradient: FloatArray, out: FloatArray
) -> float:
    """Write the negative pseudo-gradient to `out`, and return its squared norm."""
    squared_norm = 0.0
    for j in range(len(coef)):
        lasso = problem.lasso[j]
        if coef[j] == 0:
            out[j] = min(max(gradient[j], -lasso), lasso) - gradient[j]
        else:
            out[j] = -gradient[j] - (lasso if coef[j] > 0 else -lasso)
        squared_norm += problem.preconditioner[j] * out[j] * out[j]
    return squared_norm


@jit_compile
def _apply_inverse_hessian(
    memory: FloatArray, diagonal: FloatArray, descent: FloatArray
) -> FloatArray:
    """Return the search direction, by the L-BFGS two-loop recursion."""
    direction, alphas = descent.copy(), np.empty(_MEMORY_SIZE)
    for k in range(_MEMORY_SIZE):
        alphas[k] = np.dot(memory[0, k], direction)
        for j in range(len(diagonal)):
            direction[j] -= alphas[k] * memory[1, k, j]
    curvature = 0.0
    for j in range(len(diagonal)):
        curvature += diagonal[j] * memory[1, 0, j] * memory[1, 0, j]
    scale = 1 / curvature if curvature > 0 else 1.0
    for j in range(len(diagonal)):
        direction[j] *= scale * diagonal[j]
    for k in range(_MEMORY_SIZE - 1, -1, -1):
        correction = alphas[k] - np.dot(memory[1, k], direction)
        for j in range(len(diagonal)):
            direction[j] += correction * memory[0, k, j]
    return direction


@jit_compile
def _project_step(
    problem: RampLossProblem,
    coef: FloatArray,
    direction: FloatArray,
    descent: FloatArray,
    step_size: float,
    out: FloatArray,
) -> float:
    """Write a step within the orthant to `out`; return its first-order decrease."""
    decrease = 0.0
    for j in range(len(coef)):
        out[j] = coef[j] + step_size * direction[j]
        orthant = descent[j] if coef[j] == 0 else coef[j]
        if problem.lasso[j] > 0 and out[j] * orthant <= 0:
            out[j] = 0.0
        decrease += descent[j] * (out[j] - coef[j])
    return decrease


@jit_compile
def _update_memory(
    memory: FloatArray,
    coef: FloatArray,
    new_coef: FloatArray,
    gradient: FloatArray,
    new_gradient: FloatArray,
) -> None:
    """Prepend a curvature pair, scaled to an inner product of 1."""
    product = squared_norm = 0.0
    for j in range(len(coef)):
        step = new_coef[j] - coef[j]
        product += step * (new_gradient[j] - gradient[j])
        squared_norm += step * step
    if product <= 1e-10 * squared_norm:
        return
    for k in range(_MEMORY_SIZE - 1, 0, -1):
        _copy_array(memory[0, k], memory[0, k - 1])
        _copy_array(memory[1, k], memory[1, k - 1])
    factor = product**-0.5
    for j in range(len(coef)):
        step = new_coef[j] - coef[j]
        memory[0, 0, j] = factor * step
        # Coefficients fixed at 0 must not bias the curvature of the others.
        memory[1, 0, j] = factor * (new_gradient[j] - gradient[j]) * (step != 0)


@jit_compile
def _apply_momentum(x: FloatArray, last: FloatArray, momentum: float) -> FloatArray:
    """Return ``x + momentum * (x - last)``, and copy `x` to `last`."""
    result = np.empty(len(x))
    for i in range(len(x)):
        result[i] = x[i] + momentum * (x[i] - last[i])
        last[i] = x[i]
    return result


@jit_compile
def _copy_array(target: FloatArray, source: FloatArray) -> None:
    # A slice assignment would take seconds longer to compile.
    for i in range(len(source)):
        target[i] = source[i]
