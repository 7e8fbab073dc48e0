import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


class LeastSquares(RegressorMixin, BaseEstimator):
    """Ridge regression without scikit-learn's slow input validation."""

    def __init__(self, alpha=1e-9):
        self.alpha = alpha

    def fit(self, X, y, sample_weight=None):
        design = make_design(X)
        weighted = design.T * (1 if sample_weight is None else sample_weight)
        penalty = np.diag([0] + [self.alpha] * (design.shape[1] - 1))
        self.coef_ = np.linalg.lstsq(weighted @ design + penalty, weighted @ y)[0]
        return self

    def predict(self, X):
        return make_design(X) @ self.coef_

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def make_design(X):
    return np.column_stack([np.ones(len(X)), np.nan_to_num(np.asarray(X, dtype=float))])
