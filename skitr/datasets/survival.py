"""A simulated trial with a right-censored time to an event."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import gamma, gammainc
from sklearn.utils import check_random_state

from skitr.data.outcomes.survival import SurvivalOutcome
from skitr.data.target import make_target
from skitr.datasets.simulated_trial import SimulatedTrial
from skitr.utils.messages import check_count, validate_number
from skitr.utils.types import FloatArray, Seed

_ARMS = ["control", "drug"]
# Each cause's cumulative hazard is its rate times (days / _SCALE) ** _SHAPE.
_SCALE, _SHAPE = 1000.0, 1.3


def make_survival_trial(
    n_samples: int = 1000,
    *,
    horizon: float = 730,
    estimand: Literal["rmst", "survival_probability"] = "rmst",
    censoring_rate: float = 0.3,
    informative_censoring: bool = False,
    competing_events: bool = False,
    heterogeneous: bool = True,
    random_state: Seed = 0,
) -> SimulatedTrial:
    """Simulate a two-arm trial whose outcome is a censored time to an event.

    Event times are Weibull, in days, with a hazard that rises with ``age`` and
    ``stage``. The arm ``drug`` lowers the hazard where ``biomarker`` exceeds -0.4
    (about two thirds of subjects), and otherwise raises it. ``sex`` and ``bmi`` have
    no effect. Follow-up ends at twice the horizon.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of subjects.
    horizon : float, default=730
        In days, from 30 to 3650.
    estimand : {"rmst", "survival_probability"}, default="rmst"
        As in `SurvivalOutcome`.
    censoring_rate : float, default=0.3
        The expected share of subjects censored before the horizon, from 0 to 0.8.
    informative_censoring : bool, default=False
        Whether dropout depends on the arm, ``age`` and ``stage``, which biases
        Kaplan-Meier. It is independent of the event time given these.
    competing_events : bool, default=False
        Whether there is a competing event, whose hazard rises with ``age``.
    heterogeneous : bool, default=True
        If False, the hazard ratio is 0.75 for everyone, so personalizing cannot help.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    trial : SimulatedTrial
        `arm_means` holds the estimand in closed form. `frame` has the columns
        ``days``, ``event`` and, if requested, ``competing_event``.

    Examples
    --------
    >>> from skitr.datasets import make_survival_trial
    >>> trial = make_survival_trial()
    >>> trial
    <SimulatedTrial: 1,000 subjects, 5 covariates, 2 arms>
    >>> round(trial.regret(lambda X: ["drug"] * len(X)))
    25
    """
    check_count("n_samples", n_samples, 20)
    horizon = validate_number("horizon", horizon, 30, 3650)
    censoring_rate = validate_number("censoring_rate", censoring_rate, 0, 0.8)
    rng = check_random_state(random_state)
    X = _draw_covariates(n_samples, rng)
    arm = rng.permutation(n_samples) % len(_ARMS)

    age, stage = (X["age"].to_numpy() - 62) / 10, X["stage"].to_numpy() - 2
    risk = 0.4 * age + 0.6 * stage
    log_hazard_ratio = np.full(n_samples, np.log(0.75))
    if heterogeneous:
        log_hazard_ratio = -0.9 * np.tanh(X["biomarker"].to_numpy() + 0.4)
    event_rates = np.exp(np.column_stack([risk, risk + log_hazard_ratio]))
    total_rates = event_rates + competing_events * 0.3 * np.exp(0.6 * age)[:, None]
    event_shares = event_rates / total_rates

    received = np.arange(n_samples), arm
    scales = _SCALE * total_rates ** (-1 / _SHAPE)
    time = scales[received] * rng.weibull(_SHAPE, n_samples)
    is_event = rng.uniform(size=n_samples) < event_shares[received]
    dropout_rates = np.exp(informative_censoring * (risk + 0.5 * arm))
    dropout = _draw_dropout(
        dropout_rates, np.minimum(time, horizon), censoring_rate, rng
    )
    end = np.minimum(dropout, 2 * horizon)

    frame = X.assign(
        arm=np.array(_ARMS)[arm],
        days=np.minimum(time, end),
        event=(time <= end) & is_event,
    )
    if competing_events:
        frame["competing_event"] = (time <= end) & ~is_event
    outcome = SurvivalOutcome(
        frame["days"],
        frame["event"],
        horizon=horizon,
        estimand=estimand,
        competing_event=frame.get("competing_event"),
    )
    y = make_target(outcome, frame["arm"], propensity="randomized")
    means = _compute_arm_means(scales, event_shares, horizon, estimand)
    return SimulatedTrial(X, y, frame, pd.DataFrame(means, columns=_ARMS))


def _draw_covariates(n: int, rng: np.random.RandomState) -> pd.DataFrame:
    columns = {
        "age": np.clip(rng.normal(62, 10, n), 35, 90).round().astype(int),
        "sex": rng.choice(["female", "male"], n),
        "stage": rng.choice([1, 2, 3], n, p=[0.3, 0.4, 0.3]),
        "biomarker": rng.normal(size=n).round(2),
        "bmi": rng.normal(27, 4, n).round(1),
    }
    return pd.DataFrame(columns)


def _draw_dropout(
    rates: FloatArray, exposure: FloatArray, share: float, rng: np.random.RandomState
) -> Any:
    """Draw exponential times, scaled so that `share` of them precede `exposure`."""
    if not share:
        return np.inf
    hazards = rates * exposure
    factor = brentq(lambda c: -np.expm1(-c * hazards).mean() - share, 0, 1e3)
    return rng.exponential(1 / (factor * rates))


def _compute_arm_means(
    scales: FloatArray, event_shares: FloatArray, horizon: float, estimand: str
) -> Any:
    """Return the estimand; the event's incidence is its share of that of any event."""
    hazard = (horizon / scales) ** _SHAPE
    if estimand == "survival_probability":
        return 1 + event_shares * np.expm1(-hazard)
    event_free_time = scales * gamma(1 + 1 / _SHAPE) * gammainc(1 / _SHAPE, hazard)
    return horizon - event_shares * (horizon - event_free_time)
