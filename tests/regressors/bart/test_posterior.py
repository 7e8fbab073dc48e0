"""BART's draws against exact enumerated posteriors and reference implementations."""

from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skitr import BARTRegressor

ORACLE_DIRECTORY = Path(__file__).parents[1] / "oracles"


def enumerate_trees(box, depth=0):
    """Yield (prior, leaves) for each tree on a box of integer ranges."""
    splittable = [j for j, values in enumerate(box) if len(values) > 1]
    split_probability = 0.95 / (1 + depth) ** 2 if splittable else 0
    yield 1 - split_probability, [box]
    for j in splittable:
        for cut in range(1, len(box[j])):
            subtrees = [
                enumerate_trees((*box[:j], part, *box[j + 1 :]), depth + 1)
                for part in (box[j][:cut], box[j][cut:])
            ]
            rule_probability = split_probability / len(splittable) / (len(box[j]) - 1)
            for (p_left, left), (p_right, right) in product(*subtrees):
                yield rule_probability * p_left * p_right, left + right


class ExactPosterior:
    """The posterior on a small integer grid, by summing over all forests."""

    def __init__(self, X, y, n_trees, shrinkage):
        box = tuple(range(maximum + 1) for maximum in X.max(axis=0))
        self.cells = np.array(list(product(*box)))
        rows = (X[:, None] == self.cells).all(axis=2).argmax(axis=1)
        partitions = Counter()
        for prior, leaves in enumerate_trees(box):
            membership = np.array(
                [[tuple(c) in product(*leaf) for leaf in leaves] for c in self.cells]
            )
            if membership[rows].any(axis=0).all():
                partitions[tuple((membership @ membership.T).ravel())] += prior

        design = np.column_stack([np.ones(len(y)), X])
        ols_variance = np.linalg.lstsq(design, y)[1][0] / (len(y) - design.shape[1])
        self.noise_variances = ols_variance * np.geomspace(1e-3, 1e3, 300)
        scale = ols_variance * stats.chi2.ppf(0.1, 3) / 2
        noise_prior = (
            stats.invgamma.pdf(self.noise_variances, 3 / 2, scale=scale)
            * self.noise_variances
        )
        center = (y.min() + y.max()) / 2
        leaf_variance = (np.ptp(y) / 2 / shrinkage) ** 2 / n_trees

        weights, means, variances = [], [], []
        self.forests = list(product(partitions, repeat=n_trees))
        for forest in self.forests:
            kernel = leaf_variance * np.sum(forest, axis=0).reshape(len(self.cells), -1)
            eigenvalues, eigenvectors = np.linalg.eigh(kernel[np.ix_(rows, rows)])
            inverse = 1 / (eigenvalues + self.noise_variances[:, None])
            rotated = (y - center) @ eigenvectors
            cross_covariance = kernel[:, rows] @ eigenvectors
            likelihood = np.sqrt(inverse.prod(axis=1)) * np.exp(
                -inverse @ rotated**2 / 2
            )
            forest_prior = np.prod([partitions[tree] for tree in forest])
            weights.append(forest_prior * noise_prior * likelihood)
            means.append(center + (inverse * rotated) @ cross_covariance.T)
            variances.append(kernel.diagonal() - inverse @ cross_covariance.T**2)
        self.weights = np.array(weights) / np.sum(weights)
        self.means, self.variances = np.array(means), np.array(variances)

    def compute_expectation(self, values):
        return np.einsum("fs,fsc->c", self.weights, values)

    def compute_cdf(self, points, kind):
        variances = (
            self.variances + (kind == "predictive") * self.noise_variances[:, None]
        )
        return self.compute_expectation(
            stats.norm.cdf(points, self.means, np.sqrt(variances))
        )


def make_grid_data(shape, signal):
    """Return data on a grid whose last cell is empty, which excludes some trees.

    `signal` must be small: a chain with few trees mixes slowly between sharp modes.
    """
    rng = np.random.default_rng(0)
    cells = np.array(list(product(*map(range, shape))))[:-1]
    X = np.vstack([cells, cells, cells[:2]])
    return X, signal * (X[:, 0] == 1) * (1 + X[:, 1]) + rng.normal(size=len(X))


@pytest.mark.parametrize(("shape", "signal"), [((4, 2), 0), ((3, 3), 1)])
def test_single_tree_partition_frequencies_match_exact_posterior(shape, signal):
    X, y = make_grid_data(shape, signal)
    exact = ExactPosterior(X, y, n_trees=1, shrinkage=2)
    chains = (BARTRegressor(1, n_draws=100_000, random_state=s) for s in range(20))
    draws = np.hstack([c.fit(X, y).predict_draws(exact.cells)[:, ::10] for c in chains])
    is_same_leaf = np.abs(draws[:, None] - draws) < 1e-9
    forests = np.array(exact.forests)[:, 0]
    hash_weights = np.random.default_rng(0).integers(2**50, size=forests.shape[1])
    partition_counts = Counter(
        (hash_weights @ is_same_leaf.reshape(len(hash_weights), -1)).tolist()
    )
    frequencies = (
        np.array([partition_counts[key] for key in forests @ hash_weights])
        / draws.shape[1]
    )
    assert frequencies.sum() > 0.9999
    assert np.abs(frequencies - exact.weights.sum(axis=1)).sum() / 2 < 0.02


@pytest.mark.parametrize(
    ("n_trees", "shape", "shrinkage"), [(2, (3, 2), 1), (3, (2, 2), 3)]
)
def test_bart_mean_noise_std_and_intervals_match_exact_posterior(
    n_trees, shape, shrinkage
):
    X, y = make_grid_data(shape, signal=1)
    exact = ExactPosterior(X, y, n_trees, shrinkage=shrinkage)
    model = BARTRegressor(n_trees, n_draws=400_000, shrinkage=shrinkage).fit(X, y)
    assert_allclose(
        model.predict(exact.cells), exact.compute_expectation(exact.means), atol=0.015
    )
    noise_std = exact.weights.sum(axis=0) @ np.sqrt(exact.noise_variances)
    assert model.noise_std_.mean() == pytest.approx(noise_std, rel=0.005)
    for kind in ["mean", "predictive"]:
        low, high = model.predict_interval(exact.cells, 0.8, kind=kind).T
        assert_allclose(exact.compute_cdf(low, kind), 0.1, atol=0.005)
        assert_allclose(exact.compute_cdf(high, kind), 0.9, atol=0.005)


@pytest.fixture(scope="module", params=["friedman", "steps"])
def fitted_problem(request):
    table = pd.read_csv(ORACLE_DIRECTORY / "bart_data.csv")
    table = table[table["problem"] == request.param]
    X, train = table.filter(regex="^x"), table["train"] == 1
    model = BARTRegressor(n_draws=10_000, n_burn_in=1_000)
    return model.fit(X[train], table["y"][train]), X[~train], table[~train]


@pytest.mark.parametrize("package", ["dbarts", "stochtree"])
def test_bart_predictions_intervals_and_coverage_match_reference_packages(
    fitted_problem, package
):
    model, X, table = fitted_problem
    reference = pd.read_csv(ORACLE_DIRECTORY / f"bart_{package}.csv")
    reference = reference[reference["problem"] == table["problem"].iloc[0]]
    posterior_std = (reference["mean_high"] - reference["mean_low"]).mean() / 3.29
    difference = model.predict(X) - reference["mean"]
    assert np.sqrt(np.mean(difference**2)) < 0.3 * posterior_std
    assert model.noise_std_.mean() == pytest.approx(
        reference["noise_std"].mean(), rel=0.1
    )
    for kind, column in [("mean", "truth"), ("predictive", "y")]:
        actual = model.predict_interval(X, 0.9, kind=kind)
        expected = reference[[f"{kind}_low", f"{kind}_high"]].to_numpy()
        assert np.diff(actual).mean() == pytest.approx(
            np.diff(expected).mean(), rel=0.1
        )
        coverage = [
            table[column].between(*bounds.T).mean() for bounds in (actual, expected)
        ]
        assert coverage[0] == pytest.approx(coverage[1], abs=0.04)
