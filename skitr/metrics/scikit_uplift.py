"""The Qini coefficient and the AUUC as scikit-uplift estimates and normalizes them."""

import numpy as np

from skitr.data.strata import is_constant_within
from skitr.data.treatment_data import TreatmentData
from skitr.inference.distribution import divide_or_zero
from skitr.metrics.uplift_ranking import Metric
from skitr.utils.types import BoolArray, FloatArray


def compute_normalized_area(
    metric: Metric, data: TreatmentData, scores: FloatArray, reference: int
) -> float:
    """Return the area above the diagonal, over that of a ranking by the outcomes."""
    _check_supported(data)
    treated, success = data.arm != reference, data.outcome == (data.sign > 0)
    # The order of a control failure, control success, treated failure, treated success.
    cells = 2 * treated + success
    counts = np.bincount(cells, minlength=4)
    ideal = [0, -1, 0, 1]
    if metric == "auuc":
        ideal = [2, 1, 0, 3] if counts[1] > counts[2] else [2, 0, 1, 3]
    priorities = scores[:, 1 - reference] - scores[:, reference]
    actual, maximum = (
        _compute_area(metric, each, treated, success)
        for each in (priorities, np.take(ideal, cells))
    )
    return actual / maximum if maximum else 0.0


def _compute_area(
    metric: Metric, priorities: FloatArray, treated: BoolArray, success: BoolArray
) -> float:
    block = np.unique(-priorities, return_inverse=True)[1]
    treated_count, control_count, treated_successes, control_successes = (
        np.append(0.0, np.cumsum(np.bincount(block, mask)))
        for mask in (treated, ~treated, treated & success, ~treated & success)
    )
    uplift = divide_or_zero(treated_successes, treated_count)
    uplift -= divide_or_zero(control_successes, control_count)
    row_count = treated_count + control_count
    curve = uplift * (treated_count if metric == "qini" else row_count)
    return float(np.trapezoid(curve, row_count) - curve[-1] * row_count[-1] / 2)


def _check_supported(data: TreatmentData) -> None:
    is_binary = data.observation is None and np.isin(data.outcome, [0, 1]).all()
    requirements = {
        "2 arms": len(data.arms) == 2,
        "a fully observed outcome of 0 or 1": is_binary,
        "one propensity per arm": is_constant_within(data.arm, data.propensity),
        "equal sample weights": data.normalized_weights is None,
        "no min_benefit": data.min_benefit is None,
    }
    if unmet := [name for name, is_met in requirements.items() if not is_met]:
        raise ValueError(
            f"normalization='scikit-uplift' requires y to have {' and '.join(unmet)}. "
            "Use normalization=None."
        )
