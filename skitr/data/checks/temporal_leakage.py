"""Checks that no stage's history contains a later column."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.leakage import MIN_ROWS_FOR_LEAKAGE_CHECK
from skitr.data.stage_design import Stage
from skitr.utils.types import FloatArray

# Columns that are constant but for fewer rows can match by chance.
_MIN_NONMODAL_ROWS = 4


def build_histories(stages: Sequence[Stage]) -> list[list[Any]]:
    """Return each stage's history, after checking that each column has one role."""
    roles: dict[Any, str] = {}
    results = set()
    histories = []
    for number, stage in enumerate(stages, 1):
        for name in dict.fromkeys(stage.covariates):
            # An earlier arm or outcome is already in the history.
            if name not in results:
                _register_role(roles, name, f"a covariate of stage {number}")
        histories.append(list(roles))
        for name, role in _iter_result_roles(stage, number):
            _register_role(roles, name, role)
            results.add(name)
    return histories


def _iter_result_roles(stage: Stage, number: int) -> Iterator[tuple[Any, str]]:
    yield stage.treatment, f"the arm of stage {number}"
    if stage.outcome is not None:
        yield stage.outcome, f"the outcome of stage {number}"


def _register_role(roles: dict[Any, str], name: Any, role: str) -> None:
    if name in roles:
        raise ValueError(
            f"Column {name!r} is declared as {roles[name]} and as {role}. To prevent "
            "leakage, declare each column once, at the stage where it becomes known. "
            "The histories of later stages include it."
        )
    roles[name] = role


def check_no_temporal_leakage(
    frame: pd.DataFrame, stages: Sequence[Stage], total: FloatArray
) -> None:
    """Raise if a covariate is a copy of a later covariate, arm or outcome."""
    if len(frame) < MIN_ROWS_FOR_LEAKAGE_CHECK:
        return
    later = {_hash_column(pd.Series(total)): "the sum of the outcomes"}
    later_arms: dict[bytes | None, str] = {}
    for number, stage in reversed(list(enumerate(stages, 1))):
        for name, role in _iter_result_roles(stage, number):
            later[_hash_column(frame[name])] = f"{name!r}, {role}"
        arm = _hash_column(frame[stage.treatment], recoded=True)
        later_arms[arm] = f"{stage.treatment!r}, the arm of stage {number}"
        earlier = {n for s in stages[: number - 1] for n in (s.treatment, s.outcome)}
        new = {n: _hash_column(frame[n]) for n in stage.covariates if n not in earlier}
        for name, digest in new.items():
            if digest is None:
                continue
            recoded = _hash_column(frame[name], recoded=True)
            if original := later.get(digest) or later_arms.get(recoded):
                raise ValueError(
                    f"Column {name!r}, a covariate of stage {number}, is a copy of "
                    f"{original}, which is not known by then. Remove it from that "
                    "stage's covariates or, if it is known, declare it only there."
                )
        later |= {v: f"{k!r}, a covariate of stage {number}" for k, v in new.items()}


def _hash_column(column: pd.Series, *, recoded: bool = False) -> bytes | None:
    """Hash the values, or only their codes if `recoded`; None if nearly constant."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if len(codes) - np.bincount(codes).max() < _MIN_NONMODAL_ROWS:
        return None
    digest = blake2b(codes.tobytes())
    if not recoded:
        if pd.api.types.is_numeric_dtype(values):
            values = pd.Index(values.to_numpy(dtype=np.float64, na_value=np.nan))
        digest.update(pd.util.hash_pandas_object(values).to_numpy().tobytes())
    return digest.digest()
