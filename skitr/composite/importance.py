"""Leave-one-covariate-out importance for a composite's cross-validated R²."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from skitr.composite.nested_r2 import NestedFolds, RelativeError
from skitr.composite.transformer import CompositeOutcome
from skitr.utils.dataframes import to_pandas
from skitr.utils.messages import format_values
from skitr.utils.parallel import Workers
from skitr.utils.types import Table

_PROGNOSTIC_LABEL = "prognostic, not effect modification: see evaluate_heterogeneity"


def variable_importance(
    composite: CompositeOutcome,
    X: Any,
    Y: Any,
    *,
    features: Any = None,
    cv: Any = 10,
    groups: Any = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the decrease in R² without each variable, or group of variables.

    `cross_validate_composite` is repeated, weights included, on the same folds with
    the variable held constant. The importance is conditional on all other variables,
    so strongly correlated variables should form one group.

    The importance is prognostic: it measures prediction of the outcomes, pooled over
    the arms, and not effect modification. For the covariates that change a treatment's
    effect, see the `modifiers` of `evaluate_heterogeneity`.

    Parameters
    ----------
    composite : CompositeOutcome
        As in `cross_validate_composite`.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates.
    Y : table of shape (n_samples, n_outcomes), or a target
        Complete outcomes.
    features : list of columns, or mapping from name to columns, default=None
        The columns to omit, by name in a frame and by index in an array.
        None means each column in turn.
    cv : int, splitter or iterable of splits, default=10
        Three folds or more.
    groups : array-like of shape (n_samples,), default=None
        Clusters, each kept within one fold. Intervals are then cluster-robust.
    level : float, default=0.95
        The confidence level.

    Returns
    -------
    table : DataFrame
        A row per feature, the most important first: ``importance`` (R² with it minus
        R² without), ``std_error``, ``ci_low``, ``ci_high`` (never below 0),
        ``p_value`` (one-sided, not adjusted for the number of rows), ``r2_without``.
        If `Y` is a target, ``table.columns.name`` labels the table as prognostic.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import CompositeOutcome, variable_importance
    >>> from skitr.datasets import make_six_outcomes
    >>> cohort = make_six_outcomes(500)
    >>> features = {"shared": ["x1", "x2", "x3"], "specific": ["x4", "x5", "x6"]}
    >>> table = variable_importance(
    ...     CompositeOutcome(Ridge()), cohort.X, cohort.Y, features=features
    ... )
    >>> table.index.tolist()
    ['shared', 'specific']
    """
    nested = NestedFolds(composite, X, Y, cv, groups, level)
    indices = _parse_features(nested.sample.X, features)
    workers = Workers(composite.n_jobs, composite.verbose)
    # Features run in parallel, so each of their fits is serial.
    nested.composite.set_params(n_jobs=1)
    compute = partial(_compute_ablation_error, nested)
    full, *reduced = workers.map(compute, [[], *indices.values()], "Importance")

    # Importance is at most the full R², whose lower limit and p-value bound its own.
    _, full_low, _, full_p_value = nested.summarize_r2(full)
    rows = []
    for each in reduced:
        change = each.ratio - full.ratio
        influence = each.ratio * each.influence - full.ratio * full.influence
        std_error, low, high, p_value = nested.summarize_estimate(change, influence)
        # A null feature's estimate is negative, but its population importance is 0.
        limits = min(low, full_low), max(high, 0.0)
        p_value = max(p_value, full_p_value)
        rows.append((change, std_error, *limits, p_value, 1 - each.ratio))
    columns = ["importance", "std_error", "ci_low", "ci_high", "p_value", "r2_without"]
    table = pd.DataFrame(rows, pd.Index(list(indices), name="feature"), columns)
    if nested.outcomes.target is not None:
        table.columns.name = _PROGNOSTIC_LABEL
    return table.sort_values("importance", ascending=False, kind="stable")


def _parse_features(X: Table, features: Any) -> dict[Any, list[int]]:
    """Map each feature's name to its column indices."""
    is_array = isinstance(X, np.ndarray)
    columns: list[Any] = [*range(X.shape[1])] if is_array else nw.from_native(X).columns
    if not isinstance(features, Mapping):
        names = columns if features is None else _to_list(features)
        features = {name: [name] for name in names}
    if not features:
        raise ValueError("features is empty. Name some columns, or pass None for all.")
    indices = {}
    for name, value in features.items():
        members = _to_list(value)
        if not members or any(member not in columns for member in members):
            raise ValueError(
                f"The feature {name!r} must list columns of X "
                f"({format_values(columns)}); got {value!r}."
            )
        indices[name] = [columns.index(member) for member in members]
    return indices


def _to_list(columns: Any) -> list[Any]:
    return list(columns) if pd.api.types.is_list_like(columns) else [columns]


def _compute_ablation_error(nested: NestedFolds, indices: list[int]) -> RelativeError:
    sample = replace(nested.sample, X=_make_columns_constant(nested.sample.X, indices))
    return nested.compute_error(*nested.fit_folds(sample))


def _make_columns_constant(X: Table, indices: list[int]) -> Table:
    """Fill columns with their first non-missing value; a drop would shift indices."""
    rows = to_pandas(X).iloc[:, indices].notna().to_numpy().argmax(axis=0)
    if isinstance(X, np.ndarray):
        X = X.copy()
        X[:, indices] = X[rows, indices]
        return X
    frame = nw.from_native(X, eager_only=True)
    for index, row in zip(indices, rows, strict=True):
        frame = frame.with_columns(frame[:, index][np.full(len(frame), row)])
    return frame.to_native()
