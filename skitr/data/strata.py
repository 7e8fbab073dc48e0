"""Randomization strata: their labels and codes, and the arm shares within each."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.columns import format_level
from skitr.utils.dataframes import to_pandas
from skitr.utils.labels import merge_padded_labels, parse_labels
from skitr.utils.messages import format_values
from skitr.utils.types import FloatArray, IntArray, Labels, Target
from skitr.utils.validation import RowAligner, describe_column

_MAX_MERGED_STRATA = 30


def make_stratum_fields(strata: Any, aligner: RowAligner) -> dict[str, Any]:
    """Return the target's fields for a column of strata, or for a table to cross.

    A code is a hash of the label, so it is the same in separately built targets.
    """
    if strata is None:
        return {}
    if isinstance(strata, pd.DataFrame | dict):
        columns = list(strata.items())
    elif len(getattr(strata, "shape", ())) == 2:
        # The index that the conversion adds must not be compared with the user's.
        columns = [(name, c.to_numpy()) for name, c in to_pandas(strata).items()]
    else:
        columns = [("", strata)]
    if not columns:
        raise ValueError("strata has no columns. Pass one or more, or None.")
    parsed = [(name, _parse_column(values, aligner)) for name, values in columns]
    labels = parsed[0][1] if len(parsed) == 1 else _cross_labels(parsed)
    indices, distinct = pd.factorize(labels)
    codes = np.array([_hash_label(label) for label in distinct], dtype=np.int64)
    return {"stratum": labels, "stratum_code": codes[indices]}


def get_stratum_codes(y: Target) -> IntArray | None:
    """Return each row's stratum code, or None if y has no strata."""
    has_strata = "stratum_code" in (y.dtype.names or ())
    return np.array(y["stratum_code"]) if has_strata else None


def index_strata(strata: Labels | None, n_rows: int) -> IntArray:
    """Number labels or codes from 0, by first appearance; None is a single stratum."""
    return np.zeros(n_rows, np.intp) if strata is None else pd.factorize(strata)[0]


def sum_by_cell(
    strata: IntArray, arm: IntArray, n_arms: int, values: Any = None
) -> FloatArray:
    """Sum `values`, or count rows, by stratum index and arm: (n_strata, n_arms)."""
    sums = np.bincount(strata * n_arms + arm, values, (strata.max() + 1) * n_arms)
    return sums.reshape(-1, n_arms).astype(np.float64)


def compute_arm_shares(
    strata: Labels | None, arm: IntArray, n_arms: int, weights: FloatArray | None
) -> FloatArray:
    """Return the weighted arm shares of each row's stratum: (n_samples, n_arms)."""
    indices = index_strata(strata, len(arm))
    totals = sum_by_cell(indices, arm, n_arms, weights)
    # A stratum of weight 0 has no effect, but its propensities must be valid.
    totals[~totals.any(axis=1)] = totals.sum(axis=0)
    shares = totals / totals.sum(axis=1, keepdims=True)
    return np.broadcast_to(
        shares if strata is None else shares[indices], (len(arm), n_arms)
    )


def is_constant_within(cells: IntArray, values: FloatArray | IntArray) -> bool:
    """Return whether rows with the same index in `cells` have the same values."""
    by_cell = np.empty((cells.max(initial=0) + 1, *values.shape[1:]))
    by_cell[cells] = values
    return np.allclose(values, by_cell[cells], rtol=1e-9, atol=0)


def check_strata_have_arms(
    labels: Labels, arms: Labels, arm: IntArray, shares: FloatArray
) -> None:
    """Raise if `shares`, from `compute_arm_shares`, has a stratum without some arm."""
    is_incomplete = (shares == 0).any(axis=1)
    if not is_incomplete.any():
        return
    sizes = Counter(labels[is_incomplete].tolist())
    row = int(is_incomplete.argmax())
    ratio = np.round(np.bincount(arm)[1:] / len(arm), 2).clip(0.01)
    declared = dict(zip(arms[1:].tolist(), ratio.tolist(), strict=True))
    merge = "use fewer or larger strata"
    complete = Counter(labels[~is_incomplete].tolist())
    if complete and len(sizes) <= _MAX_MERGED_STRATA:
        # The incomplete strata may lack an arm even when merged with each other.
        merge = (
            "merge them into the smallest complete stratum, as in "
            f"strata=column.replace({list(sizes)!r}, {complete.most_common()[-1][0]!r})"
        )
    raise ValueError(
        "propensity='randomized' takes the arm shares within each stratum, but "
        f"{len(sizes):,} of the strata ({format_values(sizes)}), with "
        f"{sizes.total():,} of the rows, lack an arm: stratum "
        f"{format_values(labels[[row]])} has no row of arm "
        f"{format_values(arms[shares[row] == 0])}.\n"
        "- If that is chance, as in a small site, keep strata= and declare the "
        f"protocol's allocation, as in propensity={declared!r}, or {merge}.\n"
        "- If the arm was unavailable in those strata, drop their rows.\n"
        "- If whole sites were assigned to an arm, pass them as groups=, not strata=."
    )


def _parse_column(values: Any, aligner: RowAligner) -> Labels:
    column = merge_padded_labels(aligner.parse_column("strata", values))
    return parse_labels(describe_column("The stratum", column), column)


def _cross_labels(columns: list[tuple[Any, Labels]]) -> Labels:
    """Return a label for each combination of levels, such as "site=3, sex=F"."""
    indices = np.zeros(len(columns[0][1]), dtype=np.intp)
    for _, labels in columns:
        indices = pd.factorize(indices * len(indices) + pd.factorize(labels)[0])[0]
    crossed = [
        ", ".join(f"{name}={format_level(labels[row])}" for name, labels in columns)
        for row in np.unique(indices, return_index=True)[1]
    ]
    return np.array(crossed)[indices]


def _hash_label(label: Any) -> int:
    digest = hashlib.blake2b(format_level(label).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
