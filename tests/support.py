"""Small trials, and brute-force references that are independent of skitr's code."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.estimator_checks import check_estimator

from skitr import make_target

ARMS = np.array(["control", "drug", "surgery"])


def make_crossover_trial(arms=("a", "b")):
    """The outcome is 1 under the best arm (the first if x < 6), and otherwise 0."""
    x = np.repeat(np.arange(12), 10)
    arm_index = np.tile(np.repeat([0, 1], 5), 12)
    treatment = pd.Series(arms).iloc[arm_index].reset_index(drop=True)
    outcome = (arm_index == (x >= 6)).astype(float)
    y = make_target(outcome, treatment, propensity={arms[0]: 0.5})
    return pd.DataFrame({"x": x}), y


def make_numeric_trial(n=60, p=3, n_arms=3, seed=0, binary=False, **options):
    """String arms whose effects cross in the first two columns."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, p)), columns=[f"v{j}" for j in range(p)])
    arm = rng.permutation(n) % n_arms
    means = np.column_stack([np.zeros(n), 1.5 * X["v0"], -1.5 * X.iloc[:, 1 % p]])
    outcome = X["v0"] + means[np.arange(n), arm] + rng.normal(size=n)
    outcome = (outcome > 0) if binary else outcome
    options = {"propensity": "randomized"} | options
    return X, make_target(outcome.to_numpy(), ARMS[arm], **options)


def make_mixed_trial(n=90, seed=0, **options):
    """Add text, categories, booleans, missing values and a constant column."""
    X, y = make_numeric_trial(n, 3, seed=seed, **options)
    rng = np.random.default_rng(seed + 1)
    return X.assign(
        v0=1e4 * X["v0"],
        v2=X["v2"].mask(rng.random(n) < 0.1),
        site=pd.Series(rng.choice(["north", "south", "east"], n)).mask(X["v2"] > 1.2),
        stage=pd.Categorical(rng.choice(["I", "II", "III"], n)),
        smoker=rng.random(n) < 0.3,
        constant=1,
    ), y


def to_shuffled_records(X):
    """Return a dict per row, with None for missing values and keys in random order."""
    cells, rng = X.astype(object).where(X.notna(), None), np.random.default_rng(0)
    return [
        {name: record[name] for name in X.columns[rng.permutation(X.shape[1])]}
        for record in cells.to_dict("records")
    ]


def replace_target_outcome(y, outcome):
    result = y.copy()
    result["outcome"] = outcome
    return result


def predict_by_leave_one_out_refits(rule, X, y):
    """Each row's arm from a refit without it, or without its group."""
    table = getattr(X, "iloc", X)
    unit = y["group"] if "group" in y.dtype.names else np.arange(len(y))
    recommended = np.empty_like(y["treatment"])
    for left_out in np.unique(unit):
        train = unit != left_out
        fitted = clone(rule).fit(table[train], y[train])
        recommended[~train] = fitted.predict(table[~train])
    return recommended


def compute_reference_hajek_estimate(y, recommended):
    """Return the value, influence function and standard error, by the delta method."""
    w = (y["treatment"] == recommended) / y["propensity"]
    u = y["outcome"] * w
    r = u / w.mean() - u.mean() / w.mean() ** 2 * w
    n = len(y)
    return u.sum() / w.sum(), r, np.sqrt((r**2).sum() / (n * (n - 1)))


def compute_reference_interval_offsets(quantile, terms):
    """Return the skewness-corrected bounds, in standard errors from the mean."""
    correction = stats.skew(terms) / np.sqrt(len(terms)) * (2 * quantile**2 + 1) / 3
    return np.array([min(correction, 0) - quantile, max(correction, 0) + quantile])


class FailingRegressor(RegressorMixin, BaseEstimator):
    """Raises in fit, to verify that validation comes first."""

    def fit(self, X, y):
        raise AssertionError("fit was reached")

    def predict(self, X):
        raise AssertionError("predict was reached")


def predict_in_new_process(estimators, X, output_directory):
    """Pickle fitted estimators, and return their predictions from a new process."""
    path = output_directory / "saved.pickle"
    path.write_bytes(pickle.dumps((estimators, X)))
    script = (
        "import pathlib, pickle, sys; path = pathlib.Path(sys.argv[1]);"
        "estimators, X = pickle.loads(path.read_bytes());"
        "path.write_bytes(pickle.dumps([each.predict(X) for each in estimators]))"
    )
    subprocess.run([sys.executable, "-c", script, str(path)], check=True)
    return pickle.loads(path.read_bytes())


def make_target_from_plain_y(y):
    """Make a target from the plain y of scikit-learn's checks."""
    if y is None:
        return y
    outcome = np.asarray(y)
    arm = np.arange(len(outcome)) % 2
    arm = np.random.default_rng(0).permutation(arm)
    if len(outcome) == 1:
        return make_target(outcome.repeat(2), [0, 1], propensity="randomized")[:1]
    return make_target(outcome, arm, propensity="randomized")


def adapt_to_plain_y(estimator):
    """Return the estimator as an instance of a subclass that accepts a plain y."""
    base = type(estimator)
    name = f"PlainY{base.__name__}"
    if name not in globals():

        def fit(self, X, y):
            return base.fit(self, X, make_target_from_plain_y(y))

        def fit_transform(self, X, y):
            return base.fit_transform(self, X, make_target_from_plain_y(y))

        def score(self, X, y, sample_weight=None):
            return base.score(self, X, make_target_from_plain_y(y), sample_weight)

        methods = {f.__name__: f for f in (fit, fit_transform, score)}
        methods = {key: f for key, f in methods.items() if hasattr(base, key)}
        # The checks pickle the instance, so its class must be found in this module.
        globals()[name] = type(name, (base,), methods | {"__module__": __name__})
    return globals()[name](**estimator.get_params(deep=False))


def assert_passes_common_checks(estimator, min_passed=38):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {
        r["check_name"]: r["exception"] for r in results if r["status"] == "failed"
    }
    assert not failed
    assert sum(r["status"] == "passed" for r in results) >= min_passed
