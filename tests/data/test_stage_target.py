from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skitr import ArmKFold, ReceivedPropensity, Stage, make_stage_target
from skitr.datasets import make_smart
from tests.stage_support import (
    NONRESPONDER_ARMS,
    STAGES,
    make_delayed_effect_study,
    make_study_target,
    make_tree_regime,
)

FIRST, SECOND = STAGES


def test_randomized_propensity_is_arm_proportion_within_decision_point():
    trial = make_smart(200)
    X = trial.X
    decision_point = np.where(X["responded"], "responder", X["first_arm"])
    second = X.groupby([decision_point, "second_arm"]).transform("size")
    second = second / X.groupby(decision_point).transform("size")
    first = X.groupby("first_arm").transform("size") / len(X)
    assert_allclose(trial.y["stage_propensity"], np.column_stack([first, second]))
    assert_allclose(trial.y["propensity"], first * second)
    assert_allclose(trial.y["outcome"], X["early_gain"] + X["late_gain"])


def test_make_stage_target_ignores_propensity_of_rows_without_available_arms():
    X = make_delayed_effect_study()
    propensity_c = (0.4 + 0.2 * X["z"]).mask(X["responded"])
    received = propensity_c.where(X["second"] == "c", 1 - propensity_c)
    table = pd.DataFrame({"d": 1 - propensity_c, "c": propensity_c}).fillna(0)
    forms = [{"c": propensity_c}, table, table[["c", "d"]].to_numpy()]
    for form in [*forms, ReceivedPropensity(received)]:
        y = make_study_target(X, propensity=[{"a": 0.25}, form])
        first = np.where(X["first"] == "a", 0.25, 0.75)
        assert_allclose(y["propensity"], first * received.fillna(1))


def replace_second_stage(**changes):
    return [FIRST, replace(SECOND, **changes)]


def add_first_covariate(name):
    return [replace(FIRST, covariates=["x", name]), SECOND]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (
            add_first_covariate("z"),
            "covariate of stage 1 and as a covariate of stage 2",
        ),
        (add_first_covariate("first"), "and as the arm of stage 1"),
        (add_first_covariate("early"), "and as the outcome of stage 1"),
        (add_first_covariate("second"), "and as the arm of stage 2"),
        (add_first_covariate("late"), "and as the outcome of stage 2"),
        (add_first_covariate("z_float"), "'z_float'.* is a copy of 'z'"),
        (add_first_covariate("late_copy"), "is a copy of 'late'"),
        (add_first_covariate("second_coded"), "is a copy of 'second'"),
        (add_first_covariate("total"), "is a copy of the sum"),
        (add_first_covariate("typo"), "no columns named 'typo'"),
        (
            replace_second_stage(covariates=["responded", "late_copy"]),
            "is a copy of 'late'",
        ),
        (replace_second_stage(covariates="z"), "must be a list of column names"),
        (
            replace_second_stage(outcome="late_missing"),
            "48 rows .* without an arm .* or 0",
        ),
        (replace_second_stage(outcome=None), "last stage has no outcome"),
        (replace_second_stage(treatment=pd.Series([1])), "not the columns themselves"),
        (
            replace_second_stage(available=None),
            "'second', is missing in 48 rows.*available=",
        ),
        (
            replace_second_stage(available=NONRESPONDER_ARMS | {"e": {}}),
            "names 'e', which nobody received",
        ),
        (
            replace_second_stage(available={"c": {"late": 0}}),
            "depends on 'late', which is not known",
        ),
        (
            replace_second_stage(available={"c": "not responded"}),
            "must map arms to conditions",
        ),
        (
            replace_second_stage(
                available=NONRESPONDER_ARMS | {"c": {"responded": False, "z": 0}}
            ),
            "not available to those who received it in 12 rows",
        ),
        ([], "list of 1 to 20"),
    ],
)
def test_make_stage_target_rejects_invalid_design(stages, message):
    X = make_delayed_effect_study()
    X = X.assign(
        z_float=X["z"].astype(float),
        late_copy=X["late"],
        late_missing=X["late"].mask(X["responded"]),
        second_coded=X["second"].map({"c": 7, "d": 3}),
        total=X["early"] + X["late"],
    )
    with pytest.raises(ValueError, match=message):
        make_study_target(X, stages)


def test_make_stage_target_accepts_earlier_arms_and_outcomes_as_covariates():
    X = make_delayed_effect_study().assign(early_copy=lambda X: X["early"])
    stages = replace_second_stage(
        covariates=["responded", "first", "early", "early_copy"]
    )
    assert_allclose(
        make_study_target(X, stages)["propensity"], make_study_target(X)["propensity"]
    )


def test_stage_inputs_with_mismatched_lengths_raise_value_error():
    X = make_delayed_effect_study()
    columns = dict(X.items()) | {"second": X["second"].dropna()}
    with pytest.raises(ValueError, match=r"'second' has 48 rows but .* has 96"):
        make_study_target(columns)
    with pytest.raises(ValueError, match="2 stages; got a list of 3"):
        make_study_target(X, propensity=["randomized"] * 3)
    with pytest.raises(ValueError, match="has 95 rows but"):
        make_study_target(X, propensity=["randomized", {"c": np.full(95, 0.5)}])
    with pytest.raises(ValueError, match="X has 95 rows but y has 96"):
        make_tree_regime().fit(X[1:], make_study_target(X))
    with pytest.raises(ValueError, match="lists 2 rules, but y has 1 stage"):
        make_tree_regime().fit(X, make_study_target(X, [FIRST]))
    with pytest.raises(ValueError, match="Join the tables"):
        make_tree_regime().fit(
            pd.concat([X, X]),
            np.concatenate([make_study_target(X), make_study_target(X)]),
        )


@pytest.mark.parametrize("undeclared", ["continue", "combine", "raise dose", "switch"])
def test_make_stage_target_rejects_undeclared_eligibility_restriction(undeclared):
    trial = make_smart(150)
    available = dict(trial.stages[1].available)
    del available[undeclared]
    stages = [trial.stages[0], replace(trial.stages[1], available=available)]
    with pytest.raises(ValueError, match=rf"received '{undeclared}'.*available="):
        make_study_target(trial.X, stages)


@pytest.mark.parametrize(
    ("is_ineligible", "message"),
    [
        (lambda X: X["age"] > 0.7, "'age' above"),
        (lambda X: X["site"] == "north", "'site' = 'north'"),
        (lambda X: X["scan"].isna(), "'scan' missing"),
    ],
)
def test_stage_positivity_error_identifies_ineligible_subgroup(is_ineligible, message):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((400, 3)), columns=["age", "scan", "score"])
    X["scan"] = X["scan"].mask(X["scan"] < 0.3)
    X["site"] = rng.choice(["east", "north", "south"], 400)
    X["arm"] = np.where(is_ineligible(X), "pill", rng.choice(["pill", "surgery"], 400))
    stages = [Stage("arm", covariates=["age", "scan", "site"], outcome="score")]
    with pytest.raises(ValueError, match=f"{message}.* received 'surgery'"):
        make_study_target(X, stages)
    # A small propensity makes the empty cell probable, so the check passes.
    propensity = np.where(is_ineligible(X), 0.001, 0.5)
    make_stage_target(X, stages, propensity={"surgery": propensity})


def test_stage_positivity_check_counts_randomized_cluster_once():
    site = np.repeat(np.arange(8), 50)
    X = pd.DataFrame({"site": site, "size": site**2, "arm": site % 2})
    X["score"] = np.arange(400.0)
    stages = [Stage("arm", covariates=["size"], outcome="score")]
    with pytest.raises(ValueError, match="none of the 50 subjects"):
        make_study_target(X, stages)
    assert_allclose(make_study_target(X, stages, groups="site")["propensity"], 0.5)


@pytest.mark.parametrize("groups", [None, np.arange(70) // 2])
def test_arm_k_fold_preserves_arm_sequences_and_groups(groups):
    trial = make_smart(70)
    X, y = trial.X, make_study_target(trial.X, trial.stages, groups=groups)
    for train, test in ArmKFold(2, n_repeats=10).split(X, y):
        assert X.iloc[train].groupby(["first_arm", "second_arm"]).ngroups == 6
        assert groups is None or not set(groups[train]) & set(groups[test])


def test_arm_k_fold_error_reports_stage_of_singleton_arm():
    X = make_delayed_effect_study()
    X = X[(X["second"] != "d") | (X.index == X["second"].eq("d").idxmax())]
    with pytest.raises(ValueError, match="'d' has only 1 row at stage 2"):
        ArmKFold().split(X, make_study_target(X))


def make_one_stage_target(arm, propensity="randomized", **options):
    frame = pd.DataFrame({"arm": arm, "outcome": np.arange(len(arm)) ** 2})
    stages = [Stage("arm", outcome="outcome")]
    return make_stage_target(frame, stages, propensity=propensity, **options)


@pytest.mark.parametrize(
    ("arm", "propensity", "message"),
    [
        (["a", "NA"] * 3, "randomized", "'NA' in 3 rows.*marks a missing value"),
        (list("abbbb") * 120, {"a": 0.8}, "arm counts contradict"),
        (pd.Categorical(list("ab"), list("ba")), np.full((2, 2), 0.5), "ambiguous"),
    ],
)
def test_make_stage_target_rejects_what_make_target_rejects(arm, propensity, message):
    with pytest.raises(ValueError, match=message):
        make_one_stage_target(arm, propensity)


@pytest.mark.parametrize("arm", [["a", " a", "b", "b "], [0.3, 3 * 0.1, 1.0, 1.0]])
def test_make_stage_target_merges_labels_as_make_target(arm):
    y = make_one_stage_target(arm, {arm[1]: 0.4}, groups=["u", "v ", "u ", "v"])
    assert y["treatment"].ravel().tolist() == [0, 0, 1, 1]
    assert y["group"].tolist() == list("uvuv")
    assert y["propensity"].tolist() == [0.4, 0.4, 0.6, 0.6]


def test_make_stage_target_inspects_no_column_of_valid_study(monkeypatch):
    rng, frame, stages = np.random.default_rng(0), {}, []
    for k in range(10):
        frame |= {f"x{k}": rng.normal(size=300), f"y{k}": rng.normal(size=300)}
        frame[f"a{k}"] = rng.integers(2, size=300)
        stages.append(Stage(f"a{k}", covariates=[f"x{k}"], outcome=f"y{k}"))
    calls = []
    monkeypatch.setattr(
        "skitr.data.checks.stage_positivity._find_subgroups",
        lambda *arguments: calls.append(arguments) or [],
    )
    make_stage_target(frame, stages, propensity="randomized")
    assert not calls
