"""scikit-learn splitters: one for treatment targets, and any as a regressor's `cv`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils import check_consistent_length, check_random_state

from skitr.data.checks.repeated_rows import group_repeated_rows
from skitr.data.checks.row_order import check_row_order
from skitr.data.clusters import count_units, get_unit_codes, take_groups
from skitr.data.multi_stage_data import unpack_target
from skitr.data.regression_data import RegressionData
from skitr.data.strata import is_constant_within
from skitr.data.study_data import StudyData
from skitr.data.target import (
    check_target,
    get_group_codes,
    get_outcome_names,
    get_sample_weight,
    is_stage_target,
    select_outcome,
)
from skitr.resampling.folds import (
    N_FOLDS,
    Folds,
    assign_folds,
    assign_group_folds,
    is_every_arm_in_training,
    make_k_fold,
)
from skitr.utils.dataframes import as_table, take_rows
from skitr.utils.labels import factorize_labels
from skitr.utils.messages import check_count, format_count
from skitr.utils.sklearn_bases import BaseCrossValidator
from skitr.utils.types import IntArray, Seed, Table, Target


class ArmKFold(BaseCrossValidator):
    """Shuffled K-fold splits that are stratified by arm and keep groups whole.

    Pass it as ``cv=`` to scikit-learn's searches, whose own ``cv=5`` does not
    shuffle, and ignores the target's arms and groups, which causes leakage within
    clusters. Every training set contains every arm (with several stages, of every
    set of available arms), and the splits are independent of the outcomes.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2.
    n_repeats : int, default=1
        The number of times that the rows are shuffled and split.
    random_state : int, RandomState or None, default=0
        Seeds the shuffle.

    Examples
    --------
    >>> from skitr import ArmKFold, make_target
    >>> y = make_target(range(6), list("aaabbb"), propensity="randomized")
    >>> [y["treatment"][test].tolist() for _, test in ArmKFold(3).split(None, y)]
    [['a', 'b'], ['a', 'b'], ['a', 'b']]
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self, n_splits: int = 5, *, n_repeats: int = 1, random_state: Seed = 0
    ) -> None:
        check_count("n_splits", n_splits, 2)
        check_count("n_repeats", n_repeats, 1)
        self.n_splits = n_splits
        self.n_repeats = n_repeats
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits that `split` yields."""
        return self.n_splits * self.n_repeats

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Return the (train, test) indices of each split.

        Parameters
        ----------
        X : table
            Covariates. Copies of a row that chance cannot explain stay in one fold.
        y : target
            From `make_target` or `make_stage_target`. It contains the groups.
        groups : array-like of shape (n_samples,), default=None
            Groups for a target that has none.
        """
        y = check_target(y)
        check_consistent_length(X, y, groups)
        # permutation_test_score permutes y on purpose.
        check_row_order(X, y, allow_permuted_y=True)
        codes, weights = get_group_codes(y, groups), get_sample_weight(y)
        if weights is None or weights.all():
            folds = self._assign_folds(X, y, codes)
        else:
            # Rows of weight 0 join the folds of the others, without changing them.
            is_used, units = weights > 0, get_unit_codes(len(y), codes)
            used_X = None if X is None else take_rows(as_table(X), is_used)
            by_unit = np.tile(np.arange(len(y)) % self.n_splits, (self.n_repeats, 1))
            by_unit[:, units[is_used]] = self._assign_folds(
                used_X, y[is_used], take_groups(codes, is_used)
            )
            folds = by_unit[:, units]
        masks = (each == fold for each in folds for fold in range(self.n_splits))
        return ((np.flatnonzero(~test), np.flatnonzero(test)) for test in masks)

    def _assign_folds(self, X: Any, y: Target, groups: IntArray | None) -> IntArray:
        """Return each row's fold, of shape (n_repeats, n_samples)."""
        if groups is None:
            groups = get_group_codes(y := group_repeated_rows(X, y))
        names = get_outcome_names(y)
        data = unpack_target(select_outcome(y, names[0]) if len(names) > 1 else y)
        data = replace(data, groups=groups)
        if data.n_units < self.n_splits:
            noun = "row" if data.groups is None else "group"
            units = format_count(data.n_units, noun)
            raise ValueError(
                f"{self.n_splits} folds cannot be made from {units}. Lower n_splits."
            )
        rng = check_random_state(self.random_state)
        folds = [assign_folds(data, self.n_splits, rng) for _ in range(self.n_repeats)]
        return np.array(folds)


def assign_cv_folds(
    cv: Any, data: RegressionData, seed: int, *, stratify: bool = False, y: Any = None
) -> IntArray:
    """Return each row's fold, for a number of folds, a splitter or a list of splits.

    A splitter receives `y`, which defaults to `data.y`.
    """
    n_rows = len(data)
    if count_units(n_rows, data.groups) < 2:
        raise ValueError(
            "Cross-validation needs 2 rows or more, in 2 groups or more if there are "
            f"groups; got n_samples={n_rows}."
        )
    if isinstance(cv, Integral | float | str | None):
        check_count("cv, unless it is a splitter,", cv, 2)
        strata = factorize_labels(data.y)[1] if stratify else np.zeros(n_rows, np.intp)
        return assign_group_folds(strata, data.groups, int(cv), seed)  # type: ignore[arg-type]

    splits = check_cv(cv).split(data.X, data.y if y is None else y, data.groups)
    return _parse_splits(splits, n_rows, data.groups, allow_repeats=False)[0]


def make_cv_folds(cv: Any, X: Table, y: Target, data: StudyData, seed: Seed) -> Folds:
    """Convert a user's `cv` for a target: None, a count, a splitter or its splits.

    A repeated splitter gives several repeats. `data` is y unpacked.
    """
    if isinstance(cv, Integral | float | str | None):
        n_folds: Any = N_FOLDS if cv is None else cv
        check_count("cv, unless it is a splitter,", n_folds, 2)
        return make_k_fold(data, seed, n_folds=n_folds)
    # StratifiedKFold cannot parse a target.
    labels = data.decision_points[0].arm if _is_stratified(cv, y) else y
    splits = check_cv(cv).split(X, labels, data.groups)
    assignments = _parse_splits(splits, len(data), data.groups, allow_repeats=True)
    if not all(is_every_arm_in_training(data, folds) for folds in assignments):
        raise ValueError(
            "cv makes a training set without one of the arms. Pass a number of folds, "
            "or ArmKFold()."
        )
    return Folds.from_assignments(assignments)


def _is_stratified(cv: Any, y: Target) -> bool:
    types = StratifiedKFold, StratifiedGroupKFold, RepeatedStratifiedKFold
    return isinstance(cv, types) and not is_stage_target(y)


def _parse_splits(
    splits: Iterable[Any], n_rows: int, groups: IntArray | None, *, allow_repeats: bool
) -> list[IntArray]:
    """Return each row's fold in each repeat, given (train, test) indices."""
    assignments, folds = [], np.full(n_rows, -1)
    is_valid = True
    for index, (train, test) in enumerate(splits):
        is_valid &= (folds[test] < 0).all()
        folds[test] = index
        is_valid &= 0 < len(folds[train]) == n_rows - len(folds[test])
        is_valid &= (folds[train] != index).all()
        if folds.min() >= 0:
            assignments.append(factorize_labels(folds)[1])
            folds = np.full(n_rows, -1)
    is_valid &= len(assignments) > 0 if allow_repeats else len(assignments) == 1
    if not is_valid or folds.max() >= 0:
        raise ValueError(
            "cv must hold out each row exactly once and train on all the others, as "
            "KFold does. Pass a number of folds, or such a splitter."
        )
    if groups is not None and not all(
        is_constant_within(groups, each) for each in assignments
    ):
        raise ValueError(
            "cv puts rows of one group on both sides of a split. Pass a number of "
            "folds, or GroupKFold."
        )
    return assignments
