"""What single-stage and multi-stage targets share, unpacked into arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from skitr.data import clusters
from skitr.data.outcomes.observation import (
    Censoring,
    Missingness,
    get_observation_records,
)
from skitr.data.strata import get_stratum_codes, index_strata, is_constant_within
from skitr.data.subsets import update_propensities
from skitr.data.target import (
    check_target,
    get_group_codes,
    get_outcome_names,
    get_outcome_signs,
    get_sample_weight,
    is_target,
)
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels, Table, Target
from skitr.utils.validation import check_same_length

_MIN_WEIGHT = 1e-30


@dataclass(frozen=True, kw_only=True)
class DecisionPoint:
    """The rows that were assigned among the same two or more arms.

    `arms` holds the labels, and the other arrays have an entry for each of `rows`.
    `location` names the decision point in error messages.
    """

    rows: Any
    arms: Labels
    arm: IntArray
    propensity: FloatArray
    groups: IntArray | None
    location: str = ""

    def select_arms(self, recommended: IntArray) -> IntArray:
        """Return a rule's recommendations for `rows`, as indices into `arms`."""
        return recommended

    def count_units(self) -> IntArray:
        """Count each arm's groups, or its rows if there are no groups."""
        return clusters.count_units_per_arm(len(self.arms), self.arm, self.groups)


@dataclass(frozen=True, kw_only=True, eq=False)
class StudyData(ABC):
    """The interface of single-stage and multi-stage data, for shared algorithms.

    Every array field has an entry per row, unless its metadata has ``shared``.
    Recommendations are arm indices; with stages they have a last axis for the stage.
    """

    outcome: FloatArray
    outcome_name: str
    sign: float
    propensity: FloatArray
    groups: IntArray | None
    sample_weight: FloatArray | None = field(default=None, repr=False)
    strata: IntArray | None = field(default=None, repr=False)
    observation: Target | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def reward(self) -> FloatArray:
        """The outcome, negated if lower is better."""
        return self.sign * self.outcome

    @property
    def min_benefit(self) -> FloatArray | None:
        """The benefit that each arm must exceed, or None if the target has none."""
        return None

    @property
    def relative_weights(self) -> FloatArray:
        """The sampling weights over their maximum; 1 without weights."""
        weights = self.sample_weight
        return np.ones(len(self)) if weights is None else weights / weights.max()

    @property
    def normalized_weights(self) -> FloatArray | None:
        """The weights, scaled to sum to Kish's effective sample size; None if equal.

        Use them in a likelihood or against a penalty, where their scale matters.
        """
        if self.sample_weight is None or not np.ptp(self.sample_weight):
            return None
        # Single precision removes the rounding error of rescaled weights.
        weights = self.relative_weights.astype(np.float32).astype(np.float64)
        return np.asarray(weights * (weights.sum() / np.square(weights).sum()))

    @property
    def likelihood_weights(self) -> FloatArray:
        """The `normalized_weights`, kept positive; 1 where those are None."""
        weights = self.normalized_weights
        return np.ones(len(self)) if weights is None else weights.clip(min=_MIN_WEIGHT)

    @property
    def mechanism(self) -> Censoring | Missingness | None:
        """How the outcome is censored or missing, or None if it is fully observed."""
        return None if self.observation is None else self.observation["mechanism"][0]

    @property
    def observation_weight(self) -> FloatArray:
        """The inverse probability of observing each outcome, or 0 if it is not."""
        records = self.observation
        return np.ones(len(self)) if records is None else records["weight"]

    @property
    def observed_values(self) -> FloatArray:
        """The outcomes that were observed, never pseudo-outcomes."""
        records = self.observation
        if records is None:
            return self.outcome
        return np.asarray(records["outcome"][records["weight"] > 0])

    @property
    def is_binary(self) -> bool:
        """Whether every observed outcome is 0 or 1."""
        return bool(np.isin(self.observed_values, (0, 1)).all())

    @property
    def n_units(self) -> int:
        """The number of groups, or of rows if there are no groups."""
        return clusters.count_units(len(self), self.groups)

    @property
    def stratum_indices(self) -> IntArray:
        """Each row's stratum, numbered from 0 within these rows; 0 without strata."""
        return index_strata(self.strata, len(self))

    @property
    def tolerance(self) -> float:
        """The absolute rounding-error tolerance for comparing values."""
        return 1e-13 * float(np.abs(self.outcome).max())

    @property
    @abstractmethod
    def decision_points(self) -> Sequence[DecisionPoint]:
        """The randomizations of the study, in order of stage."""

    @abstractmethod
    def is_concordant(self, recommended: IntArray) -> BoolArray:
        """Return whether each row received every arm that was recommended for it."""

    @abstractmethod
    def get_labels(self, recommended: IntArray) -> Labels:
        """Return the labels of the recommended arms."""

    @abstractmethod
    def compute_fold_strata(self) -> IntArray:
        """Return a stratum per unit (group or row), over which folds are balanced."""

    def has_varying_propensity(self) -> bool:
        """Return whether the propensity differs between rows of one stratum and arm."""
        strata = self.stratum_indices
        return not all(
            is_constant_within(strata[p.rows] * len(p.arms) + p.arm, p.propensity)
            for p in self.decision_points
        )

    def restore_observed_outcome(self) -> Self:
        """Replace a pseudo-outcome by the observed one, with 0 where there is none."""
        if self.observation is None:
            return self
        return replace(self, outcome=np.nan_to_num(self.observation["outcome"]))

    def equals(self, other: StudyData) -> bool:
        """Return whether both hold the same rows, observed outcome and design."""
        first, second = (each.restore_observed_outcome() for each in (self, other))
        return type(first) is type(second) and all(
            np.array_equal(getattr(first, spec.name), getattr(second, spec.name))
            for spec in fields(self)
            if spec.compare
        )

    def update_target(self, y: Any) -> Any:
        """Return y, the target of this data, with these propensities for its folds."""
        is_current = not is_target(y) or np.array_equal(
            y["propensity"], self.propensity
        )
        return y if is_current else update_propensities(y)

    def take(self, rows: IntArray | BoolArray | slice) -> Self:
        """Select rows, keeping all arms and their indices."""
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        subset: dict[str, Any] = {
            spec.name: values[rows]
            if isinstance(rows, slice)
            else values.take(rows, axis=0)
            for spec in fields(self)
            if isinstance(values := getattr(self, spec.name), np.ndarray)
            and not spec.metadata.get("shared")
        }
        subset["groups"] = clusters.take_groups(self.groups, rows)
        return replace(self, **subset)


def unpack_common_fields(y: Any, X: Table | None) -> dict[str, Any]:
    """Return the fields of `StudyData`, after checking y and the length of X."""
    names = get_outcome_names(y := check_target(y))
    if len(names) > 1:
        raise ValueError(
            f"y has several outcomes ({format_values(names)}), but a rule takes 1. "
            "Build the target from one of them, or combine them with CompositeRule."
        )
    if X is not None:
        check_same_length("X", len(X), "y", len(y))
    return {
        "outcome": np.array(y["outcome"]),
        "outcome_name": names[0],
        "sign": float(get_outcome_signs(y)[0]),
        "propensity": np.array(y["propensity"]),
        "groups": get_group_codes(y),
        "strata": get_stratum_codes(y),
        "sample_weight": get_sample_weight(y),
        "observation": get_observation_records(y, names[0]),
    }
