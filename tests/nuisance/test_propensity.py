"""Propensity estimation and the positivity check."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skitr import (
    ArmKFold,
    UnavailableArmError,
    check_overlap,
    estimate_propensity,
    make_target,
)
from skitr.datasets import make_observational_study
from tests.support import make_mixed_trial

PRIOR_CLASSIFIER = DummyClassifier()


def make_randomized_data(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"age": rng.integers(20, 80, n), "site": rng.choice(list("abcd"), n)}
    )
    return X, rng.choice(["drug", "surgery"], n)


def test_default_model_recovers_three_arm_propensities():
    study = make_observational_study(2000, random_state=1)
    error = estimate_propensity(study.X, study.frame["arm"]) - study.propensity
    assert error.abs().to_numpy().mean() < 0.03 < study.propensity.std().min() / 3


@pytest.mark.parametrize("n", [1500, 10_001])
def test_default_model_outperforms_logistic_regression_on_interaction(n):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(n, 2))
    truth = np.where(X[:, 0] * X[:, 1] > 0, 0.7, 0.3) + 0.2 * X[:, 0]
    arm = rng.random(n) < truth
    default, linear = (
        np.abs(estimate_propensity(X, arm, estimator=model)[True] - truth).mean()
        for model in (None, LogisticRegression())
    )
    assert default < 0.6 * linear


def test_estimate_propensity_accepts_mixed_frame_with_outlier():
    X, y = make_mixed_trial(150)
    X.index = [f"p{k}" for k in range(150, 0, -1)]
    X.loc["p7", "v1"] = 1e9
    original, arm = X.copy(), pd.Series(y["treatment"], X.index)
    propensity = estimate_propensity(X, arm)
    pd.testing.assert_frame_equal(X, original)
    assert propensity.index.equals(X.index)
    assert propensity.to_numpy().min() > 0.03
    target = make_target(pd.Series(y["outcome"], X.index), arm, propensity=propensity)
    expected = [propensity.loc[row, label] for row, label in arm.items()]
    assert target["propensity"] == pytest.approx(expected)


def test_estimate_propensity_is_invariant_to_backend_and_n_jobs():
    X, arm = make_randomized_data(100)
    with joblib.parallel_config("threading"):
        polars = estimate_propensity(pl.from_pandas(X), pl.Series(arm), n_jobs=2)
    pd.testing.assert_frame_equal(polars, estimate_propensity(X, arm), check_exact=True)


@pytest.mark.filterwarnings("error")
def test_default_model_supports_pandas_transform_output():
    X, arm = make_randomized_data(60)
    with config_context(transform_output="pandas"):
        table = estimate_propensity(X, arm)
    pd.testing.assert_frame_equal(table, estimate_propensity(X, arm), atol=1e-3)


def test_estimate_propensity_returns_out_of_fold_predictions():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(90, 2)), rng.choice(list("zam"), 90)
    y, expected = make_target(X[:, 0], arm, propensity="randomized"), np.empty((90, 3))
    for train, test in ArmKFold(5).split(X, y):
        fitted = LogisticRegression().fit(X[train], arm[train])
        expected[test] = fitted.predict_proba(X[test])
    propensity = estimate_propensity(X, arm, estimator=LogisticRegression())
    assert propensity.columns.tolist() == ["a", "m", "z"]
    assert propensity.to_numpy() == pytest.approx(expected)


class GroupLeakageDetector(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, groups):
        assert len(set(zip(X["site"], groups, strict=True))) == X["site"].nunique()
        self.classes_, self.sites_ = np.unique(y), set(X["site"])
        return self

    def predict_proba(self, X):
        assert not self.sites_ & set(X["site"])
        return np.full((len(X), 2), 0.5)


def test_estimate_propensity_splits_by_group_and_forwards_groups():
    X, arm = make_randomized_data(80)
    table = estimate_propensity(
        X, arm, groups=X["site"], estimator=GroupLeakageDetector()
    )
    assert (table == 0.5).all(axis=None)


@pytest.mark.parametrize("labels", [(2, 1), (True, False), (0.5, 0.25), ("None", "x")])
def test_estimate_propensity_columns_match_make_target_labels(labels):
    arm = pd.Series([labels[0]] * 15 + [labels[1]] * 5, index=range(20, 0, -1))
    table = estimate_propensity(np.ones((20, 1)), arm, estimator=PRIOR_CLASSIFIER)
    y = make_target(np.zeros(20), arm, propensity=table)
    assert y["propensity"] == pytest.approx([0.75] * 15 + [0.25] * 5)


def test_estimate_propensity_does_not_clip_small_probabilities():
    # The empty cell's expected count is below the positivity check's threshold.
    X = np.repeat([0, 1], [15, 100])[:, None]
    arm = np.array([0] * 15 + [0, 1] * 50)
    table = estimate_propensity(X, arm, estimator=DecisionTreeClassifier())
    assert table[1][:15].max() < 1e-9
    make_target(np.zeros(115), arm, propensity=table)
    assert check_overlap(X, arm, table).kept.tolist() == [False] * 15 + [True] * 100


def test_estimate_propensity_rejects_zero_probability_of_received_arm():
    X, arm = make_randomized_data()
    with pytest.raises(ValueError, match=r"probability 0 .* smoother"):
        estimate_propensity(X[["age"]], arm, estimator=KNeighborsClassifier(1))


@pytest.mark.parametrize(
    ("make_overrides", "message"),
    [
        (lambda X, a: {"X": X.assign(arm=a)}, "'arm' of X is fixed by the treatment"),
        (lambda X, a: {"X": X.assign(cut=a == "drug")}, "'cut' of X is fixed"),
        (lambda X, a: {"X": X.assign(mg=X["age"] * (a == "drug"))}, "after treatment"),
        (lambda X, a: {"X": X.to_numpy()[1:]}, "599 rows but treatment has 600"),
        (lambda X, a: {"treatment": pd.Series(a)[::-1]}, "does not match the index"),
        (lambda X, a: {"groups": X["site"][::-1]}, "does not match the index"),
        (lambda X, a: {"treatment": [None, *a[1:]]}, "missing in 1 row"),
        (lambda X, a: {"treatment": ["rare", *a[1:]]}, "'rare' has only 1 row"),
        (lambda X, a: {"treatment": ["drug"] * 600}, "2 to 50 arms, but it has 1"),
        (lambda X, a: {"treatment": np.arange(600.0)}, "continuous dose"),
        (lambda X, a: {"groups": X["age"] > 50}, "3 groups or more"),
        (lambda X, a: {"estimator": LogisticRegression()}, "TableEncoder"),
    ],
)
def test_estimate_propensity_rejects_invalid_input(make_overrides, message):
    X, arm = make_randomized_data()
    with pytest.raises(ValueError, match=message):
        estimate_propensity(**{"X": X, "treatment": arm} | make_overrides(X, arm))


def test_estimate_propensity_rejects_classifier_without_predict_proba():
    with pytest.raises(TypeError, match="with predict_proba"):
        estimate_propensity(*make_randomized_data(), estimator=LinearSVC())


def check_randomized_overlap(X, arm, **options):
    return check_overlap(X, arm, "randomized", **options)


@pytest.mark.parametrize("function", [estimate_propensity, check_randomized_overlap])
@pytest.mark.parametrize(
    ("is_ineligible", "subgroup"),
    [
        (lambda X: X["site"] == "c", "'site' is 'c'"),
        (lambda X: X["age"] >= 68, "'age' is from 6. to 79"),
        (lambda X: X["age"].between(40, 52), "'age' is from 40 to 52"),
        (lambda X: X["frail"], "'frail' is 1"),
        (lambda X: X["bmi"].isna(), "'bmi' is missing"),
        (lambda X: X["seen"] < "2020-05-01", "'seen' is from 2020-01-01 to 2020-0"),
    ],
)
def test_unavailable_arm_error_reports_subgroup_and_fix(
    function, is_ineligible, subgroup
):
    X, arm = make_randomized_data()
    X["frail"], X["bmi"] = X.index % 5 == 0, np.where(X.index % 7 < 2, np.nan, 25)
    X["seen"] = pd.date_range("2020-01-01", periods=600)
    arm[is_ineligible(X)] = "drug"
    with pytest.raises(
        UnavailableArmError, match=f"{subgroup}.* 'surgery'"
    ) as exc_info:
        function(X, arm)
    assert "Stage(..., available={'surgery': {column: True}})" in str(exc_info.value)
    subjects = pickle.loads(pickle.dumps(exc_info.value)).subjects
    assert subjects[is_ineligible(X)].all()
    assert subjects.sum() <= is_ineligible(X).sum() + 10
    check_randomized_overlap(X[~subjects], arm[~subjects])


@given(st.integers(0, 10_000), st.sampled_from([60, 400, 3000]), st.integers(2, 5))
def test_positivity_check_accepts_sampling_zeros_and_sparse_tails(seed, n, n_arms):
    rng = np.random.default_rng(seed)
    x, cell = rng.normal(size=n), rng.integers(0, n // 4, n)
    arm = (rng.random(n) < expit(1.5 * x)) * rng.integers(1, n_arms, n)
    assert (pd.crosstab(cell, arm) == 0).any(axis=None)
    check_randomized_overlap(pd.DataFrame({"x": x, "cell": pd.Categorical(cell)}), arm)


def test_positivity_check_counts_randomized_cluster_once():
    school = np.repeat(np.arange(12), 50)
    X = pd.DataFrame({"rural": school < 2})
    cluster_arm = np.isin(school, [2, 4, 6, 8, 10, 11])
    check_randomized_overlap(X, cluster_arm, groups=school)
    with pytest.raises(UnavailableArmError):
        check_randomized_overlap(X, cluster_arm)
    X["frail"] = np.arange(600) % 5 == 0
    individual_arm = (np.arange(600) % 2 == 0) & ~X["frail"]
    with pytest.raises(UnavailableArmError):
        check_randomized_overlap(X, individual_arm, groups=school)
