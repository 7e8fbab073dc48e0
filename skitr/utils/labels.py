"""Labels of arms, groups and categories."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from skitr.utils.messages import format_values
from skitr.utils.types import IntArray, Labels
from skitr.utils.validation import check_no_missing

_MAX_REPLACEMENTS = 30
# The rounding errors of float32, and of a float64 difference that should be 0.
_RTOL, _ATOL = 1.2e-7, 1e-15
_MAX_INEXACT_LABELS = 200
_BLANK_HINT = (
    "Blank text counts as missing; to drop it too, first run "
    r"df = df.replace(r'^\s*$', None, regex=True) (polars: "
    "df = df.filter(df[name].str.strip_chars() != ''))."
)
_NA_VALUES_HINT = (
    "If a label such as 'None' was read as missing, read the file with "
    "keep_default_na=False, na_values=['']."
)


def factorize_labels(labels: Any) -> tuple[Labels, IntArray]:
    """Return the distinct labels, sorted, and each row's index into them."""
    if labels.dtype == object or (labels.dtype.kind in "iu" and len(labels) > 2_000):
        # pandas can order a mix of numbers and strings, and hashes integers faster.
        codes, distinct = pd.factorize(labels, sort=True)
        return distinct, codes
    # A field of a target is strided, which slows both steps.
    labels = np.ascontiguousarray(labels)
    distinct = np.unique(labels)
    return distinct, np.searchsorted(distinct, labels)


def find_label_indices(known: Labels, labels: Any) -> IntArray:
    """Return each label's index in `known`, or -1; see `is_same_label`."""
    labels = np.asarray(labels)
    indices = np.full(labels.shape, -1, dtype=np.intp)
    for index in range(len(known)):
        # A length-1 slice prevents broadcasting over a tuple label.
        indices[labels == known[index : index + 1]] = index
    if labels.dtype.kind in "fUO" and (unmatched := indices < 0).any():
        indices[unmatched] = _find_inexact_indices(known.tolist(), labels[unmatched])
    return indices


def _find_inexact_indices(known: list[Any], labels: Labels) -> Any:
    try:
        codes, uniques = pd.factorize(labels)
    except TypeError:
        # Unhashable values are not labels.
        return -1
    if len(uniques) > _MAX_INEXACT_LABELS:
        return -1
    indices = [find_label_index(known, label) for label in uniques.tolist()]
    # Missing rows have code -1, which indexes the entry appended here.
    return np.array([*indices, -1])[codes]


def find_label_index(known: list[Any], label: Any) -> int:
    """Return the index of one label in `known`, or -1; an exact match comes first."""
    if label in known:
        return known.index(label)
    return next((k for k, each in enumerate(known) if is_same_label(each, label)), -1)


def is_same_label(first: Any, second: Any) -> bool:
    """Return whether two labels are equal but for padding or rounding error."""
    if isinstance(first, str) and isinstance(second, str):
        return first.strip() == second.strip()
    return is_same_number(first, second)


def is_same_number(first: Any, second: Any) -> bool:
    """Return whether both are numbers, and equal but for rounding error."""
    if not (isinstance(first, Real | Decimal) and isinstance(second, Real | Decimal)):
        return False
    a, b = float(first), float(second)
    if a.is_integer() and b.is_integer():
        # Consecutive identifiers can be within the relative tolerance.
        return bool(first == second)
    return math.isclose(a, b, rel_tol=_RTOL, abs_tol=_ATOL)


def normalize_label(label: Any) -> str:
    """Normalize a label's type, case, whitespace, Unicode form and trailing period."""
    text = unicodedata.normalize("NFKC", str(label))
    return " ".join(text.split()).casefold().rstrip(".")


def find_near_duplicates(labels: Iterable[Any]) -> list[Any]:
    """Return the first group of labels with the same normalized form, or []."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[normalize_label(label)].append(label)
    return next((group for group in spellings.values() if len(group) > 1), [])


def format_respelling_hint(labels: Iterable[Any]) -> str:
    """Return code that maps each near-duplicate label to its first spelling."""
    first: dict[str, Any] = {}
    mapping = {
        label: canonical
        for label in labels
        if (canonical := first.setdefault(normalize_label(label), label)) != label
    }
    mapping = dict(islice(mapping.items(), _MAX_REPLACEMENTS))
    # ASCII escapes distinguish homoglyphs and are safe to copy.
    return f"Spell each one way, as in column.replace({mapping!a})."


def merge_padded_labels(column: pd.Series) -> pd.Series:
    """Map labels that differ only in surrounding whitespace to the shortest one."""
    if column.dtype.kind in "fiub":
        return column
    codes, labels = pd.factorize(column)
    labels = np.asarray(labels, dtype=object)
    shortest: dict[str, str] = {}
    texts = [label for label in labels if isinstance(label, str)]
    for text in sorted(texts, key=lambda text: (len(text), text)):
        shortest.setdefault(text.strip(), text)
    if len(shortest) == len(texts):
        return column
    merged = [shortest[x.strip()] if isinstance(x, str) else x for x in labels]
    # Missing rows have code -1, which indexes the None appended here.
    values = np.fromiter([*merged, None], dtype=object)[codes]
    return pd.Series(values, column.index, dtype=object, name=column.name)


def parse_labels(name: str, column: pd.Series) -> Labels:
    """Validate a column of labels, and return it with a native dtype if possible."""
    codes, uniques = pd.factorize(column)
    distinct = np.asarray(uniques, dtype=object)
    blank = [isinstance(label, str) and not label.strip() for label in distinct]
    hint = _NA_VALUES_HINT if any(isinstance(x, str) for x in distinct) else ""
    hint = _BLANK_HINT if any(blank) else hint
    # Missing rows have code -1, which indexes the entry appended here.
    check_no_missing(name, np.array([*blank, True])[codes], hint)
    if duplicates := find_near_duplicates(distinct):
        by_frequency = distinct[np.argsort(-np.bincount(codes), kind="stable")]
        raise ValueError(
            f"{name} has labels that look alike: {format_values(duplicates)}. "
            f"{format_respelling_hint(by_frequency)} If they are distinct, rename "
            "them."
        )
    if infer_dtype(distinct) in {"string", "boolean", "integer", "floating"}:
        distinct = np.array(distinct.tolist())
    labels: Labels = distinct[codes]
    return labels
