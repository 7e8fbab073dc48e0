"""The default propensity model: fast learners with calibrated probabilities."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler

from skitr.preprocessing.encoder import TableEncoder
from skitr.regressors.quantization import clip_extremes
from skitr.regressors.super_learner.estimators import SuperLearnerClassifier
from skitr.regressors.super_learner.library import BOOSTING_PARAMS
from skitr.utils.types import Estimator, FloatArray
lazy from skitr.regressors.super_learner.normalized_members import (
    NormalizedLGBMClassifier,
    make_logistic_regression,
)

_LARGE_SAMPLE_SIZE = 10_000


def make_default_classifier(n_rows: int, seed: int) -> SuperLearnerClassifier:
    """Return a super learner of the arm proportions, logistic models and boosting.

    Forests are excluded: they are slow, and their probabilities reach 0.
    """
    large = n_rows > _LARGE_SAMPLE_SIZE
    params: dict[str, Any] = BOOSTING_PARAMS | {
        "n_estimators": 60,
        "learning_rate": 0.15 if large else 0.1,
        "num_leaves": 12 if large else 4,
        "min_child_samples": 50 if large else 20,
    }
    basis = SplineTransformer(n_knots=4, degree=2)
    splines = ColumnTransformer(
        [("basis", basis, _is_continuous)], remainder="passthrough"
    )
    # Centering the basis reduces the solver's iterations.
    centering = StandardScaler(with_std=False)
    additive = splines, centering, make_logistic_regression(1.0, tol=3e-4)
    members = [
        ("mean", DummyClassifier()),
        ("linear", _add_preprocessing(make_logistic_regression(1.0))),
        ("splines", _add_preprocessing(*additive)),
        ("lightgbm", make_pipeline(TableEncoder(), NormalizedLGBMClassifier(**params))),
    ]
    if large:
        # With many rows, strong penalties do not help and two folds suffice.
        return SuperLearnerClassifier(members, cv=2, random_state=seed)
    lasso = make_logistic_regression(
        0.4 * n_rows**0.5, l1_ratio=1.0, solver="saga", tol=1e-2
    )
    members += [
        ("ridge", _add_preprocessing(make_logistic_regression(50.0))),
        ("lasso", _add_preprocessing(lasso)),
    ]
    return SuperLearnerClassifier(members, cv=4, random_state=seed)


def _add_preprocessing(*steps: Estimator) -> Pipeline:
    # Clipping keeps an outlier from causing extreme log-odds.
    clipper = FunctionTransformer(clip_extremes, feature_names_out="one-to-one")
    return make_pipeline(TableEncoder(), clipper, *steps)


def _is_continuous(encoded: Any) -> Any:
    values: FloatArray = np.asarray(encoded)
    return ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
