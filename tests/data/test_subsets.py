"""The propensities of subsets of a target, against targets built from their rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    MultiStageRule,
    PolicyTree,
    QLearner,
    ReceivedPropensity,
    Stage,
    TreatmentData,
    compare_rules,
    evaluate_rule,
    make_stage_target,
    make_target,
)
from skitr.data.multi_stage_data import unpack_target
from skitr.data.subsets import update_propensities

FORMS = ["randomized", "fixed", "per_row"]
STAGES = [
    Stage("first", covariates=["x"]),
    Stage("second", covariates=["responded"], outcome="outcome"),
]


def simulate_trial(form, n_rows, seed=0, shares=(0.3, 0.4, 0.3)):
    """Return X, y, and a function that builds a target from some rows and arms."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2))
    odds = shares * np.exp((form == "per_row") * np.outer(X[:, 0], [0.7, 0, -0.7]))
    table = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=list("abc"))
    index = (rng.random((n_rows, 1)) > table.to_numpy().cumsum(axis=1)).sum(axis=1)
    arm = np.array(list("abc"))[index]
    outcome = 5 + index * X[:, 1] + rng.normal(size=n_rows)

    def build_target(rows):
        kept = table.loc[rows, np.unique(arm[rows])]
        kept = kept.div(kept.sum(axis=1), axis=0)
        forms = {"randomized": form, "fixed": kept.iloc[0].to_dict(), "per_row": kept}
        return make_target(outcome[rows], arm[rows], propensity=forms[form])

    return X, build_target(np.ones(n_rows, dtype=bool)), build_target


def simulate_stages(n_rows=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n_rows)})
    frame["first"] = rng.choice(list("abc"), n_rows)
    frame["responded"] = rng.random(n_rows) < 0.4
    frame["second"] = rng.choice(list("def"), n_rows)
    return frame.assign(outcome=frame["x"] + rng.normal(size=n_rows))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n_rows", "dropped"), [(40, "b"), (150, "c"), (900, "a")])
def test_dropping_arm_equals_rebuilding_target(form, n_rows, dropped):
    X, y, build_target = simulate_trial(form, n_rows, seed=n_rows)
    rows = y["treatment"] != dropped
    X, results = X[rows], []
    for target in y[rows], build_target(rows):
        rule = QLearner(Ridge()).fit(X, target)
        estimate = evaluate_rule(rule, X, target)
        jackknife = JackknifeValueScorer(rule, n_repeats=1).fit(X, target)
        results.append(
            [
                rule.score(X, target),
                *(estimate.value, estimate.std_error),
                *(jackknife.value_, *jackknife.confidence_interval()),
            ]
        )
    assert_allclose(*results)


@pytest.mark.parametrize("form", FORMS)
def test_compare_rules_after_dropping_arm_equals_rebuilding_target(form):
    # The training folds alone are too small to reveal the dropped arm.
    X, y, build_target = simulate_trial(form, 90, shares=(0.42, 0.16, 0.42))
    rows = y["treatment"] != "b"
    rules = {"tree": PolicyTree(QLearner(Ridge()), max_depth=1)}
    options = {"n_repeats": 2, "outcome_model": QLearner(Ridge()), "verbose": False}
    first, second = (
        compare_rules(X[rows], target, rules, **options)
        for target in (y[rows], build_target(rows))
    )
    pd.testing.assert_frame_equal(first.table, second.table)


@pytest.mark.parametrize("form", FORMS)
def test_random_subsets_and_subgroups_keep_propensities(form):
    X, y, _ = simulate_trial(form, 2_000)
    rng = np.random.default_rng(1)
    subsets = [rng.permutation(2_000)[:n] for n in [1, 2, 3, 5, 10, 50, 1_999] * 20]
    subsets += [rng.integers(2_000, size=2_000), X[:, 0] > 1, X[:, 0] < -1]
    for rows in subsets:
        data = TreatmentData.from_target(y[rows])
        assert_array_equal(data.propensity, y["propensity"][rows])


@pytest.mark.parametrize("clusters_per_group", [1, 3])
def test_subsets_of_randomized_clusters_keep_propensities(clusters_per_group):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(12), rng.integers(50, 400, 12))
    arm, groups = rng.permutation(12)[cluster] % 3, cluster // clusters_per_group
    y = make_target(cluster, arm, propensity="randomized", groups=groups)
    for group in np.unique(groups):
        for subset in y[groups == group], y[groups != group]:
            assert update_propensities(subset) is subset


@pytest.mark.parametrize("form", FORMS)
def test_downsampled_arm_gets_new_shares_or_raises(form):
    _, y, build_target = simulate_trial(form, 1_500)
    rows = (y["treatment"] != "b") | (np.arange(len(y)) % 5 == 0)
    if form == "randomized":
        assert unpack_target(y[rows]).equals(unpack_target(build_target(rows)))
    else:
        with pytest.raises(ValueError, match=r"contradict.*arm 'b'.*selected by arm"):
            unpack_target(y[rows])


def test_fold_of_target_without_arm_keeps_conditional_propensities():
    _, y, build_target = simulate_trial("randomized", 900)
    rows = y["treatment"] != "c"
    fold = unpack_target(y[rows][:100])
    assert_allclose(fold.propensity, build_target(rows)["propensity"][:100])


def test_dropping_arm_raises_with_only_received_propensity():
    arm = np.arange(90) % 3
    y = make_target(arm, arm, propensity=ReceivedPropensity(np.full(90, 1 / 3)))
    with pytest.raises(ValueError, match="Build the target again"):
        unpack_target(y[arm > 0])


def test_search_rejects_unshuffled_folds_of_rows_sorted_by_arm():
    X, y, _ = simulate_trial("randomized", 900)
    order = y["treatment"].argsort()
    search = GridSearchCV(FixedRule(), {"arm": ["a", "b"]}, cv=5, error_score="raise")
    with pytest.raises(ValueError, match="ArmKFold"):
        search.fit(X[order], y[order])


def test_score_rejects_recommendation_of_dropped_arm():
    X, y, _ = simulate_trial("randomized", 300)
    rule, rows = FixedRule("b").fit(X, y), y["treatment"] != "b"
    assert rule.score(X[rows][:3], y[rows][:3]) == rule.outcome_mean_
    with pytest.raises(ValueError, match="recommends 'b', but y is restricted"):
        rule.score(X[rows], y[rows])


@pytest.mark.parametrize(("column", "dropped"), [("first", "c"), ("second", "f")])
def test_dropping_stage_arm_equals_rebuilding_target(column, dropped):
    frame = simulate_stages()
    rows = (frame[column] != dropped).to_numpy()
    y, X = make_stage_target(frame, STAGES, propensity="randomized"), frame[rows]
    results = []
    for target in y[rows], make_stage_target(X, STAGES, propensity="randomized"):
        rule = MultiStageRule(QLearner("linear"), random_state=0).fit(X, target)
        estimate = evaluate_rule(rule, X, target)
        results.append([rule.score(X, target), estimate.value, estimate.std_error])
    assert_allclose(*results)


def test_selection_on_later_arm_of_some_histories_raises():
    frame = simulate_stages()
    frame.loc[frame["responded"], "second"] = None
    available = {arm: {"responded": False} for arm in "def"}
    stages = [STAGES[0], replace(STAGES[1], available=available)]
    y = make_stage_target(frame, stages, propensity="randomized")
    with pytest.raises(ValueError, match=r"0 of .* arm 'f'.*selected by arm"):
        unpack_target(y[frame["second"] != "f"])
    for subset in y[frame["responded"]], y[~frame["responded"]], y[:1], y[1:]:
        assert update_propensities(subset) is subset
