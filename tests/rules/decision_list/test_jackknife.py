"""The leave-one-out shortcut of DecisionList."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    DecisionList,
    JackknifeValueScorer,
    QLearner,
    TableEncoder,
    compare_rules,
)
from skitr.data.treatment_data import TreatmentData
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import leave_one_out
from skitr.resampling.shortcuts import LeaveOneOutScores, rule_shortcuts
from skitr.rules.decision_list import builder, jackknife, search
from skitr.utils.parallel import Workers
from tests.rule_contract import assert_no_leakage
from tests.rules.decision_list.support import LINEAR, UNTUNED, record_calls
from tests.support import make_numeric_trial, predict_by_leave_one_out_refits


def fit_jackknife(rule, X, y, **options):
    return JackknifeValueScorer(rule, n_repeats=0, **options).fit(X, y)


def run_leave_one_out(rule, cache, rows=None):
    data = TreatmentData.from_target(cache.y)
    return leave_one_out({"": rule}, cache, data, seed=0, workers=Workers(), rows=rows)[
        ""
    ]


def test_shortcut_matches_refits_with_fixed_penalties():
    X, y = make_numeric_trial(48)
    rule = DecisionList(LINEAR, 5, **UNTUNED)
    scorer = fit_jackknife(rule, X, y)
    assert (scorer.method_, scorer.n_refits_) == ("closed form", 0)
    assert_array_equal(
        scorer.recommendations_, predict_by_leave_one_out_refits(rule, X, y)
    )


def test_tune_per_fold_approximates_refits_for_any_n_jobs():
    X, y = make_numeric_trial(60)
    rule = DecisionList(LINEAR, 4)
    scorer = fit_jackknife(rule, X, y)
    assert (scorer.method_, scorer.n_refits_) == ("tune per fold + closed form", 0)
    assert (
        np.mean(scorer.recommendations_ == predict_by_leave_one_out_refits(rule, X, y))
        > 0.8
    )
    parallel = fit_jackknife(rule, X, y, n_jobs=2)
    assert_array_equal(parallel.recommendations_, scorer.recommendations_)


@pytest.mark.parametrize("max_rows", [2000, 10], ids=["single rows", "blocks"])
def test_shortcut_regrets_are_independent_of_held_out_outcome(monkeypatch, max_rows):
    monkeypatch.setattr(jackknife, "MAX_ROWS_FOR_LEAVE_ONE_OUT", max_rows)
    tuners = record_calls(monkeypatch, builder, "Tuner")
    growers = record_calls(monkeypatch, builder, "ListGrower")
    X, y = make_numeric_trial(60)
    for outcome in (0, 1e4):
        y["outcome"][7] = outcome
        method = run_leave_one_out(
            DecisionList(LINEAR), FitCache(X, y), np.array([7])
        ).method
        assert ("blocks" in method) == (max_rows == 10)
    for before, after in (tuners, growers):
        np.testing.assert_allclose(before[1], after[1], atol=1)


@pytest.mark.parametrize(
    "rule",
    [
        DecisionList(QLearner(RandomForestRegressor(4, random_state=0)), 3),
        DecisionList(make_pipeline(TableEncoder(), QLearner(Ridge())), 3),
        make_pipeline(TableEncoder(), DecisionList(LINEAR, 3)),
    ],
    ids=["forest", "encoder inside", "encoder outside"],
)
def test_shortcut_has_no_leakage_with_forests_and_pipelines(rule):
    assert_no_leakage(rule, *make_numeric_trial(45), rows=[3])


def test_shortcut_refits_rows_with_nan_q_learner_scores(monkeypatch):
    X, y = make_numeric_trial(24)
    scaled = DecisionList(make_pipeline(StandardScaler(), LINEAR), 3, **UNTUNED)
    assert fit_jackknife(scaled, X, y).n_refits_ == 24

    handler = rule_shortcuts.find_handler(LINEAR)

    def set_two_rows_to_nan(rule, job):
        scores = handler(rule, job).scores
        scores[[2, 5]] = np.nan
        return LeaveOneOutScores(scores, ("closed form",))

    monkeypatch.setitem(rule_shortcuts._handlers, QLearner, set_two_rows_to_nan)
    rule = DecisionList(LINEAR, 3, **UNTUNED)
    scorer = fit_jackknife(rule, X, y)
    assert scorer.n_refits_ == 2
    assert_array_equal(
        scorer.recommendations_, predict_by_leave_one_out_refits(rule, X, y)
    )


def test_shared_cache_reduces_fits_and_searches_with_identical_results(monkeypatch):
    X, y = make_numeric_trial(45)
    rules = [DecisionList(LINEAR, length) for length in (3, 10, 2)]
    rules.append(DecisionList(LINEAR, 3, min_share=0.2))
    fits = record_calls(monkeypatch, LinearRegression, "fit")
    searches = record_calls(monkeypatch, search.ClauseSearch, "find_clause")

    def run_rules(get_cache):
        fits.clear()
        searches.clear()
        arms = [run_leave_one_out(rule, get_cache()).recommended for rule in rules]
        texts = [get_cache().fit(rule).describe() for rule in rules]
        return np.array(arms).tolist(), texts, len(fits), len(searches)

    *separate, n_fits, n_searches = run_rules(lambda: FitCache(X, y))
    cache = FitCache(X, y)
    *shared, n_shared_fits, n_shared_searches = run_rules(lambda: cache)
    assert shared == separate
    assert n_shared_fits == n_fits / len(rules)
    assert n_shared_searches < 0.85 * n_searches


def test_compare_rules_matches_separate_jackknife_per_list():
    X, y = make_numeric_trial(45)
    rules = {f"list {length}": DecisionList(LINEAR, length) for length in (2, 5)}
    result = compare_rules(X, y, rules, method="jackknife", n_repeats=0)
    for name, rule in rules.items():
        separate = fit_jackknife(rule, X, y).recommendations_
        assert_array_equal(result.recommendations[name], separate)
