"""A coarse-to-fine search of the simplex, on a lattice of multiples of 1/50."""

from collections.abc import Callable, Iterable
from itertools import combinations_with_replacement, permutations, product
from math import comb

import numpy as np

from skitr.utils.types import FloatArray

# Unnormalized integer weights.
type Point = tuple[int, ...]
# Maps points to sort keys; a greater key is better.
type Objective = Callable[[list[Point]], list[tuple[float, ...]]]

_RESOLUTION, _COARSE_STEP = 50, 5
_MAX_COARSE_POINTS = 1_001
_MAX_OUTCOMES_FOR_FINE_LATTICE = 4
_N_STARTS = 3


def normalize_point(point: Point) -> FloatArray:
    """Return a point's weights, with sum 1."""
    return np.divide(point, sum(point))


def make_coarse_lattice(n_outcomes: int) -> list[Point]:
    """Return the lattice with step 1/10, 1/5 or 1/2, and equal weights."""
    sizes = {n: comb(n + n_outcomes - 1, n) for n in (10, 5)}
    n_parts = next((n for n in sizes if sizes[n] <= _MAX_COARSE_POINTS), 2)
    choices = combinations_with_replacement(range(n_outcomes), n_parts)
    counts = [np.bincount(choice, minlength=n_outcomes) for choice in choices]
    points = [tuple((count * (_RESOLUTION // n_parts)).tolist()) for count in counts]
    return list(dict.fromkeys([*points, (-(-_RESOLUTION // n_outcomes),) * n_outcomes]))


def make_edge(first: int, second: int, n_outcomes: int) -> list[Point]:
    """Return the points from vertex `first` to vertex `second`, with step 1/10."""
    start, end = np.eye(n_outcomes, dtype=int)[[first, second]]
    return [
        tuple((part * start + (_RESOLUTION - part) * end).tolist())
        for part in range(_RESOLUTION, -1, -_COARSE_STEP)
    ]


def find_best_point(coarse: list[Point], objective: Objective) -> Point:
    """Maximize `objective` by local search from the best coarse points."""

    def sort_points(points: Iterable[Point]) -> list[Point]:
        points = list(dict.fromkeys(points))
        ranked = sorted(zip(objective(points), points, strict=True), reverse=True)
        return [point for _, point in ranked]

    starts = sort_points(coarse)[:_N_STARTS]
    if len(coarse[0]) <= _MAX_OUTCOMES_FOR_FINE_LATTICE:
        return sort_points(p for start in starts for p in _iter_neighbors(start))[0]
    optima = []
    for point in starts:
        for step in (_COARSE_STEP, 1):
            while (best := sort_points([point, *_iter_moves(point, step)])[0]) != point:
                point = best
        optima.append(point)
    return sort_points(optima)[0]


def _iter_neighbors(center: Point) -> Iterable[Point]:
    """Yield the points within one coarse step in every weight."""
    offsets = range(-_COARSE_STEP, _COARSE_STEP + 1)
    for shifts in product(offsets, repeat=len(center) - 1):
        point = tuple(map(sum, zip(center, [*shifts, -sum(shifts)], strict=True)))
        if abs(sum(shifts)) <= _COARSE_STEP and min(point) >= 0:
            yield point


def _iter_moves(point: Point, step: int) -> Iterable[Point]:
    """Yield the points reached by moving weight from one outcome to another."""
    for source, destination in permutations(range(len(point)), 2):
        if amount := min(step, point[source]):
            moved = list(point)
            moved[source] -= amount
            moved[destination] += amount
            yield tuple(moved)
