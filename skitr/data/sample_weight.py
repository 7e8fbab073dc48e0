"""Sampling weights that arrive as an argument."""

from typing import Any

import numpy as np

from skitr.data.assignment import set_weights
from skitr.data.strata import get_stratum_codes, index_strata, sum_by_cell
from skitr.data.subsets import update_propensities
from skitr.data.target import check_target, is_stage_target, replace_fields
from skitr.data.weight_parsing import check_arms_have_weight, parse_sample_weight
from skitr.utils.labels import factorize_labels
from skitr.utils.types import FloatArray, IntArray, Labels, Target
from skitr.utils.validation import RowAligner, check_same_length


def add_sample_weight(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    is_test_set: bool = False,
    check_counts: bool = True,
) -> Any:
    """Return y with the `sample_weight` argument of `fit` or `score`, if it is given.

    The result is what ``make_target(..., sample_weight=)`` gives for the same rows.
    Only in a test set may all rows of an arm have weight 0. Without `check_counts`, the
    weighted arm counts may contradict declared propensities, as they do with balancing
    weights; that biases a value, but is valid for learning.
    """
    if sample_weight is None:
        return y
    if is_stage_target(check_target(y)):
        raise ValueError("A target from make_stage_target takes no sample_weight.")
    if "sample_weight" in y.dtype.names:
        raise ValueError(
            "sample_weight was given twice: to make_target, and as an argument. The "
            "weights in y apply to every fit and score, so remove the argument."
        )
    RowAligner().check_indexes(X=X, sample_weight=sample_weight)
    weights = parse_sample_weight(sample_weight, RowAligner())
    check_same_length("sample_weight", len(weights), "y", len(y))
    arms, arm = factorize_labels(y["treatment"])
    if not is_test_set:
        check_arms_have_weight(arms, arm, weights)
    y = update_propensities(y)
    fields: dict[str, Any] = {"sample_weight": weights}
    if "assignment" in y.dtype.names:
        records: Target = set_weights(y["assignment"], arm, weights)
        fields["assignment"] = records
        if not y["assignment"]["randomized"].all():
            if not check_counts:
                # An effective sample size near 0 contradicts no propensity.
                records["weight_effect"] = np.finfo(np.float32).max
        elif weights.any():
            fields |= _reweight_shares(y, arms, arm, weights)
    return replace_fields(y, **fields)


def _reweight_shares(
    y: Target, arms: Labels, arm: IntArray, weights: FloatArray
) -> dict[str, Any]:
    """Return the propensity fields, with each arm's share scaled by its mean weight.

    For a whole sample these are each stratum's weighted shares. A fold, unlike with its
    own shares, keeps a positive propensity for an arm that it lacks.
    """
    shares = y["arm_propensity"].copy()
    strata = index_strata(get_stratum_codes(y), len(y))
    totals, counts = (sum_by_cell(strata, arm, len(arms), w) for w in (weights, None))
    # Relative to the stratum's mean, which also stands in for an arm without weight.
    expected = counts * (totals.sum(axis=1) / counts.sum(axis=1))[:, None]
    means = np.divide(totals, expected, out=np.ones_like(totals), where=totals > 0)
    factors = dict(zip(map(str, arms.tolist()), means[strata].T, strict=True))
    names = shares.dtype.names or ()
    if not set(factors).issubset(names):
        # The labels were changed after make_target.
        return {}
    total = sum(shares[name] * factors.get(name, 1) for name in names)
    for name in names:
        shares[name] *= factors.get(name, 1) / total
    received = y["propensity"] * means[strata, arm] / total
    return {"propensity": received, "arm_propensity": shares}
