"""A single-stage target, unpacked into arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from skitr.data import clusters
from skitr.data.min_benefit import (
    compute_rewards,
    get_min_benefit,
    pack_min_benefit,
    select_min_benefit,
)
from skitr.data.outcomes.observation import Censoring
from skitr.data.per_arm_inputs import find_arm_index, to_arm_records
from skitr.data.propensity import expand_received_propensity
from skitr.data.row_identity import make_identity_fields
from skitr.data.study_data import DecisionPoint, StudyData, unpack_common_fields
from skitr.data.subsets import update_single_stage
from skitr.data.target import is_stage_target, pack_fields, parse_directions
from skitr.utils.labels import factorize_labels, find_label_indices
from skitr.utils.messages import format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels, Table, Target


@dataclass(frozen=True, kw_only=True, eq=False)
class TreatmentData(StudyData):
    """A single-stage target with one outcome, unpacked into arrays.

    `BaseRule.fit` passes one to `_fit`.

    Attributes
    ----------
    outcome : ndarray of shape (n_samples,)
        In the user's units and sign. In `_fit`, a censored or missing outcome has been
        replaced by a doubly robust pseudo-outcome with the same conditional mean.
    outcome_name : str
        The outcome's name.
    sign : float
        -1 if lower is better, otherwise 1.
    arms : ndarray of shape (n_arms,)
        The sorted labels.
    arm : ndarray of shape (n_samples,)
        The arm received, as an index into `arms`.
    propensity : ndarray of shape (n_samples,)
        The probability of the arm received.
    groups : ndarray of shape (n_samples,) or None
        Consecutive cluster codes from 0.
    strata : ndarray of shape (n_samples,) or None
        Stratum codes: hashes of the labels, so not consecutive.
    min_benefit : ndarray of shape (n_arms,) or None
        As given to `make_target`. `reward` is net of it, and `outcome` is not.
    sample_weight : ndarray of shape (n_samples,) or None
        The sampling weights, on the user's scale.

    Examples
    --------
    >>> from skitr import TreatmentData, make_target
    >>> y = make_target([3, 5], ["b", "a"], propensity={"a": 0.6}, lower_is_better=True)
    >>> data = TreatmentData.from_target(y)
    >>> data.arms.tolist(), data.arm.tolist(), data.reward.tolist()
    (['a', 'b'], [1, 0], [-3.0, -5.0])
    >>> data.propensity_matrix
    array([[0.6, 0.4],
           [0.6, 0.4]])
    """

    arms: Labels = field(metadata={"shared": True})
    arm: IntArray
    _arm_propensity: Target | None = field(default=None, repr=False, compare=False)
    # By arm name, since a fold may lack an arm.
    _min_benefit: dict[str, float] | None = field(default=None, repr=False)

    @classmethod
    def from_target(cls, y: Any, X: Table | None = None) -> Self:
        """Unpack a target from `make_target`; X, if given, must have as many rows.

        A random subset of a target keeps its propensities. One that was selected by
        arm gets those of a target built from its rows, or is an error.
        """
        if is_stage_target(y):
            raise ValueError(
                "y comes from make_stage_target, but a single stage is required. Use "
                "MultiStageRule, with a rule or Pipeline for each stage, as in "
                "MultiStageRule([QLearner(), DecisionList()])."
            )
        common = unpack_common_fields(y, X)
        arms, arm = factorize_labels(y["treatment"])
        y = update_single_stage(y, arms, arm)
        common["propensity"] = np.array(y["propensity"])
        known = y["arm_propensity"] if "arm_propensity" in y.dtype.names else None
        common["_min_benefit"] = get_min_benefit(y, common["outcome_name"])
        return cls(**common, arms=arms, arm=arm, _arm_propensity=known)

    def to_target(self) -> Target:
        """Pack the outcome, arms, received propensities, groups and weights."""
        matrix = expand_received_propensity(self.propensity, len(self.arms), self.arm)
        packed = {
            "outcome": self.outcome,
            "treatment": self.arms[self.arm],
            "propensity": self.propensity,
            "lower_is_better": parse_directions(self.sign < 0, [self.outcome_name]),
            "arm_propensity": to_arm_records(matrix, self.arms),
            "group": self.groups,
            "stratum": self.strata,
            "stratum_code": self.strata,
            "sample_weight": self.sample_weight,
        }
        if self.min_benefit is not None:
            amounts = {self.outcome_name: self.min_benefit}
            packed["min_benefit"] = pack_min_benefit(amounts, self.arms)
        return pack_fields(packed | make_identity_fields(None, len(self)))

    @property
    def min_benefit(self) -> FloatArray | None:
        """The benefit that each of `arms` must exceed, or None if there is none."""
        return self.get_min_benefit(self.arms)

    def get_min_benefit(self, labels: Labels) -> FloatArray | None:
        """Return `min_benefit` for each label, which no row need have received."""
        if self._min_benefit is None:
            return None
        arms, arm = factorize_labels(labels)
        return select_min_benefit(self._min_benefit, arms)[arm]

    @property
    def reward(self) -> FloatArray:
        """The outcome, negated if lower is better, net of its arm's `min_benefit`."""
        amounts = self.min_benefit
        received = None if amounts is None else amounts[self.arm]
        return compute_rewards(self.outcome, self.sign, received)

    @property
    def outcome_range(self) -> FloatArray | None:
        """The bounds of a censored or binary outcome's mean; otherwise None.

        An outcome is binary if it has exactly two distinct values.
        """
        if isinstance(self.mechanism, Censoring):
            return np.array([0, self.mechanism.max_outcome], dtype=float)
        bounds = np.array([self.outcome.min(), self.outcome.max()])
        is_binary = np.ptp(bounds) > 0 and np.isin(self.outcome, bounds).all()
        return bounds if is_binary else None

    def find_recommended_indices(self, recommended: Labels) -> IntArray:
        """Return indices into `arms`, with -1 for an arm that is absent by chance.

        An arm that has no propensity in the target is an error.
        """
        indices = find_label_indices(self.arms, recommended)
        if self._arm_propensity is None or indices.min() >= 0:
            return indices
        names = np.array(self._arm_propensity.dtype.names)
        absent = dict.fromkeys(np.asarray(recommended)[indices < 0].tolist())
        if excluded := [label for label in absent if not _is_named(label, names)]:
            raise ValueError(
                f"The rule recommends {format_values(excluded)}, but y is restricted "
                f"to the arms {format_values(self.arms)}, so the rule's value is not "
                "identified. Fit and score on the same arms; if a splitter made these "
                "rows, pass cv=ArmKFold()."
            )
        return indices

    @property
    def propensity_matrix(self) -> FloatArray:
        """Each arm's probability, of shape (n_samples, n_arms); NaN where unknown."""
        matrix = np.full((len(self), len(self.arms)), np.nan)
        known = self._arm_propensity
        for index, name in enumerate(map(str, self.arms.tolist())):
            if known is not None and name in (known.dtype.names or ()):
                matrix[:, index] = known[name]
        matrix[np.arange(len(self)), self.arm] = self.propensity
        return matrix

    @property
    def decision_points(self) -> Sequence[DecisionPoint]:
        """The one randomization, of all rows."""
        point = DecisionPoint(
            rows=slice(None),
            arms=self.arms,
            arm=self.arm,
            propensity=self.propensity,
            groups=self.groups,
        )
        return [point]

    def is_concordant(self, recommended: IntArray) -> BoolArray:
        """Return whether each row received the recommended arm."""
        return np.asarray(self.arm == recommended)

    def get_labels(self, recommended: IntArray) -> Labels:
        """Return the labels at these indices of `arms`."""
        return self.arms[recommended]

    def compute_fold_strata(self) -> IntArray:
        """Return each row's arm, or the least frequent of each group's arms."""
        if self.groups is None:
            return self.arm
        present = clusters.tabulate_arms_by_unit(len(self.arms), self.arm, self.groups)
        return np.asarray(np.where(present, present.sum(axis=0), np.inf).argmin(axis=1))


def _is_named(label: Any, names: Labels) -> bool:
    """Return whether a field name denotes the label, in any numeric dtype."""
    arms = np.fromiter([label], dtype=object)
    return any(find_arm_index(arms, name) == 0 for name in names.tolist())
