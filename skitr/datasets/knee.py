"""A simulated trial of diet and exercise for knee arthritis."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from skitr.data.target import make_target
from skitr.datasets.simulated_trial import SimulatedTrial
from skitr.utils.messages import check_count
from skitr.utils.types import FloatArray, Seed

_ARMS = ["diet", "diet+exercise", "exercise"]
_MISSING_RATES = {"walk_distance": 0.04, "baseline_il6": 0.06, "education": 0.02}


def make_knee_trial(n_samples: int = 343, *, random_state: Seed = 0) -> SimulatedTrial:
    """Simulate a three-arm trial in overweight adults with knee arthritis.

    It has the structure of the IDEA trial (Intensive Diet and Exercise for Arthritis),
    but all values are simulated, and support no conclusion about real patients.

    The arms are ``diet``, ``exercise`` and ``diet+exercise``. The last has the highest
    mean outcome, but ``diet`` is optimal for subjects who weigh over 100 kg or have had
    a heart attack (about a third). The effect of exercise on pain increases with
    ``baseline_pain``.

    The 15 covariates are numeric, string, categorical and boolean, and three have
    missing values. The seven outcomes in `frame` are correlated:

    - higher is better: ``weight_loss`` (kg, the outcome in `y`), ``physical_health``;
    - lower is better: ``pain``, ``disability``, ``stiffness``, ``il6`` (pg/mL, a
      marker of inflammation), ``knee_force`` (N).

    Parameters
    ----------
    n_samples : int, default=343
        The number of subjects.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    trial : SimulatedTrial
        `y` and `arm_means` are for weight loss.

    Examples
    --------
    >>> from skitr.datasets import make_knee_trial
    >>> trial = make_knee_trial()
    >>> trial
    <SimulatedTrial: 343 subjects, 15 covariates, 3 arms>
    >>> trial.arm_means.mean().idxmax()
    'diet+exercise'
    """
    check_count("n_samples", n_samples, 3)
    rng = check_random_state(random_state)
    X = _draw_covariates(n_samples, rng)
    arm = rng.permutation(n_samples) % len(_ARMS)
    means = _compute_arm_means(X)
    weight_loss = means[np.arange(n_samples), arm] + rng.normal(0, 4, n_samples)
    outcomes = _draw_outcomes(X, arm, weight_loss, rng)
    for name, rate in _MISSING_RATES.items():
        X[name] = X[name].mask(rng.uniform(size=n_samples) < rate)

    frame = pd.concat([X.assign(arm=np.array(_ARMS)[arm]), outcomes], axis=1)
    y = make_target(frame["weight_loss"], frame["arm"], propensity="randomized")
    return SimulatedTrial(X, y, frame, pd.DataFrame(means, columns=_ARMS))


def _draw_covariates(n: int, rng: np.random.RandomState) -> pd.DataFrame:
    def draw_normal(mean: Any, std: float) -> Any:
        return mean + rng.normal(0, std, n)

    def draw_bernoulli(probability: Any) -> Any:
        return rng.uniform(size=n) < probability

    age = np.clip(draw_normal(66, 6), 55, 85)
    male = draw_bernoulli(0.28)
    bmi = 27 + 14 * rng.beta(2, 2.2, n)
    weight = bmi * draw_normal(np.where(male, 1.77, 1.63), 0.06) ** 2
    severity = draw_normal(0, 1)
    levels = ["school", "college", "graduate"]
    education = rng.choice(levels, n, p=[0.3, 0.45, 0.25])
    columns = {
        "age": age.astype(int),
        "sex": np.where(male, "male", "female"),
        "education": pd.Categorical(education, levels, ordered=True),
        "smoking": rng.choice(["never", "former", "current"], n, p=[0.55, 0.38, 0.07]),
        "weight": weight,
        "bmi": bmi,
        "waist": draw_normal(45 + 0.65 * weight, 6),
        "heart_attack": draw_bernoulli(0.06 + 0.05 * male),
        "diabetes": draw_bernoulli(0.13 + 0.01 * (bmi - 33)),
        "hypertension": draw_bernoulli(0.6 + 0.01 * (age - 66)),
        "xray_grade": 2 + (draw_normal(severity, 1.5) > 0),
        "baseline_pain": np.clip(draw_normal(6.5 + 2.5 * severity, 1.5), 0, 20),
        "baseline_disability": np.clip(draw_normal(24 + 9 * severity, 6), 0, 68),
        "walk_distance": draw_normal(475 - 25 * severity - 4 * (age - 66), 65),
        "baseline_il6": np.exp(draw_normal(1 + 0.03 * (bmi - 33), 0.45)),
    }
    return pd.DataFrame(columns).round(1)


def _compute_arm_means(X: pd.DataFrame) -> FloatArray:
    is_diet_optimal = (X["weight"] > 100) | X["heart_attack"]
    baseline = 0.05 * (X["weight"] - 93) - 0.08 * (X["age"] - 66) - 1.0 * X["diabetes"]
    diet = np.where(is_diet_optimal, 13.0, 6.5)
    combined = np.where(is_diet_optimal, 7.0, 12.0)
    return np.column_stack([baseline + diet, baseline + combined, baseline + 2])


def _draw_outcomes(
    X: pd.DataFrame, arm: Any, weight_loss: FloatArray, rng: np.random.RandomState
) -> pd.DataFrame:
    def draw_noise(std: float) -> Any:
        return rng.normal(0, std, len(X))

    has_exercise = arm != _ARMS.index("diet")
    exercise_effect = has_exercise * (0.2 + 0.15 * (X["baseline_pain"] - 6.5))
    # This latent factor correlates the symptoms with each other and with weight loss.
    factor = 0.04 * weight_loss + exercise_effect + draw_noise(0.6)
    pain = 2 + 0.6 * X["baseline_pain"] - 2 * factor + draw_noise(1.2)
    disability = 8 + 0.6 * X["baseline_disability"] - 7 * factor + draw_noise(4.5)
    stiffness = 2 + 0.15 * X["baseline_pain"] - 0.9 * factor + draw_noise(1)
    health = 48 - 0.3 * X["baseline_disability"] + 4 * factor + draw_noise(5.5)
    columns = {
        "weight_loss": weight_loss,
        "pain": np.clip(pain, 0, 20),
        "disability": np.clip(disability, 0, 68),
        "stiffness": np.clip(stiffness, 0, 8),
        "physical_health": health,
        "il6": X["baseline_il6"] * np.exp(draw_noise(0.3) - 0.015 * weight_loss),
        "knee_force": 400 + 25 * (X["weight"] - weight_loss) + draw_noise(250),
    }
    return pd.DataFrame(columns).round(1)
