"""The Gaussian kernel with a scale per covariate, and its gradient in the scales."""

import numpy as np

from skitr.utils.types import FloatArray


def compute_gaussian_kernel(
    A: FloatArray, B: FloatArray, scales: FloatArray, amplitude: float = 1.0
) -> FloatArray:
    """Return amplitude * exp(-sum(scales * (a - b)**2)), of shape (len(A), len(B))."""
    root_scales = np.sqrt(scales)
    A, B = A * root_scales, B * root_scales
    # Two extra columns let one matrix product compute the whole exponent.
    offset_a = np.log(amplitude) - np.einsum("ij,ij->i", A, A)
    offset_b = -np.einsum("ij,ij->i", B, B)
    left = np.column_stack([2 * A, offset_a, np.ones(len(A))])
    exponent: FloatArray = left @ np.column_stack([B, np.ones(len(B)), offset_b]).T
    # Much lower exponents lead to subnormal numbers, which are 100 times slower.
    np.maximum(exponent, -50, out=exponent)
    return np.exp(exponent, out=exponent)


def compute_scale_gradient(
    A: FloatArray, B: FloatArray, weighted: FloatArray
) -> FloatArray:
    """Return the gradient of sum(W * kernel) in the scales; weighted is W * kernel."""
    squares = weighted.sum(axis=1) @ np.square(A) + weighted.sum(axis=0) @ np.square(B)
    return np.asarray(2 * np.einsum("ij,ij->j", A, weighted @ B) - squares)
