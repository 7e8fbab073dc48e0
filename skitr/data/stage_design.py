"""The history columns and the available arms of each stage."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from skitr.utils.dataframes import is_frame, to_pandas
from skitr.utils.labels import find_label_indices, is_same_label
from skitr.utils.messages import format_rows, format_values
from skitr.utils.types import BoolArray, IntArray, Labels, Table

# The arm index of a row with no available arm.
NO_ARM = -1

# The allowed values by column name; None matches a missing value.
type Condition = dict[Any, list[Any]]


@dataclass(frozen=True)
class Stage:
    """One decision of a multi-stage study, by the names of its columns.

    Parameters
    ----------
    treatment : column name
        The arm received. It is missing for subjects to whom no arm is available.
    covariates : list of column names, default=()
        Measured between the previous decision and this one. The history also includes
        the covariates, arms and outcomes of earlier stages.
    outcome : column name, default=None
        The reward that follows this decision. The last stage needs one. A regime
        optimizes the sum over the stages.
    available : mapping from arm to condition, default=None
        Eligibility by arm; an omitted arm is always available. A condition maps history
        columns to a value or a list of values, and all its columns must match. Of a
        list of conditions, one must hold. None matches a missing value.

    Examples
    --------
    >>> from skitr import Stage
    >>> second = Stage(
    ...     "second_arm",
    ...     covariates=["responded", "adherence"],
    ...     outcome="remission",
    ...     available={
    ...         "continue": {"responded": True},
    ...         "combine": {"responded": False},
    ...         "raise dose": {"responded": False, "first_arm": "drug"},
    ...     },
    ... )
    """

    treatment: Any
    _: KW_ONLY
    covariates: Sequence[Any] = ()
    outcome: Any = None
    available: Mapping[Any, Any] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Decision:
    """A validated `Stage`, numbered from 1, with its sorted arm labels.

    `history` names the columns known at the decision. `conditions` holds the
    eligibility conditions of each restricted arm, by arm index. `known_values` holds,
    for each column in a condition, the values for which availability is defined.
    """

    number: int
    treatment: Any
    outcome: Any
    history: list[Any]
    arms: Labels
    conditions: dict[int, list[Condition]]
    known_values: dict[Any, set[Any]]

    def compute_masks(self, frame: pd.DataFrame) -> IntArray:
        """Return a bitmask per row, in which bit k is set if arm k is available."""
        columns = {n: self._factorize_column(frame[n]) for n in self.known_values}
        masks = np.zeros(len(frame), dtype=np.int64)
        for index in range(len(self.arms)):
            for condition in self.conditions.get(index, [{}]):
                matches = np.ones(len(frame), dtype=bool)
                for name, allowed in condition.items():
                    codes, values = columns[name]
                    matches &= _is_among(values, allowed)[codes]
                masks[matches] |= 1 << index
        return masks

    def get_arm_indices(self, mask: int) -> IntArray:
        """Return the indices of the arms that are set in a bitmask."""
        return np.flatnonzero(int(mask) >> np.arange(len(self.arms)) & 1)

    def get_labels(self, indices: IntArray) -> Labels:
        """Return the labels at these arm indices, with None for NO_ARM."""
        if (indices != NO_ARM).all():
            return self.arms[indices]
        return np.append(self.arms.astype(object), [None])[indices]

    def parse_received_arms(self, frame: pd.DataFrame, masks: IntArray) -> IntArray:
        """Return the index of each row's arm, which must be set in its bitmask."""
        codes, values = factorize_values(frame[self.treatment])
        missing = np.array([value is None for value in values])[codes]
        labels = np.fromiter(values, dtype=object)
        arm = find_label_indices(self.arms, labels)[codes]
        subject = f"The arm of stage {self.number}, {self.treatment!r},"
        if (invalid := missing & (masks != 0)).any():
            raise ValueError(
                f"{subject} is missing in {format_rows(invalid)} with available arms. "
                "Supply the missing values, or drop the subjects who have not "
                "completed that stage. "
                "If the design assigns no arm to some subjects, declare each arm's "
                "eligibility, as in Stage(..., available={arm: {'responded': False}})."
            )
        if (invalid := ~missing & (arm == NO_ARM)).any():
            raise ValueError(
                f"{subject} holds {format_values(labels[np.unique(codes[invalid])])}, "
                f"but its arms are {format_values(self.arms)}. Use the same labels as "
                "in the data passed to make_stage_target."
            )
        if (invalid := ~missing & ~is_arm_available(masks, arm)).any():
            first = int(invalid.argmax())
            row = frame[list(self.known_values)].iloc[[first]].to_dict("records")[0]
            raise ValueError(
                f"{subject} is not available to those who received it in "
                f"{format_rows(invalid)}, first {format_values(labels[codes[[first]]])}"
                f" with {row}. Correct the data, or that stage's available=."
            )
        return arm

    def _factorize_column(self, column: pd.Series) -> tuple[IntArray, list[Any]]:
        codes, values = factorize_values(column)
        known = self.known_values[column.name]
        if (invalid := ~_is_among(values, known)[codes]).any():
            value = values[codes[invalid][0]]
            raise ValueError(
                f"Column {column.name!r} decides which arms are available at stage "
                f"{self.number}, but is {'missing' if value is None else repr(value)} "
                f"in {format_rows(invalid)}, which does not occur in the study. Use "
                f"one of {format_values(sorted(known, key=str))}."
            )
        return codes, values


type Design = tuple[Decision, ...]


@dataclass(frozen=True)
class History:
    """A stage rule's input, the bitmasks through that stage, and the earlier arms."""

    table: pd.DataFrame
    available_arms_masks: list[IntArray]
    received_arms: list[IntArray]


def extract_history(design: Design, X: Table, stage: int) -> History:
    """Select the columns of X that are known at a stage (counted from 0)."""
    decision = design[stage]
    X = X if is_frame(X) else to_pandas(X)
    present = set(X.columns)
    if missing := [name for name in decision.history if name not in present]:
        raise ValueError(
            f"Stage {decision.number} needs the columns {format_values(missing)}, "
            "which X lacks. X must be a frame with the stage's history (covariates, "
            "earlier arms and earlier outcomes), named as in make_stage_target. "
            "Steps such as scalers belong inside a stage, as in "
            "MultiStageRule(make_pipeline(step, QLearner()))."
        )
    if decision.history:
        frame = to_pandas(X[decision.history])
    else:
        # Rules reject a table without columns.
        frame = pd.DataFrame({"constant": np.zeros(len(X))})
    masks, received = [], []
    table = frame.copy(deep=False)
    for earlier in design[:stage]:
        masks.append(earlier.compute_masks(frame))
        received.append(earlier.parse_received_arms(frame, masks[-1]))
        # Arms are categorical even if their labels are numeric.
        table[earlier.treatment] = pd.Categorical.from_codes(received[-1], earlier.arms)
    return History(table, [*masks, decision.compute_masks(frame)], received)


def _is_among(values: list[Any], allowed: Collection[Any]) -> BoolArray:
    return np.array(
        [v in allowed or any(is_same_label(v, a) for a in allowed) for v in values]
    )


def is_arm_available(masks: IntArray, arm: IntArray) -> BoolArray:
    """Return whether each row's arm index is set in its bitmask."""
    return np.asarray((arm != NO_ARM) & (masks >> np.maximum(arm, 0) & 1 == 1))


def factorize_values(column: pd.Series) -> tuple[IntArray, list[Any]]:
    """Return codes and unique values, with None for a missing or blank value."""
    codes, uniques = pd.factorize(column, use_na_sentinel=False)
    return codes, [normalize_missing(value) for value in uniques.tolist()]


def normalize_missing(value: Any) -> Any:
    """Return None for a missing or blank value, and otherwise the value."""
    blank = isinstance(value, str) and not value.strip()
    return None if blank or pd.isna(value) is True else value
