"""Each SQL dialect equals predict on its engine, or raises."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from skitr import PolicyTree
from tests.rules.interpretable.support import (
    evaluate_duckdb,
    evaluate_sql,
    fit_decision_list,
)
from tests.rules.interpretable.test_rule import SQL_INJECTION, make_mixed_frame

ENGINES = {"sqlite": evaluate_sql, "duckdb": evaluate_duckdb}
START = pd.Timestamp("2020-03-07 22:00")
COLUMNS = {
    "NaN": [0.1, 0.2, 0.30000000000000004, 0.3, np.nan, 1e-7, 1e22],
    "float32": np.float32([0.1, 0.2, 0.3, 0.7, np.nan]),
    "numeric text": pd.Categorical(["007", "7", "7.0", "NaN", "NULL", None]),
    "special text": ["a\\", "it's", "\u2003b\x1f", "{0}", "%", " ", None],
    "float category": pd.Categorical([0.1, 0.1 + 0.7, 2, 1e-7, None]),
    "float32 category": pd.Categorical(np.float32([0.1, 0.7, 2])),
    "64-bit category": pd.Categorical([2**60, 2**60 + 1, 3]),
    "boolean": pd.array([True, False, None]),
    "date": [*pd.date_range(START, periods=4).date, None],
    "time zone": pd.date_range(START, periods=6, freq="h", tz="Asia/Kolkata"),
    "microseconds": START + pd.to_timedelta([0, 1, 999_600, 10**6, None], unit="us"),
    "duration": pd.to_timedelta([-1, 0, 1, 8_640, 8_641, 10**6, None], unit="s"),
}


def assert_sql_matches_predict(rule, X):
    expected = rule.predict(X).tolist()
    loaded = type(rule).from_json(rule.to_json())
    assert loaded.predict(X).tolist() == expected
    for dialect, evaluate in ENGINES.items():
        assert loaded.to_sql(dialect) == rule.to_sql(dialect)
        assert evaluate(rule.to_sql(dialect), X) == expected
        if not {c.column.kind for c in list_conditions(rule)} & {"date", "duration"}:
            assert evaluate(rule.to_sql("standard"), X) == expected


def list_conditions(rule):
    return [condition for clause in rule.clauses_ for condition in clause.conditions]


def fit_tree(X, arms=None):
    """Fit a tree that gives each row of X its own arm."""
    rewards = pd.DataFrame(np.eye(len(X)), columns=arms)
    return PolicyTree(max_depth=6).fit_rewards(X, rewards)


@pytest.mark.parametrize("name", COLUMNS)
def test_to_sql_matches_predict_for_each_column_type(name):
    X = pd.DataFrame({SQL_INJECTION: COLUMNS[name]})
    tree = fit_tree(X)
    assert len(tree.clauses_) >= len(X) - 1
    assert_sql_matches_predict(tree, X)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["list", "tree"])
def test_to_sql_and_to_json_match_predict_on_mixed_frames(kind, seed):
    rng = np.random.default_rng(seed)
    frame = make_mixed_frame(200, rng, 0.2 * (seed % 2))
    frame["seen"] = frame["seen"].dt.tz_localize("Asia/Tokyo")
    X, arms = frame[:70], ("007", "7", "it's")
    if kind == "list":
        rule = fit_decision_list(X, rng.integers(0, 3, 70), arms, condition_cost=0)
    else:
        rewards = pd.DataFrame(rng.normal(size=(70, 3)), columns=arms)
        rule = PolicyTree(max_depth=4).fit_rewards(X, rewards)
    assert len(rule.clauses_) > 3
    frame.loc[70:] = frame[70:].mask(rng.random((130, X.shape[1])) < 0.2)
    frame.loc[160:, "site"] = rng.choice(["west", "e\r\n", "\tnorth\u00a0", ""], 40)
    assert_sql_matches_predict(rule, frame)


def test_to_sql_matches_predict_at_thresholds():
    tree = fit_tree(pd.DataFrame({"x": 1 + np.arange(12) * 1e-15}))
    thresholds = np.array([c.value for c in list_conditions(tree)])
    X = pd.DataFrame({"x": [*thresholds, *np.nextafter(thresholds, 2)]})
    assert_sql_matches_predict(tree, X)


@pytest.mark.parametrize("arms", [(0.1, 2.0), (False, True), ("1", "a\\'")])
def test_to_sql_preserves_arm_types(arms):
    X = pd.DataFrame({"x": [1, 2]})
    assert_sql_matches_predict(fit_tree(X, arms), X)


def evaluate_sqlite_value(rule, value):
    with closing(sqlite3.connect(":memory:")) as connection:
        query = f"SELECT {rule.to_sql()} FROM (SELECT ? AS x)"
        return connection.execute(query, [value]).fetchone()[0]


def test_sqlite_dialect_parses_iso_8601_variants():
    tree = fit_tree(pd.DataFrame({"x": [START, START + pd.Timedelta(seconds=1)]}))
    values = ["2020-03-07T22:00:00.9999Z", "2020-03-07T17:01-05:00", "2020-03-08"]
    assert [evaluate_sqlite_value(tree, value) for value in values] == [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "value"), [("duration", 3_600), ("date", 2020), ("date", "2020-31-01")]
)
def test_sqlite_dialect_fails_query_on_unknown_unit(name, value):
    tree = fit_tree(pd.DataFrame({"x": COLUMNS[name]}))
    with pytest.raises(sqlite3.OperationalError, match="Column x must hold"):
        evaluate_sqlite_value(tree, value)


def test_to_sql_raises_on_inexpressible_rule():
    with pytest.raises(ValueError, match="the duration column 'x'"):
        fit_tree(pd.DataFrame({"x": COLUMNS["duration"]})).to_sql("standard")
    with pytest.raises(ValueError, match="case-insensitive"):
        fit_tree(pd.DataFrame({"X": 0, "x": [1, 2]})).to_sql("duckdb")
    with pytest.raises(ValueError, match="arms of one type"):
        fit_tree(pd.DataFrame({"x": [1, 2]}), [3, "a"]).to_sql("postgresql")
