"""Predefined libraries of candidate rules."""

from collections.abc import Mapping
from itertools import product

from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skitr.preprocessing.encoder import TableEncoder
from skitr.regressors.bart.regressor import BARTRegressor
from skitr.regressors.binned_forest.regressor import BinnedForest
from skitr.regressors.elastic_net import TunedElasticNet
from skitr.regressors.kernel_ridge import TunedKernelRidge
from skitr.regressors.reinforcement_trees.forest import ReinforcementLearningTrees
from skitr.regressors.super_learner.estimators import SuperLearner
from skitr.rules.decision_list.rule import DecisionList
from skitr.rules.q_learner import QLearner
from skitr.rules.residual_weighted.learner import ResidualWeightedLearner
from skitr.utils.messages import check_choice
from skitr.utils.types import Estimator


def candidate_rules(library: str = "default") -> dict[str, Estimator]:
    """Return a set of unfitted rules, by name, for `compare_rules`.

    Each accepts mixed column types and missing values, and has a shortcut for the
    jackknife. Each call returns a new dictionary, which is safe to modify.

    Parameters
    ----------
    library : {"default", "full"}, default="default"
        "default" is three accurate, fast rules that suit different trials:

        - ``"Q-learner"``: ``QLearner()``, the best choice for most trials;
        - ``"linear"``: ``QLearner("linear")``, for many small effects;
        - ``"short list"``: a `DecisionList` of up to four clauses.

        "full" is the 23 models of Kosorok, Freeman, Leete and Jiang, "Value Function
        Inference" (2021): three penalized regressions, kernel ridge, a forest,
        reinforcement learning trees, 13 decision lists, three kernels of residual
        weighted learning, and BART. It takes minutes on a few hundred subjects.

    Returns
    -------
    rules : dict of str to rule
        Ready for ``compare_rules(X, y, rules)``.

    Examples
    --------
    >>> from skitr import candidate_rules
    >>> list(candidate_rules("default"))
    ['Q-learner', 'linear', 'short list']
    >>> len(candidate_rules("full"))
    23
    """
    check_choice("library", library, ["default", "full"])
    if library == "default":
        return {
            "Q-learner": QLearner(),
            "linear": QLearner("linear"),
            "short list": DecisionList(max_clauses=4),
        }
    # Rules share nested estimators; cloning keeps set_params from affecting others.
    return {name: clone(rule) for name, rule in _make_full_rules().items()}


def find_secondary_rules(rules: Mapping[str, Estimator]) -> list[str]:
    """Return the names of the default library's other rules, if `QLearner()` is there.

    They rarely beat it, so the test spends little of its level on them. A rule matches
    by its class and parameters, under any name.
    """
    primary, *secondary = map(repr, candidate_rules().values())
    descriptions = {name: repr(rule) for name, rule in rules.items()}
    if primary not in descriptions.values():
        return []
    return [name for name, each in descriptions.items() if each in secondary]


def _make_full_rules() -> dict[str, Estimator]:
    l1_ratios = {"lasso": 1.0, "ridge": 0.0, "elastic net": 0.5}
    penalized = {name: TunedElasticNet(ratio) for name, ratio in l1_ratios.items()}
    trees = BinnedForest(
        500, num_leaves=256, min_child_samples=3, feature_fraction_bynode=1 / 3
    )
    forest = make_pipeline(TableEncoder(), trees)
    members = {**penalized, "kernel ridge": TunedKernelRidge(), "forest": forest}
    stack = SuperLearner([(n.replace(" ", "_"), m) for n, m in members.items()], cv=5)

    # Encoding first centers X, which decorrelates interactions and arm indicators.
    rules = {
        name: make_pipeline(TableEncoder(), QLearner(model, "interactions"))
        for name, model in penalized.items()
    }
    rules["kernel ridge"] = QLearner(TunedKernelRidge())
    rules["forest"] = QLearner(forest, "joint")
    rules["RLT"] = QLearner(ReinforcementLearningTrees(50, max_combined=2), "joint")
    q_learners = rules | {"super learner": QLearner(stack, "interactions")}
    lists = product(("kernel ridge", "forest", "super learner"), (2, 3, 5, 10))
    for name, length in [*lists, ("elastic net", 10)]:
        rules[f"list of {length} on {name}"] = DecisionList(q_learners[name], length)
    return rules | {
        "linear RWL": ResidualWeightedLearner(),
        "quadratic RWL": ResidualWeightedLearner("poly", 2),
        "cubic RWL": ResidualWeightedLearner("poly", 3),
        "BART": QLearner(BARTRegressor(500, n_draws=5000, n_burn_in=500), "joint"),
    }
