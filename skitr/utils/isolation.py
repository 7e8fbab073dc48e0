"""Copies of the data for user-supplied code, which may modify its input in place."""

import copy
from typing import Any

import pandas as pd
from scipy import sparse


def is_built_in(estimator: Any) -> bool:
    """Return whether skitr defines the estimator's class, rather than a base class."""
    return type(estimator).__module__.startswith("skitr.")


def isolate_input[T](consumer: Any, data: T) -> T:
    """Return `data` for a built-in estimator, and a copy for any other consumer.

    Built-in estimators never modify their input, and isolate their own components.
    """
    if is_built_in(consumer):
        return data
    # A shallow copy shares buffers, and `Series.array` bypasses pandas' copy-on-write.
    if isinstance(data, pd.DataFrame | pd.Series) or sparse.issparse(data):
        return copy.deepcopy(data)
    return copy.copy(data)


def call_isolated(consumer: Any, method: str, X: Any, **options: Any) -> Any:
    """Call an estimator's method, or a function of X, so that X cannot change."""
    is_function = callable(consumer) and not hasattr(consumer, method)
    function = consumer if is_function else getattr(consumer, method)
    return function(isolate_input(consumer, X), **options)
