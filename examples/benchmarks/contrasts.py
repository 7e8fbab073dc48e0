"""Simulate the gain intervals, the detectable gain and `cv=` of `compare_rules`.

coverage   How often all gain intervals cover at once, and the tied rows include the
           best one. The truth is that of the rules fitted on all subjects.
detectable The test's power if the best rule's true gain is `detectable_gain`, which
           comes from trials of the same design without an effect.
cv         The test's size under other folds.

Ridge rules are cross-fitted here in NumPy, for speed, and passed to the inference of
`compare_rules`. Each setting's first trial checks that the p-values agree.

Usage: python examples/benchmarks/contrasts.py PART REPLICATES [--settings INDEX ...]
"""

import argparse
import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from calibration_cells import BASES, BasisRidge, Cell
from sklearn import config_context

from skitr import ArmKFold, QLearner, compare_rules, make_target
from skitr.data.multi_stage_data import unpack_target
from skitr.evaluation.candidates import select_variance_factor
from skitr.evaluation.comparison import make_comparators, rank_rules
from skitr.evaluation.values import CrossFitValues
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.estimate import Estimate
from skitr.resampling.folds import make_k_fold

TIED_ARMS = Cell("responders", 200, (1, 1, 1, 1, 1), learners="halves")
SKEWED = Cell("subgroup_ties", outcome="opposed")
CLUSTERED = Cell("responders", 200, (1, 1), groups=12, cluster_randomized=True)
# A cell, a reference, and the numbers of folds and repeats.
COVERAGE_SETTINGS = [
    (Cell("lines"), "always 1", 10, 3),
    (Cell("steps"), "linear", 10, 3),
    (Cell("equal", 100), None, 10, 3),
    (SKEWED, "always 1", 10, 3),
    (Cell("two_tied", 400, (1, 1, 1, 1), "binary"), None, 10, 3),
    (Cell("one_best", 200, (1, 3), "rare"), "always 0", 10, 3),
    (CLUSTERED, "always 0", 5, 5),
    (Cell("parabolas", design="weighted"), "always 0", 10, 3),
    (Cell("lines"), "always 1", 5, 1),
]
CV_SETTINGS = [
    (cell, n_folds, n_repeats)
    for n_folds, n_repeats in [(2, 1), (5, 1), (20, 1), (2, 2)]
    for cell in (TIED_ARMS, SKEWED)
]


@dataclass(frozen=True)
class Design:
    """A trial whose first 2 arms are each the best for half of the subjects.

    `effect` is "linear" in one covariate, "dense" if linear in all, or a "step". Any
    further arm has the mean of the first 2.
    """

    n: int = 200
    n_features: int = 5
    allocation: tuple[int, ...] = (1, 1)
    effect: str = "linear"
    outcome: str = "normal"
    learners: str = "ridge"

    def make_rules(self):
        """Return the rules by name, and the outcome model."""
        if self.learners == "default":
            return None, None
        rule = QLearner(BasisRidge())
        return {"ridge": rule}, rule

    def simulate_trial(self, gain, seed):
        """Simulate X and y, such that the best possible rule gains `gain`."""
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(self.n, self.n_features))
        index = X.sum(axis=1) / np.sqrt(self.n_features)
        index = index if self.effect == "dense" else X[:, 0]
        # The mean absolute value of either form is 1.
        shift = np.sign(index) if self.effect == "step" else index * np.sqrt(np.pi / 2)
        shares = np.cumsum(self.allocation) / sum(self.allocation)
        arm = np.searchsorted(shares, (rng.permutation(self.n) + 0.5) / self.n)
        mean = gain * shift * np.select([arm == 0, arm == 1], [-1, 1])
        if self.outcome == "binary":
            outcome = 1.0 * (rng.random(self.n) < 0.5 + mean)
        else:
            outcome = mean + X[:, 1] + rng.normal(size=self.n)
        return X, make_target(outcome, arm, propensity="randomized")


DESIGNS = [
    Design(),
    Design(n=100),
    Design(n=2000, n_features=50, effect="dense"),
    Design(n=400, n_features=20, effect="dense"),
    Design(n=400, allocation=(3, 1)),
    Design(n=600, outcome="binary"),
    Design(n=300, allocation=(1, 1, 1)),
    Design(n=1200, n_features=10, allocation=(1, 1, 1, 1), effect="dense"),
    Design(effect="step"),
    Design(n_features=10, learners="default"),
    Design(n_features=10, effect="step", learners="default"),
]


def predict_ridge(basis, X, data, train, X_new):
    """Return each arm's predictions, of shape (len(X_new), n_arms)."""
    features, new = BASES[basis](X), BASES[basis](X_new)
    predictions = []
    for arm in range(len(data.arms)):
        rows = train & (data.arm == arm)
        weights = None if data.sample_weight is None else data.sample_weight[rows]
        model = BasisRidge().fit(features[rows], data.outcome[rows], weights)
        predictions.append(model.predict(new))
    return np.column_stack(predictions)


def cross_fit_values(X, data, rules, model, cv):
    """Return what `compare_rules` estimates for Q-learners of `BasisRidge`."""
    bases = [rule.estimator.basis for rule in [model, *rules.values()]]
    shape = *cv.assignments.shape, len(data.arms)
    predictions = {basis: np.empty(shape) for basis in bases}
    for repeat, (fold,) in cv.held_out:
        test = cv.assignments[repeat] == fold
        for basis, array in predictions.items():
            array[repeat, test] = predict_ridge(basis, X, data, ~test, X[test])
    nuisance = NuisanceEstimates(data, predictions[bases[0]].mean(axis=0))
    arms = [predictions[basis].argmax(axis=2) for basis in bases[1:]]
    factor = select_variance_factor(cv, data)
    learned = [
        replace(Estimate.from_scores(scores, data), variance_factor=factor)
        for scores in map(nuisance.compute_rule_scores, arms)
    ]
    fixed = [Estimate.from_scores(s, data) for s in nuisance.compute_aipw_scores().T]
    return CrossFitValues(learned, fixed, arms, nuisance, cv.assignments.max() + 1)


def evaluate_trial(setting, X, y, n_folds, n_repeats, *, verify):
    """Return the cross-fitted values; `verify` checks them against `compare_rules`."""
    rules, model = setting.make_rules()
    data = unpack_target(y)
    cv = make_k_fold(data, 0, n_folds=n_folds, n_repeats=n_repeats)
    values = cross_fit_values(X, data, rules, model, cv)
    if verify:
        cv = ArmKFold(n_folds, n_repeats=n_repeats)
        expected = compare_rules(X, y, rules, cv=cv, outcome_model=model, verbose=False)
        np.testing.assert_allclose(compute_p_value(values), expected.p_value, atol=2e-3)
    return values


def compute_p_value(values):
    return values.compute_p_value(np.zeros(len(values.learned), dtype=bool), 0)


def simulate_coverage(setting, seeds):
    cell, reference, *folds = setting
    names = list(cell.make_rules()[0])
    for seed in seeds:
        X, y = cell.simulate_trial(seed)
        values = evaluate_trial(cell, X, y, *folds, verify=seed == seeds[0])
        data = values.nuisance.data
        comparators = make_comparators(data)
        result = rank_rules(data, names, comparators, values, {}, (), 0, reference)
        arms = {name: each.label for name, each in comparators.items()} | {
            name: predict_ridge(name, X, data, True, cell.population[0]).argmax(axis=1)
            for name in names
        }
        table = result.table
        truth = pd.Series({k: cell.compute_true_value(arms[k]) for k in table.index})
        gains = truth - truth[reference or table["personalized"].idxmin()]
        low, high = table["gain_ci_low"] - 1e-9, table["gain_ci_high"] + 1e-9
        yield {
            "all gains covered": gains.between(low, high).all(),
            "best is tied": truth[list(result.tied_names)].max() >= truth.max() - 1e-9,
        }


def simulate_detection(design, seeds):
    rules, model = design.make_rules()
    # Two five-fold splits take a third of the time of the default, with less power.
    n_repeats = 2 if design.learners == "default" else None

    def run_comparison(gain, seed):
        X, y = design.simulate_trial(gain, seed)
        return compare_rules(
            X, y, rules, outcome_model=model, n_repeats=n_repeats, verbose=False
        )

    nulls = [run_comparison(0, 10**6 + seed) for seed in seeds[:4]]
    gain, record = np.mean([each.detectable_gain for each in nulls]), nulls[0].record
    print(f"detectable gain {gain:.3f}", end="; ")
    for seed in seeds:
        if design.learners == "ridge":
            inputs = (
                *design.simulate_trial(gain, seed),
                record.n_folds,
                record.n_repeats,
            )
            values = evaluate_trial(design, *inputs, verify=seed == seeds[0])
            yield {"power": compute_p_value(values) <= 0.05}
        else:
            yield {"power": run_comparison(gain, seed).p_value <= 0.05}


def simulate_size(setting, seeds):
    cell, *folds = setting
    for seed in seeds:
        trial = cell.simulate_trial(seed)
        values = evaluate_trial(cell, *trial, *folds, verify=seed == seeds[0])
        yield {"size": compute_p_value(values) <= 0.05}


PARTS = {
    "coverage": (simulate_coverage, COVERAGE_SETTINGS),
    "detectable": (simulate_detection, DESIGNS),
    "cv": (simulate_size, CV_SETTINGS),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("replicates", type=int)
    parser.add_argument("--settings", type=int, nargs="+", help="default: all")
    parser.add_argument("--first-seed", type=int, default=1)
    options = parser.parse_args()
    simulate, settings = PARTS[options.part]
    seeds = range(options.first_seed, options.first_seed + options.replicates)
    for index in options.settings or range(len(settings)):
        start = time.process_time()
        print(index, settings[index], end=":\n    ")
        with config_context(assume_finite=True, skip_parameter_validation=True):
            rates = pd.DataFrame(simulate(settings[index], seeds)).mean()
        report = "; ".join(f"{name} {rate:.1%}" for name, rate in rates.items())
        print(f"{report} ({time.process_time() - start:.0f} CPU s)", flush=True)


if __name__ == "__main__":
    main()
