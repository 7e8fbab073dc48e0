"""estimate_subgroup_effects with prespecified and learned subgroups."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    DecisionList,
    PolicyTree,
    QLearner,
    SurvivalOutcome,
    estimate_subgroup_effects,
    make_target,
)
from skitr.datasets import make_smart
from skitr.evaluation.subgroups.partitions import parse_partitions
from tests.support import make_numeric_trial

LINEAR = QLearner("linear")
N_ROWS = 240
RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.uniform(20, 80, N_ROWS), "sex": ["F", "M"] * 120})
ARM = RNG.permutation(N_ROWS) % 2
EFFECT = np.where(X["sex"] == "F", 3.0, -1.0)
OUTCOME = X["age"].to_numpy() / 10 + ARM * EFFECT + RNG.normal(0, 0.5, N_ROWS)

make_trial_target = partial(make_target, treatment=ARM, propensity="randomized")
estimate = partial(estimate_subgroup_effects, reference=0, outcome_model=LINEAR)
Y = make_trial_target(OUTCOME)


def get_subgroup_counts(column):
    (partition,), _ = parse_partitions("c", pd.DataFrame({"c": column}), None)
    return list(zip(partition.labels, np.bincount(partition.codes), strict=True))


def test_estimate_subgroup_effects_recovers_effects_counts_and_interaction():
    table = estimate(X, Y, ["sex", "age"])
    sex = table.loc["sex"]
    np.testing.assert_allclose(sex["estimate"], [3, -1], atol=0.25)
    assert (sex["std_error"] < 0.12).all()
    np.testing.assert_allclose(
        sex["value_arm"] - sex["value_reference"], sex["estimate"]
    )
    np.testing.assert_array_equal(
        sex[["n_reference", "n_arm"]], pd.crosstab(X["sex"], ARM)
    )
    p_values = (
        table[["interaction_p_value", "interaction_p_holm"]].groupby(level=0).max()
    )
    assert p_values.loc["sex"].iloc[1] == 2 * p_values.loc["sex"].iloc[0] < 1e-20
    assert p_values.loc["age"].min() > 0.05
    assert table.index[0] == ("overall", "overall", 1)


def test_estimate_subgroup_effects_is_the_same_for_every_input_form():
    expected = estimate(X, Y, "sex").to_numpy()
    for table, subgroups in [
        (X, X["sex"].tolist()),
        (X, X[["sex"]]),
        (X, np.array(["sex"])),
        (pl.DataFrame(X.to_dict("list")), pl.Series(X["sex"].tolist())),
        (X.to_numpy(), [1]),
    ]:
        np.testing.assert_allclose(estimate(table, Y, subgroups), expected, rtol=1e-6)


def test_estimate_subgroup_effects_keeps_sign_and_ignores_min_benefit():
    y = make_trial_target(OUTCOME, lower_is_better=True, min_benefit={1: 0.7})
    pd.testing.assert_frame_equal(estimate(X, y, "sex"), estimate(X, Y, "sex"))


def test_estimate_subgroup_effects_ignores_rows_of_weight_zero():
    weights = np.arange(N_ROWS) % 5
    outcome = np.where(np.arange(N_ROWS) % 7, OUTCOME, np.nan)
    y = make_trial_target(outcome, sample_weight=weights, missing="at_random")
    labels, kept = np.where(weights, X["sex"], "excluded"), weights > 0
    table = estimate(X, y, labels)
    pd.testing.assert_frame_equal(table, estimate(X[kept], y[kept], labels[kept]))
    is_observed = kept & (ARM == 1) & ~np.isnan(outcome)
    assert table["observed_arm"].iloc[0] == is_observed.sum()
    np.testing.assert_allclose(table["estimate"][1:], [3, -1], atol=0.35)


def test_estimate_subgroup_effects_counts_events_by_the_horizon():
    time, event = OUTCOME + 2, np.arange(N_ROWS) % 5 > 0
    y = make_trial_target(SurvivalOutcome(time, event, horizon=7))
    expected = (event & (time <= 7) & (ARM == 0) & (X["sex"] == "M")).sum()
    assert estimate(X, y, "sex").loc[("sex", "M", 1), "events_reference"] == expected
    table = estimate(X, make_trial_target(OUTCOME > 5), "sex")
    assert table["events_arm"].iloc[0] == (OUTCOME[ARM == 1] > 5).sum()


def test_estimate_subgroup_effects_reports_subgroups_with_one_or_no_row_in_an_arm():
    labels = X["sex"].to_numpy(dtype=object, copy=True)
    treated, control = np.flatnonzero(ARM), np.flatnonzero(1 - ARM)
    labels[treated[:3]], labels[[*treated[3:6], control[0]]] = "none", "one"
    table = estimate(X, Y, labels).loc["subgroup"].droplevel("arm")
    assert table.loc["none", "estimate":"p_value"].isna().all()
    assert table.loc["none", ["n_arm", "n_reference"]].tolist() == [3, 0]
    assert table.loc["one", "ci_low":"p_value"].tolist() == [-np.inf, np.inf, 1]
    assert table["interaction_p_value"].max() < 1e-20


def test_estimate_subgroup_effects_is_unbounded_where_follow_up_ends_early():
    time, censoring = OUTCOME + 2, np.where(np.arange(N_ROWS) < 80, 6.0, 20.0)
    outcome = SurvivalOutcome(np.minimum(time, censoring), time < censoring, horizon=8)
    table = estimate(X, make_trial_target(outcome), censoring).loc["subgroup"]
    assert np.isinf(table["ci_high"]).tolist() == [True, False]


def test_joint_interaction_p_value_does_not_depend_on_reference():
    X, y = make_numeric_trial(150)
    first, second = (estimate(X, y, "v2", reference=arm) for arm in ["drug", "surgery"])
    column = "joint_interaction_p_value"
    assert first[column].iloc[-1] == pytest.approx(second[column].iloc[-1])
    assert first.index.unique("arm").tolist() == ["control", "surgery"]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (
            [*range(1, 91), np.nan],
            {"<= 30": 30, "> 30 and <= 60": 30, "> 60": 30, "(missing)": 1},
        ),
        ([0] * 90 + [*range(10, 110, 10)], {"<= 0": 90, "> 0": 10}),
        ([2.0, 10.0, 10.0, None], {"2": 1, "10": 2, "(missing)": 1}),
        (["b", " b", "", "a"], {"b": 2, "a": 1, "(missing)": 1}),
        (pd.Categorical(["hi", "lo"], ["lo", "mid", "hi"]), {"lo": 1, "hi": 1}),
        (
            pd.date_range("2020-01-01", periods=9, freq="YS"),
            {
                "before 2023-01-01": 3,
                "from 2023-01-01, before 2026-01-01": 3,
                "from 2026-01-01": 3,
            },
        ),
    ],
)
def test_parse_partitions_labels_a_column(column, expected):
    assert get_subgroup_counts(column) == list(expected.items())


@pytest.mark.parametrize(
    ("subgroups", "error", "message"),
    [
        (["sex", "height"], ValueError, "must name columns of X .* 'height'"),
        (np.zeros(5), ValueError, "subgroups has 5 rows but X has 240"),
        (X["sex"][::-1], ValueError, "index of subgroups"),
        (X["age"], ValueError, "240 distinct labels"),
        (["a", "A"] * 120, ValueError, "look alike"),
        (ARM, ValueError, "has a single arm"),
        ({"overall": ARM}, ValueError, "reserved"),
        (LINEAR, TypeError, "rule with leaves"),
        (PolicyTree, TypeError, "is a class"),
    ],
)
def test_estimate_subgroup_effects_rejects_invalid_subgroups(subgroups, error, message):
    with pytest.raises(error, match=message):
        estimate(X, Y, subgroups)


def test_estimate_subgroup_effects_rejects_outcome_as_label():
    with pytest.raises(ValueError, match="'responder' has a single outcome"):
        estimate(X, make_trial_target(OUTCOME > 5), {"responder": OUTCOME > 5})


def test_estimate_subgroup_effects_sorts_index_if_variables_share_labels():
    codes = np.arange(N_ROWS) % 2
    table = estimate(X, Y, {"grade": codes + 1, "smoker": codes})
    keys = list(zip(*table.index.codes, strict=True))
    assert keys == sorted(keys)


def test_parse_partitions_keeps_order_of_polars_enum():
    column = pl.Series(["hi", "lo", None], dtype=pl.Enum(["lo", "mid", "hi"]))
    (partition,), _ = parse_partitions("c", pl.DataFrame({"c": column}), None)
    assert partition.labels == ["lo", "hi", "(missing)"]


def test_estimate_subgroup_effects_rejects_fitted_rule_and_stages():
    with pytest.raises(ValueError, match="must be unfitted"):
        estimate(X, Y, PolicyTree(LINEAR).fit(X, Y))
    smart = make_smart(100)
    with pytest.raises(ValueError, match="single stage"):
        estimate(smart.X, smart.y, smart.X.columns[0])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (PolicyTree(LINEAR, 1), {"sex is 'F'": 1, "sex is not 'F'": 0}),
        (DecisionList(LINEAR), {"if sex is 'M'": 0, "otherwise": 1}),
    ],
)
def test_learned_leaves_are_estimated_on_half_of_the_rows(rule, expected):
    table = estimate(X, Y, rule)
    leaves = table.loc["leaf"].droplevel("arm")
    assert leaves["recommended"].to_dict() == expected
    assert table.index[0] == ("overall", "held-out half", 1)
    effects = np.where(leaves["recommended"] == 1, 3, -1)
    np.testing.assert_allclose(leaves["estimate"], effects, atol=0.35)
    assert leaves[["n_arm", "n_reference"]].sum(axis=None) == N_ROWS // 2
    loaded = type(rule).from_json(table.attrs["rule"])
    np.testing.assert_array_equal(loaded.predict(X), EFFECT > 0)


def test_tree_leaf_labels_select_their_rows_after_a_pipeline_step():
    X, y = make_numeric_trial(200, n_arms=2)
    scaler = StandardScaler().set_output(transform="pandas")
    rule = make_pipeline(scaler, PolicyTree(LINEAR, min_samples_leaf=5))
    table = estimate(X, y, rule, reference="control")
    labels = table.loc["leaf"].index.unique("subgroup")
    assert len(labels) > 2
    np.testing.assert_array_equal(sum(X.eval(label) * 1 for label in labels), 1)


def test_learned_leaves_ignore_estimation_outcomes_and_keep_groups_whole():
    training_rows = []

    class RecordingTree(PolicyTree):
        def _fit(self, X, y, data):
            training_rows.append((X.index, data.outcome))
            super()._fit(X, y, data)

    def fit_tree(time):
        outcome = SurvivalOutcome(time, np.arange(N_ROWS) % 5 > 0, horizon=7)
        model = QLearner(DummyRegressor())
        y = make_trial_target(outcome, groups=groups)
        return estimate(X, y, RecordingTree(model), outcome_model=model)

    groups, time = np.arange(N_ROWS) // 4, OUTCOME + 2
    first = fit_tree(time)
    is_learning = X.index.isin(training_rows[0][0])
    second = fit_tree(np.where(is_learning, time, time[::-1]))
    assert not set(groups[is_learning]) & set(groups[~is_learning])
    assert first["n_arm"].iloc[0] == ARM[~is_learning].sum()
    np.testing.assert_array_equal(training_rows[0][1], training_rows[1][1])
    assert first.attrs["rule"] == second.attrs["rule"]
    assert first["estimate"].iloc[0] != second["estimate"].iloc[0]
