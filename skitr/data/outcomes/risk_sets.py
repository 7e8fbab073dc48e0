"""Product-limit estimators, from the weights of the rows at each distinct time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skitr.data.outcomes.observation import CENSORED, COMPETING_EVENT, EVENT
from skitr.utils.types import FloatArray, Target


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The total weight of each status, and of the rows at risk, at the sorted `times`.

    An event precedes a censoring at the same time.
    """

    times: FloatArray
    events: FloatArray
    competing_events: FloatArray
    censored: FloatArray
    at_risk: FloatArray

    @classmethod
    def from_records(cls, records: Target, weights: FloatArray | None = None) -> Self:
        """Tabulate observation records; `weights` are positive, and 1 by default."""
        times, index = np.unique(records["time"], return_inverse=True)
        totals = np.bincount(3 * index + records["status"], weights, 3 * len(times))
        by_status = totals.reshape(-1, 3).T.astype(np.float64)
        at_risk = by_status.sum(axis=0)[::-1].cumsum()[::-1]
        events, competing_events = by_status[EVENT], by_status[COMPETING_EVENT]
        return cls(times, events, competing_events, by_status[CENSORED], at_risk)

    def estimate_censoring_survival(self) -> FloatArray:
        """Return the Kaplan-Meier estimate of P(censoring time > t) at `times`."""
        later = np.append(self.at_risk[1:], 0.0)
        exposed = later + self.censored
        ratios = np.divide(later, exposed, out=np.ones(len(later)), where=exposed > 0)
        return np.asarray(ratios.cumprod())

    def estimate_incidence(self, *, competing: bool = False) -> FloatArray:
        """Return the Aalen-Johansen cumulative incidence of one kind of event.

        Without competing events, it is one minus the Kaplan-Meier estimate.
        """
        hazard = (self.events + self.competing_events) / self.at_risk
        event_free = np.append(1.0, (1 - hazard).cumprod()[:-1])
        events = self.competing_events if competing else self.events
        return np.asarray((event_free * events / self.at_risk).cumsum())
