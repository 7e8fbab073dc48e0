"""TableEncoder: encoded values, dtype variants and input validation."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skitr import QLearner, TableEncoder, compare_rules
from tests.support import (
    FailingRegressor,
    assert_passes_common_checks,
    make_mixed_trial,
    make_numeric_trial,
)

X, y = make_mixed_trial(200)


def encode_table(table):
    return TableEncoder().fit_transform(table)


def test_encoder_passes_common_checks():
    assert_passes_common_checks(TableEncoder())


def test_encoder_matches_manual_encoding():
    table = pd.DataFrame(
        {
            "dose": [1.0, 3.0, np.nan, 2.0],
            "site": ["b", "a", "c", None],
            "rare": [False, False, False, True],
            "constant": 0.1,
            "empty": None,
        }
    )
    encoder = TableEncoder().set_output(transform="pandas")
    expected = {
        "dose": np.array([-1, 1, 0, 0]) * np.sqrt(2),
        "rare": [-0.5, -0.5, -0.5, 1.5],
        "dose (missing)": [-0.5, -0.5, 1.5, -0.5],
        "site=a": [-0.25, 0.75, -0.25, -0.25],
        "site=b": [0.75, -0.25, -0.25, -0.25],
        "site=c": [-0.25, -0.25, 0.75, -0.25],
        "site (missing)": [-0.25, -0.25, -0.25, 0.75],
    }
    pd.testing.assert_frame_equal(encoder.fit_transform(table), pd.DataFrame(expected))
    new = table.assign(constant=1e9, empty="text", site=["b", "a", "c", "new"])
    pd.testing.assert_frame_equal(encoder.transform(new), pd.DataFrame(expected))


@pytest.mark.parametrize(
    "variant",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.astype(object),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
        lambda X: X.set_axis([7] * len(X)),
        lambda X: X.assign(site=X["site"].astype("category")),
        lambda X: X.assign(site=X["site"].fillna(" ")),
        lambda X: X.assign(site=X["site"].where(X["smoker"], " " + X["site"] + "  ")),
        lambda X: X.assign(smoker=X["smoker"].map({True: "yes", False: "no"})),
        lambda X: X.assign(v1=1e-9 * X["v1"], v0=X["v0"] + 1e9),
        lambda X: X.assign(
            v1=pd.Timestamp("2020-01-01") + pd.to_timedelta(X["v1"], unit="D")
        ),
        lambda X: X.assign(v1=pd.to_timedelta(X["v1"], unit="D")),
        lambda X: pd.read_csv(io.StringIO(X.to_csv(index=False))),
        lambda X: pl.read_csv(io.StringIO(X.to_csv(index=False))).with_columns(
            pl.col("stage").cast(pl.Categorical)
        ),
        pa.Table.from_pandas,
    ],
)
def test_encoder_is_invariant_to_input_format(variant):
    assert_allclose(encode_table(variant(X)), encode_table(X), atol=1e-5)


def test_encoder_sparse_input_matches_dense():
    dense = make_numeric_trial()[0].to_numpy()
    assert_array_equal(encode_table(sparse.csr_array(dense)), encode_table(dense))


def test_encoder_matches_integer_categories_to_floats():
    table = pd.DataFrame({"grade": pd.Categorical([1, 2, 3])})
    encoder = TableEncoder().fit(table)
    assert_array_equal(encoder.transform(table.astype(float)), encoder.transform(table))


def test_encoder_accepts_range_labels_and_level_named_missing():
    age_ranges = [f"{age}-{age + 4}" for age in range(20, 90, 5)]
    table = pd.DataFrame({"age": [*age_ranges, "missing", None]})
    assert len(set(TableEncoder().fit(table).get_feature_names_out())) == 16


def test_encoder_arrow_dtypes_match_numpy_dtypes():
    text = io.StringIO(X.assign(empty=None).to_csv(index=False))
    table = pd.read_csv(text, dtype_backend="pyarrow")
    dictionary_dtype = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
    assert_allclose(
        encode_table(table.astype({"site": dictionary_dtype})),
        encode_table(X),
        atol=1e-5,
    )


def test_encoder_pools_infrequent_categories():
    table = pd.DataFrame({"zip": pd.Categorical((np.arange(900) % 300).astype(str))})
    names = TableEncoder().fit(table).get_feature_names_out()
    assert (len(names), names[-1]) == (100, "zip (rare)")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"{70 + k / 10:.1f}".replace(".", ",") for k in range(200)], "as text.*','"),
        ([f"{k} kg" for k in range(199)] + ["unknown"], "as text"),
        ([str(k) for k in range(199)] + ["?"], r"as text, such as '\?'\."),
        (["1.5", "2.5"] * 100, "as text"),
        (pd.date_range("2020", periods=200).astype(str), "to_datetime"),
        ([1.5, "n/a"] * 100, "mixes kinds.*1.5, 'n/a'"),
        ([f"subject-{k}" for k in range(200)], "identifier"),
        (["Male", "male ", "female", "female"] * 50, "'Male', 'male'"),
        ([1.0] * 199 + [np.inf], r"infinite in 1 row \(position 199\)"),
        (y["treatment"], "fixed by the treatment"),
        (y["treatment"] == "drug", "fixed by the treatment"),
    ],
)
def test_invalid_column_error_names_column_before_fitting(column, message):
    table = X.assign(invalid=column)
    with pytest.raises(ValueError, match=f"'invalid'.*{message}"):
        QLearner().fit(table, y)
    with pytest.raises(ValueError, match=f"'invalid'.*{message}"):
        compare_rules(table, y, {"failing": QLearner(FailingRegressor())})


def test_encoder_skips_text_checks_for_categorical_dtype():
    table = pd.DataFrame({"gene": pd.Categorical(["AA", "Aa", "aa", "1,5"])})
    encoder = TableEncoder().fit(table)
    assert encoder.transform(table).shape == (4, 4)
    assert_array_equal(encoder.transform(table.astype(str)), encoder.transform(table))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v1": "1,5"}, "'v1' of X held numbers in training"),
        ({"site": 3}, "'site' of X held text in training"),
        ({"stage": pd.Categorical([1] * 200)}, "'stage' of X held text in training"),
        ({"stage": pd.Categorical(["ii"] * 200)}, "'II', 'ii'"),
        ({"v1": pd.Timestamp("2020")}, "held numbers in training, but now holds dates"),
        ({"site": "North"}, "'north', 'North'"),
    ],
)
def test_transform_rejects_changed_column_type(change, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(X).transform(X.assign(**change))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.assign(change=y["outcome"]), "'change' of X is the outcome"),
        (X[["v0", "v0"]], "duplicate columns 'v0'"),
        (X[:150], "150 rows but y has 200"),
        (X[[]], "at least 1 row and 1 column"),
        (X["v0"], "2-dimensional"),
        (sparse.csr_array((20_000, 20_000)), "limit of 100,000,000 cells"),
    ],
)
def test_fit_rejects_invalid_table(table, message):
    with pytest.raises(ValueError, match=message):
        QLearner(FailingRegressor()).fit(table, y)
