"""Simulated data with known estimands, and a fast classifier for simulations."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from skitr import make_target
from skitr.datasets import make_mixture

GRID = np.linspace(-2, 2, 401)[:, None]


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


class LinearClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.intercept_, self.coef_ = np.linalg.lstsq(add_intercept(X), y)[0]
        return self

    def predict(self, X):
        return np.where(self.intercept_ + self.coef_ * X[:, 0] > 0, 1, -1)


def make_mixture_arrays(n, delta, seed):
    data = make_mixture(n, delta=delta, random_state=seed)
    return data.X.to_numpy(), data.y


def make_linear_cate_trial(n, coefficient, seed, group_size=1):
    """Simulate a CATE of coefficient * x. Each group repeats one row."""
    rng = np.random.default_rng(seed)
    group = np.arange(n * group_size) // group_size
    x, arm = rng.choice(GRID[:, 0], n), rng.integers(2, size=n)
    outcome = x + arm * coefficient * x + rng.normal(size=n)
    y = make_target(outcome[group], arm[group], propensity={0: 0.5}, groups=group)
    return x[group, None], y


def contains_value(result, truth):
    return result.ci_low <= truth <= result.ci_high
