"""The arms' training values, which break ties and identify unsupported arms.

An arm is small if it has fewer than 20 units, and at most an eighth as many as the
largest arm, unless it has at least 8 units and over a sixteenth of all units. A small
arm is unsupported unless a one-sided 1% test shows that its value exceeds that of every
arm that is not small. Only units with an observed outcome count.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skitr.data.clusters import get_unit_codes
from skitr.data.study_data import DecisionPoint, StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.utils.types import BoolArray, FloatArray, IntArray

_MIN_UNITS = 20
_MAX_SIZE_RATIO = 8
# An unequal allocation, such as 90:10, must still be able to show a subgroup's benefit.
_MIN_EXEMPT_UNITS, _MIN_EXEMPT_SHARE = 8, 1 / 16
_CRITICAL_VALUE = 2.33
_RTOL = 1e-12


@dataclass(frozen=True)
class ArmRanking:
    """Each arm's Hájek estimate, and the mask of the unsupported arms.

    Both have shape (n_arms,), or (n_rows, n_arms) for leave-one-out rankings. The
    methods take scores of shape (n_rows, ..., n_arms), and do not modify them.
    """

    values: FloatArray
    is_unsupported: BoolArray

    @classmethod
    def from_data(
        cls,
        data: StudyData,
        left_out: IntArray | None = None,
        point: DecisionPoint | None = None,
    ) -> Self:
        """Rank the arms of `point`, by default the first decision point.

        With `left_out`, which requires a single stage, there is one ranking for each
        of those rows, computed without that row or its group.
        """
        point = data.decision_points[0] if point is None else point
        arm, n_arms = point.arm, len(point.arms)
        reward = data.reward[point.rows]
        weights = NuisanceEstimates(data).apply_weights(1.0)[point.rows]

        is_used = np.ones(len(arm), dtype=bool)
        if isinstance(data, TreatmentData) and data.sample_weight is not None:
            weights, is_used = weights * data.sample_weight, data.sample_weight > 0
        units = get_unit_codes(len(arm), point.groups)
        cells = units * n_arms + arm

        def sum_by_arm(terms: FloatArray | BoolArray) -> FloatArray:
            terms = np.where(is_used, terms, 0.0)
            sums = np.asarray(np.bincount(arm, terms, n_arms), dtype=np.float64)
            if left_out is None:
                return sums
            by_unit = np.bincount(cells, terms, data.n_units * n_arms)
            return sums - by_unit.reshape(-1, n_arms)[units[left_out]]

        is_counted = is_used
        if data.observation is not None:
            is_counted = is_used & (data.observation_weight > 0)
        if point.groups is not None:
            rows = np.flatnonzero(is_counted)
            is_counted = np.zeros(len(arm), dtype=bool)
            is_counted[rows[np.unique(cells[rows], return_index=True)[1]]] = True
        n_units = sum_by_arm(is_counted)
        total_weight, is_small = sum_by_arm(weights), _find_small_arms(n_units)
        # An arm without rows has the value NaN.
        with np.errstate(invalid="ignore", divide="ignore"):
            values = sum_by_arm(weights * reward) / total_weight
            if not is_small.any():
                return cls(values, is_small)
            counts, centered = sum_by_arm(is_used), reward - np.median(reward[is_used])
            squares = sum_by_arm(centered**2) - sum_by_arm(centered) ** 2 / counts
            size = np.minimum(total_weight**2 / sum_by_arm(weights**2), n_units)
            variances = _estimate_variances(squares, counts) / size
            return cls(
                values, is_small & ~_test_superiority(values, variances, ~is_small)
            )

    def demote_unsupported_arms(self, scores: FloatArray) -> FloatArray:
        """Lower each unsupported arm's score to below those of all other arms."""
        if not self.is_unsupported.any():
            return scores
        mask = _expand_axes(self.is_unsupported, scores)
        lowest = np.where(mask, np.inf, scores).min(axis=-1, keepdims=True)
        # The margin survives the quantization of regrets, in any outcome units.
        spread = np.fmax.reduce(self.values, -1) - np.fmin.reduce(self.values, -1)
        margin = _expand_axes(spread[..., None], scores) + 1e-6 * np.abs(lowest)
        return np.where(mask, np.minimum(scores, lowest - margin), scores)

    def break_ties(self, scores: FloatArray) -> FloatArray:
        """Make `argmax` select, of the tied best arms, the one with the best value.

        Its score rises to the next float, unless it already is the first of them.
        """
        best = scores.max(axis=-1, keepdims=True)
        is_best = scores == best
        if np.count_nonzero(is_best) == np.count_nonzero(~np.isnan(best)):
            return scores
        is_supported = is_best & ~_expand_axes(self.is_unsupported, scores)
        is_best = np.where(is_supported.any(-1, keepdims=True), is_supported, is_best)
        values = np.where(is_best, _expand_axes(self.values, scores), -np.inf)
        highest = np.fmax.reduce(values, axis=-1, keepdims=True)
        is_preferred = is_best & (values >= highest - _RTOL * np.abs(highest))
        preferred = is_preferred.argmax(axis=-1, keepdims=True)
        is_raised = is_preferred & (np.arange(scores.shape[-1]) == preferred)
        is_raised &= preferred != scores.argmax(axis=-1, keepdims=True)
        scores = scores.astype(np.float64)
        return np.nextafter(scores, np.inf, out=scores, where=is_raised)


def uses_unsupported_arm(data: StudyData, recommended: list[IntArray]) -> BoolArray:
    """Return, for each rule, whether a concordant row received an unsupported arm."""
    mask = np.zeros(len(data), dtype=bool)
    for point in data.decision_points:
        if len(point.arm):
            ranking = ArmRanking.from_data(data, point=point)
            mask[point.rows] |= ranking.is_unsupported[point.arm]
    if not mask.any():
        return np.zeros(len(recommended), dtype=bool)
    return np.array([mask[data.is_concordant(arms)].any() for arms in recommended])


def _find_small_arms(n_units: FloatArray) -> BoolArray:
    max_units = n_units.max(axis=-1, keepdims=True)
    is_small = (n_units < _MIN_UNITS) & (_MAX_SIZE_RATIO * n_units <= max_units)
    has_share = n_units > _MIN_EXEMPT_SHARE * n_units.sum(axis=-1, keepdims=True)
    return np.asarray(is_small & ~(has_share & (n_units >= _MIN_EXEMPT_UNITS)))


def _estimate_variances(squares: FloatArray, counts: FloatArray) -> FloatArray:
    """Return the larger of each arm's own variance and the pooled variance."""
    squares = np.where(counts > 1, np.maximum(squares, 0), 0)
    degrees_of_freedom = np.maximum(counts - 1, 0)
    pooled = squares.sum(axis=-1) / degrees_of_freedom.sum(axis=-1)
    return np.asarray(np.fmax(squares / degrees_of_freedom, pooled[..., None]))


def _test_superiority(
    values: FloatArray, variances: FloatArray, is_reference: BoolArray
) -> BoolArray:
    """Test each arm against the best of the reference arms."""
    best = np.where(is_reference, values, -np.inf).argmax(axis=-1, keepdims=True)
    reference = np.take_along_axis(values, best, axis=-1)
    std_error = np.sqrt(variances + np.take_along_axis(variances, best, axis=-1))
    threshold = _CRITICAL_VALUE * std_error + _RTOL * np.abs(reference)
    return np.asarray(values - reference > threshold)


def _expand_axes[T: (FloatArray, BoolArray)](by_arm: T, scores: FloatArray) -> T:
    """Insert axes before the last, so that `by_arm` broadcasts against `scores`."""
    n_inserted = scores.ndim - by_arm.ndim
    return by_arm.reshape(*by_arm.shape[:-1], *[1] * n_inserted, by_arm.shape[-1])
