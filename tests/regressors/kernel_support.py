"""Simulated data and a reference solver for the kernel ridge tests."""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel


def make_sine_data(n, p=4, seed=0, noise=0.3):
    """Return X, an outcome that depends on its first two columns, and E[y | X]."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, size=(n, p))
    mean = np.sin(2 * X[:, 0]) + X[:, 1] ** 2
    return X, mean + noise * rng.normal(size=n), mean


def predict_with_bordered_system(Z, y, weights, scales, penalty, X_test):
    """Solve the KKT system of kernel ridge with an unpenalized intercept."""
    Z, X_test, n = Z * np.sqrt(scales), X_test * np.sqrt(scales), len(Z)
    system = np.ones((n + 1, n + 1))
    system[:n, :n] = rbf_kernel(Z, gamma=1) + np.diag(penalty / weights)
    system[n, n] = 0
    solution = np.linalg.solve(system, np.append(y, 0))
    return rbf_kernel(X_test, Z, gamma=1) @ solution[:n] + solution[n]
