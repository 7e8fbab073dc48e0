"""Conversion hints for numbers and dates that are stored as strings."""

import re
from collections import Counter
from collections.abc import Collection

import pandas as pd

from skitr.utils.messages import format_rows, format_values

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*"
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2}(?:\d\d)?"
    rf"|\d\d?\W*{_MONTH}\d{{2,4}}|{_MONTH}\d\d?\W+\d{{4}})(?:[ T:]+\d\d?:.*)?",
    re.IGNORECASE,
)
# Matches "$1,200", "45%", "71 kg" and "2020-01-31", but not a range such as "20-24".
_QUANTITY = re.compile(r"(?!\d+ ?[-\u2013] ?\d+$)\W*\d[\d\W]*[A-Za-z]{0,3}")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?([^\d.,]+[23]?)")
_WITH_SEPARATORS = re.compile(r"[-+]?\d[\d.,'\s]*")


def count_quantities(texts: Collection[str]) -> int:
    """Count the strings that are dates or numbers, with at most one common unit."""
    others = [t for t in texts if not (_QUANTITY.fullmatch(t) or _DATE.fullmatch(t))]
    units = Counter(match[1] for t in others if (match := _WITH_UNIT.fullmatch(t)))
    return len(texts) - len(others) + max(units.values(), default=0)


def diagnose_text(column: pd.Series) -> tuple[str, str]:
    """Return a column's non-numeric values, formatted, and a conversion hint.

    The hint is specific to the format: decimal=',' would turn "1,200" into 1.2.
    """
    strings = column.astype(object).where(column.notna(), "").map(str).str.strip()
    present = strings != ""
    invalid = present & pd.to_numeric(strings, errors="coerce").isna()
    if not invalid.any():
        hint = "Convert it with pandas.to_numeric(column, errors='coerce')."
        return format_values(strings[present].unique()), hint
    invalid_texts = strings[invalid].unique().tolist()
    if _matches_majority(_DATE, invalid_texts):
        hint = (
            "Convert dates with pandas.to_datetime(column, format=...), as in "
            "format='%d/%m/%Y' for 31/01/2024."
        )
    elif _matches_majority(_WITH_SEPARATORS, invalid_texts):
        hint = (
            f"Correct {format_rows(invalid.to_numpy())}, or read the file with its "
            "separators: decimal=',' for 71,5, thousands=',' for 1,200.5, or "
            "decimal=',' and thousands='.' for 1.200,5."
        )
        if any(len(text.split()) > 1 for text in invalid_texts):
            hint = (
                r"Convert it with pandas.to_numeric(column.replace({r'\s': ''}, "
                "regex=True).replace({',': '.'}, regex=True))."
            )
    elif (present & ~invalid).any():
        hint = (
            f"Correct the text in {format_rows(invalid.to_numpy())}, or remove a row "
            "that is not a subject. If it marks missing numbers, use "
            "pandas.to_numeric(column, errors='coerce')."
        )
    elif 2 * count_quantities(invalid_texts) > len(invalid_texts):
        unit = max(re.split(r"[-+]?\d[\d.,]*", invalid_texts[0]), key=len).strip()
        hint = (
            "Remove the unit, as in "
            f"pandas.to_numeric(column.str.replace({unit!r}, '').str.strip())."
        )
    else:
        # A comparison such as column == 'yes' would count blank cells as "no".
        codes = {text: code for code, text in enumerate(sorted(invalid_texts)[:6])}
        hint = (
            "Choose a number for each text, as in "
            f"column.str.strip().map({codes}) (polars: "
            ".str.strip_chars().replace_strict(..., default=None))."
        )
    return format_values(invalid_texts), hint


def _matches_majority(pattern: re.Pattern[str], texts: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts)
