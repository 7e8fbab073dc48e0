"""A weighted average of two posteriors, and the variance of its effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skitr.nuisance.outcome.adaptive.posterior import BATCH_SIZE, Posterior
from skitr.utils.types import FloatArray


@dataclass(frozen=True)
class Mixture:
    """In each arm, `second` has the probability `weights[arm]`, and `first` the rest.

    `second` may be the model of a single arm. Its mean is constant beyond `support`,
    the lower and upper bounds of Z. Its draws extrapolate, and so widen the intervals.
    """

    first: Posterior | Mixture
    second: Posterior | Mixture
    weights: FloatArray
    seed: int
    support: FloatArray | None = None

    def predict(self, Z: FloatArray) -> FloatArray:
        """Return the expected outcome, of shape (n_samples, n_arms)."""
        first = self.first.predict(Z)
        second = self.second.predict(
            Z if self.support is None else Z.clip(*self.support)
        )
        return first + self.weights * (second - first)

    def iter_draws(self, Z: FloatArray) -> Iterator[FloatArray]:
        """Yield draws of the expected outcome, each from one of the components."""
        rng = np.random.default_rng(self.seed)
        pairs = zip(self.first.iter_draws(Z), self.second.iter_draws(Z), strict=False)
        for first, second in pairs:
            yield np.where(rng.random() < self.weights, second, first)


def compute_effect_variance(
    posterior: Posterior | Mixture, Z: FloatArray, reference: int
) -> FloatArray:
    """Return the posterior variance of each arm's outcome minus `reference`'s."""
    variances = []
    for batch in np.split(Z, range(BATCH_SIZE, len(Z), BATCH_SIZE)):
        center = posterior.predict(batch)
        squares, n_draws = np.zeros(center.shape), 0
        for draw in posterior.iter_draws(batch):
            errors = draw - center
            squares += np.square(errors - errors[:, [reference]])
            n_draws += 1
        variances.append(squares / n_draws)
    return np.vstack(variances)
