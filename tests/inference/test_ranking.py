from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skitr import TreatmentData, make_target
from skitr.inference.ranking import PriorityPath, Ranking

ORACLES = Path(__file__).parent / "oracles"
TARGETS = ["autoc", "qini"]


def make_data(row_count, weights=None):
    arms = np.arange(row_count) % 2
    y = make_target(arms + 1.0, arms, propensity="randomized", sample_weight=weights)
    return TreatmentData.from_target(y)


@pytest.mark.parametrize(
    "case", pd.read_csv(ORACLES / "rate_grf.csv").to_dict("records")
)
def test_ranking_equals_grf_in_any_row_order(case):
    table = pd.read_csv(ORACLES / "rate_data.csv").sample(frac=1, random_state=0)
    weights = table["weight"].to_numpy() if case["weighted"] else None
    ranking = Ranking(
        table["effect_score"].to_numpy(),
        table[case["priority"]].to_numpy(),
        make_data(len(table), weights),
    )
    rate = ranking.estimate_rate(case["target"].lower())
    assert rate.value == pytest.approx(case["estimate"], abs=1e-12)
    # grf's is from a half-sample bootstrap.
    assert rate.std_error == pytest.approx(case["std_error"], rel=0.1)
    for fraction in [0.1, 0.25, 0.5, 0.9, 1]:
        toc = ranking.estimate_toc(fraction).value
        assert toc == pytest.approx(case[f"toc_{fraction}"], abs=1e-12)


@pytest.mark.parametrize("target", TARGETS)
def test_compute_rate_scores_averages_over_orders_of_ties(target):
    effects, priorities = np.array([3.0, -1, 4, 0, 9]), np.array([2.0, 1, 2, 1, 2])
    counts, areas = np.arange(1, 6), []
    for order in map(list, permutations(range(5))):
        if (np.diff(priorities[order]) <= 0).all():
            toc = np.cumsum(effects[order]) / counts - effects.mean()
            areas.append(np.mean(toc * counts / 5 if target == "qini" else toc))
    scores = PriorityPath(effects, priorities, None).compute_rate_scores(target)
    assert scores.mean() == pytest.approx(np.mean(areas))


@pytest.mark.parametrize("target", TARGETS)
def test_estimate_rate_is_zero_with_constant_priorities_or_effects(target):
    values, constant = np.random.default_rng(0).normal(size=50), np.full(50, 2.0)
    for effects, priorities in [(values, constant), (constant, values)]:
        rate = Ranking(effects, priorities, make_data(50)).estimate_rate(target)
        assert (rate.value, rate.std_error) == (0, 0)


def test_estimate_rate_ranks_within_folds():
    effects, priorities = np.random.default_rng(0).normal(size=(2, 60))
    folds = np.arange(60) % 3
    ranking = Ranking(effects, priorities + 100 * folds, make_data(60), folds)
    fold_rates = [
        Ranking(effects[k::3], priorities[k::3], make_data(20)).estimate_rate("autoc")
        for k in range(3)
    ]
    expected = np.mean([rate.value for rate in fold_rates])
    assert ranking.estimate_rate("autoc").value == pytest.approx(expected)
