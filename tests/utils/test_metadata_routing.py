import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from skitr import (
    BARTRegressor,
    DecisionList,
    FixedRule,
    MultiStageRule,
    QLearner,
    SuperLearner,
    ValueSearchCV,
)
from tests.support import make_numeric_trial

X, y = make_numeric_trial(90)
WEIGHTS = np.random.default_rng(0).exponential(size=90)
GROUPS = np.arange(90) // 10


@pytest.fixture
def enable_routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("enable_routing")
@pytest.mark.parametrize("alias", [True, "survey_weight"])
def test_routed_sample_weight_gives_weighted_fit(alias):
    scaler = StandardScaler().set_fit_request(sample_weight=False)
    model = make_pipeline(scaler, Ridge(10).set_fit_request(sample_weight=alias))
    rule = QLearner(model).set_score_request(sample_weight=alias)
    name = "sample_weight" if alias is True else alias
    search = GridSearchCV(rule, {"structure": ["per_arm"]}, cv=2, error_score="raise")
    search.fit(X, y, **{name: WEIGHTS})
    for index, arm in enumerate(search.best_estimator_.arms_):
        rows = y["treatment"] == arm
        model.fit(X[rows], y["outcome"][rows], **{name: WEIGHTS[rows]})
        assert_allclose(search.decision_function(X)[:, index], model.predict(X))


@pytest.mark.parametrize("structure", ["per_arm", "joint", "interactions"])
def test_integer_sample_weight_equals_repeated_rows(structure):
    counts, rule = 1 + (WEIGHTS > 1), QLearner(Ridge(), structure)
    rows = np.repeat(np.arange(90), counts)
    expected = rule.fit(X.iloc[rows], y[rows]).predict_outcomes(X)
    assert_allclose(rule.fit(X, y, counts).predict_outcomes(X), expected)


@pytest.mark.usefixtures("enable_routing")
@pytest.mark.parametrize(
    "rule", [QLearner(), QLearner(KNeighborsRegressor()), FixedRule(), MultiStageRule()]
)
def test_routed_sample_weight_without_fit_request_raises(rule):
    search = GridSearchCV(rule.set_score_request(sample_weight=True), {})
    with pytest.raises(UnsetMetadataPassedError, match=r"sample_weight.*\.fit"):
        search.fit(X, y, sample_weight=WEIGHTS)


@pytest.mark.usefixtures("enable_routing")
def test_routed_sample_weight_reaches_nested_q_learner():
    inner = QLearner(Ridge().set_fit_request(sample_weight=True))
    rules = [DecisionList(inner), ValueSearchCV(inner, {})]
    for rule in rules:
        make_pipeline(rule).fit(X, y, sample_weight=WEIGHTS)
    expected = inner.fit(X, y, WEIGHTS).predict_outcomes(X)
    assert_allclose(rules[0].q_learner_.predict_outcomes(X), expected)
    assert_allclose(rules[1].best_estimator_.predict_outcomes(X), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsRegressor(),
        GridSearchCV(make_pipeline(StandardScaler(), KNeighborsRegressor()), {}),
        BARTRegressor(),
    ],
)
def test_q_learner_rejects_sample_weight_that_its_model_cannot_use(estimator):
    with pytest.raises(ValueError, match="does not support sample_weight"):
        QLearner(estimator).fit(X, y, WEIGHTS)


def test_q_learner_rejects_arm_with_zero_total_weight():
    with pytest.raises(ValueError, match="0 for every row of the arms 'drug'"):
        QLearner(Ridge()).fit(X, y, WEIGHTS * (y["treatment"] != "drug"))


@pytest.mark.parametrize("ensemble_class", [VotingRegressor, StackingRegressor])
@pytest.mark.parametrize("model", [Ridge(), make_pipeline(Ridge())])
def test_sample_weight_reaches_members_of_scikit_learn_ensembles(ensemble_class, model):
    reference = ensemble_class([("ridge", Ridge())])
    reference.fit(X, y["outcome"], sample_weight=WEIGHTS)
    stack = SuperLearner([("ensemble", ensemble_class([("ridge", model)]))], cv=2)
    stack.fit(X, y["outcome"], WEIGHTS)
    assert_allclose(stack.predict(X), reference.predict(X))


class RecordingGroupKFold(GroupKFold):
    group_counts = []  # noqa: RUF012

    def split(self, X, y=None, groups=None):
        self.group_counts.append(len(set(groups)))
        return super().split(X, y, groups)


@pytest.mark.parametrize(
    "step",
    [
        RFECV(Ridge(), cv=RecordingGroupKFold(2)),
        SelectFromModel(LassoCV(alphas=2, cv=RecordingGroupKFold(2)), threshold=0),
        TargetEncoder(cv=RecordingGroupKFold(2)),
    ],
)
def test_groups_reach_splitter_inside_column_transformer(step):
    columns = ColumnTransformer([("step", step, [0, 1])], remainder="passthrough")
    RecordingGroupKFold.group_counts.clear()
    rule = QLearner(make_pipeline(columns, Ridge()), "joint")
    rule.fit(*make_numeric_trial(90, groups=GROUPS))
    assert RecordingGroupKFold.group_counts == [9]
