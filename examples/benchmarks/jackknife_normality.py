"""Repeat the simulation of Kosorok, Freeman, Leete and Jiang (2021) on the jackknife.

The statistic is the jackknife's gain of kernel ridge over the empirically best arm,
minus the true gain of those two fitted rules, over its paired standard error. It should
be standard normal. Shapiro-Wilk ignores location and scale, so the mean and standard
deviation are printed too. The Q-Q plots and decision boundaries are saved as PNG files.

The rule is scikit-learn's Gaussian KernelRidge per arm, with fixed settings. Its
jackknife is exact and takes milliseconds, and no tuning can leak a subject's outcome
into their own recommendation. The published one tuned its kernel; --tuned does so too,
with TunedKernelRidge, at about 20 CPU minutes instead of 2. The boundaries need only
four jackknives, so they always use the tuned one.

Usage: python examples/benchmarks/jackknife_normality.py OUTPUT_DIRECTORY [options]
"""

import argparse
from pathlib import Path

import numpy as np
from calibration_cells import Cell
from joblib import Parallel, delayed
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import stats
from sklearn.kernel_ridge import KernelRidge

from skitr import FixedRule, JackknifeValueScorer, QLearner, TunedKernelRidge
from skitr.datasets import SCENARIOS, make_scenario

SIZES = (50, 100, 200, 400)
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")


def fit_jackknife(rule, trial):
    scorer = JackknifeValueScorer(rule, n_repeats=0, verbose=False)
    return scorer.fit(trial.X.to_numpy(), trial.y)


def simulate_z_statistics(rule, name, n, n_replicates):
    cell, z_statistics = Cell(name), []
    for seed in range(1, n_replicates + 1):
        trial = make_scenario(name, n, random_state=1_000_000 * n + seed)
        arm = trial.frame.groupby("arm")["outcome"].mean().idxmax()
        scorer = fit_jackknife(rule, trial)
        test = scorer.compare(fit_jackknife(FixedRule(arm), trial))
        value = cell.compute_true_value(scorer.predict(cell.population[0]))
        gain = value - cell.compute_true_value(arm)
        if test.std_error > 0:  # Otherwise the rule is that arm, and this is 0/0.
            z_statistics.append((test.difference - gain) / test.std_error)
    return np.array(z_statistics)


def print_table(title, format_entry, results):
    print(f"\n{title}\n\n| Scenario | {' | '.join(f'n = {n}' for n in SIZES)} |")
    print("|---" * (1 + len(SIZES)) + "|")
    for name in SCENARIOS:
        print(
            f"| {name} | {' | '.join(format_entry(results[name, n]) for n in SIZES)} |"
        )


def format_shapiro_p_value(values):
    p_value = stats.shapiro(values).pvalue
    return "< 0.01" if p_value < 0.01 else f"{p_value:.2f}"


def plot_quantiles(results, path):
    figure = Figure((13, 3.7), layout="constrained")
    panels = figure.subplots(1, 4, sharex=True, sharey=True)
    for panel, name in zip(panels, SCENARIOS, strict=True):
        panel.axline((0, 0), slope=1, color="black", linewidth=0.8)
        for n, color in zip(SIZES, COLORS, strict=True):
            points = stats.probplot(results[name, n], fit=False)
            panel.plot(*points, ".", color=color, markersize=3, label=f"n = {n}")
        panel.set(title=name, xlabel="Standard normal quantile")
    panels[0].set_ylabel("Quantile of the statistic")
    panels[0].legend(markerscale=3)
    figure.savefig(path, dpi=120)


def plot_boundaries(rule, path):
    figure = Figure((13, 7), layout="constrained")
    panels = figure.subplots(2, 4, sharex=True, sharey=True)
    colors = {"cmap": ListedColormap(COLORS[:3]), "vmin": 0, "vmax": 2}
    for (top, bottom), name in zip(panels.T, SCENARIOS, strict=True):
        population, trial = make_scenario(name, 100_000), make_scenario(name, 500)
        x1, x2, _ = population.X.to_numpy().T
        top.scatter(x1, x2, 2, population.optimal_arms, linewidths=0, **colors)
        top.set(title=f"{name}: best arm", aspect="equal")
        x1, x2, _ = trial.X.to_numpy().T
        bottom.scatter(
            x1, x2, 14, fit_jackknife(rule, trial).recommendations_, **colors
        )
        bottom.set(title="left-out arm, n = 500", xlabel="x1", aspect="equal")
    for panel in panels[:, 0]:
        panel.set_ylabel("x2")
    arms = [Patch(color=COLORS[arm], label=f"arm {arm}") for arm in range(3)]
    figure.legend(handles=arms, loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path, help="directory for PNG files")
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    if options.replicates < 10:
        parser.error(f"--replicates must be at least 10; got {options.replicates}")
    options.output_directory.mkdir(parents=True, exist_ok=True)
    untuned = KernelRidge(0.1, kernel="rbf", gamma=0.1)
    rule = QLearner(TunedKernelRidge() if options.tuned else untuned)

    cells = [(name, n) for n in SIZES[::-1] for name in SCENARIOS]
    z_statistics = Parallel(options.jobs)(
        delayed(simulate_z_statistics)(rule, *cell, options.replicates)
        for cell in cells
    )
    results = dict(zip(cells, z_statistics, strict=True))
    print_table("Shapiro-Wilk p-value", format_shapiro_p_value, results)
    print_table("Standard deviation (1)", lambda t: f"{t.std(ddof=1):.2f}", results)
    print_table("Mean (0)", lambda t: f"{t.mean():.2f}", results)
    print_table(
        "Within ±1.96 (95%)", lambda t: f"{np.mean(abs(t) < 1.96):.1%}", results
    )
    undefined_count = len(cells) * options.replicates - sum(map(len, z_statistics))
    print(
        f"\nLeft out, because the rule equaled the arm: {undefined_count} replicates."
    )
    plot_quantiles(results, options.output_directory / "quantiles.png")
    plot_boundaries(
        QLearner(TunedKernelRidge()), options.output_directory / "boundaries.png"
    )


if __name__ == "__main__":
    main()
