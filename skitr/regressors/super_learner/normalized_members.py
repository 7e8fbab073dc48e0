"""Members whose fixed penalties are invariant to the scale of y and sample_weight.

Importing this module loads LightGBM, so it must be imported lazily.
"""

# The base classes are untyped, or typed with arguments that these do not take.
# mypy: disable-error-code="misc, override"
from numbers import Integral
from typing import Any, Self

import numpy as np
from lightgbm import Dataset, LGBMClassifier, LGBMRegressor, train
from sklearn.linear_model import LogisticRegression

from skitr.regressors.quantization import OutcomeScale
from skitr.utils.sklearn_bases import BaseEstimator, RegressorMixin
from skitr.utils.types import Estimator


class NormalizedLGBMRegressor(LGBMRegressor):
    """LightGBM on a standardized outcome, since it stores labels as float32.

    ``num_leaves=None`` means from 4 to 10 leaves, by the number of rows.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit on an array, since LightGBM rejects some column names."""
        y = np.asarray(y, dtype=np.float64)
        self._scale = OutcomeScale.from_outcome(y)
        z_scores = self._scale.compute_z_scores(y)
        requested: Any = self.num_leaves
        self.num_leaves = _select_leaf_count(requested, len(y))
        try:
            weights = _normalize_weights(sample_weight)
            return super().fit(np.asarray(X), z_scores, weights)
        finally:
            self.num_leaves = requested

    def predict(self, X: Any) -> Any:
        """Predict in the outcome's units."""
        return self._scale.restore_units(np.asarray(super().predict(np.asarray(X))))

    def make_fold_estimator(self) -> Estimator:
        """Return an estimator with the same predictions that is faster to fit."""
        params = self.get_params()
        # LGBMRegressor translates other values of these before LightGBM receives them.
        is_native = (
            params.pop("objective") is params.pop("class_weight") is None
            and params["n_jobs"] == 1
            and isinstance(params["random_state"], Integral)
        )
        del params["importance_type"]
        return _NativeBooster(params) if is_native else self


class _NativeBooster(RegressorMixin, BaseEstimator):
    """`NormalizedLGBMRegressor` on LightGBM's own interface.

    LGBMRegressor inspects its parameters repeatedly, and serializes each fitted model,
    which is a third of the time on a few hundred rows.
    """

    def __init__(self, params: dict[str, Any]) -> None:
        self.params = params

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._scale = OutcomeScale.from_outcome(y)
        z_scores = self._scale.compute_z_scores(y)
        data = Dataset(
            np.asarray(X), z_scores, weight=_normalize_weights(sample_weight)
        )
        n_leaves = _select_leaf_count(self.params["num_leaves"], len(y))
        params = self.params | {"num_leaves": n_leaves}
        self._booster = train(params, data, keep_training_booster=True)
        return self

    def predict(self, X: Any) -> Any:
        z_scores = self._booster.predict(np.asarray(X), num_threads=1)
        return self._scale.restore_units(np.asarray(z_scores))


class NormalizedLGBMClassifier(LGBMClassifier):
    """LightGBM's classifier, with sample_weight normalized to mean 1."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit on an array, since LightGBM rejects some column names."""
        return super().fit(np.asarray(X), y, _normalize_weights(sample_weight))

    def predict_proba(self, X: Any, **options: Any) -> Any:
        """Predict each class's probability."""
        return super().predict_proba(np.asarray(X), **options)


class NormalizedLogit(LogisticRegression):
    """Logistic regression, with sample_weight normalized to mean 1."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit with normalized weights."""
        return super().fit(X, y, _normalize_weights(sample_weight))


def make_logistic_regression(penalty: float, **params: Any) -> NormalizedLogit:
    """Return a logistic regression with alpha=penalty and a higher max_iter."""
    return NormalizedLogit(alpha=penalty, **{"max_iter": 1000} | params)


def _select_leaf_count(requested: int | None, n_rows: int) -> int:
    default = int(np.clip(np.rint(np.sqrt(n_rows) / 4), 4, 10))
    return default if requested is None else requested


def _normalize_weights(weights: Any) -> Any:
    return None if weights is None else np.asarray(weights) / np.mean(weights)
