import numpy as np
import pandas as pd
import polars as pl
import pytest

from skitr import QLearner, SurvivalOutcome, compare_rules, make_target
from skitr.datasets import make_survival_trial
from skitr.plotting import plot_survival_curves
from tests.plotting.support import assert_no_clipping_or_overlap, get_legend_labels

ROW = np.arange(24)
TIME, STATUS = 7 * ROW % 11 + 1, np.array([1, 0, 1, 2, 1])[ROW % 5]
ARMS = ["$5 or $10", "drug"]
RECOMMENDED = np.where(ROW < 18, *ARMS)
# R's survival 3.8.12 on the first 18 rows, by arm, at the times 2, 5 and 8:
# survfit(Surv(time, status == 1) ~ 1, weights = sample_weight / propensity), and
# one minus the pstate of survfit(Surv(time, factor(status)) ~ 1, weights = ...).
KAPLAN_MEIER = [[0.964237057, 0.631529063, 0.323466105], [1, 0.885057471, 0.498147101]]
AALEN_JOHANSEN = [
    [0.964237057, 0.673837392, 0.404948812],
    [1, 0.885057471, 0.527458493],
]
DEATH = SurvivalOutcome(TIME, STATUS == 1, horizon=8)
RELAPSE = SurvivalOutcome(TIME, STATUS == 1, competing_event=STATUS == 2, horizon=8)


def build_target(outcome=DEATH, sample_weight=1 + ROW % 3):
    return make_target(
        outcome,
        pd.Series(np.array(ARMS)[ROW % 2]),
        propensity={"drug": 0.2 + 0.1 * (ROW % 7)},
        sample_weight=sample_weight,
    )


def evaluate_curves(ax, times):
    steps = [line.get_data() for line in ax.lines[:-1]]
    return [y[np.searchsorted(x, times, side="right") - 1] for x, y in steps]


@pytest.mark.parametrize(
    ("outcome", "expected"), [("death", KAPLAN_MEIER), ("relapse", AALEN_JOHANSEN)]
)
def test_plot_survival_curves_matches_r_survival(outcome, expected):
    y = build_target({"death": DEATH, "relapse": RELAPSE})
    first, _ = plot_survival_curves(pl.Series(RECOMMENDED), y, outcome=outcome)
    np.testing.assert_allclose(evaluate_curves(first, [2, 5, 8]), expected, atol=1e-9)


def test_plot_survival_curves_shows_horizon_and_numbers_at_risk():
    first, second = plot_survival_curves(
        lambda X: RECOMMENDED, build_target(), X=ROW[:, None]
    )
    assert first.lines[-1].get_xdata()[0] == 8
    expected = ["At risk"]
    for arm, name in enumerate(ARMS):
        times = TIME[arm:18:2]
        expected += [name, *(str((times >= tick).sum()) for tick in first.get_xticks())]
    assert [text.get_text() for text in first.texts] == expected
    assert not any(text.get_parse_math() for text in first.texts)
    assert "18 subjects\nOptimistic" in first.get_title("left")
    assert get_legend_labels(second) == [*ARMS, "horizon"]
    assert_no_clipping_or_overlap(
        first, [*first.texts, *second.texts, first.xaxis.label]
    )


def test_plot_survival_curves_omits_rows_of_zero_weight():
    recommended = np.where(ROW < 18, RECOMMENDED, None)
    (ax,) = plot_survival_curves(recommended, build_target(sample_weight=ROW < 18))
    assert ax.get_title("left").endswith("18 subjects")


def test_plot_survival_curves_takes_held_out_recommendations_of_comparison():
    trial, rule = make_survival_trial(200), QLearner("linear")
    result = compare_rules(
        trial.X, trial.y, {"linear": rule}, outcome_model=rule, n_repeats=2
    )
    counts = result.recommendations["linear"].value_counts().sort_index()
    assert [ax.get_title("left") for ax in plot_survival_curves(result, trial.y)] == [
        f"Recommended: {arm}\n{count} subjects" for arm, count in counts.items()
    ]


@pytest.mark.parametrize(
    ("rule", "outcome", "message"),
    [
        (RECOMMENDED, TIME, "no censored outcome"),
        (RECOMMENDED, {"a": DEATH, "b": RELAPSE}, "outcome must name"),
        (RECOMMENDED[1:], DEATH, "rule has 23 rows"),
        (pd.Series(RECOMMENDED)[::-1], DEATH, "another order"),
        (["placebo"] * 24, DEATH, "nobody in y received"),
        (lambda X: RECOMMENDED, DEATH, "X is required"),
    ],
)
def test_plot_survival_curves_rejects_invalid_input(rule, outcome, message):
    with pytest.raises(ValueError, match=message):
        plot_survival_curves(rule, build_target(outcome))
