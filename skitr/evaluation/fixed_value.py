"""The value of a rule that is already fixed, on new data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skitr.data.checks.positivity import screen_positivity
from skitr.data.multi_stage_data import MultiStageData, unpack_target
from skitr.data.policy import (
    Policy,
    compute_concordance,
    get_recommended_arms,
    is_precomputed,
    parse_policy,
    predict_policy,
)
from skitr.data.propensity import compute_effective_sample_size
from skitr.data.target import check_target, get_outcome_names, get_sample_weight
from skitr.evaluation.regime_scores import cross_fit_regime_scores
from skitr.evaluation.scoring_nuisance import cross_fit_scoring_nuisance
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate, PairedTest
from skitr.inference.intervals import compute_value_interval
from skitr.inference.ipw import check_has_concordant_rows, estimate_hajek_value
from skitr.inference.net_value import subtract_min_benefit
from skitr.inference.paired_test import compute_paired_test
from skitr.nuisance.evaluation_set import prepare_evaluation_set
from skitr.resampling.failures import FailureLog
from skitr.resampling.folds import make_k_fold
from skitr.rules.arguments import get_scoring_target
from skitr.rules.q_learner import validate_q_learner
from skitr.utils.dataframes import as_table
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_level
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Seed


@dataclass(frozen=True)
class ValueEstimate:
    """An estimate of a rule's value, in the outcome's units and sign.

    Attributes
    ----------
    value : float
        The estimated mean outcome if everyone followed the rule.
    std_error : float
        Its standard error, from the influence function; cluster-robust with groups.
    ci_low, ci_high : float
        Its confidence interval at `level`.
    level : float
        The confidence level.
    n_followers : int
        The number of concordant subjects: those who received the recommended arm.
        Under a stochastic policy, those whose arm has a positive probability.
    net_value : float
        `value`, made worse by the mean `min_benefit` of the recommended arms. It
        equals `value` if the target has no `min_benefit`.
    effective_sample_size : float
        Kish's effective size of the rows' weights, ``sum(w)**2 / sum(w**2)``. Far below
        `n_followers`, a few rows dominate the estimate. It ignores groups.

    Examples
    --------
    >>> from skitr import evaluate_rule, make_target
    >>> y = make_target([5, 7, 1, 3], list("aabb"), propensity="randomized")
    >>> estimate = evaluate_rule(lambda X: ["a"] * 4, [[0], [1], [2], [3]], y)
    >>> estimate.value, estimate.n_followers
    (6.0, 2)
    """

    value: float
    std_error: float
    ci_low: float
    ci_high: float
    level: float
    n_followers: int
    net_value: float
    effective_sample_size: float
    _estimate: Estimate = field(repr=False, compare=False)
    _net_estimate: Estimate = field(repr=False, compare=False)
    _nuisance: NuisanceEstimates = field(repr=False, compare=False)
    _recommended: Policy = field(repr=False, compare=False)

    def confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the interval at another level."""
        return compute_value_interval(
            self._estimate, self._nuisance, self._recommended, level
        )

    def compare(
        self,
        other: ValueEstimate,
        *,
        two_sided: bool = False,
        method: str = "corrected",
    ) -> PairedTest:
        """Test whether this rule has a better `net_value`, paired by subject.

        Parameters
        ----------
        other : ValueEstimate
            From `evaluate_rule` with the same `y`.
        two_sided : bool, default=False
            Whether to test for a difference in either direction.
        method : {"corrected", "published"}, default="corrected"
            "corrected" adjusts `p_value` for skewness and few concordant subjects.
            "published" gives the tail probability of `statistic`, which can be too
            small. The other fields are the same for both.

        Returns
        -------
        test : PairedTest
            With `difference`, `statistic` and `p_value`.
        """
        if not isinstance(other, ValueEstimate):
            raise TypeError(f"other must come from evaluate_rule; got {other!r}.")
        gain = self._estimate_gain(other)
        return self._test_gain(other, gain, method, two_sided)

    def _estimate_gain(self, other: ValueEstimate) -> Estimate:
        """Return the paired difference, which is positive if this rule is better."""
        data = self._nuisance.data
        if not data.equals(other._nuisance.data):
            raise ValueError(
                "The two rules were evaluated on different targets, so they cannot be "
                "paired. Evaluate both with the same y, in the same row order."
            )
        first, second = self._net_estimate, other._net_estimate
        return first - second if data.sign > 0 else second - first

    def _test_gain(
        self,
        other: ValueEstimate,
        gain: Estimate,
        method: str,
        two_sided: bool,
        instability: float = 0.0,
    ) -> PairedTest:
        first, second = (
            self._nuisance.compute_ipw_weights(each._recommended)
            for each in (self, other)
        )
        # One concordant row gives no variance estimate, and so no degrees of freedom.
        distributions = [
            ReferenceDistribution.from_weights(weights)
            if np.count_nonzero(weights) > 1
            else ReferenceDistribution(0.0)
            for weights in (first, second)
        ]
        return compute_paired_test(
            gain,
            self._nuisance,
            first / first.mean() - second / second.mean(),
            method=method,
            two_sided=two_sided,
            instability=instability,
            distributions=distributions,
        )


def estimate_value(
    nuisance: NuisanceEstimates,
    recommended: Policy,
    level: float = 0.95,
    scores: FloatArray | None = None,
) -> ValueEstimate:
    """Estimate the value of recommendations that do not depend on their own rows.

    It is the mean of their doubly robust `scores` if given, else the Hájek estimate.
    """
    data, weights = nuisance.data, nuisance.compute_ipw_weights(recommended)
    if scores is None:
        estimate = estimate_hajek_value(nuisance, recommended)
        net = subtract_min_benefit(estimate, data, recommended, data.sign)
    else:
        check_has_concordant_rows(weights)
        arms = get_recommended_arms(recommended)
        distribution = ReferenceDistribution.from_data(data, arms)
        net = Estimate.from_scores(data.sign * scores, data, distribution)
        estimate = subtract_min_benefit(net, data, recommended, -data.sign)
    return ValueEstimate(
        estimate.value,
        estimate.std_error,
        *compute_value_interval(estimate, nuisance, recommended, level),
        level,
        int(np.count_nonzero(compute_concordance(data, recommended))),
        net.value,
        compute_effective_sample_size(weights),
        estimate,
        net,
        nuisance,
        recommended,
    )


def evaluate_rule(
    rule: Any,
    X: Any,
    y: Any,
    *,
    level: float = 0.95,
    outcome_model: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> ValueEstimate:
    """Estimate the value of a fixed rule on new data: off-policy evaluation.

    By default this is the Hájek (normalized IPW) estimator: the mean outcome of the
    subjects who received the recommended arm, each weighted by 1 / propensity and any
    `sample_weight`. With `outcome_model` it is the doubly robust AIPW estimator. On a
    rule's training data both are optimistically biased; use `JackknifeValueScorer`
    there. A censored or missing outcome is replaced by a doubly robust pseudo-outcome.
    All nuisance models are cross-fitted on X, which must then hold only baseline
    covariates.

    Parameters
    ----------
    rule : fitted rule, Pipeline or search, array-like, table, mapping or callable
        - A column of shape (n_samples,) holds an arm label per row.
        - A table of shape (n_samples, n_arms) is a stochastic policy: probabilities,
          with columns named by arm or in sorted order. A mapping gives each arm a
          column or a number, as in ``{"none": 0.8, "email": 0.2}``.
        - A callable takes X and returns one of these. With stages, it takes the
          history so far and the stage's number, and returns an arm per row.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates of subjects that were not used to fit or select the rule.
    y : target of shape (n_samples,)
        From `make_target`. Several outcomes need a `CompositeRule`, and the value is
        then that of its `scoring_outcome`, or the mean gain in standard deviations.
        A `MultiStageRule` needs one from `make_stage_target`, and subjects then
        count if they received the recommended arm at every stage.
    level : float, default=0.95
        The confidence level.
    outcome_model : QLearner, or a Pipeline that ends in one, default=None
        The AIPW nuisance model, such as ``QLearner()``. Clones of it are cross-fitted
        in five folds. The more variance it explains, the narrower the interval.
    n_jobs : int, default=None
        The number of joblib workers for those folds. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any unseeded part of `outcome_model`.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    estimate : ValueEstimate
        With `value`, `std_error`, `ci_low`, `ci_high`, `effective_sample_size` and
        `compare`.

    Raises
    ------
    NoFollowersError
        If no subject received the arm recommended for them.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import evaluate_rule
    >>> from skitr.datasets import make_knee_trial
    >>> trial = make_knee_trial()
    >>> def guideline(X):
    ...     return np.where(X["weight"] > 100, "diet", "diet+exercise")
    >>> estimate = evaluate_rule(guideline, trial.X, trial.y)
    >>> estimate.ci_low < trial.true_value(guideline) < estimate.ci_high
    True

    >>> from skitr import QLearner
    >>> from skitr.datasets import make_scenario
    >>> new, policy = make_scenario("steps", 200), {0: 0.2, 1: 0.8}
    >>> robust = evaluate_rule(policy, new.X, new.y, outcome_model=QLearner("linear"))
    >>> robust.std_error < evaluate_rule(policy, new.X, new.y).std_error
    True
    """
    check_level(level)
    seed, table, weights = draw_seed(random_state), as_table(X), get_sample_weight(y)
    if outcome_model is not None:
        outcome_model = validate_q_learner(outcome_model, "outcome_model", seed)
    with prepare_evaluation_set(table, y, verbose) as (X, y, complete_y):
        if len(get_outcome_names(check_target(y))) > 1:
            complete_y = get_scoring_target(rule, complete_y)
        data = unpack_target(complete_y, X)
        if is_precomputed(rule):
            policy = parse_policy(rule, table, data, weights)
        else:
            policy = predict_policy(rule, X, data)
        # The table of a function or an array may also contain the treatment.
        if outcome_model is not None or hasattr(rule, "predict"):
            screen_positivity(X, data)
    if outcome_model is None:
        return estimate_value(NuisanceEstimates(data), policy, level)
    options: dict[str, Any] = {
        "cv": make_k_fold(data, seed),
        "workers": Workers(n_jobs, verbose),
        "failures": FailureLog(),
    }
    if isinstance(data, MultiStageData):
        nuisance, fixed = NuisanceEstimates(data), [np.asarray(policy, np.intp)]
        _, [scores] = cross_fit_regime_scores(
            {}, fixed, outcome_model, X, y, data, **options
        )
    else:
        nuisance, _ = cross_fit_scoring_nuisance(
            outcome_model, rule, X, y, data, **options
        )
        scores = nuisance.compute_rule_scores(policy)
    return estimate_value(nuisance, policy, level, scores)
