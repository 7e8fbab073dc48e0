"""Save every kind of figure, and a report, to a directory. All data are simulated.

python examples/gallery.py figures
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

import skitr
from skitr import CompositeOutcome, CompositeRule, QLearner, datasets, metrics, plotting

LINEAR = QLearner("linear")
FAST_OPTIONS = {"outcome_model": LINEAR, "n_repeats": 2}
BLUE, ORANGE = "#0072b2", "#e69f00"


def plot_single_outcome_rules(output_directory):
    trial = datasets.make_knee_trial()
    X, y = trial.X, trial.y
    rules = {"linear": LINEAR, "short list": skitr.DecisionList(LINEAR, 4)}
    result = skitr.compare_rules(X, y, rules, **FAST_OPTIONS)
    result.to_html(output_directory / "report.html", title="A simulated knee trial")
    yield "comparison", result.plot()
    effects = skitr.estimate_subgroup_effects(
        X, y, ["sex", "weight"], reference="diet", outcome_model=LINEAR
    )
    yield "forest", plotting.plot_forest(effects)
    heterogeneity = skitr.evaluate_heterogeneity(
        X, y, LINEAR, reference="diet", outcome_model=LINEAR, n_repeats=2
    )
    yield "heterogeneity", heterogeneity.plot()
    yield "gates", plotting.plot_gates(heterogeneity)
    yield "toc", plotting.plot_toc(heterogeneity)
    decision_list = rules["short list"].fit(X, y)
    yield "flow_chart", plotting.plot_flow_chart(decision_list)
    tree = skitr.PolicyTree(LINEAR).fit(X[["weight", "heart_attack", "sex"]], y)
    yield "flow_chart_tree", plotting.plot_flow_chart(tree)
    features = ["weight", "walk_distance"]
    yield "decision_regions", plotting.plot_decision_regions(decision_list, X, features)
    curves = {
        name: skitr.estimate_learning_curve(rule, X, y, n_repeats=2)
        for name, rule in {"linear": LINEAR, "best arm": skitr.FixedRule()}.items()
    }
    yield "learning_curve", plotting.plot_learning_curve(curves)


def plot_individual_effects():
    trial = datasets.make_knee_trial()
    X, options = trial.X, {"reference": "diet+exercise"}
    rule = QLearner("linear").fit(X, trial.y)
    yield "sorted_effects", plotting.plot_sorted_effects(rule, X, **options)
    for name, feature in [("covariate", "weight"), ("category", "smoking")]:
        axes = plotting.plot_effect_by_covariate(rule, X, feature, **options)
        yield f"effect_by_{name}", axes


def plot_jackknife_boundaries():
    trial = datasets.make_scenario("lines", 500)
    rule = QLearner(KernelRidge(0.1, kernel="rbf", gamma=0.1))
    jackknife = skitr.JackknifeValueScorer(rule).fit(trial.X, trial.y)
    ax = plotting.plot_decision_regions(
        jackknife, trial.X, ["x1", "x2"], points=jackknife.recommendations_
    )
    yield "decision_regions_jackknife", ax


def plot_multi_outcome_rules():
    trial = datasets.make_knee_trial(900)
    X, df = trial.X, trial.frame
    Y = skitr.make_target(
        df[["weight_loss", "pain", "disability"]],
        df["arm"],
        propensity="randomized",
        lower_is_better=["pain", "disability"],
    )
    minimax = CompositeOutcome(criterion="minimax", q_learner=LINEAR)
    yield "minimax", plotting.plot_minimax(CompositeRule(LINEAR, minimax).fit(X, Y))
    standardized = CompositeRule(LINEAR, CompositeOutcome(criterion="standardized"))
    result = skitr.compare_rules(
        X, Y, {"own rule": LINEAR, "composite": standardized}, **FAST_OPTIONS
    )
    yield "comparison_outcomes", result.plot()


def plot_multi_stage_rules():
    smart = datasets.make_smart(600)
    rules = {"linear": skitr.MultiStageRule(LINEAR)}
    result = skitr.compare_rules(smart.X, smart.y, rules, **FAST_OPTIONS)
    yield "comparison_stages", result.plot()


def plot_survival_by_recommendation():
    trial, new = (datasets.make_survival_trial(random_state=seed) for seed in (0, 1))
    recommended = QLearner("linear").fit(trial.X, trial.y).predict(new.X)
    yield "survival_curves", plotting.plot_survival_curves(recommended, new.y)


def plot_prediction_models():
    cohort, composite = datasets.make_birth_cohort(), CompositeOutcome(Ridge())
    X, Y = cohort.X, cohort.Y
    base_learners = [
        ("mean", DummyRegressor()),
        ("ridge", Ridge()),
        ("neighbors", KNeighborsRegressor(30)),
    ]
    stack = skitr.SuperLearner(base_learners, cv=5).fit(X, Y["english"])
    yield "super_learner", plotting.plot_super_learner(stack)
    r2 = skitr.cross_validate_composite(composite, X, Y, cv=5)
    yield "composite_weights", plotting.plot_composite_weights(r2)
    yield "composite_r2", plotting.plot_composite_r2(r2)
    for name, groups in [
        ("importance", None),
        ("importance_groups", cohort.feature_groups),
    ]:
        table = skitr.variable_importance(composite, X, Y, features=groups, cv=3)
        yield name, plotting.plot_importance(table)


def plot_gain_and_overlap():
    campaign = datasets.make_campaign(10_000)
    curve = skitr.cross_validate_gain(LINEAR, campaign.X, campaign.y, max_budget=1)
    yield "gain_curve", plotting.plot_gain_curve(curve)
    uplift = metrics.evaluate_uplift(campaign.y, campaign.arm_means, reference="none")
    yield "uplift_curve", plotting.plot_uplift_curve({"true effects": uplift})
    study = datasets.make_observational_study(1000, confounding=1.5)
    report = skitr.check_overlap(study.X, study.frame["arm"], study.propensity)
    yield "overlap", plotting.plot_overlap(report)
    yield "balance", plotting.plot_balance(report)


def plot_error_distributions():
    """Plot the sampling distributions that three_errors.py summarizes."""
    figure_options = {"figsize": (9, 3.2), "layout": "constrained"}
    panels, sizes = (
        plt.subplots(1, 3, sharey=True, **figure_options)[1],
        [100, 400, 1600],
    )
    deltas = {"0.25": [0.25] * 3, "0": [0] * 3, "1 / √n": np.power(sizes, -0.5)}
    for ax, (name, deltas_by_size) in zip(panels, deltas.items(), strict=True):
        for k, (n, delta) in enumerate(zip(sizes, deltas_by_size, strict=True)):
            data = datasets.make_mixture(500 * n, delta=delta)
            x, y = data.X["x"].to_numpy().reshape(-1, n), data.y.reshape(-1, n)
            slope = ((x - x.mean(1, keepdims=True)) * y).mean(1) / x.var(1)
            errors = data.linear_error(y.mean(1) - slope * x.mean(1), slope)
            violin = ax.violinplot(errors, [k], showextrema=False)["bodies"][0]
            violin.set(color=BLUE)
            (average,) = ax.plot(k, errors.mean(), "o", color=BLUE)
            (best,) = ax.plot(k, data.best_error, "_", color=ORANGE, ms=26, mew=2)
        ax.set_xticks(range(3), sizes)
        ax.set(title=f"delta = {name}", xlabel="Sample size, n")
    panels[0].set_ylabel("Share of wrong labels")
    labels = ["fitted classifiers", "their average", "the best classifier"]
    panels[0].legend([violin, average, best], labels, frameon=False, loc="upper left")
    yield "three_errors", panels


def plot_nested_folds():
    """Plot how a super learner reuses the outer training folds as its inner folds."""
    panels = plt.subplots(1, 2, figsize=(8, 2.6), layout="constrained")[1]
    titles = ["Outer splits", "Inner splits, within outer split 1"]
    for ax, title, folds in zip(panels, titles, [range(5), range(1, 5)], strict=True):
        for row, (_, (test_index,)) in enumerate(KFold(len(folds)).split(folds), 1):
            for k, fold in enumerate(folds):
                text, color = (
                    ("score", ORANGE) if k == test_index else ("fit", "#b3d5e8")
                )
                ax.barh(row, 0.94, left=fold + 0.53, color=color)
                ax.text(fold + 1, row, text, ha="center", va="center")
        ax.set(title=title, xlabel="Fold", ylabel="Split", xlim=(0.4, 5.6))
        ax.set(xticks=range(1, 6), yticks=range(1, len(folds) + 1), ylim=(5.6, 0.4))
    yield "nested_folds", panels


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "output_directory", type=Path, nargs="?", default=Path("figures")
    )
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for figures in [
        plot_single_outcome_rules(output_directory),
        plot_individual_effects(),
        plot_jackknife_boundaries(),
        plot_multi_outcome_rules(),
        plot_multi_stage_rules(),
        plot_survival_by_recommendation(),
        plot_prediction_models(),
        plot_gain_and_overlap(),
        plot_error_distributions(),
        plot_nested_folds(),
    ]:
        for name, axes in figures:
            figure = np.ravel(axes)[0].figure
            figure.savefig(output_directory / f"{name}.png", dpi=110)
            plt.close(figure)
            print(output_directory / f"{name}.png")
