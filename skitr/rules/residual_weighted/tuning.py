"""Selection of the penalties and the kernel width by cross-validated AIPW value."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.resampling.cross_fitting import map_folds
from skitr.resampling.folds import FoldSplit, make_k_fold
from skitr.rules.residual_weighted import kernels
from skitr.rules.residual_weighted.one_vs_one import fit_pairwise, predict_best_arms
from skitr.rules.residual_weighted.outcome_models import OutcomeModel
from skitr.rules.residual_weighted.scales import optimize_scales
from skitr.utils.parallel import Workers
from skitr.utils.types import FloatArray, IntArray

# Each grid starts with its most regularized value, which is selected in a tie.
_LINEAR_ALPHAS = (2.0 ** np.arange(2, -11, -2)).tolist()
_KERNEL_ALPHAS = (2.0 ** np.arange(-2, -17, -2)).tolist()
_LINEAR_L1S = (2.0 ** np.arange(-1, -8, -1)).tolist()
_SCALE_L1S = [0.3, 0.1, 0.03]
_GAMMA_FACTORS = [0.5, 1.0, 2.0]
# Scales are optimized at alpha = this / n_rows, unless the user fixed alpha.
_SCALE_ALPHA_FACTOR = 3.0
# Up to this many rows, one repeat is noisy and a second is cheap.
_SMALL_SAMPLE_SIZE = 1_000
_MAX_ROWS = {"linear": 50_000, "poly": 4_000, "rbf": 4_000}
_MIN_ROWS_PER_ARM = 20
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Hyperparameters:
    """A rule's validated parameters. None marks those that are still to be tuned."""

    kernel: str
    degree: int
    alpha: float | None
    l1: float | None
    gamma: float | None
    seed: int
    scales: FloatArray | None = None

    @property
    def penalizes_scales(self) -> bool:
        """Whether the l1 penalty applies to the kernel scales, not to coefficients."""
        return self.kernel == "rbf" and self.l1 != 0

    @property
    def penalties(self) -> tuple[float, float]:
        """The tuned ridge and lasso penalties on the coefficients."""
        assert self.alpha is not None
        assert self.l1 is not None
        return self.alpha, 0.0 if self.penalizes_scales else self.l1

    def make_basis(
        self, Z: FloatArray, n_landmarks: int = kernels.N_LANDMARKS
    ) -> kernels.Basis:
        """Build the kernel's feature map, with landmarks from the rows of Z."""
        if self.kernel == "linear":
            return kernels.LinearBasis()
        kernel = (
            kernels.PolynomialKernel(self.degree)
            if self.scales is None
            else kernels.GaussianKernel(self.scales)
        )
        return kernels.KernelBasis(kernel, Z, self.seed, n_landmarks)

    def fit_scales(
        self,
        alpha: float | None,
        Z: FloatArray,
        data: TreatmentData,
        predictions: FloatArray,
    ) -> Hyperparameters:
        """Return a copy with optimized scales; `alpha` is the user's, if fixed."""
        assert self.l1 is not None
        assert self.gamma is not None
        penalties = alpha or _SCALE_ALPHA_FACTOR / len(Z), self.l1
        scales = optimize_scales(Z, data, predictions, penalties, self.gamma, self.seed)
        return replace(self, scales=scales)


def tune_hyperparameters(
    params: Hyperparameters, Z: FloatArray, data: TreatmentData, model: OutcomeModel
) -> Hyperparameters:
    """Set every parameter that is None, and the kernel scales."""
    grid, n_rows = _make_grid(params, Z), len(data)
    if len(grid) * len(grid[0]) == 1 and not params.penalizes_scales:
        return grid[0][0]
    if n_rows > _MAX_ROWS[params.kernel]:
        rows = _sample_rows(data, _MAX_ROWS[params.kernel], params.seed)
        Z, data, model = Z[rows], data.take(rows), model.select_rows(rows)
    best = _search_grid(params, grid, Z, data, model)
    if params.penalizes_scales:
        predictions = model.predict_rewards(np.arange(len(data)))
        best = best.fit_scales(params.alpha, Z, data, predictions)
    if params.alpha is None:
        # The full sample needs less shrinkage than the subsample.
        best = replace(best, alpha=best.penalties[0] * (len(data) / n_rows) ** 0.5)
    return best


def _make_grid(params: Hyperparameters, Z: FloatArray) -> list[list[Hyperparameters]]:
    """List the candidates, grouped into penalty paths that share their features."""
    is_linear = params.kernel == "linear"
    alphas = _LINEAR_ALPHAS if is_linear else _KERNEL_ALPHAS
    alphas = alphas if params.alpha is None else [params.alpha]
    l1s = _LINEAR_L1S if is_linear else _SCALE_L1S
    l1s = l1s if params.l1 is None else [params.l1]
    if params.kernel != "rbf":
        return [[replace(params, alpha=a, l1=l1) for l1, a in product(l1s, alphas)]]
    factors = [1.0] if params.penalizes_scales or params.gamma else _GAMMA_FACTORS
    gammas = [f * (params.gamma or kernels.compute_default_gamma(Z)) for f in factors]
    bases = [
        replace(params, l1=l1, gamma=gamma, scales=np.full(Z.shape[1], gamma))
        for l1, gamma in product(l1s, gammas)
    ]
    return [[replace(base, alpha=alpha) for alpha in alphas] for base in bases]


def _search_grid(
    params: Hyperparameters,
    grid: list[list[Hyperparameters]],
    Z: FloatArray,
    data: TreatmentData,
    model: OutcomeModel,
) -> Hyperparameters:
    candidates = [candidate for path in grid for candidate in path]
    if len(candidates) == 1:
        return candidates[0]
    is_small = len(data) <= _SMALL_SAMPLE_SIZE
    n_repeats = 2 if is_small and not params.penalizes_scales else 1
    try:
        cv = make_k_fold(data, params.seed, n_repeats=n_repeats)
    except ValueError:  # An arm is too small to be split.
        return candidates[len(candidates) // 2]
    weights = data.likelihood_weights
    n_landmarks = kernels.N_LANDMARKS // (1 if is_small else 2)
    shared_features = {
        k: path[0].make_basis(Z, n_landmarks).compute_features(Z)
        for k, path in enumerate(grid)
        if not params.penalizes_scales
    }

    def score_fold(split: FoldSplit) -> FloatArray:
        train, test = np.flatnonzero(split.train), split.test
        predictions = model.predict_rewards(train)
        training = data.take(train), predictions[train]
        nuisance, values = NuisanceEstimates(data.take(test), predictions[test]), []
        for k, path in enumerate(grid):
            if (features := shared_features.get(k)) is None:
                scaled = path[0].fit_scales(params.alpha, Z[train], *training)
                features = scaled.make_basis(Z, n_landmarks).compute_features(Z)
            penalties = [candidate.penalties for candidate in path]
            coefs, _ = fit_pairwise(features[train], *training, penalties, _TOLERANCE)
            arms = predict_best_arms(features[test], coefs, len(data.arms))
            scores = weights[test] * nuisance.compute_rule_scores(arms)
            values.append(scores.sum(axis=1) / weights.sum())
        return np.concatenate(values)

    values = np.sum(map_folds(score_fold, cv, Workers(1, False), "Tuning"), axis=0)
    return candidates[int(np.argmax(values >= values.max() - data.tolerance))]


def _sample_rows(data: TreatmentData, size: int, seed: int) -> IntArray:
    """Draw about `size` row indices that include every arm."""
    shuffled = np.random.RandomState(seed).permutation(len(data))
    arm = data.arm[shuffled]
    by_arm = [shuffled[arm == k][:_MIN_ROWS_PER_ARM] for k in range(len(data.arms))]
    return np.unique(np.concatenate([shuffled[:size], *by_arm]))
