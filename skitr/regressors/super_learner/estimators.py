"""The super learner estimators, and the regressor's leave-one-out shortcut."""

from typing import Any

import numpy as np

from skitr.data.regression_data import RegressionData
from skitr.regressors.super_learner.base import BaseSuperLearner
from skitr.regressors.super_learner.fold_fits import FoldTask
from skitr.regressors.super_learner.library import (
    make_classification_members,
    make_regression_members,
)
from skitr.regressors.super_learner.nesting import fit_nested_folds
from skitr.regressors.super_learner.weights import (
    LEAST_SQUARES_METHODS,
    LOG_LOSS_METHODS,
    Combiner,
)
from skitr.resampling.regressor_shortcuts import (
    LeaveOneOutModels,
    fit_models_by_fold,
    make_shared_model,
    regressor_shortcuts,
    try_regressor_shortcut,
)
from skitr.resampling.shortcuts import BLOCKS, N_BLOCKS, TUNE_PER_FOLD
from skitr.utils.labels import factorize_labels
from skitr.utils.messages import format_values
from skitr.utils.parallel import Workers
from skitr.utils.sklearn_bases import ClassifierMixin, RegressorMixin
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Labels, Table


class SuperLearner(RegressorMixin, BaseSuperLearner):
    r"""Average several regressors with the weights that minimize out-of-fold risk.

    With :math:`Z_{im}` the prediction of member :math:`m` for row :math:`i` from a
    fit without that row's fold, the weights minimize
    :math:`\sum_i (y_i - \sum_m \alpha_m Z_{im})^2` exactly. The members are then
    refitted on all rows. If `cv` is a number and there are no groups, a random forest
    is fitted only once, and its column of :math:`Z` is its out-of-bag prediction.

    A member that raises or predicts NaN in any fold gets weight 0 and a warning.

    Parameters
    ----------
    estimators : list of (str, regressor), default=None
        The members; Pipelines are refitted whole in each fold. Reach them with
        ``set_params(<name>=...)`` or ``set_params(<name>__<param>=...)``. None means
        `default_members`: "mean", "linear", "elastic_net", "splines", "forest" and
        "lightgbm", which accept mixed types and missing values.
    method : {"convex", "nnls", "discrete"}, default="convex"
        - "convex": the best non-negative weights that sum to 1.
        - "nnls": the best non-negative weights, divided by their sum.
        - "discrete": all weight on the best member.
    cv : int, splitter or iterable of splits, default=10
        A number of shuffled folds, or splits that hold out each row once.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any member that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Attributes
    ----------
    weights_ : ndarray of shape (n_members,)
        Non-negative, with sum 1.
    cv_risk_ : ndarray of shape (n_members,)
        Each member's held-out mean squared error; NaN if it failed.
    cv_predictions_ : ndarray of shape (n_samples, n_members)
        The held-out predictions :math:`Z`; NaN for a row of weight 0.
    risk_table_ : DataFrame
        By member: ``risk``, ``std_error``, ``weight``, and the reason for a
        ``failure``. For the ensemble's own risk, see `cross_validate_super_learner`.
    estimators_ : list
        The members fitted on all rows; None for one that failed.
    named_estimators_ : Bunch
        The same, by name.
    folds_ : ndarray of shape (n_samples,)
        Each row's fold; -1 for a row of weight 0.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> from skitr import SuperLearner
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-2, 2, size=(200, 1))
    >>> y = X[:, 0] ** 2 + rng.normal(size=200) / 4
    >>> members = [("ols", LinearRegression()), ("knn", KNeighborsRegressor())]
    >>> SuperLearner(members).fit(X, y).weights_.round(1)
    array([0., 1.])
    """

    _methods = LEAST_SQUARES_METHODS

    @staticmethod
    def default_members() -> list[tuple[str, Estimator]]:
        """Return the default library as a new list, to extend or to trim."""
        return make_regression_members()

    def predict(self, X: Any) -> FloatArray:
        """Predict the weighted average of the members.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        return self._predict_outputs(X)[:, 0]


class SuperLearnerClassifier(ClassifierMixin, BaseSuperLearner):
    """Average several classifiers with the weights that minimize out-of-fold risk.

    This is `SuperLearner` for two or more classes, on the members' probabilities.

    Parameters
    ----------
    estimators : list of (str, classifier), default=None
        Members with ``predict_proba``. None means `default_members`.
    method : str, default="convex"
        - "convex", "nnls", "discrete": as in `SuperLearner`, by the Brier score.
        - "log_loss": average the members' log-odds, with the non-negative weights of
          sum 1 that minimize the log loss. Probabilities are clipped at 0.001 first.
        - "nonnegative_log_loss": the same without the sum, then divided by it.
    cv : int, splitter or iterable of splits, default=10
        A number of shuffled folds, stratified by class, or splits that hold out each
        row once.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any member that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    cv_predictions_ : ndarray of shape (n_samples, n_members[, n_classes])
        Held-out probabilities: of the second class if there are two, else of each.
    weights_, cv_risk_, risk_table_, estimators_, named_estimators_, folds_
        As in `SuperLearner`. The risk is the method's loss.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skitr import SuperLearnerClassifier
    >>> X = np.linspace(-3, 3, 60)[:, None]
    >>> y = np.where(X[:, 0] > 0, "ill", "well")
    >>> members = [("prior", DummyClassifier()), ("logit", LogisticRegression())]
    >>> model = SuperLearnerClassifier(members, method="log_loss").fit(X, y)
    >>> model.predict([[2]]).tolist()
    ['ill']
    """

    _methods = LEAST_SQUARES_METHODS + LOG_LOSS_METHODS

    @staticmethod
    def default_members() -> list[tuple[str, Estimator]]:
        """Return the default library as a new list, to extend or to trim."""
        return make_classification_members()

    def predict_proba(self, X: Any) -> FloatArray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        return self._predict_outputs(X)

    def predict(self, X: Any) -> Labels:
        """Predict the most probable class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def _fit_classes(self, y: Any) -> Labels | None:
        self.classes_: Labels = factorize_labels(y)[0]
        if len(self.classes_) < 2:
            raise ValueError(
                "y must contain 2 or more classes; got only one class, "
                f"{format_values(self.classes_)}."
            )
        return self.classes_


@regressor_shortcuts.register(SuperLearner)
def _fit_leave_one_out(
    model: SuperLearner, X: Table, outcome: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    """Learn the weights per fold, and leave out rows by the members' shortcuts."""
    members = {k: fit for k, fit in model.named_estimators_.items() if fit is not None}
    data = RegressionData(X, outcome)
    sample = RegressionData(X, outcome[:, None])
    task = FoldTask(members, sample, model.folds_, has_random_folds=True)
    # The folds of a custom splitter may depend on the outcomes, which would be leakage.
    if not isinstance(model.cv, int) or task.n_folds < 3 or len(outcome) < N_BLOCKS:
        return None
    folds = np.unique(task.fold[rows]).tolist()
    stack = fit_nested_folds(task, [(k,) for k in folds], workers)
    by_fold = {k: stack.compute_weights((k,), Combiner(model.method))[0] for k in folds}
    weights = np.array([by_fold[k] for k in task.fold[rows]])

    parts = [
        (column[:, None], _fit_leave_one_out_member(fit, data, rows, workers))
        for fit, column in zip(members.values(), weights.T, strict=True)
        if column.any()
    ]

    def predict(X_new: Table, paired: bool) -> FloatArray:
        terms = [np.where(w > 0, w * m.predict(X_new, paired), 0) for w, m in parts]
        return np.asarray(sum(terms))

    methods = [TUNE_PER_FOLD, *(name for _, models in parts for name in models.methods)]
    return LeaveOneOutModels(predict, tuple(dict.fromkeys(methods)))


def _fit_leave_one_out_member(
    fitted: Estimator, data: RegressionData, rows: IntArray, workers: Workers
) -> LeaveOneOutModels:
    def refit_block(train: BoolArray, test: IntArray) -> LeaveOneOutModels:
        return make_shared_model(data.take(train).fit(fitted).predict, len(test))

    models = try_regressor_shortcut(fitted, data.X, data.y, rows, workers)
    if models is None:
        models = fit_models_by_fold(
            len(data), rows, N_BLOCKS, BLOCKS, refit_block, workers
        )
    assert models is not None
    return models
