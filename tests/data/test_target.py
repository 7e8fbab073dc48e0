import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skitr import FixedRule, ReceivedPropensity, evaluate_rule, make_target
from skitr.data.target import select_outcome

ARM = pd.Series(["a", "b", "c", "a", "a", "b"], name="arm")
OUTCOME = pd.Series([1.0, 2, 3, 4, 5, 6], name="pain")
TABLE = pd.DataFrame({"c": 0.2, "a": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]})
TABLE["b"] = 0.8 - TABLE["a"]
RECEIVED = [0.1, 0.6, 0.2, 0.4, 0.5, 0.2]


def build_target(outcome=OUTCOME, treatment=ARM, propensity="randomized", **options):
    return make_target(outcome, treatment, propensity=propensity, **options)


@pytest.mark.parametrize(
    ("propensity", "expected"),
    [
        ("randomized", np.array([3, 2, 1, 3, 3, 2]) / 6),
        (ARM.value_counts(normalize=True), np.array([3, 2, 1, 3, 3, 2]) / 6),
        ({"a": 0.5, "b": 0.2, "c": 0.3}, [0.5, 0.2, 0.3, 0.5, 0.5, 0.2]),
        ({"c": 0.3, "b": 0.2}, [0.5, 0.2, 0.3, 0.5, 0.5, 0.2]),
        (dict.fromkeys("abc", 0.33), [1 / 3] * 6),
        ({"a": TABLE["a"], "c": 0.2}, RECEIVED),
        (TABLE, RECEIVED),
        (TABLE[["a", "b"]], RECEIVED),
        (pl.DataFrame(TABLE.to_dict("list")), RECEIVED),
        (TABLE[["a", "b", "c"]].to_numpy(), RECEIVED),
        (ReceivedPropensity(RECEIVED), RECEIVED),
    ],
)
def test_make_target_accepts_each_propensity_form(propensity, expected):
    assert_allclose(build_target(propensity=propensity)["propensity"], expected)


def test_make_target_matches_string_headers_to_numeric_arms():
    y = build_target([1, 2], [0, 1], pl.DataFrame({"1": [0.1, 0.2], "0": [0.9, 0.8]}))
    assert_allclose(y["propensity"], [0.9, 0.2])


@pytest.mark.parametrize(
    ("propensity", "message"),
    [
        ({"a": 0, "b": 0.5}, "arm 'a' is 0 in all rows"),
        ({"a": 1.2, "b": 0.5}, "arm 'a' is 1.2"),
        ({"a": np.nan, "b": 0.5}, "arm 'a' is nan"),
        ({"a": [0.2, 0, 0.2, 0, 0.2, 0.2], "b": 0.5}, r"2 rows \(positions 1, 3\)"),
        ({"a": 0.7, "b": 0.3}, "remains for arm 'c' is 0"),
        ({"a": 0.5}, "lacks the arms 'b', 'c'"),
        ({"a": 0.5, "B": 0.2}, "'B', which is not an arm"),
        (dict.fromkeys("abc", 0.25), "sum to 0.75"),
        ({"a": [0.5, 0.5], "b": 0.2}, "has 2 rows but outcome has 6"),
        ({"a": TABLE["a"][::-1], "c": 0.2}, "index"),
        (RECEIVED, "bare vector.*ReceivedPropensity"),
        (pd.Series(RECEIVED), "bare vector"),
        (ReceivedPropensity([0.5] * 5 + [1.2]), r"1.2 in 1 row \(position 5\)"),
        (ReceivedPropensity([0.5] * 5 + [None]), "missing in 1 row"),
        (0.5, "'randomized'.*mapping"),
        ("observed", "'randomized'.*mapping"),
        (None, "'randomized'.*mapping"),
        (np.full((6, 2), 0.5), r"shape \(6, 2\)"),
    ],
)
def test_make_target_rejects_invalid_propensity(propensity, message):
    with pytest.raises(ValueError, match=message):
        build_target(propensity=propensity)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outcome": OUTCOME[::-1]}, "index of treatment.*index of outcome"),
        ({"groups": ARM[::-1]}, "index of groups"),
        ({"outcome": OUTCOME[:5]}, "6 rows but outcome has 5"),
        ({"outcome": OUTCOME.mask(OUTCOME > 3)}, "'pain' is missing in 3 rows.*dropna"),
        ({"outcome": np.ma.masked_equal([1, 2, 3, 4, 5, 9], 9)}, "missing in 1 row"),
        ({"outcome": OUTCOME.replace(2, np.inf)}, "'pain' is infinite"),
        ({"outcome": ["7,5"] * 6}, "must hold numbers.*decimal=','"),
        ({"outcome": pd.Categorical(["yes", "no"] * 3)}, r"map\({'no': 0, 'yes': 1}\)"),
        ({"outcome": np.ones((6, 2))}, "Several outcomes need names"),
        ({"outcome": pd.concat([OUTCOME] * 2, axis=1)}, "distinct names"),
        ({"outcome": "pain"}, r"one column.*df\['name'\]"),
        ({"treatment": ARM.mask(ARM == "c")}, "'arm' is missing in 1 row"),
        ({"treatment": ARM.replace("c", " ")}, "'arm' is missing in 1 row"),
        ({"treatment": ["a", "b", np.nan] * 2}, "missing in 2 rows"),
        ({"treatment": ["Diet", "diet ", "Exercise"] * 2}, "'Diet', 'diet '"),
        ({"treatment": ["drug", "drug.", "diet"] * 2}, "'drug', 'drug.'"),
        ({"treatment": ["caf\u00e9", "cafe\u0301", "tea"] * 2}, "look alike"),
        ({"outcome": ["1", "2", "3", "4", "n/a", "6"]}, "it holds 'n/a'. Correct"),
        ({"treatment": [1, "1", 2] * 2}, "1, '1'"),
        ({"treatment": ["a"] * 6}, "2 to 50 arms, but it has 1"),
        ({"outcome": range(60), "treatment": range(60)}, "it has 60.*dose"),
        ({"groups": ["s1", "S1 ", "s2"] * 2}, "'s1', 'S1 '"),
        ({"groups": [1, None, 2] * 2}, "group is missing"),
        ({"lower_is_better": ["ache"]}, "'pain'.*'ache'"),
        ({"lower_is_better": {"pain": False}}, "True, False or names"),
    ],
)
def test_make_target_rejects_invalid_columns(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_target(**arguments)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        pd.Categorical,
        pd.Index,
        lambda column: column.to_frame(),
        lambda column: column.convert_dtypes(),
        lambda column: column.astype(object),
        lambda column: pl.Series(column.tolist()),
    ],
)
def test_make_target_accepts_each_column_type(convert):
    y = build_target(convert(OUTCOME), convert(ARM), groups=convert(ARM))
    assert y.shape == (6,)
    assert_array_equal(y["outcome"], OUTCOME)
    assert y["treatment"].tolist() == y["group"].tolist() == ARM.tolist()


def test_make_target_accepts_mixed_type_arm_labels():
    y = build_target(treatment=[0, "drug"] * 3, propensity={"drug": 0.3})
    assert y["treatment"].tolist() == [0, "drug"] * 3
    assert_allclose(y["propensity"], [0.7, 0.3] * 3)


def test_target_subset_preserves_outcome_names_and_directions():
    outcomes = pd.DataFrame({"loss": OUTCOME, "pain": -OUTCOME})
    y = build_target(outcomes, lower_is_better="pain")[[4, 1]]
    assert_array_equal(y["outcome"], [[5, -5], [2, -2]])
    assert y["lower_is_better"].dtype.names == ("loss", "pain")
    assert y["lower_is_better"].tolist() == [(False, True)] * 2
    assert_allclose(y["propensity"], [3 / 6, 2 / 6])


COSTS = pd.DataFrame({"c": [1.0, 2, 3, 4, 5, 6], "a": 0.0, "b": 0.5})


@pytest.mark.parametrize(
    "cost",
    [
        COSTS,
        pl.DataFrame(COSTS.to_dict("list")),
        COSTS[["a", "b", "c"]].to_numpy(),
        np.asfortranarray(COSTS[["a", "b", "c"]]),
        {"b": 0.5, "c": COSTS["c"], "a": 0},
    ],
)
def test_target_subset_preserves_costs_of_each_form(cost):
    y = build_target(cost=cost)[[3, 0]]
    assert pd.DataFrame(y["cost"]).to_dict("list") == {
        "a": [0, 0],
        "b": [0.5, 0.5],
        "c": [4, 1],
    }
    assert y[:1]["cost_varies"].tolist() == [(False, False, True)]


def test_select_outcome_preserves_costs_of_numeric_arms():
    outcomes = pd.DataFrame({"loss": OUTCOME, "pain": -OUTCOME})
    y = build_target(outcomes, [10, 2] * 3, cost=pd.Series({10: 7.0, 2: 1.0}))
    assert select_outcome(y, "pain")["cost"]["10"].tolist() == [7] * 6


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ({"a": 0, "b": -1, "c": 1}, "arm 'b' is -1 in all rows"),
        (COSTS.replace(3, -3), r"arm 'c' is -3 in 1 row \(position 2\)"),
        (COSTS.replace(3, np.nan), "arm 'c' is missing in 1 row"),
        ({"a": 0, "b": np.nan, "c": 1}, "arm 'b' is nan"),
        ({"a": 0, "b": np.inf, "c": 1}, "arm 'b' is inf"),
        ({"a": 0, "b": None, "c": 1}, r"cost\['b'\] must be.*got None"),
        ({"b": 1, "c": 2}, "lacks the arms 'a'.*0 for one that is free"),
        ({"a": 0, "b": 1, "c": 2, "d": 3}, "'d', which is not an arm"),
        (COSTS.assign(b="$1"), "must hold numbers"),
        (COSTS[::-1], "index"),
        (COSTS[:4], "4 rows but outcome has 6"),
        (COSTS["c"], r"under every arm.*shape \(6,\)"),
        (2.5, "mapping.*Got 2.5"),
    ],
)
def test_make_target_rejects_invalid_cost(cost, message):
    with pytest.raises(ValueError, match=message):
        build_target(cost=cost)


DRUG_IN_FIFTH = np.where(np.arange(600) % 5, "placebo", "drug")


@pytest.mark.parametrize(
    "propensity",
    [
        {"drug": 0.8},
        {"drug": np.linspace(0.7, 0.9, 600)},
        ReceivedPropensity(np.where(DRUG_IN_FIFTH == "drug", 0.8, 0.2)),
    ],
)
@pytest.mark.parametrize("groups", [None, np.arange(600) // 100])
def test_make_target_rejects_contradicted_propensity(propensity, groups):
    with pytest.raises(ValueError, match="arm counts contradict the propensities"):
        build_target(np.zeros(600), DRUG_IN_FIFTH, propensity, groups=groups)


def test_make_target_rejects_contradicted_received_propensity_of_three_arms():
    arm = np.repeat([0, 1, 2], [400, 100, 100])
    build_target(arm, arm, ReceivedPropensity(np.array([4, 1, 1])[arm] / 6))
    with pytest.raises(ValueError, match="400 of 600 rows received arm 0"):
        build_target(arm, arm, ReceivedPropensity(np.array([1, 1, 4])[arm] / 6))


def test_make_target_accepts_unbalanced_clusters_and_rounded_propensity():
    groups = np.arange(1_000) // 100
    build_target(groups, groups < 2, {True: 0.5}, groups=groups)
    arm = np.arange(300_000) % 3 == 0
    build_target(arm, arm, {True: 0.34})


@pytest.mark.parametrize("argument", ["propensity", "cost"])
@pytest.mark.parametrize(
    "convert",
    [
        pd.Categorical,
        lambda arm, order: pd.DataFrame({"arm": pd.Categorical(arm, order)}),
        lambda arm, order: pl.Series(arm, dtype=pl.Enum(order)),
        lambda arm, order: pa.array(pd.Categorical(arm, order)),
    ],
)
def test_make_target_rejects_array_with_unsorted_categories(convert, argument):
    arm, options = ["drug", "placebo"] * 3, {argument: np.tile([0.4, 0.6], (6, 1))}
    build_target(treatment=convert(arm, ["drug", "placebo", "another"]), **options)
    with pytest.raises(ValueError, match=f"order of the {argument} array is ambiguous"):
        build_target(treatment=convert(arm, ["placebo", "drug"]), **options)


def test_concatenated_targets_must_share_direction():
    higher, lower = build_target(), build_target(lower_is_better=True)
    FixedRule().fit(np.zeros((12, 1)), np.concatenate([lower, lower]))
    with pytest.raises(ValueError, match="differ in lower_is_better for 'pain'"):
        FixedRule().fit(np.zeros((12, 1)), np.concatenate([higher, lower]))


@pytest.mark.parametrize("convert", [list, pd.Categorical])
def test_make_target_merges_doses_within_rounding_error(convert):
    y = build_target(treatment=convert([3 * 0.1, 0.3, 0.0, 0.3 - 3 * 0.1, 1.0, 1.0]))
    assert y["treatment"].tolist() == [0.3, 0.3, 0, 0, 1, 1]


@pytest.mark.parametrize("name", [1.8912, "1.8912"])
def test_float32_arm_matches_its_decimal_name(name):
    y = build_target(treatment=np.float32([1.8912, 0] * 3), propensity={name: 0.4})
    assert_allclose(y["propensity"], [0.4, 0.6] * 3)
    X = np.zeros((6, 1))
    for rule in FixedRule(1.8912).fit(X, y), lambda X: [1.8912] * 6:
        assert evaluate_rule(rule, X, y).value == pytest.approx(3)
