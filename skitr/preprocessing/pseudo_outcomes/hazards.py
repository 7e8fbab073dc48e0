"""Discrete-time hazard models with a nonparametric baseline per arm."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches

from skitr.preprocessing.one_hot import MAX_CATEGORIES
from skitr.preprocessing.pseudo_outcomes.glm import PenalizedGLM
from skitr.preprocessing.pseudo_outcomes.predictors import Predictors, sample_rows
from skitr.utils.fitting import clone_with_seed, fit_with_metadata
from skitr.utils.isolation import call_isolated
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray

BATCH_SIZE = 4096
_MIN_EVENTS = 3
_MIN_EVENTS_PER_PERIOD = 15
_MAX_GLM_PERIODS = 4
_MAX_CLASSIFIER_PERIODS = 10
_MAX_CLASSIFIER_CELLS = 20_000_000
_MAX_LOG_ODDS = 15.0


@dataclass(frozen=True)
class FollowUp:
    """A row survives `n_survived` of `n_steps`, and may have the event in the next."""

    n_steps: int
    n_survived: IntArray
    has_event: BoolArray
    weight: FloatArray


class KaplanMeierHazard:
    """The hazard of each arm and step, with no covariates."""

    def fit(self, predictors: Predictors, follow_up: FollowUp) -> Self:
        """Estimate the hazards from the training rows."""
        weight = follow_up.weight
        self._events = tabulate_steps(
            predictors, follow_up, weight * follow_up.has_event
        )
        self._survivors = _sum_survivors(predictors, follow_up, weight)
        self._baseline = _compute_odds(self._events, self._survivors)
        return self

    def predict_odds(self, predictors: Predictors) -> FloatArray:
        """Return P(event) / P(survival) in each step, of shape (n_samples, n_steps)."""
        return self._baseline[predictors.arm]

    def _assign_periods(self, follow_up: FollowUp, max_periods: int) -> IntArray:
        """Return each step's period; periods have about equal numbers of events."""
        n_events = np.count_nonzero(follow_up.has_event)
        n_periods = min(max_periods, 1 + n_events // _MIN_EVENTS_PER_PERIOD)
        events = self._events[-1]
        quantile = (events.cumsum() - events / 2) / events.sum()
        period = np.maximum.accumulate(np.where(events > 0, quantile * n_periods, 0))
        period = period.astype(np.intp)
        return np.searchsorted(np.unique(period[events > 0]), period)


class LogisticHazard(KaplanMeierHazard):
    """The baseline odds times an odds ratio from `PenalizedGLM`, by period."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fit(self, predictors: Predictors, follow_up: FollowUp) -> Self:
        """Estimate the odds ratios, and then the baseline given them."""
        super().fit(predictors, follow_up)
        self._period = self._assign_periods(follow_up, _MAX_GLM_PERIODS)
        membership = np.eye(self._period[-1] + 1)[self._period]
        # A step counts as a trial in proportion to its hazard, relative to the steps
        # of its period's events. So both continuous and tied times are approximated.
        events = self._events[-1]
        hazard = events / np.maximum(events + self._survivors[-1], 1e-300)
        typical = (events * hazard) @ membership / (events @ membership)
        exposure = _accumulate_steps(membership * hazard[:, None] / typical)
        successes = _expand_events(follow_up, self._period)
        trials = successes + exposure[follow_up.n_survived]
        self._glm = PenalizedGLM(self.seed, is_logistic=True).fit(
            predictors,
            successes / np.maximum(trials, 1),
            trials * follow_up.weight[:, None],
        )

        batches = gen_batches(len(predictors), BATCH_SIZE)
        odds = np.vstack(
            [self._predict_period_odds(predictors.take(b)) for b in batches]
        )
        survivors = np.zeros_like(self._events)
        for period, period_odds in enumerate(odds.T):
            sums = _sum_survivors(predictors, follow_up, follow_up.weight * period_odds)
            survivors += sums * membership[:, period]
        # The expected number of events is the sum of the survivors' odds.
        self._multiplier = np.divide(
            self._events, survivors, out=np.zeros_like(survivors), where=survivors > 0
        )
        self._baseline[survivors > 0] = 0
        return self

    def predict_odds(self, predictors: Predictors) -> FloatArray:
        """Return P(event) / P(survival) in each step, of shape (n_samples, n_steps)."""
        odds = self._predict_period_odds(predictors)[:, self._period]
        odds *= self._multiplier[predictors.arm]
        # Kaplan-Meier's odds remain only for a step that no training row survived.
        return odds + super().predict_odds(predictors)

    def _predict_period_odds(self, predictors: Predictors) -> FloatArray:
        return np.exp(self._glm.predict(predictors).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))


class ClassifierHazard(KaplanMeierHazard):
    """The baseline hazard times a hazard ratio from a classifier, by period.

    The classifier is fitted to person-period rows. Its predictions are calibrated to
    each arm's Kaplan-Meier estimate, so one that ignores the arm is still per arm.
    """

    def __init__(self, classifier: Estimator, seed: int, *, is_weighted: bool) -> None:
        self.classifier = classifier
        self.seed = seed
        self.is_weighted = is_weighted

    def fit(self, predictors: Predictors, follow_up: FollowUp) -> Self:
        """Fit a clone of the classifier, to a sample of rows if there are many."""
        super().fit(predictors, follow_up)
        self._period = self._assign_periods(follow_up, _MAX_CLASSIFIER_PERIODS)
        self._n_periods = self._period[-1] + 1
        n_columns = self._make_features(predictors.take(slice(1)), 0).shape[1]
        max_rows = _MAX_CLASSIFIER_CELLS // (n_columns * self._n_periods)
        rows = sample_rows(len(predictors), max_rows, self.seed)

        # A row that leaves for another reason counts if it survived half the period.
        membership = np.eye(self._n_periods)[self._period]
        exposure = _accumulate_steps(membership * self._events[-1][:, None])
        labels = _expand_events(follow_up, self._period)[rows]
        is_at_risk = labels | (exposure >= exposure[-1] / 2)[follow_up.n_survived[rows]]
        row, period = np.nonzero(is_at_risk)
        pairs, weight = predictors.take(rows[row]), follow_up.weight[rows[row]]
        features = self._make_features(pairs, period)
        labels = labels[is_at_risk].astype(np.intp)
        self._fitted = None
        if np.bincount(labels, minlength=2).min() < _MIN_EVENTS:
            return self
        self._fitted = clone_with_seed(self.classifier, self.seed)
        sample_weight = weight if self.is_weighted else None
        fit_with_metadata(
            self._fitted, features, labels, None, sample_weight=sample_weight
        )

        shape = (predictors.n_arms, self._n_periods)
        totals, counts = (
            _tabulate_by_arm(pairs.arm, period, values, shape)
            for values in (weight * self._predict_probability(features), weight)
        )
        # A cell with no rows takes the pooled mean, from the last row.
        mean = (totals + 1e-12 * totals[-1] + 1e-30) / (
            counts + 1e-12 * counts[-1] + 2e-30
        )
        self._reference = np.log1p(-mean)
        return self

    def predict_odds(self, predictors: Predictors) -> FloatArray:
        """Return P(event) / P(survival) in each step, of shape (n_samples, n_steps)."""
        odds = super().predict_odds(predictors)
        if self._fitted is None:
            return odds
        probability = np.column_stack(
            [
                self._predict_probability(self._make_features(predictors, period))
                for period in range(self._n_periods)
            ]
        )
        ratio = np.log1p(-probability) / self._reference[predictors.arm]
        hazard = np.log1p(odds) * ratio[:, self._period]
        return np.asarray(np.expm1(np.minimum(hazard, _MAX_LOG_ODDS)))

    def _make_features(
        self, predictors: Predictors, period: IntArray | int
    ) -> FloatArray:
        """Return the covariates, then indicators of the arm, stratum and period."""
        categories = [
            (predictors.arm, predictors.n_arms),
            (predictors.stratum, min(predictors.n_strata, MAX_CATEGORIES)),
            (np.broadcast_to(period, len(predictors)), self._n_periods),
        ]
        indicators = [
            codes[:, None] == np.arange(n) for codes, n in categories if n > 1
        ]
        return np.hstack([predictors.covariates, *indicators])

    def _predict_probability(self, features: FloatArray) -> FloatArray:
        probabilities = call_isolated(self._fitted, "predict_proba", features)
        return np.asarray(probabilities, dtype=np.float64)[:, 1].clip(1e-9, 1 - 1e-9)


def fit_hazard(
    model: Any, predictors: Predictors, follow_up: FollowUp, seed: int
) -> KaplanMeierHazard:
    """Fit the default model (None), "kaplan_meier", or a user's classifier."""
    if isinstance(model, str) or np.count_nonzero(follow_up.has_event) < _MIN_EVENTS:
        hazard = KaplanMeierHazard()
    elif model is None:
        hazard = LogisticHazard(seed)
    else:
        is_weighted = bool(np.ptp(follow_up.weight))
        hazard = ClassifierHazard(model, seed, is_weighted=is_weighted)
    return hazard.fit(predictors, follow_up)


def tabulate_steps(
    predictors: Predictors, follow_up: FollowUp, values: FloatArray
) -> FloatArray:
    """Sum `values` by arm and by the step of exit; the last row pools the arms."""
    shape = (predictors.n_arms, follow_up.n_steps + 1)
    return _tabulate_by_arm(predictors.arm, follow_up.n_survived, values, shape)[:, :-1]


def _sum_survivors(
    predictors: Predictors, follow_up: FollowUp, values: FloatArray
) -> FloatArray:
    """Sum `values` by arm over the rows that survive each step."""
    shape = (predictors.n_arms, follow_up.n_steps + 1)
    exits = _tabulate_by_arm(predictors.arm, follow_up.n_survived, values, shape)
    return exits[:, :0:-1].cumsum(axis=1)[:, ::-1]


def _tabulate_by_arm(
    arm: IntArray, index: IntArray, values: FloatArray, shape: tuple[int, int]
) -> FloatArray:
    """Sum by arm and index. A last row pools the arms, for an unseen arm's index -1."""
    sums = np.bincount(arm * shape[1] + index, values, shape[0] * shape[1])
    return np.vstack([sums.reshape(shape), sums.reshape(shape).sum(axis=0)])


def _compute_odds(events: FloatArray, survivors: FloatArray) -> FloatArray:
    # A new row can survive a step that no training row did, so the odds stay finite.
    return events / np.where(survivors > 0, survivors, 1)


def _accumulate_steps(values: FloatArray) -> FloatArray:
    """Return the sums of the first 0, 1, ..., n_steps rows."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _expand_events(follow_up: FollowUp, period: IntArray) -> BoolArray:
    """Return whether each row has its event in each period."""
    exit_period = period.take(follow_up.n_survived, mode="clip")
    is_exit = exit_period[:, None] == np.arange(period[-1] + 1)
    return np.asarray(is_exit & follow_up.has_event[:, None])
