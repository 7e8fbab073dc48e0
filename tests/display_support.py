"""Comparisons with special characters in names, for plot and report tests."""

import html
import re
from functools import cache

import numpy as np
import pandas as pd

from skitr import (
    CompositeOutcome,
    CompositeRule,
    DecisionList,
    MultiStageRule,
    QLearner,
    compare_rules,
    make_target,
)
from skitr.datasets import make_smart

LINEAR = QLearner("linear")
FAST_OPTIONS = {"outcome_model": LINEAR, "n_repeats": 2}
SCRIPT = "<script>document.title='hit'</script>"
ARMS = ["$x^$", '_hidden "größe" <b>']
COLUMN, OUTCOME = "</td><img src=x> $a_$", "{{ 7*7 }} $y^$ <i>"


def make_decision_list(max_clauses=3):
    return DecisionList(LINEAR, max_clauses, width_reward=0.5, condition_cost=0.02)


def make_trial_with_special_characters(effect=2.0, n=300):
    """Lower is better, and the CATE is proportional to the sum of two columns."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            COLUMN: rng.normal(size=n),
            "dose": rng.normal(size=n),
            SCRIPT: rng.choice(["$b^$", "<u>"], n),
            "w" * 90: np.where(rng.random(n) < 0.1, np.nan, rng.normal(50, 9, n)),
        }
    )
    arm = rng.integers(2, size=n)
    outcome = effect * (2 * arm - 1) * (X[COLUMN] + X["dose"]) + rng.normal(size=n)
    frame = pd.DataFrame({OUTCOME: outcome + 0.5 * arm, "noise": rng.normal(size=n)})
    return X, frame, np.array(ARMS)[arm]


def make_randomized_target(outcome, arm, **options):
    return make_target(
        outcome, arm, propensity="randomized", lower_is_better=True, **options
    )


@cache
def get_cached_comparison(kind):
    if kind == "stages":
        smart = make_smart(400)
        rules = {"lists": MultiStageRule(make_decision_list(2))}
        return compare_rules(smart.X, smart.y, rules, **FAST_OPTIONS)
    X, frame, arm = make_trial_with_special_characters(0 if kind == "null" else 2)
    y = make_randomized_target(frame[OUTCOME], arm)
    rules = {SCRIPT: make_decision_list()}
    options = {
        "jackknife": {"method": "jackknife", "n_repeats": 0},
        "both": {"method": "jackknife"},
    }.get(kind, {})
    if options:
        rules = {"linear": LINEAR}
    if kind == "black box":
        rules["linear"] = LINEAR
    if kind == "outcomes":
        y = make_randomized_target(frame, arm)
        composite = CompositeOutcome(criterion="standardized")
        rules = {
            "linear": LINEAR,
            "$c^$": CompositeRule(make_decision_list(), composite),
        }
    return compare_rules(X, y, rules, random_state=1234, **FAST_OPTIONS | options)


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())
