"""Agreement with econml's outputs, which oracles/make_econml.py stored."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

from skitr import DRLearner, QLearner, RLearner, XLearner, make_target

ORACLE_PATH = Path(__file__).parent / "oracles" / "econml.json"
STUDIES = json.loads(ORACLE_PATH.read_text())["studies"]
MODELS = {
    "ridge": Ridge(3.0),
    "tree": DecisionTreeRegressor(max_depth=2, min_samples_leaf=8, random_state=0),
}


@pytest.mark.parametrize(
    ("n_arms", "case"),
    [(n_arms, case) for n_arms, study in STUDIES.items() for case in study["effects"]],
)
def test_predict_effects_matches_econml(n_arms, case):
    study, (learner, *options, model_name) = STUDIES[n_arms], case.split()
    X, model = np.array(study["X"]), MODELS[model_name]
    y = make_target(
        study["outcome"],
        study["arm"],
        propensity=softmax(0.6 * X[:, : int(n_arms)], axis=1),
        sample_weight=study["weights"] if options else None,
    )
    rule = {
        "DR": DRLearner(model, outcome_model=QLearner(model, "joint"), cv=KFold(3)),
        "R": RLearner(model, outcome_model=model, cv=KFold(3)),
        "X": XLearner(model, outcome_model=model),
    }[learner].set_params(baseline_arm=0)
    expected = np.array(study["effects"][case])
    actual = rule.fit(X, y).predict_effects(X[: len(expected)], reference=0)
    assert_allclose(actual[:, 1:], expected, rtol=0, atol=1e-7)
