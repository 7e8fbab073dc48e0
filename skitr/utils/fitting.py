"""Reproducible cloning and fitting of estimators, with groups and sample weights."""

import sys
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from skitr.utils.components import iter_components, iter_estimators
from skitr.utils.dataframes import take_rows
from skitr.utils.introspection import get_final_step, unwrap_estimator
from skitr.utils.isolation import is_built_in, isolate_input
from skitr.utils.metadata_routing import accepts_metadata, fit_with_routing
from skitr.utils.parallel import limit_blas_threads
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import (
    BoolArray,
    Estimator,
    FloatArray,
    IntArray,
    Seed,
    Table,
    Target,
)
lazy from skitr.utils.lightgbm_adapters import adapt_lightgbm_components

# Their `fit` forwards sample_weight without naming it, and never to a Pipeline.
_ENSEMBLE_TYPES = (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)


def draw_seed(random_state: Seed) -> int:
    """Return an integer seed, so that all parallel jobs draw the same numbers."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


def clone_with_seed(estimator: Estimator, seed: int) -> Estimator:
    """Clone an estimator, seed its unset random states and disable in-place writes."""
    estimator = clone(estimator)
    params = estimator.get_params()
    for component in [estimator, *params.values()]:
        # In LightGBM, None uses all cores, even in a worker; 0 obeys joblib's limit.
        if (
            type(component).__module__ == "lightgbm.sklearn"
            and component.n_jobs is None
        ):
            component.set_params(n_jobs=0)
        # Splitters have no set_params; clone has copied them, so mutation is safe.
        elif (
            hasattr(component, "split")
            and getattr(component, "random_state", seed) is None
        ):
            component.random_state = seed
        # An integer cv shuffles with the global generator; random_state is deprecated.
        elif isinstance(component, TargetEncoder) and _shuffles_unseeded(component):
            component.cv = KFold(component.cv or 5, shuffle=True, random_state=seed)
    overrides: dict[str, Any] = {}
    for path, value in params.items():
        name = path.rpartition("__")[2]
        if name == "random_state" and value is None:
            overrides[path] = seed
        elif name == "score_func" and _has_unset_random_state(value):
            overrides[path] = partial(value, random_state=seed)
        # ValueSearchCV seeds its own candidates.
        elif name in ("param_grid", "param_distributions") and not is_built_in(
            params.get(path.rpartition("__")[0], estimator)
        ):
            overrides[path] = _seed_grid(value, seed)
        # X is shared with the caller and with other estimators.
        elif name in ("copy", "copy_X") and value is False:
            overrides[path] = True
    return estimator.set_params(**overrides) if overrides else estimator


def _shuffles_unseeded(encoder: TargetEncoder) -> bool:
    return (
        isinstance(encoder.cv, Integral | None)
        and bool(getattr(encoder, "shuffle", True))
        and getattr(encoder, "random_state", "deprecated") == "deprecated"
    )


def _has_unset_random_state(function: Any) -> bool:
    parameter = signature(function).parameters.get("random_state")
    return parameter is not None and parameter.default is None


def _seed_grid(grid: Any, seed: int) -> Any:
    """Seed the estimators among a search's candidate values."""
    if isinstance(grid, dict):
        return {name: _seed_grid(values, seed) for name, values in grid.items()}
    if isinstance(grid, list) or type(grid) is tuple:
        return type(grid)(_seed_grid(value, seed) for value in grid)
    is_estimator = hasattr(grid, "get_params") and not isinstance(grid, type)
    return clone_with_seed(grid, seed) if is_estimator else grid


def fit_with_metadata(
    estimator: Estimator,
    X: Table,
    outcome: Any,
    groups: IntArray | None,
    *,
    sample_weight: FloatArray | None = None,
    method: str = "fit",
) -> Any:
    """Fit an estimator, passing groups and weights to each step that accepts them."""
    metadata = {
        name: values
        for name, values in [("groups", groups), ("sample_weight", sample_weight)]
        if values is not None
    }
    if "lightgbm" in sys.modules:
        adapt_lightgbm_components(estimator)
    if groups is not None:
        _precompute_group_splits(estimator, outcome, groups)
    X, outcome = isolate_input(estimator, X), isolate_input(estimator, outcome)
    if any(_needs_routing(estimator, name) for name in metadata):
        return fit_with_routing(estimator, method, X, outcome, metadata)
    arguments = {
        path: values
        for name, values in metadata.items()
        for path in find_fit_keywords(estimator, name)
    }
    if not arguments:
        return getattr(estimator, method)(X, outcome)
    # Step-prefixed arguments need no metadata requests, unlike routing.
    with config_context(enable_metadata_routing=False):
        return getattr(estimator, method)(X, outcome, **arguments)


def find_fit_keywords(estimator: Estimator, name: str) -> list[str]:
    """Return the keywords that route the fit argument `name` to nested estimators."""
    if isinstance(estimator, Pipeline):
        return [
            f"{step_name}__{path}"
            for step_name, step in estimator.steps
            for path in find_fit_keywords(step, name)
        ]
    if isinstance(estimator, TransformedTargetRegressor):
        inner = estimator.regressor
        return find_fit_keywords(LinearRegression() if inner is None else inner, name)
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        # A search consumes an unprefixed `groups`, and forwards all other keywords.
        inner = find_fit_keywords(estimator.estimator, name)
        paths = [path for path in inner if path != "groups"]
        if name == "groups" and _has_group_splitter(estimator):
            paths.append("groups")
        return paths
    if name == "sample_weight" and type(estimator) in (RFE, SelectFromModel):
        return find_fit_keywords(estimator.estimator, name)
    if name == "sample_weight" and isinstance(estimator, _ENSEMBLE_TYPES):
        members = map(get_final_step, iter_estimators(estimator.get_params(deep=False)))
        return [name] if all(find_fit_keywords(m, name) for m in members) else []
    return [name] if accepts_metadata(estimator, name) else []


def accepts_sample_weight(estimator: Estimator) -> bool:
    """Return whether weights reach the final predictor, not only a scaler before it."""
    final = get_final_step(estimator)
    inner = unwrap_estimator(final, wrappers="unfitted", attributes=("regressor",))
    parts = [part for part in (final, inner.estimator) if part is not None]
    return all(find_fit_keywords(part, "sample_weight") for part in parts)


def check_accepts_sample_weight(estimator: Estimator) -> None:
    """Raise if a weighted fit of `estimator` would ignore the weights."""
    if not accepts_sample_weight(estimator):
        raise ValueError(
            f"{get_final_step(estimator)!r} does not support sample_weight in fit, so "
            "it would ignore the weights. Use the default estimator, or one that takes "
            "them, such as Ridge() or SuperLearner()."
        )


def _needs_routing(estimator: Estimator, name: str) -> bool:
    """Return whether a nested estimator needs `name`, and no keyword can reach it."""
    if isinstance(estimator, Pipeline):
        return any(_needs_routing(step, name) for _, step in estimator.steps)
    components = list(iter_components(estimator))
    if name == "groups":
        nested = components[1:]
        if any(getattr(inner, "uses_validation_split", False) for inner in nested):
            return isinstance(get_routing_for_object(estimator), MetadataRouter)
        return any(map(_has_group_splitter, nested))
    return any(isinstance(component, _ENSEMBLE_TYPES) for component in components)


def _has_group_splitter(estimator: Estimator) -> bool:
    splitter = get_routing_for_object(getattr(estimator, "cv", None))
    return bool(splitter.consumes("split", ["groups"]))


def _precompute_group_splits(
    estimator: Estimator, outcome: Any, groups: IntArray
) -> None:
    """Set `cv` to explicit splits where `fit` takes no groups, as in LassoCV."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            _precompute_group_splits(step, outcome, groups)
    elif _has_group_splitter(estimator) and "groups" not in find_fit_keywords(
        estimator, "groups"
    ):
        estimator.cv = list(estimator.cv.split(outcome, outcome, groups))


def fit_clone(rule: Estimator, X: Table, y: Target) -> Estimator:
    """Return a clone fitted with one BLAS thread, for reproducibility."""
    return fit_rule(clone(rule), X, y)


def fit_rule(rule: Estimator, X: Table, y: Target) -> Estimator:
    """Check a rule's steps, and fit it with one BLAS thread; X and y cannot change."""
    check_supervised_steps(rule)
    with limit_blas_threads():
        rule.fit(isolate_input(rule, X), isolate_input(rule, y))
    return rule


def fit_on_rows(
    rule: Estimator, X: Table, y: Target, rows: IntArray | BoolArray
) -> Estimator:
    """Return a clone fitted on the selected rows."""
    return fit_clone(rule, take_rows(X, rows), y[rows])
