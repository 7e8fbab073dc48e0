"""The target's field that describes a restricted population."""

import numpy as np

from skitr.data.target import replace_fields
from skitr.utils.types import Target

_FIELD = "population"


def get_population(y: Target) -> str | None:
    """Return the description of the restriction, or None if there is none."""
    if _FIELD not in (y.dtype.names or ()):
        return None
    return " ".join(dict.fromkeys(y[_FIELD]))


def add_population_note(y: Target, statement: str) -> Target:
    """Return a copy of y with `statement` appended to its population description."""
    text = " ".join(filter(None, [get_population(y), statement]))
    # With dtype object, all rows reference one string.
    return replace_fields(y, **{_FIELD: np.array([text], dtype=object)})
