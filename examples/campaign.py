r"""From a campaign's CSV file to a leaderboard, a blend, a budgeted rule and scores.

Without a file, it uses a simulated campaign. For Hillstrom's e-mail challenge:

    python examples/campaign.py hillstrom.csv --arm segment --control "No E-Mail" \
        --outcome visit --drop conversion spend --cost 0.1 --budget 0.03
"""

import argparse
import io

import pandas as pd
from lightgbm import LGBMRegressor
from mlxtend.regressor import StackingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skitr import (
    BudgetedRule,
    DRLearner,
    QLearner,
    RLearner,
    StackedRule,
    TableEncoder,
    XLearner,
    allocate_budget,
    evaluate_gain,
    make_target,
)
from skitr.datasets import make_campaign
from skitr.metrics import evaluate_uplift, make_leaderboard

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("csv", nargs="?", help="a randomized campaign, a row per customer")
parser.add_argument("--arm", default="arm", help="the column of the arm received")
parser.add_argument("--control", default="none", help="the arm without treatment")
parser.add_argument("--outcome", default="revenue", help="the column to maximize")
parser.add_argument("--drop", nargs="*", default=[], help="identifiers, other outcomes")
parser.add_argument("--cost", type=float, default=1, help="of each treatment")
parser.add_argument("--budget", type=float, default=0.3, help="per customer")
parser.add_argument("--output", default="scores.csv")
args = parser.parse_args()
if args.csv is None:
    print("The campaign is simulated.")
    simulated = make_campaign(10_000).frame.drop(columns="bought")
    args.csv = io.StringIO(simulated.to_csv(index=False))

# 1. Read the file, and hold out rows that no model sees.
df = pd.read_csv(args.csv, dtype={args.arm: str})
X = df.drop(columns=[args.arm, args.outcome, *args.drop])
cost = dict.fromkeys(df[args.arm], args.cost) | {args.control: 0}
y = make_target(df[args.outcome], df[args.arm], propensity="randomized", cost=cost)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=0.4, stratify=df[args.arm], random_state=0
)

# 2. Fit the models and their blend. They share the fits of `outcome_model`.
trees = LGBMRegressor(
    n_estimators=500, early_stopping_rounds=10, num_leaves=4, n_jobs=1, verbose=-1
)
outcome_model = QLearner(trees)
stacker = StackingRegressor([Ridge(), trees], meta_regressor=Ridge())
stacked_model = make_pipeline(TableEncoder(), QLearner(stacker))
options = {"estimator": trees, "baseline_arm": args.control}
models = {
    "linear": QLearner("linear"),
    "t_learner": outcome_model,
    "dr_learner": DRLearner(outcome_model=outcome_model, cv=2, **options),
    "r_learner": RLearner(outcome_model=outcome_model, cv=2, **options),
    "x_learner": XLearner(outcome_model=outcome_model, **options),
    "x_mlxtend": XLearner(outcome_model=stacked_model, **options),
}
blend = StackedRule(models, outcome_model=outcome_model, cv=2).fit(X_train, y_train)

# 3. Rank them on the held-out rows, and estimate what each budget gains.
curves = {
    name: evaluate_uplift(y_test, rule, X=X_test, reference=args.control)
    for name, rule in (blend.rules_ | {"blend": blend}).items()
}
leaderboard = make_leaderboard(curves).assign(weight=blend.weights_)
table = leaderboard.drop(columns=["std_error", "p_value"]).rename_axis(None)
print(f"\nQini coefficient, in {args.outcome} per customer:")
print(table.to_string(float_format="{:z.3g}".format, na_rep=""))
print(f"\n{evaluate_gain(blend, X_test, y_test).summary()}")

# 4. A budgeted rule decides for one customer at a time. It fits its model six times,
# so this one takes the blend's main member; with more time, pass the blend.
name = blend.weights_.idxmax()
rule = BudgetedRule(models[name], budget=args.budget).fit(X_train, y_train)
spend = rule.cost_of(X_test).mean()
print(f"\nThe budgeted rule ({name}) spends {spend:.3g} per held-out customer.")

# 5. Score a list, and divide a fixed total. The held-out rows stand for the next list.
effects = blend.predict_effects(X_test, reference=args.control)
scores = pd.DataFrame(effects, index=X_test.index, columns=blend.arms_)
scores["allocation"] = allocate_budget(scores, cost, total=args.budget * len(scores))
scores.sort_index().to_csv(args.output, index_label="row")
print(f"Wrote the effects and arms of {len(scores):,} customers to {args.output}.")
