"""The base class of regressors that accept mixed types and missing values."""

from abc import ABC, abstractmethod
from typing import Any

from sklearn.utils.validation import check_is_fitted

from skitr.data.regression_data import RegressionData, parse_regression_data
from skitr.utils.dataframes import check_table
from skitr.utils.sklearn_bases import BaseEstimator, RegressorMixin
from skitr.utils.types import FloatArray, Table


class TableRegressor(RegressorMixin, BaseEstimator, ABC):
    """A subclass starts `fit` with `_validate_fit_data`, and then sets `_model`."""

    @abstractmethod
    def _predict(self, X: Table) -> FloatArray:
        """Return the expected outcome for validated X."""

    def predict(self, X: Any) -> FloatArray:
        """Predict the outcome.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The columns seen in `fit`, in the same order.

        Returns
        -------
        predicted : ndarray of shape (n_samples,)
            The expected outcome of each row.
        """
        check_is_fitted(self)
        return self._predict(check_table(self, X, reset=False))

    def _validate_fit_data(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> RegressionData:
        # A failed refit must leave the estimator unfitted, not partially updated.
        vars(self).pop("_model", None)
        return parse_regression_data(self, X, y, sample_weight, groups)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
