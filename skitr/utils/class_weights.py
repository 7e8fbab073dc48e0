"""Removal of the class weights and priors that bias predicted probabilities."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skitr.utils.components import iter_estimators
from skitr.utils.introspection import get_final_step
from skitr.utils.types import Estimator

# The neutral value of each parameter of scikit-learn, LightGBM, XGBoost or CatBoost.
_NEUTRAL_VALUES: dict[str, Any] = {
    **dict.fromkeys(["class_weight", "class_weights", "auto_class_weights"]),
    **dict.fromkeys(["is_unbalance", "unbalance", "unbalanced_sets"], False),
    **dict.fromkeys(["pos_bagging_fraction", "pos_sub_row", "pos_subsample"], 1.0),
    **dict.fromkeys(["neg_bagging_fraction", "neg_sub_row", "neg_subsample"], 1.0),
    **dict.fromkeys(["pos_bagging", "neg_bagging", "scale_pos_weight"], 1.0),
    "class_prior": None,
    "fit_prior": True,
}
_SEARCH_SPACES = ("param_grid", "param_distributions")


def remove_class_weights(
    estimator: Estimator, *, keep_costs: bool = False
) -> Estimator:
    """Return a clone that predicts probabilities at the observed class frequencies.

    With `keep_costs`, a `class_weight` that is a dict by label is retained.
    """
    estimator = clone(estimator)
    for model in _iter_probability_models(estimator):
        params = model.get_params(deep=False)
        if overrides := _find_overrides(model, params):
            if keep_costs and isinstance(params.get("class_weight"), dict):
                del overrides["class_weight"]
            model.set_params(**overrides)
        for space in filter(None, map(params.get, _SEARCH_SPACES)):
            for grid in [space] if isinstance(space, dict) else space:
                grid |= {k: [v] for k, v in _find_overrides(model, grid).items()}
    return estimator


def _find_overrides(model: Estimator, params: dict[str, Any]) -> dict[str, Any]:
    """Return the neutral value of each parameter path that reweights the classes."""
    neutral = _NEUTRAL_VALUES
    # In other libraries, `priors` may be those of a Bayesian model's coefficients.
    if type(model).__module__.startswith("sklearn."):
        neutral = neutral | {"priors": None}
    return {
        path: neutral[name]
        for path, value in params.items()
        if (name := path.rpartition("__")[2]) in neutral
        and value is not None
        and not np.array_equal(value, neutral[name])
    }


def _iter_probability_models(value: Any) -> Iterator[Estimator]:
    """Yield the nested estimators whose class weights would bias the final output."""
    for model in iter_estimators(value):
        wrapped = (
            getattr(model, "estimator", None) if hasattr(model, "refit") else model
        )
        if isinstance(get_final_step(wrapped), CalibratedClassifierCV):
            _check_no_resampling(wrapped)
            continue
        _check_no_resampling(model)
        if isinstance(model, FrozenEstimator):
            _check_frozen_model(model.estimator)
        elif isinstance(model, Pipeline):
            yield from _iter_probability_models(model.steps[-1])
        elif isinstance(model, StackingClassifier):
            # The final estimator recalibrates the base estimators.
            yield from _iter_probability_models(model.final_estimator)
        else:
            yield model
            yield from _iter_probability_models(model.get_params(deep=False))


def _check_no_resampling(model: Estimator) -> None:
    for step in iter_estimators(model.steps if isinstance(model, Pipeline) else model):
        if hasattr(step, "sampling_strategy"):
            raise ValueError(
                f"{type(step).__name__} resamples the classes, which biases the "
                "predicted probabilities. Remove it, or wrap the whole model in "
                "CalibratedClassifierCV."
            )


def _check_frozen_model(fitted: Estimator) -> None:
    for model in _iter_probability_models(fitted):
        if names := list(_find_overrides(model, model.get_params(deep=False))):
            raise ValueError(
                f"The frozen {type(model).__name__} was fitted with {names[0]}, which "
                f"biases its probabilities. Refit it without {names[0]}, or wrap it in "
                "CalibratedClassifierCV."
            )
