"""Simulate the coverage, width, power and time of the generalization intervals.

Each interval is checked against its own estimand, which is known exactly or from a
large simulation. Fast settings use `replicates` samples, slow ones 25% or 40% of that.

Usage: python examples/benchmarks/generalization.py [part] [replicates] [first seed]
where a part is all, adaptive, fixed, projection, curve, bounds or time.
"""

import sys
from functools import partial
from itertools import combinations

import numpy as np
from scipy import special, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.tree import DecisionTreeClassifier
from timing import measure_cpu_time, measure_unit_seconds

from skitr import (
    adaptive_interval,
    estimate_learning_curve,
    fixed_interval,
    make_target,
    projection_interval,
)
from skitr.datasets import make_mixture

# The support of a discrete uniform covariate, and the CATE of arm 1 at each point.
GRID = np.linspace(-2, 2, 2001)
EFFECTS = {
    "no effect": 0 * GRID,
    "ties in half": 1.0 * (GRID > 0),
    "clear effect": GRID,
}


def make_trial(name, n, seed, group_size=1):
    """Simulate two arms. Groups share their arm and half of the noise."""
    rng = np.random.default_rng(seed)
    grid_indices, group = rng.integers(len(GRID), size=n), np.arange(n) // group_size
    arm = rng.integers(2, size=n)[group]
    noise = (rng.normal(size=n) + rng.normal(size=n)[group]) / np.sqrt(2)
    outcome = GRID[grid_indices] + arm * EFFECTS[name][grid_indices] + noise
    groups = group if group_size > 1 else None
    return GRID[grid_indices, None], make_target(
        outcome, arm, propensity={0: 0.5}, groups=groups
    )


def compute_true_value(name, rule):
    return np.mean(EFFECTS[name] * rule.predict(GRID[:, None]))


def compute_best_linear_value(name):
    fitted_effects = np.polyval(np.polyfit(GRID, EFFECTS[name], 1), GRID)
    return np.mean(EFFECTS[name] * (fitted_effects > 0))


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """The sign of a linear fit, without the input validation that would dominate."""

    def fit(self, X, y):
        """Fit the intercept and the coefficient."""
        design = np.column_stack([np.ones(len(X)), X])
        self.intercept_, self.coef_ = np.linalg.lstsq(design, y)[0]
        return self

    def predict(self, X):
        """Return -1 or 1."""
        return np.where(self.intercept_ + self.coef_ * X[:, 0] > 0, 1, -1)


class LinearTLearner(BaseEstimator):
    """Recommend the arm whose least-squares fit predicts the higher outcome."""

    def fit(self, X, y):
        """Fit one model per arm."""
        arm_masks = [y["treatment"] == arm for arm in (0, 1)]
        self.models_ = [
            LinearClassifier().fit(X[mask], y["outcome"][mask]) for mask in arm_masks
        ]
        return self

    def predict(self, X):
        """Return 0 or 1."""
        means = [model.intercept_ + model.coef_ * X[:, 0] for model in self.models_]
        return np.argmax(means, axis=0)


def compute_percentile_interval(x, losses, seed):
    """Return the centered bootstrap interval of a linear rule's loss, and the fit."""
    n, design = len(x), np.column_stack([np.ones(len(x)), x])
    counts = np.random.default_rng(seed).multinomial(n, np.ones(n) / n, size=1000)
    counts = np.vstack([np.ones(n), counts])
    grams = counts @ (design[:, :, None] * design[:, None]).reshape(n, 4)
    moments = (counts * (losses[0] - losses[1])) @ design
    coefficients = np.linalg.solve(grams.reshape(-1, 2, 2), moments[..., None])[..., 0]
    row_losses = np.where(coefficients @ design.T > 0, losses[1], losses[0])
    deviations = ((counts - 1) * row_losses).mean(axis=1)[1:]
    interval = row_losses[0].mean() - np.quantile(deviations, [0.975, 0.025])
    return interval, coefficients[0]


def score_interval(result, truth):
    """Return whether the interval covers `truth`, and its width."""
    return result.ci_low <= truth <= result.ci_high, result.ci_high - result.ci_low


def print_means(title, run_replicate, seeds, *names):
    means = np.mean([run_replicate(seed) for seed in seeds], axis=0)
    cells = (f"{name} {mean:.3f}" for name, mean in zip(names, means, strict=True))
    print(f"  {title:44}", *cells, f"({len(seeds)})", sep="  ", flush=True)


def benchmark_adaptive_interval(seeds):
    def run_error_replicate(delta, seed):
        data = make_mixture(100, delta=delta, random_state=seed)
        result = adaptive_interval(data.X.to_numpy(), data.y, random_state=seed)
        truth = data.true_error(result.rule)
        losses = 1.0 * (data.y != np.array([[-1], [1]]))
        (low, high), _ = compute_percentile_interval(data.X["x"], losses, seed)
        return *score_interval(result, truth), low <= truth <= high, high - low

    def run_value_replicate(name, n, group_size, seed):
        X, y = make_trial(name, n, seed, group_size)
        result = adaptive_interval(X, y, random_state=seed)
        # The percentile bootstrap gets the true main effect as its outcome model.
        concordant = y["treatment"] == np.array([[0], [1]])
        rewards = X[:, 0] + 2 * concordant * (y["outcome"] - X[:, 0])
        (low, high), coefficients = compute_percentile_interval(X[:, 0], -rewards, seed)
        truth = np.mean(EFFECTS[name] * (coefficients[0] + coefficients[1] * GRID > 0))
        adaptive_scores = score_interval(result, compute_true_value(name, result.rule))
        return *adaptive_scores, low <= -truth <= high, high - low

    def run_multivariate_replicate(p, signal, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, p))
        result = adaptive_interval(X, signal * X[:, 0] + rng.normal(size=200) > 0)
        # The probability that two correlated normal scores differ in sign (Owen's T).
        coefficients = result.rule.coefficients.to_numpy()
        norm = np.linalg.norm(coefficients)
        offset, rho = result.rule.intercept / norm, coefficients[0] / norm
        rho *= signal / np.hypot(signal, 1)
        truth = 0.5 - 2 * special.owens_t(offset, rho / np.sqrt(1 - rho**2))
        return score_interval(result, truth)

    names = "coverage", "width", "percentile coverage", "width"
    subset = seeds[: len(seeds) // 4]
    print("Adaptive interval (target: coverage 0.94)")
    for delta in (0, 0.1, 0.25):
        title = f"error, n=100, delta={delta}"
        print_means(title, partial(run_error_replicate, delta), seeds, *names)
    for name in EFFECTS:
        title = f"value, n=100, {name}"
        print_means(title, partial(run_value_replicate, name, 100, 1), seeds, *names)
    clustered = partial(run_value_replicate, "clear effect", 200, 10)
    title = "value, 20 groups of 10 (percentile: unclustered)"
    print_means(title, clustered, subset, *names)
    for signal in (0, 1.5):
        title = f"error, n=200, 10 covariates, signal {signal}"
        print_means(
            title, partial(run_multivariate_replicate, 10, signal), subset, *names[:2]
        )


def benchmark_fixed_interval(seeds):
    def run_error_replicate(rate, group_size, seed):
        rng, group = np.random.default_rng(seed), np.arange(200) // group_size
        # Half of the rows use their cluster's random draw.
        shared, individual, selector = rng.random((3, 200))
        draws = np.where(selector < 0.5, shared[group], individual)
        y, groups = np.arange(200) % 2, group if group_size > 1 else None
        X = (y ^ (draws < rate))[:, None]
        result = fixed_interval(lambda X: X[:, 0], X, y, groups=groups)
        return score_interval(result, rate)

    def run_value_replicate(seed):
        X, y = make_trial("clear effect", 200, seed)
        result = fixed_interval(lambda X: 1 * (X[:, 0] > 0), X, y)
        return score_interval(result, compute_best_linear_value("clear effect"))

    names = "coverage", "width"
    print("Fixed interval, n=200 (target: coverage 0.93)")
    for size in (1, 10):
        for rate in (0.002, 0.02, 0.3):
            title = f"error {rate}, groups of {size}"
            print_means(title, partial(run_error_replicate, rate, size), seeds, *names)
    print_means("value, clear effect", run_value_replicate, seeds, *names)


def benchmark_projection_interval(seeds):
    def score_projection(result, truth, best_rule, constant_rule):
        rejects = [
            result.compare(rule).p_value <= 0.05 for rule in (best_rule, constant_rule)
        ]
        return *score_interval(result, truth), *rejects

    def run_error_replicate(delta, n, seed):
        data = make_mixture(n, delta=delta, random_state=seed)
        intercept, coefficient = data.best_coefficients
        return score_projection(
            projection_interval(data.X.to_numpy(), data.y),
            data.best_error,
            lambda X: np.where(intercept + coefficient * X[:, 0] > 0, 1, -1),
            lambda X: np.ones(n),
        )

    def run_value_replicate(name, n, group_size, seed):
        X, y = make_trial(name, n, seed, group_size)
        coefficients = np.polyfit(GRID, EFFECTS[name], 1)
        return score_projection(
            projection_interval(X, y, random_state=seed),
            compute_best_linear_value(name),
            lambda X: 1 * (np.polyval(coefficients, X[:, 0]) > 0),
            lambda X: np.zeros(n),
        )

    names = "coverage", "width", "size", "rejects a constant"
    subset = seeds[: len(seeds) // 4]
    print(
        "Projection (targets: coverage 0.93; size 0.06, against the best rule itself)"
    )
    print("A constant is a second null at delta=0 and with no effect, otherwise power")
    for delta in (0, 0.1, 0.25):
        title = f"error, n=200, delta={delta}"
        print_means(title, partial(run_error_replicate, delta, 200), seeds, *names)
    title = "error, n=800, delta=0.25"
    print_means(title, partial(run_error_replicate, 0.25, 800), subset, *names)
    for name in EFFECTS:
        title = f"value, n=200, {name}"
        print_means(title, partial(run_value_replicate, name, 200, 1), seeds, *names)
    clustered = partial(run_value_replicate, "clear effect", 400, 10)
    print_means("value, 40 groups of 10", clustered, subset, *names)


def benchmark_learning_curve(seeds):
    def simulate_mixture(delta, n, seed):
        data = make_mixture(n, delta=delta, random_state=seed)
        return data.X.to_numpy(), data.y

    def compute_tree_error(delta, tree):
        thresholds = np.sort(tree.tree_.threshold[tree.tree_.feature >= 0])
        labels = tree.predict(np.append(thresholds - 1e-5, 9)[:, None])
        # Each label change adds or subtracts the error term of one step function.
        steps = make_mixture(1, delta=delta).linear_error(-thresholds, 1) - 0.5
        return 0.5 + np.diff(labels) / 2 @ steps

    def run_setting(title, learner, sampler, scorer, sizes, group_size=1):
        truth = []
        for size in sizes:
            samples = (sampler(size * group_size, 10**6 + k) for k in range(1500))
            truth.append(np.mean([scorer(learner.fit(X, y)) for X, y in samples]))

        def run_replicate(seed):
            table = estimate_learning_curve(
                learner,
                *sampler(sizes[-1] * group_size * 5 // 4, seed),
                train_sizes=sizes,
                random_state=seed,
            ).table
            covered = (table["ci_low"] <= truth) & (truth <= table["ci_high"])
            return *covered, *(table["ci_high"] - table["ci_low"])

        names = [
            f"{kind} at {size}" for kind in ("coverage", "width") for size in sizes
        ]
        print_means(title, run_replicate, seeds[: len(seeds) * 2 // 5], *names)

    print("Learning curve (target: coverage 0.93)")
    for delta, n in [(0, 200), (0.1, 200), (0.17, 200), (0.25, 200), (0, 1000)]:
        scorer = make_mixture(1, delta=delta).true_error
        title = f"least squares, n={n}, delta={delta}"
        sizes = [n // 5, n // 2, n * 4 // 5]
        sampler = partial(simulate_mixture, delta)
        run_setting(title, LinearClassifier(), sampler, scorer, sizes)
    sampler, scorer = (partial(simulate_mixture, 0), partial(compute_tree_error, 0))
    run_setting(
        "full tree, n=200", DecisionTreeClassifier(), sampler, scorer, [40, 160]
    )
    for name in EFFECTS:
        sampler, scorer = (partial(make_trial, name), partial(compute_true_value, name))
        title = f"linear T-learner, n=200, {name}"
        run_setting(title, LinearTLearner(), sampler, scorer, [40, 100, 160])
    sampler = partial(make_trial, name, group_size=5)
    title = "linear T-learner, 100 groups of 5"
    run_setting(title, LinearTLearner(), sampler, scorer, [20, 80], 5)


def compute_exact_maxima(X, weights):
    """Maximize over the hyperplanes through p points, labeling those optimally."""
    design, (n, p) = np.column_stack([np.ones(len(X)), X]), X.shape
    subsets, best = np.array(list(combinations(range(n), p))), 0
    for pivots in np.array_split(subsets, 1 + len(subsets) // 2000):
        normals = np.linalg.qr(design[pivots].mT, mode="complete")[0][..., -1]
        sides = np.sign(normals @ design.T).astype(np.float32)
        np.put_along_axis(sides, pivots, 0, axis=1)
        sums = np.abs(sides @ weights) + (1 - np.abs(sides)) @ np.abs(weights)
        best = np.maximum(best, sums.max(axis=0))
    return best


def compute_search_width(X, y, rng):
    """Return the union's width over 50,000 rules in the Wald region: a lower bound."""
    design, (n, p) = np.column_stack([np.ones(len(X)), X]), X.shape
    pinv = np.linalg.pinv(design)
    squared_residuals = (y - design @ (pinv @ y)) ** 2
    leverage = np.sum(design * pinv.T, axis=1)
    squared_residuals += leverage * squared_residuals.sum() / (n - p - 1)
    radius = np.sqrt(special.fdtri(p + 1, n - p - 1, 0.99) * (p + 1) * n / (n - p - 1))
    perturbations = rng.normal(size=(50_000, p + 1))
    perturbations *= radius / np.linalg.norm(perturbations, axis=1, keepdims=True)
    cholesky = np.linalg.cholesky(pinv * squared_residuals @ pinv.T)
    coefficients = pinv @ y + perturbations @ cholesky.T
    errors = ((coefficients @ design.T > 0) != (y > 0)).sum(axis=1)
    min_test, max_test = (stats.binomtest(k, n) for k in (errors.min(), errors.max()))
    return max_test.proportion_ci(0.96).high - min_test.proportion_ci(0.96).low


def benchmark_bound_tightness(seeds):
    rng = np.random.default_rng(seeds[0])
    print("Adaptive width over brute force's, all rows near (target: 1 or more)")
    for n, p in [(100, 1), (100, 2), (60, 3), (60, 4), (36, 5), (20, 10)]:
        X, y = rng.normal(size=(n, p)), 2 * (np.arange(n) % 2) - 1
        X -= np.outer(y, y @ X) / n
        result = adaptive_interval(X, y)
        # The interval's own resamples, so that only the maxima differ.
        rngs = [np.random.default_rng([0, start]) for start in range(0, 1000, 250)]
        indices = np.hstack([r.integers(n, size=(n, 250)) for r in rngs])
        counts = np.array([np.bincount(rows, minlength=n) for rows in indices.T])
        weights = ((counts - 1) * y / (2 * n)).T.astype(np.float32)
        exact = np.quantile(compute_exact_maxima(X, weights), 0.975)
        ratio = (result.ci_high - result.ci_low) / (2 * exact)
        print(f"  n={n}, {p} covariates: {ratio:.2f}")
    print("Projection width over a random search's, n=300 (target: 1 or more)")
    for p in (1, 2, 3, 5, 10):
        X = rng.normal(size=(300, p))
        y = np.where(1.5 * X[:, 0] + rng.normal(size=300) > 0, 1, -1)
        result = projection_interval(X, y)
        ratio = (result.ci_high - result.ci_low) / compute_search_width(X, y, rng)
        print(f"  {p} covariates: {ratio:.2f}")


def benchmark_speed(seeds):
    unit = measure_unit_seconds()
    print("Seconds and units (target: under 1 s for one covariate, 1,000 resamples)")
    for n, p in [(100, 1), (10_000, 1), (200, 2), (200, 3), (200, 10), (10_000, 10)]:
        rng = np.random.default_rng(seeds[0])
        X, y = rng.normal(size=(n, p)), rng.integers(2, size=n)
        for function in (adaptive_interval, projection_interval):
            function(X[:20, :1], y[:20])
            seconds = measure_cpu_time(function, X, y, budget=0.3)[1]
            title = f"{function.__name__}, n={n}, {p} covariates"
            print(f"  {title:46}{seconds:7.3f}{seconds / unit:7.3f}")


PARTS = {
    "adaptive": benchmark_adaptive_interval,
    "fixed": benchmark_fixed_interval,
    "projection": benchmark_projection_interval,
    "curve": benchmark_learning_curve,
    "bounds": benchmark_bound_tightness,
    "time": benchmark_speed,
}


def main(part="all", replicates=1000, first_seed=1):
    for name, run_part in PARTS.items():
        if part in ("all", name):
            run_part(range(int(first_seed), int(first_seed) + int(replicates)))


if __name__ == "__main__":
    main(*sys.argv[1:])
