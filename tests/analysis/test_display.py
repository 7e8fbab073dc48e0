"""The summary, the HTML and the plot show the same numbers."""

import pickle
import re
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skitr import FixedRule, JackknifeValueScorer, compare_rules, make_target
from tests.display_support import (
    LINEAR,
    OUTCOME,
    extract_text,
    get_cached_comparison,
)
from tests.plotting.support import get_intervals

X = np.random.default_rng(0).normal(size=(60, 2))
ARM = np.arange(60) % 2
JACKKNIFE_ONLY = {"method": "jackknife", "n_repeats": 0}


@pytest.fixture(autouse=True)
def figure_cleanup():
    yield
    plt.close("all")


def add_jackknife_columns(result):
    """Add jackknife estimates that differ from the cross-fitted ones when rounded."""
    table = result.table.assign(
        jackknife_value=result.table["value"] + 10,
        jackknife_std_error=result.table["std_error"],
        jackknife_gain=result.table["gain"] * 10,
        jackknife_z=1.0,
    )
    return replace(result, table=table)


@pytest.mark.parametrize("kind", ["both", "stages"])
def test_summary_and_html_report_cross_fitted_estimate_with_jackknife(kind):
    result = add_jackknife_columns(get_cached_comparison(kind))
    best = result.table.iloc[0][["value", "ci_low", "ci_high", "gain"]]
    value, low, high, gain = map(result.format_number, best)
    summary = " ".join(result.summary().split())
    assert f"of {value}, which is {gain} better than" in summary
    for text in map(extract_text, [result.to_html(), result._repr_html_()]):
        assert f"estimated at {value} (95% interval {low} to {high})" in text
        assert f"{result.best_arm}: {gain} better" in text
    assert_allclose(get_intervals(result.plot())[0], best.iloc[:3].astype(float))


def test_multi_outcome_summary_reports_cross_fitted_estimates_with_jackknife():
    result = get_cached_comparison("outcomes")
    by_outcome = result.by_outcome | {OUTCOME: add_jackknife_columns(result[OUTCOME])}
    assert replace(result, by_outcome=by_outcome).summary() == result.summary()


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ((ARM == 1) & (X[:, 0] > 0), {}),
        (X[:, 0] * ARM + X[:, 1], {"groups": np.arange(60) // 10}),
        (np.exp(X[:, 0] * ARM + X[:, 1]), {"lower_is_better": True}),
    ],
    ids=["arm without events", "six clusters", "skewed outcome"],
)
def test_jackknife_only_intervals_match_jackknife_value_scorer(outcome, options):
    y = make_target(outcome.astype(float), ARM, propensity="randomized", **options)
    result = compare_rules(X, y, {"linear": LINEAR}, **JACKKNIFE_ONLY)
    result = pickle.loads(pickle.dumps(result))
    assert not {"value", "ci_low", "ci_high"} & set(result.table)
    rules = {"linear": LINEAR, "always 0": FixedRule(0), "always 1": FixedRule(1)}
    texts = [extract_text(result.to_html()), extract_text(result._repr_html_())]
    for name, drawn in zip(
        result.table.index, get_intervals(result.plot()), strict=True
    ):
        scorer = JackknifeValueScorer(rules[name], n_repeats=0).fit(X, y)
        expected = [scorer.value_, *scorer.confidence_interval()]
        assert_allclose(drawn, expected, atol=1e-12)
        value, low, high = map(result.format_number, expected)
        assert all(f"{name} {value} ({low} to {high})" in text for text in texts)


def test_unbounded_jackknife_interval_spans_plot_and_svg():
    y = make_target(X[:, 0], ARM, propensity="randomized")

    def recommend_with_one_concordant_row(rows):
        indices = np.array([np.flatnonzero(X[:, 1] == x)[0] for x in rows[:, 1]])
        return np.where(indices == 0, ARM[indices], 1 - ARM[indices])

    rules = {"rare": recommend_with_one_concordant_row}
    result = compare_rules(X, y, rules, **JACKKNIFE_ONLY)
    page, ax = result.to_html(), result.plot()
    assert "(-inf to inf)" in page
    assert '<line x1="0.0%" x2="100.0%"' in page
    assert not re.search(r"(nan|inf)%", page)
    row = result.table.index.get_loc("rare")
    assert [[0, row], [1, row]] in [line.get_xydata().tolist() for line in ax.lines]
    ax.figure.draw_without_rendering()


def test_rule_comparison_formatting_methods_match_summary():
    result = replace(get_cached_comparison("readable"), population="Adults only.")
    gain = result.table["gain"].iloc[0]
    assert result.cautions(result.best_name) == ["Adults only."]
    assert result.format_margin(gain) in " ".join(result.summary().split())
    assert result.format_margin(-1e-9) == "about the same"
