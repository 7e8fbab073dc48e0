"""A simulated trial with its true conditional means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.recommendations import predict_arm_indices
from skitr.data.treatment_data import TreatmentData
from skitr.utils.types import Labels, Target


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedTrial:
    """Simulated data, and the true mean of each subject under each arm.

    To evaluate a rule against the ground truth, fit it on one trial and call `regret`
    on a large one drawn with another seed.

    Attributes
    ----------
    X : DataFrame of shape (n_samples, n_features)
        The covariates.
    y : target of shape (n_samples,)
        The main outcome and the treatment, as `fit` takes them.
    frame : DataFrame
        The trial as one table: covariates, ``arm`` and all outcomes.
    arm_means : DataFrame of shape (n_samples, n_arms)
        Each subject's true expected main outcome, a column per arm.
    propensity : DataFrame of shape (n_samples, n_arms), or None
        Each subject's true probability of each arm; None in a randomized trial.

    Examples
    --------
    >>> from skitr.datasets import make_scenario
    >>> population = make_scenario("steps", 100_000)
    >>> round(population.optimal_value, 1)
    0.6
    >>> round(population.regret(lambda X: [1] * len(X)), 1)
    0.4
    """

    X: pd.DataFrame
    y: Target
    frame: pd.DataFrame
    arm_means: pd.DataFrame
    propensity: pd.DataFrame | None = None

    @property
    def optimal_arms(self) -> Labels:
        """Each subject's optimal arm; the first in column order if several tie."""
        rewards = TreatmentData.from_target(self.y).sign * self.arm_means.to_numpy()
        arms: Labels = self.arm_means.columns.to_numpy()[rewards.argmax(axis=1)]
        return arms

    @property
    def optimal_value(self) -> float:
        """The mean outcome of these subjects under `optimal_arms`."""
        return self.true_value(lambda X: self.optimal_arms)

    def true_value(self, rule: Any) -> float:
        """Return the mean outcome of these subjects under a fitted rule or function."""
        arm = predict_arm_indices(rule, self.X, self.arm_means.columns.to_numpy())
        return float(self.arm_means.to_numpy()[np.arange(len(arm)), arm].mean())

    def regret(self, rule: Any) -> float:
        """Return the absolute difference between `optimal_value` and `true_value`."""
        return abs(self.optimal_value - self.true_value(rule))

    def __repr__(self) -> str:
        return (
            f"<SimulatedTrial: {len(self.X):,} subjects, {self.X.shape[1]} covariates, "
            f"{self.arm_means.shape[1]} arms>"
        )
