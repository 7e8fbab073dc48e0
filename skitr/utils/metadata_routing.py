"""scikit-learn's metadata routing, for rules and inside a user's meta-estimators."""

from collections.abc import Iterator
from inspect import signature
from typing import Any

from sklearn import config_context, get_config
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skitr.utils.components import iter_components, iter_estimators
from skitr.utils.isolation import is_built_in
from skitr.utils.types import Estimator, Table


class SampleWeightMixin:
    """Makes a rule's `fit` request the `sample_weight` that its estimator requests.

    Without any request, scikit-learn raises instead of routing it to `score` alone.
    """

    supports_sample_weight = False

    def get_metadata_routing(self) -> Any:
        """Return the rule's metadata requests, for scikit-learn's routers."""
        request = get_routing_for_object(super().get_metadata_routing())  # type: ignore[misc]
        if request.fit.requests.get("sample_weight") is None:
            params = self.get_params(deep=False)  # type: ignore[attr-defined]
            aliases = [
                alias
                for inner in iter_estimators(params)
                for alias in _iter_weight_requests(get_routing_for_object(inner))
            ]
            if aliases and (any(aliases) or None not in aliases):
                alias = next(filter(None, reversed(aliases)), False)
                request.fit.add_request(param="sample_weight", alias=alias)
        return request

    def _check_sample_weight_support(self, sample_weight: Any) -> None:
        if sample_weight is not None and not self.supports_sample_weight:
            raise ValueError(
                f"{type(self).__name__} does not support sample_weight in fit. "
                "skitr's single-stage rules do; a subclass of BaseRule must apply "
                "data.sample_weight in _fit, and set supports_sample_weight = True. To "
                "route weights to score alone, call "
                "set_fit_request(sample_weight=False) on the rule."
            )


def _iter_weight_requests(routing: Any) -> Iterator[bool | str | None]:
    """Yield the request for `sample_weight` of each nested `fit` that accepts it."""
    if isinstance(routing, MetadataRouter):
        for _, route in routing:
            yield from _iter_weight_requests(route.router)
    elif is_built_in(routing.owner) and hasattr(routing.owner, "transform"):
        # skitr's transformers request weights by default, which is not a user's choice.
        return
    elif "sample_weight" in routing.fit.requests:
        yield routing.fit.requests["sample_weight"]


def accepts_metadata(estimator: Estimator, name: str) -> bool:
    """Return whether `fit` has the parameter `name`, and its request is not False."""
    if not has_fit_parameter(estimator, name):
        return False
    if not get_config()["enable_metadata_routing"]:
        return True
    routing = get_routing_for_object(estimator)
    if isinstance(routing, MetadataRouter):
        own = dict(routing).get("$self_request")
        return own is None or own.router.fit.requests.get(name) is not False
    return routing.fit.requests.get(name) is not False


def fit_with_routing(
    estimator: Estimator, method: str, X: Table, y: Any, metadata: dict[str, Any]
) -> Any:
    """Request `metadata` in each component of a clone that accepts it, then fit."""
    with config_context(enable_metadata_routing=True):
        for component in iter_components(estimator):
            names = [name for name in metadata if accepts_metadata(component, name)]
            if names and hasattr(component, "set_fit_request"):
                component.set_fit_request(**dict.fromkeys(names, True))
            if (
                hasattr(component, "set_score_request")
                and hasattr(component, "score")
                and "sample_weight" in signature(component.score).parameters
            ):
                component.set_score_request(sample_weight=True)
        # A router's `consumes` misses a step's `fit` when it calls `fit_transform`.
        arguments = {
            name: metadata[name]
            for routing in map(get_routing_for_object, iter_components(estimator))
            for caller in ("fit", "fit_transform")
            for name in routing.consumes(caller, list(metadata))
        }
        return getattr(estimator, method)(X, y, **arguments)
