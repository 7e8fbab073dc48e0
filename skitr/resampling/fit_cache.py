"""A cache that lets estimators with the same training set share their fits."""

import hashlib
import io
import pickle
from collections.abc import Callable
from typing import Any, cast

from sklearn.base import clone

from skitr.utils.fitting import fit_rule
from skitr.utils.isolation import is_built_in
from skitr.utils.types import Estimator, Table, Target


class FitCache:
    """Fits and intermediate results for one training set, keyed by parameters.

    Its owner, such as a fold or a jackknife, passes it to the estimators that it fits.
    Cached objects are shared, so callers must not modify them.
    """

    def __init__(self, X: Table, y: Target) -> None:
        self.X, self.y = X, y
        self._results: dict[bytes, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[Table, Target]]:
        # A worker process receives the data without the results.
        return type(self), (self.X, self.y)

    def get_or_compute[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return the result cached under an equal `key`, or else cache `compute()`."""
        try:
            digest = _hash_key(key)
        except Exception:
            # A key that cannot be pickled, such as a lambda, cannot be compared.
            digest = None
        if digest is None:
            return compute()
        if digest not in self._results:
            self._results[digest] = compute()
        return cast(T, self._results[digest])

    def fit(self, estimator: Estimator) -> Estimator:
        """Return a clone of `estimator` that is fitted on the training set."""
        estimator = clone(estimator)
        return self.get_or_compute(estimator, lambda: self._fit_in_place(estimator))

    def _fit_in_place(self, estimator: Estimator) -> Estimator:
        # A user's subclass may fit on other data than it is given.
        if is_built_in(estimator) and isinstance(estimator, FitCacheMixin):
            # scikit-learn's fit(X, y) has no parameter that could carry the cache.
            estimator._fit_cache = self
        try:
            fit_rule(estimator, self.X, self.y)
        finally:
            estimator.__dict__.pop("_fit_cache", None)
        return estimator


class FitCacheMixin:
    """Gives an estimator access to the `FitCache` that is fitting it."""

    _fit_cache: FitCache | None = None

    def _get_fit_cache(self, X: Table, y: Target) -> FitCache:
        """Return that cache, or a new one if there is none for this X and y."""
        cache = self._fit_cache
        if cache is not None and cache.X is X and cache.y is y:
            return cache
        return FitCache(X, y)


def _hash_key(key: Any) -> bytes:
    """Hash a key by value, at a tenth of the cost of `joblib.hash`."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    # Without memoization, one object used twice hashes like two equal objects.
    pickler.fast = True
    pickler.dump(key)
    return hashlib.sha256(buffer.getbuffer()).digest()
