"""Supervised steps before a rule require OnOutcome."""

from functools import partial

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import (
    RFE,
    SelectFromModel,
    SelectKBest,
    SelectPercentile,
    SequentialFeatureSelector,
    VarianceThreshold,
    f_regression,
    mutual_info_regression,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import TargetEncoder

from skitr import (
    BudgetedRule,
    DecisionList,
    JackknifeValueScorer,
    OnOutcome,
    QLearner,
    ValueSearchCV,
    compare_rules,
    cross_validate_gain,
    evaluate_gain,
    evaluate_rule,
    value_scorer,
)
from skitr.utils.supervised_steps import check_supervised_steps
from tests.evaluation.gain.support import make_cost_trial

X, y = make_cost_trial(60)
RIDGE = QLearner(Ridge())


@pytest.mark.parametrize(
    "step",
    [
        SelectKBest(k=2),
        SelectPercentile(partial(mutual_info_regression, random_state=0)),
        SelectFromModel(Ridge()),
        RFE(Ridge()),
        TargetEncoder(),
        PLSRegression(),
        make_column_transformer((make_pipeline(PCA(), SelectKBest()), [0])),
        make_union(PCA(), SelectKBest()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_check_supervised_steps_rejects_unwrapped_step(step):
    pipeline = make_pipeline(step, RIDGE)
    for rule in (pipeline, GridSearchCV(pipeline, {})):
        with pytest.raises(TypeError, match="OnOutcome"):
            check_supervised_steps(rule)


@pytest.mark.parametrize(
    "step",
    [
        "passthrough",
        PCA(),
        VarianceThreshold(),
        OnOutcome(SelectKBest(k=2)),
        SelectKBest(lambda X, y: np.var(X, axis=0), k=2),
        SequentialFeatureSelector(RIDGE),
        FrozenEstimator(SelectKBest(f_regression, k=2).fit(X, y["outcome"])),
        make_column_transformer(("drop", [0]), (OnOutcome(TargetEncoder()), [1])),
    ],
    ids=lambda step: type(step).__name__,
)
def test_check_supervised_steps_accepts_valid_step(step):
    check_supervised_steps(make_pipeline(step, RIDGE))


ENTRY_POINTS = {
    "compare_rules": lambda rule: compare_rules(X, y, {"a": rule, "b": RIDGE}),
    "outcome_model": lambda rule: compare_rules(X, y, {"a": RIDGE}, outcome_model=rule),
    "jackknife": lambda rule: JackknifeValueScorer(rule).fit(X, y),
    "search": lambda rule: ValueSearchCV(rule, {}).fit(X, y),
    "decision_list": lambda rule: DecisionList(rule).fit(X, y),
    "budgeted_rule": lambda rule: BudgetedRule(budget=1, q_learner=rule).fit(X, y),
    "cross_validate_gain": lambda rule: cross_validate_gain(rule, X, y),
    "evaluate_gain": lambda rule: evaluate_gain(rule.fit(X, y), X, y),
    "evaluate_rule": lambda rule: evaluate_rule(rule.fit(X, y), X, y),
    "value_scorer": lambda rule: value_scorer(rule.fit(X, y), X, y),
}


# f_classif treats each row of the target as a class, and divides by zero.
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_point_rejects_supervised_step_without_on_outcome(name):
    with pytest.raises(TypeError, match=r"OnOutcome\(SelectKBest"):
        ENTRY_POINTS[name](make_pipeline(SelectKBest(k=2), QLearner(Ridge())))
