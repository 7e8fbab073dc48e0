"""Whether a rare arm with poor overlap should borrow the largest arm's surface.

Beyond such an arm's support, its predictions follow the terms that it shares, on little
evidence. They are averaged with a fit of the arm alone, to the extent that the
prognostic score (the largest arm's predicted outcome) fails to predict its outcomes.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from skitr.data.clusters import count_units_per_arm, get_unit_codes
from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.adaptive.responses import (
    OutlierWeights,
    winsorize_deviations,
)
from skitr.utils.types import BoolArray, FloatArray, IntArray

# An arm's size over the largest arm's.
_MAX_RELATIVE_SIZE = 0.5
_MIN_UNITS = 20
_MIN_PROB = 0.01
# The prognostic score's standardized mean difference must exceed the first by the
# second times its standard error, which randomization practically never does.
_MAX_IMBALANCE, _MIN_Z_SCORE = 0.25, 3.0
# The outcome's slope on the prognostic score. Half of the prior is on 0 (unrelated
# arms), a quarter on 1 (a constant effect), and a quarter between them.
_SLOPES = np.linspace(0, 1, 102)
_SLOPE_PRIOR = np.array([2.0, *[0.01] * 100, 1.0])


def iter_separable_arms(
    data: TreatmentData, predict_outcomes: Callable[[], FloatArray]
) -> Iterator[tuple[BoolArray, float]]:
    """Yield the rows of each arm that needs a separate fit, and that fit's weight."""
    if not len(arms := find_rare_arms(data)):
        return
    scores = predict_outcomes()[:, np.bincount(data.arm).argmax()]
    for arm in arms:
        if has_poor_overlap(data, arm, scores):
            rows = data.arm == arm
            prob = estimate_separation_prob(data.take(rows), scores[rows])
            if prob > _MIN_PROB:
                yield rows, prob


def find_rare_arms(data: TreatmentData) -> IntArray:
    """Return the arms that are far smaller than the largest, yet can be fitted."""
    sizes = np.bincount(data.arm, minlength=len(data.arms))
    n_units = count_units_per_arm(len(data.arms), data.arm, data.groups)
    is_rare = (sizes < _MAX_RELATIVE_SIZE * sizes.max()) & (n_units >= _MIN_UNITS)
    return np.flatnonzero(is_rare)


def has_poor_overlap(data: TreatmentData, arm: int, scores: FloatArray) -> bool:
    """Return whether the arm's prognostic `scores` differ from those of all rows."""
    weights, in_arm = data.likelihood_weights, data.arm == arm
    centered = scores - np.average(scores, weights=weights)
    variance = np.average(np.square(centered), weights=weights)
    shares = weights[in_arm] / weights[in_arm].sum()
    units = get_unit_codes(len(data), data.groups)[in_arm]
    relative_error = np.linalg.norm(np.bincount(units, shares))
    threshold = (_MAX_IMBALANCE + _MIN_Z_SCORE * relative_error) * np.sqrt(variance)
    return bool(np.ptp(scores) and abs(shares @ centered[in_arm]) > threshold)


def estimate_separation_prob(data: TreatmentData, scores: FloatArray) -> float:
    """Return the posterior probability that one arm's `data` are unrelated to `scores`.

    The slope's variance is cluster-robust, and holds under that hypothesis.
    """
    deviations = np.abs(data.outcome - np.median(data.outcome))
    weights = OutlierWeights(data.likelihood_weights).compute_weights(
        deviations, winsorize_deviations(deviations), np.ones(len(data))
    )
    scores, outcome = (
        values - np.average(values, weights=weights)
        for values in (scores, data.outcome)
    )
    units = get_unit_codes(len(data), data.groups)
    products = np.bincount(units, weights * scores * outcome)
    errors = products.sum() - _SLOPES * (weights @ np.square(scores))
    variance = products @ products + np.finfo(float).eps
    logits = np.log(_SLOPE_PRIOR) - np.square(errors) / (2 * variance)
    return float(special.softmax(logits)[0])
