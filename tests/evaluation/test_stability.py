"""evaluate_stability."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skitr import (
    BaseRule,
    DecisionList,
    FixedRule,
    QLearner,
    TableEncoder,
    evaluate_stability,
    make_target,
)
from skitr.datasets import make_smart
from tests.support import make_crossover_trial, make_mixed_trial, make_numeric_trial

LINEAR = QLearner("linear")


def test_evaluate_stability_finds_the_only_covariate_of_a_noiseless_list():
    X, y = make_crossover_trial()
    X = X.assign(noise=np.arange(len(X)) % 5)[["noise", "x"]]
    result = evaluate_stability(DecisionList(LINEAR, 2), X, y, n_repeats=2)
    assert result.covariates["frequency"].to_dict() == {"x": 1, "noise": 0}
    assert result.covariates.loc["x", "importance"] == pytest.approx(0.5, abs=0.1)
    assert result.agreement > 0.9
    assert result.constant_share == 0
    assert "noise" not in result.summary()


def test_evaluate_stability_equals_recorded_refits_on_whole_groups():
    fits = []

    class ThresholdRule(BaseRule):
        supports_sample_weight = True

        def _fit(self, X, y, data):
            self.threshold_ = X["v0"].mean()
            fits.append((X.index, self.threshold_))

        def _score_arms(self, X):
            return np.column_stack([np.zeros(len(X)), X["v0"] - self.threshold_])

    groups, weights = np.arange(80) // 4, np.arange(80) % 4
    X, y = make_numeric_trial(80, n_arms=2, groups=groups, sample_weight=weights)
    result = evaluate_stability(ThresholdRule(), X, y, n_repeats=3)
    rows, thresholds = zip(*fits, strict=True)
    is_drug = X[["v0"]].to_numpy() > thresholds
    expected = (is_drug[:, 1:] == is_drug[:, :1]).mean(axis=1)
    subjects, kept = result.subjects, weights > 0
    np.testing.assert_array_equal(subjects["agreement"][kept], expected[kept])
    np.testing.assert_array_equal(
        subjects["share_drug"][kept], is_drug[kept, 1:].mean(1)
    )
    assert subjects[~kept].isna().all(axis=None)
    assert 1 > result.agreement == pytest.approx(np.average(expected, weights=weights))
    assert result.covariates["frequency"].to_dict() == {"v0": 1, "v1": 0, "v2": 0}
    assert sorted([*rows[1], *rows[2]]) == list(rows[0])
    assert not set(groups[rows[1]]) & set(groups[rows[2]])


def test_evaluate_stability_does_not_depend_on_backend_or_n_jobs():
    X, y = make_numeric_trial()
    expected = evaluate_stability(QLearner(Ridge()), X, y, n_repeats=2)
    for table in [X.to_numpy(), pl.DataFrame(X.to_dict("list"))]:
        with joblib.parallel_config("threading"):
            result = evaluate_stability(
                QLearner(Ridge()), table, y, n_repeats=2, n_jobs=2
            )
        pd.testing.assert_frame_equal(result.subjects, expected.subjects)
        np.testing.assert_array_equal(result.covariates, expected.covariates)


def test_evaluate_stability_names_original_columns_of_a_pipeline():
    X, y = make_mixed_trial()
    outcome = np.where(np.arange(len(X)) % 9, y["outcome"], np.nan)
    y = make_target(
        outcome, y["treatment"], propensity="randomized", missing="at_random"
    )
    rule, original = make_pipeline(TableEncoder(), LINEAR), X.copy()
    covariates = evaluate_stability(rule, X, y, n_repeats=1).covariates
    assert set(covariates.index[:2]) == {"v0", "v1"}
    assert covariates.index[-1] == "constant"
    pd.testing.assert_frame_equal(X, original)


def test_stability_summary_mentions_constant_rules():
    result = evaluate_stability(FixedRule("drug"), *make_numeric_trial(), n_repeats=1)
    assert "for everyone in 100% of" in " ".join(result.summary().split())


def test_evaluate_stability_rejects_invalid_input():
    X, y = make_numeric_trial()
    with pytest.raises(TypeError, match="predicts outcomes"):
        evaluate_stability(Ridge(), X, y)
    with pytest.raises(ValueError, match="n_repeats"):
        evaluate_stability(LINEAR, X, y, n_repeats=0)
    smart = make_smart(100)
    with pytest.raises(ValueError, match="requires a single stage"):
        evaluate_stability(LINEAR, smart.X, smart.y)
