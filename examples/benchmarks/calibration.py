"""Simulate how often each test rejects, and how often each interval covers.

The default procedure is compared with the published one (Kosorok, Freeman, Leete and
Jiang 2021): jackknife each rule, select the best, and use a two-sided Z-test and a Wald
interval. The estimand is the true value of the rule fitted on all subjects.

Pass cell names, or the groups "cheap", "unstable" and "default". Replicates are cached
in the --results directory, so a second run resumes. Empty it when skitr changes.
--comparison-only runs compare_rules alone: its test and the intervals of its table.

Usage: python examples/benchmarks/calibration.py [cells] [options]
"""

import argparse
import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from calibration_cells import BASES, CELLS
from joblib import Parallel, delayed
from scipy import stats
from sklearn import config_context
from sklearn.linear_model import Ridge

from skitr import (
    FixedRule,
    JackknifeValueScorer,
    QLearner,
    compare_rules,
    evaluate_rule,
)

TESTS = {
    "default_test": "Default",
    "published_test": "Published",
    "named_test": "`compare`, jackknife",
    "fixed_test": "`compare`, fixed rule",
}
INTERVALS = {
    "winner": "Winner",
    "all_rows": "All rows at once",
    "published_winner": "Winner, published",
    "jackknife": "Jackknife",
    "published_jackknife": "Jackknife, published",
    "fixed": "`evaluate_rule`",
}
CELL_GROUPS = {
    "cheap": [cell for cell in CELLS if cell.has_short_runtime],
    "unstable": [cell for cell in CELLS if cell.learners in ("forest", "list")],
    "default": [cell for cell in CELLS if cell.learners == "default"],
}
BATCH_SIZE = 10


def is_covered(interval, truth):
    low, high = interval
    return low <= truth <= high


def apply_guideline(X):
    """Apply a fixed rule, which ties with arm 1 in the null "responders"."""
    return (X[:, 0] > 0).astype(int)


def fit_jackknife(cell, name, rule, X, y, n_repeats):
    """Return a rule's jackknife, and the true value of the rule fitted on all rows."""
    X_new = cell.population[0]
    if name in BASES:
        # The same model, in a form whose jackknife has a closed form.
        rule, X, X_new = (QLearner(Ridge()), BASES[name](X), BASES[name](X_new))
    scorer = JackknifeValueScorer(rule, n_repeats=n_repeats, verbose=False).fit(X, y)
    return scorer, cell.compute_true_value(scorer.predict(X_new))


def check_comparison(cell, X, y):
    """Return whether the test of compare_rules rejects, and its intervals cover."""
    rules, outcome_model = cell.make_rules()
    result = compare_rules(X, y, rules, outcome_model=outcome_model, verbose=False)
    arms = {f"always {arm}": arm for arm in range(len(cell.allocation))}
    for name, rule in rules.items():
        fitted = result.best_rule if name == result.best_name else rule.fit(X, y)
        arms[name] = fitted.predict(cell.population[0])
    covered = [
        is_covered((row.ci_low, row.ci_high), cell.compute_true_value(arms[row.Index]))
        for row in result.table.itertuples()
    ]
    return {
        "default_test": result.p_value <= 0.05,
        "winner": covered[0],
        "all_rows": all(covered),
    }


def check_other_methods(cell, X, y):
    """Return the same for the published procedure, the jackknife and evaluate_rule."""
    rules, _ = cell.make_rules()
    # Only the first rule's default interval is checked, so it alone needs repeats.
    learned_fits = {
        name: fit_jackknife(cell, name, rule, X, y, n_repeats=5 * (index == 0))
        for index, (name, rule) in enumerate(rules.items())
    }
    arms = range(len(cell.allocation))
    fixed_fits = [fit_jackknife(cell, None, FixedRule(arm), X, y, 0) for arm in arms]
    first, first_truth = next(iter(learned_fits.values()))
    best, best_truth = max(learned_fits.values(), key=lambda pair: pair[0].value_)
    best_arm = max(fixed_fits, key=lambda pair: pair[0].value_)[0]
    estimate = evaluate_rule(apply_guideline, X, y)
    arm_one = evaluate_rule(fixed_fits[1][0], X, y)
    published = best.compare(best_arm, two_sided=True, method="published")
    return {
        "published_test": published.p_value <= 0.05,
        "named_test": first.compare(fixed_fits[1][0]).p_value <= 0.05,
        "fixed_test": estimate.compare(arm_one).p_value <= 0.05,
        "published_winner": is_covered(compute_wald_interval(best), best_truth),
        "jackknife": is_covered(first.confidence_interval(), first_truth),
        "published_jackknife": is_covered(compute_wald_interval(first), first_truth),
        "fixed": is_covered(
            estimate.confidence_interval(),
            cell.compute_true_value(apply_guideline(cell.population[0])),
        ),
    }


def run_replicate(cell, seed, comparison_only):
    """Return, for one simulated trial, whether each test rejects or interval covers."""
    X, y = cell.simulate_trial(seed)
    indicators = check_comparison(cell, X, y)
    # The default rules' jackknives would double the cost of the study.
    if comparison_only or cell.learners == "default":
        return indicators
    return indicators | check_other_methods(cell, X, y)


def compute_wald_interval(scorer):
    margin = stats.norm.ppf(0.975) * scorer.std_error_
    return scorer.value_ - margin, scorer.value_ + margin


def run_batch(cell, seeds, comparison_only):
    records = []
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for seed in seeds:
            start = time.process_time()
            indicators = run_replicate(cell, seed, comparison_only)
            indicators = {key: int(value) for key, value in indicators.items()}
            seconds = time.process_time() - start
            records.append(indicators | {"seed": seed, "seconds": seconds})
    return records


def read_records(path):
    records = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        with suppress(json.JSONDecodeError):  # An interruption may truncate a line.
            record = json.loads(line)
            records[record["seed"]] = record
    return records


def run_cell(cell, n_replicates, options):
    """Run the replicates missing from the cell's file, and return all of them."""
    suffix = "-comparison" if options.comparison_only else ""
    path = options.results / f"{cell.name}{suffix}.jsonl"
    seeds = range(options.first_seed, options.first_seed + n_replicates)
    records_by_seed = read_records(path)
    pending = [seed for seed in seeds if seed not in records_by_seed]
    batches = [pending[k : k + BATCH_SIZE] for k in range(0, len(pending), BATCH_SIZE)]
    cell.population  # noqa: B018 (cache it before pickling for the workers)
    jobs = (delayed(run_batch)(cell, each, options.comparison_only) for each in batches)
    for records in Parallel(options.jobs, return_as="generator")(jobs):
        with path.open("a") as file:
            file.writelines(f"\n{json.dumps(record)}" for record in records)
    records_by_seed = read_records(path)
    return pd.DataFrame([records_by_seed[seed] for seed in seeds])


def format_rate(successes):
    """Format a percentage with its Monte Carlo standard error."""
    proportion = successes.mean()
    std_error = np.sqrt(proportion * (1 - proportion) / len(successes))
    return f"{100 * proportion:.1f} ± {100 * std_error:.1f}"


def print_table(title, columns, results):
    if not results:
        return
    design = ["Trial", "n", "Allocation", "Outcome", "Groups", "Rules", "Replicates"]
    print(f"\n{title}\n\n| {' | '.join([*design, *columns.values()])} |")
    print("|---" * (len(design) + len(columns)) + "|")
    for cell, indicators in results.items():
        groups = (
            f"{cell.groups}{', randomized' * cell.cluster_randomized}"
            if cell.groups
            else ""
        )
        allocation = ":".join(map(str, cell.allocation))
        outcome = ", ".join(filter(None, [cell.outcome, cell.design]))
        entries = [cell.trial, cell.n, allocation, outcome, groups, cell.learners]
        rates = [
            format_rate(indicators[key]) if key in indicators else "" for key in columns
        ]
        print(f"| {' | '.join(map(str, [*entries, len(indicators), *rates]))} |")


def print_report(results):
    nulls = {cell: table for cell, table in results.items() if cell.is_null}
    alternatives = {cell: table for cell, table in results.items() if not cell.is_null}
    print_table("Size of 5% tests, in % (target: at most 5)", TESTS, nulls)
    # The paired tests are against arm 1, which is the best only in the nulls.
    print_table("Power, in %", dict(list(TESTS.items())[:2]), alternatives)
    title = "Coverage of 95% intervals, in % (target: at least 93 from n = 200)"
    print_table(title, INTERVALS, results)
    power = [
        table["default_test"]
        for cell, table in alternatives.items()
        if cell.learners == "default"
    ]
    if power:
        mean = np.mean([successes.mean() for successes in power])
        std_error = np.sqrt(
            sum(successes.var() / len(successes) for successes in power)
        ) / len(power)
        print(
            f"\nMean power with the default rules in {len(power)} scenarios: "
            f"{100 * mean:.1f} ± {100 * std_error:.1f}% "
            "(target: at least 70 over all four)"
        )
    seconds = sum(table["seconds"].sum() for table in results.values())
    print(f"\nThese replicates took {seconds / 60:.1f} CPU minutes.")


def main():
    choices = CELL_GROUPS | {cell.name: [cell] for cell in CELLS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", help=f"any of: {', '.join(choices)}")
    parser.add_argument("--replicates", type=int, help="default: 1,000, or 200 if slow")
    default_directory = Path(tempfile.gettempdir(), "skitr-calibration")
    parser.add_argument("--results", type=Path, default=default_directory)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--comparison-only", action="store_true")
    options = parser.parse_args()
    if unknown := [name for name in options.cells if name not in choices]:
        parser.error(f"unknown cells {unknown}; choose from: {', '.join(choices)}")
    if options.replicates is not None and options.replicates < 1:
        parser.error(f"--replicates must be at least 1; got {options.replicates}")
    options.results.mkdir(parents=True, exist_ok=True)
    results = {}
    for cell in (
        cell for name in options.cells or CELL_GROUPS for cell in choices[name]
    ):
        n_replicates = options.replicates or (1_000 if cell.has_short_runtime else 200)
        results[cell] = run_cell(cell, n_replicates, options)
        print(f"{cell.name}: {results[cell]['seconds'].mean():.3f} s each", flush=True)
    print_report(results)


if __name__ == "__main__":
    main()
