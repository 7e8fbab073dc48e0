"""Cross-fitting of the outcome model, on the one outcome that a rule is scored on."""

from functools import partial
from typing import Any

from skitr.data.study_data import StudyData
from skitr.data.target import get_outcome_names
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.out_of_fold import complete_fold_target, cross_fit_nuisance
from skitr.resampling.cross_fitting import CrossFitResult, Fold
from skitr.rules.arguments import get_scoring_target
from skitr.utils.fitting import fit_clone
from skitr.utils.introspection import predict_rewards
from skitr.utils.types import Estimator, FloatArray, Table, Target


def cross_fit_scoring_nuisance(
    outcome_model: Estimator,
    rule: Estimator,
    X: Table,
    y: Target,
    data: StudyData,
    **options: Any,
) -> tuple[NuisanceEstimates, CrossFitResult]:
    """Run `cross_fit_nuisance`; if y has several outcomes, `rule` reduces them to 1."""
    if len(get_outcome_names(y)) > 1:
        options["get_training_target"] = partial(_get_fold_scoring_target, rule)
        outcome_model = partial(_predict_scoring_outcome, outcome_model, rule)
    return cross_fit_nuisance(outcome_model, X, y, data, **options)


def _get_fold_scoring_target(rule: Estimator, fold: Fold) -> Any:
    return get_scoring_target(rule, complete_fold_target(fold))


def _predict_scoring_outcome(
    outcome_model: Estimator, rule: Estimator, fold: Fold
) -> FloatArray:
    y_train = _get_fold_scoring_target(rule, fold)
    return predict_rewards(fit_clone(outcome_model, fold.cache.X, y_train), fold.X_test)
