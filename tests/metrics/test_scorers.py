import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    FixedRule,
    QLearner,
    SurvivalOutcome,
    make_target,
    predict_effects,
)
from skitr.metrics import (
    auuc_score,
    effect_scorer,
    make_uplift_scorer,
    outcome_scorer,
    qini_score,
    uplift_at_k,
)

QINI_SCORER = make_uplift_scorer("qini", reference=0)
SCORERS = [outcome_scorer, effect_scorer, QINI_SCORER]
RNG = np.random.default_rng(0)
X, ARM = RNG.normal(size=(600, 2)), RNG.permutation(600) % 3
EFFECTS = np.outer(X[:, 0], [0, 1, -2])
OUTCOME = 10 + X[:, 1] + EFFECTS[np.arange(600), ARM] + 0.3 * RNG.normal(size=600)


def make_trial_target(outcome=OUTCOME, **options):
    return make_target(outcome, ARM, propensity="randomized", **options)


def fit_linear_rule(y):
    return QLearner(LinearRegression()).fit(X[:300], y[:300])


def test_outcome_scorer_equals_weighted_mean_squared_error():
    weights = np.arange(600) % 4
    y = make_trial_target(sample_weight=weights, min_benefit={1: 3})
    rule = fit_linear_rule(y)
    predicted = rule.predict_outcomes(X)[np.arange(600), ARM]
    expected = mean_squared_error(OUTCOME, predicted, sample_weight=weights)
    assert outcome_scorer(rule, X, y) == pytest.approx(-expected)


def test_effect_scorer_differences_estimate_differences_in_pehe():
    y = make_trial_target()
    rules = fit_linear_rule(y), QLearner(DummyRegressor()).fit(X[:300], y[:300])
    pairs, losses = [(0, 1), (0, 2), (1, 2)], []
    for rule in rules:
        errors = (rule.predict_effects(X, reference=0) - EFFECTS)[300:]
        losses.append(np.mean([(errors[:, a] - errors[:, b]) ** 2 for a, b in pairs]))
    first, second = (effect_scorer(rule, X[300:], y[300:]) for rule in rules)
    assert first - second == pytest.approx(losses[1] - losses[0], rel=0.05)


def test_effect_scorer_of_one_row_centers_on_training_mean():
    y = make_trial_target()
    rule = fit_linear_rule(y)
    errors = -rule.predict_outcomes(X[-1:])[0]
    errors[ARM[-1]] += 3 * (OUTCOME[-1] - OUTCOME[:300].mean())
    expected = np.mean(np.square(errors - np.roll(errors, 1)))
    assert effect_scorer(rule, X[-1:], y[-1:]) == pytest.approx(-expected)


@pytest.mark.parametrize(
    ("metric", "function"),
    [("qini", qini_score), ("auuc", auuc_score), (partial(uplift_at_k, k=0.2),) * 2],
)
def test_uplift_scorer_ranks_by_net_benefit(metric, function):
    y = make_trial_target(lower_is_better=True, min_benefit={2: 0.5})
    rule = fit_linear_rule(y)
    benefits = -rule.predict_effects(X, reference=0) - [0, 0, 0.5]
    score = make_uplift_scorer(metric, reference=0)(rule, X, y)
    assert score == pytest.approx(function(y, benefits, reference=0))
    assert score > 0


def test_scorers_select_unshrunk_candidate_through_pipeline():
    scoring = dict(
        zip(
            ["outcome", "effect", "qini"],
            pickle.loads(pickle.dumps(SCORERS)),
            strict=True,
        )
    )
    pipeline = make_pipeline(StandardScaler(), QLearner(Ridge()))
    grid = {"qlearner__estimator": [DummyRegressor(), Ridge()]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=ArmKFold(2), refit=False)
    results = search.fit(X, make_trial_target()).cv_results_
    for name in scoring:
        assert results[f"rank_test_{name}"].tolist() == [2, 1]


def test_scorers_complete_censored_outcomes_with_training_models():
    censoring_time = np.random.default_rng(1).uniform(5, 30, 600)
    time, event = np.minimum(OUTCOME, censoring_time), censoring_time >= OUTCOME
    y = make_trial_target(SurvivalOutcome(time, event, horizon=12))
    rules = fit_linear_rule(y), QLearner(DummyRegressor()).fit(X[:300], y[:300])
    for scorer in [*SCORERS, make_uplift_scorer(uplift_at_k, reference=0)]:
        linear, constant = (scorer(rule, X[300:], y[300:]) for rule in rules)
        assert linear > constant


def test_scorer_receives_routed_sample_weight():
    weights, options = (
        1 + np.arange(600) % 4,
        {"scoring": outcome_scorer, "cv": ArmKFold(2)},
    )
    rule, y = QLearner(Ridge()), make_trial_target(sample_weight=weights)
    expected = cross_val_score(rule, X, y, **options)
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"sample_weight": weights}
        actual = cross_val_score(rule, X, make_trial_target(), params=params, **options)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rule", "scorer", "message"),
    [
        (FixedRule(), outcome_scorer, "requires a rule that predicts outcomes"),
        (FixedRule(), effect_scorer, "requires a rule that predicts effects"),
        (QLearner(Ridge()), make_uplift_scorer("auuc", reference=7), "one of the arms"),
    ],
)
def test_search_raises_for_invalid_scorer_arguments(rule, scorer, message):
    with pytest.raises(ValueError, match=message):
        GridSearchCV(rule, {}, scoring=scorer, cv=ArmKFold(2)).fit(
            X, make_trial_target()
        )


def test_make_uplift_scorer_rejects_unknown_metric():
    with pytest.raises(ValueError, match="must be one of 'qini', 'auuc'; got 'auc'"):
        make_uplift_scorer("auc", reference=0)


def test_qini_score_of_fitted_rule_ranks_by_net_benefit():
    weights = np.arange(600) % 5
    y = make_trial_target(
        -OUTCOME, lower_is_better=True, min_benefit={1: 0.5}, sample_weight=weights
    )
    rule = make_pipeline(StandardScaler(), QLearner(LinearRegression())).fit(X, y)
    benefits = -predict_effects(rule, X, reference=0) - [0, 0.5, 0]
    expected = qini_score(y, benefits, reference=0)
    assert expected > 0
    assert qini_score(y, rule, X=X, reference=0) == pytest.approx(expected)
    with pytest.raises(ValueError, match="Pass them as X="):
        qini_score(y, rule, reference=0)
    with pytest.raises(TypeError, match="does not model the effects"):
        qini_score(y, FixedRule(0).fit(X, y), X=X, reference=0)


def test_effect_scorer_error_names_its_nuisance_model():
    table = pd.DataFrame({"x": X[:, 0], "id": [f"row_{k}" for k in range(600)]})
    y, selector = make_trial_target(), make_column_transformer(("passthrough", ["x"]))
    rule = make_pipeline(selector, QLearner(Ridge())).fit(table, y)
    with pytest.raises(ValueError, match="nuisance model of effect_scorer"):
        effect_scorer(rule, table, y)
