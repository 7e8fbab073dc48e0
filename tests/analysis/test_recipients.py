import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skitr.analysis.recipients import summarize_recipients
from skitr.reporting.html import format_feature_rows
from tests.display_support import (
    COLUMN,
    SCRIPT,
    get_cached_comparison,
    make_trial_with_special_characters,
)


def test_summarize_recipients_suppresses_overall_proportion_with_small_arm():
    X = pd.DataFrame({"bmi": [np.nan] * 6 + [*range(20, 34), np.nan]})
    recipients = summarize_recipients(X, pd.Series(["a"] * 20 + ["b"]))
    assert np.isnan(recipients.features.loc["bmi (missing)", "overall"])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_summarize_recipients_matches_group_means_by_recommended_arm(convert):
    X = make_trial_with_special_characters()[0]
    result = get_cached_comparison("readable")
    arms = result.recommendations[SCRIPT]
    recipients = summarize_recipients(convert(X), arms)
    pd.testing.assert_frame_equal(
        recipients.means, result.record.recipients[SCRIPT][0].means
    )
    for feature, column in {
        COLUMN: X[COLUMN],
        "w" * 90: X["w" * 90],
        "w" * 90 + " (missing)": X["w" * 90].isna(),
        f"{SCRIPT}=<u>": X[SCRIPT] == "<u>",
    }.items():
        assert_allclose(recipients.means.loc[feature], column.groupby(arms).mean())


def test_summarize_recipients_suppresses_small_cells_and_identifiers():
    X = pd.DataFrame(
        {
            "id": pd.Categorical([f"patient {k}" for k in range(21)]),
            "age": [*range(50, 70), 97],
            "visit": pd.date_range("2020-01-01", periods=21, freq="2D"),
        }
    )
    recipients = summarize_recipients(X, pd.Series(["a"] * 20 + ["b"]))
    assert recipients.left_out == ["id"]
    assert b"patient" not in pickle.dumps(recipients)
    (_, age), (_, visit) = format_feature_rows(recipients)
    assert age == ["59.5", "\N{EN DASH}", "\N{EN DASH}"]
    assert visit[0] == "2020-01-20"
