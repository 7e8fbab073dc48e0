"""Simulated cohorts with multiple outcomes and known conditional means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from skitr.utils.messages import check_count
from skitr.utils.types import Seed


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedCohort:
    """Simulated covariates and outcomes, with each subject's true expected outcomes.

    Attributes
    ----------
    X : DataFrame of shape (n_samples, n_features)
        The covariates.
    Y : DataFrame of shape (n_samples, n_outcomes)
        The outcomes; higher is better.
    means : DataFrame of shape (n_samples, n_outcomes)
        The true conditional means of `Y` given `X`.
    feature_groups : dict of str to list of str
        Groups of related covariates, for ``variable_importance(features=...)``.

    Examples
    --------
    >>> from skitr.datasets import make_six_outcomes
    >>> round(make_six_outcomes(100_000).best_r2([0, 0, 0, 1, 1, 1]), 2)
    0.78
    """

    X: pd.DataFrame
    Y: pd.DataFrame
    means: pd.DataFrame
    feature_groups: dict[str, list[str]]

    def best_r2(self, weights: Any) -> float:
        """Return the R² of the true means, for a weighted sum of the raw outcomes."""
        observed = self.Y.to_numpy() @ weights
        residuals = observed - self.means.to_numpy() @ weights
        return float(1 - np.mean(residuals**2) / observed.var())

    def __repr__(self) -> str:
        return (
            f"<SimulatedCohort: {len(self.X):,} subjects, {self.X.shape[1]} "
            f"covariates, {self.Y.shape[1]} outcomes>"
        )


def make_six_outcomes(
    n_samples: int = 500, *, random_state: Seed = 0
) -> SimulatedCohort:
    """Simulate three pure-noise outcomes and three that depend on the covariates.

    x1 to x6 are uniform on (0, 4). y1 to y3 have mean 0, and for j = 4, 5, 6 the mean
    of yj is ``x1 + 2 * x2 + 4 * x3 + 2 * xj``. Each has independent normal noise of
    variance 25. This is the example of Benkeser, "Optimally Combining Outcomes to
    Improve Prediction" (2016).

    The oracle R² is 4/7 = 0.571 for each of y4 to y6, 0.517 for the sum of all six
    standardized, and 268/343 = 0.781 at the weights (0, 0, 0, 1/3, 1/3, 1/3).

    Parameters
    ----------
    n_samples : int, default=500
        The number of subjects.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    cohort : SimulatedCohort
        With `X`, `Y` and the true `means`.

    Examples
    --------
    >>> from skitr.datasets import make_six_outcomes
    >>> make_six_outcomes()
    <SimulatedCohort: 500 subjects, 6 covariates, 6 outcomes>
    """
    check_count("n_samples", n_samples, 2)
    rng = check_random_state(random_state)
    x = rng.uniform(0, 4, (n_samples, 6))
    informative = (x[:, :3] @ [1, 2, 4])[:, None] + 2 * x[:, 3:]
    X = pd.DataFrame(x, columns=[f"x{j}" for j in range(1, 7)])
    values = np.hstack([np.zeros((n_samples, 3)), informative])
    means = pd.DataFrame(values, columns=[f"y{j}" for j in range(1, 7)])
    groups = {"shared": ["x1", "x2", "x3"], "specific": ["x4", "x5", "x6"]}
    return SimulatedCohort(X, means + rng.normal(0, 5, means.shape), means, groups)


def make_birth_cohort(
    n_samples: int = 2166, *, random_state: Seed = 0
) -> SimulatedCohort:
    """Simulate early-childhood measurements and three test scores at age 11.

    It has the structure of the Cebu Longitudinal Health and Nutrition Survey, but all
    values are simulated, and support no conclusion about real children.

    The 31 covariates are numeric, have no missing values, and form nine
    `feature_groups`, correlated through latent household wealth. The scores
    ``english``, ``math`` and ``cebuano`` depend only on sex, parental education, health
    care use and height at 24 months. The oracle R² is approximately 0.25.

    Parameters
    ----------
    n_samples : int, default=2166
        The number of children.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    cohort : SimulatedCohort
        With `X`, `Y`, the true `means` and `feature_groups`.

    Examples
    --------
    >>> from skitr.datasets import make_birth_cohort
    >>> make_birth_cohort()
    <SimulatedCohort: 2,166 subjects, 31 covariates, 3 outcomes>
    """
    check_count("n_samples", n_samples, 2)
    rng = check_random_state(random_state)
    grouped = _draw_covariates(n_samples, rng)
    X = pd.DataFrame({k: v for group in grouped.values() for k, v in group.items()})
    X = X.astype(float).round(2)

    education = 0.07 * X["mother_education"] + 0.05 * X["father_education"] - 0.9
    common = education + 0.08 * X["health_care_use"] + 0.06 * X["height_for_age_24"]
    sex = X["female"] - 0.5
    signals = {
        "english": 1.0 * common + 0.40 * sex,
        "math": 0.9 * common + 0.25 * sex,
        "cebuano": 0.6 * common + 0.45 * sex,
    }
    intercepts, scales = np.array([28, 31, 14]), np.array([10, 11, 5.5])
    means = intercepts + scales * pd.DataFrame(signals)
    shared_noise = rng.normal(0, 0.7, (n_samples, 1))
    noise = scales * (shared_noise + rng.normal(0, 0.5, means.shape))
    groups = {name: list(group) for name, group in grouped.items()}
    return SimulatedCohort(X, means + noise, means, groups)


def _draw_covariates(n: int, rng: np.random.RandomState) -> dict[str, dict[str, Any]]:
    wealth = rng.normal(size=n)

    def draw_correlated(source: Any, correlation: float) -> Any:
        return correlation * source + rng.normal(0, np.sqrt(1 - correlation**2), n)

    parity = rng.poisson(2.2 * np.exp(-0.15 * wealth))
    first_birth_age = 21.5 + 3 * draw_correlated(wealth, 0.3)
    mother_age = first_birth_age + 2.2 * parity
    education, height = draw_correlated(wealth, 0.6), draw_correlated(wealth, 0.2)
    gestation = draw_correlated(wealth, 0.05)
    growth, height_z = {}, draw_correlated(0.8 * gestation + 0.6 * height, 0.4)
    for month in (0, 6, 12, 18, 24):
        growth[f"height_for_age_{month}"] = height_z - 0.3 - month / 12
        weight_z = draw_correlated(height_z, 0.7)
        growth[f"weight_for_age_{month}"] = weight_z - 0.6 - month / 22
        height_z = draw_correlated(height_z + 0.15 * wealth, 0.8)
    return {
        "sex": {"female": rng.uniform(size=n) < 0.48},
        "gestation": {"gestational_age": 39 + 2 * gestation},
        "smoking": {"mother_smoked": draw_correlated(wealth, -0.2) > 1.1},
        "wealth": {
            "assets": draw_correlated(wealth, 0.8),
            "log_income": 5.3 + draw_correlated(wealth, 0.6),
        },
        "sanitation": {
            "sanitation": draw_correlated(wealth, 0.5),
            "clean_water": draw_correlated(wealth, 0.3) > -0.8,
        },
        "health care": {
            "health_care_access": draw_correlated(wealth, 0.3),
            "health_care_use": draw_correlated(wealth, 0.4),
        },
        "household": {
            "children_per_adult": (1 + parity) / (2 + rng.poisson(0.7, n)),
            "dependency_ratio": (1 + parity + rng.poisson(0.3, n)) / 2,
            "crowding": np.exp(0.8 + 0.4 * draw_correlated(wealth, -0.4)),
            "urban_score": 30 + 12 * draw_correlated(wealth, 0.4),
        },
        "parents": {
            "mother_education": np.clip(np.round(7.5 + 3.7 * education), 0, 18),
            "father_education": np.clip(
                np.round(7.5 + 4 * draw_correlated(education, 0.6)), 0, 18
            ),
            "mother_age": mother_age + rng.uniform(0, 2, n),
            "father_age": mother_age + rng.normal(3, 4, n),
            "mother_age_first_birth": first_birth_age,
            "mother_parity": parity,
            "mother_height": 150.5 + 5 * height,
            "mother_married": rng.uniform(size=n) < 0.95,
        },
        "growth": growth,
    }
