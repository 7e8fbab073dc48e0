"""A Gaussian mixture on which the error of a linear classifier is nonregular."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import check_random_state

from skitr.utils.messages import check_count, validate_number
from skitr.utils.types import IntArray, Seed

_STD = 0.5
_OFFSET = 2.0


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedMixture:
    """Simulated labels, and the exact error of any linear classifier for them.

    Attributes
    ----------
    X : DataFrame of shape (n_samples, 1)
        The covariate ``x``.
    y : ndarray of shape (n_samples,)
        The labels, -1 and 1.
    delta : float
        As given to `make_mixture`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(2000, delta=0.25)
    >>> round(data.true_error(LogisticRegression().fit(data.X, data.y)), 1)
    0.2
    """

    X: pd.DataFrame
    y: IntArray
    delta: float

    @property
    def best_coefficients(self) -> tuple[float, float]:
        """The intercept and coefficient of the population least-squares fit."""
        mean = _OFFSET * self.delta
        slope = mean / (_OFFSET**2 / 2 + _STD**2 - mean**2)
        return -mean * slope, slope

    @property
    def best_error(self) -> float:
        """The error of `best_coefficients`; at ``delta=0`` all rows tie, so 1/2."""
        return float(self.linear_error(*self.best_coefficients))

    def linear_error(self, intercept: Any, slope: Any) -> Any:
        """Return the error of "1 where intercept + slope * x > 0"; arrays broadcast."""
        slope = np.asarray(slope, dtype=np.float64)
        threshold = -np.asarray(intercept) / np.where(slope, slope, 1)
        left, middle, right = (
            special.ndtr((threshold - mean) / _STD) for mean in (-_OFFSET, 0, _OFFSET)
        )
        false_negative_rate = (0.5 - self.delta) * left + (0.5 + self.delta) * right
        return 0.5 + np.sign(slope) * (false_negative_rate - middle) / 2

    def true_error(self, classifier: Any) -> float:
        """Return the error of a `LinearDecision` or scikit-learn linear classifier."""
        if hasattr(classifier, "coefficients"):
            parameters = classifier.intercept, classifier.coefficients
        elif hasattr(classifier, "coef_"):
            parameters = classifier.intercept_, classifier.coef_
        else:
            raise TypeError(
                f"classifier must be a fitted linear classifier; got {classifier!r}. "
                "Score other classifiers on a large sample, such as "
                "make_mixture(1_000_000)."
            )
        return float(self.linear_error(*(np.asarray(p).item() for p in parameters)))

    def __repr__(self) -> str:
        return f"<SimulatedMixture: {len(self.y):,} rows, delta={self.delta:g}>"


def make_mixture(
    n_samples: int = 100, *, delta: float = 0.0, random_state: Seed = 0
) -> SimulatedMixture:
    """Simulate two classes, one Gaussian and one a mixture of two Gaussians.

    The labels -1 and 1 are equally likely. For -1, x is centered on 0. For 1, it is
    centered on 2 with probability ``1/2 + delta``, and otherwise on -2. All standard
    deviations are 1/2. At ``delta=0`` the population's least-squares fit is zero, so
    every row is on the decision boundary, and a fitted classifier's error is random at
    any sample size. The example is from Kosorok, Freeman, Leete and Jiang, "Value
    Function Inference" (2021), who do not specify the standard deviation of class 1.

    Parameters
    ----------
    n_samples : int, default=100
        The number of rows.
    delta : float, default=0.0
        The imbalance between the two components of class 1, from -0.5 to 0.5.
    random_state : int, RandomState or None, default=0
        Seeds the simulation.

    Returns
    -------
    data : SimulatedMixture
        With `X`, `y`, `true_error` and `best_error`.

    Examples
    --------
    >>> from skitr.datasets import make_mixture
    >>> round(make_mixture(delta=0.1).best_error, 4)
    0.3723
    """
    check_count("n_samples", n_samples, 1)
    delta = validate_number("delta", delta, -0.5, 0.5)
    rng = check_random_state(random_state)
    y = 2 * rng.randint(2, size=n_samples) - 1
    sign = np.where(rng.uniform(size=n_samples) < 0.5 - delta, -1, 1)
    x = rng.normal(_OFFSET * sign * (y == 1), _STD)
    return SimulatedMixture(pd.DataFrame({"x": x}), y, delta)
