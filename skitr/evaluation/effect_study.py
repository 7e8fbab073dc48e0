"""A validated single-stage study with a reference arm, for analyses of effects."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.positivity import check_positivity
from skitr.data.columns import ColumnParser
from skitr.data.outcomes.observation import Censoring
from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.data.target import check_target, get_outcome_names, is_stage_target
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.evaluation_set import prepare_evaluation_set
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.reporting.text import format_arm
from skitr.resampling.cross_fitting import CrossFitResult
from skitr.resampling.folds import Folds, check_can_be_split
from skitr.rules.q_learner import validate_q_learner
from skitr.utils.messages import format_values
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, Table, Target


@dataclass(frozen=True, eq=False)
class EffectStudy:
    """The rows of positive weight, and the index of the reference arm.

    Models learn from the observed `y`; `data` has any cross-fitted pseudo-outcomes.
    """

    X: Table
    y: Target
    data: TreatmentData
    reference: int

    @property
    def treated_arms(self) -> list[int]:
        """The index of each arm other than the reference."""
        return [k for k in range(len(self.data.arms)) if k != self.reference]

    def format_measure(self) -> str:
        """Name the quantity of which an effect is a difference, as in "mean pain"."""
        data = self.data
        if isinstance(mechanism := data.mechanism, Censoring):
            return mechanism.format_estimand()
        return f"{'probability of' if data.is_binary else 'mean'} {data.outcome_name}"

    def format_effect_label(self) -> str:
        """Return an axis label for effects: their scale, arms and direction."""
        arms = [*map(format_arm, self.data.arms.tolist())]
        treated = arms[1 - self.reference] if len(arms) == 2 else "each arm"
        return (
            f"Difference in {self.format_measure()}\n{treated} minus "
            f"{arms[self.reference]} "
            f"({'lower' if self.data.sign < 0 else 'higher'} is better)"
        )

    def cross_fit(
        self,
        cv: Folds,
        seed: int,
        workers: Workers,
        rules: Mapping[Any, Any] | None = None,
        outcome_model: Estimator | None = None,
    ) -> tuple[NuisanceEstimates, CrossFitResult]:
        """Cross-fit the outcome model, by default ``QLearner()``, and any `rules`.

        `rules` are as in `cross_fit`, and share each fold's fits with that model.
        """
        model = validate_q_learner(outcome_model, "outcome_model", seed)
        return cross_fit_nuisance(
            model, self.X, self.y, self.data, cv=cv, rules=rules, workers=workers
        )


@contextmanager
def prepare_effect_study(
    X: Any, y: Any, reference: Any, verbose: bool | None = None
) -> Iterator[EffectStudy]:
    """Validate the user's X, y and reference label; see `prepare_evaluation_set`."""
    _check_single_effect(y)
    with prepare_evaluation_set(X, y, verbose) as (X, y, complete_y):
        data = parse_training_target(complete_y, X)
        index = parse_reference_arm(data.arms, reference)
        check_can_be_split(data)
        if not np.ptp(data.observed_values):
            raise ValueError(
                f"The outcome is {data.observed_values[0]:g} for everyone, so every "
                "effect is 0. Check the column given to make_target."
            )
        # An invalid column would otherwise fail inside a fold.
        ColumnParser(X).parse_table(X)
        check_positivity(X, data)
        yield EffectStudy(X, y, data, index)


def _check_single_effect(y: Any) -> None:
    if is_stage_target(y):
        raise ValueError(
            "y comes from make_stage_target, but effects are defined for a single "
            "stage. Build y for one stage with make_target, or compare regimes with "
            "compare_rules."
        )
    if len(names := get_outcome_names(check_target(y))) > 1:
        raise ValueError(
            f"y must contain 1 outcome; got {len(names)}: {format_values(names)}. "
            "Build a target for each outcome, and analyze them one at a time."
        )
