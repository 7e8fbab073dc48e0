"""Out-of-fold nuisance estimates from a model of the outcome."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from skitr.data.study_data import StudyData
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.pseudo_outcomes import complete_training_set
from skitr.nuisance.stratum_effects import predict_with_stratum_effects
from skitr.resampling.cross_fitting import (
    OUTCOME_MODEL,
    CrossFitResult,
    Fold,
    ModelRole,
    cross_fit,
)
from skitr.resampling.failures import FailureLog
from skitr.resampling.folds import Folds
from skitr.utils.introspection import predict_rewards
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Table, Target


def complete_fold_target(fold: Fold) -> Target:
    """Return the training rows' target, with pseudo-outcomes from those rows alone."""
    return complete_training_set(fold.cache)[1].y


def cross_fit_nuisance(
    outcome_model: Estimator,
    X: Table,
    y: Target,
    data: StudyData,
    *,
    cv: Folds,
    rules: Mapping[Any, Any] | None = None,
    workers: Workers = Workers(),  # noqa: B008 (frozen)
    role: ModelRole = OUTCOME_MODEL,
    failures: FailureLog | None = None,
    get_training_target: Callable[[Fold], Target] = complete_fold_target,
) -> tuple[NuisanceEstimates, CrossFitResult]:
    """Cross-fit the nuisance models, and any `rules` on the same folds and caches.

    `outcome_model` is a Q-learner, or a function from a `Fold` to expected rewards.
    Its predictions include any stratum effects, and are averaged over the repeats.
    `role` names it in errors. If y has several outcomes, `get_training_target` must
    return a fold's target with the one outcome of `data`.
    """
    if hasattr(outcome_model, "fit"):
        outcome_model = partial(predict_fold_rewards, outcome_model)
    if data.strata is not None:
        outcome_model = partial(
            predict_with_stratum_effects, outcome_model, get_training_target
        )
    estimators = {role: outcome_model, **(rules or {})}
    result = cross_fit(
        estimators, X, y, cv=cv, data=data, workers=workers, failures=failures
    )
    return NuisanceEstimates(data, result.predictions.pop(role).mean(axis=0)), result


def predict_fold_rewards(outcome_model: Estimator, fold: Fold) -> FloatArray:
    """Fit a Q-learner, and predict each arm's reward for the fold's test rows."""
    return predict_rewards(fold.cache.fit(outcome_model), fold.X_test)
