"""The non-negative weights that maximize a composite's R²."""

from itertools import combinations

import numpy as np
from scipy import optimize

from skitr.utils.types import FloatArray

_MAX_OUTCOMES_FOR_ALL_SUBSETS = 12


def compute_r2_weights(
    outcomes: FloatArray,
    predictions: FloatArray,
    sample_weight: FloatArray | None = None,
) -> FloatArray:
    """Minimize w'Ew / w'Sw on the simplex; E and S are error and total scatter."""
    errors = outcomes - predictions
    centered = outcomes - np.average(outcomes, axis=0, weights=sample_weight)
    if sample_weight is not None:
        scale = np.sqrt(sample_weight / sample_weight.max())[:, None]
        errors, centered = scale * errors, scale * centered
    error, total = errors.T @ errors, centered.T @ centered
    is_exact = len(error) <= _MAX_OUTCOMES_FOR_ALL_SUBSETS
    candidates = (_find_face_optima if is_exact else _find_local_optima)(error, total)
    sse, sst = (
        np.einsum("ki,ij,kj->k", candidates, m, candidates) for m in (error, total)
    )
    best = candidates[(sse / sst).argmin()]
    return np.asarray(best / best.sum())


def _find_face_optima(error: FloatArray, total: FloatArray) -> FloatArray:
    """List each subset's lowest generalized eigenvector, where it has one sign.

    The optimum lies inside some face of the simplex, and there it is that vector.
    """
    n_outcomes, optima = len(error), []
    for size in range(1, n_outcomes + 1):
        subsets = np.array(list(combinations(range(n_outcomes), size)))
        block = subsets[:, :, None], subsets[:, None, :]
        whiten = np.linalg.inv(np.linalg.cholesky(total[block]))
        lowest = np.linalg.eigh(whiten @ error[block] @ whiten.mT)[1][:, :, :1]
        vectors = (whiten.mT @ lowest)[:, :, 0]
        candidates = np.zeros((len(subsets), n_outcomes))
        np.put_along_axis(candidates, subsets, np.abs(vectors), axis=1)
        optima.append(candidates[(vectors * vectors[:, :1] > 0).all(axis=1)])
    return np.vstack(optima)


def _find_local_optima(error: FloatArray, total: FloatArray) -> FloatArray:
    """Run SLSQP from equal weights, and from each vertex."""

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        variance = weights @ total @ weights
        loss = float(weights @ error @ weights / variance)
        return loss, 2 * (error - loss * total) @ weights / variance

    n_outcomes = len(error)
    optima = [
        optimize.minimize(
            compute_loss,
            start,
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(0, 1),
            constraints=optimize.LinearConstraint(np.ones(n_outcomes), 1, 1),
            options={"ftol": 1e-14, "maxiter": 500},
        ).x
        for start in [np.full(n_outcomes, 1 / n_outcomes), *np.eye(n_outcomes)]
    ]
    return np.where(np.array(optima) < 1e-10, 0, optima)
