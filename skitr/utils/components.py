"""The estimators nested in a user's estimator, and the methods that they will have."""

from collections.abc import Iterator
from typing import Any

from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator

from skitr.utils.introspection import unwrap_estimator
from skitr.utils.isolation import is_built_in
from skitr.utils.types import Estimator


def iter_estimators(value: Any) -> Iterator[Estimator]:
    """Yield the estimators in a parameter value, such as `steps` or `param_grid`."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_estimators(item)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value


def iter_components(estimator: Any) -> Iterator[Estimator]:
    """Yield an estimator and those nested in it, except frozen ones.

    skitr's meta-estimators are not expanded: they prepare each clone that they fit.
    """
    for component in iter_estimators(estimator):
        # A clone shares its frozen estimators with the original.
        if not isinstance(component, FrozenEstimator):
            yield component
            if not is_built_in(component):
                yield from iter_components(component.get_params(deep=False))


def has_method_after_fit(estimator: Any, name: str) -> bool:
    """Return whether `estimator` will have the method `name` once it is fitted."""
    if hasattr(estimator, name):
        return True
    # A stack delegates to its final estimator, and creates the default one in `fit`.
    inner = unwrap_estimator(estimator, wrappers="unfitted").estimator
    if isinstance(inner, StackingClassifier) and inner.final_estimator is None:
        return name in ("predict", "predict_proba")
    return isinstance(inner, StackingRegressor) and name == "predict"
