"""A factory of lists with known clauses, and an interpreter per export format."""

import ast
import operator
import re
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from skitr import DecisionList, PolicyTree, QLearner, TableEncoder, make_target

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
OPERATORS = {
    "<= ": operator.le,
    "> ": operator.gt,
    "is before ": operator.lt,
    "is on or after ": operator.ge,
    "is not in ": lambda cell, levels: cell not in levels,
    "is in ": lambda cell, levels: cell in levels,
    "is not ": operator.ne,
    "is ": operator.eq,
}


def fit_decision_list(X, optimal_arm, arms=("no", "yes"), **options):
    """Fit on each row of X under each arm, with outcome 1 only for `optimal_arm`."""
    rows = np.tile(np.arange(len(X)), len(arms))
    arm = np.repeat(np.arange(len(arms)), len(X))
    outcome = np.asarray(optimal_arm)[rows] == arm
    y = make_target(outcome, pd.Series(arms).iloc[arm].array, propensity="randomized")
    q_learner = make_pipeline(TableEncoder(), QLearner(DecisionTreeRegressor()))
    options = {
        "width_reward": 0.3,
        "condition_cost": 0.001,
        "min_share": 0.02,
    } | options
    return DecisionList(q_learner, **options).fit(getattr(X, "iloc", X)[rows], y)


def evaluate_condition(condition, row):
    """Evaluate one printed condition on a row."""
    or_missing = condition.startswith("(")
    condition = condition[1 : -len(" or missing)")] if or_missing else condition
    name, test = re.fullmatch(rf"({QUOTED}|\w+) (.*)", condition).groups()
    cell = row[name if name.isidentifier() else ast.literal_eval(name)]
    cell = (cell.strip() or None) if isinstance(cell, str) else cell
    if test in ("is missing", "is not missing"):
        return pd.isna(cell) == (test == "is missing")
    if pd.isna(cell):
        return or_missing
    prefix = next(prefix for prefix in OPERATORS if test.startswith(prefix))
    value = test.removeprefix(prefix)
    if prefix in ("is before ", "is on or after "):
        return OPERATORS[prefix](pd.Timestamp(cell), pd.Timestamp(value))
    if value.endswith(" days"):
        cell, value = cell / pd.Timedelta(days=1), value.removesuffix(" days")
    return OPERATORS[prefix](cell, ast.literal_eval(value))


def is_match(conditions, row):
    return all(evaluate_condition(condition, row) for condition in conditions)


def evaluate_list_text(text, X):
    """Return each row's arm and line index, and each line's printed row count."""
    pattern = rf"(?:(?:If|Else if) ((?:{QUOTED}|[^'\"])*?):|Otherwise:|Everyone gets) (\S.*)  \[([\d,]+) subjects?, \d+%\]"  # noqa: E501
    clauses, arms, sizes = [], [], []
    for line in text.partition("\n\n")[0].split("\n"):
        conjunction, arm, size = re.fullmatch(pattern, line).groups()
        clauses.append(split_conditions(conjunction))
        arms.append(ast.literal_eval(arm))
        sizes.append(int(size.replace(",", "")))
    first_match = [
        next(k for k, clause in enumerate(clauses) if is_match(clause, row))
        for row in X.to_dict("records")
    ]
    return [arms[k] for k in first_match], first_match, sizes


def evaluate_tree_text(text, X):
    """Return each row's arm, and each line's printed and actual row count."""
    pattern = rf"( *)(?:If ((?:{QUOTED}|[^'\"])*?):|Otherwise:|Everyone gets)(?: (\S.*))?  \[([\d,]+) subjects?, \d+%\]"  # noqa: E501
    lines = text.partition("\n\n")[0].split("\n")
    lines = [re.fullmatch(pattern, line).groups() for line in lines]
    arms, actual = [], [0] * len(lines)
    for row in X.to_dict("records"):
        level = 0
        for k, (indent, condition, arm, _) in enumerate(lines):
            if len(indent) == level and (
                not condition or evaluate_condition(condition, row)
            ):
                actual[k] += 1
                level += 4
                if arm:
                    arms.append(ast.literal_eval(arm))
                    break
    return arms, [int(line[3]) for line in lines], actual


def trace_node_paths(nodes, X):
    """Return each row's root-to-leaf path in the output of `to_frame`."""
    child = {(n.parent, n.branch): n.Index for n in nodes.itertuples()}
    conditions, paths = nodes["condition"].tolist(), []
    for row in X.to_dict("records"):
        path = [child[-1, None]]
        while conjunction := conditions[path[-1]]:
            matches = is_match(split_conditions(conjunction), row)
            path.append(child[path[-1], "yes" if matches else "no"])
        paths.append(path)
    return paths


def split_conditions(conjunction):
    return re.findall(rf"((?:{QUOTED}|[^'\"])+?)(?: and |$)", conjunction or "")


def evaluate_sql(sql, X):
    durations = X.select_dtypes("timedelta")
    table = X.assign(**{name: X[name] / pd.Timedelta(days=1) for name in durations})
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql("t", connection, index=False)
        return [arm for (arm,) in connection.execute(f"SELECT {sql} FROM t")]


def evaluate_duckdb(sql, X):
    """Evaluate with NaN stored as NaN, in a session whose time zone is not UTC."""
    table = pa.table(
        {n: pa.array(c, from_pandas=c.dtype not in ("f4", "f8")) for n, c in X.items()}
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET TimeZone = 'America/New_York'").register("t", table)
        return [arm for (arm,) in connection.sql(f"SELECT {sql} FROM t").fetchall()]


def assert_exports_match_predict(rule, X):
    expected = rule.predict(X).tolist()
    loaded, nodes = type(rule).from_json(rule.to_json()), rule.to_frame()
    evaluate_text = (
        evaluate_tree_text if isinstance(rule, PolicyTree) else evaluate_list_text
    )
    assert evaluate_text(rule.describe(), X)[0] == expected
    leaves = [path[-1] for path in trace_node_paths(nodes, X)]
    assert nodes["arm"][leaves].tolist() == expected
    pd.testing.assert_frame_equal(loaded.to_frame(), nodes)
    assert evaluate_sql(rule.to_sql(), X) == expected
    assert loaded.predict(X).tolist() == expected
    for export in ("describe", "to_sql", "to_json"):
        assert getattr(loaded, export)() == getattr(rule, export)()
