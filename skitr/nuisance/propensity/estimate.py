"""Cross-fitted probabilities of each arm."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.positivity import check_arms_available
from skitr.data.columns import ColumnParser
from skitr.data.regression_data import RegressionData
from skitr.data.target import get_sample_weight
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import expand_rows, omit_zero_weight_rows
from skitr.nuisance.propensity.default_model import make_default_classifier
from skitr.nuisance.propensity.inputs import parse_assignment_data
from skitr.regressors.super_learner.fold_fits import predict_outputs
from skitr.resampling.cross_fitting import Fold, ModelRole, cross_fit
from skitr.resampling.folds import check_can_be_split, make_k_fold
from skitr.utils.class_weights import remove_class_weights
from skitr.utils.components import has_method_after_fit
from skitr.utils.fitting import (
    accepts_sample_weight,
    clone_with_seed,
    draw_seed,
)
from skitr.utils.messages import format_rows
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Seed
from skitr.utils.validation import RowAligner

_MIN_PROBABILITY = 1e-12
_PROPENSITY_MODEL = ModelRole(
    "the propensity model (if it needs complete numeric input, prepend TableEncoder())"
)


def estimate_propensity(
    X: Any,
    treatment: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    estimator: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> pd.DataFrame:
    """Estimate each subject's probability of each arm from observational data.

    The probabilities are out-of-fold predictions from 5-fold cross-fitting. Small ones
    are not clipped: inspect them with `check_overlap`.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates known before treatment. They must include all confounders.
    treatment : array-like of shape (n_samples,)
        The arm that each subject received: any labels, 2 to 50 arms.
    groups : array-like of shape (n_samples,), default=None
        Clusters, kept whole in the folds. Pass the same to `make_target`.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights; pass the same to `make_target`. The probabilities are then
        those of the weighted population. A row of weight 0 gets the arm proportions.
    estimator : classifier with predict_proba, default=None
        It receives X with its names and types, and each arm as its index in the sorted
        labels. None means a super learner of the arm proportions, logistic regressions,
        logistic splines and LightGBM, which needs no preprocessing of X. Class weights
        are removed from the clones, since they bias the probabilities.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any part of `estimator` that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    propensity : DataFrame of shape (n_samples, n_arms)
        A column per arm, with the index of X, for ``make_target(propensity=)``.

    Raises
    ------
    UnavailableArmError
        If a category or range of a covariate lacks an arm with a large expected count.

    Examples
    --------
    >>> from skitr import estimate_propensity, make_target
    >>> from skitr.datasets import make_observational_study
    >>> study = make_observational_study(300)
    >>> df = study.frame
    >>> propensity = estimate_propensity(study.X, df["arm"])
    >>> propensity.columns.tolist()
    ['drug', 'surgery', 'usual care']
    >>> y = make_target(df["recovery"], df["arm"], propensity=propensity)
    """
    X, y, index = parse_assignment_data(
        X, treatment, groups, sample_weight, RowAligner()
    )
    seed = draw_seed(random_state)
    with omit_zero_weight_rows(X, y) as (X, used_y):
        data = parse_training_target(used_y, X)
        check_can_be_split(data)
        classifier = _resolve_classifier(estimator, data, seed)
        parser = ColumnParser(X)
        check_arms_available(parser, parser.parse_table(X), data)

    sample = RegressionData(X, data.arm, data.normalized_weights, data.groups)
    [table] = cross_fit(
        {_PROPENSITY_MODEL: partial(_predict_fold, classifier, sample, len(data.arms))},
        X,
        data.arm,
        cv=make_k_fold(data, seed),
        data=data,
        workers=Workers(n_jobs, verbose),
    ).predictions[_PROPENSITY_MODEL]
    is_zero = table[np.arange(len(data)), data.arm] < _MIN_PROBABILITY
    is_zero = expand_rows(is_zero, weights := get_sample_weight(y), False)
    if is_zero.any():
        raise ValueError(
            "The classifier gives probability 0 to the arm that was received in "
            f"{format_rows(is_zero)}, whose weight would be infinite. Use a smoother "
            "one: larger leaves, more neighbors, a penalty, or CalibratedClassifierCV."
        )
    # make_target rejects zeros. These are for arms not received, so enter no weight.
    table = np.maximum(table, _MIN_PROBABILITY)
    table /= table.sum(axis=1, keepdims=True)
    table = expand_rows(table, weights, data.propensity_matrix[0])
    return pd.DataFrame(table, index=index, columns=data.arms)


def _resolve_classifier(estimator: Any, data: TreatmentData, seed: int) -> Estimator:
    if estimator is None:
        if data.n_units < 3:
            raise ValueError(
                "The default model needs 3 groups or more, since it splits each "
                "training set again; there are 2. Make the group a column of X instead."
            )
        return make_default_classifier(len(data), seed)
    if isinstance(estimator, type) or not has_method_after_fit(
        estimator, "predict_proba"
    ):
        raise TypeError(
            "estimator must be an instance of a classifier with predict_proba, such as "
            f"LogisticRegression(); got {estimator!r}. CalibratedClassifierCV gives "
            "probabilities to a classifier that has none."
        )
    if data.normalized_weights is not None and not accepts_sample_weight(estimator):
        raise TypeError(
            f"The fit method of estimator must take sample_weight; got {estimator!r}. "
            "Use the default, or a classifier such as LogisticRegression()."
        )
    return remove_class_weights(clone_with_seed(estimator, seed))


def _predict_fold(
    classifier: Estimator, sample: RegressionData, n_arms: int, fold: Fold
) -> FloatArray:
    fitted = sample.take(fold.train).fit(classifier)
    return predict_outputs(fitted, fold.X_test, np.arange(n_arms))
