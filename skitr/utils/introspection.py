"""Prediction protocols, and access to the estimator inside meta-estimators."""

from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from sklearn.pipeline import Pipeline, make_pipeline

from skitr.utils.isolation import call_isolated
from skitr.utils.records import convert_records, is_records
from skitr.utils.types import Estimator, FloatArray, Table


@runtime_checkable
class OutcomePredictor(Protocol):
    """An estimator of the expected potential outcomes."""

    def predict_outcomes(self, X: Any) -> FloatArray:
        """Return shape (n_samples, n_arms), in the outcome's units and sign."""


@runtime_checkable
class EffectPredictor(Protocol):
    """An estimator of the conditional average treatment effect (CATE)."""

    def predict_effects(self, X: Any, *, reference: Any) -> FloatArray:
        """Return shape (n_samples, n_arms), with 0 in the column of `reference`."""


@runtime_checkable
class EffectIntervalPredictor(Protocol):
    """An estimator of pointwise intervals for the CATE."""

    def predict_effect_interval(
        self, X: Any, *, reference: Any, level: float = 0.95
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper bounds, each of shape (n_samples, n_arms)."""


class UnwrappedEstimator(NamedTuple):
    """An inner estimator, and the transformers that X passes through to reach it."""

    estimator: Estimator
    transformers: tuple[Estimator, ...]

    def transform(self, X: Table) -> Table:
        """Return X as the inner estimator receives it."""
        first = next(iter(self.transformers), None)
        # A scikit-learn step that was fitted on a frame takes no records.
        if is_records(X) and hasattr(first, "feature_names_in_"):
            X = convert_records(X, first)
        for transformer in self.transformers:
            X = call_isolated(transformer, "transform", X)
        return X

    def to_estimator(self) -> Estimator:
        """Return the inner estimator, in a Pipeline if it has transformers."""
        if not self.transformers:
            return self.estimator
        return make_pipeline(*self.transformers, self.estimator)


def unwrap_estimator(
    estimator: Estimator,
    *,
    pipelines: bool = True,
    wrappers: Literal["fitted", "unfitted"] | None = "fitted",
    attributes: tuple[str, ...] = (),
) -> UnwrappedEstimator:
    """Return the innermost estimator of nested meta-estimators.

    Parameters
    ----------
    estimator : estimator or callable
        Anything other than a meta-estimator is its own innermost estimator.
    pipelines : bool, default=True
        Whether to follow the last step of a Pipeline.
    wrappers : {"fitted", "unfitted"} or None, default="fitted"
        Whether to follow the fitted estimator of a search, or its `estimator`
        parameter. A class that delegates its predictions as a search does names its
        fitted estimator in `_delegate_attribute`.
    attributes : tuple of str, default=()
        Further attributes to follow, such as "q_learner_".
    """
    transformers: list[Estimator] = []
    while True:
        if pipelines and isinstance(estimator, Pipeline):
            *steps, estimator = (step for _, step in estimator.steps)
            transformers += [s for s in steps if s not in (None, "passthrough")]
            continue
        names = list(attributes)
        delegate = getattr(estimator, "_delegate_attribute", None)
        if wrappers == "fitted":
            names.append(delegate or "best_estimator_")
        elif wrappers == "unfitted" and (delegate or hasattr(estimator, "refit")):
            names.append("estimator")
        name = next((name for name in names if hasattr(estimator, name)), None)
        if name is None:
            return UnwrappedEstimator(estimator, tuple(transformers))
        estimator = getattr(estimator, name)


def get_final_step(estimator: Estimator) -> Estimator:
    """Return the last step of nested Pipelines, or else the estimator itself."""
    return unwrap_estimator(estimator, wrappers=None).estimator


def find_predictor(estimator: Estimator, protocol: type) -> UnwrappedEstimator | None:
    """Return the fitted estimator that implements a prediction protocol, if any.

    It may be inside Pipelines and searches, or be the `q_learner_` of a rule.
    """
    for attributes in [(), ("q_learner_",)]:
        inner = unwrap_estimator(estimator, attributes=attributes)
        if isinstance(inner.estimator, protocol):
            return inner
    return None


def predict_rewards(rule: Estimator, X: Table) -> FloatArray:
    """Predict each arm's reward: its outcome, higher-is-better, net of min_benefit.

    For a rule that predicts only effects, a row's outcomes average `outcome_mean_`.
    """
    inner = find_predictor(rule, OutcomePredictor) or find_predictor(
        rule, EffectPredictor
    )
    if inner is None:
        raise TypeError(
            f"rule must implement predict_outcomes or predict_effects; got {rule!r}."
        )
    model, X = inner.estimator, inner.transform(X)
    if isinstance(model, OutcomePredictor):
        outcomes = call_isolated(model, "predict_outcomes", X)
    else:
        effects = call_isolated(model, "predict_effects", X, reference=model.arms_[0])
        outcomes = effects - effects.mean(axis=1, keepdims=True) + model.outcome_mean_
    rewards: FloatArray = inner.estimator._compute_rewards(outcomes)
    return rewards
