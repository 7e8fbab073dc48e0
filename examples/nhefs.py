"""NHEFS: how much weight do smokers gain by quitting, and does it depend on who quits?

Treatment is confounded: older, heavier smokers quit more often. The data are from the
NHANES I Epidemiologic Follow-up Study of the US National Center for Health Statistics
(CDC), in the extract of Hernán and Robins, "Causal Inference: What If", from the
causaldata package: pip install ".[examples]". The extract has the 1,566 smokers who
were weighed in both 1971 and 1982.

Weight is the only outcome here. This is not advice on whether to quit.
"""

from causaldata import nhefs_complete

from skitr import (
    QLearner,
    check_overlap,
    compare_rules,
    estimate_propensity,
    make_target,
)

df = nhefs_complete.load_pandas().data

# All covariates were recorded at baseline, in 1971.
lifestyle_columns = ["smokeintensity", "smokeyrs", "exercise", "active"]
X = df[["sex", "race", "age", "education", "wt71", *lifestyle_columns]]
arm = df["qsmk"].map({0: "smoking", 1: "quitting"})

propensity = estimate_propensity(X, arm)
report = check_overlap(X, arm, propensity, min_propensity=0.1)
print(report.summary(), end="\n\n")

weight_gain = df["wt82_71"].rename("weight gain (kg)")
y = make_target(weight_gain, arm, propensity=propensity, lower_is_better=True)
X_restricted, y_restricted = report.restrict(X, y)

linear = QLearner("linear")
result = compare_rules(
    X_restricted, y_restricted, {"linear": linear}, outcome_model=linear
)
print(result.summary())
