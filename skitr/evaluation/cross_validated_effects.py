"""Out-of-fold effect predictions."""

from typing import Any

from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.repeated_rows import group_repeated_rows
from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.data.target import get_sample_weight
from skitr.data.zero_weight_rows import drop_zero_weight_rows, expand_rows
from skitr.resampling.splitters import make_cv_folds
from skitr.resampling.zero_weights import restrict_explicit_splits
from skitr.rules.arguments import check_is_rule
from skitr.rules.effects import cross_fit_effects
from skitr.utils.dataframes import as_table
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Seed


def cross_val_effects(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    reference: Any,
    cv: Any = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> FloatArray:
    """Predict each subject's CATE from a model that was fitted without their fold.

    Parameters
    ----------
    estimator : rule, or a Pipeline or search that ends in one
        Any rule that `predict_effects` accepts. It is cloned for each fold.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Pretreatment covariates.
    y : target of shape (n_samples,)
        From `make_target`.
    reference : label
        The arm that the others are compared with.
    cv : int, splitter, iterable of splits or None, default=None
        An integer is a number of folds that balance the arms and strata and keep
        groups whole; None means 5. Predictions of a repeated splitter are averaged.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds of an integer `cv`, and any unseeded part of `estimator`.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    effects : ndarray of shape (n_samples, n_arms)
        In the outcome's units and sign, with a column per arm in sorted order, and 0
        in that of `reference`. Rows of weight 0 are NaN.

    Examples
    --------
    >>> from skitr import QLearner, cross_val_effects
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> cross_val_effects(QLearner("linear"), trial.X, trial.y, reference=0).shape
    (200, 3)
    """
    check_is_rule(estimator, "estimator")
    weights, seed = get_sample_weight(y), draw_seed(random_state)
    X, y = drop_zero_weight_rows(as_table(X), y)
    y = group_repeated_rows(X, y)
    data = parse_training_target(y, X)
    parse_reference_arm(data.arms, reference)
    effects = cross_fit_effects(
        clone_with_seed(estimator, seed),
        X,
        y,
        data,
        reference=reference,
        cv=make_cv_folds(restrict_explicit_splits(cv, weights), X, y, data, seed),
        workers=Workers(n_jobs, verbose),
    )
    aligned: FloatArray = expand_rows(effects.mean(axis=0), weights, float("nan"))
    return aligned
