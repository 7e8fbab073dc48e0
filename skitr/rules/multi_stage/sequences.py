"""A study's embedded regimes (fixed sequences): one arm for each set of options."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import Any

import numpy as np

from skitr.data.multi_stage_data import MultiStageData, StageDecisionPoint
from skitr.data.treatment_data import TreatmentData
from skitr.rules.base import BaseRule
from skitr.rules.multi_stage.rule import MultiStageRule
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table, Target

MAX_SEQUENCES = 256

# A stage's decision points that concordant rows reach, each with an index into `arms`.
type Assignment = tuple[tuple[StageDecisionPoint, int], ...]


class ArmLookupRule(BaseRule):
    """Recommend the arm to which `arms` maps the tuple of options.

    Other tuples occur only in discordant rows, which get their first option.
    """

    def __init__(self, arms: dict[tuple[Any, ...], Any]) -> None:
        self.arms = arms

    def describe(self) -> str:
        """Name the recommended arm."""
        return f"Everyone: {self.arm_!r}"

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        options = tuple(data.arms.tolist())
        self.arm_ = self.arms.get(options, options[0])
        self._scores = np.eye(len(options))[options.index(self.arm_)]

    def _score_arms(self, X: Table) -> FloatArray:
        return np.tile(self._scores, (len(X), 1))


@dataclass(frozen=True)
class FixedSequence:
    """A regime that depends only on the available arms."""

    stages: tuple[Assignment, ...]

    @property
    def label(self) -> str:
        """The arms as text, as in "drug, then combine"."""
        return ", then ".join(_format_assignment(each) for each in self.stages if each)

    def recommend_arms(self, data: MultiStageData) -> IntArray:
        """Return the recommended arm indices, of shape (n_samples, n_stages)."""
        recommended = data.received.astype(np.int8)
        chosen = {(p.stage, p.available_arms_mask): k for p, k in chain(*self.stages)}
        for point in data.decision_points:
            option = chosen.get((point.stage, point.available_arms_mask), 0)
            recommended[point.rows, point.stage] = point.options[option]
        return recommended

    def to_rule(self) -> MultiStageRule:
        """Return the sequence as an unfitted rule."""
        rules = [
            ArmLookupRule({tuple(p.arms.tolist()): p.arms.tolist()[k] for p, k in each})
            for each in self.stages
        ]
        return MultiStageRule(rules)


def enumerate_fixed_sequences(data: MultiStageData) -> dict[str, FixedSequence]:
    """Return, by name, the fixed sequences that are distinct on these rows."""
    points = [data.get_stage_points(stage) for stage in range(len(data.design))]
    paths = _iter_assignments(points, np.ones(len(data), dtype=bool))
    sequences = [FixedSequence(path) for path in islice(paths, MAX_SEQUENCES + 1)]
    if len(sequences) > MAX_SEQUENCES:
        raise ValueError(
            f"The study embeds more than {MAX_SEQUENCES} fixed sequences, the limit "
            "for a comparison. Merge arms, or compare regimes that you name with "
            "JackknifeValueScorer or evaluate_rule, and their compare()."
        )
    named = {f"always {sequence.label}": sequence for sequence in sequences}
    if len(named) < len(sequences):
        raise ValueError(
            "Two fixed sequences would have the same name. Rename the arms that "
            "contain ', then ' or ' or '."
        )
    return named


def _iter_assignments(
    points: list[list[StageDecisionPoint]], concordant: BoolArray
) -> Iterator[tuple[Assignment, ...]]:
    if not points:
        yield ()
        return
    reached = [point for point in points[0] if concordant[point.rows].any()]
    for options in product(*(range(len(point.arms)) for point in reached)):
        first, remaining = tuple(zip(reached, options, strict=True)), concordant.copy()
        for point, option in first:
            remaining[point.rows] &= point.arm == option
        for rest in _iter_assignments(points[1:], remaining):
            yield (first, *rest)


def _format_assignment(assignment: Assignment) -> str:
    if len(assignment) == 1:
        return str(assignment[0][0].arms[assignment[0][1]])
    return " or ".join(
        f"{point.arms[k]} (of {'/'.join(map(str, point.arms))})"
        for point, k in assignment
    )
