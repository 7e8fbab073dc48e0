from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_iris, make_friedman1
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    JackknifeValueScorer,
    QLearner,
    SuperLearner,
    SuperLearnerClassifier,
    TableEncoder,
    TunedElasticNet,
    cross_validate_super_learner,
)
from skitr.regressors.super_learner.normalized_members import make_logistic_regression
from skitr.resampling.regressor_shortcuts import try_regressor_shortcut
from tests.regressors.super_learner.support import CLASSIFIERS, MEMBERS, WEIGHTS, X, y
from tests.rule_contract import assert_no_leakage
from tests.support import (
    FailingRegressor,
    assert_passes_common_checks,
    make_mixed_trial,
    make_numeric_trial,
    predict_by_leave_one_out_refits,
    predict_in_new_process,
)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("n_columns", [6, 90])
def test_cv_predictions_match_per_fold_refits(weights, n_columns):
    table = np.hstack([X, np.random.default_rng(1).normal(size=(80, n_columns - 6))])
    table = np.column_stack([table, table[:, 0], np.full(80, 0.1)]) + 100
    table[:, -1] *= weights is None
    exact = {"tol": 1e-12, "max_iter": 100_000}
    models = [
        DummyRegressor(),
        DummyRegressor(strategy="median"),
        LinearRegression(),
        Ridge(3),
        Ridge(positive=True),
        Lasso(0.2, **exact),
        ElasticNet(0.1, l1_ratio=0.2, **exact),
        make_pipeline(StandardScaler(), Ridge(30)),
        make_pipeline(StandardScaler(), Lasso(0.3, **exact)),
        make_pipeline(TableEncoder(), Ridge()),
        make_pipeline(TableEncoder(), SelectKBest(f_regression, k=2), Ridge()),
    ]
    members = [(f"m{k}", model) for k, model in enumerate(models)]
    ensemble = SuperLearner(members, cv=4).fit(table, y, weights)
    expected = np.empty((80, len(models)))
    for k, (m, model) in product(range(4), enumerate(models)):
        train, steps = ensemble.folds_ != k, getattr(model, "named_steps", None)
        names = (
            ["sample_weight"]
            if steps is None
            else [
                f"{step}__sample_weight"
                for step in steps
                if step in ("standardscaler", "tableencoder", "ridge", "lasso")
            ]
        )
        fit_params = {} if weights is None else dict.fromkeys(names, weights[train])
        expected[~train, m] = (
            clone(model)
            .fit(table[train], y[train], **fit_params)
            .predict(table[~train])
        )
    assert_allclose(ensemble.cv_predictions_, expected, atol=1e-6)
    losses = (expected - y[:, None]) ** 2
    assert_allclose(
        ensemble.cv_risk_, np.average(losses, axis=0, weights=weights), rtol=1e-6
    )
    if weights is None:
        assert_allclose(
            ensemble.risk_table_["std_error"],
            losses.std(0, ddof=1) / np.sqrt(80),
            rtol=1e-6,
        )
    by_member = [member.predict(table) for member in ensemble.estimators_]
    assert_allclose(ensemble.predict(table), ensemble.weights_ @ by_member)


class FoldFailingRegressor(DummyRegressor):
    def fit(self, table, outcome):
        if y[0] not in outcome:
            raise RuntimeError("fold fit error")
        return super().fit(table, outcome)


class FoldNaNRegressor(DummyRegressor):
    def predict(self, table):
        return np.where(table[:, 0] == X[0, 0], np.nan, 0)


class RefitFailingRegressor(Ridge):
    def fit(self, table, outcome):
        assert len(table) < len(X), "refit error"
        return super().fit(table, outcome)


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        (FoldFailingRegressor(), "fold fit error"),
        (FoldNaNRegressor(), "NaN"),
        (RefitFailingRegressor(), "refit error"),
    ],
)
def test_fit_warns_and_assigns_zero_weight_to_failed_member(member, reason):
    with pytest.warns(FitFailedWarning, match=f"'broken'.*{reason}"):
        ensemble = SuperLearner([("broken", member), ("ols", LinearRegression())]).fit(
            X, y
        )
    assert ensemble.weights_.tolist() == [0, 1]
    assert reason in ensemble.risk_table_.loc["broken", "failure"]
    assert_allclose(ensemble.predict(X), LinearRegression().fit(X, y).predict(X))
    with pytest.raises(ValueError, match=f"All members failed.*{reason}"):
        SuperLearner([("broken", member)]).fit(X, y)


def test_fit_raises_if_only_dummy_members_succeed():
    with pytest.raises(
        ValueError, match=r"All members that use X failed.*TableEncoder"
    ):
        SuperLearner(MEMBERS[:2]).fit(np.where(X > 0.9, np.nan, X), y)


@pytest.mark.parametrize("method", ["convex", "nnls", "discrete"])
def test_fit_selects_best_member_if_all_predictions_have_opposite_sign(method):
    members = [
        (f"m{c}", DummyRegressor(strategy="constant", constant=-c)) for c in (1, 2)
    ]
    ensemble = SuperLearner(members, method=method).fit(np.zeros((4, 1)), [1, 2, 3, 4])
    assert ensemble.weights_.tolist() == [1, 0]


@pytest.mark.parametrize("method", ["convex", "nnls"])
def test_fit_weights_are_invariant_to_outcome_scale(method):
    table, outcome = make_friedman1(2000, noise=3, random_state=0)
    ensemble = SuperLearner(MEMBERS, method=method)
    weights = [
        ensemble.fit(table, outcome * unit).weights_ for unit in (30, 0.3, 1e-7, 1e12)
    ]
    assert np.count_nonzero(weights[0]) > 1
    assert_allclose(weights, [weights[0]] * 4, atol=1e-9)


class MetadataSpy(DummyRegressor):
    """Asserts that fit receives the sites (column 0), and predict only unseen ones."""

    def fit(self, table, outcome, sample_weight=None, groups=None):
        assert_array_equal(pd.factorize(groups)[0], pd.factorize(table[:, 0])[0])
        assert_array_equal(sample_weight, table[:, 0] + 1)
        self.sites_ = set(table[:, 0])
        return super().fit(table, outcome)

    def predict(self, table):
        assert not self.sites_ & set(table[:, 0])
        return super().predict(table)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("routing", [False, True])
def test_fit_routes_groups_and_weights_to_nested_members(routing):
    site = np.arange(24) // 4
    inner = SuperLearner([("spy", make_pipeline("passthrough", MetadataSpy()))], cv=3)
    outer = SuperLearner([("inner", inner), ("mean", DummyRegressor())])
    arguments = {"sample_weight": site + 1, "groups": [f"site {k}" for k in site]}
    with config_context(enable_metadata_routing=routing):
        outer.fit(site[:, None], y[:24], **arguments)
        table = cross_validate_super_learner(outer, site[:, None], y[:24], **arguments)
    assert_array_equal(pd.factorize(outer.folds_)[0], site)
    assert table["risk"].notna().all()


def test_set_params_and_grid_search_update_member_params():
    ensemble = clone(SuperLearner(MEMBERS, cv=3))
    ensemble.set_params(mean="drop", tree=KNeighborsRegressor(), tree__n_neighbors=7)
    assert ensemble.get_params()["tree__n_neighbors"] == 7
    assert list(ensemble.fit(X, y).named_estimators_) == ["ridge", "tree"]
    default = SuperLearner().set_params(forest__model__n_estimators=7, splines="drop")
    assert clone(default).get_params()["forest__model__n_estimators"] == 7

    pipeline = make_pipeline(StandardScaler(), SuperLearner(MEMBERS[:2], cv=3))
    search = GridSearchCV(pipeline, {"superlearner__ridge__alpha": [1e9, 1]}, cv=3)
    assert search.fit(X, y).best_params_ == {"superlearner__ridge__alpha": 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("learner_class", [SuperLearner, SuperLearnerClassifier])
def test_default_members_accept_mixed_dtypes_for_any_n_jobs(learner_class, tmp_path):
    table, _ = make_mixed_trial(150)
    outcome = table["v1"] ** 2 + (table["site"] == "north")
    outcome = outcome if learner_class is SuperLearner else outcome > 1
    serial, parallel = (
        learner_class(cv=3, n_jobs=k).fit(table[:100], outcome[:100]) for k in (1, 2)
    )
    assert serial.risk_table_.index.tolist() == [
        "mean", "linear", "elastic_net", "splines", "forest", "lightgbm"
    ]  # fmt: skip
    assert_array_equal(serial.weights_, parallel.weights_)
    assert serial.score(table[100:], outcome[100:]) > 0.75
    assert_array_equal(
        predict_in_new_process([serial], table, tmp_path)[0], serial.predict(table)
    )
    with pytest.raises(ValueError, match="'dose' of X holds numbers or dates as text"):
        learner_class().fit(table.assign(dose=["1,5", "2,5"] * 75), outcome)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[0] * 19 + [1], [0] * 10 + [1] + [2] * 9])
def test_classifier_cv_risk_is_finite_with_singleton_class(labels):
    ensemble = SuperLearnerClassifier(CLASSIFIERS).fit(X[:20], labels)
    assert np.isfinite(ensemble.cv_risk_).all()


@pytest.mark.parametrize(
    "ensemble",
    [SuperLearner(MEMBERS[:2], cv=3), SuperLearnerClassifier(CLASSIFIERS, cv=3)],
    ids=["regressor", "classifier"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_super_learner_passes_estimator_checks(ensemble):
    assert_passes_common_checks(ensemble)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"estimators": []}, {}, r"\(name, estimator\) pairs"),
        ({"estimators": [Ridge()]}, {}, r"\(name, estimator\) pairs"),
        ({"estimators": [("a", Ridge())] * 2}, {}, "Rename the members 'a'"),
        ({"estimators": [("cv", Ridge())]}, {}, "Rename the members 'cv'"),
        ({"method": "log_loss"}, {}, "'convex', 'nnls', 'discrete'"),
        ({"cv": 1}, {}, "2 or more"),
        ({"cv": ShuffleSplit(3, random_state=0)}, {}, "each row exactly once"),
        ({"cv": list(KFold(3).split(X))}, {"groups": np.arange(80) % 4}, "both sides"),
        ({}, {"sample_weight": WEIGHTS}, "'never' does not take sample_weight"),
        ({}, {"y": np.where(y > 20, np.nan, y)}, "y is missing in"),
        ({}, {"y": make_numeric_trial(80)[1]}, r"QLearner\(SuperLearner\(\)\)"),
        ({}, {"X": pd.DataFrame(X), "y": pd.Series(y)[::-1]}, "index of y"),
    ],
)
def test_fit_rejects_invalid_input_before_fitting_members(params, arguments, message):
    ensemble = SuperLearner([("never", FailingRegressor())]).set_params(**params)
    with pytest.raises(ValueError, match=message):
        ensemble.fit(**{"X": X, "y": y} | arguments)


def test_regressor_fit_rejects_classifier_members():
    with pytest.raises(TypeError, match=r"'prior'.*SuperLearnerClassifier"):
        SuperLearner(CLASSIFIERS).fit(X, y)


def test_q_learner_with_classifier_recovers_optimal_rule():
    table, target = make_numeric_trial(200, n_arms=2, binary=True)
    rule = QLearner(SuperLearnerClassifier(CLASSIFIERS, cv=3)).fit(table, target)
    assert np.mean((rule.predict(table) == "drug") == (table["v0"] > 0)) > 0.75


@pytest.mark.parametrize("labels", [(1, 2), ("ill", "well")])
def test_classifier_passes_original_labels_to_members(labels):
    classes = np.where(y > 18, *labels)
    member = LogisticRegression(class_weight={labels[0]: 10, labels[1]: 1})
    ensemble = SuperLearnerClassifier([("logit", member)], cv=3).fit(X, classes)
    assert_allclose(ensemble.predict_proba(X), member.fit(X, classes).predict_proba(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("learner_class", [SuperLearner, SuperLearnerClassifier])
def test_default_members_are_invariant_to_weight_scale_offset_and_column_names(
    learner_class,
):
    table = pd.DataFrame(X).add_suffix(" [kg]")
    outcome, offset = (
        (y.round(3), 1e8) if learner_class is SuperLearner else (y > 14, 0)
    )
    baseline = learner_class(cv=2).fit(table, outcome, WEIGHTS)
    with config_context(transform_output="pandas"):
        transformed = learner_class(cv=2).fit(table, outcome + offset, WEIGHTS / 256)
        predicted = transformed.predict(table)
    assert_allclose(predicted - offset, baseline.predict(table), atol=1e-3)
    assert_allclose(transformed.cv_risk_, baseline.cv_risk_, rtol=1e-3)


@pytest.mark.filterwarnings("error")
def test_fit_routes_groups_and_weights_through_meta_estimators():
    site = np.arange(24) // 4
    spy = make_pipeline(MetadataSpy())
    members = [
        ("transformed", TransformedTargetRegressor(MetadataSpy())),
        ("searched", GridSearchCV(spy, {}, cv=GroupKFold(2), error_score="raise")),
        ("lasso", LassoCV(alphas=[1], cv=GroupKFold(2))),
    ]
    ensemble = SuperLearner(members, cv=3).fit(site[:, None], y[:24], site + 1, site)
    for train, test in ensemble.named_estimators_["lasso"].cv:
        assert not set(site[train]) & set(site[test])


def test_multiclass_log_loss_weights_are_optimal_over_grid():
    iris = load_iris()
    table, labels = iris.data[:, :2], iris.target_names[iris.target]
    members = [*CLASSIFIERS[1:], ("low_penalty", make_logistic_regression(1e-4))]
    ensemble = SuperLearnerClassifier(members, method="log_loss", cv=3).fit(
        table, labels
    )
    log_proba = np.log(ensemble.cv_predictions_.clip(0.001, 0.999))

    def compute_log_loss(weight):
        odds = np.exp(weight * log_proba[:, 0] + (1 - weight) * log_proba[:, 1])
        return log_loss(labels, odds / odds.sum(axis=1, keepdims=True))

    assert (
        compute_log_loss(ensemble.weights_[0])
        <= min(map(compute_log_loss, np.linspace(0, 1, 21))) + 1e-12
    )
    assert_allclose(ensemble.predict_proba(table).sum(axis=1), 1)
    assert ensemble.predict(table[:1]) == ["setosa"]


@pytest.mark.parametrize("structure", ["per_arm", "interactions"])
def test_jackknife_shortcut_approximates_refits_without_leakage(structure):
    table, target = make_numeric_trial(48, n_arms=2)
    members = [*MEMBERS[:2], ("knn", KNeighborsRegressor(3))]
    rule = QLearner(SuperLearner(members, cv=3), structure)
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(table, target)
    assert scorer.method_.startswith("tune per fold")
    assert (
        np.mean(
            scorer.recommendations_
            == predict_by_leave_one_out_refits(rule, table, target)
        )
        > 0.85
    )
    assert np.mean((scorer.predict(table) == "drug") == (table["v0"] > 0)) > 0.75
    assert_no_leakage(rule, table, target)


def test_leave_one_out_model_is_independent_of_omitted_outcome():
    # Ridge has a closed form; KNeighborsRegressor is refitted without each block.
    members = [("ridge", Ridge()), ("knn", KNeighborsRegressor(3))]
    table = np.random.default_rng(0).normal(size=(60, 2))
    outcome = 2 * table[:, 0] + np.abs(table[:, 1])
    rows, predictions = np.array([3, 4]), []
    for target in outcome, np.where(np.arange(60) == 3, 500, outcome):
        model = SuperLearner(members, cv=3).fit(table, target)
        models = try_regressor_shortcut(model, table, target, rows)
        predictions.append(models.predict(table, False))
    assert_allclose(predictions[0][0], predictions[1][0], atol=1e-8)
    assert np.abs(predictions[0][1] - predictions[1][1]).max() > 1
    assert {"closed form", "blocks"} <= set(models.methods)


def test_jackknife_has_no_leakage_through_member_shortcuts():
    members = [("net", TunedElasticNet(cv=2)), ("forest", RandomForestRegressor(8))]
    rule = QLearner(SuperLearner(members, cv=3), "interactions")
    assert_no_leakage(rule, *make_numeric_trial(30, n_arms=2), rows=[3])
