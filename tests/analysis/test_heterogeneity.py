from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline

from skitr import (
    FixedRule,
    QLearner,
    SurvivalOutcome,
    TableEncoder,
    compare_rules,
    estimate_subgroup_effects,
    evaluate_heterogeneity,
    make_target,
)
from skitr.datasets import make_smart
from skitr.plotting import plot_gates
from tests.display_support import ARMS, COLUMN, FAST_OPTIONS, LINEAR, OUTCOME

N_ROWS = 240
RNG = np.random.default_rng(0)
X = pd.DataFrame({COLUMN: RNG.uniform(-1, 1, N_ROWS), "age": RNG.normal(size=N_ROWS)})
ARM = np.arange(N_ROWS) % 2
# The effect varies from 1 to 5, so one arm is best for everyone.
VALUES = (X["age"] + ARM * (3 + 2 * X[COLUMN]) + RNG.normal(size=N_ROWS)).rename(
    OUTCOME
)
TABLES = ["average_effects", "calibration", "gates", "rate", "toc", "modifiers"]


def make_trial_target(outcome=VALUES, **options):
    return make_target(outcome, np.array(ARMS)[ARM], propensity="randomized", **options)


def run_analysis(y, X=X, rule=LINEAR, **options):
    options = FAST_OPTIONS | {"reference": ARMS[0]} | options
    return evaluate_heterogeneity(X, y, rule, **options)


@cache
def get_cached_result():
    return run_analysis(make_trial_target())


def get_summary(result):
    return " ".join(result.summary().split())


def test_evaluate_heterogeneity_separates_variation_from_change_of_best_arm():
    result = get_cached_result()
    assert result.p_value < 0.001 < 0.05 < result.best_arm_p_value
    assert result.modifiers["direction"].loc[COLUMN] == "increasing"
    low, high = result.average_effects.loc[ARMS[1], ["ci_low", "ci_high"]]
    assert low < 3 + 2 * X[COLUMN].mean() < high
    assert (
        result.calibration["ci_low"].item() < 1 < result.calibration["ci_high"].item()
    )
    summary = get_summary(result)
    assert "The effect varies between subjects (p < 0.001)." in summary
    assert "No evidence that the best arm changes" in summary
    assert f"a difference in mean {OUTCOME};" in summary


def test_evaluate_heterogeneity_ignores_numerical_error_of_noise_free_outcome():
    result = run_analysis(make_trial_target(X["age"] + 2 * ARM))
    assert result.p_value == result.modifiers["p_value"].min() == 1


def test_summary_never_claims_constant_effect():
    result = get_cached_result()
    modifiers = result.modifiers.assign(p_value=0.5)
    summary = get_summary(replace(result, p_value=0.4, modifiers=modifiers))
    assert "No evidence that the effect varies" in summary
    assert "does not show a constant effect" in summary
    assert COLUMN not in summary


def test_evaluate_heterogeneity_applies_min_benefit_to_best_arm_alone():
    y = make_trial_target(min_benefit={ARMS[1]: 3.0})
    result = run_analysis(y)
    expected = compare_rules(X, y, {"linear": LINEAR}, **FAST_OPTIONS).p_value
    assert result.best_arm_p_value == expected < 0.05
    assert "The best arm changes" in get_summary(result)
    for name in TABLES:
        pd.testing.assert_frame_equal(
            *(getattr(r, name) for r in (result, get_cached_result()))
        )


def test_evaluate_heterogeneity_keeps_sign_and_orients_ranking_if_lower_is_better():
    y = make_trial_target(-1e-3 * VALUES, lower_is_better=True)
    result, expected = run_analysis(y), get_cached_result()
    factors = {"average_effects": -1e-3, "gates": -1e-3, "rate": 1e-3, "calibration": 1}
    for name, factor in factors.items():
        actual, original = (getattr(r, name)["estimate"] for r in (result, expected))
        np.testing.assert_allclose(actual, factor * original, rtol=1e-4)


def test_evaluate_heterogeneity_omits_zero_weight_rows_of_polars_frame():
    weights = np.where(np.arange(N_ROWS) < 160, 1 + (X[COLUMN] > 0) * 4, 0)
    y = make_trial_target(VALUES + 99 * ARM * (weights == 0), sample_weight=weights)
    rule = make_pipeline(TableEncoder(), LINEAR)
    result = run_analysis(y, pl.DataFrame(X.to_dict("list")), rule)
    low, high = result.average_effects.loc[ARMS[1], ["ci_low", "ci_high"]]
    assert 3.1 < low < np.average(3 + 2 * X[COLUMN], weights=weights) < high
    assert "sampling weights" in get_summary(result)


def test_summary_names_scale_of_censored_outcome():
    outcome = SurvivalOutcome(
        np.exp(VALUES / 4), np.arange(N_ROWS) % 7 > 0, horizon=1.5
    )
    summary = get_summary(run_analysis(make_trial_target(outcome)))
    assert "a difference in RMST to 1.5;" in summary
    assert "Censoring is assumed independent" in summary


def test_summary_does_not_call_estimand_survival_with_competing_events():
    status = np.arange(N_ROWS) % 3
    outcome = SurvivalOutcome(
        np.exp(VALUES / 4),
        status == 1,
        horizon=1.5,
        estimand="survival_probability",
        competing_event=status == 2,
    )
    result = run_analysis(make_trial_target(outcome))
    assert result.measure == "probability of no event by 1.5"
    assert "risk_ratio" not in result.average_effects


@pytest.mark.parametrize(
    ("lower_is_better", "p_holm", "expected"),
    [
        (False, 0.01, "on average better with"),
        (True, 0.01, "on average worse with"),
        (False, 0.06, "No evidence of an average effect"),
    ],
)
def test_summary_states_average_effect(lower_is_better, p_holm, expected):
    result = get_cached_result()
    table = result.average_effects.assign(p_holm=p_holm)
    result = replace(result, average_effects=table, lower_is_better=lower_is_better)
    assert expected in get_summary(result)


def test_average_effects_equal_overall_subgroup_effects():
    table = estimate_subgroup_effects(
        X, make_trial_target(), [], reference=ARMS[0], **FAST_OPTIONS
    )
    expected = get_cached_result().average_effects.drop(columns="p_holm")
    np.testing.assert_allclose(table[expected.columns], expected)


def test_average_effects_match_katz_risk_ratio_without_adjustment():
    has_event, model = (
        VALUES > 1,
        QLearner(DummyRegressor(strategy="constant", constant=0)),
    )
    result = run_analysis(make_trial_target(has_event), rule=model, outcome_model=model)
    events = has_event.groupby(ARM).sum()
    margin = 1.96 * np.sqrt((1 / events - 2 / N_ROWS).sum())
    expected = events[1] / events[0] * np.exp([0, -margin, margin])
    actual = result.average_effects.filter(like="risk_ratio").iloc[0]
    np.testing.assert_allclose(actual, expected, rtol=0.02)
    assert "predicts the same effect for everyone" in get_summary(result)


def test_prognosis_groups_start_with_worst_predicted_outcome():
    outcome = (
        -4 * X["age"] - ARM * X["age"] + VALUES - VALUES.groupby(ARM).transform("mean")
    )
    result = run_analysis(make_trial_target(outcome, lower_is_better=True))
    table = result.prognosis_groups.loc[ARMS[1]]
    assert (table["n_arm"] + table["n_reference"]).tolist() == [N_ROWS // 4] * 4
    assert table["value_reference"].is_monotonic_decreasing
    assert table["ci_low"][1] > 0 > table["ci_high"][4]
    assert "Effects by prognosis" in get_summary(result)


def test_to_html_escapes_names_and_writes_page(tmp_path):
    result = get_cached_result()
    result.to_html(tmp_path / "report.html", title="<script>")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for html in page, result._repr_html_():
        assert not any(tag in html for tag in ["<script", "<img", "<i>", '" <b>'])
        assert "&lt;img src=x&gt;" in html
        assert html.count("<svg") == 1 + 4 + 4


def test_plot_draws_gates_and_toc_with_literal_names():
    result = get_cached_result()
    _, gates, toc = result.plot()
    gates.figure.draw_without_rendering()
    np.testing.assert_allclose(gates.lines[1].get_ydata(), result.gates["estimate"])
    np.testing.assert_allclose(toc.lines[1].get_ydata(), result.toc["estimate"])
    plt.close(gates.figure)
    with pytest.raises(TypeError, match="result of evaluate_heterogeneity"):
        plot_gates(result.gates)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reference": "placebo"}, ValueError, "reference must be one of the arms"),
        ({"n_repeats": 1}, ValueError, "n_repeats must be"),
        ({"rule": FixedRule(ARMS[0])}, TypeError, "does not model the effects"),
        ({"y": make_smart(60).y}, ValueError, "single stage"),
        ({"y": make_trial_target(X)}, ValueError, "must contain 1 outcome"),
    ],
)
def test_evaluate_heterogeneity_rejects_invalid_input(options, error, message):
    with pytest.raises(error, match=message):
        run_analysis(**{"y": make_trial_target()} | options)
