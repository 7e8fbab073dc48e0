"""A treatment rule for a composite of several outcomes."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from skitr.composite.outcomes import Weighting, parse_outcomes
from skitr.composite.transformer import CompositeOutcome
from skitr.data.target import check_target, select_outcome
from skitr.data.treatment_data import TreatmentData
from skitr.resampling.leave_one_out import score_inner_rule
from skitr.resampling.shortcuts import (
    JackknifeJob,
    LeaveOneOutScores,
    rule_shortcuts,
    tune_per_fold,
)
from skitr.rules.arguments import check_is_rule
from skitr.rules.base import BaseRule
from skitr.rules.q_learner import QLearner
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import fit_clone
from skitr.utils.isolation import call_isolated
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Table, Target


class CompositeRule(BaseRule):
    """Learn weights for several outcomes, and a treatment rule for their composite.

    A Pipeline cannot change `y`, so this rule does both steps in each `fit`. An
    evaluation of it therefore includes the choice of the weights.

    Parameters
    ----------
    rule : rule, or a Pipeline that ends in one, default=None
        Learns from the composite of the standardized outcomes. None means
        ``QLearner()``.
    composite : CompositeOutcome, default=None
        Learns the weights. None means ``CompositeOutcome(criterion="minimax")``,
        since R² favors predictable outcomes, not those with a treatment effect.
    scoring_outcome : str, default=None
        The outcome whose value `score`, searches and the jackknife report. None means
        the mean gain over all outcomes, in training standard deviations. The rule's
        own composite differs between rules, so its values would not be comparable.

    Attributes
    ----------
    weights_, standardized_weights_, outcome_names_ : ndarray of shape (n_outcomes,)
        As in `CompositeOutcome`.
    composite_ : CompositeOutcome
        With its weights, so `combine` works, but without the predictors of `predict`.
    rule_ : rule
        Fitted on the composite.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.

    Examples
    --------
    >>> from skitr import CompositeRule, make_target
    >>> from skitr.datasets import make_knee_trial
    >>> trial = make_knee_trial(150)
    >>> Y = make_target(
    ...     trial.frame[["weight_loss", "pain"]],
    ...     trial.frame["arm"],
    ...     propensity="randomized",
    ...     lower_is_better=["pain"],
    ... )
    >>> rule = CompositeRule().fit(trial.X, Y)
    >>> rule.predict(trial.X).shape, rule.weights_.shape
    ((150,), (2,))
    """

    supports_sample_weight = True

    def __init__(
        self,
        rule: Estimator | None = None,
        composite: CompositeOutcome | None = None,
        *,
        scoring_outcome: str | None = None,
    ) -> None:
        self.rule = rule
        self.composite = composite
        self.scoring_outcome = scoring_outcome

    def set_params(self, **params: Any) -> Any:
        """Set parameters; also those of a default `rule` or `composite`."""
        parts = {"rule": self._get_rule(), "composite": self._get_composite()}
        for name, part in parts.items():
            if any(key.startswith(f"{name}__") for key in params):
                setattr(self, name, part)
        return super().set_params(**params)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Estimate, on new data, the mean gain or the value of `scoring_outcome`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        y : target of shape (n_samples,)
            With the outcomes seen in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the mean over subjects.

        Returns
        -------
        score : float
            Higher is better. A gain is over the training mean.
        """
        return super().score(X, y, sample_weight)

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        check_is_rule(self._get_rule(), "rule")
        self._equal = Weighting.from_outcomes(parse_outcomes(y))
        self.composite_ = self._fit_composite(X, y)
        self.weights_ = self.composite_.weights_
        self.standardized_weights_ = self.composite_.standardized_weights_
        self.outcome_names_ = self.composite_.outcome_names_
        y = self.composite_._weighting.to_target(y)
        self.rule_ = fit_clone(self._get_rule(), X, y)

    def _score_arms(self, X: Table) -> FloatArray:
        return np.asarray(call_isolated(self.rule_, "decision_function", X))

    def _get_scoring_target(self, y: Any) -> Any:
        y = check_target(y)
        return self._reduce_outcomes(y, Weighting.from_outcomes(parse_outcomes(y)))

    def _complete_test_target(self, X: Any, y: Any) -> Any:
        y = super()._complete_test_target(X, check_target(y))
        return self._reduce_outcomes(y, self._equal)

    def _reduce_outcomes(self, y: Target, equal: Weighting) -> Target:
        if self.scoring_outcome is None:
            return equal.to_target(y)
        return select_outcome(y, self.scoring_outcome)

    def _get_input_estimator(self) -> Estimator | None:
        return self.rule

    def _get_rule(self) -> Estimator:
        return QLearner() if self.rule is None else self.rule

    def _get_composite(self) -> CompositeOutcome:
        default = CompositeOutcome(criterion="minimax")
        return default if self.composite is None else self.composite

    def _fit_composite(self, X: Table, y: Target) -> CompositeOutcome:
        if not isinstance(self._get_composite(), CompositeOutcome):
            raise TypeError(
                "composite must be a CompositeOutcome, as in "
                f"CompositeOutcome(criterion='r2'); got {self.composite!r}."
            )
        composite: CompositeOutcome = clone(self._get_composite())
        composite._fit_weights(X, y)
        return composite


@rule_shortcuts.register(CompositeRule)
def _score_left_out(rule: CompositeRule, job: JackknifeJob) -> LeaveOneOutScores | None:
    """Learn the weights without a row's fold, then leave out only that row."""
    return tune_per_fold(job, partial(_score_fold, rule))


def _score_fold(
    rule: CompositeRule, job: JackknifeJob, train: BoolArray, rows: IntArray
) -> LeaveOneOutScores:
    composite = rule._fit_composite(take_rows(job.X, train), job.y[train])
    y = composite._weighting.to_target(job.y)
    return score_inner_rule(rule._get_rule(), job.make_inner_job(job.X, rows, y))
