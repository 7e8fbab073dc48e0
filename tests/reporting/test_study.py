"""The estimand, counts, assumptions, weights and strata in summaries and reports."""

import html
import re

import numpy as np
import pytest

from skitr import (
    CompositeOutcome,
    CompositeRule,
    QLearner,
    SurvivalOutcome,
    compare_rules,
    make_target,
)

ROW = np.arange(100)
ARM = np.where(ROW < 50, "<b>", "drug")
X = np.random.default_rng(0).normal(size=(100, 2))
SCORE = X[:, 0] + np.sin(ROW)
# In each arm, of 50: 10 censored at 1; events at 2; competing at 3; 20 followed to 9.
TIME = np.repeat([1, 2, 3, 9] * 2, [10, 15, 5, 20, 10, 8, 12, 20])


def render_outputs(outcome, **options):
    y = make_target(outcome, ARM, propensity="randomized", **options)
    rule = QLearner("linear")
    rules = {"linear": rule}
    if isinstance(outcome, dict):
        # The default composite rule is much slower.
        rules = {"sum": CompositeRule(rule, CompositeOutcome(criterion="standardized"))}
    result = compare_rules(X, y, rules, outcome_model=rule, n_repeats=2)
    pages = [result.to_html(), result._repr_html_()]
    texts = [html.unescape(re.sub("<[^>]*>", " ", page)) for page in pages]
    return [" ".join(text.split()) for text in [result.summary(), *texts]]


def test_outputs_describe_each_incomplete_outcome():
    relapse = SurvivalOutcome(TIME, TIME == 2, competing_event=TIME == 3, horizon=5)
    outcomes = {"relapse": relapse, "score": np.where(ROW % 40 < 4, np.nan, SCORE)}
    for text in render_outputs(outcomes, missing="at_random"):
        assert "minus the mean time lost to the event, up to the horizon of 5" in text
        # The competing incidences are 5 / 40 and 12 / 40.
        assert "<b> 50 15 5 10 20 12.5% drug 50 8 12 10 20 30.0%" in text
        assert "independent of the event time, given the arm and the covariates" in text
        assert "score is missing for 12 of 100 subjects" in text
        assert "missing at random" in text
        assert "<b> 50 8 drug 50 4" in text


def test_outputs_state_sampling_weights_strata_and_marginal_censoring():
    models = dict.fromkeys(["censoring_model", "event_model"], "kaplan_meier")
    death = SurvivalOutcome(
        TIME + ROW / 1000, np.isin(TIME, [2, 3]), horizon=5, **models
    )
    for text in render_outputs(death, sample_weight=1 + 2 * (ROW % 2), strata=ROW % 3):
        assert "the restricted mean survival time" in text
        assert "event time, given the arm." in text
        assert "(effective sample size 80)" in text
        assert "adjust for 3 strata" in text
        assert "competing" not in text


@pytest.mark.parametrize("missing", ["raise", "at_random"])
def test_outputs_omit_study_description_for_complete_data(missing):
    for text in render_outputs(SCORE, missing=missing):
        assert not re.search("horizon|assumed|sampling weights|strata", text)
