"""Type stubs for scikit-learn's base classes: mypy --strict cannot subclass Any."""
# ruff: noqa: D101, D102, F401

from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:

    class BaseEstimator:
        n_features_in_: int

        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...

    class BaseCrossValidator: ...

    class ClassifierMixin: ...

    class MetaEstimatorMixin: ...

    class RegressorMixin: ...

    class TransformerMixin:
        def set_output(self, *, transform: str) -> Self: ...

else:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        MetaEstimatorMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.model_selection import BaseCrossValidator
