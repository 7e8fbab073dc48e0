"""Inverse link functions, which map a regression surface to the expected outcome."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from skitr.utils.types import FloatArray


@dataclass(frozen=True)
class Link(ABC):
    """The expected outcome is `origin + scale * apply_inverse(surface)`."""

    origin: float
    scale: float

    @abstractmethod
    def apply_inverse(self, surface: FloatArray) -> FloatArray:
        """Return the mean of the normalized outcome."""

    def compute_mean(self, surface: FloatArray) -> FloatArray:
        """Return the expected outcome."""
        return self.origin + self.scale * self.apply_inverse(surface)

    def normalize_outcome(self, outcome: FloatArray) -> FloatArray:
        """Return the outcome on the scale of `apply_inverse`."""
        return (outcome - self.origin) / self.scale


class LogitLink(Link):
    """A mean between two bounds."""

    def apply_inverse(self, surface: FloatArray) -> FloatArray:
        """Return the risk."""
        return np.asarray(special.expit(surface))


class RectifiedLink(Link):
    """A mean with one bound, and additive effects. The surface 0 has the mean 1."""

    def apply_inverse(self, surface: FloatArray) -> FloatArray:
        """Return the surface plus 1, clipped at 0."""
        return np.maximum(1 + surface, 0)

    def compute_derivative(self, surface: FloatArray) -> FloatArray:
        """Return 1, even where the mean is clipped, so that those rows keep weight."""
        return np.ones(len(surface))

    def compute_curvature(self, errors: FloatArray) -> FloatArray:
        """Return 1, since the mean is linear in the surface."""
        return np.ones(len(errors))


@dataclass(frozen=True)
class LogLink(Link):
    """A mean with one bound, and multiplicative effects up to `max_log_mean`."""

    max_log_mean: float

    def apply_inverse(self, surface: FloatArray) -> FloatArray:
        """Return the exponential, continued by its tangent to limit extrapolation."""
        excess = np.maximum(surface - self.max_log_mean, 0)
        return np.asarray(self.compute_derivative(surface) * (1 + excess))

    def compute_derivative(self, surface: FloatArray) -> FloatArray:
        """Return the derivative of `apply_inverse`."""
        return np.asarray(np.exp(np.minimum(surface, self.max_log_mean)))

    def compute_curvature(self, errors: FloatArray) -> FloatArray:
        """Return each row's information over its expectation, from working residuals.

        It is halfway to a gamma model's observed information, which bounds the Newton
        step at 2. Under the expected information, a large outcome's step diverges.
        """
        return np.asarray(1 + np.maximum(errors, -1) / 2)
