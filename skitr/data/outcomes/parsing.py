"""Parsing of one or several outcomes: complete, censored or missing at random."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from skitr.data.outcomes.observation import (
    CENSORED,
    EVENT,
    Missingness,
    clone_nuisance_model,
    make_observation_records,
)
from skitr.data.outcomes.survival import (
    SurvivalOutcome,
    format_outcome_name,
    parse_survival_outcome,
)
from skitr.utils.dataframes import is_frame, to_pandas
from skitr.utils.magnitude import check_magnitude
from skitr.utils.messages import check_choice, format_rows
from skitr.utils.types import FloatArray, Target
from skitr.utils.validation import RowAligner, parse_numbers


def parse_missingness(missing: Any, missingness_model: Any) -> Missingness | None:
    """Return the declared mechanism, or None if a missing outcome is an error."""
    check_choice("missing", missing, ("raise", "at_random"))
    model = clone_nuisance_model("missingness_model", missingness_model)
    if missing == "raise" and model is not None:
        raise ValueError(
            'missingness_model requires missing="at_random"; got missing="raise".'
        )
    return Missingness(model) if missing == "at_random" else None


def parse_outcome_columns(
    outcome: Any, aligner: RowAligner, missingness: Missingness | None = None
) -> tuple[dict[str, FloatArray], dict[str, Target]]:
    """Return the outcomes, NaN where unobserved, and the incomplete ones' records."""
    outcomes, records = {}, {}
    for name, values in _name_columns(outcome).items():
        if isinstance(values, SurvivalOutcome):
            outcomes[name], records[name] = parse_survival_outcome(values, aligner)
            continue
        column = aligner.parse_column("outcome", values)
        outcomes[name] = _parse_values(describe_outcome(name), column, missingness)
        if missingness and (is_missing := np.isnan(outcomes[name])).any():
            status = np.where(is_missing, CENSORED, EVENT)
            records[name] = make_observation_records(0.0, status, missingness)
    return outcomes, records


def describe_outcome(name: str) -> str:
    """Return the subject of an error message about the outcome `name`."""
    return "The outcome" if name == "outcome" else f"The outcome {name!r}"


def _name_columns(outcome: Any) -> dict[str, Any]:
    columns: list[tuple[Any, Any]]
    if isinstance(outcome, SurvivalOutcome):
        columns = [(format_outcome_name(outcome), outcome)]
    elif is_frame(outcome):
        columns = list(to_pandas(outcome).items())
    elif isinstance(outcome, Mapping):
        columns = list(outcome.items())
    elif getattr(outcome, "shape", ())[1:] > (1,):
        raise ValueError(
            f"The outcome has shape {outcome.shape}. Several outcomes need names: "
            "pass them as a DataFrame."
        )
    else:
        columns = [(getattr(outcome, "name", None), outcome)]

    names = ["outcome" if name in (None, "") else str(name) for name, _ in columns]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"The outcome needs one or more columns with distinct names; got {names}."
        )
    return {name: values for name, (_, values) in zip(names, columns, strict=True)}


def _parse_values(
    subject: str, column: pd.Series, missingness: Missingness | None
) -> FloatArray:
    is_missing = column.isna().to_numpy()
    if not is_missing.any():
        return check_magnitude(subject, parse_numbers(subject, column))
    if is_missing.all():
        raise ValueError(
            f"{subject} is missing in all {len(column):,} rows. Check how the column "
            "was read or merged."
        )
    if missingness is None:
        raise ValueError(
            f"{subject} is missing in {format_rows(is_missing)}. skitr never drops "
            "rows. If missingness depends only on the arm and the covariates, keep "
            'them with make_target(..., missing="at_random"). Otherwise impute the '
            "values, or drop these subjects from the whole table first, as in "
            "df.dropna(subset=[...]) (polars: df.drop_nulls([...]), and drop_nans for "
            "NaN), which can bias every estimate."
        )
    # Zeros stand in, so that errors report the original row indices.
    is_boolean = infer_dtype(column := column.astype(object)) == "boolean"
    filled = column.mask(is_missing, False if is_boolean else 0)
    values = np.where(is_missing, np.nan, parse_numbers(subject, filled))
    return check_magnitude(subject, values)
