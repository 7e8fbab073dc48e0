"""With few groups, inference is at least as conservative as without groups."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from skitr import QLearner, compare_rules, evaluate_gain, evaluate_rule, make_target
from skitr.inference.variance import compute_variance_of_mean

RIDGE = QLearner(Ridge())


def simulate_matched_groups(n_groups, **options):
    """Simulate a trial whose groups have nearly equal means in each arm."""
    rng, rows = np.random.default_rng(0), np.arange(240)
    groups, arm = rows % n_groups, rows // n_groups % 2
    outcome, cell = rng.lognormal(size=240), 2 * groups + arm
    outcome -= 0.99 * (np.bincount(cell, outcome) / np.bincount(cell))[cell]
    return rng.normal(size=(240, 1)), *(
        make_target(
            outcome + 0.2 * arm, arm, propensity="randomized", groups=g, **options
        )
        for g in (groups, None)
    )


@pytest.mark.parametrize("n_groups", [2, 5, 30])
def test_evaluate_rule_with_few_groups_is_never_narrower(n_groups):
    X, *targets = simulate_matched_groups(n_groups)
    (grouped, grouped_control), (ungrouped, control) = (
        [evaluate_rule(lambda X, a=arm: [a] * len(X), X, y) for arm in (1, 0)]
        for y in targets
    )
    assert grouped.std_error == pytest.approx(ungrouped.std_error)
    assert grouped.ci_low <= ungrouped.ci_low < ungrouped.ci_high <= grouped.ci_high
    assert (
        grouped.compare(grouped_control).p_value >= ungrouped.compare(control).p_value
    )


@pytest.mark.parametrize(("n_groups", "expected"), [(2, "1 degree"), (5, "4 degrees")])
def test_summaries_with_few_groups_state_degrees_of_freedom(n_groups, expected):
    X, *targets = simulate_matched_groups(n_groups, cost={0: 0, 1: 1})
    grouped, ungrouped = (
        compare_rules(X, y, {"ridge": RIDGE}, outcome_model=RIDGE, n_repeats=2)
        for y in targets
    )
    curve = evaluate_gain(lambda X: {0: 0, 1: 1}, X, targets[0], outcome_model=RIDGE)
    for text in (grouped.summary(), grouped.to_html(), curve.summary()):
        assert f"{expected} of freedom" in " ".join(text.split())
    assert "of freedom" not in " ".join(ungrouped.summary().split())
    # The folds, and so the outcome model, differ a little.
    ratios = grouped.table["std_error"] / ungrouped.table["std_error"]
    assert ratios.filter(like="always").min() > 0.95


def test_variance_has_lower_bound_only_if_few_groups_determine_it():
    terms = np.random.default_rng(0).normal(size=200).repeat(2) * np.tile([1, -1], 200)
    pairs = np.arange(400) // 2
    assert compute_variance_of_mean(terms, pairs) == pytest.approx(0)
    two_large_groups = np.where(pairs < 150, pairs % 2, pairs - 148)
    expected = stats.sem(terms) ** 2
    assert compute_variance_of_mean(terms, two_large_groups) == pytest.approx(expected)
