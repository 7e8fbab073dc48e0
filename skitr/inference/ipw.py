"""Inverse probability weighted (IPW) estimators of a rule's value."""

import numpy as np

from skitr.data.policy import Policy, get_recommended_arms
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from skitr.inference.post_stratification import post_stratify_influence
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.utils.types import FloatArray, IntArray


def estimate_hajek_value(nuisance: NuisanceEstimates, recommended: Policy) -> Estimate:
    """Return the Hájek estimate: the weighted mean outcome of the concordant rows."""
    data, weights = nuisance.data, nuisance.compute_ipw_weights(recommended)
    check_has_concordant_rows(weights)
    value = float(np.sum(weights * data.outcome) / weights.sum())
    influence = weights * (data.outcome - value) / weights.mean()
    influence = post_stratify_influence(influence, data)
    distribution = ReferenceDistribution.from_data(
        data, get_recommended_arms(recommended)
    )
    return Estimate(value, influence[None], data.groups, distribution, data.tolerance)


def check_has_concordant_rows(weights: FloatArray) -> None:
    """Raise NoFollowersError if all of a rule's inverse probability weights are 0."""
    if not weights.any():
        raise NoFollowersError(
            f"None of the {len(weights):,} subjects received the arm that the rule "
            "recommends for them, so its value cannot be estimated. Check that X and "
            "y describe the same subjects, or evaluate on more of them."
        )


def compute_centered_ipw_score(
    nuisance: NuisanceEstimates,
    recommended: IntArray,
    center: float,
    min_benefit: FloatArray | None = None,
    scale: float = 1.0,
) -> float:
    """Return center + mean(weight * (outcome - center)), negated if lower is better.

    Unlike the Hájek estimate, it is defined on any set of rows. It is net of
    `min_benefit`, which is that of each row's recommended arm. `scale` comes from
    `compute_score_scale`.
    """
    data = nuisance.data
    terms = nuisance.compute_ipw_weights(recommended) * (data.outcome - center)
    if min_benefit is not None:
        terms -= data.sign * apply_sample_weights(min_benefit, data)
    return data.sign * (center + scale * float(terms.mean()))


class NoFollowersError(ValueError):
    """No subject received the arm that the rule recommends for them.

    Without concordant subjects, the Hájek estimate of the rule's value is 0/0.

    Examples
    --------
    >>> from skitr import NoFollowersError, evaluate_rule, make_target
    >>> y = make_target([1, 0], ["a", "b"], propensity="randomized")
    >>> try:
    ...     evaluate_rule(lambda X: ["b", "a"], [[0], [1]], y)
    ... except NoFollowersError:
    ...     print("no value")
    no value
    """
