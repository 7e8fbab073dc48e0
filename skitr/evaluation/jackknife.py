"""The leave-one-out value of a rule learner."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.positivity import screen_positivity
from skitr.data.study_data import StudyData
from skitr.data.zero_weight_rows import expand_rows
from skitr.evaluation.fixed_value import estimate_value
from skitr.evaluation.wrapper import RuleWrapper
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.estimate import PairedTest
from skitr.inference.intervals import compute_value_interval
from skitr.inference.ipw import estimate_hajek_value
from skitr.inference.net_value import subtract_min_benefit
from skitr.metrics.value import value_scorer
from skitr.resampling.cross_fitting import cross_fit
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import (
    check_can_be_split,
    check_cross_fit_memory,
    make_k_fold,
)
from skitr.resampling.leave_one_out import leave_one_out
from skitr.rules.arguments import check_is_rule
from skitr.rules.multi_stage.rule import MultiStageRule
from skitr.rules.q_learner import QLearner
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.messages import check_count
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Labels, Seed, Table, Target


class JackknifeValueScorer(RuleWrapper):
    r"""Estimate the value of a learned rule by leaving out one subject at a time.

    Let :math:`d_i` be the arm that the whole estimator, refitted without subject
    :math:`i`, recommends for them, and :math:`w_i = 1\{A_i = d_i\} / \pi_i`. Then

    .. math::

        \hat V = \frac{\sum w_i Y_i}{\sum w_i}, \quad
        R_i = \frac{w_i (Y_i - \hat V)}{\bar w}, \quad
        \mathrm{SE}^2 = \frac{\sum R_i^2}{n (n - 1)}.

    :math:`\hat V` is the Hájek (normalized IPW) estimator. If the target has groups,
    a group is left out at a time and the standard error is cluster-robust. An instance
    also works as ``scoring=``, where it is `value_scorer`. Any `sample_weight`
    multiplies :math:`w_i`.

    Parameters
    ----------
    estimator : rule, or a Pipeline or search that ends in one, default=None
        None means ``QLearner()``, or ``MultiStageRule()`` if the target has stages.
    shortcuts : bool, default=True
        Whether to avoid refits where the estimator allows it; see `method_`.
        False refits for every subject.
    n_repeats : int, default=5
        The number of random five-fold splits that measure the rule's instability,
        for `confidence_interval` and `compare`. 0 gives the Wald interval, which is
        too narrow for an unstable rule, and a test that doubles the variance.
        `value_` and `std_error_` do not depend on it.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the splits, and any part of `estimator` that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Attributes
    ----------
    value_ : float
        The estimated mean outcome under the rule, in the outcome's units and sign.
    std_error_ : float
        Its standard error.
    net_value_ : float
        `value_`, made worse by the mean `min_benefit` of the held-out arms, if the
        target has one. `compare` tests this value.
    recommendations_ : ndarray of shape (n_samples,)
        The held-out arms :math:`d_i`; with stages, a column for each. None for a row of
        weight 0.
    influence_ : ndarray of shape (n_samples,)
        The influence function :math:`R_i`.
    method_ : str
        "refit", or the shortcuts taken: "refit one arm", "closed form", "out of
        bag", "tune per fold" or "blocks", joined by " + ".
    n_refits_ : int
        The number of subjects or groups for which the whole estimator was refitted.
    repeat_values_ : ndarray of shape (n_repeats,)
        The value from each five-fold split.
    estimator_ : rule
        Fitted on all rows; `predict` uses it.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.

    Examples
    --------
    >>> from sklearn.kernel_ridge import KernelRidge
    >>> from skitr import FixedRule, JackknifeValueScorer, QLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 400)
    >>> rule = QLearner(KernelRidge(kernel="rbf", alpha=0.3))
    >>> personal = JackknifeValueScorer(rule).fit(trial.X, trial.y)
    >>> personal.method_
    'closed form'
    >>> low, high = personal.confidence_interval()
    >>> low < trial.true_value(personal) < high
    True
    >>> fixed = JackknifeValueScorer(FixedRule(0)).fit(trial.X, trial.y)
    >>> personal.compare(fixed).p_value < 0.05
    True
    """

    recommendations_: Labels
    influence_: FloatArray
    _delegate_attribute = "estimator_"

    def __init__(
        self,
        estimator: Estimator | None = None,
        *,
        shortcuts: bool = True,
        n_repeats: int = 5,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.shortcuts = shortcuts
        self.n_repeats = n_repeats
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __call__(
        self, estimator: Estimator, X: Any, y: Any, sample_weight: Any = None
    ) -> float:
        """Score a fitted rule as `value_scorer` does.

        With ``cv=LeaveOneOut()`` the mean score is the jackknife in per-row form.
        """
        return value_scorer(estimator, X, y, sample_weight)

    def confidence_interval(self, level: float = 0.95) -> tuple[float, float]:
        r"""Return an interval for the value of the fitted rule.

        Subjects affect each other's recommendations, which `std_error_` ignores. So
        the variance is :math:`\mathrm{SE}^2 + \mathrm{mean}_r (V_r - \hat V)^2`,
        with :math:`V_r` the `repeat_values_`. Unless ``n_repeats=0``, the interval
        is also corrected for few concordant subjects and for skewness.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        low, high : float
            In the outcome's units and sign.
        """
        check_is_fitted(self)
        value = self._value
        return compute_value_interval(
            value._estimate.add_split_instability(self.repeat_values_),
            value._nuisance,
            value._recommended,
            level,
            correct_skewness=len(self.repeat_values_) > 0,
        )

    def compare(
        self,
        other: JackknifeValueScorer,
        *,
        two_sided: bool = False,
        method: str = "corrected",
    ) -> PairedTest:
        """Test whether this rule is better than another, by a Z-test paired by subject.

        The test is for two prespecified rules. To test the best of several, use
        `compare_rules`, which adjusts for the selection.

        Parameters
        ----------
        other : JackknifeValueScorer
            Fitted on the same `y`.
        two_sided : bool, default=False
            Whether to test for a difference in either direction.
        method : {"corrected", "published"}, default="corrected"
            "corrected" adjusts `p_value` for skewness, few subjects and unstable rules.
            "published" gives the tail probability of `statistic`, which can be too
            small. The other fields are the same for both.

        Returns
        -------
        test : PairedTest
            With `difference`, `statistic` and `p_value`.
        """
        if not isinstance(other, JackknifeValueScorer):
            raise TypeError(
                f"other must be a fitted JackknifeValueScorer; got {other!r}. Pass "
                "JackknifeValueScorer(rule).fit(X, y)."
            )
        check_is_fitted(self)
        check_is_fitted(other)
        gain = self._value._estimate_gain(other._value)
        instability = self._estimate_instability(other, gain.variance)
        return self._value._test_gain(
            other._value, gain, method, two_sided, instability
        )

    def _expand_row_attributes(self, weights: FloatArray | None) -> None:
        self.recommendations_ = expand_rows(self.recommendations_, weights, None)
        self.influence_ = expand_rows(self.influence_, weights, 0)

    def _estimate_instability(
        self, other: JackknifeValueScorer, variance: float
    ) -> float:
        """Return the variance that a paired difference's `variance` omits."""
        deviations = []
        for scorer in (self, other):
            arms = np.asarray(scorer._value._recommended)
            if len(scorer.repeat_values_):
                deviations.append(scorer._repeat_net_values - scorer.net_value_)
            elif (arms == arms[0]).all():
                deviations.append(np.zeros(1))
            else:
                # Unmeasured: the covariances of pairs of rows at most double it.
                return variance
        first, second = deviations
        if len(first) != len(second):
            first = first[:, None]
        return float(np.square(first - second).mean())

    def _fit(self, X: Table, y: Target, data: StudyData) -> None:
        rule = self.estimator
        if rule is None:
            rule = MultiStageRule() if self._has_stages else QLearner()
        check_is_rule(rule, "estimator")
        check_count("n_repeats", self.n_repeats, 0)
        check_cross_fit_memory(data, self.n_repeats)
        check_can_be_split(data)
        screen_positivity(X, data)
        seed, workers = draw_seed(self.random_state), Workers(self.n_jobs, self.verbose)
        rules = {"estimator": clone_with_seed(rule, seed)}
        # Fit on all rows first, so that invalid input raises before the refits.
        with workers.propagate_config():
            self.estimator_ = FitCache(X, y).fit(rules["estimator"])

        jackknife = leave_one_out(
            rules,
            FitCache(X, y),
            data,
            seed=seed,
            workers=workers,
            shortcuts=self.shortcuts,
            fitted=self.estimator_,
        )["estimator"]
        self.method_, self.n_refits_ = jackknife.method, jackknife.n_refits
        self.recommendations_ = data.get_labels(jackknife.recommended)
        nuisance = NuisanceEstimates(data)
        self._value = estimate_value(nuisance, jackknife.recommended)
        self.value_, self.std_error_ = self._value.value, self._value.std_error
        self.net_value_ = self._value.net_value
        self.influence_ = self._value._estimate.influence[0].copy()

        repeats = []
        if self.n_repeats:
            cv = make_k_fold(data, seed, n_repeats=self.n_repeats)
            result = cross_fit(rules, X, y, cv=cv, data=data, workers=workers)
            repeats = result.predictions["estimator"]
        values, net_values = [], []
        for arms in repeats:
            values.append((each := estimate_hajek_value(nuisance, arms)).value)
            net_values.append(subtract_min_benefit(each, data, arms, data.sign).value)
        self.repeat_values_ = np.array(values)
        self._repeat_net_values = np.array(net_values)
