"""The base class of meta-estimators that delegate to a fitted rule."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from skitr.data.multi_stage_data import MultiStageData
from skitr.data.sample_weight import add_sample_weight
from skitr.data.study_data import StudyData
from skitr.data.target import get_sample_weight, is_stage_target
from skitr.metrics.value import value_scorer
from skitr.nuisance.evaluation_set import prepare_evaluation_set
from skitr.rules.arguments import get_scoring_target
from skitr.rules.base import BaseRule
from skitr.rules.effects import DelegatedEffectsMixin
from skitr.utils.dataframes import as_table, check_table
from skitr.utils.introspection import unwrap_estimator
from skitr.utils.isolation import call_isolated
from skitr.utils.sklearn_bases import MetaEstimatorMixin
from skitr.utils.types import Estimator, FloatArray, Labels, Table, Target


class RuleWrapper(DelegatedEffectsMixin, MetaEstimatorMixin, BaseRule):
    """Delegates `predict`, `decision_function` and `score` to one fitted rule."""

    estimator: Estimator
    verbose: bool | None
    arms_: Any
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"stage": True}
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"stage": True}
    _delegate_attribute: ClassVar[str]
    _has_stages = False
    supports_sample_weight = True

    @abstractmethod
    def _fit(self, X: Table, y: Target, data: StudyData) -> None:
        """Evaluate the rule, and store its fit on all rows in `_delegate_attribute`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Evaluate the rule, and fit it on all rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Pretreatment covariates; with stages, the whole table.
        y : target of shape (n_samples,)
            From `make_target`, or from `make_stage_target` for a `MultiStageRule`.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights, as in `make_target`; for a single stage only.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        vars(self).pop("outcome_mean_", None)
        X = check_table(self, X, reset=True)
        y = add_sample_weight(X, y, sample_weight)
        self._has_stages = is_stage_target(y)
        with prepare_evaluation_set(X, y, self.verbose) as used:
            if self._has_stages:
                self._fit_multi_stage(used.X, used.y)
            else:
                self._fit_single_stage(*used)
        self._expand_row_attributes(get_sample_weight(y))
        return self

    def predict(self, X: Any, stage: int | None = None) -> Labels:
        """Recommend an arm for each subject, by the rule fitted on all rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.
        stage : int, default=None
            For a `MultiStageRule`, which then needs only the history so far.

        Returns
        -------
        arms : ndarray of shape (n_samples,)
            Labels from `arms_`.
        """
        arms: Labels = self._call_delegate("predict", X, stage)
        return arms

    def decision_function(self, X: Any, stage: int | None = None) -> FloatArray:
        """Score each arm by the rule fitted on all rows; see `predict`."""
        scores: FloatArray = self._call_delegate("decision_function", X, stage)
        return scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the `score` of the rule fitted on all rows, on new data."""
        check_is_fitted(self)
        X = as_table(X) if self._has_stages else check_table(self, X, reset=False)
        rule = getattr(self, self._delegate_attribute)
        return value_scorer(rule, X, y, sample_weight)

    def _fit_multi_stage(self, X: Table, y: Target) -> None:
        data = MultiStageData.from_target(y, X)
        self.arms_ = {decision.number: decision.arms for decision in data.design}
        self._fit(X, data.update_target(y), data)
        self.outcome_mean_ = float(data.outcome.mean())

    def _expand_row_attributes(self, weights: FloatArray | None) -> None:
        """Give each per-row attribute an entry for the rows of weight 0."""

    def _call_delegate(self, method: str, X: Any, stage: int | None) -> Any:
        check_is_fitted(self)
        rule = getattr(self, self._delegate_attribute)
        if self._has_stages:
            # A search's own methods take no stage.
            rule = unwrap_estimator(rule, pipelines=False).estimator
            return call_isolated(rule, method, X, stage=stage)
        if stage is not None:
            raise ValueError(
                "stage= is for a MultiStageRule, but this rule has a single stage."
            )
        return call_isolated(rule, method, check_table(self, X, reset=False))

    def _get_scoring_target(self, y: Any) -> Any:
        return get_scoring_target(self.estimator, y)

    def _get_effect_estimator(self) -> Estimator:
        return getattr(self, self._delegate_attribute)

    def _get_input_estimator(self) -> Estimator | None:
        return self.estimator

    def _score_arms(self, X: Table) -> FloatArray:
        return self.decision_function(X)
