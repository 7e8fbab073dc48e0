"""TreatmentData and MultiStageData, against explicit expected values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skitr import (
    ReceivedPropensity,
    Stage,
    SurvivalOutcome,
    TreatmentData,
    make_stage_target,
    make_target,
)
from skitr.data.multi_stage_data import MultiStageData, unpack_target
from skitr.data.stage_design import NO_ARM

OUTCOME = {"pain": [1.0, 2.0, 3.0, 4.0]}
ARM = ["b", "a", "c", "a"]
GROUPS = ["x", "y", "z", "y"]
MATRIX = np.array([[0.1, 0.7, 0.2], [0.2, 0.6, 0.2], [0.3, 0.5, 0.2], [0.4, 0.4, 0.2]])
RECEIVED = [0.7, 0.2, 0.2, 0.4]
COLUMNS = {"c": MATRIX[:, 2], "a": MATRIX[:, 0], "b": MATRIX[:, 1]}

# At stage 2, kind 0 has no arm, kind 1 has c and d, kind 2 has d and e, kind 3 has e.
STUDY = pd.DataFrame(
    {
        "first": list("ababab"),
        "early": [1.0, 2, 3, 4, 5, 6],
        "kind": [0, 1, 1, 2, 2, 3],
        "second": [None, "d", "c", "e", "d", "e"],
        "late": [10.0, 20, 30, 40, 50, 60],
        "site": list("uvvwxx"),
    }
)
AVAILABLE = {"c": {"kind": 1}, "d": {"kind": [1, 2]}, "e": {"kind": [2, 3]}}
STAGES = [
    Stage("first", outcome="early"),
    Stage("second", covariates=["kind"], outcome="late", available=AVAILABLE),
]
STAGE_PROPENSITY = [{"a": 0.25}, {"d": 0.4}]


def make_data(outcome=OUTCOME, treatment=ARM, **options):
    options = {"propensity": MATRIX, "groups": GROUPS} | options
    return TreatmentData.from_target(make_target(outcome, treatment, **options))


def make_stage_data(frame=STUDY, **options):
    options = {"propensity": STAGE_PROPENSITY, "groups": "site"} | options
    return MultiStageData.from_target(make_stage_target(frame, STAGES, **options))


def test_from_target_unpacks_single_stage_fields():
    data = make_data(lower_is_better=True)
    assert (len(data), data.n_units, data.outcome_name, data.sign) == (4, 3, "pain", -1)
    assert data.reward.tolist() == [-1, -2, -3, -4]
    assert data.arms.tolist() == ["a", "b", "c"]
    assert data.arm.tolist() == [1, 0, 2, 0]
    assert data.groups.tolist() == [0, 1, 2, 1]
    assert_allclose(data.propensity, RECEIVED)


def test_from_target_rejects_other_target_type():
    single = make_target(OUTCOME, ARM, propensity=MATRIX)
    staged = make_stage_target(STUDY, STAGES, propensity=STAGE_PROPENSITY)
    assert type(unpack_target(single)) is TreatmentData
    assert type(unpack_target(staged)) is MultiStageData
    with pytest.raises(ValueError, match="Use MultiStageRule"):
        TreatmentData.from_target(staged)
    with pytest.raises(ValueError, match="make_stage_target"):
        MultiStageData.from_target(single)


@pytest.mark.parametrize("rows", [[2, 3], [False, False, True, True]])
def test_take_preserves_arm_indices_and_renumbers_groups(rows):
    subset = make_data().take(np.array(rows))
    assert subset.outcome.tolist() == [3, 4]
    assert subset.arms.tolist() == ["a", "b", "c"]
    assert subset.arm.tolist() == [2, 0]
    assert subset.groups.tolist() == [1, 0]
    assert_allclose(subset.propensity, [0.2, 0.4])
    assert_allclose(subset.propensity_matrix, MATRIX[2:])


def test_take_repeats_rows_without_groups():
    subset = make_data(groups=None).take(np.array([3, 0, 3]))
    assert subset.outcome.tolist() == [4, 1, 4]
    assert (subset.groups, subset.n_units) == (None, 3)


@pytest.mark.parametrize(
    "overrides",
    [
        {"outcome": {"pain": [1.0, 2.0, 3.0, 5.0]}},
        {"outcome": {"ache": OUTCOME["pain"]}},
        {"treatment": ["b", "a", "d", "a"]},
        {"treatment": ["b", "c", "a", "a"], "propensity": ReceivedPropensity(RECEIVED)},
        {"propensity": "randomized"},
        {"groups": None},
        {"groups": ["x", "y", "z", "z"]},
        {"lower_is_better": True},
    ],
)
def test_equals_detects_difference_in_each_field(overrides):
    assert make_data().equals(make_data())
    assert not make_data().equals(make_data(**overrides))


def test_equals_is_false_for_other_length_or_type():
    assert not make_data().equals(make_data().take(np.arange(3)))
    assert not make_data().equals(make_stage_data())


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_to_target_round_trips(groups):
    data = make_data(groups=groups, lower_is_better=True)
    y = data.to_target()
    assert y["outcome"].tolist() == OUTCOME["pain"]
    assert y["treatment"].tolist() == ARM
    assert_allclose(y["propensity"], RECEIVED)
    assert TreatmentData.from_target(y).equals(data)


def test_is_concordant_compares_arm_indices():
    data, recommended = make_data(), np.array([1, 1, 2, 2])
    assert data.is_concordant(recommended).tolist() == [True, False, True, False]
    assert data.get_labels(recommended).tolist() == ["b", "b", "c", "c"]


def test_single_stage_decision_point_contains_all_rows():
    data = make_data()
    [point] = data.decision_points
    assert data.outcome[point.rows].tolist() == [1, 2, 3, 4]
    assert point.arms.tolist() == ["a", "b", "c"]
    assert point.arm.tolist() == [1, 0, 2, 0]
    assert_allclose(point.propensity, RECEIVED)
    assert_array_equal(point.count_units(), [1, 1, 1])


@pytest.mark.parametrize(
    ("propensity", "expected"),
    [
        ("randomized", [[0.5, 0.25, 0.25]] * 4),
        ({"c": 0.1, "a": 0.6, "b": 0.3}, [[0.6, 0.3, 0.1]] * 4),
        ({"c": 0.1, "a": 0.6}, [[0.6, 0.3, 0.1]] * 4),
        (pd.Series({"c": 0.1, "a": 0.6, "b": 0.3}), [[0.6, 0.3, 0.1]] * 4),
        (dict.fromkeys("abc", 0.33), [[1 / 3] * 3] * 4),
        ({"a": MATRIX[:, 0], "c": 0.2}, MATRIX),
        (pd.DataFrame(COLUMNS), MATRIX),
        (pl.DataFrame(COLUMNS), MATRIX),
        (MATRIX, MATRIX),
    ],
)
def test_propensity_matrix_is_complete_for_per_arm_forms(propensity, expected):
    assert_allclose(make_data(propensity=propensity).propensity_matrix, expected)


def test_propensity_matrix_is_nan_for_unreceived_arms_of_three():
    matrix = make_data(propensity=ReceivedPropensity(RECEIVED)).propensity_matrix
    nan = np.nan
    expected = [[nan, 0.7, nan], [0.2, nan, nan], [nan, nan, 0.2], [0.4, nan, nan]]
    assert_array_equal(matrix, expected)


def test_propensity_matrix_complements_received_propensity_of_two_arms():
    data = make_data(treatment=[10, 2, 2, 10], propensity=ReceivedPropensity(RECEIVED))
    expected = [[0.3, 0.7], [0.2, 0.8], [0.2, 0.8], [0.6, 0.4]]
    assert_allclose(data.propensity_matrix, expected)


def test_propensity_matrix_omits_arm_absent_from_target_subset():
    y = make_target(OUTCOME, ARM, propensity=MATRIX)
    data = TreatmentData.from_target(y[1:])
    assert data.arms.tolist() == ["a", "c"]
    # The remaining columns are not renormalized.
    assert_allclose(data.propensity_matrix, [[0.2, 0.2], [0.3, 0.2], [0.4, 0.2]])


def test_from_target_unpacks_multi_stage_fields():
    data = make_stage_data()
    assert data.outcome.tolist() == [11, 22, 33, 44, 55, 66]
    assert data.outcome_name == "early + late"
    assert data.received.T.tolist() == [[0, 1, 0, 1, 0, 1], [NO_ARM, 1, 0, 2, 1, 2]]
    masks = [[0b11] * 6, [0, 0b011, 0b011, 0b110, 0b110, 0b100]]
    assert data.available_arms_masks.T.tolist() == masks
    assert_allclose(data.stage_propensities[:, 1], [1, 0.4, 0.6, 0.6, 0.4, 1])
    assert_allclose(data.propensity, [0.25, 0.3, 0.15, 0.45, 0.1, 0.75])


def test_multi_stage_decision_points_exclude_rows_with_under_two_arms():
    points = make_stage_data().decision_points
    assert [p.stage for p in points] == [0, 1, 1]
    assert [p.rows.tolist() for p in points] == [[0, 1, 2, 3, 4, 5], [1, 2], [3, 4]]
    assert [p.arms.tolist() for p in points] == [["a", "b"], ["c", "d"], ["d", "e"]]
    assert [p.arm.tolist() for p in points] == [[0, 1, 0, 1, 0, 1], [1, 0], [1, 0]]
    assert [p.groups.tolist() for p in points] == [[0, 1, 1, 2, 3, 3], [0, 0], [0, 1]]
    propensities = np.concatenate([p.propensity for p in points])
    assert_allclose(propensities, [*[0.25, 0.75] * 3, 0.4, 0.6, 0.6, 0.4])


def test_select_arms_returns_indices_within_decision_point():
    recommended = np.array([[0] * 6, [NO_ARM, 0, 1, 1, 2, 2]]).T
    _, lower, upper = make_stage_data().decision_points
    assert lower.select_arms(recommended).tolist() == [0, 1]
    assert upper.select_arms(recommended).tolist() == [0, 1]


def test_multi_stage_is_concordant_requires_match_at_every_stage():
    data = make_stage_data()
    recommended = np.array([[0, 1, 1, 0, 0, 1], [NO_ARM, 0, 0, 1, 1, 2]]).T
    assert_array_equal(data.is_concordant(recommended), [1, 0, 0, 0, 1, 1])
    assert data.get_labels(recommended)[:2].tolist() == [["a", None], ["b", "c"]]
    masked = data.mask_after_deviation(recommended)
    assert masked[:, 1].tolist() == [NO_ARM, 0, NO_ARM, NO_ARM, 1, 2]


def test_multi_stage_take_recomputes_decision_points():
    data = make_stage_data()
    assert len(data.decision_points) == 3
    subset = data.take(np.array([4, 0, 3]))
    assert subset.stage_outcomes.tolist() == [[5, 50], [1, 10], [4, 40]]
    assert subset.received.tolist() == [[0, 1], [0, NO_ARM], [1, 2]]
    assert subset.groups.tolist() == [2, 0, 1]
    assert [p.rows.tolist() for p in subset.decision_points] == [[0, 1, 2], [0, 2]]


def test_multi_stage_equals_compares_per_stage_fields():
    data = make_stage_data()
    same_total = STUDY.assign(early=STUDY["early"] + 1, late=STUDY["late"] - 1)
    assert data.equals(make_stage_data())
    assert not data.equals(make_stage_data(same_total))
    assert not data.equals(make_stage_data(propensity="randomized"))


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ([5, 2, 2, 5], [2, 5]),
        ([0, 1, 2, 1], None),
        ([1, 1, 1, 1], None),
        (SurvivalOutcome([2, 9, 9, 9], [1, 0, 0, 1], horizon=7), [0, 7]),
    ],
)
def test_outcome_range_exists_for_binary_and_censored_outcomes(outcome, expected):
    y = make_target(outcome, [0, 0, 1, 1], propensity="randomized")
    assert_array_equal(TreatmentData.from_target(y).outcome_range, expected)
