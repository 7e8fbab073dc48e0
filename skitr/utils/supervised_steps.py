"""The check for Pipeline steps that would misread a target as a plain outcome."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from skitr.utils.introspection import unwrap_estimator


def check_supervised_steps(rule: Any) -> None:
    """Raise if a supervised scikit-learn step precedes the rule without `OnOutcome`."""
    # A fitted search may have replaced the steps of its `estimator`.
    inner = unwrap_estimator(rule)
    transformers = unwrap_estimator(inner.estimator, wrappers="unfitted").transformers
    for transformer in (*inner.transformers, *transformers):
        for step in filter(_requires_outcome, _iter_leaf_steps(transformer)):
            name = type(step).__name__
            raise TypeError(
                f"The Pipeline step {name} requires a plain outcome as y, but a rule's "
                f"y is a treatment target. Use OnOutcome({name}(...)), or "
                "FrozenEstimator(step) for a step that is already fitted on an outcome."
            )


def _iter_leaf_steps(step: Any) -> Iterator[Any]:
    if isinstance(step, Pipeline):
        children = step.steps
    elif isinstance(step, FeatureUnion):
        children = step.transformer_list
    elif isinstance(step, ColumnTransformer):
        children = step.transformers
    else:
        yield step
        return
    for _, child, *_ in children:
        yield from _iter_leaf_steps(child)


def _requires_outcome(step: Any) -> bool:
    # User-defined steps and score functions may parse the target, or ignore it.
    if (
        isinstance(step, FrozenEstimator)
        or not _is_from_scikit_learn(getattr(step, "fit", None))
        or getattr(step, "prefit", False)
    ):
        return False
    if hasattr(step, "score_func"):
        return _is_from_scikit_learn(getattr(step.score_func, "func", step.score_func))
    # A selector's estimator may be a rule, which does take a target.
    if hasattr(inner := getattr(step, "estimator", None), "__sklearn_tags__"):
        is_supervised = is_regressor(inner) or is_classifier(inner)
        return bool(is_supervised and hasattr(step, "get_support"))
    return bool(is_regressor(step) or get_tags(step).target_tags.required)


def _is_from_scikit_learn(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("sklearn.")
