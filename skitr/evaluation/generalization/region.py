"""The supremum over the linear rules in a confidence region, by branch and bound.

Only the direction of the coefficients matters, so the search runs over boxes of
directions. A sign that a box leaves undetermined (0) takes its worst case, so the
result is an upper bound wherever the search stops.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from skitr.evaluation.generalization.linear import LinearFit
from skitr.inference.distribution import compute_hotelling_radius
from skitr.utils.types import BoolArray, FloatArray, IntArray

# Nondecreasing in both arguments: a mean loss and its variance.
type Objective = Callable[[FloatArray, FloatArray], FloatArray]
# Maps signs of shape (n_near, n_boxes) to an upper bound on the objective per box.
type Bound = Callable[[FloatArray], FloatArray]

# The budget, in boxes times (units + points), of a search over several covariates.
_MAX_CELLS = 5_000_000
_MIN_BOXES = 500
_CELLS_PER_ROUND = 1_000_000
_PARENTS_PER_ROUND = 64
_SPLITS_PER_ROUND = 3


class WaldRegion:
    """The linear rules that a Wald test at level `alpha` does not reject.

    `is_near` marks the points whose decision differs between those rules.
    """

    def __init__(self, fit: LinearFit, unit_codes: IntArray, alpha: float) -> None:
        self._fit, self._unit_codes = fit, unit_codes
        self._n_units = n_units = int(unit_codes.max()) + 1
        rank = len(fit.center)
        radius = compute_hotelling_radius(rank, n_units, 1 - alpha)
        self.is_near = fit.get_near_boundary_mask(radius)
        # With the fitted rule as the first axis, directions are (1, u) for
        # |u| <= _cone_radius, which is infinite if the region contains the origin.
        axes = linalg.qr(fit.center[:, None])[0]
        axes *= 1 if fit.center @ axes[:, 0] >= 0 else -1
        self._points = fit.points[self.is_near] @ axes
        excess = fit.center @ fit.center - radius**2
        self._cone_radius = radius / np.sqrt(excess) if excess > 0 else np.inf

    def compute_supremum(self, losses: FloatArray, objective: Objective) -> float:
        """Return the supremum of `objective` over the region, or an upper bound."""
        codes, n_units = self._unit_codes, self._n_units
        offsets, weights = self._fit.decompose_losses(losses, self.is_near, codes)
        point_weights, abs_weights = weights.sum(axis=0), abs(weights)
        max_mean = offsets.sum() + self._bound_signed_sum(point_weights)
        fractions = np.bincount(codes)[:, None] / len(codes)
        # A change of the mean increases the variance only through unequal group sizes.
        imbalance = np.linalg.norm(fractions - 1 / n_units)

        def compute_bounds(signs: FloatArray) -> FloatArray:
            totals, is_free = offsets[:, None] + weights @ signs, 1 - np.abs(signs)
            mean, slack = totals.sum(axis=0), np.abs(point_weights) @ is_free
            deviations = np.abs(totals - fractions * mean)
            if is_free.any():
                deviations += abs_weights @ is_free
            norm = np.sqrt(np.einsum("ij,ij->j", deviations, deviations))
            variance = np.square(norm + imbalance * slack) * n_units / (n_units - 1)
            return objective(np.minimum(mean + slack, max_mean), variance)

        return self._search_boxes(compute_bounds)

    def _search_boxes(self, compute_bounds: Bound) -> float:
        """Split boxes, best first, until no bound exceeds the best attained value."""
        n_points, rank = self._points.shape
        # A box is its center and half-widths. The initial ones cover every direction.
        axes = np.eye(rank)
        if np.isfinite(self._cone_radius):
            centers, radii = axes[:1], (1 - axes[:1]) * self._cone_radius
        else:
            centers, radii = np.vstack([axes, -axes]), np.vstack([1 - axes] * 2)
        n_cells = self._n_units + n_points
        budget = np.inf if rank <= 2 else max(_MAX_CELLS // n_cells, _MIN_BOXES)
        n_parents = _CELLS_PER_ROUND // (n_cells << _SPLITS_PER_ROUND)
        n_parents = int(np.clip(n_parents, 1, _PARENTS_PER_ROUND))
        min_radius = min(self._cone_radius, 1) * (1e-14 if rank <= 2 else 1e-4)

        best = -np.inf
        bounds = np.repeat(compute_bounds(np.zeros((n_points, 1))), len(centers))
        while len(bounds) and budget > 0:
            order = np.argsort(-bounds, kind="stable")
            parents, pending = order[:n_parents], order[n_parents:]
            new_centers, new_radii = self._split_boxes(centers[parents], radii[parents])
            budget -= len(new_centers)
            new_bounds, attained, is_leaf = self._evaluate_boxes(
                new_centers, new_radii, compute_bounds
            )
            is_leaf |= new_radii.max(axis=1) <= min_radius
            best = max(best, attained, new_bounds[is_leaf].max(initial=-np.inf))
            bounds = np.concatenate([bounds[pending], new_bounds[~is_leaf]])
            is_active = bounds > best
            bounds = bounds[is_active]
            centers = np.vstack([centers[pending], new_centers[~is_leaf]])[is_active]
            radii = np.vstack([radii[pending], new_radii[~is_leaf]])[is_active]
        return float(bounds.max(initial=best))

    def _bound_signed_sum(self, weights: FloatArray) -> float:
        """Bound ``weights @ signs`` over the whole region by a quadratic relaxation.

        With many covariates, boxes give loose bounds, but no rule is displaced far
        toward all points. A sign flips once the displacement z toward its point reaches
        the distance t, and for any v > 0, ((t z + v) / (t² + v))² majorizes that step
        function. Maximizing their sum over a ball is a trust-region subproblem.
        """
        rank, radius = self._points.shape[1], self._cone_radius
        if rank <= 2 or not np.isfinite(radius):
            return np.inf
        signs = np.where(self._points[:, 0] > 0, 1.0, -1.0)
        gains = np.maximum(-2 * signs * weights, 0)
        norms = np.linalg.norm(self._points[:, 1:], axis=1) * radius
        normals = -self._points[:, 1:] * (signs * radius / norms)[:, None]
        distance = np.abs(self._points[:, 0]) / norms
        bounds = []
        for v in np.array([0.5, 1, 2, 4]) / (rank - 1):
            scale = gains / (distance**2 + v) ** 2
            spectrum, axes = linalg.eigh(normals.T * (scale * distance**2) @ normals)
            gradient = (v * scale * distance) @ normals @ axes
            if bound := spectrum[-1] + np.linalg.norm(gradient):
                # Each multiplier above the spectrum gives a bound, by weak duality.
                multipliers = spectrum[-1] + bound * np.geomspace(1e-4, 1, 50)
                terms = gradient**2 / (multipliers[:, None] - spectrum)
                bound = np.min(multipliers + terms.sum(axis=1))
            bounds.append(v**2 * scale.sum() + bound)
        return float(weights @ signs + min(bounds))

    def _split_boxes(
        self, centers: FloatArray, radii: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Bisect boxes along their widest axes, and drop those outside the region."""
        for _ in range(_SPLITS_PER_ROUND):
            is_widest = np.arange(radii.shape[1]) == radii.argmax(axis=1)[:, None]
            step = radii / 2 * is_widest
            centers = np.vstack([centers - step, centers + step])
            radii = np.vstack([radii - step] * 2)
        nearest = np.maximum(np.abs(centers) - radii, 0)[:, 1:]
        is_inside = np.linalg.norm(nearest, axis=1) <= self._cone_radius
        return centers[is_inside], radii[is_inside]

    def _evaluate_boxes(
        self, centers: FloatArray, radii: FloatArray, compute_bounds: Bound
    ) -> tuple[FloatArray, float, BoolArray]:
        """Return each box's bound, an attained value, and which bounds are exact."""
        scores = self._points @ centers.T
        signs = np.sign(scores) * (np.abs(scores) > np.abs(self._points) @ radii.T)
        bounds = compute_bounds(signs)
        max_norms = np.linalg.norm((np.abs(centers) + radii)[:, 1:], axis=1)
        is_exact = (signs == 0).sum(axis=0) <= 1
        is_exact &= max_norms <= self._cone_radius * (1 + 1e-12)
        if is_exact.any():
            known = signs[:, is_exact]
            cases = [compute_bounds(np.where(known, known, sign)) for sign in (-1, 1)]
            bounds[is_exact] = np.maximum(*cases)

        candidates = centers[np.argsort(-bounds, kind="stable")[:_PARENTS_PER_ROUND]]
        norms = np.linalg.norm(candidates[:, 1:], axis=1, keepdims=True)
        candidates[:, 1:] /= np.maximum(norms / self._cone_radius, 1)
        attained = compute_bounds(np.where(self._points @ candidates.T > 0, 1.0, -1.0))
        return bounds, float(attained.max(initial=-np.inf)), is_exact
