"""Diagnostics of the inverse probability weights behind a rule's value."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from skitr.data.propensity import compute_effective_sample_size
from skitr.data.study_data import StudyData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.variance import compute_variance_of_mean
from skitr.inference.weighted_mean import apply_sample_weights, linearize_mean
from skitr.utils.types import IntArray


def tabulate_weights(
    data: StudyData, recommended: Mapping[str, IntArray]
) -> pd.DataFrame | None:
    """Summarize each rule's weights; None in a trial without sampling weights.

    Each rule's arm indices have shape (n_repeats, n_samples, ...), and its
    diagnostics are means over the repeats.
    """
    if not data.has_varying_propensity() and data.normalized_weights is None:
        return None
    rows = {
        name: pd.DataFrame([_summarize_weights(data, arms) for arms in repeats]).mean()
        for name, repeats in recommended.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("rule")
    return table.assign(n_followers=table["n_followers"].round().astype(int))


def _summarize_weights(data: StudyData, arms: IntArray) -> dict[str, float]:
    nuisance, is_concordant = NuisanceEstimates(data), data.is_concordant(arms)
    weights = nuisance.compute_ipw_weights(arms)
    terms = linearize_mean(nuisance.apply_weights(is_concordant), data)
    summary = {
        "n_followers": int(np.count_nonzero(weights)),
        "effective_size": compute_effective_sample_size(weights),
        "heaviest": weights.max() / (weights.sum() or 1),
        "represented": weights.mean(),
        "represented_std_error": np.sqrt(compute_variance_of_mean(terms, data.groups)),
    }
    if data.normalized_weights is not None:
        sampled = apply_sample_weights(is_concordant, data)
        summary["sampling_effective_size"] = compute_effective_sample_size(sampled)
    return summary
