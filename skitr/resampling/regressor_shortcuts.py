"""Leave-one-out models of a regressor, and the registry of shortcuts to them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from skitr.resampling.cross_fitting import map_folds
from skitr.resampling.folds import Folds, assign_stratified_folds
from skitr.resampling.shortcuts import Registry
from skitr.utils.dataframes import take_rows
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Table

_SERIAL_WORKERS = Workers(verbose=False)

# make_folds(n_folds) splits all samples, and predicts the rows to leave out.
type FoldFactory = Callable[[int], Folds]


@dataclass(frozen=True)
class LeaveOneOutModels:
    """One model per left-out row, each fitted without that row's outcome.

    Attributes
    ----------
    predict : callable
        ``predict(X, paired)``. If paired, the k-th model predicts the k-th row of X
        alone, which gives shape (n_models, 1). Otherwise each model predicts every
        row, which gives (n_models, len(X)). A model that needs a refit gives NaN.
    methods : tuple of str
        The shortcuts that made the models.
    """

    predict: Callable[[Table, bool], FloatArray]
    methods: tuple[str, ...]

    def compose_transforms(
        self, encode: Callable[[Table], Table], offset: float, factor: float
    ) -> LeaveOneOutModels:
        """Return models that predict ``offset + factor * model(encode(X))``."""
        return LeaveOneOutModels(
            lambda X, paired: offset + factor * self.predict(encode(X), paired),
            self.methods,
        )


# handler(regressor, X, outcome, rows, workers) leaves out each row, or returns None.
# The regressor is fitted on X and the outcome, and must not be modified.
# One that supports groups also takes `groups`, and then leaves out each row's group.
regressor_shortcuts = Registry[Callable[..., LeaveOneOutModels | None]]()


def try_regressor_shortcut(
    fitted: Estimator,
    X: Table,
    outcome: FloatArray,
    rows: IntArray,
    workers: Workers = _SERIAL_WORKERS,
    groups: IntArray | None = None,
    sample_weight: FloatArray | None = None,
    make_folds: FoldFactory | None = None,
) -> LeaveOneOutModels | None:
    """Return the models from a fitted regressor's shortcut, if one applies."""
    if (handler := regressor_shortcuts.find_handler(fitted, groups)) is None:
        return None
    options: dict[str, Any] = {} if groups is None else {"groups": groups}
    if sample_weight is not None:
        if regressor_shortcuts.rejects_weights(fitted):
            return None
        options["sample_weight"] = sample_weight
    if regressor_shortcuts.accepts_folds(fitted):
        options["make_folds"] = make_folds
    return handler(fitted, X, outcome, rows, workers, **options)


def apply_model_weights(
    weights: FloatArray, basis: FloatArray, paired: bool
) -> FloatArray:
    """Apply each model's weights (a row) to basis values (a row per point)."""
    if paired:
        return np.asarray(np.einsum("ij,ij->i", weights, basis)[:, None])
    return weights @ basis.T


def make_basis_models(
    basis: Callable[[Table], FloatArray], weights: FloatArray, *methods: str
) -> LeaveOneOutModels:
    """Return models that weight shared basis functions, such as columns or trees."""
    return LeaveOneOutModels(
        lambda X, paired: apply_model_weights(weights, basis(X), paired), methods
    )


def make_shared_model(
    predict: Callable[[Table], Any], n_models: int
) -> LeaveOneOutModels:
    """Use one model, fitted without any of the left-out rows, for all of them."""
    return make_basis_models(
        lambda X: np.reshape(predict(X), (-1, 1)), np.ones((n_models, 1))
    )


def merge_models(
    parts: Sequence[tuple[BoolArray, LeaveOneOutModels]], *methods: str
) -> LeaveOneOutModels:
    """Merge the models of masked subsets of the rows; other rows predict NaN."""

    def predict(X: Table, paired: bool) -> FloatArray:
        result = np.full((len(parts[0][0]), 1 if paired else len(X)), np.nan)
        for mask, models in parts:
            result[mask] = models.predict(take_rows(X, mask) if paired else X, paired)
        return result

    inner = [method for _, models in parts for method in models.methods]
    return LeaveOneOutModels(predict, tuple(dict.fromkeys([*methods, *inner])))


def fit_models_by_fold(
    n_samples: int,
    rows: IntArray,
    n_folds: int,
    method: str,
    fit_fold: Callable[[BoolArray, IntArray], LeaveOneOutModels | None],
    workers: Workers,
    make_folds: FoldFactory | None = None,
) -> LeaveOneOutModels | None:
    """Split the sample, and merge `fit_fold(train, rows)` of each fold's rows.

    A caller that requests one of its own folds at a time passes `make_folds`, so that
    each request needs one fit instead of `n_folds`.
    """
    if make_folds is None:
        strata = np.zeros(n_samples, dtype=np.intp)
        folds = assign_stratified_folds(strata, n_folds, np.random.RandomState(0))
        cv = Folds.from_assignments(folds, rows)
    else:
        cv = make_folds(n_folds)
    title = f"Jackknife ({method})"
    results = map_folds(lambda split: fit_fold(*split), cv, workers, title)
    parts = [(cv.get_test_mask(k), each) for k, each in enumerate(results) if each]
    return merge_models(parts, method) if parts else None


def has_default_params_except(estimator: Estimator, names: Collection[str]) -> bool:
    """Return whether every parameter other than `names` has its default value."""
    params = vars(estimator)
    estimator_class: type = type(estimator)
    return all(
        type(params[name]) is type(default) and params[name] == default
        for name, default in _get_default_params(estimator_class).items()
        if name not in names
    )


@cache
def _get_default_params(estimator_class: type) -> dict[str, Any]:
    return dict(estimator_class().get_params(deep=False))
