"""Write bart_stochtree.csv from bart_data.csv. Last run with stochtree 0.4.5."""

import numpy as np
import pandas as pd
from scipy.stats import chi2
from sklearn.linear_model import LinearRegression
lazy from stochtree import BARTModel

N_TREES = 200


def summarize_posterior(table):
    train = table["train"].to_numpy() == 1
    X, y = table.filter(regex="^x").to_numpy(), table["y"].to_numpy()[train]
    # stochtree's default priors differ; set the original ones, for standardized y.
    standardized = (y - y.mean()) / y.std()
    ols = LinearRegression().fit(X[train], standardized)
    residuals = standardized - ols.predict(X[train])
    ols_variance = residuals @ residuals / (len(y) - X.shape[1] - 1)
    model = BARTModel()
    model.sample(
        X[train],
        y,
        X_test=X[~train],
        num_gfr=0,
        num_burnin=1000,
        num_mcmc=3000,
        general_params={
            "sigma2_global_shape": 3 / 2,
            "sigma2_global_scale": ols_variance * chi2.ppf(0.1, 3) / 2,
            "keep_every": 4,
            "random_seed": 1,
            "num_threads": 1,
        },
        mean_forest_params={
            "num_trees": N_TREES,
            "min_samples_leaf": 1,
            "sample_sigma2_leaf": False,
            "sigma2_leaf_init": float((np.ptp(standardized) / 4) ** 2 / N_TREES),
        },
    )
    draws, noise_std = model.y_hat_test, np.sqrt(model.global_var_samples)
    outcomes = np.random.default_rng(1).normal(draws, noise_std)
    summary = {"problem": table["problem"][~train], "mean": draws.mean(axis=1)}
    for kind, values in [("mean", draws), ("predictive", outcomes)]:
        bounds = np.quantile(values, [0.05, 0.95], axis=1)
        summary[f"{kind}_low"], summary[f"{kind}_high"] = bounds
    return pd.DataFrame(summary).assign(noise_std=noise_std.mean())


if __name__ == "__main__":
    problems = pd.read_csv("bart_data.csv").groupby("problem")
    summaries = pd.concat([summarize_posterior(table) for _, table in problems])
    summaries.round(3).to_csv("bart_stochtree.csv", index=False)
