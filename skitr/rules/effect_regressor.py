"""One arm's predicted effect as a scikit-learn regressor, for inspection tools."""

from typing import Any, Self

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.data.sample_weight import add_sample_weight
from skitr.data.target import is_target
from skitr.rules.arguments import check_is_rule
from skitr.rules.effects import find_effect_predictor, predict_effects
from skitr.utils.fitting import fit_rule
from skitr.utils.sklearn_bases import BaseEstimator, MetaEstimatorMixin, RegressorMixin
from skitr.utils.types import Estimator, FloatArray


class EffectRegressor(MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """A regressor whose prediction is the CATE of one arm against another.

    Pass it to `sklearn.inspection.partial_dependence`, SHAP, or any other tool that
    explains a regressor. If `estimator` is already fitted, `fit` is optional.

    Parameters
    ----------
    estimator : rule, or a Pipeline or search that ends in one
        Any rule that `predict_effects` accepts.
    arm : label
        The arm whose effect is predicted.
    reference : label
        The arm that it is compared with.

    Attributes
    ----------
    estimator_ : estimator
        The clone that `fit` fitted, or before that `estimator`, if it is fitted.

    Examples
    --------
    >>> from sklearn.inspection import partial_dependence
    >>> from skitr import EffectRegressor, QLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 400)  # arm 2 has the effect x1 + x2 - 1
    >>> rule = QLearner("linear").fit(trial.X, trial.y)
    >>> effect = EffectRegressor(rule, 2, reference=0)
    >>> curve = partial_dependence(effect, trial.X, "x1", custom_values={"x1": [-1, 1]})
    >>> curve["average"].round().astype(int)
    array([[-2,  0]])
    """

    def __init__(self, estimator: Estimator, arm: Any, *, reference: Any) -> None:
        self.estimator = estimator
        self.arm = arm
        self.reference = reference

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a clone of `estimator` on X and a target from `make_target`."""
        check_is_rule(self.estimator, "estimator")
        y = add_sample_weight(X, y, sample_weight)
        fitted = fit_rule(clone(self.estimator), X, y)
        self._find_column(fitted)
        self._fitted_clone = fitted
        return self

    def predict(self, X: Any) -> FloatArray:
        """Predict the effect, of shape (n_samples,), in the outcome's units."""
        check_is_fitted(self)
        column = self._find_column(self.estimator_)
        return predict_effects(self.estimator_, X, reference=self.reference)[:, column]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² against `y`, the true effects of a simulation or effect scores."""
        if is_target(y):
            raise ValueError(
                "EffectRegressor.score requires an effect per row as y; got a "
                "treatment target. Score the rule itself with "
                "skitr.metrics.effect_scorer."
            )
        return float(super().score(X, y, sample_weight))  # type: ignore[misc]

    @property
    def estimator_(self) -> Estimator:
        """The fitted rule; NotFittedError, an AttributeError, if there is none."""
        fitted = getattr(self, "_fitted_clone", self.estimator)
        check_is_fitted(fitted)
        return fitted

    def __getattr__(self, name: str) -> Any:
        # Not properties, since SHAP's KernelExplainer assigns to them on a copy.
        if name in ("n_features_in_", "feature_names_in_"):
            return getattr(self.estimator_, name)
        return object.__getattribute__(self, name)

    def _find_column(self, fitted: Estimator) -> int:
        arms = find_effect_predictor(fitted).estimator.arms_
        parse_reference_arm(arms, self.reference)
        return parse_reference_arm(arms, self.arm, name="arm")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
