"""Targets with censored and missing outcomes."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge

from skitr import (
    Stage,
    SurvivalOutcome,
    TreatmentData,
    compare_rules,
    make_stage_target,
    make_target,
)
from skitr.data.outcomes.observation import Censoring, Missingness
from skitr.data.target import get_outcome_names, replace_outcome, select_outcome

NAN = np.nan
TIME = np.array([3, 5, 10, 10, 8, 14, 2, 12])
EVENT = np.array([1, 0, 1, 0, 0, 1, 0, 0])
COMPETING = np.array([0, 0, 0, 0, 1, 0, 0, 0])
ARM = list("aaaabbbb")
RMST = [3, NAN, 10, 10, NAN, 10, NAN, 10]
SCORE = [1.0, NAN, 3, 4, 5, 6, NAN, 8]
DURATION = TIME.astype("timedelta64[D]").astype("timedelta64[us]")


def make_survival_target(time=TIME, event=EVENT, horizon=10, **options):
    outcome = SurvivalOutcome(time, event, horizon=horizon, **options)
    return make_target(outcome, ARM, propensity="randomized")


def make_missing_target(outcome=SCORE, **options):
    options = {"propensity": "randomized", "missing": "at_random", **options}
    return make_target(outcome, ARM, **options)


@pytest.mark.parametrize(
    ("estimand", "competing_event", "name", "expected"),
    [
        ("rmst", None, "RMST to 10", RMST),
        (
            "rmst",
            COMPETING,
            "time without the event to 10",
            [3, NAN, 10, 10, 10, 10, NAN, 10],
        ),
        (
            "survival_probability",
            None,
            "survival probability at 10",
            [0, NAN, 0, 1, NAN, 1, NAN, 1],
        ),
        (
            "survival_probability",
            COMPETING,
            "probability of no event by 10",
            [0, NAN, 0, 1, 1, 1, NAN, 1],
        ),
    ],
)
def test_make_target_computes_estimand(estimand, competing_event, name, expected):
    y = make_survival_target(estimand=estimand, competing_event=competing_event)
    data = TreatmentData.from_target(pickle.loads(pickle.dumps(y)))
    has_competing = competing_event is not None
    assert_array_equal(data.outcome, expected)
    assert_array_equal(data.observation["time"], TIME)
    assert_array_equal(
        data.observation["status"], EVENT + 2 * COMPETING * has_competing
    )
    assert data.outcome_name == name
    assert data.mechanism == Censoring(10, estimand, has_competing)


@pytest.mark.parametrize(
    "event",
    [
        EVENT == 1,
        EVENT * 1.0,
        pd.Series(EVENT == 1, dtype="boolean"),
        pd.Series(EVENT, dtype="Int8", name="cens"),
        pd.Series(EVENT, dtype="category", name="not_censored"),
        pl.Series("died", EVENT == 1),
        pa.chunked_array([EVENT == 1]),
        np.where(EVENT, "Yes ", "no"),
        np.where(EVENT, "TRUE", "FALSE"),
        pl.Series(np.where(EVENT, "Dead", "Alive"), dtype=pl.Categorical),
        pd.Series(np.where(EVENT, "event", "censored"), name="censored"),
    ],
)
def test_make_target_accepts_unambiguous_events(event):
    assert_array_equal(make_survival_target(event=event)["outcome"], RMST)


@pytest.mark.parametrize(
    ("time", "horizon"),
    [
        (DURATION, np.timedelta64(240, "h")),
        (TIME.astype("timedelta64[D]"), timedelta(10)),
        (DURATION.tolist(), timedelta(10)),
        (pd.Series(DURATION), pd.Timedelta("10D")),
        (pd.Series(DURATION, dtype="duration[us][pyarrow]"), timedelta(10)),
        (pl.Series(DURATION), timedelta(10)),
        (pa.array(DURATION), timedelta(10)),
    ],
)
def test_make_target_converts_timedeltas_to_days(time, horizon):
    y = make_survival_target(time, horizon=horizon)
    assert_array_equal(y["outcome"], RMST)
    assert get_outcome_names(y) == ("RMST to 10 days",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": TIME - 3}, r"negative in 1 row \(position 6\)"),
        ({"time": SCORE}, "time is missing in 2 rows"),
        ({"time": TIME[1:]}, "event has 8 rows but time has 7"),
        ({"time": "days"}, "time must be one column"),
        ({"time": DURATION}, r"ambiguous.*timedelta\(days=10\)"),
        ({"time": DURATION + np.datetime64("2020-01-01")}, "holds dates"),
        ({"time": pl.Series(TIME).cast(pl.Date)}, "holds dates"),
        ({"time": EVENT, "event": TIME}, "swapped"),
        ({"time": EVENT == 1, "event": DURATION}, "swapped"),
        ({"event": EVENT + 1}, r"R's survival package.*status == 2"),
        ({"event": 2 * EVENT + COMPETING}, r"competing_event=\(status == 1\)"),
        ({"event": np.where(EVENT, "relapse", "transplant")}, "ambiguous"),
        ({"event": np.where(EVENT, "dead", "yes")}, "ambiguous"),
        ({"event": [None, *EVENT[1:]]}, "event is missing in 1 row"),
        ({"event": 0 * EVENT}, "has no events: event is false"),
        ({"competing_event": EVENT}, "both true in 3 rows"),
        ({"horizon": 3}, "no events before horizon=3.*from 3 to 14"),
        ({"horizon": 11}, "arm 'a' ends at 10. The largest usable horizon is 10;"),
        ({"horizon": timedelta(10)}, "holds no timedeltas"),
        ({"horizon": 0}, "horizon must be a positive"),
        ({"horizon": np.inf}, "horizon must be a positive"),
        ({"horizon": "5 years"}, "horizon must be a positive"),
        ({"estimand": "hazard_ratio"}, "estimand must be one of"),
        ({"censoring_model": Ridge()}, "censoring_model must be None, 'kaplan_meier'"),
        ({"event_model": LogisticRegression}, "event_model must be"),
    ],
)
def test_make_target_rejects_invalid_survival_outcome(options, message):
    with pytest.raises(ValueError, match=message):
        make_survival_target(**options)


@pytest.mark.parametrize(
    "event",
    [1 - pd.Series(1 - EVENT, name="CNSR"), ~pl.Series("is_censored", EVENT == 0)],
)
def test_make_target_warns_about_inverted_censoring_column(event):
    with pytest.warns(UserWarning, match="3 of 8 rows.*suggests the opposite") as log:
        y = make_survival_target(event=event)
    assert log[0].filename == __file__
    assert_array_equal(y["outcome"], make_survival_target()["outcome"])


def test_make_target_accepts_horizon_after_last_events():
    y = make_survival_target(event=[1, 0, 1, 1, 0, 1, 0, 0], horizon=20)
    assert_array_equal(y["outcome"], [3, NAN, 10, 10, NAN, 14, NAN, NAN])


def test_make_target_names_largest_horizon_with_enough_uncensored_subjects():
    time = np.tile(np.arange(1, 251) * 2 / 3, 2)
    arm, event = np.repeat([0, 1], 250), time < 1

    def make_y(horizon):
        outcome = SurvivalOutcome(time, event, horizon=horizon)
        return make_target(outcome, arm, propensity="randomized")

    # After the 248th time, 2 of 249 remain uncensored.
    with pytest.raises(ValueError, match=r"under 1%.*usable horizon is 165.333;"):
        make_y(165.334)
    assert len(make_y(165.333)) == 500


def test_make_target_ignores_follow_up_of_zero_weight_rows():
    outcome = SurvivalOutcome(TIME, EVENT, horizon=10)
    with pytest.raises(ValueError, match="largest usable horizon is 5;"):
        make_missing_target(outcome, sample_weight=TIME != 10)


def test_compare_rules_rejects_subset_without_follow_up_to_horizon():
    y = make_survival_target()[TIME != 10]
    with pytest.raises(ValueError, match="largest usable horizon is 5;"):
        compare_rules(np.eye(len(y)), y)


def test_make_target_stores_clones_of_nuisance_models():
    model = LogisticRegression(C=3)
    y = make_survival_target(censoring_model=model, event_model="kaplan_meier")
    model.set_params(C=5)
    mechanism = TreatmentData.from_target(y).mechanism
    assert (mechanism.censoring_model.C, mechanism.event_model) == (3, "kaplan_meier")


@pytest.mark.parametrize(
    "outcome",
    [
        SCORE,
        pd.Series(SCORE, dtype="Int64"),
        pd.Series(SCORE, dtype="category"),
        pl.Series(SCORE, nan_to_null=True).fill_nan(None),
        pa.array(SCORE, from_pandas=True),
        np.ma.masked_invalid(SCORE),
    ],
)
def test_make_target_keeps_rows_with_missing_outcome(outcome):
    data = TreatmentData.from_target(make_missing_target(outcome))
    assert_array_equal(data.outcome, SCORE)
    assert_array_equal(data.observation["status"], ~np.isnan(SCORE))
    assert data.mechanism == Missingness()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "raise"}, 'missing in 2 rows.*missing="at_random"'),
        ({"missing": "drop"}, "missing must be one of"),
        ({"missingness_model": "kaplan_meier"}, "must be None or a scikit-learn"),
        ({"missing": "raise", "missingness_model": LogisticRegression()}, "requires"),
        ({"outcome": [NAN] * 8}, "missing in all 8 rows"),
        ({"outcome": [*SCORE[:7], np.inf]}, r"infinite in 1 row \(position 7\)"),
        ({"outcome": [np.inf, *SCORE[1:]]}, r"infinite in 1 row \(position 0\)"),
        ({"outcome": [1, 2, 3, 4] + [NAN] * 4}, "every row of the arms 'b'"),
        ({"sample_weight": [0, 1, 0, 0, 1, 1, 1, 1]}, "every row of the arms 'a'"),
        ({"strata": list("uvuuuuvu")}, "every row of the strata 'v'"),
    ],
)
def test_make_target_rejects_invalid_missing_outcome(options, message):
    with pytest.raises(ValueError, match=message):
        make_missing_target(**options)


@pytest.mark.parametrize("make_column", [list, pl.Series, pd.array, pa.array])
def test_make_target_keeps_rows_with_missing_boolean_outcome(make_column):
    outcome = make_column([True, None, False, True] * 2)
    outcome = pd.Series(outcome) if make_column is pd.array else outcome
    assert_array_equal(make_missing_target(outcome)["outcome"], [1, NAN, 0, 1] * 2)


def test_make_target_leaves_complete_outcome_unchanged_under_at_random():
    expected = make_missing_target(TIME, missing="raise")
    assert_array_equal(make_missing_target(TIME), expected)


def test_select_outcome_keeps_only_its_observation_records():
    death = SurvivalOutcome(TIME, EVENT, horizon=10)
    y = make_missing_target({"death": death, "score": SCORE, "cost": TIME})
    assert y.dtype["observation"].names == ("death", "score")
    assert select_outcome(y, "score").dtype["observation"].names == ("score",)
    assert "observation" not in select_outcome(y, "cost").dtype.names
    assert "observation" not in replace_outcome(y, TIME * 1.0, "death").dtype.names


@pytest.mark.parametrize(
    "options", [{"horizon": 9}, {"horizon": 10, "estimand": "survival_probability"}]
)
def test_from_target_rejects_concatenated_estimands(options):
    first, same, other = (
        make_missing_target({"death": SurvivalOutcome(TIME, EVENT, **each)})
        for each in [{"horizon": 10}, {"horizon": 10}, options]
    )
    assert len(TreatmentData.from_target(np.concatenate([first, same]))) == 16
    with pytest.raises(ValueError, match="differ in horizon, estimand"):
        TreatmentData.from_target(np.concatenate([first, other]))


def test_make_stage_target_rejects_incomplete_outcomes():
    censored = SurvivalOutcome(TIME, EVENT, horizon=10)
    for column, outcome, message in [
        (censored, "score", "does not support a censored outcome"),
        (TIME, censored, "does not support a censored outcome"),
        (SCORE, "score", "missing in 2 rows.*Only make_target"),
    ]:
        data, stages = {"arm": ARM, "score": column}, [Stage("arm", outcome=outcome)]
        with pytest.raises(ValueError, match=message):
            make_stage_target(data, stages, propensity="randomized")
