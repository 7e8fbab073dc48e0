"""A multi-stage target, unpacked into arrays and decision points."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from skitr.data.checks.alignment import check_not_imputed
from skitr.data.checks.row_order import check_row_order
from skitr.data.clusters import take_first_per_unit, take_groups
from skitr.data.stage_design import NO_ARM, Design, extract_history
from skitr.data.study_data import DecisionPoint, StudyData, unpack_common_fields
from skitr.data.subsets import update_propensities
from skitr.data.target import is_stage_target
from skitr.data.treatment_data import TreatmentData
from skitr.utils.labels import factorize_labels
from skitr.utils.messages import format_rows, format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Labels, Table


@dataclass(frozen=True, kw_only=True)
class StageDecisionPoint(DecisionPoint):
    """The rows with the same available arms at one stage (counted from 0).

    `options` holds the indices of `arms` among all arms of the stage.
    """

    stage: int
    available_arms_mask: int
    options: IntArray

    def select_arms(self, recommended: IntArray) -> IntArray:
        """Return a regime's recommendations for `rows`, as indices into `arms`."""
        return self.options.searchsorted(np.asarray(recommended[self.rows, self.stage]))


@dataclass(frozen=True, kw_only=True, eq=False)
class MultiStageData(StudyData):
    """A study with stages: `outcome` is their sum, and `propensity` their product.

    `ranks` is `compute_dense_ranks` of the last stage's history. The other arrays that
    this class adds have shape (n_samples, n_stages).
    """

    design: Design = field(compare=False)
    received: IntArray
    available_arms_masks: IntArray
    stage_outcomes: FloatArray
    stage_propensities: FloatArray
    ranks: IntArray

    @classmethod
    def from_target(cls, y: Any, X: Table | None = None) -> Self:
        """Unpack a target from `make_stage_target`, with as many rows as X."""
        if not is_stage_target(y):
            raise ValueError(
                "A MultiStageRule needs a y that describes the stages. Build it with "
                "make_stage_target(data, stages, propensity=...), even for 1 stage."
            )
        check_row_order(X, y)
        common = unpack_common_fields(y, X)
        if (y["design"] != y["design"][:1]).any():
            raise ValueError(
                "y joins the results of several calls to make_stage_target, whose arms "
                "may be coded differently. Join the tables, and call it once."
            )
        y = update_propensities(y)
        common["propensity"] = np.array(y["propensity"])
        return cls(
            **common,
            design=y["design"][0],
            received=np.array(y["treatment"]),
            available_arms_masks=np.array(y["available_arms_mask"]),
            stage_outcomes=np.array(y["stage_outcome"]),
            stage_propensities=np.array(y["stage_propensity"]),
            ranks=y["ranks"],
        )

    @cached_property
    def decision_points(self) -> Sequence[StageDecisionPoint]:
        """One for each stage and each set of two or more available arms."""
        return [
            self._make_decision_point(stage, mask)
            for stage, decision in enumerate(self.design)
            for mask in np.unique(self.available_arms_masks[:, stage]).tolist()
            if len(decision.get_arm_indices(mask)) > 1
        ]

    def get_stage_points(self, stage: int) -> list[StageDecisionPoint]:
        """Return the decision points of one stage."""
        return [point for point in self.decision_points if point.stage == stage]

    def get_point_data(
        self, point: StageDecisionPoint, reward: FloatArray
    ) -> TreatmentData:
        """Return a decision point as a single-stage study of all rows' `reward`."""
        return TreatmentData(
            outcome=self.sign * reward[point.rows],
            outcome_name=self.outcome_name,
            sign=self.sign,
            arms=point.arms,
            arm=point.arm,
            propensity=point.propensity,
            groups=point.groups,
        )

    def is_concordant(self, recommended: IntArray) -> BoolArray:
        """Return whether each row received the recommended arm at every stage."""
        return np.asarray((recommended == self.received).all(axis=-1))

    def get_labels(self, recommended: IntArray) -> Labels:
        """Return a column of labels per stage, with None for no arm."""
        pairs = zip(self.design, recommended.T, strict=True)
        return np.column_stack([d.get_labels(arm).astype(object) for d, arm in pairs])

    def compute_fold_strata(self) -> IntArray:
        """Code the sequence of available and received arms of each unit's first row."""
        strata = np.zeros(len(self), dtype=np.intp)
        for column in [*self.received.T, *self.available_arms_masks.T]:
            codes = factorize_labels(column)[1]
            strata = factorize_labels(strata * (codes.max() + 1) + codes)[1]
        return take_first_per_unit(strata, self.groups)

    def mask_after_deviation(self, recommended: IntArray) -> IntArray:
        """Set recommendations to NO_ARM after a row has deviated from the regime."""
        deviates = recommended != self.received
        return np.where(deviates.cumsum(axis=1) > deviates, NO_ARM, recommended)

    def extract_histories(self, X: Table) -> list[pd.DataFrame]:
        """Return the columns of X known at each stage, which must agree with y."""
        tables = []
        for stage in range(len(self.design)):
            history = extract_history(self.design, X, stage)
            mismatch = (
                history.available_arms_masks[-1] != self.available_arms_masks[:, stage]
            )
            if stage:
                mismatch |= history.received_arms[-1] != self.received[:, stage - 1]
            if mismatch.any():
                raise ValueError(
                    f"X and y disagree on the options at stage {stage + 1}, or on the "
                    f"arm before it, in {format_rows(mismatch)}. Pass as X the table "
                    "that y was made from, with its rows in the same order."
                )
            tables.append(history.table)
        check_not_imputed(tables[-1], self.ranks)
        return tables

    def _make_decision_point(self, stage: int, mask: int) -> StageDecisionPoint:
        rows = np.flatnonzero(self.available_arms_masks[:, stage] == mask)
        arm_indices = self.design[stage].get_arm_indices(mask)
        arms = self.design[stage].arms[arm_indices]
        return StageDecisionPoint(
            rows=rows,
            arms=arms,
            arm=np.searchsorted(arm_indices, self.received[rows, stage]),
            propensity=self.stage_propensities[rows, stage],
            groups=take_groups(self.groups, rows),
            location=f"stage {stage + 1}, where the options are {format_values(arms)}",
            stage=stage,
            available_arms_mask=mask,
            options=arm_indices,
        )


def unpack_target(y: Any, X: Table | None = None) -> TreatmentData | MultiStageData:
    """Unpack a target with one outcome and any number of stages."""
    if is_stage_target(y):
        return MultiStageData.from_target(y, X)
    check_row_order(X, y)
    return TreatmentData.from_target(y, X)
