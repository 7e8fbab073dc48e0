import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from skitr import SurvivalOutcome, TreatmentData, make_target
from skitr.data.outcomes.observation import (
    CENSORED,
    COMPETING_EVENT,
    EVENT,
    Censoring,
    Missingness,
    make_observation_records,
)
from skitr.preprocessing.pseudo_outcomes import hazards
from skitr.preprocessing.pseudo_outcomes.missingness import MissingnessTransformation
from skitr.preprocessing.pseudo_outcomes.model import PseudoOutcomeModel

HORIZON = 12.0
ESTIMANDS = ["rmst", "survival_probability"]
KAPLAN_MEIER = {"censoring_model": "kaplan_meier", "event_model": "kaplan_meier"}


def compute_outcome(time, status, estimand="rmst"):
    has_event = (status == EVENT) & (time <= HORIZON)
    if estimand == "rmst":
        return np.where(has_event, time, HORIZON)
    return 1.0 - has_event


def make_data(outcome, arm, observation):
    """Bypass make_target's checks, which a training fold need not pass."""
    arms, arm = np.unique(arm, return_inverse=True)
    return TreatmentData(
        outcome=outcome,
        outcome_name="outcome",
        sign=1.0,
        propensity=np.full(len(arm), 0.5),
        groups=None,
        arms=arms,
        arm=arm,
        observation=observation,
    )


def make_censored_data(time, status, arm, estimand="rmst", **models):
    outcome = compute_outcome(time, status, estimand)
    outcome[(status == CENSORED) & (time < HORIZON)] = np.nan
    mechanism = Censoring(HORIZON, estimand, COMPETING_EVENT in status, **models)
    return make_data(outcome, arm, make_observation_records(time, status, mechanism))


def make_missing_data(outcome, is_observed, arm, model=None):
    records = make_observation_records(0, is_observed * 1, Missingness(model))
    return make_data(np.where(is_observed, outcome, np.nan), arm, records)


def simulate_trial(row_count, *, is_discrete=False, competing_share=0.0, shape=None):
    """Return X, (time, status, arm) and the uncensored RMST outcome.

    Both hazards rise with a function of X[:, 0], so censoring is informative.
    """
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(row_count, 4)), np.arange(row_count) % 2
    risk = X[:, 0] if shape is None else shape(X)
    event_time = rng.exponential(12 * np.exp(0.4 * arm - 0.9 * risk))
    censoring_time = rng.exponential(20 * np.exp(-0.3 * arm - 0.7 * risk))
    if is_discrete:
        event_time, censoring_time = np.floor(event_time), np.floor(censoring_time)
    is_competing = rng.uniform(size=row_count) < competing_share
    cause = np.where(is_competing, COMPETING_EVENT, EVENT)
    # Follow-up ends exactly at the horizon.
    time = np.minimum(event_time, censoring_time).clip(max=HORIZON)
    status = np.where(event_time <= time, cause, CENSORED)
    return X, (time, status, arm), compute_outcome(event_time, cause)


def fit_and_transform(X, data):
    return PseudoOutcomeModel(0).fit(X, data).transform(X, data)[0]


def estimate_aalen_johansen(time, status, estimand, weight, start=-1):
    """Return E[Y | T > start]; without competing events, this is Kaplan-Meier's."""
    survival, loss = 1.0, 0.0
    for t in np.unique(time[(time > start) & (time <= HORIZON)]):
        hazard = weight * (time == t) / weight[time >= t].sum()
        size = HORIZON - t if estimand == "rmst" else 1
        loss += survival * hazard[status == EVENT].sum() * size
        survival *= 1 - hazard[status != CENSORED].sum()
    return (HORIZON if estimand == "rmst" else 1) - loss


def compute_brute_force_pseudo_outcomes(time, status, estimand):
    """Sum the IPCW term and the censoring martingale of one arm, time by time."""
    outcome, weight = compute_outcome(time, status, estimand), np.ones(len(time))
    is_censored = (status == CENSORED) & (time < HORIZON)
    result, uncensored_probability = np.zeros(len(time)), 1.0
    for t in np.unique(time):
        result += (time == t) * ~is_censored * outcome / uncensored_probability
        if t < HORIZON:
            jumps = is_censored & (time == t)
            at_risk = jumps | (time > t)
            hazard = jumps.sum() / at_risk.sum()
            uncensored_probability *= 1 - hazard
            expected = estimate_aalen_johansen(time, status, estimand, weight, t)
            result += expected / uncensored_probability * (jumps - at_risk * hazard)
    return result


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("competing_share", [0, 0.3])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_transform_equals_brute_force(estimand, competing_share, is_discrete):
    X, (time, status, arm), _ = simulate_trial(
        120, is_discrete=is_discrete, competing_share=competing_share
    )
    data = make_censored_data(time, status, arm, estimand, **KAPLAN_MEIER)
    result = fit_and_transform(X, data)
    for rows in (arm == 0, arm == 1):
        expected = compute_brute_force_pseudo_outcomes(
            time[rows], status[rows], estimand
        )
        assert_allclose(result[rows], expected, atol=1e-10)


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("competing_share", [0, 0.3])
def test_weighted_mean_equals_aalen_johansen_on_a_rounded_grid(
    estimand, competing_share
):
    X, (time, status, arm), _ = simulate_trial(1_000, competing_share=competing_share)
    weight = 1_000 * np.exp(X[:, 0] / 2)
    data = make_censored_data(time, status, arm, estimand, **KAPLAN_MEIER)
    result = fit_and_transform(X, replace(data, sample_weight=weight))
    for rows in (arm == 0, arm == 1):
        expected = estimate_aalen_johansen(
            time[rows], status[rows], estimand, weight[rows]
        )
        std_error = result[rows].std() / rows.sum() ** 0.5
        mean = np.average(result[rows], weights=weight[rows])
        assert mean == pytest.approx(expected, abs=0.05 * std_error)


def test_dummy_classifiers_equal_kaplan_meier_per_arm():
    X, records, _ = simulate_trial(300, competing_share=0.2)
    models = dict.fromkeys(KAPLAN_MEIER, DummyClassifier())
    assert_allclose(
        fit_and_transform(X, make_censored_data(*records, **models)),
        fit_and_transform(X, make_censored_data(*records, **KAPLAN_MEIER)),
    )


@pytest.mark.parametrize("name", list(KAPLAN_MEIER))
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (None, {}),
        (None, {"is_discrete": True, "competing_share": 0.3}),
        (None, {"shape": lambda X: 2 * np.abs(X[:, 0]) - 1.6}),
        (LogisticRegression(), {}),
    ],
)
def test_one_correct_hazard_removes_the_bias_of_kaplan_meier(name, model, options):
    X, records, outcome = simulate_trial(8_000, **options)
    bias, corrected_bias = (
        np.mean(fit_and_transform(X, make_censored_data(*records, **models)) - outcome)
        for models in (KAPLAN_MEIER, KAPLAN_MEIER | {name: model})
    )
    assert bias > 0.15
    assert abs(corrected_bias) < bias / 3


def test_strata_remove_the_bias_of_kaplan_meier():
    X, records, outcome = simulate_trial(6_000)
    data = make_censored_data(*records)
    strata = 7 * (X[:, 0].argsort().argsort() // 60)
    bias = np.mean(fit_and_transform(X[:, 1:], data) - outcome)
    result = fit_and_transform(X[:, 1:], replace(data, strata=strata))
    assert abs(np.mean(result - outcome)) < bias / 4


def test_uninformative_covariates_are_shrunk_to_kaplan_meier():
    X, records, _ = simulate_trial(600)
    noise = np.random.default_rng(1).normal(size=(len(X), 20))
    expected = fit_and_transform(noise, make_censored_data(*records, **KAPLAN_MEIER))
    result = fit_and_transform(noise, make_censored_data(*records))
    assert np.std(result - expected) < 0.1 * expected.std()


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_transform_returns_the_outcome_without_censoring(estimand):
    rng = np.random.default_rng(0)
    X, time = rng.normal(size=(80, 2)), rng.exponential(10, 80)
    outcome = SurvivalOutcome(time, time < 15, horizon=HORIZON, estimand=estimand)
    y = make_target(outcome, np.arange(80) % 2, propensity="randomized")
    result = fit_and_transform(X, TreatmentData.from_target(y))
    assert_array_equal(result, compute_outcome(time, EVENT, estimand))


@pytest.mark.parametrize("model", [None, DecisionTreeClassifier(max_features=1)])
def test_transform_of_a_row_depends_only_on_that_row(model, monkeypatch):
    X, (time, status, arm), _ = simulate_trial(200)
    models, strata = dict.fromkeys(KAPLAN_MEIER, model), np.digitize(X[:, 0], [0, 1])
    data = replace(make_censored_data(time, status, arm, **models), strata=strata)
    expected = fit_and_transform(X, data)
    monkeypatch.setattr(hazards, "BATCH_SIZE", 64)
    fitted = pickle.loads(pickle.dumps(PseudoOutcomeModel(0).fit(X, data)))
    for row in np.arange(10)[:, None]:
        single = make_censored_data(time[row], status[row], arm[row])
        result, _ = fitted.transform(X[row], replace(single, strata=strata[row]))
        assert_allclose(result, expected[row])


def test_transform_pools_the_arms_for_an_unseen_arm_and_stratum():
    X, (time, status, arm), _ = simulate_trial(100, is_discrete=True)
    data = make_censored_data(time, status, arm, **KAPLAN_MEIER)
    unseen = replace(make_censored_data(time, status, 0 * arm + 5), strata=arm)
    result, _ = PseudoOutcomeModel(0).fit(X, data).transform(X, unseen)
    assert_allclose(result, compute_brute_force_pseudo_outcomes(time, status, "rmst"))


@pytest.mark.parametrize("is_censored", [False, True])
def test_fit_ignores_the_scale_of_weights(is_censored):
    X, (time, status, arm), outcome = simulate_trial(300)
    data = make_missing_data(outcome, status == EVENT, arm)
    data = make_censored_data(time, status, arm) if is_censored else data
    weights = 1.0 + np.arange(300) % 3
    assert_allclose(
        fit_and_transform(X, replace(data, sample_weight=weights)),
        fit_and_transform(X, replace(data, sample_weight=1e6 * weights)),
    )


@pytest.mark.parametrize("model", [None, "kaplan_meier", LogisticRegression()])
@pytest.mark.parametrize(
    "select_rows",
    [
        lambda time, status, arm: np.arange(len(arm)) < 1,
        lambda time, status, arm: np.arange(len(arm)) < 20,
        lambda time, status, arm: (arm == 0) | (status == CENSORED),
        lambda time, status, arm: (arm == 0) | (status == EVENT),
        lambda time, status, arm: status == CENSORED,
        lambda time, status, arm: time < 9,
        lambda time, status, arm: arm == 1,
    ],
)
def test_transform_is_bounded_after_a_degenerate_training_fold(model, select_rows):
    X, records, _ = simulate_trial(80, competing_share=0.2)
    X = np.hstack([X, np.random.default_rng(1).normal(size=(80, 100))])
    data = make_censored_data(*records, **dict.fromkeys(KAPLAN_MEIER, model))
    rows = select_rows(*records)
    result, _ = PseudoOutcomeModel(0).fit(X[rows], data.take(rows)).transform(X, data)
    assert np.abs(result).max() <= 20 * HORIZON


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pd.DataFrame(
            {"x": X[:, 0], "text": np.where(X[:, 1] > 0, "a", None)}
        ),
        lambda X: np.where(X[:, 1:2] > 1.5, np.nan, X),
        sparse.csr_array,
    ],
)
def test_fit_uses_raw_tables(convert):
    X, records, _ = simulate_trial(300)
    data = make_censored_data(*records)
    expected = fit_and_transform(X, data)
    error = np.std(fit_and_transform(convert(X), data) - expected)
    assert error < np.std(fit_and_transform(0 * X, data) - expected) / 2


@pytest.mark.parametrize("X", [np.ones((100, 1)), np.full((100, 2), np.nan)])
def test_fit_without_usable_covariates_equals_kaplan_meier(X):
    _, records, _ = simulate_trial(100)
    expected = fit_and_transform(X, make_censored_data(*records, **KAPLAN_MEIER))
    assert_allclose(fit_and_transform(X, make_censored_data(*records)), expected)


def simulate_missing_outcomes(row_count):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(row_count, 3)), np.arange(row_count) % 2
    outcome = 100 + 2 * X[:, 0] + arm + rng.normal(size=row_count)
    return X, outcome, rng.uniform(size=row_count) < expit(0.8 * X[:, 0] + arm), arm


def override_outcome_model(monkeypatch, predictions):
    monkeypatch.setattr(
        MissingnessTransformation, "_predict_outcome", lambda *_: predictions
    )


def test_missing_outcome_equals_the_formula_with_each_arms_observed_share(monkeypatch):
    X, outcome, is_observed, arm = simulate_missing_outcomes(100)
    data = make_missing_data(outcome, is_observed, arm, DummyClassifier())
    predictions = 100 + X[:, 0]
    override_outcome_model(monkeypatch, predictions)
    share = np.array([is_observed[arm == index].mean() for index in (0, 1)])[arm]
    assert_allclose(
        fit_and_transform(X, data),
        predictions + is_observed * (outcome - predictions) / share,
    )


@pytest.mark.parametrize(
    ("model", "constant_prediction"),
    [(DummyClassifier(), None), (None, 100.0), (LogisticRegression(), 100.0)],
)
def test_one_correct_model_removes_the_complete_case_bias(
    model, constant_prediction, monkeypatch
):
    X, outcome, is_observed, arm = simulate_missing_outcomes(6_000)
    data = make_missing_data(outcome, is_observed, arm, model)
    if constant_prediction is not None:
        override_outcome_model(monkeypatch, constant_prediction)
    result = fit_and_transform(X, data)
    assert outcome[is_observed].mean() - outcome.mean() > 0.5
    assert result.mean() == pytest.approx(outcome.mean(), abs=0.08)


def test_fit_raises_if_every_outcome_is_missing():
    X, outcome, is_observed, arm = simulate_missing_outcomes(10)
    with pytest.raises(ValueError, match="missing in all 10 training rows"):
        PseudoOutcomeModel(0).fit(
            X, make_missing_data(outcome, is_observed & False, arm)
        )
