import numpy as np
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import QLearner, SuperLearnerClassifier, estimate_propensity, make_target
from skitr.utils.class_weights import remove_class_weights

rng = np.random.default_rng(0)
X, ARM = rng.normal(size=(900, 2)), np.arange(900) % 3
VISIT = (rng.random(900) < np.array([0.185, 0.107, 0.152])[ARM]).astype(int)
TARGET = make_target(VISIT, ARM, propensity="randomized")
BALANCED = LogisticRegression(class_weight="balanced")
BOOSTER = {"n_estimators": 15, "num_leaves": 2, "verbose": -1, "n_jobs": 1}
MODELS = {
    "balanced": BALANCED,
    "dict": LogisticRegression(class_weight={0: 1, 1: 6}),
    "is_unbalance": LGBMClassifier(is_unbalance=True, **BOOSTER),
    "scale_pos_weight": LGBMClassifier(scale_pos_weight=6, **BOOSTER),
    "priors": GaussianNB(priors=[0.5, 0.5]),
    "pipeline": make_pipeline(StandardScaler(), BALANCED),
    "grid": GridSearchCV(LogisticRegression(), {"class_weight": ["balanced"]}, cv=2),
    "grid_step": GridSearchCV(Pipeline([("m", GaussianNB())]), {"m": [BALANCED]}, cv=2),
    "bagging": BaggingClassifier(BALANCED, 3),
    "voting": VotingClassifier([("logit", BALANCED)], voting="soft"),
    "stacking": StackingClassifier([("nb", GaussianNB())], BALANCED, cv=2),
    "super_learner": SuperLearnerClassifier(
        [("logit", LogisticRegression(class_weight={0: 1, 1: 6}))], cv=2
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_class_weights_do_not_bias_outcomes_or_propensities(name):
    model, original = MODELS[name], repr(MODELS[name])
    means = QLearner(model).fit(X, TARGET).predict_outcomes(X).mean(axis=0)
    assert_allclose(means, np.bincount(ARM, VISIT) / 300, atol=0.025)
    propensity = estimate_propensity(X, VISIT, estimator=model)
    assert propensity[1].mean() == pytest.approx(VISIT.mean(), abs=0.02)
    assert repr(model) == original


@pytest.mark.parametrize("name", ["balanced", "is_unbalance", "grid"])
def test_class_weights_do_not_bias_super_learner_members(name):
    ensemble = SuperLearnerClassifier([("member", MODELS[name])], cv=2).fit(X, VISIT)
    mean = ensemble.predict_proba(X)[:, 1].mean()
    assert mean == pytest.approx(VISIT.mean(), abs=0.02)


def test_remove_class_weights_retains_weights_of_calibrated_classifier():
    calibrated = remove_class_weights(CalibratedClassifierCV(BALANCED))
    assert calibrated.estimator.class_weight == "balanced"


def test_remove_class_weights_rejects_frozen_weighted_model():
    frozen = FrozenEstimator(LogisticRegression(class_weight="balanced").fit(X, VISIT))
    with pytest.raises(ValueError, match="fitted with class_weight"):
        remove_class_weights(frozen)


def test_remove_class_weights_rejects_resampling_step():
    class UnderSampler(StandardScaler):
        sampling_strategy = "auto"

    with pytest.raises(ValueError, match="UnderSampler resamples"):
        remove_class_weights(make_pipeline(UnderSampler(), LogisticRegression()))
