"""Write econml.json: simulated studies, and econml's effect estimates for them.

Run it in an environment that has econml: python make_econml.py
"""

import json
from pathlib import Path

import econml
import numpy as np
from econml.dml import NonParamDML
from econml.dr import DRLearner
from econml.metalearners import XLearner
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

N_ROWS, N_TEST_ROWS = 120, 12


class KnownPropensity(ClassifierMixin, BaseEstimator):
    """The true propensities, which skitr reads from its target."""

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return compute_propensities(X, self.classes_.astype(int))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def compute_propensities(X, arms):
    return softmax(0.6 * X[:, arms], axis=1)


def run_study(n_arms, rng):
    X = rng.uniform(-1.5, 1.5, (N_ROWS, 3)).round(2)
    propensities = compute_propensities(X, np.arange(n_arms))
    arm = np.array([rng.choice(n_arms, p=row) for row in propensities])
    outcome = (X[:, 0] ** 2 + arm * X[:, 1] + rng.normal(size=N_ROWS)).round(2)
    weights = rng.integers(1, 4, N_ROWS)
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=8, random_state=0)
    cv, known, effects = KFold(3), KnownPropensity(), {}
    for name, model in {"ridge": Ridge(3.0), "tree": tree}.items():
        learners = {
            "DR": DRLearner(
                model_propensity=known, model_regression=model, model_final=model, cv=cv
            ),
            "X": XLearner(models=model, propensity_model=known),
        }
        if n_arms == 2:
            learners["R"] = NonParamDML(
                model_y=model,
                model_t=known,
                model_final=model,
                discrete_treatment=True,
                cv=cv,
            )
        cases = {key: (learner, {}) for key, learner in learners.items()}
        for key in sorted(learners.keys() - {"X"}):
            cases[f"{key} weighted"] = learners[key], {"sample_weight": weights}
        for key, (learner, options) in cases.items():
            learner.fit(outcome, arm, X=X, **options)
            predicted = learner.const_marginal_effect(X[:N_TEST_ROWS])
            effects[f"{key} {name}"] = (
                predicted.reshape(N_TEST_ROWS, -1).round(10).tolist()
            )
    arrays = {"X": X, "arm": arm, "outcome": outcome, "weights": weights}
    return {name: values.tolist() for name, values in arrays.items()} | {
        "effects": effects
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    studies = {n_arms: run_study(n_arms, rng) for n_arms in (2, 3)}
    text = json.dumps({"econml": econml.__version__, "studies": studies})
    Path(__file__).with_name("econml.json").write_text(text + "\n")
