import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline

from skitr import (
    DRLearner,
    QLearner,
    RLearner,
    SuperLearner,
    TableEncoder,
    XLearner,
    cross_val_effects,
    estimate_propensity,
    make_target,
)

rng = np.random.default_rng(0)
LEVELS = ["Boston, MA", "Boston: MA", "[other]"]
CITY, ARM = rng.choice(LEVELS, 240), np.arange(240) % 2
FRAME = pd.DataFrame({"x": rng.normal(size=240), "city": pd.Categorical(CITY)})
OUTCOME = (LEVELS[0] == CITY) * (2 * ARM - 1) + rng.normal(size=240) / 10
TARGET = make_target(OUTCOME, ARM, propensity="randomized")
PARAMS = {"n_estimators": 5, "min_data_per_group": 5, "verbose": -1, "n_jobs": 1}
REGRESSOR = lightgbm.LGBMRegressor(**PARAMS)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(LEVELS[::-1])])
def test_lightgbm_with_polars_categories_matches_pandas(dtype):
    table = pl.DataFrame({"x": FRAME["x"].to_numpy(), "city": CITY})
    table = table.cast({"city": dtype})
    expected = QLearner(REGRESSOR).fit(FRAME, TARGET).predict_outcomes(FRAME)
    rule = pickle.loads(pickle.dumps(QLearner(REGRESSOR).fit(table, TARGET)))
    assert_allclose(rule.predict_outcomes(table), expected)
    assert_allclose(rule.predict_outcomes(table[:1]), expected[:1])
    ensemble = SuperLearner([("booster", REGRESSOR)], cv=2)
    assert_allclose(
        ensemble.fit(table, OUTCOME).predict(table),
        ensemble.fit(FRAME, OUTCOME).predict(FRAME),
    )
    classifier = lightgbm.LGBMClassifier(**PARAMS)
    assert_allclose(
        estimate_propensity(table, ARM, estimator=classifier),
        estimate_propensity(FRAME, ARM, estimator=classifier),
    )
    assert type(REGRESSOR) is lightgbm.LGBMRegressor


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize(
    "rule",
    [
        make_pipeline(TableEncoder(), QLearner(REGRESSOR)),
        QLearner(make_pipeline(TableEncoder(), REGRESSOR), "interactions"),
    ],
)
def test_lightgbm_accepts_encoded_names_with_punctuation(rule, output):
    expected = rule.fit(FRAME, TARGET).decision_function(FRAME)
    with config_context(transform_output=output):
        assert_allclose(rule.fit(FRAME, TARGET).decision_function(FRAME), expected)


@pytest.mark.parametrize("structure", ["per_arm", "interactions"])
def test_lightgbm_treats_text_as_native_categories(structure):
    text = FRAME.assign(city=CITY)
    rule = QLearner(REGRESSOR, structure).fit(text, TARGET)
    expected = QLearner(REGRESSOR, structure).fit(FRAME, TARGET).predict_outcomes(FRAME)
    assert_allclose(rule.predict_outcomes(text), expected)
    trees = rule.estimators_[0].booster_.trees_to_dataframe()
    assert "==" in set(trees["decision_type"])
    missing, unseen = (text[:1].assign(city=city) for city in (np.nan, "Paris"))
    assert_allclose(rule.predict_outcomes(missing), rule.predict_outcomes(unseen))


def test_lightgbm_rejects_numbers_stored_as_text():
    with pytest.raises(ValueError, match="'x' of X holds numbers or dates as text"):
        QLearner(REGRESSOR).fit(FRAME.astype({"x": str}), TARGET)


@pytest.fixture
def recorded_fits(monkeypatch):
    """The arguments of each call to LightGBM's own fit."""
    fits, fit = [], lightgbm.LGBMModel.fit

    def record_fit(self, X, y, **options):
        fits.append({"X": X, "y": y} | options)
        return fit(self, X, y, **options)

    monkeypatch.setattr(lightgbm.LGBMModel, "fit", record_fit)
    return fits


EARLY_STOPPING = PARAMS | {"n_estimators": 500, "early_stopping_rounds": 2}
STOPPED = lightgbm.LGBMRegressor(
    **EARLY_STOPPING, learning_rate=0.5, min_child_samples=3
)


@pytest.mark.parametrize(
    "estimator",
    [
        STOPPED,
        make_pipeline("passthrough", STOPPED),
        GridSearchCV(STOPPED, {"num_leaves": [4]}, cv=2),
        SuperLearner([("booster", STOPPED)], cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_early_stopping_validates_on_whole_groups_with_weights(
    estimator, recorded_fits
):
    groups, weights = np.arange(240) // 6, 1 + np.arange(240) / 240
    y = make_target(
        OUTCOME, ARM, propensity="randomized", groups=groups, sample_weight=weights
    )
    QLearner(estimator).fit(FRAME, y)
    assert recorded_fits
    for fit in recorded_fits:
        train, validation = fit["X"].index, fit["eval_X"].index
        assert not set(groups[train]) & set(groups[validation])
        assert 0.15 < len(validation) / (len(train) + len(validation)) < 0.25
        assert len({*ARM[train], *ARM[validation]}) == 1
        assert_allclose(fit["eval_y"], OUTCOME[validation])
        assert_allclose(fit["sample_weight"], weights[train])
        assert_allclose(fit["eval_sample_weight"][0], weights[validation])


@pytest.mark.parametrize("learner", [QLearner, DRLearner, RLearner, XLearner])
def test_early_stopping_uses_only_training_rows_of_each_fold(learner, recorded_fits):
    groups, X = np.arange(240) // 4, FRAME.assign(city=CITY)
    y = make_target(OUTCOME, ARM, propensity="randomized", groups=groups)
    options = {} if learner is QLearner else {"outcome_model": STOPPED}
    options |= {"cv": 2} if learner in (DRLearner, RLearner) else {}
    is_late = groups >= 30
    cv = list(PredefinedSplit(1 * is_late).split())
    effects = cross_val_effects(learner(STOPPED, **options), X, y, reference=0, cv=cv)
    assert np.corrcoef(effects[:, 1], LEVELS[0] == CITY)[0, 1] > 0.5
    for fit in recorded_fits:
        train, validation = fit["X"].index, fit["eval_X"].index
        assert len({*is_late[train], *is_late[validation]}) == 1
        assert not set(groups[train]) & set(groups[validation])
        assert fit["X"]["city"].dtype == "category"


@pytest.mark.parametrize("n_events", [1, 40])
def test_early_stopping_of_classifier_stops_on_noise(n_events):
    outcome = np.zeros(240)
    outcome[np.random.default_rng(1).permutation(240)[:n_events]] = 1
    y = make_target(outcome, ARM, propensity="randomized")
    classifier = lightgbm.LGBMClassifier(**PARAMS, n_iter_no_change=2)
    rule = QLearner(classifier.set_params(n_estimators=500), "joint").fit(FRAME, y)
    assert 0 < rule.estimators_[0].best_iteration_ < 50
    assert rule.estimators_[0].classes_.tolist() == [0, 1]


def test_early_stopping_rejects_too_few_groups():
    y = make_target(OUTCOME, ARM, propensity="randomized", groups=np.arange(240) % 6)
    with pytest.raises(ValueError, match="at least 4 groups in each fit; got 3"):
        QLearner(STOPPED).fit(FRAME, y)
