"""A simulated observational study with confounding by indication."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import check_random_state

from skitr.data.target import make_target
from skitr.datasets.simulated_trial import SimulatedTrial
from skitr.utils.messages import check_count, validate_number
from skitr.utils.types import Seed

_ARMS = ["drug", "surgery", "usual care"]


def make_observational_study(
    n_samples: int = 1000, *, confounding: float = 1.0, random_state: Seed = 0
) -> SimulatedTrial:
    """Simulate a three-arm observational study with confounding by indication.

    Severity increases the propensity of the drug and of surgery, and decreases the
    outcome. Usual care thus has the highest observed mean and the lowest true mean.

    With ``s = (severity - 5) / 3``, ``a = (age - 60) / 12``, and ``city`` for the
    clinic of that name, the outcome ``recovery`` is
    ``50 - 8 s - 3 a - 4 smoker + effect + N(0, 5²)``:

    ==========  =============  =====================================
    arm         effect         log-odds, times `confounding`
    ==========  =============  =====================================
    usual care  0              0
    drug        2 + 2 a        0.6 s + 0.3 a + 0.4 smoker
    surgery     3 + 4 s - 2 a  s - 0.3 a + 0.5 city - 0.3
    ==========  =============  =====================================

    A multinomial logistic model of the arm and a linear model of each arm's outcome
    are therefore both correctly specified. ``bmi`` is noise.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of subjects, at least 30.
    confounding : float, default=1.0
        From 0, a randomized trial, to 5. Overlap is poor above about 1.5.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    study : SimulatedTrial
        `y` contains the true propensities, and `propensity` has them for every arm.

    Examples
    --------
    >>> from skitr.datasets import make_observational_study
    >>> study = make_observational_study()
    >>> study.frame.groupby("arm")["recovery"].mean().idxmax()
    'usual care'
    >>> study.arm_means.mean().idxmin()
    'usual care'
    """
    check_count("n_samples", n_samples, 30)
    confounding = validate_number("confounding", confounding, 0, 5)
    rng, n = check_random_state(random_state), n_samples
    columns = {
        "age": rng.randint(40, 81, n),
        "severity": rng.uniform(0, 10, n).round(1),
        "smoker": rng.uniform(size=n) < 0.3,
        "clinic": rng.choice(["city", "rural", "suburb"], n),
        "bmi": rng.normal(27, 4, n).round(1),
    }
    X = pd.DataFrame(columns)
    s, a = (X["severity"].to_numpy() - 5) / 3, (X["age"].to_numpy() - 60) / 12
    smoker, city = X["smoker"].to_numpy(), (X["clinic"] == "city").to_numpy()
    drug = 0.6 * s + 0.3 * a + 0.4 * smoker
    surgery = s - 0.3 * a + 0.5 * city - 0.3
    log_odds = confounding * np.column_stack([drug, surgery, np.zeros(n)])
    arm = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=1)

    effects = np.column_stack([2 + 2 * a, 3 + 4 * s - 2 * a, np.zeros(n)])
    means = (50 - 8 * s - 3 * a - 4 * smoker)[:, None] + effects
    recovery = means[np.arange(n), arm] + rng.normal(0, 5, n)
    frame = X.assign(arm=np.array(_ARMS)[arm], recovery=recovery)
    propensity = pd.DataFrame(special.softmax(log_odds, axis=1), columns=_ARMS)
    y = make_target(frame["recovery"], frame["arm"], propensity=propensity)
    return SimulatedTrial(X, y, frame, pd.DataFrame(means, columns=_ARMS), propensity)
