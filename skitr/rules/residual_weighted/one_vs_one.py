"""One-vs-one weighted classification of the arms, and majority voting."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import combinations

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.arm_ranking import ArmRanking
from skitr.rules.residual_weighted.kernels import ROWS_PER_BATCH
from skitr.utils.types import FloatArray, IntArray
lazy from skitr.rules.residual_weighted import solver

# On the squared gradient norm, for weights that sum to 1.
_TOLERANCE = 1e-8
_WEIGHT_STEP = 2.0**-20
# Must be positive, so that each classifier still targets the better arm everywhere.
_THIRD_ARM_WEIGHT = 0.05
_MARGINS_PER_BATCH = 100_000
_MAX_CACHED_CELLS = 50_000_000


def list_arm_pairs(n_arms: int) -> list[tuple[int, int]]:
    """List the pairs of arm indices. A positive margin favors the second arm."""
    return list(combinations(range(n_arms), 2))


class OneVsOneProblem:
    """The rows of two arms, labeled and weighted by their residuals.

    `features` starts with an unpenalized intercept column. Residuals are relative to
    the pair's mean in `predictions`, which has shape (n_samples, n_arms).
    """

    def __init__(
        self,
        features: FloatArray,
        data: TreatmentData,
        predictions: FloatArray,
        pair: tuple[int, int],
    ) -> None:
        first, second = self.pair = pair
        self.rows: IntArray = np.flatnonzero((data.arm == first) | (data.arm == second))
        residual = data.reward - (predictions[:, first] + predictions[:, second]) / 2
        residual[np.abs(residual) <= data.tolerance] = 0
        if (weights := data.normalized_weights) is not None:
            residual *= weights
        gain = NuisanceEstimates(data).apply_weights(residual)[self.rows]
        gain[data.arm[self.rows] == first] *= -1
        if gain.any():
            # Quantizing makes the solver's input identical in any outcome units.
            steps = np.rint(gain / np.abs(gain).mean() / _WEIGHT_STEP)
            gain = steps * _WEIGHT_STEP / len(gain)
        self.label, self.weight = np.where(gain < 0, -1.0, 1.0), np.abs(gain)

        self.design = np.empty((features.shape[1], len(gain)))
        for start in range(0, len(gain), ROWS_PER_BATCH):
            batch = slice(start, start + ROWS_PER_BATCH)
            self.design[:, batch] = features[self.rows[batch]].T
        self.design *= self.label
        self._curvature = np.einsum("ji,ji,i->j", self.design, self.design, self.weight)

    def solve_path(
        self,
        penalties: Sequence[tuple[float, float]],
        tolerance: float = _TOLERANCE,
        best_arms: IntArray | None = None,
    ) -> list[tuple[FloatArray, FloatArray]]:
        """Return the coefficients and the objective history for each (alpha, l1).

        `best_arms`, of shape (n_penalties, n_samples), is from the first pass.
        """
        n_features, n_rows = self.design.shape
        penalized = np.minimum(np.arange(n_features), 1.0)
        start, margins, zeros = np.zeros(n_features), np.zeros(n_rows), np.zeros(n_rows)
        ridges, lassos = np.array(penalties).T.copy()[:, :, None] * penalized
        preconditioners = 1 / (self._curvature + ridges + 1e-12)
        weights = (
            [self.weight] * len(ridges)
            if best_arms is None
            else self._downweight_third_arms(best_arms)
        )
        solutions = []
        for terms in zip(weights, ridges, lassos, preconditioners, strict=True):
            problem = solver.RampLossProblem(self.design, *terms)
            memory = solver.make_lbfgs_memory(n_features)
            # Only the first step is warm-started: its minimum is global.
            solver.minimize_bound(
                problem, zeros, start, margins, memory, tolerance, 0.0
            )
            coef = start.copy()
            history = solver.minimize_ramp_loss(problem, coef, memory, tolerance)
            solutions.append((coef, history))
        return solutions

    def compute_loss_gradient(self, coef: FloatArray) -> FloatArray:
        """Differentiate the loss with respect to each row's decision function."""
        magnitude = np.maximum(1 - np.abs(coef @ self.design), 0)
        return np.asarray(-2 * self.label * self.weight * magnitude)

    def _downweight_third_arms(self, best_arms: IntArray) -> FloatArray:
        best = best_arms.take(self.rows, axis=1)
        in_pair = (best == self.pair[0]) | (best == self.pair[1])
        weight: FloatArray = self.weight * np.where(in_pair, 1, _THIRD_ARM_WEIGHT)
        total = weight.sum(axis=1, keepdims=True)
        return weight / np.where(total > 0, total, 1.0)


def fit_pairwise(
    features: FloatArray,
    data: TreatmentData,
    predictions: FloatArray,
    penalties: Sequence[tuple[float, float]],
    tolerance: float = _TOLERANCE,
) -> tuple[FloatArray, list[FloatArray]]:
    """Return coefficients (n_penalties, n_features, n_pairs) and objective histories.

    The histories are for the last penalty. With 3 or more arms, a second pass
    downweights rows whose best arm is outside the pair, which would distort a simple
    decision boundary. An unsupported arm loses to the other arms everywhere.
    """
    n_arms = len(data.arms)
    cache_size = None if (n_arms - 1) * features.size <= _MAX_CACHED_CELLS else 0
    make_problem = partial(OneVsOneProblem, features, data, predictions)
    get_problem = lru_cache(cache_size)(make_problem)
    unsupported = ArmRanking.from_data(data).is_unsupported.astype(np.float64)
    margins = np.subtract(*unsupported[np.transpose(list_arm_pairs(n_arms))])

    def fit_pairs(best_arms: IntArray | None) -> tuple[FloatArray, list[FloatArray]]:
        paths = [
            get_problem(pair).solve_path(penalties, tolerance, best_arms)
            for pair in list_arm_pairs(n_arms)
        ]
        coefs = np.stack([[coef for coef, _ in path] for path in paths], axis=-1)
        coefs[:, :, margins != 0] = 0
        coefs[:, 0] += margins
        return coefs, [path[-1][1] for path in paths]

    result = fit_pairs(None)
    if n_arms == 2:
        return result
    return fit_pairs(predict_best_arms(features, result[0], n_arms))


def predict_best_arms(features: FloatArray, coefs: FloatArray, n_arms: int) -> IntArray:
    """Return arm indices of shape (n_penalties, n_samples)."""
    size = max(_MARGINS_PER_BATCH // coefs[:, 0].size, 1)
    margins = (features[i : i + size] @ coefs for i in range(0, len(features), size))
    return np.hstack([count_votes(each, n_arms).argmax(axis=-1) for each in margins])


def count_votes(margins: FloatArray, n_arms: int) -> FloatArray:
    """Count each arm's votes; margins (the last axis) add a fraction to break ties."""
    first, second = np.eye(n_arms)[np.transpose(list_arm_pairs(n_arms))]
    votes = (margins > 0) + np.clip(margins, -1, 1) / (2 * n_arms)
    return np.asarray(votes @ (second - first) + first.sum(axis=0))
