"""Measure the error of QLearner's CATE on public benchmarks.

- ihdp.npz: Hill (2011), as used by Shalit et al. (2017), with 100 simulated outcomes.
  Realizations 0 to 24 guided the design of the default model.
- lalonde_cps.npz, lalonde_psid.npz: 10 simulated samples each, from RealCause (Neal,
  Huang and Raghupathi 2020). All of them guided the design.
- Nie and Wager's (2021) four setups, which are simulated here.

The published figures are the best in Balazadeh et al. (2025, CausalPFN), and the best
of Nie and Wager's learners in each cell. Their setups A, C and D use estimated
propensities here; the others are declared randomized.

Usage: python examples/benchmarks/effects_public.py --data-directory D [ihdp ...]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from effects import fit_rule
from effects_families import NIE_WAGER_SETUPS, Study


def iter_ihdp_studies(options):
    data = dict(np.load(options.data_directory / "ihdp.npz"))
    X, arm = data["X"], data["treatment"].astype(int)
    for k, test in enumerate(data["test_index"]):
        train = np.setdiff1d(np.arange(len(X)), test)
        effects = data["mu1"][k, test] - data["mu0"][k, test]
        yield Study(
            X[train], arm[train], data["outcome"][k, train], True, X[test], effects
        )


def iter_lalonde_studies(name, options):
    """Yield the samples, in thousands of dollars, with noisy individual effects."""
    data = dict(np.load(options.data_directory / f"lalonde_{name}.npz"))
    X = data["X"]
    for k, arm in enumerate(data["treatment"].astype(int)):
        order = np.random.default_rng(42 + k).permutation(len(X))
        train, test = np.split(order, [int(0.9 * len(X))])
        y0, y1 = data["y0"][k] / 1_000, data["y1"][k] / 1_000
        outcome = np.where(arm, y1, y0)[train]
        yield Study(X[train], arm[train], outcome, True, X[test], (y1 - y0)[test])


def iter_nie_wager_studies(name, options):
    for k, family in enumerate(NIE_WAGER_SETUPS[name] * options.replicates):
        yield family.simulate_study(k)


# The studies, the exponent of the mean squared error, and the best published figure.
BENCHMARKS = {
    "ihdp": (iter_ihdp_studies, 0.5, 0.58),
    "cps": (partial(iter_lalonde_studies, "cps"), 0.5, 8.83),
    "psid": (partial(iter_lalonde_studies, "psid"), 0.5, 13.43),
    "A": (partial(iter_nie_wager_studies, "A"), 1, 0.054),
    "B": (partial(iter_nie_wager_studies, "B"), 1, 0.109),
    "C": (partial(iter_nie_wager_studies, "C"), 1, 0.029),
    "D": (partial(iter_nie_wager_studies, "D"), 1, 0.353),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--replicates", type=int, default=5, help="per Nie-Wager cell")
    options = parser.parse_args()
    print("benchmark  metric      skitr  std error  published")
    for name in options.names or BENCHMARKS:
        iter_studies, exponent, published = BENCHMARKS[name]
        errors = []
        for study in iter_studies(options):
            effects = fit_rule(study).predict_effects(study.X_test, reference=0)[:, 1]
            errors.append(np.mean((effects - study.effects) ** 2) ** exponent)
        metric = "MSE" if exponent == 1 else "root PEHE"
        std_error = np.std(errors, ddof=1) / np.sqrt(len(errors))
        print(
            f"{name:10} {metric:9} {np.mean(errors):7.3f} {std_error:10.3f}"
            f" {published:10.3f}"
        )


if __name__ == "__main__":
    main()
