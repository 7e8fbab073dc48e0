"""Fold assignments that balance the arms and strata, and keep groups whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from skitr.data.clusters import count_units_per_arm, get_unit_codes, take_first_per_unit
from skitr.data.study_data import StudyData
from skitr.utils.dataframes import check_memory_limit
from skitr.utils.messages import format_count, format_values
from skitr.utils.types import BoolArray, IntArray, Seed

N_FOLDS = 5
# Above this, 2 folds give a nuisance model enough rows, in a quarter of the time.
MAX_ROWS_FOR_FIVE_FOLDS = 20_000
_MAX_SHUFFLES = 100


class FoldSplit(NamedTuple):
    """A mask of the training rows, and the indices of the rows to predict."""

    train: BoolArray
    test: IntArray


@dataclass(frozen=True)
class Folds:
    """The `cv` of `cross_fit`: K-fold, blocks or leave-one-out.

    Attributes
    ----------
    assignments : ndarray of shape (n_repeats, n_samples)
        Each row's fold.
    rows : ndarray of shape (n_rows,)
        The rows to predict. A fold's other rows are held out but not predicted.
    held_out : list of (int, tuple of int)
        For each split, its repeat and the folds that it holds out.
    """

    assignments: IntArray
    rows: IntArray
    held_out: Sequence[tuple[int, tuple[int, ...]]]

    @classmethod
    def from_assignments(cls, assignments: Any, rows: IntArray | None = None) -> Self:
        """Hold out, one at a time, each fold that contains any of `rows`."""
        assignments = np.atleast_2d(assignments)
        # The narrowest type is the quickest to compare and to send to workers.
        assignments = assignments.astype(np.min_scalar_type(assignments.max()))
        rows = np.arange(assignments.shape[1]) if rows is None else rows
        held_out = [
            (repeat, (fold,))
            for repeat, folds in enumerate(assignments)
            for fold in np.flatnonzero(np.bincount(folds[rows])).tolist()
        ]
        return cls(assignments, rows, held_out)

    def get_test_mask(self, index: int) -> BoolArray:
        """Return which of `rows` the split at `index` predicts."""
        return self._get_held_out_mask(index)[self.rows]

    def get_split(self, index: int) -> FoldSplit:
        """Return the split at `index` of `held_out`."""
        held_out = self._get_held_out_mask(index)
        return FoldSplit(~held_out, self.rows[held_out[self.rows]])

    def _get_held_out_mask(self, index: int) -> BoolArray:
        repeat, folds = self.held_out[index]
        mask = np.zeros(self.assignments.shape[1], dtype=bool)
        for fold in folds:
            mask |= self.assignments[repeat] == fold
        return mask


def make_k_fold(
    data: StudyData,
    seed: Seed,
    *,
    n_folds: int = N_FOLDS,
    n_repeats: int = 1,
    rows: IntArray | None = None,
) -> Folds:
    """Draw repeated K-fold splits; see `assign_folds`."""
    check_cross_fit_memory(data, n_repeats)
    generator = check_random_state(seed)
    assignments = [assign_folds(data, n_folds, generator) for _ in range(n_repeats)]
    return Folds.from_assignments(assignments, rows)


def choose_fold_count(data: StudyData) -> int:
    """Return the default number of folds for the nuisance models inside a rule."""
    return N_FOLDS if len(data) <= MAX_ROWS_FOR_FIVE_FOLDS else 2


def make_leave_one_out(data: StudyData, rows: IntArray | None = None) -> Folds:
    """Hold out one group at a time, or one row if there are no groups."""
    return Folds.from_assignments(get_unit_codes(len(data), data.groups), rows)


def assign_folds(data: StudyData, n_folds: int, seed: Seed) -> IntArray:
    """Return each row's fold, such that every training set contains every arm.

    With fewer units than `n_folds`, each unit is a fold.
    """
    check_can_be_split(data)
    n_folds, generator = min(n_folds, data.n_units), check_random_state(seed)
    strata = data.compute_fold_strata()
    for _ in range(_MAX_SHUFFLES):
        cells = _cross_with_strata(strata, data, generator)
        folds = assign_stratified_folds(cells, n_folds, generator)
        folds = folds if data.groups is None else folds[data.groups]
        if is_every_arm_in_training(data, folds):
            return folds
    raise ValueError(
        f"No split of the {'rows' if data.groups is None else 'groups'} into {n_folds} "
        "folds was found that keeps every arm in every training set. Use more folds, "
        "or merge the smallest arms."
    )


def is_every_arm_in_training(data: StudyData, folds: IntArray) -> bool:
    """Return whether each arm is in 2 folds or more, given each row's fold."""
    return all(
        count_units_per_arm(len(point.arms), point.arm, folds[point.rows]).min() > 1
        for point in data.decision_points
    )


def _cross_with_strata(
    keys: IntArray, data: StudyData, generator: np.random.RandomState
) -> IntArray:
    """Subdivide each unit's key by the study's strata, if it has any."""
    if data.strata is None:
        return keys
    strata = take_first_per_unit(data.stratum_indices, data.groups)
    # In a fixed order, cells of one unit would get the same fold in every repeat.
    order = generator.permutation(strata.max() + 1)
    return np.asarray(keys * len(order) + order[strata])


def assign_stratified_folds(
    strata: IntArray, n_folds: int, generator: np.random.RandomState
) -> IntArray:
    """Shuffle units within their strata, and assign them to folds round-robin.

    StratifiedKFold rejects strata smaller than the number of folds, and
    StratifiedGroupKFold is greedy, so its repeats hardly differ.
    """
    shuffled = generator.permutation(len(strata))
    # NumPy sorts 8-bit and 16-bit integers in linear time.
    keys = strata.astype(np.min_scalar_type(strata.max(initial=0)))[shuffled]
    order = shuffled[np.argsort(keys, kind="stable")]
    folds = np.empty(len(strata), dtype=np.intp)
    folds[order] = np.arange(len(strata)) % n_folds
    return folds


def assign_group_folds(
    strata: IntArray, groups: IntArray | None, n_folds: int, seed: Seed
) -> IntArray:
    """Return each row's fold; a group stays whole, in the stratum of its first row."""
    strata = take_first_per_unit(strata, groups)
    folds = assign_stratified_folds(strata, n_folds, check_random_state(seed))
    return folds if groups is None else folds[groups]


def check_can_be_split(data: StudyData) -> None:
    """Raise if an arm has under 2 units, so that some training set would lack it."""
    noun = "row" if data.groups is None else "group"
    for point in data.decision_points:
        too_small = point.count_units() < 2
        if too_small.any():
            location = point.location and f" at {point.location}"
            raise ValueError(
                f"Arm {format_values(point.arms[too_small])} has only 1 {noun}"
                f"{location}, so it would be absent from a training set. Each arm "
                f"needs at least 2 {noun}s: drop that arm's subjects or merge it with "
                "another."
            )


def check_cross_fit_memory(data: StudyData, n_repeats: int, n_rules: int = 1) -> None:
    """Raise if the predictions from repeated splits would exceed the memory limit."""
    n_arms = max((len(point.arms) for point in data.decision_points), default=1)
    check_memory_limit(
        # Each repeat's folds take about as much memory as two more rules.
        int(n_repeats) * len(data) * (n_rules + n_arms + 2),
        f"{n_repeats:,} repeats of {format_count(n_rules, 'rule')} on {len(data):,} "
        f"rows and {n_arms} arms",
        "Lower n_repeats, compare fewer rules, or use a sample of the rows.",
    )
