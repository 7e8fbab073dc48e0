"""Does personalizing beat the best single arm? A simulated knee-arthritis trial."""

from skitr import compare_rules, make_target
from skitr.datasets import make_knee_trial

trial = make_knee_trial()
df = trial.frame  # one row per subject: covariates, arm and outcomes
X = df[trial.X.columns]  # text, categories and missing values are supported
y = make_target(df["weight_loss"], df["arm"], propensity="randomized")

result = compare_rules(X, y)
print(result.summary())

# The data are simulated, so the rule's true value on new subjects is known.
population = make_knee_trial(10_000, random_state=1)
X_new = population.X.head()
print("\nRecommendations for new people:")
preview = X_new[["age", "sex", "weight", "heart_attack"]]
print(preview.assign(arm=result.recommended_rule.predict(X_new)))
true_value = population.true_value(result.recommended_rule)
print(f"\nTrue mean weight loss under the rule: {true_value:.2f}")
print(f"Under the best single arm:            {population.arm_means.mean().max():.2f}")
print(f"Under the best possible rule:         {population.optimal_value:.2f}")
