"""Write uplift_data.csv (simulated) and uplift_peers.csv.

Run in this directory, with scikit-uplift 0.5.1 and causalml 0.19.0 installed.
"""

if __name__ == "__main__":
    import numpy as np
    import pandas as pd
    from causalml import metrics as causalml_metrics
    from sklearn.utils import extmath

    # scikit-uplift imports this function, which scikit-learn 1.10 removes.
    extmath.stable_cumsum = lambda values: np.cumsum(values, dtype=float)
    from sklift import metrics as sklift_metrics

    rng, row_count = np.random.default_rng(0), 600
    # Adjacent rows share x and differ in arm, so "paired" is balanced at every rank.
    x = rng.permutation(row_count // 2).repeat(2)
    arm = np.arange(row_count) % 2
    data = pd.DataFrame({"arm": arm, "paired": x})
    data["distinct"] = np.argsort(np.argsort(x + 50 * rng.normal(size=row_count)))
    data["tied"] = data["distinct"] // 70
    data["outcome"] = (rng.random(row_count) < 0.2 + arm * x / 700).astype(int)
    data.to_csv("uplift_data.csv", index=False)

    rows = []
    for name in ["paired", "distinct", "tied"]:
        arguments = data["outcome"], data[name], data["arm"]
        frame = data[["outcome", "arm", name]], "outcome", "arm"
        rows.append(
            {
                "scores": name,
                "qini_auc_score": sklift_metrics.qini_auc_score(*arguments),
                "uplift_auc_score": sklift_metrics.uplift_auc_score(*arguments),
                "uplift_at_k": sklift_metrics.uplift_at_k(*arguments, "overall", 0.3),
                "qini_area": np.trapezoid(*sklift_metrics.qini_curve(*arguments)[::-1]),
                "causalml_qini": causalml_metrics.qini_score(*frame)[name],
                "causalml_auuc": causalml_metrics.auuc_score(*frame)[name],
            }
        )
    pd.DataFrame(rows).to_csv("uplift_peers.csv", index=False)
