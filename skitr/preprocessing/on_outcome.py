"""An adapter for supervised Pipeline steps that expect a 1-D outcome as y."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_consistent_length, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.row_order import check_row_order
from skitr.data.outcomes.observation import (
    CENSORED,
    Missingness,
    get_observation_records,
    list_incomplete_outcomes,
)
from skitr.data.sample_weight import add_sample_weight
from skitr.data.target import check_target, get_outcome_names, get_sample_weight
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.preprocessing.pseudo_outcomes.targets import TargetCompleter
from skitr.utils.dataframes import as_table, interleave_rows, take_rows
from skitr.utils.fitting import clone_with_seed, fit_with_metadata
from skitr.utils.isolation import call_isolated
from skitr.utils.sklearn_bases import (
    BaseEstimator,
    MetaEstimatorMixin,
    TransformerMixin,
)
from skitr.utils.types import BoolArray, Estimator, Target


class OnOutcome(MetaEstimatorMixin, TransformerMixin, BaseEstimator):
    """Show the plain outcome to a supervised Pipeline step.

    Steps such as ``SelectKBest`` and ``TargetEncoder`` cannot parse a target. This
    wrapper passes them its outcome, in the original units, and its groups and sampling
    weights if accepted. Rows of weight 0 or with a missing outcome are transformed, but
    not learned from. A censored outcome is replaced by continuous pseudo-outcomes.

    Parameters
    ----------
    step : transformer
        Its parameters are reachable as ``step__<name>``. If neither you nor an
        enclosing skitr function seeds it, its seed is 0.

    Attributes
    ----------
    step_ : transformer
        The fitted clone of `step`.

    Examples
    --------
    >>> from sklearn.feature_selection import SelectKBest, f_regression
    >>> from sklearn.pipeline import make_pipeline
    >>> from skitr import OnOutcome, QLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("steps", 200, n_noise=5)
    >>> rule = make_pipeline(OnOutcome(SelectKBest(f_regression, k=2)), QLearner())
    >>> rule.fit(trial.X, trial.y)[0].get_feature_names_out()
    array(['x1', 'x2'], dtype=object)
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": True}

    def __init__(self, step: Estimator) -> None:
        self.step = step

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the step on X and the outcome in y."""
        self._fit_step("fit", X, add_sample_weight(X, y, sample_weight))
        return self

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Call the step's own `fit_transform`, which may cross-fit."""
        y = add_sample_weight(X, y, sample_weight)
        transformed = self._fit_step("fit_transform", X, y)
        if (is_used := _find_training_rows(y)).all():
            return transformed
        omitted = self.transform(take_rows(as_table(X), ~is_used))
        return interleave_rows(transformed, omitted, is_used)

    def _fit_step(self, method: str, X: Any, y: Any) -> Any:
        check_consistent_length(X, check_target(y))
        check_row_order(X, y)
        X, y = drop_zero_weight_rows(X, y)
        data = TreatmentData.from_target(y)
        if isinstance(data.mechanism, Missingness):
            # Pseudo-outcomes would make a binary outcome continuous.
            is_used = _find_training_rows(y)
            X, data = take_rows(as_table(X), is_used), data.take(is_used)
            data = (
                data if list_incomplete_outcomes(y) else data.restore_observed_outcome()
            )
        elif list_incomplete_outcomes(y):
            y = TargetCompleter().fit(table := as_table(X), y).transform(table, y)
            data = TreatmentData.from_target(y)
        step = clone_with_seed(self.step, 0)
        result = fit_with_metadata(
            step,
            X,
            data.outcome,
            data.groups,
            sample_weight=data.sample_weight,
            method=method,
        )
        self.step_ = step
        return result

    def transform(self, X: Any) -> Any:
        """Transform X with the fitted step."""
        check_is_fitted(self)
        return call_isolated(self.step_, "transform", X)

    @available_if(lambda self: hasattr(self.step, "get_feature_names_out"))  # type: ignore[untyped-decorator]
    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the step's output names."""
        check_is_fitted(self)
        return self.step_.get_feature_names_out(input_features)

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        """The number of columns seen in `fit`."""
        return int(self.step_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        """The names of the columns seen in `fit`."""
        return self.step_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        step_tags = get_tags(self.step)
        return replace(
            tags,
            input_tags=step_tags.input_tags,
            transformer_tags=step_tags.transformer_tags,
        )


def _find_training_rows(y: Target) -> BoolArray:
    """Return the mask of the rows of positive weight whose outcome is not missing."""
    weights = get_sample_weight(y)
    is_used = np.ones(len(y), dtype=bool) if weights is None else weights > 0
    records = get_observation_records(y, get_outcome_names(y)[0])
    if records is not None and isinstance(records["mechanism"][0], Missingness):
        is_used &= records["status"] != CENSORED
    return is_used
