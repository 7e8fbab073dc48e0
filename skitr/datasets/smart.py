"""A two-stage sequentially randomized trial (SMART) with a delayed effect."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from skitr.data.recommendations import predict_stage_labels
from skitr.data.stage_design import Stage, extract_history, is_arm_available
from skitr.data.stage_target import make_stage_target
from skitr.utils.labels import find_label_indices
from skitr.utils.messages import check_count, format_rows, format_values
from skitr.utils.types import Labels, Seed, Target

# By first arm, the second arm other than "combine" that non-responders can receive.
_ALTERNATIVE_ARM = {"drug": "raise dose", "therapy": "switch"}
_RESPONSE_RATE = {"drug": 0.45, "therapy": 0.35}
_AVAILABILITY: dict[str, dict[str, Any]] = {
    "continue": {"responded": True},
    "combine": {"responded": False},
    "raise dose": {"responded": False, "first_arm": "drug"},
    "switch": {"responded": False, "first_arm": "therapy"},
}


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedSMART:
    """A simulated two-stage trial, with potential outcomes under any regime.

    To evaluate a regime against the ground truth, fit it on one trial and call
    `true_value` or `share_of_gain` on a large one drawn with another seed.

    Attributes
    ----------
    X : DataFrame
        The wide table: both stages' covariates, arms and outcomes.
    y : target of shape (n_samples,)
        From ``make_stage_target(X, stages, propensity="randomized")``.
    stages : list of Stage
        The design.

    Examples
    --------
    >>> from skitr.datasets import make_smart
    >>> population = make_smart(50_000)
    >>> round(population.optimal_value, 1), round(population.best_fixed_value, 1)
    (1.6, 0.9)
    """

    X: pd.DataFrame
    y: Target
    stages: list[Stage]
    _latent: pd.DataFrame

    @cached_property
    def optimal_value(self) -> float:
        """The mean total outcome of these subjects under `optimal_rule`."""
        return self.true_value(self.optimal_rule)

    @cached_property
    def best_fixed_value(self) -> float:
        """The mean total outcome under the best of the four fixed sequences."""
        return max(
            self.true_value(lambda _, stage, arms=(first, second): arms[stage - 1])
            for first, other in _ALTERNATIVE_ARM.items()
            for second in ("combine", other)
        )

    @staticmethod
    def optimal_rule(history: pd.DataFrame, stage: int) -> Labels:
        """Return each subject's optimal arm at stage 1 or 2."""
        if stage == 2:
            other = history["first_arm"].astype(str).map(_ALTERNATIVE_ARM)
            rescue = np.where(_compute_combine_effect(history) > 0, "combine", other)
            return np.where(history["responded"], "continue", rescue)
        q_values = []
        for arm, rate in _RESPONSE_RATE.items():
            state = history.assign(first_arm=arm, adherence=0.0)
            # E[max(0, c + 2u)], for u uniform on (-1, 1).
            rescue_gain = (_compute_combine_effect(state) + 2) ** 2 / 8
            first_gain = _compute_stage_1_mean(state) + _compute_delayed_effect(state)
            q_values.append(first_gain + rate + (1 - rate) * rescue_gain)
        return np.where(q_values[0] >= q_values[1], "drug", "therapy")

    def true_value(self, rule: Any) -> float:
        """Return the mean total potential outcome of these subjects under a regime.

        Parameters
        ----------
        rule : fitted MultiStageRule, or a function of (history, stage)
            As for `evaluate_rule`.

        Returns
        -------
        value : float
            Excludes the outcome noise.
        """
        X = _simulate_stage_1(self.X, self._latent, self._predict_arms(rule, self.X, 0))
        X["second_arm"] = self._predict_arms(rule, X, 1)
        return float(np.mean(_compute_stage_1_mean(X) + _compute_stage_2_mean(X)))

    def share_of_gain(self, rule: Any) -> float:
        """Return a regime's gain over `best_fixed_value`, relative to the maximum."""
        max_gain = self.optimal_value - self.best_fixed_value
        return (self.true_value(rule) - self.best_fixed_value) / max_gain

    def _predict_arms(self, rule: Any, X: pd.DataFrame, stage: int) -> Labels:
        design = self.y["design"][0]
        history = extract_history(design, X, stage)
        labels = predict_stage_labels(rule, X, history.table, design, stage)
        if stage:
            labels = np.where(X["responded"], "continue", labels)
        arm = find_label_indices(design[stage].arms, labels)
        if (invalid := ~is_arm_available(history.available_arms_masks[-1], arm)).any():
            raise ValueError(
                f"At stage {stage + 1}, the rule recommends an arm that is not "
                f"available in {format_rows(invalid)}: "
                f"{format_values(labels[invalid][:1])}."
            )
        return labels

    def __repr__(self) -> str:
        return f"<SimulatedSMART: {len(self.X):,} subjects, 2 stages>"


def make_smart(
    n_samples: int = 1000, *, n_noise: int = 0, random_state: Seed = 0
) -> SimulatedSMART:
    """Simulate a two-stage trial in which the first arm has a delayed effect.

    Subjects are randomized to "drug" or "therapy", to which 45% and 35% respond.
    Responders "continue". The others are randomized again, to "combine" or else to
    "raise dose" (after the drug) or "switch" (after therapy). `severity`, `anxiety`
    and, at stage 2, `adherence` are uniform on (-1, 1). With T = 1 for therapy,
    C = 1 for "combine" and standard normal noise on each outcome::

        early_gain = -severity / 2 + (1 - T) (0.3 + 0.8 anxiety)
        late_gain = responded + T (0.4 + 2 severity) + C (2 adherence + 0.3 - 0.6 T)

    A myopic rule, fitted on `early_gain` alone, omits therapy's effect in severe cases.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of subjects, at least 40.
    n_noise : int, default=0
        The number of noise covariates to add at stage 1. Other columns are unchanged.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    trial : SimulatedSMART
        With `X`, `y`, `stages` and the true values.

    Examples
    --------
    >>> from skitr.datasets import make_smart
    >>> trial = make_smart()
    >>> trial.X.columns.tolist()
    ['severity', 'anxiety', 'first_arm', 'early_gain', 'responded', 'adherence',
     'second_arm', 'late_gain']
    """
    check_count("n_samples", n_samples, 40)
    check_count("n_noise", n_noise, 0)
    rng = check_random_state(random_state)
    X, latent = _simulate_trial(n_samples, rng)
    # A small sample may lack one of the six treatment sequences.
    while len(X[["first_arm", "second_arm"]].drop_duplicates()) < 6:
        X, latent = _simulate_trial(n_samples, rng)
    names = [f"noise{j + 1}" for j in range(n_noise)]
    noise = pd.DataFrame(rng.uniform(-1, 1, (n_samples, n_noise)), columns=names)
    X = pd.concat([X.iloc[:, :2], noise, X.iloc[:, 2:]], axis=1)
    baseline = ["severity", "anxiety", *names]
    stages = [
        Stage("first_arm", covariates=baseline, outcome="early_gain"),
        Stage(
            "second_arm",
            covariates=["responded", "adherence"],
            outcome="late_gain",
            available=deepcopy(_AVAILABILITY),
        ),
    ]
    y = make_stage_target(X, stages, propensity="randomized")
    return SimulatedSMART(X, y, stages, latent)


def _simulate_trial(
    n: int, rng: np.random.RandomState
) -> tuple[pd.DataFrame, pd.DataFrame]:
    severity, anxiety, adherence = rng.uniform(-1, 1, (3, n))
    latent = pd.DataFrame({"noise": rng.normal(size=n), "adherence": adherence})
    latent["response_quantile"] = rng.uniform(size=n)
    baseline = pd.DataFrame({"severity": severity, "anxiety": anxiety})
    X = _simulate_stage_1(baseline, latent, rng.choice(list(_RESPONSE_RATE), n))
    other = X["first_arm"].map(_ALTERNATIVE_ARM)
    rescue = np.where(rng.uniform(size=n) < 0.5, "combine", other)
    X["second_arm"] = np.where(X["responded"], "continue", rescue)
    X["late_gain"] = _compute_stage_2_mean(X) + rng.normal(size=n)
    return X, latent


def _simulate_stage_1(
    X: pd.DataFrame, latent: pd.DataFrame, arm: Labels
) -> pd.DataFrame:
    """Return each subject's potential history under the first arm `arm`."""
    X = X.assign(first_arm=arm)
    return X.assign(
        early_gain=_compute_stage_1_mean(X) + latent["noise"],
        responded=latent["response_quantile"] < X["first_arm"].map(_RESPONSE_RATE),
        adherence=latent["adherence"],
    )


def _compute_stage_1_mean(X: pd.DataFrame) -> Any:
    return -X["severity"] / 2 + (X["first_arm"] == "drug") * (0.3 + 0.8 * X["anxiety"])


def _compute_delayed_effect(X: pd.DataFrame) -> Any:
    return (X["first_arm"] == "therapy") * (0.4 + 2 * X["severity"])


def _compute_combine_effect(X: pd.DataFrame) -> Any:
    return 2 * X["adherence"] + 0.3 - 0.6 * (X["first_arm"] == "therapy")


def _compute_stage_2_mean(X: pd.DataFrame) -> Any:
    combine_effect = (X["second_arm"] == "combine") * _compute_combine_effect(X)
    return X["responded"] + _compute_delayed_effect(X) + combine_effect
