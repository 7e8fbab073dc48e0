"""pandas, polars and pyarrow inputs give the same results and errors."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    BudgetedRule,
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    SuperLearner,
    TableEncoder,
    TunedElasticNet,
    ValueSearchCV,
    compare_rules,
    evaluate_gain,
    evaluate_rule,
    make_target,
    value_scorer,
)
from skitr.utils.dataframes import as_table, is_frame, take_rows, to_pandas, to_series
from tests.evaluation.gain.support import make_cost_trial
from tests.stage_support import (
    make_delayed_effect_study,
    make_study_target,
    make_tree_regime,
)
from tests.support import make_mixed_trial

X, y = make_mixed_trial(60)
X["stage"] = X["stage"].mask(X.index % 7 == 0)
LINEAR = QLearner("linear")
# The columns are selected by name, so this fails on an array.
PIPELINE = make_pipeline(
    make_column_transformer((StandardScaler(), ["v0", "v1"])), QLearner(Ridge())
)
CONVERTERS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "pyarrow": pa.table}


@pytest.fixture(params=CONVERTERS)
def converter(request):
    return CONVERTERS[request.param]


def test_is_frame_accepts_frames_and_rejects_columns(converter):
    assert is_frame(converter(X))
    assert not is_frame(converter(X)["v0"])
    assert not is_frame(X.to_numpy())


def test_to_pandas_preserves_names_categories_and_nulls(converter):
    assert_frame_equal(to_pandas(converter(X)), X)


@pytest.mark.parametrize("name", ["v2", "site", "stage", "smoker"])
def test_to_series_preserves_name_categories_and_nulls(converter, name):
    pd.testing.assert_series_equal(to_series(converter(X)[name]), X[name])


def test_to_series_merges_chunks_with_different_dictionaries():
    chunks = [pa.array(v).dictionary_encode() for v in (["b", None], ["a", "b"])]
    series = to_series(pa.chunked_array(chunks))
    assert series.dtype == "category"
    assert series.astype(object).fillna("null").tolist() == ["b", "null", "a", "b"]


@pytest.mark.parametrize(
    "rows", [np.array([5, 0, 5]), np.arange(60) % 2 == 0, slice(3, 30, 2)]
)
def test_take_rows_preserves_type_and_values(converter, rows):
    table = converter(X)
    subset = take_rows(table, rows)
    assert type(subset) is type(table)
    expected = X.iloc[rows].reset_index(drop=True)
    actual = to_pandas(subset).reset_index(drop=True)
    assert_frame_equal(actual, expected, check_categorical=False)


def test_as_table_rejects_empty_frame(converter):
    with pytest.raises(ValueError, match=r"at least 1 row.*\(0, 7\)"):
        as_table(converter(X[:0]))


def test_as_table_rejects_duplicate_arrow_columns():
    with pytest.raises(ValueError, match="duplicate columns 'a'"):
        as_table(pa.table([[1], [2]], names=["a", "a"]))


@pytest.mark.parametrize(
    "convert_column", [lambda c: c, pa.ChunkedArray.combine_chunks]
)
def test_make_target_arrow_columns_match_pandas(convert_column):
    frame = pd.DataFrame(
        {
            "outcome": y["outcome"],
            "treatment": pd.Categorical(y["treatment"]),
            "groups": (np.arange(60) // 2).astype(str),
        }
    )
    columns = {name: convert_column(pa.table(frame)[name]) for name in frame}
    actual = make_target(**columns, propensity="randomized")
    # Only pandas has an index.
    fields = [name for name in actual.dtype.names if name != "row_label"]
    expected = make_target(**frame, propensity="randomized")
    assert_array_equal(actual[fields], expected[fields])


def test_make_target_rejects_null_in_categorical_treatment(converter):
    table = converter(X)
    with pytest.raises(ValueError, match="'stage' is missing in 9 rows"):
        make_target(table["v0"], table["stage"], propensity="randomized")


@pytest.mark.parametrize("rule", [LINEAR, DecisionList(LINEAR, 2), PIPELINE])
def test_rule_predictions_match_pandas(converter, rule):
    expected = rule.fit(X, y).predict(X)
    assert_array_equal(rule.predict(converter(X)), expected)
    assert_array_equal(rule.fit(converter(X), y).predict(converter(X)), expected)
    assert rule.feature_names_in_.tolist() == X.columns.tolist()


def test_predict_rejects_reordered_columns(converter):
    rule = QLearner("linear").fit(converter(X), y)
    with pytest.raises(ValueError, match=r"same order.*\n.*'v0', 'v1'"):
        rule.predict(converter(X.iloc[:, ::-1]))


@pytest.mark.parametrize(
    "rule",
    [
        FixedRule(),
        QLearner(Ridge()),
        DecisionList(LINEAR, 2),
        PolicyTree(max_depth=1, q_learner=LINEAR),
        ResidualWeightedLearner(),
        BudgetedRule(budget=1, q_learner=LINEAR),
        CompositeRule(LINEAR),
        ValueSearchCV(LINEAR, {}, n_repeats=1),
        JackknifeValueScorer(LINEAR, n_repeats=0),
        make_pipeline(TableEncoder(), LINEAR),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_entry_points_reject_reordered_arrow_columns(rule):
    frame, target = make_cost_trial(60)
    fitted, reordered = clone(rule).fit(pa.table(frame), target), frame.iloc[:, ::-1]
    calls = [
        fitted.predict,
        fitted.decision_function,
        partial(fitted.score, y=target),
        partial(evaluate_rule, fitted, y=target),
        partial(value_scorer, fitted, y=target),
    ]
    if isinstance(rule, QLearner | BudgetedRule):
        calls.append(partial(evaluate_gain, fitted, y=target))
    if isinstance(rule, BudgetedRule):
        calls += [fitted.allocate, fitted.cost_of]
    for call in calls:
        with pytest.raises(ValueError, match="same order"):
            call(pa.table(reordered))


@pytest.mark.parametrize(
    "regressor",
    [CompositeOutcome(Ridge()), SuperLearner([("ridge", Ridge())]), TunedElasticNet()],
    ids=lambda regressor: type(regressor).__name__,
)
def test_regressors_reject_reordered_arrow_columns(regressor):
    table = pa.table(X[["v0", "v1"]])
    fitted = clone(regressor).fit(table, y["outcome"])
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(table.select(["v1", "v0"]))


def test_multi_stage_rule_selects_arrow_columns_by_name():
    frame = make_delayed_effect_study()
    rule = make_tree_regime().fit(pa.table(frame), make_study_target(frame))
    for stage in (1, 2):
        assert_array_equal(
            rule.predict(pa.table(frame.iloc[:, ::-1]), stage=stage),
            rule.predict(frame, stage=stage),
        )


def test_fit_rejects_outcome_column_in_frame(converter):
    with pytest.raises(ValueError, match="'change' of X is the outcome"):
        QLearner("linear").fit(converter(X.assign(change=y["outcome"])), y)


def test_jackknife_on_arrow_table_matches_pandas():
    expected, actual = (
        JackknifeValueScorer(LINEAR, n_repeats=0).fit(table, y).influence_
        for table in (X, pa.table(X))
    )
    assert_array_equal(actual, expected)


def test_compare_rules_on_arrow_table_matches_pandas():
    rules = {"linear": LINEAR, "pipeline": PIPELINE}
    expected, actual = (
        compare_rules(table, y, rules, n_repeats=2, outcome_model=LINEAR)
        for table in (X, pa.table(X))
    )
    assert_frame_equal(actual.table, expected.table, check_exact=True)
    assert_array_equal(
        actual.best_rule.predict(pa.table(X)), expected.best_rule.predict(X)
    )


PROGRAM_WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None  # Makes `import pyarrow` raise ImportError.
import skitr
assert "polars" not in sys.modules
import polars as pl

X = pl.DataFrame({"x": range(12), "site": ["a", "b", None] * 4})
X = X.with_columns(pl.col("site").cast(pl.Categorical))
arm = pl.Series(["p", "q"] * 6, dtype=pl.Enum(["p", "q"]))
y = skitr.make_target(X["x"] % 5, arm, propensity="randomized")
print(len(skitr.QLearner("linear").fit(X, y).predict(X)))
"""


def test_polars_input_does_not_require_pyarrow():
    command = [sys.executable, "-c", PROGRAM_WITHOUT_PYARROW]
    assert subprocess.check_output(command, text=True).strip() == "12"
