"""Parsing of minimum benefits, and the rewards that are net of them."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.per_arm_inputs import find_arm_index, parse_arm_entries, to_arm_records
from skitr.utils.magnitude import check_magnitude
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, Labels, Target
from skitr.utils.validation import RowAligner

# A benefit that equals the minimum, up to rounding error, does not exceed it.
_STRICT_FACTOR = 1 + 1e-12


def parse_min_benefit(value: Any, arms: Labels, outcomes: Sequence[str]) -> Target:
    """Return one record with a field per outcome, each with a field per arm."""
    entries = _get_entries(value)
    if len(outcomes) == 1 and not any(_is_mapping(each) for _, each in entries):
        entries = [(outcomes[0], value)]
    by_outcome = {str(name): each for name, each in entries}
    if not (
        set(by_outcome) <= set(outcomes) and all(map(_is_mapping, by_outcome.values()))
    ):
        raise ValueError(
            f"min_benefit is in an outcome's units, so it must map names among the "
            f"outcomes ({format_values(outcomes)}) to mappings by arm, as in "
            f"{ {outcomes[0]: {arms.tolist()[-1]: 0.1}} }; got {value!r}."
        )
    amounts = {
        name: _parse_amounts(by_outcome.get(name, {}), arms) for name in outcomes
    }
    return pack_min_benefit(amounts, arms)


def pack_min_benefit(amounts: Mapping[str, FloatArray], arms: Labels) -> Target:
    """Return the target's field, given an array of shape (n_arms,) per outcome."""
    records = to_arm_records(np.array(list(amounts.values())), arms)
    return records.view([(name, records.dtype) for name in amounts])


def has_min_benefit(y: Target) -> bool:
    """Return whether `make_target` received `min_benefit`."""
    return "min_benefit" in (y.dtype.names or ())


def combine_min_benefit(y: Target, weights: Mapping[str, float], name: str) -> Target:
    """Return the field for `name`, a weighted sum of these outcomes' rewards."""
    table = pd.DataFrame({each: get_min_benefit(y, each) for each in weights})
    amounts = table.to_numpy() @ np.array([*weights.values()])
    return pack_min_benefit({name: amounts}, table.index.to_numpy())


def get_min_benefit(y: Target, name: str) -> dict[str, float] | None:
    """Return the outcome's minimum benefits by arm name, or None if y has none."""
    if not has_min_benefit(y):
        return None
    records = y["min_benefit"][name]
    arms = records.dtype.names or ()
    for arm in arms:
        if np.ptp(records[arm]):
            raise ValueError(
                f"y joins targets that differ in min_benefit for the arm {arm!r}. "
                "Build them with the same min_benefit, or join the tables and build "
                "one target."
            )
    return dict(zip(arms, records[0].item(), strict=True))


def select_min_benefit(by_name: Mapping[str, float], arms: Labels) -> FloatArray:
    """Return the minimum benefit of each of `arms`."""
    names = list(map(str, arms.tolist()))
    if not set(names) <= set(by_name):
        # The same numeric arms may have another dtype in another target.
        by_name = {
            names[index]: amount
            for name, amount in by_name.items()
            if (index := find_arm_index(arms, name)) >= 0
        }
    if unknown := [name for name in names if name not in by_name]:
        raise ValueError(
            f"y has no min_benefit for the arms {format_values(unknown)}. Use the "
            "same arm labels in all targets, and do not edit them after make_target."
        )
    return np.array([by_name[name] for name in names])


def compute_rewards(
    outcomes: FloatArray, sign: float, min_benefit: FloatArray | None
) -> FloatArray:
    """Return the outcomes, negated if lower is better, net of `min_benefit`."""
    rewards = sign * outcomes
    return rewards if min_benefit is None else rewards - _STRICT_FACTOR * min_benefit


def _is_mapping(value: Any) -> bool:
    return isinstance(value, Mapping | pd.Series)


def _get_entries(value: Any) -> list[tuple[Any, Any]]:
    if not _is_mapping(value):
        raise ValueError(
            "min_benefit must map each arm to the benefit that it must exceed, such as "
            f"{{'drug': 0.08}}; omitted arms have 0. Got {value!r}."
        )
    return list(value.items())


def _parse_amounts(by_arm: Any, arms: Labels) -> FloatArray:
    for label, amount in (entries := _get_entries(by_arm)):
        is_number = isinstance(amount, Real) and not isinstance(amount, bool)
        if not (is_number and 0 <= float(amount) < math.inf):
            actual = f"shape {np.shape(amount)}" if np.ndim(amount) else repr(amount)
            raise ValueError(
                f"The min_benefit of arm {format_values([label])} must be one finite "
                f"number, 0 or more, in the outcome's units; got {actual}. It is "
                "positive also where lower is better; to favor an arm, give the other "
                "arms a min_benefit."
            )
    columns = parse_arm_entries(
        "min_benefit", entries, arms, RowAligner(), check_magnitude
    )
    return np.concatenate([columns.get(index, [0.0]) for index in range(len(arms))])
