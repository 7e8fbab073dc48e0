"""The policy tree estimator."""

from functools import partial
from typing import Any, Self

from sklearn.base import clone

from skitr.data.treatment_data import TreatmentData
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.shortcuts import (
    JackknifeJob,
    LeaveOneOutScores,
    leave_out_blocks,
    rule_shortcuts,
)
from skitr.rules.interpretable.conditions import Clause
from skitr.rules.interpretable.features import Features, check_size, get_features
from skitr.rules.interpretable.nodes import MAX_DEPTH, make_tree_nodes
from skitr.rules.interpretable.rule import InterpretableRule
from skitr.rules.interpretable.support import add_arm_counts, compute_min_size
from skitr.rules.interpretable.text import format_tree
from skitr.rules.policy_tree.pooling import pool_noise_categories
from skitr.rules.policy_tree.rewards import estimate_rewards, parse_rewards
from skitr.rules.q_learner import validate_q_learner
from skitr.utils.dataframes import check_table, take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_count
from skitr.utils.types import BoolArray, Estimator, FloatArray, Seed, Table, Target
lazy from skitr.rules.policy_tree.growth import grow_tree
lazy from skitr.rules.policy_tree.run_time import check_search_time


class PolicyTree(InterpretableRule):
    r"""The shallow tree that maximizes the total doubly robust (AIPW) reward.

    With :math:`\hat Q` cross-fitted, subject :math:`i` has the reward

    .. math::

        \Gamma_{ia} = \hat Q(x_i, a)
            + 1\{A_i = a\} (Y_i - \hat Q(x_i, a)) / \pi_i

    under arm :math:`a`, and the tree :math:`d` maximizes
    :math:`\sum_i \Gamma_{i, d(x_i)}`, with each term times its sampling weight. Ties go
    to the tree with the fewest leaves. Numbers, categories, booleans, dates and missing
    values need no encoding.

    Parameters
    ----------
    q_learner : QLearner, Pipeline that ends in one, or None, default=None
        The outcome model; None means ``QLearner()``. The splits always refer to the
        columns of X, even if a Pipeline transforms them.
    max_depth : int, default=2
        The maximum depth, up to 20. Depth 1 is exact. Depth 2 is exact up to 20,000
        rows; above that, its root threshold is one of 256 quantiles. Deeper trees
        choose each split with a two-level lookahead.
    min_samples_leaf : int or None, default=None
        The minimum number of training subjects in a leaf. In `fit`, None is the size
        at which a leaf expects 10 subjects of each arm (20 for two equal arms), up to
        a fifth of the rows. In `fit_rewards`, which takes rewards as exact, it is 1.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any unseeded estimator in `q_learner`.

    Attributes
    ----------
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    rewards_ : ndarray of shape (n_samples, n_arms)
        The reward matrix, before weighting; higher is better. Rows of weight 0 are
        omitted.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered. After `fit_rewards`
        it is the mean of `rewards_`.

    Notes
    -----
    `decision_function` is 1 for the recommended arm and 0 for the others. For a column
    with more than 8 categories, only some subsets are tried, and `fit` pools the small
    categories unless an F-test shows that they modify the treatment effect.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import PolicyTree, make_target
    >>> X = pd.DataFrame({"age": [30, 40, 45, 55, 60, 70] * 8})
    >>> arm = pd.Series(["diet"] * 24 + ["drug"] * 24)
    >>> cured = (arm == "drug") == (X["age"] < 50)
    >>> tree = PolicyTree().fit(X, make_target(cured, arm, propensity="randomized"))
    >>> print(tree.describe())
    If age <= 50: 'drug'  [24 subjects, 50%]
    Otherwise: 'diet'  [24 subjects, 50%]
    <BLANKLINE>
    A missing value meets a condition only where it says so.
    """

    supports_sample_weight = True
    _make_nodes = staticmethod(make_tree_nodes)
    _format_text = staticmethod(format_tree)

    def __init__(
        self,
        q_learner: Estimator | None = None,
        max_depth: int = 2,
        *,
        min_samples_leaf: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.q_learner = q_learner
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.random_state = random_state

    def fit_rewards(self, X: Any, rewards: Any) -> Self:
        """Learn the tree from a precomputed reward matrix; `q_learner` is not used.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates known before treatment.
        rewards : DataFrame or array-like of shape (n_samples, n_arms)
            Each subject's reward under each arm; higher is better. A frame's
            column names are the arms, and an array's arms are 0, 1, ...

        Returns
        -------
        self : object
            The fitted rule.

        Examples
        --------
        >>> import pandas as pd
        >>> from skitr import PolicyTree
        >>> X = pd.DataFrame({"age": [30, 45, 60]})
        >>> rewards = pd.DataFrame({"drug": [2, -1, 3], "diet": 0})
        >>> PolicyTree().fit_rewards(X, rewards).predict(X).tolist()
        ['drug', 'diet', 'drug']
        """
        return self._fit_rewards(X, rewards, None)

    def _fit_rewards(self, X: Any, rewards: Any, data: TreatmentData | None) -> Self:
        vars(self).pop("outcome_mean_", None)
        X = check_table(self, X, reset=True)
        self.arms_, rewards = parse_rewards(rewards, X)
        self._check_settings(X)
        features = Features.from_table(X)
        check_search_time(features.ranks, len(self.arms_), int(self.max_depth))
        clauses = self._grow_tree(features, rewards, data)
        self._set_clauses(clauses)
        self.outcome_mean_ = float((rewards / rewards.size).sum())
        return self

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        self._check_settings(X)
        cache = self._get_fit_cache(X, y)
        features, n_arms = get_features(cache), len(data.arms)
        check_search_time(features.ranks, n_arms, int(self.max_depth))
        rewards = self._get_rewards(cache, X, y, data)
        clauses = self._grow_tree(features, rewards, data)
        self._set_clauses(add_arm_counts(clauses, features, data.arm, n_arms))

    def _grow_tree(
        self, features: Features, rewards: FloatArray, data: TreatmentData | None
    ) -> list[Clause]:
        """Grow on rewards estimated from `data`, or on exact ones if it is None."""
        self.rewards_, depth = rewards, int(self.max_depth)
        if data is None:
            return grow_tree(features, rewards, depth, int(self.min_samples_leaf or 1))
        min_size = int(self.min_samples_leaf or compute_min_size(data.arm))
        weights = data.normalized_weights
        weighted = rewards if weights is None else rewards * weights[:, None]
        clauses = grow_tree(features, weighted, depth, min_size)
        pooled = pool_noise_categories(features, rewards, clauses, min_size)
        return grow_tree(pooled, weighted, depth, min_size) if pooled else clauses

    def _check_settings(self, X: Table) -> None:
        check_count("max_depth", self.max_depth, 0)
        if self.min_samples_leaf is not None:
            check_count("min_samples_leaf", self.min_samples_leaf, 1)
        if self.max_depth > MAX_DEPTH:
            raise ValueError(
                f"max_depth must be at most {MAX_DEPTH}; got {self.max_depth}. For a "
                "rule that need not be interpretable, use QLearner."
            )
        check_size(X, "a policy tree")

    def _get_rewards(
        self, cache: FitCache, X: Table, y: Target, data: TreatmentData, *key: Any
    ) -> FloatArray:
        """Return the AIPW scores, cached under `key` for trees of any depth."""
        seed = draw_seed(self.random_state)
        q_learner = validate_q_learner(self.q_learner, "q_learner", seed)
        estimate = partial(estimate_rewards, q_learner, X, y, data, seed)
        return cache.get_or_compute(("tree rewards", q_learner, seed, *key), estimate)


@rule_shortcuts.register(PolicyTree)
def _run_shortcut(rule: PolicyTree, job: JackknifeJob) -> LeaveOneOutScores | None:
    """Refit without each of 20 blocks, since each fit is itself cross-fitted."""
    return leave_out_blocks(job, partial(_fit_block, rule))


def _fit_block(rule: PolicyTree, job: JackknifeJob, train: BoolArray) -> Any:
    rule._check_settings(job.X)
    X, y, data = take_rows(job.X, train), job.y[train], job.data.take(train)
    rewards = rule._get_rewards(job.cache, X, y, data, train)
    return clone(rule)._fit_rewards(X, rewards, data).decision_function
