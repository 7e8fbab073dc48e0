"""Tree hyperparameters, and the inputs that compiled functions share for one tree."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skitr.utils.types import BoolArray, FloatArray, IntArray

MUTING_PRESETS = ("aggressive", "moderate")
_BOOTSTRAP_FRACTION = 0.9
_MIN_EMBEDDED_TREES = 10


class TreeSettings(NamedTuple):
    """Hyperparameters of one tree. Sample counts include bootstrap duplicates."""

    n_bootstrap_samples: int
    min_samples_split: int
    max_combined: int
    muting_rate: float
    n_protected_at_root: int
    n_fallback_columns: int
    n_embedded_trees: int
    embedded_min_samples_split: int


def compute_settings(
    n_rows: int, n_columns: int, max_combined: int, muting: str | float
) -> TreeSettings:
    """Return the settings for a training set of this shape."""
    n_embedded = 50 - 100 / math.pi * math.atan((n_columns - 500) / 100)
    return TreeSettings(
        n_bootstrap_samples=max(1, int(_BOOTSTRAP_FRACTION * n_rows)),
        min_samples_split=max(2, int(math.log(n_rows))),
        max_combined=min(int(max_combined), n_columns),
        muting_rate=_compute_muting_rate(n_rows, n_columns, muting),
        n_protected_at_root=int(math.log(n_columns)),
        n_fallback_columns=max(1, n_columns // 3),
        n_embedded_trees=max(_MIN_EMBEDDED_TREES, int(n_embedded)),
        embedded_min_samples_split=max(2, int(math.cbrt(n_rows + 0.5))),
    )


def _compute_muting_rate(n_rows: int, n_columns: int, muting: str | float) -> float:
    """Return the rate that leaves `target_columns` in nodes of `target_rows` rows."""
    if not isinstance(muting, str):
        return float(muting)
    if muting == "aggressive":
        target_columns, target_rows = max(1.0, math.log(n_columns)), 50
    else:
        target_columns, target_rows = math.sqrt(n_columns), 25
    depth = math.log2(n_rows / target_rows)
    rate = 1 - math.pow(target_columns / n_columns, 1 / max(depth, 1))
    # Below depth 1, taper the rate to 0; the unadjusted formula would approach 1.
    return rate * min(max(depth, 0), 1)


class TreeContext(NamedTuple):
    """The distinct rows of one bootstrap sample, the settings and the RNG state."""

    values: FloatArray
    ranks: NDArray[np.float32]
    outcome: FloatArray
    # The multiplicity of each row in the bootstrap sample.
    counts: FloatArray
    # Rows with the same code are held out together.
    unit_codes: IntArray
    is_binary: BoolArray
    settings: TreeSettings
    rng: NDArray[np.uint64]
