"""Other packages' rules, with their defaults, as functions from a Dataset to arms.

They need `pip install econml`, and an `Rscript` on the PATH that has grf.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
lazy from econml.dml import CausalForestDML
lazy from econml.policy import DRPolicyForest


def fit_policy_forest(dataset):
    return DRPolicyForest(n_jobs=1, random_state=0).fit(
        dataset.outcome, dataset.arm, X=dataset.X
    )


def predict_policy_forest(dataset):
    return fit_policy_forest(dataset).predict(dataset.X_new)


def predict_causal_forest(dataset):
    forest = CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=0)
    effects = forest.fit(
        dataset.outcome, dataset.arm, X=dataset.X
    ).const_marginal_effect(dataset.X_new)
    return np.column_stack([np.zeros(len(effects)), effects]).argmax(axis=1)


def predict_grf(dataset):
    tables = {
        "trial": np.column_stack([dataset.outcome, dataset.arm, dataset.X]),
        "new": dataset.X_new,
        "propensities": dataset.propensities,
    }
    with tempfile.TemporaryDirectory() as data_directory:
        for name, table in tables.items():
            np.savetxt(Path(data_directory, f"{name}.csv"), table, "%.9g", ",")
        command = ["Rscript", Path(__file__).with_name("grf.R"), data_directory]
        arms = subprocess.run(command, capture_output=True, check=True).stdout
    return np.array(arms.split(), dtype=int)


def _predict_t_learner(make_model, dataset):
    arm_masks = [dataset.arm == arm for arm in range(len(dataset.propensities))]
    models = [
        make_model().fit(dataset.X[mask], dataset.outcome[mask]) for mask in arm_masks
    ]
    return np.argmax([model.predict(dataset.X_new) for model in models], axis=0)


def predict_lightgbm(dataset):
    return _predict_t_learner(lambda: LGBMRegressor(n_jobs=1, verbose=-1), dataset)


def predict_ridge(dataset):
    penalties = np.logspace(-2, 5, 15)
    return _predict_t_learner(
        lambda: make_pipeline(StandardScaler(), RidgeCV(penalties)), dataset
    )


PEERS = {
    "policy forest": predict_policy_forest,
    "causal forest": predict_causal_forest,
    "grf": predict_grf,
    "LightGBM": predict_lightgbm,
    "ridge": predict_ridge,
}
