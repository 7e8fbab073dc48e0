"""Tests of the rule interface. A rule's test module subclasses RuleContract."""

import pickle
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import ArmKFold, JackknifeValueScorer, make_target
from skitr.resampling.leave_one_out import leave_one_out
from tests.support import (
    adapt_to_plain_y,
    assert_passes_common_checks,
    make_crossover_trial,
    make_mixed_trial,
    make_numeric_trial,
    replace_target_outcome,
    to_shuffled_records,
)


def restrict_jackknife(rows):
    """Make JackknifeValueScorer leave out only `rows`; others keep their own arm."""

    def leave_out_rows(rules, cache, data, **options):
        ((name, result),) = leave_one_out(
            rules, cache, data, rows=rows, **options
        ).items()
        recommended = data.arm.copy()
        recommended[rows] = result.recommended
        return {name: replace(result, recommended=recommended)}

    return patch("skitr.evaluation.jackknife.leave_one_out", leave_out_rows)


def assert_no_leakage(rule, X, y, rows=(0, 7), extreme_outcomes=(-1e4, 1e4), **options):
    """Assert that a row's outcome changes no leave-one-out arm in the row's group."""
    scorer = JackknifeValueScorer(rule, n_repeats=0, **options)
    expected = scorer.fit(X, y).recommendations_
    groups = y["group"] if "group" in y.dtype.names else np.arange(len(y))
    # Work that rows share could leak too, so one case leaves out every row: that in
    # which a leak would reverse the first row's arm.
    is_concordant = expected[rows[0]] == y["treatment"][rows[0]]
    complete_case = rows[0], (min if is_concordant else max)(extreme_outcomes)
    for row, outcome in product(rows, extreme_outcomes):
        in_group = np.flatnonzero(groups == groups[row])
        y_modified = y.copy()
        y_modified["outcome"][row] = outcome
        is_complete = (row, outcome) == complete_case
        with nullcontext() if is_complete else restrict_jackknife(in_group):
            actual = scorer.fit(X, y_modified).recommendations_
        assert_array_equal(actual[in_group], expected[in_group])


class RuleContract:
    rule = None
    # Whether the rule can recommend different arms for different subjects.
    is_individualized = True
    # False for a rule that passes X unchanged to a regressor that needs numeric input.
    accepts_mixed_frames = True

    def make_trial(self, **options):
        factory = make_mixed_trial if self.accepts_mixed_frames else make_numeric_trial
        return factory(**options)

    def test_rule_passes_scikit_learn_common_checks(self):
        assert_passes_common_checks(adapt_to_plain_y(self.rule))

    def test_predict_equals_argmax_of_decision_function_also_on_records(self):
        X, y = self.make_trial()
        rule = clone(self.rule).fit(X, y)
        scores = rule.decision_function(X)
        assert rule.arms_.tolist() == ["control", "drug", "surgery"]
        assert scores.shape == (len(X), 3)
        assert_array_equal(rule.predict(X), rule.arms_[scores.argmax(axis=1)])
        records = to_shuffled_records(X)
        assert_allclose(rule.decision_function(records), scores, atol=1e-9)
        assert_array_equal(rule.predict(records[0]), rule.predict(X)[:1])
        assert not is_classifier(rule)
        assert not is_regressor(rule)
        assert not hasattr(rule, "classes_")

    def test_jackknife_has_no_outcome_leakage(self):
        assert_no_leakage(self.rule, *self.make_trial(n=45))

    @pytest.mark.parametrize(
        "arms",
        [(1, 2), (-1, 1), (True, False), ("None", "x"), pd.Categorical(["b", "a"])],
        ids=repr,
    )
    def test_predict_preserves_arm_labels_and_their_type(self, arms):
        X, y = make_crossover_trial(arms)
        rule = clone(self.rule).fit(X, y)
        recommended = rule.predict(X).tolist()
        assert {type(label) for label in recommended} == {type(arms[0])}
        if self.is_individualized:
            assert recommended == [arms[int(x >= 6)] for x in X["x"]]
        assert rule.score(X, y) == pytest.approx(1 if self.is_individualized else 0.5)

    def test_score_columns_match_sorted_arms(self):
        X = np.random.default_rng(0).normal(size=(60, 2))
        y = make_target([3, 1, 2] * 20, list("zam") * 20, propensity="randomized")
        rule = clone(self.rule).fit(X, y)
        assert rule.arms_.tolist() == ["a", "m", "z"]
        assert set(rule.predict(X)) == {"z"}

    @pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
    def test_predict_rejects_reordered_columns(self, names):
        X, y = make_numeric_trial()
        X.columns = names
        rule = clone(self.rule).fit(X, y)
        with pytest.raises(ValueError, match="same order"):
            rule.predict(X[names[::-1]])

    def test_predict_is_invariant_to_outcome_scale_and_sign(self):
        X, y = self.make_trial()
        rule = clone(self.rule).fit(X, y)
        rescaled = replace_target_outcome(y, 1000 * y["outcome"] + 5e6)
        other = clone(self.rule).fit(X, rescaled)
        assert_array_equal(other.predict(X), rule.predict(X))
        assert other.score(X, rescaled) == pytest.approx(1000 * rule.score(X, y) + 5e6)

        y_negated = make_target(
            -y["outcome"], y["treatment"], propensity="randomized", lower_is_better=True
        )
        other = clone(self.rule).fit(X, y_negated)
        assert_array_equal(other.predict(X), rule.predict(X))
        assert other.score(X, y_negated) == pytest.approx(rule.score(X, y))

    def test_fit_on_polars_matches_pandas_and_does_not_modify_input(self):
        X, y = self.make_trial()
        X_before, y_before = X.copy(), y.copy()
        cells = X.astype(object).where(X.notna(), None)
        frame = pl.DataFrame(cells.to_dict("list"))
        assert_allclose(
            clone(self.rule).fit(frame, y).decision_function(frame),
            clone(self.rule).fit(X, y).decision_function(X),
            atol=1e-9,
        )
        pd.testing.assert_frame_equal(X, X_before)
        assert_array_equal(y, y_before)

    def test_predict_accepts_missing_values_and_unseen_categories(self):
        if not self.accepts_mixed_frames:
            pytest.skip("depends on the supplied regressor")
        X, y = make_mixed_trial()
        rule = clone(self.rule).fit(X, y)
        new = X.head(3).assign(v0=np.nan, site="west", stage=None, smoker=None)
        assert np.isfinite(rule.decision_function(new)).all()
        assert_array_equal(rule.predict(X.iloc[[4]]), rule.predict(X)[[4]])

    @pytest.mark.parametrize("routing", [False, True])
    def test_grid_search_over_pipeline_matches_manual_loop(self, routing):
        X, y = make_crossover_trial()
        pipeline, cv = make_pipeline(StandardScaler(), self.rule), ArmKFold(2)
        with config_context(enable_metadata_routing=routing):
            search = GridSearchCV(pipeline, {}, cv=cv, error_score="raise").fit(X, y)
        expected_scores = []
        for train, test in cv.split(X, y):
            arms = clone(pipeline).fit(X.iloc[train], y[train]).predict(X.iloc[test])
            mean, concordant = y["outcome"][train].mean(), arms == y["treatment"][test]
            expected_scores.append(
                mean + np.mean(2 * concordant * (y["outcome"][test] - mean))
            )
        assert search.best_score_ == pytest.approx(np.mean(expected_scores))

    def test_pickle_preserves_fit_and_clone_is_unfitted(self):
        X, y = self.make_trial()
        rule = clone(self.rule).fit(X, y)
        loaded = pickle.loads(pickle.dumps(rule))
        assert_array_equal(loaded.decision_function(X), rule.decision_function(X))
        with pytest.raises(NotFittedError):
            clone(rule).predict(X)

    def test_fit_rejects_plain_y_and_multiple_outcomes(self):
        X, y = make_numeric_trial()
        with pytest.raises(ValueError, match="make_target"):
            clone(self.rule).fit(X, y["outcome"])
        several = make_target(X, y["treatment"], propensity="randomized")
        with pytest.raises(ValueError, match="CompositeRule"):
            clone(self.rule).fit(X, several)
