"""How each SQL engine must read a column to get the value that `predict` uses."""

from typing import NamedTuple

# The code points that str.strip removes; U+3000 is the highest.
_WHITESPACE = [code for code in range(0x3001) if chr(code).isspace()]
_WHITESPACE_CLASS = r"[\t-\r\x1c-\x1f\x85\pZ]"
# DuckDB and PostgreSQL store NaN, and order it above every number.
_NUMBER = "NULLIF(CAST({0} AS DOUBLE PRECISION), 'NaN')"
# An unquoted literal is a DECIMAL, whose conversion to a double can be inexact.
_DOUBLE = "CAST('{0}' AS DOUBLE PRECISION)"


class Dialect(NamedTuple):
    """Format strings that convert a column or a literal; None if unsupported."""

    quote: str
    number: str
    double: str
    boolean: str
    trim: str
    # To a value that is independent of the session's time zone.
    date: str | None
    date_literal: str | None
    # To days.
    duration: str | None


DIALECTS = {
    "sqlite": Dialect(
        # SQLite silently treats an unknown double-quoted identifier as a string.
        quote="`",
        number="{0}",
        double="{0}",
        boolean="{0}",
        trim=f"TRIM({{0}}, CHAR({','.join(map(str, _WHITESPACE))}))",
        # DATETIME rounds to milliseconds, so the fraction of a second bypasses it.
        date="DATETIME(SUBSTR({0}, 1, 19) || LTRIM(SUBSTR({0}, 20), '.0123456789'))",
        date_literal="{0}",
        duration="{0}",
    ),
    "duckdb": Dialect(
        quote='"',
        number=_NUMBER,
        double=_DOUBLE,
        boolean=_NUMBER,
        trim=(
            f"REGEXP_REPLACE({{0}}, '^{_WHITESPACE_CLASS}+|{_WHITESPACE_CLASS}+$', "
            "'', 'g')"
        ),
        date="EPOCH_US({0})",
        date_literal="EPOCH_US(TIMESTAMP {0})",
        duration="EPOCH_US({0}) / 86400e6",
    ),
    "postgresql": Dialect(
        quote='"',
        number=_NUMBER,
        double=_DOUBLE,
        boolean="CAST({0} AS BOOLEAN)",
        trim="BTRIM({0}, E'" + "".join(rf"\u{code:04x}" for code in _WHITESPACE) + "')",
        date="EXTRACT(EPOCH FROM {0})",
        date_literal="EXTRACT(EPOCH FROM TIMESTAMP {0})",
        duration="CAST(EXTRACT(EPOCH FROM {0}) * 1e6 AS DOUBLE PRECISION) / 86400e6",
    ),
    # The syntax that the three engines share.
    "standard": Dialect(
        quote='"',
        number=_NUMBER,
        double=_DOUBLE,
        boolean="{0}",
        trim="TRIM({0}, '" + "".join(map(chr, _WHITESPACE)) + "')",
        date=None,
        date_literal=None,
        duration=None,
    ),
}
