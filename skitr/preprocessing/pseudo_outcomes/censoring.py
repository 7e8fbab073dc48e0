"""The doubly robust transformation of a right-censored outcome.

With W = 1 / K and m(t) = E[Y | T > t], let Z be Y if it is observed and m(U) if it is
censored at U. Summing the censoring martingale by parts gives

    Y* = Z + sum over t < min(U, horizon) of (Z - m(t)) (W(t) - W(t-)).

The sum runs over a grid of times. A censoring time is rounded to the nearest one, and
event step j ends at grid time j, so an event precedes a censoring at the same time.
"""

from typing import Self

import numpy as np

from skitr.data.outcomes.observation import COMPETING_EVENT, Censoring
from skitr.data.treatment_data import TreatmentData
from skitr.preprocessing.pseudo_outcomes.hazards import (
    FollowUp,
    fit_hazard,
    tabulate_steps,
)
from skitr.preprocessing.pseudo_outcomes.predictors import Predictors
from skitr.utils.types import FloatArray, IntArray, Target

_MAX_CENSORING_TIMES = 64
_N_UNIFORM_TIMES = 16


class CensoringTransformation:
    """The censoring and event hazards, and the pseudo-outcomes that they give."""

    def __init__(self, mechanism: Censoring, seed: int, max_weight: float) -> None:
        self.mechanism = mechanism
        self.seed = seed
        self.max_weight = max_weight

    def fit(self, predictors: Predictors, data: TreatmentData) -> Self:
        """Fit the hazards of censoring, the event and any competing event."""
        mechanism, records = self.mechanism, data.observation
        assert records is not None
        weight = data.likelihood_weights
        is_censored = mechanism.find_censored(records)
        self._grid = _make_grid(records["time"][is_censored], mechanism.horizon)
        n_times, step = len(self._grid), self._find_steps(records)
        follow_up = FollowUp(n_times, step, is_censored, weight)
        self._censoring = fit_hazard(
            mechanism.censoring_model, predictors, follow_up, self.seed
        )

        has_event = mechanism.find_events(records)
        has_competing_event = mechanism.find_events(records, COMPETING_EVENT)
        n_survived = step + ~(has_event | has_competing_event)
        event, competing = (
            FollowUp(n_times + 1, n_survived, indicator, weight)
            for indicator in (has_event, has_competing_event)
        )
        model = mechanism.event_model
        self._event = fit_hazard(model, predictors, event, self.seed)
        self._competing = fit_hazard(model, predictors, competing, self.seed)

        losses = tabulate_steps(predictors, event, weight * self._compute_loss(records))
        counts = tabulate_steps(predictors, event, weight * has_event)
        self._step_loss = losses / np.where(counts > 0, counts, 1)
        return self

    def transform(
        self, predictors: Predictors, data: TreatmentData
    ) -> tuple[FloatArray, FloatArray]:
        """Return Y* and 1 / K per row; memory is proportional to rows times times."""
        records = data.observation
        assert records is not None
        step, expected = self._find_steps(records), self._predict_loss(predictors)
        loss = self._compute_loss(records)
        censored = np.flatnonzero(self.mechanism.find_censored(records))
        loss[censored] = expected[censored, step[censored]]
        imputed = data.outcome.copy()
        imputed[censored] = self.mechanism.max_outcome - loss[censored]

        odds = self._censoring.predict_odds(predictors)
        odds *= np.arange(len(self._grid)) < step[:, None]
        with np.errstate(over="ignore"):
            weights = np.minimum((1 + odds).cumprod(axis=1), self.max_weight)
        jumps = np.diff(weights, axis=1, prepend=1)
        return imputed + np.vecdot(expected - loss[:, None], jumps), weights[:, -1]

    def _predict_loss(self, predictors: Predictors) -> FloatArray:
        """Return the expected loss, given no event of any kind by each grid time."""
        odds = self._event.predict_odds(predictors)
        survival = 1 / (1 + odds + self._competing.predict_odds(predictors))
        odds *= self._step_loss[predictors.arm]
        expected = np.zeros(odds.shape, order="F")
        for step in range(len(self._grid), 0, -1):
            expected[:, step - 1] = survival[:, step] * (
                odds[:, step] + expected[:, step]
            )
        return expected[:, :-1]

    def _compute_loss(self, records: Target) -> FloatArray:
        """Return the time lost to an event by the horizon, or else its indicator."""
        remaining = self.mechanism.horizon - records["time"]
        has_event = self.mechanism.find_events(records)
        is_rmst = self.mechanism.estimand == "rmst"
        return np.where(has_event, remaining if is_rmst else 1.0, 0.0)

    def _find_steps(self, records: Target) -> IntArray:
        """Count the grid times at which each row remained uncensored."""
        time, grid = records["time"], self._grid
        # rint rounds ties to even, so that rounding has no direction on average.
        nearest = np.rint(np.interp(time, grid, np.arange(len(grid)))).astype(np.intp)
        is_censored = self.mechanism.find_censored(records)
        return np.where(is_censored, nearest, grid.searchsorted(time))


def _make_grid(censoring_times: FloatArray, horizon: float) -> FloatArray:
    """Return the censoring times or their quantiles, and uniform times for new rows."""
    times = np.unique(censoring_times)
    if len(times) > _MAX_CENSORING_TIMES:
        quantiles = np.linspace(0, 1, _MAX_CENSORING_TIMES)
        times = np.quantile(censoring_times, quantiles, method="nearest")
    return np.union1d(times, np.linspace(0, horizon, _N_UNIFORM_TIMES, endpoint=False))
