"""The covariate-scaled Gaussian kernel, in which a scale of 0 drops a covariate."""

import numpy as np
from scipy import optimize

from skitr.data.treatment_data import TreatmentData
from skitr.regressors.gaussian_kernel import compute_scale_gradient
from skitr.regressors.quantization import clip_extremes
from skitr.rules.residual_weighted.kernels import GaussianKernel, KernelBasis
from skitr.rules.residual_weighted.one_vs_one import OneVsOneProblem, list_arm_pairs
from skitr.utils.types import FloatArray

# Small, since each evaluation of the objective rebuilds the basis.
_N_LANDMARKS = 100
_MAX_EVALUATIONS = 20
_MAX_SCALE = 10.0


def optimize_scales(
    Z: FloatArray,
    data: TreatmentData,
    predictions: FloatArray,
    penalties: tuple[float, float],
    gamma: float,
    seed: int,
) -> FloatArray:
    """Minimize `compute_objective`, starting with every scale at `gamma`."""
    Z = clip_extremes(Z)
    # In this unit, the first step is no longer than the initial vector.
    unit = gamma * np.sqrt(Z.shape[1]) / 2

    def compute_rescaled_objective(x: FloatArray) -> tuple[float, FloatArray]:
        scales = unit * x
        loss, grad = compute_objective(Z, data, predictions, penalties, seed, scales)
        return loss, unit * grad

    result = optimize.minimize(
        compute_rescaled_objective,
        np.full(Z.shape[1], gamma / unit),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0, max(_MAX_SCALE, gamma) / unit),
        options={"maxfun": _MAX_EVALUATIONS, "maxls": 5, "ftol": 1e-4},
    )
    return np.asarray(unit * result.x)


def compute_objective(
    Z: FloatArray,
    data: TreatmentData,
    predictions: FloatArray,
    penalties: tuple[float, float],
    seed: int,
    scales: FloatArray,
) -> tuple[float, FloatArray]:
    """Return the pairs' mean minimum plus l1 * sum(scales), and its gradient.

    The gradient holds the optimal coefficients fixed (the envelope theorem).
    """
    alpha, l1 = penalties
    basis = KernelBasis(GaussianKernel(scales), Z, seed, _N_LANDMARKS)
    features, landmarks = basis.compute_features(Z), basis.landmarks
    pairs, total = list_arm_pairs(len(data.arms)), 0.0
    loss_gradients = np.zeros((len(Z), len(pairs)))
    dual_coefs = np.empty((len(landmarks), len(pairs)))
    for k, pair in enumerate(pairs):
        problem = OneVsOneProblem(features, data, predictions, pair)
        [(coef, history)] = problem.solve_path([(alpha, 0.0)])
        total += history[-1]
        loss_gradients[problem.rows, k] = problem.compute_loss_gradient(coef)
        dual_coefs[:, k] = basis.loadings @ coef
    gradient = np.zeros(len(scales))
    for A, left in [(Z, loss_gradients), (landmarks, alpha / 2 * dual_coefs)]:
        weighted_gram = left @ dual_coefs.T * basis.kernel(A, landmarks)
        gradient += compute_scale_gradient(A, landmarks, weighted_gram)
    return total / len(pairs) + l1 * scales.sum(), gradient / len(pairs) + l1
