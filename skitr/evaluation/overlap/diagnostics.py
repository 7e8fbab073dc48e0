"""Overlap and balance, computed from covariates, arms and propensities."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.arm_order import check_arm_order
from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.positivity import check_arms_available
from skitr.data.columns import ColumnParser
from skitr.data.propensity import compute_effective_sample_size, parse_propensity
from skitr.data.target import get_sample_weight
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import expand_rows, omit_zero_weight_rows
from skitr.evaluation.overlap.profiles import find_largest_features, profile_covariates
from skitr.evaluation.overlap.report import BALANCE_THRESHOLD, OverlapReport
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.weighted_mean import apply_sample_weights
from skitr.nuisance.propensity.inputs import parse_assignment_data
from skitr.reporting.text import format_arm
from skitr.utils.labels import factorize_labels
from skitr.utils.messages import format_count, validate_number
from skitr.utils.types import BoolArray, FloatArray
from skitr.utils.validation import RowAligner

_RELATIVE_MIN_PROPENSITY = 0.1
_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}
_MAX_REPORTED_FEATURES = _MAX_REPORTED_ARMS = 3


def check_overlap(
    X: Any,
    treatment: Any,
    propensity: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    min_propensity: float | None = None,
) -> OverlapReport:
    """Report whether the arms overlap, and whether weighting balances them.

    The report uses no outcome, so revising the propensity model or the population
    after reading it does not bias the analysis.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates known before treatment.
    treatment : array-like of shape (n_samples,)
        The arm that each subject received.
    propensity : table or mapping
        From `estimate_propensity`, or in any form of `make_target` that gives the
        probability of every arm.
    groups : array-like of shape (n_samples,), default=None
        Clusters. The positivity check accounts for their design effect.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights. Proportions, quantiles and balance are then those of the
        weighted population, and counts omit the rows of weight 0.
    min_propensity : float, default=None
        A subject has poor overlap if some arm's probability is below this. None means
        a tenth of each arm's proportion of the sample: 0.05 for two equal arms.

    Returns
    -------
    report : OverlapReport
        With `summary()`, plain tables, and `restrict(X, y)`.

    Raises
    ------
    UnavailableArmError
        If a category or range of a covariate lacks an arm with a large expected count.

    Examples
    --------
    >>> from skitr import check_overlap
    >>> from skitr.datasets import make_observational_study
    >>> study = make_observational_study(2000)
    >>> report = check_overlap(study.X, study.frame["arm"], study.propensity)
    >>> before, after = report.balance.loc["severity", ["before", "after"]]
    >>> bool(before > 0.5), bool(after < 0.1)
    (True, True)
    """
    aligner = RowAligner()
    X, y, index = parse_assignment_data(X, treatment, groups, sample_weight, aligner)
    with omit_zero_weight_rows(X, y) as (X, used_y):
        data = parse_training_target(used_y, X)
        bounds = _resolve_bounds(min_propensity, data)
        parser = ColumnParser(X)
        values = parser.parse_table(X)
        check_arms_available(parser, values, data)
    check_arm_order(treatment, data.arms, propensity=propensity)
    all_arm, all_weights = factorize_labels(y["treatment"])[1], get_sample_weight(y)
    all_table = parse_propensity(propensity, data.arms, all_arm, aligner, all_weights)
    table = all_table if all_weights is None else all_table[all_weights > 0]
    if np.isnan(table).any():
        raise ValueError(
            "ReceivedPropensity lacks the probabilities of the other arms. Pass a "
            "table with a column per arm, such as estimate_propensity returns."
        )
    data = replace(data, propensity=table[np.arange(len(data)), data.arm])
    sampling_weights = apply_sample_weights(np.ones(len(data)), data)
    weights = NuisanceEstimates(data).apply_weights(sampling_weights)
    is_below = table < bounds
    kept = ~is_below.any(axis=1)

    arms = pd.Index(data.arms, name="arm")
    by_arm = [data.arm == k for k in range(len(arms))]

    def compute_effective_sizes(mask: BoolArray | bool) -> list[float]:
        return [compute_effective_sample_size(weights[r & mask]) for r in by_arm]

    sizes = {
        "n": [rows.sum() for rows in by_arm],
        "effective_size": compute_effective_sizes(True),
        "min_propensity": bounds,
        "n_below": is_below.sum(axis=0),
        "n_kept": [(rows & kept).sum() for rows in by_arm],
        "effective_size_kept": compute_effective_sizes(kept),
    }
    balance, arm_means = _compute_balance(
        parser, values, data, sampling_weights, weights
    )
    left_out, description = _describe_excluded_rows(
        parser, values, sampling_weights, is_below, bounds, arms
    )
    return OverlapReport(
        arms=pd.DataFrame(sizes, arms),
        spread=pd.DataFrame(_compute_quantiles(table, data).T, arms, list(_QUANTILES)),
        balance=balance,
        arm_means=arm_means,
        kept=pd.Series(expand_rows(kept, all_weights, True), index, name="kept"),
        left_out=left_out,
        propensity=pd.DataFrame(all_table, index, arms, copy=True),
        treatment=pd.Series(data.arms[all_arm], index, name="treatment"),
        _exclusion_text=description,
        sample_weight=all_weights,
    )


def _resolve_bounds(min_propensity: Any, data: TreatmentData) -> FloatArray:
    if min_propensity is None:
        totals = np.bincount(data.arm, data.sample_weight)
        return np.asarray(_RELATIVE_MIN_PROPENSITY * totals / totals.sum())
    n_arms = len(data.arms)
    bound = validate_number("min_propensity", min_propensity, 0, round(1 / n_arms, 3))
    return np.full(n_arms, bound)


def _compute_quantiles(table: FloatArray, data: TreatmentData) -> FloatArray:
    levels, weights = list(_QUANTILES.values()), data.normalized_weights
    if weights is None:
        return np.quantile(table, levels, axis=0)
    return np.quantile(table, levels, axis=0, weights=weights, method="inverted_cdf")


def _compute_balance(
    parser: ColumnParser,
    values: FloatArray,
    data: TreatmentData,
    sampling_weights: FloatArray,
    weights: FloatArray,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the maximum standardized mean differences, and the means by arm."""
    before = profile_covariates(parser, values, data.arm, sampling_weights)
    after = profile_covariates(parser, values, data.arm, weights)
    means = {"before": before.means, "after": after.means}
    # Both use the variance before weighting, which could otherwise inflate it.
    differences = {
        key: before.standardize_differences(table.max(axis=1) - table.min(axis=1))
        for key, table in means.items()
    }
    labeled = {key: m.set_axis(data.arms, axis=1) for key, m in means.items()}
    return (
        before.features[["column"]].assign(**differences),
        pd.concat(labeled, axis=1, names=["weighting", "arm"]),
    )


def _describe_excluded_rows(
    parser: ColumnParser,
    values: FloatArray,
    weights: FloatArray,
    is_below: BoolArray,
    bounds: FloatArray,
    arms: pd.Index,
) -> tuple[pd.DataFrame, str]:
    """Compare each arm's low-propensity rows with the kept rows, as a table and text.

    Pooling the arms would let opposite extremes of a covariate cancel.
    """
    kept, counts = is_below.sum(axis=1) == 0, is_below.sum(axis=0)
    tables, sentences = {}, []
    for k in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        sentence = (
            f"For {format_count(counts[k], 'subject')}, the probability of "
            f"{format_arm(arms[k])} is under {bounds[k]:.2g}"
        )
        if kept.any():
            rows = kept | is_below[:, k]
            tables[arms[k]], text = _compare_excluded_and_retained_rows(
                parser, values[rows], weights[rows], kept[rows]
            )
            sentence += f"; {text}"
        sentences.append(f"{sentence}.")
    if len(sentences) > _MAX_REPORTED_ARMS:
        rest = format_count(len(sentences) - _MAX_REPORTED_ARMS, "more arm")
        sentences[_MAX_REPORTED_ARMS:] = [f"Likewise for {rest}."]
    empty = pd.DataFrame(columns=["column", "left_out", "kept", "difference"])
    table = pd.concat(tables, names=["unlikely_arm"]) if tables else empty
    return table, " ".join(sentences)


def _compare_excluded_and_retained_rows(
    parser: ColumnParser, values: FloatArray, weights: FloatArray, kept: BoolArray
) -> tuple[pd.DataFrame, str]:
    profile = profile_covariates(parser, values, kept.astype(int), weights)
    difference = profile.standardize_differences(profile.means[0] - profile.means[1])
    table = profile.features[["column"]].assign(
        left_out=profile.means[0], kept=profile.means[1], difference=difference
    )
    # Require 3 standard errors, since small subgroups differ by chance.
    sizes = [compute_effective_sample_size(weights[rows]) for rows in (kept, ~kept)]
    threshold = max(BALANCE_THRESHOLD, 3 * np.sqrt(1 / sizes[0] + 1 / sizes[1]))
    # Of two complementary categories, prefer the one frequent in the excluded rows.
    magnitudes = difference.abs() + 1e-6 * (difference > 0)
    ranking, phrases = find_largest_features(magnitudes, table["column"]), []
    for row in ranking[:_MAX_REPORTED_FEATURES]:
        if magnitudes.iloc[row] > threshold:
            excluded, included = profile.format_means(parser, row)
            mean = "" if profile.features["is_binary"].iloc[row] else "mean "
            phrases.append(f"{mean}{table.index[row]} ({excluded} against {included})")
    if not phrases:
        return table, "no single covariate clearly sets them apart"
    return table, f"they differ from those with overlap in {', '.join(phrases)}"
