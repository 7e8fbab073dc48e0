"""The record of how an outcome is censored or missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import clone

from skitr.utils.types import BoolArray, FloatArray, IntArray, Target

# A missing outcome has the status CENSORED, and an observed one EVENT.
CENSORED, EVENT, COMPETING_EVENT = range(3)
# Every row refers to the same `mechanism`. `time` is 0 for `Missingness`.
OBSERVATION_DTYPE = np.dtype(
    [("time", np.float64), ("status", np.int8), ("mechanism", object)]
)


@dataclass(frozen=True)
class Censoring:
    """The estimand of a right-censored outcome, and the user's nuisance models."""

    horizon: float
    estimand: Literal["rmst", "survival_probability"]
    has_competing_events: bool = False
    censoring_model: Any = field(default=None, compare=False)
    event_model: Any = field(default=None, compare=False)
    is_in_days: bool = False  # whether the user passed timedeltas

    @property
    def uses_covariates(self) -> bool:
        """Whether either nuisance model depends on X."""
        models = self.censoring_model, self.event_model
        return models != ("kaplan_meier", "kaplan_meier")

    @property
    def max_outcome(self) -> float:
        """The outcome of a subject with no event; the minimum is 0."""
        return self.horizon if self.estimand == "rmst" else 1.0

    def find_censored(self, records: Target) -> BoolArray:
        """Return whether each row is censored before the horizon."""
        is_early = records["time"] < self.horizon
        return np.asarray(is_early & (records["status"] == CENSORED))

    def find_events(self, records: Target, status: int = EVENT) -> BoolArray:
        """Return whether each row has an event of this `status` by the horizon."""
        is_early = records["time"] <= self.horizon
        return np.asarray(is_early & (records["status"] == status))

    def format_estimand(self) -> str:
        """Name the estimand with its horizon, as in "RMST to 730"."""
        horizon, is_rmst = self.format_time(self.horizon), self.estimand == "rmst"
        if self.has_competing_events:
            name = (
                "time without the event to" if is_rmst else "probability of no event by"
            )
        else:
            name = "RMST to" if is_rmst else "survival probability at"
        return f"{name} {horizon}"

    def format_time(self, time: float) -> str:
        """Format a time, with its unit if that is known."""
        return f"{time:.10g}{' days' if self.is_in_days else ''}"


@dataclass(frozen=True)
class Missingness:
    """An outcome that is missing at random, and the user's nuisance model."""

    missingness_model: Any = field(default=None, compare=False)
    uses_covariates: ClassVar[bool] = True


def clone_nuisance_model(name: str, model: Any, choices: Sequence[str] = ()) -> Any:
    """Return None or one of `choices` unchanged, and a clone of a classifier."""
    if model is None or (isinstance(model, str) and model in choices):
        return model
    methods = ("get_params", "fit", "predict_proba")
    if isinstance(model, type) or not all(hasattr(model, m) for m in methods):
        raise ValueError(
            f"{name} must be {', '.join(map(repr, [None, *choices]))} or a "
            "scikit-learn classifier with predict_proba, such as "
            f"LogisticRegression(); got {model!r}."
        )
    return clone(model)


def make_observation_records(
    time: FloatArray | float, status: IntArray, mechanism: Censoring | Missingness
) -> Target:
    """Return an array of `OBSERVATION_DTYPE` with a record per row."""
    records = np.empty(len(status), dtype=OBSERVATION_DTYPE)
    records["time"], records["status"], records["mechanism"] = time, status, mechanism
    return records


def add_observed_values(
    records: Target, outcome: FloatArray, weight: FloatArray
) -> Target:
    """Return the records for a target whose outcome is a pseudo-outcome.

    They gain ``outcome``, which is NaN where it is unobserved, and ``weight``, which is
    0 there and otherwise the inverse probability of being observed.
    """
    added = [("outcome", np.float64), ("weight", np.float64)]
    result = np.empty(len(records), [*OBSERVATION_DTYPE.descr, *added])
    result[list(OBSERVATION_DTYPE.names or ())] = records
    result["outcome"], result["weight"] = outcome, weight
    return result


def has_observation_records(y: Any) -> bool:
    """Return whether an outcome of y is censored or missing, or a pseudo-outcome."""
    return isinstance(y, np.ndarray) and "observation" in (y.dtype.names or ())


def list_observation_records(y: Any) -> dict[str, Target]:
    """Return the records of each censored or missing outcome, by name."""
    if not has_observation_records(y):
        return {}
    return {name: y["observation"][name] for name in y.dtype["observation"].names}


def get_observation_records(y: Any, name: str) -> Target | None:
    """Return the records of the outcome `name`, or None if it is fully observed."""
    return list_observation_records(y).get(name)


def list_incomplete_outcomes(y: Any) -> list[str]:
    """Return the names of the outcomes that still need pseudo-outcomes."""
    by_name = list_observation_records(y)
    return [name for name, each in by_name.items() if each.dtype == OBSERVATION_DTYPE]


def pack_observation_records(records: dict[str, Target]) -> Target | None:
    """Return the target's field for the records of these outcomes; None if empty."""
    if not records:
        return None
    n_rows = len(next(iter(records.values())))
    packed = np.empty(n_rows, [(name, each.dtype) for name, each in records.items()])
    for name, values in records.items():
        packed[name] = values
    return packed


def check_same_mechanism(y: Target) -> None:
    """Raise if y joins targets whose outcomes of one name have different estimands."""
    for name, records in list_observation_records(y).items():
        # list.count tests identity first, unlike NumPy's comparison of objects.
        mechanisms = records["mechanism"].tolist()
        if mechanisms.count(mechanisms[0]) < len(y):
            raise ValueError(
                "y joins targets that differ in horizon, estimand or competing events "
                f"for {name!r}. Build them with the same SurvivalOutcome settings, or "
                "join the tables and build one target."
            )
