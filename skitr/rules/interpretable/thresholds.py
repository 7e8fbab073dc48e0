"""The threshold with the fewest significant digits that separates two values."""

from decimal import Context, Decimal

import numpy as np

_MICROSECONDS_PER_DAY = 86_400_000_000
# Independent of the user's decimal context.
_CONTEXT = Context(prec=60)


def find_shortest_threshold(low: float, high: float) -> float:
    """Return the shortest x with ``low <= x < high``; ties go to the most central.

    >>> find_shortest_threshold(1.004, 1.006), find_shortest_threshold(48.7, 51.2)
    (1.005, 50.0)
    """
    if abs(high) < 1e38 and float(np.float32(high)) == high:
        # A float32 that prints as 0.1 exceeds 0.1, so "<= 0.1" would exclude it.
        below = float(np.nextafter(np.float32(high), np.float32(-np.inf)))
        high = below if below > low else high
    middle = Decimal(low / 2 + high / 2)
    max_exponent = Decimal(max(abs(low), abs(high))).adjusted() + 1
    for exponent in range(max_exponent, max_exponent - 18, -1):
        step = Decimal((0, (1,), exponent))
        threshold = float(middle.quantize(step, context=_CONTEXT))
        # If the multiple nearest `middle` is out of range, only `low` can be in it.
        if low <= threshold < high:
            return threshold + 0.0
        if float(Decimal(low).quantize(step, context=_CONTEXT)) == low:
            return low + 0.0
    return low


def find_coarsest_date(low: float, high: float) -> str:
    """Return the coarsest date with ``low < to_epoch_days(date) <= high``.

    >>> find_coarsest_date(to_epoch_days("2020-02-17"), to_epoch_days("2020-03-09"))
    '2020-03-01'
    """
    middle = np.datetime64(round((low + high) / 2 * _MICROSECONDS_PER_DAY), "us")
    for unit in ("Y", "M", "D", "h", "m", "s", "ms", "us"):
        before = middle.astype(f"datetime64[{unit}]")
        after = before + np.array(1, dtype=f"timedelta64[{unit}]")
        for timestamp in sorted([before, after], key=lambda t: abs(t - middle)):
            if low < to_epoch_days(timestamp) <= high:
                return _format_timestamp(timestamp)
    return _format_timestamp(middle)


def to_epoch_days(timestamp: str | np.datetime64) -> float:
    """Return the days since 1970, as `ColumnParser` does."""
    microseconds = np.array(timestamp, dtype="datetime64[us]").astype(np.int64)
    return int(microseconds) / _MICROSECONDS_PER_DAY


def _format_timestamp(timestamp: np.datetime64) -> str:
    text = str(timestamp.astype("datetime64[us]")).replace("T", " ")
    return text.rstrip("0").removesuffix(".").removesuffix(" 00:00:00")
