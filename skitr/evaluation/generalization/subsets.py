"""The training subsets of a learning curve."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from skitr.data.clusters import tabulate_arms_by_unit
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.evaluation.generalization.treatment import TreatmentProblem
from skitr.resampling.folds import N_FOLDS, assign_folds, assign_group_folds
from skitr.utils.types import IntArray

_DEFAULT_FRACTIONS = (0.2, 0.35, 0.5, 0.65, 0.8)
# Allows the estimator to split its training set again.
_MIN_UNITS_PER_LABEL = 2
# Most estimators fail on fewer units, so smaller fits are made only on request.
MIN_STABLE_UNITS = 20


def parse_train_sizes(train_sizes: Any, problem: DecisionProblem) -> list[int]:
    """Return the training sizes as sorted unit counts."""
    n_units, n_labels, noun = problem.n_units, len(problem.labels), problem.unit_noun
    min_size = _MIN_UNITS_PER_LABEL * n_labels
    max_size = n_units * (N_FOLDS - 1) // N_FOLDS
    if max_size < min_size:
        raise ValueError(
            f"{n_units:,} {noun} are too few for a learning curve: a training set "
            f"needs {min_size:,} for {n_labels:,} labels, and is limited to 80%."
        )
    if train_sizes is None:
        sizes = [round(fraction * n_units) for fraction in _DEFAULT_FRACTIONS]
        return sorted({min(max(size, min_size), max_size) for size in sizes})
    sizes = []
    for size in train_sizes if np.ndim(train_sizes) == 1 else [train_sizes]:
        if isinstance(size, Real) and 0 < float(size) <= _DEFAULT_FRACTIONS[-1]:
            size = min(round(float(size) * n_units), max_size)
        sizes.append(int(size) if isinstance(size, Integral) else 0)
    if not sizes or not min_size <= min(sizes) <= max(sizes) <= max_size:
        raise ValueError(
            f"train_sizes must be numbers of {noun} from {min_size:,} to {max_size:,}, "
            f"or the equivalent fractions (0.8 at most); got {train_sizes!r}."
        )
    return sorted(set(sizes))


def draw_permutations(
    problem: DecisionProblem, rng: np.random.RandomState
) -> list[IntArray]:
    """Return, for each fold, a random permutation of the units outside it.

    Training sets are prefixes of these, so every row is held out at every size.
    """
    observed, groups = problem.observed, problem.groups
    has_label = tabulate_arms_by_unit(len(problem.labels), observed, groups)
    if isinstance(problem, TreatmentProblem):
        row_folds = assign_folds(problem.data, N_FOLDS, rng)
    else:
        # Independent samples are not stratified, so only rare classes are balanced.
        is_rare = has_label.sum(axis=0) < MIN_STABLE_UNITS
        strata = np.where(is_rare[observed], observed, -1)
        row_folds = assign_group_folds(strata, groups, N_FOLDS, rng)
    unit_folds = np.empty(problem.n_units, dtype=np.intp)
    unit_folds[problem.unit_codes] = row_folds
    permutations = []
    for fold in range(N_FOLDS):
        units = rng.permutation(np.flatnonzero(unit_folds != fold))
        # Moving each label's first units forward changes only prefixes that lack them.
        is_required = has_label[units].cumsum(axis=0) <= _MIN_UNITS_PER_LABEL
        is_required = (is_required & has_label[units]).any(axis=1)
        permutations.append(units[np.argsort(~is_required, kind="stable")])
    return permutations
