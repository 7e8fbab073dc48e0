"""Completion of a censored or missing target: in sample, or out of fold."""

from typing import Any

from skitr.data.checks.leakage import parse_training_target
from skitr.data.outcomes.observation import list_incomplete_outcomes
from skitr.data.target import check_target, select_outcome
from skitr.preprocessing.pseudo_outcomes.targets import SEED, TargetCompleter
from skitr.resampling.cross_fitting import Fold, ModelRole, cross_fit
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import make_k_fold
from skitr.utils.parallel import Workers
from skitr.utils.types import Table, Target

_ROLE = ModelRole("the model of censoring or missingness")
# Small studies need large training sets for the last follow-up times to be covered.
_MAX_ROWS_BY_FOLD_COUNT = {10: 5_000, 5: 50_000}


def complete_training_set(cache: FitCache) -> tuple[TargetCompleter | None, FitCache]:
    """Fit the nuisance models, and return them with the training set to learn from.

    Each row's outcome enters every pseudo-outcome, so none may be held out from it.
    A complete target has no models, and keeps its cache.
    """
    if not list_incomplete_outcomes(cache.y):
        return None, cache

    def fit_completer() -> tuple[TargetCompleter, FitCache]:
        X, y = cache.X, check_target(cache.y)
        completer = TargetCompleter().fit(X, y)
        return completer, FitCache(X, completer.transform(X, y))

    return cache.get_or_compute(TargetCompleter, fit_completer)


def complete_test_set(
    X: Table,
    y: Any,
    completer: TargetCompleter | None = None,
    workers: Workers = Workers(),  # noqa: B008 (frozen)
) -> Any:
    """Return y with pseudo-outcomes from models that were fitted without each row.

    Those are the `completer` of a training set, if it applies, or else cross-fitted.
    The result is for scoring only. A complete target is returned as it is.
    """
    if not (names := list_incomplete_outcomes(y)):
        return y
    if completer is not None and completer.can_transform(check_target(y)):
        return completer.transform(X, y)
    data, *_ = [parse_training_target(select_outcome(y, name), X) for name in names]
    n_folds = next((k for k, n in _MAX_ROWS_BY_FOLD_COUNT.items() if len(y) <= n), 2)
    cv = make_k_fold(data, SEED, n_folds=n_folds)
    result = cross_fit({_ROLE: _complete_fold}, X, y, cv=cv, data=data, workers=workers)
    return result.predictions[_ROLE][0]


def _complete_fold(fold: Fold) -> Target:
    # complete_test_set has checked all rows.
    completer = TargetCompleter().fit(fold.cache.X, fold.cache.y, check_input=False)
    return completer.transform(fold.X_test, fold.y[fold.test])
