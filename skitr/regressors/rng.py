"""A random number generator for compiled code, with one state per tree."""

import numpy as np
from numpy.typing import NDArray

from skitr.utils.jit import jit_compile
from skitr.utils.types import IntArray

# Shape (1,): the state of a linear congruential generator with Knuth's constants.
type RngState = NDArray[np.uint64]

_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
_HALF_WORD_BITS = np.uint64(32)


@jit_compile
def draw_integer(rng: RngState, limit: int) -> np.int64:
    """Draw a uniform integer in [0, limit)."""
    rng[0] = rng[0] * _MULTIPLIER + _INCREMENT
    return np.int64(((rng[0] >> _HALF_WORD_BITS) * np.uint64(limit)) >> _HALF_WORD_BITS)


@jit_compile
def shuffle_prefix(rng: RngState, items: IntArray, count: int) -> None:
    """Move `count` random items to the front (partial Fisher-Yates shuffle)."""
    for k in range(count):
        other = k + draw_integer(rng, len(items) - k)
        items[k], items[other] = items[other], items[k]
