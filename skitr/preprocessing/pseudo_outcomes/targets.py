"""Targets whose censored and missing outcomes are replaced by pseudo-outcomes."""

from typing import Self

from skitr.data.checks.leakage import parse_training_target
from skitr.data.outcomes.observation import (
    add_observed_values,
    list_incomplete_outcomes,
    pack_observation_records,
)
from skitr.data.target import (
    get_outcome_matrix,
    get_outcome_names,
    replace_fields,
    select_outcome,
)
from skitr.data.treatment_data import TreatmentData
from skitr.preprocessing.pseudo_outcomes.model import PseudoOutcomeModel
from skitr.utils.types import Table, Target

# Fixed, so that all rules on one training set are scored on the same pseudo-outcomes.
SEED = 0


class TargetCompleter:
    """A `PseudoOutcomeModel` for each incomplete outcome of a target."""

    def fit(self, X: Table, y: Target, *, check_input: bool = True) -> Self:
        """Fit the nuisance models; `check_input` first checks X for leakage."""
        parse_target = (
            parse_training_target if check_input else TreatmentData.from_target
        )
        studies = {
            name: parse_target(select_outcome(y, name), X)
            for name in list_incomplete_outcomes(y)
        }
        self._mechanisms = {name: data.mechanism for name, data in studies.items()}
        self._models = {
            name: PseudoOutcomeModel(SEED).fit(X, data)
            for name, data in studies.items()
        }
        return self

    def can_transform(self, y: Target) -> bool:
        """Return whether each incomplete outcome of y has a model of its estimand."""
        return all(
            y["observation"][name]["mechanism"][0] == self._mechanisms.get(name)
            for name in list_incomplete_outcomes(y)
        )

    def transform(self, X: Table, y: Target) -> Target:
        """Return y with pseudo-outcomes; its records keep the observed values."""
        names, records = get_outcome_names(y), {}
        outcomes = get_outcome_matrix(y)
        for name in list_incomplete_outcomes(y):
            data = TreatmentData.from_target(select_outcome(y, name), X)
            values, weights = self._models[name].transform(X, data)
            outcomes[:, names.index(name)] = values
            records[name] = add_observed_values(
                y["observation"][name], data.outcome, weights
            )
        return replace_fields(
            y,
            outcome=outcomes.reshape(y["outcome"].shape),
            observation=pack_observation_records(records),
        )
