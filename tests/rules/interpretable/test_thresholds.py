"""Property tests of the shortest separating thresholds."""

from decimal import Decimal

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from skitr.rules.interpretable.thresholds import (
    find_coarsest_date,
    find_shortest_threshold,
    to_epoch_days,
)


@settings(max_examples=300)
@given(
    st.lists(
        st.floats(allow_nan=False, allow_infinity=False),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_find_number_separates_any_two_floats(values):
    low, high = sorted(values)
    assert low <= find_shortest_threshold(low, high) < high


@settings(max_examples=200)
@given(st.integers(-3000, 3000), st.integers(1, 400))
def test_find_number_minimizes_significant_digits(start, width):
    def count_digits(number):
        return len(Decimal(repr(number)).normalize().as_tuple().digits) * bool(number)

    shortest = min(count_digits(k / 100) for k in range(start, start + width))
    assert (
        count_digits(find_shortest_threshold(start / 100, (start + width) / 100))
        == shortest
    )


@settings(max_examples=200)
@given(st.integers(-(10**15), 3 * 10**15), st.integers(0, 14))
def test_find_date_separates_any_two_timestamps(start, scale):
    low, high = np.array([start, start + 10**scale], dtype="datetime64[us]")
    assert (
        low
        < np.datetime64(find_coarsest_date(to_epoch_days(low), to_epoch_days(high)))
        <= high
    )
