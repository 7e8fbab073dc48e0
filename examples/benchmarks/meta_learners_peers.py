"""Run econml's and causalml's learners for meta_learners.py, which starts this script.

It does not import skitr, so it can run on the older Python that the peers need. They
get the propensities of a randomized study as constants, and otherwise fit a logistic
regression. Arm 0 is the control.

Usage: python meta_learners_peers.py INPUT_PICKLE OUTPUT_PICKLE
"""

import pickle
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from causalml.inference import meta
from econml.dml import CausalForestDML, NonParamDML
from econml.dr import DRLearner
from econml.metalearners import TLearner, XLearner
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

QUIET = {"n_jobs": 1, "verbose": -1}


def make_econml_learners(outcome, effect, propensity, cv):
    options = {"cv": cv, "random_state": 0}
    return {
        "T": TLearner(models=outcome),
        "DR": DRLearner(
            model_propensity=propensity,
            model_regression=outcome,
            model_final=effect,
            **options,
        ),
        "R": NonParamDML(
            model_y=outcome,
            model_t=propensity,
            model_final=effect,
            discrete_treatment=True,
            **options,
        ),
        "X": XLearner(models=outcome, cate_models=effect, propensity_model=propensity),
    }


def make_causalml_learners(outcome, effect, cv):
    outcomes = {"learner": outcome, "treatment_effect_learner": effect}
    return {
        "T": meta.BaseTRegressor(outcome),
        "DR": meta.BaseDRRegressor(**outcomes),
        "R": meta.BaseRLearner(
            outcome, effect_learner=effect, n_fold=cv, random_state=0, cv_n_jobs=1
        ),
        "X": meta.BaseXRegressor(**outcomes, control_effect_learner=effect),
    }


def run_learner(learner, propensity, X, arm, outcome, X_test):
    """Fit, and return the effects on X_test, with a column per arm but the control."""
    if type(learner).__module__.startswith("econml"):
        effects = learner.fit(outcome, arm, X=X).const_marginal_effect(X_test)
        return effects.reshape(len(X_test), -1)

    def predict_pairwise(rows):
        p = propensity.predict_proba(rows)
        return {k: p[:, k] / (p[:, k] + p[:, 0]) for k in range(1, p.shape[1])}

    if isinstance(learner, meta.BaseTRegressor):
        learner.fit(X, arm, outcome)
        return learner.predict(X_test)
    propensity.fit(X, arm)
    options = {"seed": 0} if isinstance(learner, meta.BaseDRRegressor) else {}
    learner.fit(X, arm, outcome, p=predict_pairwise(X), **options)
    if isinstance(learner, meta.BaseXRegressor):
        return learner.predict(X_test, p=predict_pairwise(X_test))
    return learner.predict(X_test)


def predict_with_all_peers(is_randomized, **study):
    """Return each peer's effects. LightGBM's defaults would overfit the effect."""
    propensity = DummyClassifier()
    if not is_randomized:
        propensity = make_pipeline(StandardScaler(), LogisticRegression())
    outcome = LGBMRegressor(num_leaves=8, learning_rate=0.06, **QUIET)
    effect = LGBMRegressor(
        n_estimators=50, num_leaves=4, learning_rate=0.05, min_child_samples=40, **QUIET
    )
    scales = study["X"].std(axis=0) + 1e-12
    study |= {name: study[name] / scales for name in ("X", "X_test")}
    libraries = {
        "econml {} LightGBM": make_econml_learners(outcome, effect, propensity, 3),
        "econml {} ridge": make_econml_learners(
            outcome, RidgeCV(np.logspace(-1, 6, 15)), propensity, 3
        ),
        "causalml {} LightGBM": make_causalml_learners(outcome, effect, 3),
    }
    learners = {
        template.format(name): learner
        for template, library in libraries.items()
        for name, learner in library.items()
        if name != "T" or template == "econml {} LightGBM"
    }
    learners["econml causal forest"] = CausalForestDML(
        model_y=outcome,
        model_t=propensity,
        discrete_treatment=True,
        min_samples_leaf=max(5, len(study["X"]) // 200),
        n_jobs=1,
        random_state=0,
    )
    return {
        name: run_learner(learner, propensity, **study)
        for name, learner in learners.items()
        # NonParamDML takes only two arms.
        if study["arm"].max() == 1 or not isinstance(learner, NonParamDML)
    }


def time_learners(cv, **study):
    """Return the CPU seconds that each peer takes to fit and predict."""
    model, constant = LGBMRegressor(**QUIET), DummyClassifier()
    boosted = LGBMClassifier(**QUIET)
    libraries = {
        "econml": make_econml_learners(model, model, constant, cv),
        "causalml": make_causalml_learners(model, model, cv),
        "econml with propensity model": make_econml_learners(model, model, boosted, cv),
    }
    seconds = {}
    for library, learners in libraries.items():
        for name, learner in learners.items():
            start = time.process_time()
            run_learner(learner, constant, **study)
            seconds[library, name] = time.process_time() - start
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    input_path, output_path = map(Path, sys.argv[1:])
    function_name, jobs = pickle.loads(input_path.read_bytes())
    results = [globals()[function_name](**job) for job in jobs]
    output_path.write_bytes(pickle.dumps(results))
