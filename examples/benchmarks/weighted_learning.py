"""Check on simulated trials that unequal weights do not make a model overconfident.

There is no treatment effect, so every predicted effect is noise. A weighted fit should
predict no more of it than an unweighted fit on Kish's effective number of rows. The
script also times the jackknife with and without weights.
"""

import time

import numpy as np
from sklearn.linear_model import Ridge

from skitr import (
    DecisionList,
    JackknifeValueScorer,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
    make_target,
)

ROW_COUNT = 300
TRIAL_COUNT = 30


def simulate_trial(row_count, rng, weights=None):
    """Return X and a target with a prognostic covariate and no treatment effect."""
    X, arm = rng.normal(size=(row_count, 5)), np.arange(row_count) % 2
    outcome = X[:, 0] + rng.normal(size=row_count)
    return X, make_target(outcome, arm, propensity={0: 0.5}, sample_weight=weights)


def measure_false_effects(model):
    """Return the root mean square predicted effect: weighted, then unweighted."""
    rng, squares = np.random.default_rng(0), []
    X_new = rng.normal(size=(200, 5))
    for _ in range(TRIAL_COUNT):
        weights = 1000 * rng.lognormal(size=ROW_COUNT)
        effective_size = round(weights.sum() ** 2 / np.square(weights).sum())
        trials = (
            simulate_trial(ROW_COUNT, rng, weights),
            simulate_trial(effective_size, rng),
        )
        outcomes = [QLearner(model).fit(*t).predict_outcomes(X_new) for t in trials]
        squares.append(np.square(np.diff(outcomes)).mean(axis=(1, 2)))
    return np.sqrt(np.mean(squares, axis=0))


def time_jackknife(rule, weights):
    """Return the CPU seconds and the method of one jackknife."""
    X, y = simulate_trial(ROW_COUNT, np.random.default_rng(0), weights)
    rule.fit(X, y)
    start = time.process_time()
    method = JackknifeValueScorer(rule, n_repeats=0).fit(X, y).method_
    return f"{time.process_time() - start:.2f} s ({method})"


if __name__ == "__main__":
    for model in ["linear", "gaussian_process", "forest", "boosting"]:
        weighted, unweighted = measure_false_effects(model)
        print(f"{model}: false effect {weighted:.3f} weighted, {unweighted:.3f} not")
    ridge = QLearner(Ridge())
    for rule in [
        ridge,
        *map(QLearner, ["linear", "gaussian_process", "forest"]),
        DecisionList(ridge, 3),
        PolicyTree(ridge, 1),
        ResidualWeightedLearner(),
    ]:
        weights = np.random.default_rng(1).lognormal(size=ROW_COUNT)
        times = time_jackknife(rule, weights), time_jackknife(rule, None)
        print(f"{rule}: {times[0]} weighted, {times[1]} not")
