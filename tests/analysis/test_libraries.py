"""The full library, with fewer trees and draws so that it runs in seconds."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skitr import QLearner, candidate_rules, compare_rules
from skitr.analysis.libraries import find_secondary_rules
from skitr.datasets import make_knee_trial

REDUCED_PARAMS = {"n_estimators": 8, "n_draws": 20, "n_burn_in": 10, "cv": 3}
TRIAL = make_knee_trial(36)
X = TRIAL.X[["weight", "heart_attack", "smoking", "baseline_il6"]]


def reduce_model_size(rule):
    names = {path: path.rpartition("__")[2] for path in rule.get_params()}
    return rule.set_params(
        **{p: REDUCED_PARAMS[n] for p, n in names.items() if n in REDUCED_PARAMS}
    )


def test_candidate_rules_full_library_has_published_hyperparameters():
    rules = candidate_rules("full")
    assert len(rules) == 23
    assert rules["forest"].estimator[-1].n_estimators == 500
    assert rules["RLT"].estimator.n_estimators == 50
    bart = rules["BART"].estimator
    assert (bart.n_estimators, bart.n_burn_in + bart.n_draws) == (500, 5500)
    lengths = [rule.max_clauses for name, rule in rules.items() if "list" in name]
    assert lengths == [2, 3, 5, 10] * 3 + [10]
    stack = rules["list of 2 on super learner"].q_learner.estimator
    assert list(dict(stack.estimators)) == [
        "lasso",
        "ridge",
        "elastic_net",
        "kernel_ridge",
        "forest",
    ]
    rules["forest"].set_params(structure="per_arm")
    assert rules["list of 2 on forest"].q_learner.structure == "joint"


def test_find_secondary_rules_matches_parameters_and_requires_default_q_learner():
    primary, linear, short_list = candidate_rules().values()
    longer_list = candidate_rules()["short list"].set_params(max_clauses=5)
    rules = {"a": linear, "b": short_list, "short list": longer_list}
    assert find_secondary_rules(rules) == []
    assert find_secondary_rules(rules | {"c": primary}) == ["a", "b"]


@pytest.mark.parametrize(("library", "n_rows"), [("default", 6), ("full", 26)])
def test_candidate_rules_use_jackknife_shortcuts_without_leakage(
    library, n_rows, monkeypatch
):
    # The extreme outcome would otherwise start a third comparison, without its row.
    monkeypatch.setattr("skitr.analysis.assembly.find_outlier", lambda *_: None)
    rules = {
        name: reduce_model_size(rule) for name, rule in candidate_rules(library).items()
    }

    def run_jackknife(y):
        return compare_rules(
            X, y, rules, method="jackknife", n_repeats=0, verbose=False
        )

    result = run_jackknife(TRIAL.y)
    assert len(result.table) == n_rows
    assert not result.table["jackknife_method"].str.contains("refit").any()
    # This subject got the worst arm, which a leaked outcome would make look best.
    row = np.flatnonzero(TRIAL.y["treatment"] == "exercise")[0]
    changed = TRIAL.y.copy()
    changed["outcome"][row] = 1e4
    before, after = (
        r.recommendations[list(rules)] for r in (result, run_jackknife(changed))
    )
    assert_array_equal(after.iloc[row], before.iloc[row])
    assert (after != before).any().sum() > 0.8 * len(rules)


def test_candidate_rules_full_library_supports_cross_fitting():
    rules = {
        name: reduce_model_size(rule) for name, rule in candidate_rules("full").items()
    }
    options = {"n_repeats": 2, "outcome_model": QLearner("linear"), "verbose": False}
    result = compare_rules(X, TRIAL.y, rules, **options)
    assert np.isfinite(result.table["value"]).sum() == 26
    assert result.table.index[-1] == "always exercise"
