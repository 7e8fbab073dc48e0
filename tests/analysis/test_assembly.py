"""`recommended_rule`, `failures`, and the figures that qualify the verdict."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge

from skitr import (
    ArmKFold,
    CompositeOutcome,
    CompositeRule,
    FixedRule,
    MultiStageRule,
    QLearner,
    candidate_rules,
    compare_rules,
    make_target,
)
from skitr.datasets import make_smart
from tests.display_support import extract_text
from tests.support import FailingRegressor

RIDGE = QLearner(Ridge(), "interactions")
BOTH = CompositeRule(RIDGE, CompositeOutcome(criterion="standardized"))
BROKEN = QLearner(FailingRegressor())
N_ROWS = 60
X = np.random.default_rng(0).normal(size=(N_ROWS, 2))
NOISE = np.random.default_rng(1).normal(size=(2, N_ROWS))
ARM = np.array(["drug", "placebo"])[np.arange(N_ROWS) % 2]
CROSSOVER = 3 * X[:, 0] * np.where(ARM == "drug", 1, -1) + NOISE[0]


class SizeLimitedRule(QLearner):
    """Raises in fits on `n_rows` rows whose first column lacks the value `omitted`."""

    def __init__(self, n_rows=0, omitted=None):
        super().__init__(Ridge(), "interactions")
        self.n_rows, self.omitted = n_rows, omitted

    def fit(self, X, y):
        if len(y) == self.n_rows and self.omitted not in np.asarray(X)[:, 0].tolist():
            raise RuntimeError("out of licenses")
        return super().fit(X, y)


def make_trial_target(outcome, arm=ARM, **options):
    return make_target(outcome, arm, propensity="randomized", **options)


def run_comparison(y, rules, X=X, **options):
    return compare_rules(
        X, y, rules, **{"outcome_model": RIDGE, "n_repeats": 2} | options
    )


def render_texts(result):
    pages = map(extract_text, [result.to_html(), result._repr_html_()])
    return [" ".join(text.split()) for text in [result.summary(), *pages]]


def assert_equal_results(result, expected):
    pd.testing.assert_frame_equal(result.table, expected.table, check_exact=True)
    pd.testing.assert_frame_equal(result.recommendations, expected.recommendations)
    assert (result.p_value, result.best_name) == (expected.p_value, expected.best_name)
    assert expected.failures == {}
    assert list(result.failures) == ["bad"]
    assert all('"bad" could not be evaluated' in t for t in render_texts(result))


def test_recommended_rule_is_best_rule_if_test_rejects():
    for outcome in [CROSSOVER, {"a": CROSSOVER, "b": CROSSOVER + NOISE[1]}]:
        rules = {"both": BOTH} if isinstance(outcome, dict) else {"ridge": RIDGE}
        result = run_comparison(make_trial_target(outcome), rules)
        assert result.p_value < 0.05
        assert result.recommended_rule is result.best_rule
        assert set(result.recommended_rule.predict(X)) == {"drug", "placebo"}


def test_recommended_rule_is_best_arm_without_test():
    options = {"method": "jackknife", "n_repeats": 0}
    result = run_comparison(make_trial_target(CROSSOVER), {"ridge": RIDGE}, **options)
    assert result.best_name == "ridge"
    assert set(result.recommended_rule.predict(X)) == {result.best_arm}


def test_recommended_rule_is_best_arm_without_evidence():
    y = make_trial_target(NOISE[0] + 0.08 * CROSSOVER)
    result = pickle.loads(pickle.dumps(run_comparison(y, {"ridge": RIDGE})))
    assert result.best_name == "ridge"
    assert result.p_value > 0.05
    assert set(result.recommended_rule.predict(X)) == {result.best_arm}


def test_recommended_rule_minimizes_maximum_regret_over_outcomes():
    is_drug = ARM == "drug"
    outcomes = {"a": NOISE[0] + is_drug, "b": NOISE[1] + 9 * is_drug}
    y = make_trial_target(outcomes, lower_is_better=["b"])
    result = run_comparison(y, {"both": BOTH})
    assert result.best_arm == {"a": "drug", "b": "placebo"}
    assert set(result.recommended_rule.predict(X)) == {"placebo"}


@pytest.mark.parametrize(
    ("bad", "options"),
    [
        (SizeLimitedRule(48, X[7, 0]), {}),
        (SizeLimitedRule(59, X[59, 0]), {"method": "jackknife"}),
        (BROKEN, {"method": "jackknife", "n_repeats": 0}),
        (SizeLimitedRule(60), {}),
    ],
    ids=["one fold", "last jackknife refit", "jackknife shortcut", "final refit"],
)
def test_compare_rules_omits_failed_candidate(bad, options):
    y, rules = make_trial_target(CROSSOVER), {"shrunk": QLearner(Ridge(300))}
    with pytest.warns(FitFailedWarning, match="'bad' failed"):
        result = run_comparison(y, {"bad": bad} | rules, **options)
    assert_equal_results(result, run_comparison(y, rules, **options))


@pytest.mark.parametrize("is_composite", [False, True])
def test_compare_rules_omits_failed_candidate_from_all_outcomes(is_composite):
    y = make_trial_target({"a": CROSSOVER, "b": NOISE[1]})
    bad, rules = SizeLimitedRule(48, X[7, 0]), {"ridge": RIDGE, "both": BOTH}
    if is_composite:
        bad = clone(BOTH).set_params(rule=bad)
    with pytest.warns(FitFailedWarning):
        result = run_comparison(y, {"bad": bad} | rules)
    assert_equal_results(result, run_comparison(y, rules))


def test_compare_rules_reports_outcomes_if_every_composite_fails():
    y = make_trial_target({"a": CROSSOVER, "b": NOISE[1]})
    with pytest.warns(FitFailedWarning):
        result = run_comparison(y, {"ridge": RIDGE, "bad": CompositeRule(BROKEN)})
    assert result["a"].best_name == "ridge"
    assert len(set(result.recommended_rule.predict(X))) == 1
    assert all('"bad" could not be evaluated' in t for t in render_texts(result))


def test_compare_rules_omits_failed_regime_and_recommends_fixed_sequence():
    trial, rules = make_smart(100), {"fixed": MultiStageRule(FixedRule())}
    options = {"X": trial.X, "outcome_model": QLearner(DummyRegressor())}
    with pytest.warns(FitFailedWarning):
        result = run_comparison(
            trial.y, {"bad": MultiStageRule(BROKEN)} | rules, **options
        )
    assert_equal_results(result, run_comparison(trial.y, rules, **options))
    (arm,) = set(result.recommended_rule.predict(trial.X, stage=1))
    assert result.best_arm.startswith(arm)


def test_compare_rules_raises_if_all_candidates_or_outcome_model_fail():
    y = make_trial_target(CROSSOVER)
    rules = {"early": SizeLimitedRule(48), "late": SizeLimitedRule(60)}
    with pytest.raises(RuntimeError, match=r"(?s)rule 'late'.*'early': RuntimeError"):
        run_comparison(y, rules)
    with pytest.raises(RuntimeError, match="outcome_model="):
        run_comparison(y, {"ridge": RIDGE}, outcome_model=SizeLimitedRule(48))


def test_compare_rules_omits_default_candidate_that_does_not_apply(monkeypatch):
    rules = {"linear": RIDGE, "linear RWL": candidate_rules("full")["linear RWL"]}
    monkeypatch.setattr("skitr.analysis.compare.candidate_rules", lambda: rules)
    rng = np.random.default_rng(0)
    y = make_trial_target(rng.normal(size=400), np.arange(400) % 40)
    with pytest.warns(FitFailedWarning, match="40 arms"):
        result = run_comparison(y, None, rng.normal(size=(400, 2)))
    assert list(result.failures) == ["linear RWL"]
    assert "40 arms" in render_texts(result)[0]


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_summary_arm_shares_come_from_all_splits(method):
    y = make_trial_target(NOISE[0])
    result = run_comparison(y, {"ridge": RIDGE}, method=method, n_repeats=3)
    splits = ArmKFold(n_repeats=3).split(X, y)
    arms = [clone(RIDGE).fit(X[i], y[i]).predict(X[j]) for i, j in splits]
    share = np.mean(np.concatenate(arms) == "drug")
    assert f"{share:.0%}" != f"{np.mean(result.recommendations['ridge'] == 'drug'):.0%}"
    assert f"drug to {share:.0%}" in render_texts(result)[0]


@pytest.mark.parametrize("method", ["crossfit", "jackknife"])
def test_spend_and_weights_come_from_all_splits(method):
    propensity, cost = np.linspace(0.3, 0.7, N_ROWS), {"drug": 2, "placebo": 0}
    y = make_target(NOISE[0], ARM, propensity={"drug": propensity}, cost=cost)
    result = run_comparison(y, {"ridge": RIDGE}, method=method, n_repeats=3)
    splits = list(ArmKFold(n_repeats=3).split(X, y))
    arms = np.concatenate(
        [clone(RIDGE).fit(X[i], y[i]).predict(X[j]) for i, j in splits]
    )
    rows = np.concatenate([test for _, test in splits])
    weights = (arms == ARM[rows]) / np.where(ARM == "drug", propensity, 1 - propensity)[
        rows
    ]
    spend = 2 * np.mean(arms == "drug")
    assert spend != pytest.approx(result.recommendations["ridge"].map(cost).mean())
    assert result.table.loc["ridge", "spend"] == pytest.approx(spend)
    assert result.weights.loc["ridge", "represented"] == pytest.approx(weights.mean())


@pytest.mark.parametrize("options", [{}, {"method": "jackknife", "n_repeats": 0}])
def test_reports_name_arms_that_cannot_be_told_apart(options):
    arm = np.array(["low", "high", "none"])[np.arange(N_ROWS) % 3]
    y = make_trial_target(NOISE[0] - 5 * (arm == "none"), arm)
    result = run_comparison(y, {"fixed": FixedRule()}, **options)
    (other,) = {"low", "high"} - {result.best_arm}
    for text in render_texts(result):
        assert f"cannot be told apart from {other}." in text
        assert "Everyone gets" not in text
