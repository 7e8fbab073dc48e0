"""Pooling of the categories of a high-cardinality column that may be noise.

A column with k categories has 2**(k - 1) - 1 splits, so on estimated rewards it can
outperform a true effect modifier by chance.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc

from skitr.rules.interpretable.conditions import Clause, get_used_columns
from skitr.rules.interpretable.features import Features
from skitr.utils.types import BoolArray, FloatArray, IntArray

MAX_CATEGORIES = 8
SIGNIFICANCE_LEVEL = 0.01
# All the conditions of a tree of depth 3.
_MAX_CONDITIONS = 7


def pool_noise_categories(
    features: Features, rewards: FloatArray, clauses: Sequence[Clause], min_size: int
) -> Features | None:
    """Recode categories without evidence of effect modification as missing values.

    Only columns with more than `MAX_CATEGORIES` categories are tested. Return None if
    that changes no column of `clauses`, the tree grown on `features`.
    """
    ranks = features.ranks
    is_candidate = ranks.categorical & (ranks.n_codes > MAX_CATEGORIES + 1)
    candidates = {int(ranks.indices[k]): k for k in np.flatnonzero(is_candidate)}
    used = {column.index for column in get_used_columns(clauses)}
    if used.isdisjoint(candidates):
        return None
    contrasts = rewards / np.abs(rewards).max()
    contrasts -= contrasts.mean(axis=1, keepdims=True)
    # With two arms, the second contrast is the negative of the first.
    contrasts = contrasts[:, :1] if contrasts.shape[1] == 2 else contrasts
    pooled_rows = {
        index: _select_pooled_rows(
            ranks.codes[k],
            contrasts,
            _list_subgroups(features, clauses, index),
            min_size,
        )
        for index, k in candidates.items()
    }
    if not any(pooled_rows[index].any() for index in used.intersection(candidates)):
        return None
    values = features.values.copy(order="K")
    for index, mask in pooled_rows.items():
        values[mask, index] = np.nan
    return Features(features.columns, values)


def _select_pooled_rows(
    codes: IntArray, contrasts: FloatArray, subgroups: list[BoolArray], min_size: int
) -> BoolArray:
    """Return the mask of the rows whose category is pooled; code 0 is missing."""
    counts = np.bincount(codes)
    is_pooled = counts < min_size
    is_pooled[0] = False
    if not _has_effect_modification(codes, contrasts, subgroups):
        is_pooled[1 + np.argsort(-counts[1:], kind="stable")[MAX_CATEGORIES:]] = True
    else:
        # The large categories alone may account for the column's significance.
        is_rare = is_pooled[codes]
        rare_subgroups = [mask & is_rare for mask in subgroups]
        is_pooled &= not _has_effect_modification(codes, contrasts, rare_subgroups)
    return is_pooled[codes]


def _list_subgroups(
    features: Features, clauses: Sequence[Clause], column_index: int
) -> list[BoolArray]:
    """Return masks of all rows, and of both sides of conditions on other columns."""
    conditions = dict.fromkeys(
        condition
        for clause in sorted(clauses, key=lambda clause: -clause.n_subjects)
        for condition in clause.conditions
        if condition.column.index != column_index
    )
    masks = [np.ones(len(features.values), dtype=bool)]
    for condition in list(conditions)[:_MAX_CONDITIONS]:
        mask = condition.compute_mask(features.values[:, condition.column.index])
        masks += [mask, ~mask]
    return masks


def _has_effect_modification(
    codes: IntArray, contrasts: FloatArray, subgroups: list[BoolArray]
) -> bool:
    """Test each contrast in each subgroup, with a Bonferroni correction."""
    threshold = SIGNIFICANCE_LEVEL / (len(subgroups) * contrasts.shape[1])
    return any(
        _compute_anova_p_value(codes[mask], contrast[mask]) < threshold
        for mask in subgroups
        for contrast in contrasts.T
    )


def _compute_anova_p_value(codes: IntArray, values: FloatArray) -> float:
    """Return the p-value of the one-way F-test of `values` by `codes`."""
    counts = np.bincount(codes)
    category_count = np.count_nonzero(counts)
    if not 1 < category_count < len(codes) or not np.ptp(values):
        return 1.0
    means = (np.bincount(codes, values) / np.maximum(counts, 1))[codes]
    between, within = float(means.var()), float((values - means).var())
    df_between, df_within = category_count - 1, len(codes) - category_count
    statistic = between * df_within / (within * df_between) if within else np.inf
    return float(fdtrc(df_between, df_within, statistic))
