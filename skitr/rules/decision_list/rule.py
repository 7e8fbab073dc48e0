"""The decision list estimator."""

from functools import partial
from typing import Any

from skitr.data.treatment_data import TreatmentData
from skitr.resampling.shortcuts import JackknifeJob, LeaveOneOutScores, rule_shortcuts
from skitr.rules.decision_list.settings import DEFAULT_MIN_SHARE, ListSettings
from skitr.rules.effects import DelegatedEffectsMixin
from skitr.rules.interpretable.features import check_size, get_features
from skitr.rules.interpretable.rule import InterpretableRule
from skitr.rules.interpretable.support import add_arm_counts
from skitr.rules.q_learner import validate_q_learner
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.isolation import call_isolated
from skitr.utils.messages import check_count, validate_number
from skitr.utils.types import Estimator, Seed, Table, Target
lazy from skitr.rules.decision_list.jackknife import score_leave_one_out
lazy from skitr.rules.decision_list.subsampling import make_builder


class DecisionList(DelegatedEffectsMixin, InterpretableRule):
    r"""A short list of if-then clauses that approximates a Q-learner.

    A Q-learner predicts each subject's regret under each arm,
    :math:`\rho_{ia} = \max_b \hat Q(x_i, b) - \hat Q(x_i, a)`. The list minimizes
    the total regret with few conditions on few columns. Each clause has one condition,
    or two on different columns, and the first matching clause assigns the arm. Numbers,
    categories, booleans, dates and missing values need no encoding.

    Parameters
    ----------
    q_learner : QLearner, Pipeline that ends in one, or None, default=None
        The outcome model; None means ``QLearner()``. The clauses always refer to the
        columns of X, even if a Pipeline transforms them.
    max_clauses : int, default=10
        The maximum number of clauses, including the final "otherwise".
    min_share : float or None, default=None
        The minimum fraction of the training subjects per clause, up to 0.5. None is
        the fraction at which a clause expects 10 subjects of each arm, between 0.02
        and 0.2. It counts subjects, regardless of their sampling weights.
    width_reward : float or None, default=None
        The reward per covered subject during greedy growth, as a multiple of the best
        single arm's mean regret, up to 4. Larger values give wider clauses. None tunes
        it by cross-validation.
    condition_cost : float or None, default=None
        The share of the best single arm's regret that a condition must save, up to 1.
        The first condition on a column must save seven times as much. None tunes it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any unseeded estimator in `q_learner`.

    Attributes
    ----------
    clauses_ : tuple
        The clauses in order, each with `conditions`, `arm` (an index into `arms_`),
        `n_subjects` and `arm_counts` (those subjects by the arm received).
    q_learner_ : estimator
        The fitted Q-learner.
    width_reward_, condition_cost_ : float or None
        The penalties used. None if no list outperformed the best single arm in
        cross-validation; the rule then always recommends that arm.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered.

    Notes
    -----
    `decision_function` is 1 for the recommended arm and 0 for the others.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import DecisionList, make_target
    >>> X = pd.DataFrame({"age": [30, 35, 40, 45, 55, 60] * 8})
    >>> arm = pd.Series(["diet"] * 24 + ["drug"] * 24)
    >>> cured = (arm == "drug") == (X["age"] < 50)
    >>> rule = DecisionList().fit(X, make_target(cured, arm, propensity="randomized"))
    >>> print(rule.describe())
    If age <= 50: 'drug'  [32 subjects, 67%]
    Otherwise: 'diet'  [16 subjects, 33%]
    <BLANKLINE>
    A missing value meets a condition only where it says so.
    >>> print(rule.to_sql())
    CASE
      WHEN `age` <= 50 THEN 'drug'
      ELSE 'diet'
    END
    >>> DecisionList.from_json(rule.to_json()).predict(X.head(1)).tolist()
    ['drug']
    """

    supports_sample_weight = True
    width_reward_: float | None
    condition_cost_: float | None

    def __init__(
        self,
        q_learner: Estimator | None = None,
        max_clauses: int = 10,
        *,
        min_share: float | None = None,
        width_reward: float | None = None,
        condition_cost: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.q_learner = q_learner
        self.max_clauses = max_clauses
        self.min_share = min_share
        self.width_reward = width_reward
        self.condition_cost = condition_cost
        self.random_state = random_state

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        q_learner, settings = self._parse_settings(X)
        settings = settings.adapt_min_share(data.arm)
        cache = self._get_fit_cache(X, y)
        features = get_features(cache)
        self.q_learner_ = cache.fit(q_learner)

        def predict_rewards(rows: Any) -> Any:
            return call_isolated(
                self.q_learner_, "decision_function", take_rows(X, rows)
            )

        weights = data.normalized_weights
        factory = partial(
            make_builder, features, predict_rewards, data.groups, settings, weights
        )
        builder = cache.get_or_compute(("list", q_learner, settings), factory)
        penalties = builder.tune_penalties(self.max_clauses)
        self.width_reward_, self.condition_cost_ = penalties or (None, None)
        clauses = builder.build_list(penalties, self.max_clauses)
        self._set_clauses(add_arm_counts(clauses, features, data.arm, len(data.arms)))

    def _get_effect_estimator(self) -> Estimator | None:
        return getattr(self, "q_learner_", None)

    def _parse_settings(self, X: Table) -> tuple[Estimator, ListSettings]:
        """Validate the parameters, and return all except `max_clauses`."""
        check_count("max_clauses", self.max_clauses, 1)
        check_size(X, "a decision list")
        reward, cost = self.width_reward, self.condition_cost
        share = DEFAULT_MIN_SHARE if self.min_share is None else self.min_share
        settings = ListSettings(
            validate_number("min_share", share, 0, 0.5),
            None if reward is None else validate_number("width_reward", reward, 0, 4),
            None if cost is None else validate_number("condition_cost", cost, 0, 1),
            draw_seed(self.random_state),
            adapts_min_share=self.min_share is None,
        )
        return validate_q_learner(self.q_learner, "q_learner", settings.seed), settings


@rule_shortcuts.register(DecisionList)
def _run_shortcut(rule: DecisionList, job: JackknifeJob) -> LeaveOneOutScores | None:
    return score_leave_one_out(*rule._parse_settings(job.X), rule.max_clauses, job)
