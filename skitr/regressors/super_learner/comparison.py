"""Nested cross-validation of the super learner and its members."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from skitr.data.regression_data import parse_regression_data
from skitr.regressors.super_learner.base import BaseSuperLearner, estimate_risks
from skitr.regressors.super_learner.nesting import fit_nested_folds
from skitr.regressors.super_learner.weights import Combiner
from skitr.resampling.zero_weights import drop_zero_weight_rows
from skitr.utils.parallel import Workers, limit_blas_threads


def cross_validate_super_learner(
    super_learner: BaseSuperLearner,
    X: Any,
    y: Any,
    *,
    cv: Any = 10,
    sample_weight: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Compare the ensemble, the discrete choice and each member on held-out rows.

    The weights are relearned within each outer fold, with the other outer folds as
    the inner ones, so that no member is fitted twice on the same rows.

    Parameters
    ----------
    super_learner : SuperLearner or SuperLearnerClassifier
        Its `cv` is replaced by the shared folds. Its `n_jobs`, `random_state` and
        `verbose` apply.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates.
    y : array-like of shape (n_samples,)
        The outcome.
    cv : int, splitter or iterable of splits, default=10
        Three folds or more.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for all fits and risks.
    groups : array-like of shape (n_samples,), default=None
        Cluster labels, never split across folds. Standard errors are cluster-robust.

    Returns
    -------
    table : DataFrame
        Rows ``"super learner"``, ``"discrete"`` and the members. Columns ``risk`` and
        ``std_error``, and the same for the paired ``excess_risk`` over the ensemble.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import SuperLearner, cross_validate_super_learner
    >>> X, y = make_regression(100, 3, noise=20, random_state=0)
    >>> model = SuperLearner([("mean", DummyRegressor()), ("ridge", Ridge())])
    >>> cross_validate_super_learner(model, X, y)["risk"].idxmax()
    'mean'
    """
    if not isinstance(super_learner, BaseSuperLearner):
        raise TypeError(
            "super_learner must be a SuperLearner or a SuperLearnerClassifier; got "
            f"{super_learner!r}. Put any preprocessing inside its members."
        )
    model = clone(super_learner)
    data = parse_regression_data(model, X, y, sample_weight, groups)
    data, cv = drop_zero_weight_rows(data, cv)
    task = model._make_fold_task(data, cv)
    if task.n_folds < 3:
        raise ValueError(
            f"cv must have 3 folds or more for nesting; got {task.n_folds}."
        )
    folds, workers = range(task.n_folds), Workers(model.n_jobs, model.verbose)
    stack = fit_nested_folds(task, [(k,) for k in folds], workers)

    combiner, discrete = Combiner(model.method), Combiner(model.method, discrete=True)
    members = stack.fits.predict_out_of_fold(())[:, 0]
    stacked = np.empty((len(members), 2, members.shape[2]))
    with limit_blas_threads():
        for k in folds:
            for column, selected in enumerate([combiner, discrete]):
                stacked[task.fold == k, column] = stack.predict((k,), selected)[:, 0]
        predictions = np.hstack([stacked, members])
        losses = combiner.compute_losses(predictions, task.get_targets(0))
        risks = estimate_risks(losses, data)
        excess_risks = estimate_risks(losses - losses[0], data)
    return pd.DataFrame(
        np.transpose([*risks, *excess_risks]),
        index=pd.Index(["super learner", "discrete", *task.members], name="model"),
        columns=["risk", "std_error", "excess_risk", "excess_std_error"],
    )
