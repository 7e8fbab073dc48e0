"""The default members. Each accepts mixed types and missing values."""

from typing import Any

from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import SplineTransformer

from skitr.preprocessing.encoder import TableEncoder
from skitr.regressors.binned_forest.regressor import BinnedForest
from skitr.regressors.elastic_net import TunedElasticNet
from skitr.utils.types import Estimator
lazy from skitr.regressors.super_learner.normalized_members import (
    NormalizedLGBMClassifier,
    NormalizedLGBMRegressor,
    make_logistic_regression,
)

# Members are single-threaded; the super learner's n_jobs parallelizes over folds.
BOOSTING_PARAMS: dict[str, Any] = {
    "max_bin": 63,
    "n_jobs": 1,
    "force_col_wise": True,
    "verbose": -1,
    "n_estimators": 100,
    "learning_rate": 0.08,
    "num_leaves": 10,
    "min_child_samples": 10,
    "reg_lambda": 5.0,
}


def make_regression_members() -> list[tuple[str, Estimator]]:
    """Return the mean, three linear or additive models, a forest and boosting."""
    params: dict[str, Any] = BOOSTING_PARAMS | {"num_leaves": None}
    boosting = NormalizedLGBMRegressor(**params)
    return [
        ("mean", DummyRegressor()),
        ("linear", _add_encoder(LinearRegression())),
        ("elastic_net", _add_encoder(TunedElasticNet())),
        ("splines", _add_encoder(TunedElasticNet(), splines=True)),
        ("forest", _add_encoder(BinnedForest())),
        ("lightgbm", _add_encoder(boosting)),
    ]


def make_classification_members() -> list[tuple[str, Estimator]]:
    """Return the counterparts of the regression members."""
    forest = RandomForestClassifier(100, min_samples_leaf=5)
    elastic_net = make_logistic_regression(10.0, l1_ratio=0.5, solver="saga", tol=1e-2)
    return [
        ("mean", DummyClassifier()),
        ("linear", _add_encoder(make_logistic_regression(0.1))),
        ("elastic_net", _add_encoder(elastic_net)),
        ("splines", _add_encoder(make_logistic_regression(1.0), splines=True)),
        ("forest", _add_encoder(forest)),
        ("lightgbm", _add_encoder(NormalizedLGBMClassifier(**BOOSTING_PARAMS))),
    ]


def _add_encoder(model: Estimator, *, splines: bool = False) -> Pipeline:
    steps = [("encode", TableEncoder()), ("model", model)]
    if splines:
        basis = SplineTransformer(n_knots=4, degree=2, include_bias=False)
        steps.insert(1, ("splines", basis))
    return Pipeline(steps)
