"""Conversion between a rule's value and its value net of the minimum benefits."""

from skitr.data.policy import Policy, apply_policy
from skitr.data.study_data import StudyData
from skitr.inference.estimate import Estimate


def subtract_min_benefit(
    estimate: Estimate, data: StudyData, recommended: Policy, factor: float
) -> Estimate:
    """Subtract `factor` times the mean `min_benefit` of the recommended arms.

    That is known for every row, so it needs no inverse probability weights.
    """
    if (amounts := data.min_benefit) is None:
        return estimate
    scores = factor * apply_policy(amounts, recommended)
    return estimate - Estimate.from_scores(scores, data, estimate.distribution)
