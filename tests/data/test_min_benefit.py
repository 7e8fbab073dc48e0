import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skitr import TreatmentData, make_target
from skitr.data.target import select_outcome

ARM = np.tile(["a", "b", "c"], 40)
OUTCOME = np.arange(120.0)
OUTCOMES = {"pain": OUTCOME, "sleep": np.cos(OUTCOME)}


def build_target(min_benefit, outcome=OUTCOME, arm=ARM, **options):
    return make_target(
        outcome, arm, propensity="randomized", min_benefit=min_benefit, **options
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "min_benefit", [{"b": 2}, pd.Series({"b": 2.0}), {"outcome": {"b": 2, "c": 0}}]
)
def test_reward_is_net_of_min_benefit_and_outcome_is_not(min_benefit, sign):
    y = build_target(min_benefit, lower_is_better=sign < 0)
    data = TreatmentData.from_target(y)
    assert data.min_benefit.tolist() == [0, 2, 0]
    assert data.outcome.tolist() == OUTCOME.tolist()
    assert_allclose(data.reward, sign * OUTCOME - 2 * (ARM == "b"))
    assert TreatmentData.from_target(data.to_target()).equals(data)


@pytest.mark.parametrize(
    ("min_benefit", "message"),
    [
        ({"d": 1}, "min_benefit names 'd', which is not an arm"),
        ({"b": -0.1}, "arm 'b' must be one finite number, 0 or more.*got -0.1"),
        ({"b": np.nan}, "got nan"),
        ({"b": np.inf}, "got inf"),
        ({"b": "1"}, "got '1'"),
        ({"b": True}, "got True"),
        ({"b": OUTCOME}, r"got shape \(120,\)"),
        (0.08, "must map each arm"),
        ({"pain": {"b": 1}}, r"names among the outcomes \('outcome'\)"),
    ],
)
def test_make_target_rejects_invalid_min_benefit(min_benefit, message):
    with pytest.raises(ValueError, match=message):
        build_target(min_benefit)


def test_make_target_requires_outcome_names_with_several_outcomes():
    with pytest.raises(ValueError, match=r"as in \{'pain': \{'c': 0.1\}\}"):
        build_target({"b": 1}, OUTCOMES)
    y = build_target({"sleep": {"c": 0.5}}, OUTCOMES)
    pain, sleep = (TreatmentData.from_target(select_outcome(y, k)) for k in OUTCOMES)
    assert pain.min_benefit.tolist() == [0, 0, 0]
    assert sleep.min_benefit.tolist() == [0, 0, 0.5]


def test_min_benefit_follows_its_arm_in_a_subset_by_arm():
    y = build_target({"a": 1, "c": 3})
    assert TreatmentData.from_target(y[ARM != "a"]).min_benefit.tolist() == [0, 3]


def test_get_min_benefit_matches_numeric_arms_of_another_dtype():
    data = TreatmentData.from_target(build_target({2.0: 3}, arm=np.arange(120) % 3))
    assert data.get_min_benefit(np.array([2.0, 0.0, 2.0])).tolist() == [3, 0, 3]


def test_from_target_rejects_concatenation_with_different_min_benefit():
    first, second = build_target({"b": 1}), build_target({"b": 2})
    assert len(TreatmentData.from_target(np.concatenate([first, first]))) == 240
    with pytest.raises(ValueError, match="differ in min_benefit for the arm 'b'"):
        TreatmentData.from_target(np.concatenate([first, second]))
    assert not TreatmentData.from_target(first).equals(
        TreatmentData.from_target(second)
    )
