"""A table of outcomes, and a weighted combination of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from skitr.data.checks.leakage import check_outcome_not_in_X
from skitr.data.checks.row_order import check_row_order
from skitr.data.clusters import parse_group_codes, take_groups
from skitr.data.min_benefit import combine_min_benefit, has_min_benefit
from skitr.data.outcomes.observation import (
    get_observation_records,
    list_incomplete_outcomes,
)
from skitr.data.outcomes.parsing import parse_outcome_columns
from skitr.data.regression_data import RegressionData
from skitr.data.target import (
    check_target,
    get_group_codes,
    get_outcome_matrix,
    get_outcome_names,
    get_outcome_signs,
    get_sample_weight,
    is_target,
    replace_fields,
    replace_outcome,
)
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.preprocessing.pseudo_outcomes.targets import TargetCompleter
from skitr.utils.dataframes import is_frame
from skitr.utils.messages import format_values
from skitr.utils.moments import compute_std
from skitr.utils.types import BoolArray, FloatArray, Table, Target
from skitr.utils.validation import RowAligner, check_same_length

MAX_OUTCOMES = 50
_COMPOSITE_NAME = "composite outcome"
_COLLINEARITY_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Outcomes:
    """Outcomes in their original units, with the source target, if any."""

    values: FloatArray
    names: tuple[str, ...]
    signs: FloatArray
    target: Target | None
    has_names: bool = True

    @property
    def sample_weight(self) -> FloatArray | None:
        """The target's sampling weights, if any."""
        return get_sample_weight(self.target)

    def take_rows(self, rows: BoolArray) -> Self:
        """Select rows by a mask."""
        target = None if self.target is None else self.target[rows]
        return replace(self, values=self.values[rows], target=target)

    def compute_scales(self) -> FloatArray:
        """Return each outcome's standard deviation; a pseudo-outcome's is larger."""
        weights = self.sample_weight
        scales: FloatArray = compute_std(self.values, weights)
        for index, name in enumerate(self.names):
            if (records := get_observation_records(self.target, name)) is not None:
                combined = records["weight"] * (1 if weights is None else weights)
                observed = np.nan_to_num(records["outcome"])
                scales[index] = compute_std(observed, combined) or scales[index]
        return scales

    def check_columns_distinct(self) -> None:
        """Raise if an outcome is constant, or an affine function of another."""
        names = np.array(self.names)
        if (constant := np.ptp(self.values, axis=0) == 0).any():
            raise ValueError(
                f"The outcome {format_values(names[constant])} is constant in the "
                f"training rows (n_samples={len(self.values)}), so it cannot be "
                "standardized. Drop it."
            )
        correlation = np.triu(abs(self._compute_correlation()), 1)
        if len(pairs := np.argwhere(correlation > 1 - _COLLINEARITY_TOLERANCE)):
            raise ValueError(
                f"The outcomes {format_values(names[pairs[0]])} are duplicates, up to "
                "their units. Keep one of them."
            )

    def check_full_rank(self) -> None:
        """Raise if an outcome is a linear combination of the others."""
        eigenvalues, eigenvectors = np.linalg.eigh(self._compute_correlation())
        if eigenvalues[0] < _COLLINEARITY_TOLERANCE:
            names = np.array(self.names)[np.abs(eigenvectors[:, 0]) > 1e-6]
            raise ValueError(
                f"One of the outcomes {format_values(names)} is a weighted sum of the "
                "others, like a total score, so their weights are not unique. Drop it."
            )

    def _compute_correlation(self) -> FloatArray:
        return np.atleast_2d(np.corrcoef(self.values, rowvar=False))


def parse_outcomes(Y: Any) -> Outcomes:
    """Parse a target, a frame or an array; an array's columns become y0, y1, ..."""
    if Y is None or is_target(Y):
        names = get_outcome_names(Y := check_target(Y))
        outcomes = Outcomes(get_outcome_matrix(Y), names, get_outcome_signs(Y), Y)
    else:
        has_names = is_frame(Y) or isinstance(Y, Mapping | pd.Series)
        if not has_names:
            Y = pd.DataFrame(np.asanyarray(Y)).add_prefix("y")
        columns, records = parse_outcome_columns(Y, RowAligner())
        if records:
            raise ValueError(
                "Y holds a SurvivalOutcome, which needs the treatment. Build Y with "
                "make_target(outcomes, treatment, propensity=...)."
            )
        values, names = np.column_stack(list(columns.values())), tuple(columns)
        outcomes = Outcomes(values, names, np.ones(len(names)), None, has_names)
    if len(names) > MAX_OUTCOMES:
        raise ValueError(
            f"Y has {len(names):,} outcomes; the limit is {MAX_OUTCOMES}. "
            "Check the order of X and Y, or summarize related outcomes first."
        )
    return outcomes


def check_fully_observed(Y: Any) -> None:
    """Raise if an outcome is censored or missing, since its R² is then unknown."""
    if names := list_incomplete_outcomes(Y):
        raise ValueError(
            f"R² needs fully observed outcomes, but {format_values(names)} is censored "
            "or missing in some rows. Build Y from the other outcomes, or evaluate a "
            "CompositeRule with compare_rules."
        )


def parse_training_data(
    X: Table, Y: Any, groups: Any
) -> tuple[RegressionData, Outcomes]:
    """Validate Y and `groups` against an X from `check_table`; omit weights of 0."""
    outcomes = parse_outcomes(Y)
    check_same_length("X", len(X), "Y", len(outcomes.values))
    RowAligner().check_indexes(X=X, Y=Y, groups=groups)
    check_row_order(X, Y)
    if (weights := outcomes.sample_weight) is not None and not weights.all():
        codes = None if groups is None else get_group_codes(Y, groups)
        return parse_training_data(
            *drop_zero_weight_rows(X, Y), take_groups(codes, np.flatnonzero(weights))
        )
    if list_incomplete_outcomes(Y):
        outcomes = parse_outcomes(TargetCompleter().fit(X, Y).transform(X, Y))
    outcomes.check_columns_distinct()
    for outcome in outcomes.values.T:
        check_outcome_not_in_X(X, outcome)
    if outcomes.target is None:
        codes = parse_group_codes(groups, len(X))
    else:
        codes = get_group_codes(outcomes.target, groups)
    return RegressionData(X, outcomes.values, weights, codes), outcomes


@dataclass(frozen=True)
class Weighting:
    """Weights on outcomes that are standardized and signed so that higher is better."""

    names: tuple[str, ...]
    signs: FloatArray
    center: FloatArray
    scale: FloatArray
    standardized: FloatArray

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes) -> Self:
        """Return equal weights on the standardized outcomes."""
        if (sample_weight := outcomes.sample_weight) is not None:
            outcomes = outcomes.take_rows(sample_weight > 0)
        outcomes.check_columns_distinct()
        values, names = outcomes.values, outcomes.names
        center = np.average(values, axis=0, weights=outcomes.sample_weight)
        scale = outcomes.compute_scales()
        weights = np.full(len(names), 1 / len(names))
        return cls(names, outcomes.signs, center, scale, weights)

    @property
    def raw_weights(self) -> FloatArray:
        """The equivalent weights on the unscaled outcomes, with sum 1."""
        weights = self.standardized / self.scale
        return np.asarray(weights / weights.sum())

    def replace_weights(self, weights: FloatArray) -> Self:
        """Return a copy with other standardized weights."""
        return replace(self, standardized=weights)

    def standardize_values(self, values: FloatArray) -> FloatArray:
        """Return signed z-scores, with the training mean and standard deviation."""
        return self.signs * (values - self.center) / self.scale

    def combine_z_scores(self, values: FloatArray) -> FloatArray:
        """Return the weighted sum of the standardized values."""
        return self.standardize_values(values) @ self.standardized

    def combine_outcomes(self, Y: Any) -> FloatArray:
        """Return the weighted sum in the outcomes' original units."""
        return self.combine_values(self._parse_values(Y))

    def combine_values(self, values: FloatArray) -> FloatArray:
        """Run `combine_outcomes` on a validated array."""
        return (values * self.signs) @ self.raw_weights

    def to_target(self, y: Target) -> Target:
        """Return a target whose one outcome is the standardized composite.

        An arm's `min_benefit` is standardized and weighted as the outcomes are.
        """
        composite = self.combine_z_scores(self._parse_values(y))
        target = replace_outcome(y, composite, _COMPOSITE_NAME)
        if not has_min_benefit(y):
            return target
        weights = dict(zip(self.names, self.standardized / self.scale, strict=True))
        amounts = combine_min_benefit(y, weights, _COMPOSITE_NAME)
        return replace_fields(target, min_benefit=amounts)

    def _parse_values(self, Y: Any) -> FloatArray:
        new = parse_outcomes(Y)
        is_valid = new.names == self.names or (
            not new.has_names and len(new.names) == len(self.names)
        )
        if not is_valid or (new.target is not None and (new.signs != self.signs).any()):
            raise ValueError(
                f"Y must have the outcomes {format_values(self.names)}, in that order "
                f"and direction; it has {format_values(new.names)}."
            )
        return new.values
