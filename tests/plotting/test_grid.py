from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from skitr.plotting.grid import convert_like
from skitr.utils.dataframes import to_pandas


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (3, pl.UInt8),
        (0.5, pl.Float32),
        (True, pl.Boolean),
        ("a", pl.String),
        ("a", pl.Categorical),
        ("a", pl.Enum(["b", "a"])),
        (date(2020, 1, 2), pl.Date),
        (datetime(2020, 1, 2, 3), pl.Datetime("ns")),
        (datetime(2020, 1, 2, 3, tzinfo=UTC), pl.Datetime("ms", "Europe/Paris")),
        (timedelta(days=2), pl.Duration("ms")),
        (None, pl.Null),
    ],
)
@pytest.mark.parametrize("rows", [[0], [1], [0, 1]])
def test_convert_like_preserves_polars_dtypes_and_missing_values(value, dtype, rows):
    X = pl.DataFrame({"x": [value, None]}, schema={"x": dtype})
    assert_frame_equal(convert_like(X, to_pandas(X).iloc[rows]), X[rows])


def test_convert_like_does_not_truncate_fractional_values():
    X = pl.DataFrame({"age": [70]})
    assert convert_like(X, to_pandas(X).assign(age=70.5))["age"].item() == 70.5
