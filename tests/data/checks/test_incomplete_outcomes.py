"""The leakage, repeated-row and group checks on censored and missing outcomes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skitr import CompositeOutcome, SurvivalOutcome, make_target
from skitr.data.checks.divided_groups import (
    WithinGroupScore,
    flag_divided_groups,
    get_row_keys,
)
from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.repeated_rows import group_repeated_rows

N_ROWS = 200
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"age": RNG.normal(size=N_ROWS), "site": RNG.choice(["u", "v"], N_ROWS)}
)
ARM, STATUS = RNG.integers(2, size=N_ROWS), RNG.integers(3, size=N_ROWS)
DAYS = np.minimum(RNG.exponential(600, N_ROWS).round(), 1000)
SCORE = pd.Series(RNG.normal(size=N_ROWS), name="score").mask(STATUS == 0)
DEATH = SurvivalOutcome(DAYS, STATUS == 1, competing_event=STATUS == 2, horizon=500)


def make_y(outcome=DEATH, arm=ARM, **options):
    options |= {"propensity": "randomized", "missing": "at_random"}
    return make_target(outcome, arm, **options)


@pytest.mark.parametrize(
    ("column", "role"),
    [
        (DAYS, "is the time"),
        ((DAYS / 365.25).round(1), "is the time"),
        (-np.log1p(DAYS), "is the time"),
        (pd.to_timedelta(DAYS, unit="D"), "is the time"),
        (STATUS == 1, "determines the event"),
        (np.where(STATUS == 1, "dead", None), "determines the event"),
        (np.where(STATUS == 1, DAYS, np.nan), "determines the event"),
        (1 + (STATUS == 2), "determines the competing event"),
        (STATUS == 0, "determines the censoring"),
        (STATUS, "determines the"),
    ],
)
def test_parse_training_target_rejects_time_or_status_in_X(column, role):
    with pytest.raises(ValueError, match=f"'leak' {role}.*drop.columns='leak'"):
        parse_training_target(make_y(), X.assign(leak=column))


def test_parse_training_target_names_all_leaks_in_polars_and_numpy():
    y = make_y(SurvivalOutcome(DAYS, STATUS == 1, horizon=500))
    table = pl.DataFrame({"age": X["age"].to_numpy(), "days": DAYS, "status": STATUS})
    with pytest.raises(ValueError, match=r"X.drop\(\['days', 'status'\]\)"):
        parse_training_target(y, table)
    with pytest.raises(ValueError, match=r"np.delete\(X, \[1, 2\], axis=1\)"):
        parse_training_target(y, table.to_numpy())


def test_parse_training_target_accepts_strong_predictors():
    is_flipped = np.arange(N_ROWS) > N_ROWS - 3
    predictors = X.assign(
        prognosis=DAYS + 20 * X["age"],
        marker=(STATUS == 1) ^ is_flipped,
        rare=DAYS.min() == DAYS,
        identifier=np.arange(N_ROWS).astype(str),
    )
    assert len(parse_training_target(make_y(), predictors)) == N_ROWS


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"copy": SCORE}, "'copy' of X is the outcome"),
        ({"imputed": SCORE.fillna(0)}, "'imputed' of X is the outcome"),
        ({"score": 2 * SCORE.fillna(0)}, "computed from column 'score'"),
        ({"r": SCORE.notna()}, "'r' of X determines whether 'score' is missing"),
    ],
)
def test_parse_training_target_rejects_missing_outcome_in_X(columns, message):
    with pytest.raises(ValueError, match=message):
        parse_training_target(make_y(SCORE), X.assign(**columns))


def test_parse_training_target_accepts_small_site_with_all_missing_outcomes():
    is_small = np.arange(N_ROWS) < 9
    y = make_y(np.where(is_small, np.nan, DAYS))
    assert len(parse_training_target(y, X.assign(small_site=is_small))) == N_ROWS


def test_composite_rejects_time_of_any_outcome_in_X():
    y = make_y({"score": SCORE, "death": DEATH})
    with pytest.raises(ValueError, match="'days' is the time"):
        CompositeOutcome().fit(X.assign(days=DAYS), y)


@pytest.mark.parametrize("outcome", [DEATH, SCORE, {"a": DEATH, "b": SCORE}])
def test_group_repeated_rows_groups_copies_with_incomplete_outcome(outcome):
    rows = np.r_[:N_ROWS, :50]
    y = group_repeated_rows(X.iloc[rows], make_y(outcome)[rows])
    np.testing.assert_array_equal(y["group"], rows)


def test_group_repeated_rows_distinguishes_times_after_horizon():
    # Each subject has a twin, with the same outcome at the horizon but a later time.
    time = np.r_[DAYS, np.where(DAYS > 20, DAYS + 0.5, DAYS + 30)]
    outcome = SurvivalOutcome(time, np.ones(2 * N_ROWS), horizon=20)
    y = make_y(outcome, np.tile(ARM, 2))
    assert group_repeated_rows(pd.concat([X, X]), y) is y


def test_group_repeated_rows_ignores_ties_at_closing_date_of_site():
    site, arm = np.arange(N_ROWS) // 20, np.r_[[0] * 20, ARM[20:]]
    time = np.where(site == 0, 700, np.linspace(1, 999, N_ROWS))
    y = make_y(SurvivalOutcome(time, site > 0, horizon=500), arm)
    assert group_repeated_rows(site[:, None], y) is y


def test_flag_divided_groups_matches_rows_with_unobserved_outcome():
    y = make_y(groups=np.arange(N_ROWS) % 20)
    rule = SimpleNamespace(_training_keys=get_row_keys(y[:100]))
    unobserved = np.flatnonzero(np.isnan(y["outcome"]))
    seen, unseen = y[unobserved[unobserved < 100]], y[unobserved[unobserved >= 100]]
    assert not isinstance(flag_divided_groups(1.0, rule, seen), WithinGroupScore)
    assert isinstance(flag_divided_groups(1.0, rule, unseen), WithinGroupScore)
