"""Three-arm trials with closed-form CATE functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from skitr.data.target import make_target
from skitr.datasets.simulated_trial import SimulatedTrial
from skitr.utils.messages import check_choice, check_count
from skitr.utils.types import FloatArray, Seed

# The effects of arms 0, 1 and 2, given x1 and x2.
type ArmEffects = tuple[Any, Any, Any]
type EffectFunction = Callable[[FloatArray, FloatArray], ArmEffects]


def _compute_circle_effects(x1: FloatArray, x2: FloatArray) -> ArmEffects:
    squared_radius = x1**2 + x2**2
    return 0, (3 - squared_radius) * (squared_radius - 1), 1 - squared_radius


def _compute_step_effects(x1: FloatArray, x2: FloatArray) -> ArmEffects:
    threshold = np.ceil(x1)
    return 0, np.where(x2 <= threshold, 1, -1), np.where(x2 <= threshold - 2, 1, -1)


def _compute_parabola_effects(x1: FloatArray, x2: FloatArray) -> ArmEffects:
    offset = x2 - x1**2
    return 0, -offset * (offset + 2), offset


_SCENARIOS: dict[str, EffectFunction] = {
    "circles": _compute_circle_effects,
    "steps": _compute_step_effects,
    "lines": lambda x1, x2: (0, 1 - (x1 + x2) ** 2, x1 + x2 - 1),
    "parabolas": _compute_parabola_effects,
}
_NULLS: dict[str, EffectFunction] = {
    "equal": lambda x1, x2: (0, 0, 0),
    "one_best": lambda x1, x2: (0, 0.5, 0),
    "two_tied": lambda x1, x2: (-1.5, 0, 0),
    "responders": lambda x1, x2: (0, 2 * (x1 > 0), 0),
    "subgroup_ties": lambda x1, x2: (-2 * (x1 > 0), 0, -2 * (x1 <= 0)),
}
SCENARIOS = tuple(_SCENARIOS)
NULLS = tuple(_NULLS)


def make_scenario(
    name: str, n_samples: int = 400, *, n_noise: int = 0, random_state: Seed = 0
) -> SimulatedTrial:
    """Simulate one of four trials in which the optimal arm depends on the covariates.

    The covariates are uniform on (-2, 2), the arms 0, 1 and 2 are equally likely,
    and the outcome is ``x1 + x2 + effect + N(0, 1)``. Arm 0 has no effect. These are
    the scenarios of Kosorok, Freeman, Leete and Jiang, "Value Function Inference"
    (2021). With ``r = x1**2 + x2**2``, ``s = x1 + x2`` and ``q = x2 - x1**2``:

    =========  ========================  ============================  ==========
    name       effect of arm 1           effect of arm 2               best value
    =========  ========================  ============================  ==========
    circles    (3 - r)(r - 1)            1 - r                         0.3600
    steps      1 if x2 <= ceil(x1), -1   1 if x2 <= ceil(x1) - 2, -1   0.6250
    lines      1 - s**2                  s - 1                         0.5833
    parabolas  -q(q + 2)                 q                             0.4764
    =========  ========================  ============================  ==========

    Parameters
    ----------
    name : {"circles", "steps", "lines", "parabolas"}
        The scenario. `SCENARIOS` lists them.
    n_samples : int, default=400
        The number of subjects.
    n_noise : int, default=0
        The number of noise covariates to add to x1, x2 and x3, which is also noise.
        The other columns do not depend on `n_noise`.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    trial : SimulatedTrial
        With `X`, `y` and the true `arm_means`.

    Examples
    --------
    >>> from skitr.datasets import make_scenario
    >>> make_scenario("circles", 343, n_noise=12)
    <SimulatedTrial: 343 subjects, 15 covariates, 3 arms>
    """
    check_choice("name", name, _SCENARIOS)
    return _simulate_trial(_SCENARIOS[name], n_samples, n_noise, random_state)


def make_null(
    name: str, n_samples: int = 400, *, n_noise: int = 0, random_state: Seed = 0
) -> SimulatedTrial:
    """Simulate one of five trials in which arm 1 is optimal for every subject.

    The design is that of `make_scenario`. With B = 1 where x1 > 0, the effects of
    the arms are as below. The last two are difficult null cases for a hypothesis test,
    because many different rules have the same value as the best arm.

    =============  =======  =====  ===========
    name           arm 0    arm 1  arm 2
    =============  =======  =====  ===========
    equal          0        0      0
    one_best       0        0.5    0
    two_tied       -1.5     0      0
    responders     0        2B     0
    subgroup_ties  -2B      0      -2(1 - B)
    =============  =======  =====  ===========

    Parameters
    ----------
    name : str
        A row of the table. `NULLS` lists them.
    n_samples : int, default=400
        The number of subjects.
    n_noise : int, default=0
        The number of noise covariates to add to x1, x2 and x3, which is also noise.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    trial : SimulatedTrial
        With `X`, `y` and the true `arm_means`.

    Examples
    --------
    >>> from skitr.datasets import make_null
    >>> make_null("responders").regret(lambda X: [1] * len(X))
    0.0
    """
    check_choice("name", name, _NULLS)
    return _simulate_trial(_NULLS[name], n_samples, n_noise, random_state)


def _simulate_trial(
    compute_effects: EffectFunction, n_samples: int, n_noise: int, random_state: Seed
) -> SimulatedTrial:
    check_count("n_samples", n_samples, 3)
    check_count("n_noise", n_noise, 0)
    rng = check_random_state(random_state)
    arm = rng.randint(3, size=n_samples)
    while len(np.unique(arm)) < 3:
        arm = rng.randint(3, size=n_samples)
    noise = rng.normal(size=n_samples)
    columns = rng.uniform(-2, 2, size=(3 + n_noise, n_samples))
    x1, x2 = columns[:2]
    means = np.column_stack([x1 + x2 + effect for effect in compute_effects(x1, x2)])
    outcome = means[np.arange(n_samples), arm] + noise

    X = pd.DataFrame(columns.T, columns=[f"x{j + 1}" for j in range(len(columns))])
    y = make_target(outcome, arm, propensity="randomized")
    frame = pd.concat([X, pd.DataFrame({"arm": arm, "outcome": outcome})], axis=1)
    return SimulatedTrial(X, y, frame, pd.DataFrame(means))
