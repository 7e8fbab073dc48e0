"""The text, JSON and SQL exports are equivalent to predict."""

import re
import sqlite3
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from skitr import DecisionList, PolicyTree
from tests.rules.interpretable.support import (
    assert_exports_match_predict,
    evaluate_list_text,
    evaluate_sql,
    evaluate_tree_text,
    fit_decision_list,
    trace_node_paths,
)

SQL_INJECTION = 'a"; DROP TABLE t; --'


def make_mixed_frame(n, rng, missing_rate):
    seconds = pd.to_timedelta(rng.integers(0, 10**7, n), unit="s")
    X = pd.DataFrame(
        {
            "dose (mg)": rng.normal(size=n) * 1e-6,
            "age": rng.integers(20, 90, n),
            "site": rng.choice(["north", "St. John's", "a and b", "missing", "e"], n),
            "stage": pd.Categorical(rng.integers(1, 4, n)),
            "insured": pd.Categorical(rng.random(n) < 0.5),
            "smoker": pd.array(rng.random(n) < 0.5, dtype="boolean"),
            "seen": pd.Timestamp("2020-01-01") + seconds,
            "stay": pd.to_timedelta(rng.integers(0, 500, n), unit="h"),
        }
    )
    return X.mask(rng.random(X.shape) < missing_rate)


@settings(max_examples=30)
@given(seed=st.integers(0, 2**31), missing_rate=st.sampled_from([0, 0.2]))
def test_decision_list_exports_match_predict(seed, missing_rate):
    rng = np.random.default_rng(seed)
    X, X_new = make_mixed_frame(70, rng, missing_rate), make_mixed_frame(120, rng, 0.2)
    rule = fit_decision_list(
        X, rng.integers(0, 3, 70), ("a", "b", "c"), condition_cost=0
    )
    assert len(rule.clauses_) > 3
    unusual_levels = ["west", " north ", "e\r\n", "\ta and b\u00a0", "", "  "]
    X_new.loc[:59, "site"] = rng.choice(unusual_levels, 60)
    X_new["stage"] = X_new["stage"].cat.add_categories(9).mask(rng.random(120) < 0.2, 9)
    assert_exports_match_predict(rule, pd.concat([X, X_new], ignore_index=True))
    _, first_match, sizes = evaluate_list_text(rule.describe(), X)
    assert (3 * np.bincount(first_match)).tolist() == sizes
    assert_node_sizes_match(rule.to_frame(), X, n_copies=3)


def assert_node_sizes_match(nodes, X, n_copies=1):
    paths = trace_node_paths(nodes, X)
    counts = np.bincount(np.concatenate(paths))
    assert_array_equal(nodes["n_subjects"], n_copies * counts)
    assert nodes["share"].tolist() == pytest.approx(counts / len(X))
    for path in paths:
        assert nodes["depth"].to_numpy()[path].tolist() == list(range(len(path)))


@settings(max_examples=20)
@given(st.integers(0, 2**31), st.sampled_from([0, 0.2]), st.integers(0, 4))
def test_policy_tree_exports_match_predict(seed, missing_rate, depth):
    rng = np.random.default_rng(seed)
    X, X_new = make_mixed_frame(70, rng, missing_rate), make_mixed_frame(60, rng, 0.2)
    rewards = pd.DataFrame(rng.normal(size=(70, 3)), columns=["a", "b\n", "it's"])
    tree = PolicyTree(max_depth=depth).fit_rewards(X, rewards)
    assert tree.to_frame()["depth"].max() == depth
    X_new.loc[:29, "site"] = rng.choice(["west", " north ", "e\r\n", ""], 30)
    assert_exports_match_predict(tree, pd.concat([X, X_new], ignore_index=True))
    _, printed, actual = evaluate_tree_text(tree.describe(), X)
    assert printed == actual
    assert_node_sizes_match(tree.to_frame(), X)


@pytest.mark.parametrize(
    ("column", "optimal_arm", "expected"),
    [
        ([1.004, 1.006, 1.2], [1, 0, 0], "x > 1.005"),
        ([48.7, 51.2, 60], [1, 0, 0], "x > 50"),
        (np.float32([0.07, 0.1, 0.2]), [1, 0, 0], "x > 0.08"),
        ([1, 9, None], [1, 0, 0], "(x > 5 or missing)"),
        ([1, 9, None], [0, 0, 1], "x is not missing"),
        ([True, False, False], [1, 0, 0], "x is False"),
        ([True, False, None], [0, 1, 0], "(x is True or missing)"),
        (["a", "b", "c"], [0, 1, 0], "x is in {'a', 'c'}"),
        (["a", "b", None], [0, 1, 0], "(x is not 'b' or missing)"),
        (pd.Categorical([1, 2, 2]), [1, 0, 0], "x is 2"),
        (pd.to_timedelta([2, 4, 9], unit="D"), [1, 0, 0], "x > 3 days"),
        (
            pd.to_datetime(["2020-02-17", "2020-03-09", "2021-01-01"]),
            [1, 0, 0],
            "x is on or after 2020-03-01",
        ),
    ],
)
def test_describe_formats_each_column_kind(column, optimal_arm, expected):
    X = pd.DataFrame({"x": column})
    rule = fit_decision_list(X, optimal_arm)
    assert rule.describe().startswith(f"If {expected}: 'no'  [4 subjects, 67%]\n")
    assert_array_equal(rule.predict(X) == "yes", optimal_arm)
    assert_exports_match_predict(rule, X)


def test_predict_applies_printed_threshold_between_training_values():
    rule = fit_decision_list(pd.DataFrame({"x": [48.7, 53.2, 60]}), [1, 0, 0])
    X_new = pd.DataFrame({"x": [50, np.nextafter(50, 51)]})
    assert rule.predict(X_new).tolist() == ["yes", "no"]


def test_fit_infers_boolean_and_date_kinds_in_polars_columns_with_nulls():
    dates = pd.to_datetime(["2019-05-01", "2020-07-01"]).date.tolist()
    rows = list(product([True, False, None], [*dates, None]))
    X = pl.DataFrame(rows, schema=["smoker", "seen"], orient="row")
    optimal_arm = [int(row == (True, dates[0])) for row in rows]
    rule = fit_decision_list(X, optimal_arm, width_reward=0.05)
    assert "2020-01-01" in rule.describe()
    assert re.search("smoker is (True|False)", rule.describe())
    assert_array_equal(rule.predict(X) == "yes", optimal_arm)


def test_describe_converts_timezone_aware_thresholds_to_utc():
    times = ["2020-01-01 09:30", "2020-01-01 10:30", "2020-01-02 00:00"]
    X = pd.DataFrame({"x": pd.to_datetime(times).tz_localize("Asia/Tokyo")})
    text = fit_decision_list(X, [1, 0, 0]).describe()
    assert text.startswith("If x is on or after 2020-01-01 01:00:00:")
    assert "UTC" in text


@pytest.mark.parametrize(
    "arms",
    [
        ("<script>", "$x^$"),
        ("x'); DROP TABLE t; --", "a\nb"),
        (True, False),
        (1.5, -2.0),
        (3, "a"),
    ],
    ids=repr,
)
def test_exports_escape_special_characters_and_preserve_label_types(arms):
    levels = ["') OR 1=1 --", "{0}", "b\nOtherwise: 'x'"]
    X = pd.DataFrame(product([0, 1, 2], levels), columns=[SQL_INJECTION, "{0}\n'"])
    optimal_arm = (X[SQL_INJECTION] > 0) & (X["{0}\n'"] != "{0}")
    rule = fit_decision_list(X, optimal_arm, arms)
    assert rule.predict(X).tolist() == [arms[k] for k in optimal_arm]
    assert_exports_match_predict(rule, X)
    assert evaluate_sql(rule.to_sql("standard"), X) == rule.predict(X).tolist()
    assert DecisionList.from_json(rule.to_json()).arms_.dtype == rule.arms_.dtype


def test_exports_match_predict_for_constant_rule():
    X = pd.DataFrame({"x": [1, 2, 3]})
    assert_exports_match_predict(fit_decision_list(X, [1, 1, 1]), X)


def test_exports_raise_on_unsupported_input():
    X = pd.DataFrame({"x": [1, 2, 3]})
    with pytest.raises(ValueError, match="null character"):
        fit_decision_list(X.add_suffix("\0y"), [1, 0, 0]).to_sql()
    with pytest.raises(ValueError, match="use pickle"):
        fit_decision_list(X, [1, 0, 0], [Decimal(1), Decimal(2)]).to_json()
    with pytest.raises(ValueError, match="dialect must be one of"):
        fit_decision_list(X, [1, 0, 0]).to_sql("oracle")
    with pytest.raises(NotFittedError):
        DecisionList().describe()


@pytest.mark.parametrize(
    "levels",
    [["aa", "AA", "Aa"], [1, "2+", 0], pd.to_datetime(["2020", "2021", "2022"])],
)
def test_predict_accepts_declared_category_unseen_in_fit(levels):
    X = pd.DataFrame({"kind": pd.Categorical.from_codes([0, 1, 2], levels)})
    rule = fit_decision_list(X[1:], [0, 1])
    assert len(rule.clauses_) == 2
    assert rule.predict(X).shape == (3,)


def test_to_sql_expression_raises_on_missing_column():
    X = pd.DataFrame({"age": [1, 2, 3]})
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        evaluate_sql(fit_decision_list(X, [1, 0, 0]).to_sql(), X.add_suffix("s"))


def test_fit_accepts_dates_in_year_9999():
    X = pd.DataFrame({"end": np.array(["2020", "2021", "9999-12-31"], "datetime64[s]")})
    assert len(set(fit_decision_list(X, [1, 1, 0]).predict(X))) == 2


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_predict_parses_only_used_columns(make_frame):
    rule = fit_decision_list(
        make_frame({"unused": [0, 0, 0], "x": [1, 2, 3]}), [1, 0, 0]
    )
    X_new = make_frame({"unused": ["a", "b"], "x": [1, 3]})
    assert rule.predict(X_new).tolist() == ["yes", "no"]
